//! Whether the only span that is seen to be open around a thread's own request may be trusted.

use deepspan_core::data::io::JoinMethod;

use super::habits::{Concurrency, Exports};

/// A reason to give a request no parent, although one span alone could own it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    /// The process is hardly ever down to one trace, so this is likelier a gap between requests.
    LullsAreRare,
    /// A span that waits for a request does not end before it.
    SpanEndedFirst,
    /// Spans overlap in this process, and one that began earlier may not have been sent yet.
    RivalMayCome,
}

/// What is known about the one open span, and about the habits of its process.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    /// How the request was matched to the span.
    pub method: JoinMethod,
    /// When the span must have been open to own the request.
    pub moment_ns: u64,
    /// The request completed after the span had ended.
    pub outlasts_span: bool,
    /// The answer of `Crowding::lulls_are_rare` for the request's thread.
    pub lulls_are_rare: bool,
    /// How often traces overlap on one thread. It counts unless the method is `Process`.
    pub on_one_thread: &'a Concurrency,
    /// How often traces overlap anywhere in the process. It counts for the method `Process`.
    pub across_threads: &'a Concurrency,
    /// How far the spans that the process has sent reach.
    pub exports: &'a Exports,
}

impl Evidence<'_> {
    /// None if the span may be made the request's parent.
    #[inline]
    pub fn doubt(&self) -> Option<Doubt> {
        let concurrency = match self.method {
            JoinMethod::Process if self.lulls_are_rare => return Some(Doubt::LullsAreRare),
            JoinMethod::Process if self.outlasts_span => return Some(Doubt::SpanEndedFirst),
            JoinMethod::Process => self.across_threads,
            _ => self.on_one_thread,
        };
        concurrency.expects_rival(self.moment_ns, self.exports).then_some(Doubt::RivalMayCome)
    }
}

#[cfg(test)]
mod tests {
    use deepspan_core::data::Interval;

    use super::*;

    #[test]
    fn doubts_fall_on_guesses_by_process_before_those_by_thread() {
        use JoinMethod::{Process, Thread};
        let (calm, mut busy, mut exports) =
            (Concurrency::default(), Concurrency::default(), Exports::default());
        busy.observe([100, 200, 300, 400].into_iter());
        exports.observe(Interval::new(500, 1000));
        // The method, the moment, whether it outlasts the span, whether lulls are rare, the
        // overlaps on its thread and in its process.
        let cases = [
            ((Process, 900, false, false, calm, calm), None),
            ((Process, 900, true, false, calm, calm), Some(Doubt::SpanEndedFirst)),
            ((Process, 900, false, true, calm, calm), Some(Doubt::LullsAreRare)),
            ((Process, 900, false, false, calm, busy), Some(Doubt::RivalMayCome)),
            ((Process, 450, false, false, calm, busy), None),
            ((Thread, 900, true, true, calm, busy), None),
            ((Thread, 900, false, false, busy, busy), Some(Doubt::RivalMayCome)),
        ];
        for (index, (case, expected)) in cases.into_iter().enumerate() {
            let (method, moment_ns, outlasts_span, lulls_are_rare, on_one_thread, across) = case;
            let evidence = Evidence {
                method,
                moment_ns,
                outlasts_span,
                lulls_are_rare,
                on_one_thread: &on_one_thread,
                across_threads: &across,
                exports: &exports,
            };
            assert_eq!(evidence.doubt(), expected, "case {index}");
        }
    }
}
