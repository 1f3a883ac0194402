//! Signs that an I/O may belong to work whose span has not been seen.

use deepspan_core::data::Interval;

/// Counts are halved at this size, so that they follow a change of behaviour.
const MEMORY_ROWS: u32 = 4096;

/// How often the spans on some threads overlap those of other traces.
#[derive(Debug, Default, Clone, Copy)]
pub struct Concurrency {
    contests: u32,
    last_contest_ns: u64,
}

impl Concurrency {
    /// This many overlaps are a habit rather than an accident.
    const HABIT: u32 = 4;
    const FORGET_AFTER_NS: u64 = 300_000_000_000;

    /// Counts overlaps by the times at which they ended, skipping any that is not the latest yet.
    pub fn observe(&mut self, contest_ends: impl Iterator<Item = u64>) {
        for end_ns in contest_ends {
            if end_ns > self.last_contest_ns {
                let is_recent = end_ns - self.last_contest_ns < Self::FORGET_AFTER_NS;
                self.contests = if is_recent { self.contests.saturating_add(1) } else { 1 };
                self.last_contest_ns = end_ns;
            }
        }
    }

    /// Whether a span that was open at `time_ns` may well be still to come. SDKs export spans as
    /// they end, so such a span must reach beyond the latest end seen.
    #[inline]
    pub fn expects_rival(&self, time_ns: u64, exports: &Exports) -> bool {
        let longest_ns = exports.longest_ns();
        let memory_ns = match self.contests {
            0 => return false,
            1..Self::HABIT => longest_ns,
            _ => Self::FORGET_AFTER_NS,
        };
        time_ns <= self.last_contest_ns.saturating_add(memory_ns)
            && time_ns.saturating_add(longest_ns) > exports.latest_end_ns
    }
}

/// The extent of the spans that a process has sent.
#[derive(Debug, Default)]
pub struct Exports {
    latest_end_ns: u64,
    /// The longest span of this period and of the one before.
    longest_ns: [u64; 2],
    period: u64,
}

impl Exports {
    const PERIOD_NS: u64 = 60_000_000_000;

    /// Notes the times of a span that the process has sent.
    pub fn observe(&mut self, span: Interval) {
        self.latest_end_ns = self.latest_end_ns.max(span.end_ns);
        let period = self.latest_end_ns / Self::PERIOD_NS;
        if period != self.period {
            self.longest_ns = [0, if period == self.period + 1 { self.longest_ns[0] } else { 0 }];
            self.period = period;
        }
        self.longest_ns[0] = self.longest_ns[0].max(span.length_ns());
    }

    #[inline]
    fn longest_ns(&self) -> u64 {
        self.longest_ns[0].max(self.longest_ns[1])
    }
}

/// How much of one thread's latest I/O found a single trace open, and how much found several.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Crowding {
    /// Requests during which one trace was open.
    pub alone: usize,
    /// Requests during which several were.
    pub contested: usize,
}

impl Crowding {
    /// I/O inside spans thins out as they close, and I/O between requests does not. So where lulls
    /// are rare, they hold few right parents and a large share of the wrong ones.
    pub fn lulls_are_rare(&self) -> bool {
        self.contested >= 20 * self.alone.max(1)
    }
}

/// How well one thread's I/O lines up with the spans of its process.
#[derive(Debug, Default, Clone, Copy)]
pub struct Alignment {
    inside: u32,
    outside: u32,
    /// In flight while a span began or ended, which a span's own blocking I/O never is.
    straddling: u32,
}

impl Alignment {
    /// Counts one I/O: whether it lay inside a span, and whether it ran over a span's edge.
    #[inline]
    pub fn observe(&mut self, is_inside: bool, straddles: bool) {
        *if is_inside { &mut self.inside } else { &mut self.outside } += 1;
        self.straddling += u32::from(straddles);
        if self.total() >= MEMORY_ROWS {
            *self = Self {
                inside: self.inside / 2,
                outside: self.outside / 2,
                straddling: self.straddling / 2,
            };
        }
    }

    fn total(&self) -> u32 {
        self.inside + self.outside
    }

    /// Whether the thread does I/O for spans and for little else.
    pub fn is_aligned(&self) -> bool {
        self.inside >= 8 && self.outside * 50 <= self.inside
    }

    /// Whether the thread works to a rhythm of its own, as a compaction does, so that its I/O falls
    /// inside spans by coincidence.
    pub fn is_background(&self, another_is_aligned: bool) -> bool {
        let often_outside = self.outside >= 3 && self.outside * 20 >= self.total();
        let mostly_outside = self.outside >= 20 && self.outside >= self.inside * 3;
        let straddles = self.straddling >= 3 && self.straddling * 50 >= self.total();
        mostly_outside || often_outside && (another_is_aligned || straddles)
    }
}
