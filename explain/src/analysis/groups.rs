//! Slow I/O by the value of an attribute.
//!
//! The value may be on an ancestor that lies anywhere in the input. So spans and slow I/Os are
//! written as short records, partitioned by trace, and joined one partition at a time.

use std::hash::BuildHasher;
use std::io;

use deepspan_core::data::{SpanContext, SpanId, SpanRef, TraceId};
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::Tally;
use super::spill::{PARTITIONS, Spill};
use crate::trace::{as_text, clip};
use crate::verdict::Cause;

/// Further values are counted as `beyond_limit`.
const MAX_GROUPS: usize = 200_000;
/// Ends the search through ancestors that form a cycle.
const MAX_ANCESTORS: usize = 1000;

/// The slow I/Os that have one value of the attribute.
#[derive(Debug, Clone, Serialize)]
pub struct Group {
    /// As text, cut to 256 characters.
    pub value: String,
    /// Its slow I/Os.
    #[serde(flatten)]
    pub slow: Tally,
    /// How many traces those I/Os are in.
    pub traces: u64,
    /// The cause with most of its time.
    pub cause: Cause,
    /// The trace with the slowest of them, as an example.
    #[serde(serialize_with = "as_text")]
    pub slowest_trace_id: TraceId,
    #[serde(skip)]
    time_by_cause: [u64; Cause::ALL.len()],
}

/// The answer to `--group-by`.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Groups {
    /// The attribute's key.
    pub group_by: String,
    /// Longest total wait first.
    pub groups: Vec<Group>,
    /// Slow I/Os for which nothing has the attribute.
    pub without_value: u64,
    /// Slow I/Os whose value came after 200,000 others, and has no group.
    pub beyond_limit: u64,
}

/// Where a record's value was found.
const NOWHERE: u8 = 0;
const ON_SPAN: u8 = 1;
const ON_RESOURCE: u8 = 2;

struct Record<'a> {
    trace_id: TraceId,
    parent: SpanId,
    /// A span's id, or an I/O's latency.
    word: [u8; 8],
    cause: u8,
    found: u8,
    value: &'a [u8],
}

impl<'a> Record<'a> {
    fn parse(record: &'a [u8]) -> Option<Self> {
        let (trace_id, rest) = record.split_first_chunk()?;
        let (parent, rest) = rest.split_first_chunk()?;
        let (word, rest) = rest.split_first_chunk()?;
        let (&[cause, found], value) = rest.split_first_chunk()?;
        let (trace_id, parent) = (TraceId(*trace_id), SpanId(*parent));
        Some(Self { trace_id, parent, word: *word, cause, found, value })
    }
}

struct Ancestor {
    parent: SpanId,
    found: u8,
    value: Box<[u8]>,
}

pub(super) struct Grouper {
    key: String,
    spans: Spill,
    ios: Spill,
}

impl Grouper {
    pub fn new(key: &str) -> Self {
        Self { key: key.into(), spans: Spill::new(), ios: Spill::new() }
    }

    pub fn add_span(&mut self, span: SpanRef<'_>) -> io::Result<()> {
        push(&mut self.spans, &self.key, span, span.span_id.0, 0)
    }

    pub fn add_slow_io(&mut self, span: SpanRef<'_>, cause: Cause) -> io::Result<()> {
        push(&mut self.ios, &self.key, span, span.duration_ns().to_le_bytes(), cause as u8)
    }

    pub fn finish(self) -> io::Result<Groups> {
        let mut result = Groups { group_by: self.key, ..Groups::default() };
        let mut positions: HashMap<Box<[u8]>, usize> = HashMap::default();
        for partition in (0..PARTITIONS).filter(|partition| !self.ios.is_empty(*partition)) {
            let mut ancestors = HashMap::default();
            self.spans.read(partition, |record| {
                let Some(span) = Record::parse(record) else { return };
                ancestors.insert(
                    SpanContext { trace_id: span.trace_id, span_id: SpanId(span.word) },
                    Ancestor { parent: span.parent, found: span.found, value: span.value.into() },
                );
            })?;
            let mut counted_traces = HashSet::default();
            self.ios.read(partition, |record| {
                let Some(io) = Record::parse(record) else { return };
                let Some(value) = resolve(&io, &ancestors) else {
                    result.without_value += 1;
                    return;
                };
                let position = match positions.get(value) {
                    Some(position) => *position,
                    None if positions.len() >= MAX_GROUPS => {
                        result.beyond_limit += 1;
                        return;
                    }
                    None => {
                        result.groups.push(Group::new(value));
                        *positions.entry(value.into()).or_insert(result.groups.len() - 1)
                    }
                };
                result.groups[position].add(&io, counted_traces.insert((position, io.trace_id)));
            })?;
        }
        let longest_first = |a: &Group, b: &Group| b.slow.total_ns.cmp(&a.slow.total_ns);
        result.groups.sort_by(|a, b| longest_first(a, b).then_with(|| a.value.cmp(&b.value)));
        Ok(result)
    }
}

impl Group {
    fn new(value: &[u8]) -> Self {
        Self {
            value: String::from_utf8_lossy(value).into(),
            slow: Tally::default(),
            traces: 0,
            cause: Cause::Unknown,
            slowest_trace_id: TraceId::default(),
            time_by_cause: Default::default(),
        }
    }

    fn add(&mut self, io: &Record<'_>, is_new_trace: bool) {
        let (ns, cause) = (u64::from_le_bytes(io.word), usize::from(io.cause));
        if ns >= self.slow.max_ns {
            self.slowest_trace_id = io.trace_id;
        }
        self.slow.add(ns);
        self.traces += u64::from(is_new_trace);
        self.time_by_cause[cause] = self.time_by_cause[cause].saturating_add(ns);
        if self.time_by_cause[cause] >= self.time_by_cause[self.cause as usize] {
            self.cause = Cause::ALL[cause];
        }
    }
}

fn push(
    spill: &mut Spill,
    key: &str,
    span: SpanRef<'_>,
    word: [u8; 8],
    cause: u8,
) -> io::Result<()> {
    let on_span = span.attributes().get(key).map(|value| (ON_SPAN, value));
    let found = on_span.or_else(|| Some((ON_RESOURCE, span.resource().attributes().get(key)?)));
    let partition = FixedState::default().hash_one(span.trace_id) as usize % PARTITIONS;
    spill.push(partition, |out| {
        out.extend(span.trace_id.0.into_iter().chain(span.parent_span_id.0).chain(word));
        out.extend([cause, found.map_or(NOWHERE, |(place, _)| place)]);
        if let Some((_, value)) = found {
            out.extend_from_slice(clip(&value.to_string()).as_bytes());
        }
    })
}

/// The nearest span attribute, starting from the I/O; failing that, the nearest resource's.
fn resolve<'a>(io: &Record<'a>, ancestors: &'a HashMap<SpanContext, Ancestor>) -> Option<&'a [u8]> {
    let find = |span_id| ancestors.get(&SpanContext { trace_id: io.trace_id, span_id });
    let above = std::iter::successors(find(io.parent), |span| find(span.parent));
    let above = above.take(MAX_ANCESTORS).map(|span| (span.found, &*span.value));
    let mut on_resource = None;
    for (found, value) in std::iter::once((io.found, io.value)).chain(above) {
        match found {
            ON_SPAN => return Some(value),
            ON_RESOURCE => on_resource = on_resource.or(Some(value)),
            _ => {}
        }
    }
    on_resource
}
