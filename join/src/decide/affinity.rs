//! Learning which JVM thread a kernel thread is.
//!
//! The threads of a pool such as Tomcat's all have one name in the kernel. But each kernel thread
//! does its I/O while one JVM thread has a span open, every time, and no other JVM thread does.

use foldhash::HashMap;

use super::claim::{Claim, Lane};
use deepspan_core::data::Interval;

/// The I/O of one thread that is looked at for each export, and the spans for each I/O.
const SAMPLE_ROWS: usize = 64;
const SEARCH_SPANS: usize = 1024;
const MIN_SPANS: u32 = 8;
/// Counts are halved at this size, so that a wrong lead fades.
const MEMORY_ROWS: u32 = 512;

/// The spans that state a JVM thread id, by lane and start.
pub struct ManagedSpans {
    spans: Vec<(Lane, Interval, u64)>,
    longest_ns: u64,
}

impl ManagedSpans {
    /// Indexes those of `claims` that state a JVM thread id.
    pub fn new(claims: &[Claim]) -> Self {
        let managed = |claim: &Claim| Some((claim.lane, claim.open, claim.managed_thread?));
        let mut spans: Vec<_> = claims.iter().filter_map(managed).collect();
        spans.sort_unstable_by_key(|(lane, open, _)| (*lane, open.start_ns));
        let longest_ns = spans.iter().map(|(_, open, _)| open.length_ns()).max().unwrap_or(0);
        Self { spans, longest_ns }
    }

    /// True if no span stated one, so that there is nothing to learn.
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The thread and the start of each span that was open all through `io`, latest first.
    fn around(&self, lane: Lane, io: Interval) -> Option<impl Iterator<Item = (u64, u64)>> {
        let before =
            |time_ns| self.spans.partition_point(|it| (it.0, it.1.start_ns) < (lane, time_ns));
        let from = before(io.start_ns.saturating_sub(self.longest_ns));
        let begun = &self.spans[from..before(io.start_ns.saturating_add(1))];
        let open = begun.iter().rev().filter(move |(_, open, _)| open.end_ns >= io.end_ns);
        // Searching only some of them would hide a rival.
        (begun.len() <= SEARCH_SPANS)
            .then(|| open.map(|(_, open, thread)| (*thread, open.start_ns)))
    }
}

#[derive(Default)]
struct Tally {
    hits: u32,
    /// Hits in different spans. One long span covers everybody's I/O.
    spans: u32,
    last_row: u64,
    last_span_ns: u64,
}

/// For one kernel thread, how often each JVM thread was in a span during its I/O.
#[derive(Default)]
pub struct Affinity {
    rows: u32,
    serial: u64,
    tallies: HashMap<u64, Tally>,
}

impl Affinity {
    /// Learns from a sample of `io`, the times of this kernel thread's requests.
    pub fn observe(
        &mut self,
        lane: Lane,
        spans: &ManagedSpans,
        io: impl Iterator<Item = Interval>,
    ) {
        for open in io.take(SAMPLE_ROWS).filter_map(|io| spans.around(lane, io)) {
            self.rows += 1;
            self.serial += 1;
            for (thread, start_ns) in open {
                let tally = self.tallies.entry(thread).or_default();
                if std::mem::replace(&mut tally.last_row, self.serial) != self.serial {
                    tally.hits += 1;
                    tally.spans +=
                        u32::from(std::mem::replace(&mut tally.last_span_ns, start_ns) != start_ns);
                }
            }
        }
        if self.rows >= MEMORY_ROWS {
            self.rows = self.rows.div_ceil(2);
            self.tallies.values_mut().for_each(|tally| tally.hits = tally.hits.div_ceil(2));
        }
        // Those far behind cannot matter, and a pool may have hundreds.
        self.tallies.retain(|_, tally| tally.hits * 4 >= self.rows);
        self.tallies.shrink_to_fit();
    }

    /// The JVM thread that was in a span for nearly all of the I/O, if every other clearly was not.
    pub fn managed_thread(&self) -> Option<u64> {
        let (thread, best) = self.tallies.iter().max_by_key(|(_, tally)| tally.hits)?;
        let misses = |tally: &Tally| self.rows - tally.hits;
        let is_far_behind =
            |(other, tally)| other == thread || misses(tally) >= 3 * misses(best) + 4;
        let is_steady = best.spans >= MIN_SPANS && misses(best) <= self.rows / 32;
        (is_steady && self.tallies.iter().all(is_far_behind)).then_some(*thread)
    }
}
