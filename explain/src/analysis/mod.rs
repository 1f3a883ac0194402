//! From spans to a report, in one pass and in bounded memory.

mod collect;
mod findings;
mod groups;
mod latency;
mod overview;
mod repeats;
mod spill;
mod top;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use deepspan_core::data::{SpanId, SpanRef, TraceId};
use serde::Serialize;

pub use self::collect::collect;
pub use self::findings::Finding;
use self::findings::Findings;
use self::groups::Grouper;
pub use self::groups::{Group, Groups};
pub use self::latency::{Latency, Tally};
use self::overview::Overview;
pub use self::overview::{Charts, DeviceLatency, Dot};
use self::repeats::Repeats;
use crate::io::Io;
use crate::read::Source;
use crate::trace::{as_text, clip, error_message};
use crate::verdict::Facts;

/// Raised when a field of the JSON output changes its meaning or goes away.
pub const REPORT_VERSION: u32 = 1;
const SLOWEST_LISTED: usize = 20;
const MAX_FAILURE_KINDS: usize = 100;
const SPILL_FAILED: &str = "cannot use a temporary file for --group-by (set TMPDIR to move it)";

/// What [`analyse`] is asked.
#[derive(Debug, Clone, Default)]
pub struct Query {
    /// An I/O that took longer is slow.
    pub slower_than_ns: u64,
    /// I/O that began earlier is left out.
    pub since_unix_ns: u64,
    /// An attribute by which to group slow I/O. It may be on an ancestor or a resource.
    pub group_by: Option<String>,
}

/// The I/Os of one device that failed with one message.
#[derive(Debug, Clone, Serialize)]
pub struct Failure {
    /// The disk's name.
    pub device: String,
    /// The status message of their spans.
    pub message: String,
    /// How many failed in this way.
    pub count: u64,
    /// The trace of the first that was read, as an example.
    #[serde(serialize_with = "as_text")]
    pub first_trace_id: TraceId,
}

/// What `deepspan explain` found. Serialised, it is the JSON output.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// Always [`REPORT_VERSION`].
    pub version: u32,
    /// An I/O that took longer was counted as slow.
    pub slower_than_ns: u64,
    /// How many files were searched, damaged ones included.
    pub files: usize,
    /// The number of spans read that deepspan did not make.
    pub application_spans: u64,
    /// When the first and the last I/O began.
    pub first_unix_nano: Option<u64>,
    /// None, like the first, if there was no I/O.
    pub last_unix_nano: Option<u64>,
    /// Of all the I/O, slow or not.
    pub io: Latency,
    /// The I/O that took longer than `slower_than_ns`.
    pub slow: Tally,
    /// The explanations of slow I/O, first those that cost traced requests the most.
    pub verdicts: Vec<Finding>,
    /// None unless the query has `group_by`.
    #[serde(flatten)]
    pub grouped: Option<Groups>,
    /// The number of I/Os that failed, slow or not.
    pub failed: u64,
    /// Up to 100 kinds of them.
    pub failures: Vec<Failure>,
    /// By disk and then operation, in order of name.
    pub devices: Vec<DeviceLatency>,
    /// Up to 20 slow I/Os, the slowest first.
    pub slowest: Vec<Dot>,
    /// What could not be read.
    pub warnings: Vec<String>,
    /// For drawing only: the JSON leaves it out.
    #[serde(skip)]
    pub charts: Charts,
}

impl Report {
    /// Every trace that the report mentions, the slowest first, with the I/O that it is known by.
    pub fn mentioned_traces(&self) -> Vec<(TraceId, SpanId)> {
        let groups = self.grouped.iter().flat_map(|grouped| grouped.groups.iter().take(200));
        let examples = (self.verdicts.iter().take(50).map(|finding| finding.slowest_trace_id))
            .chain(groups.map(|group| group.slowest_trace_id))
            .chain(self.failures.iter().map(|failure| failure.first_trace_id));
        let dots = self.charts.dots.iter().map(|dot| (dot.trace_id, dot.span_id));
        dots.chain(examples.map(|trace_id| (trace_id, SpanId::default()))).collect()
    }
}

struct Analysis<'a> {
    query: &'a Query,
    overview: Overview,
    findings: Findings,
    repeats: Repeats,
    grouper: Option<Grouper>,
    application_spans: u64,
    slow: Tally,
    failed: u64,
    failures: BTreeMap<(String, String), (u64, TraceId)>,
}

impl Analysis<'_> {
    fn add(&mut self, span: SpanRef<'_>) -> std::io::Result<()> {
        let Some(io) = Io::read(span) else {
            self.application_spans += u64::from(!span.scope.is_made_by_deepspan());
            return self.grouper.as_mut().map_or(Ok(()), |grouper| grouper.add_span(span));
        };
        let may_repeat = io.total_ns >= repeats::FASTEST_NS.min(self.query.slower_than_ns)
            || error_message(span).is_some();
        if span.start_ns < self.query.since_unix_ns || may_repeat && self.repeats.defers(span, &io)
        {
            return Ok(());
        }
        self.add_io(span, io)
    }

    fn add_io(&mut self, span: SpanRef<'_>, io: Io<'_>) -> std::io::Result<()> {
        if let Some(message) = error_message(span) {
            self.failed += 1;
            let key = (clip(io.device), message);
            if self.failures.len() < MAX_FAILURE_KINDS || self.failures.contains_key(&key) {
                self.failures.entry(key).or_insert((0, span.trace_id)).0 += 1;
            }
        }
        if io.total_ns <= self.query.slower_than_ns {
            self.overview.add(span, &io, None);
            return Ok(());
        }
        let facts = Facts::read(&io, span.attributes());
        let cause = facts.reason().cause();
        self.slow.add(io.total_ns);
        self.findings.add(span, &io, &facts);
        self.overview.add(span, &io, Some(cause));
        self.grouper.as_mut().map_or(Ok(()), |grouper| grouper.add_slow_io(span, cause))
    }
}

/// Reads all of `source`. Damaged files become warnings, unless nothing else could be read.
pub fn analyse(source: &mut Source<'_>, query: &Query) -> Result<Report> {
    let mut analysis = Analysis {
        query,
        overview: Overview::new(),
        findings: Findings::default(),
        repeats: Repeats::default(),
        grouper: query.group_by.as_deref().map(Grouper::new),
        application_spans: 0,
        slow: Tally::default(),
        failed: 0,
        failures: BTreeMap::new(),
    };
    source.scan("reading", None, &mut |span| analysis.add(span).context(SPILL_FAILED))?;
    for span in std::mem::take(&mut analysis.repeats).finish().iter() {
        Io::read(span).map_or(Ok(()), |io| analysis.add_io(span, io)).context(SPILL_FAILED)?;
    }

    let range = analysis.overview.range();
    let (io, devices, charts) = analysis.overview.finish();
    let slowest = charts.dots.iter().take(SLOWEST_LISTED).filter(|dot| dot.cause.is_some());
    let failure = |((device, message), (count, first_trace_id))| Failure {
        device,
        message,
        count,
        first_trace_id,
    };
    Ok(Report {
        version: REPORT_VERSION,
        slower_than_ns: query.slower_than_ns,
        files: source.files(),
        application_spans: analysis.application_spans,
        first_unix_nano: range.map(|(first, _)| first),
        last_unix_nano: range.map(|(_, last)| last),
        io,
        slow: analysis.slow,
        verdicts: analysis.findings.finish(),
        grouped: analysis.grouper.map(Grouper::finish).transpose().context(SPILL_FAILED)?,
        failed: analysis.failed,
        failures: analysis.failures.into_iter().map(failure).collect(),
        devices,
        slowest: slowest.cloned().collect(),
        warnings: source.warnings(),
        charts,
    })
}
