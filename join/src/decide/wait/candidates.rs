//! The spans of one process, as the rules for waits see them.

use std::collections::BTreeMap;

use deepspan_core::data::{Interval, SpanContext, SpanId, SpanRef, Value};
use foldhash::HashMap;

use crate::decide::claim::{Lane, Language, integer};

const KIND_SERVER: u8 = 2;
const KIND_CLIENT: u8 = 3;
/// Where a server span names its client's port, best first: `client.port` may be from behind a proxy.
const PORT_KEYS: [&[u8]; 4] =
    [b"network.peer.port", b"net.sock.peer.port", b"net.peer.port", b"client.port"];

/// A span that may have been the one waiting.
#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    /// The span's own ids.
    pub context: SpanContext,
    /// Empty for a root span.
    pub parent: SpanId,
    /// When it may have been open, allowing for its clock.
    pub open: Interval,
    /// The threads that it may have run on.
    pub lane: Lane,
    /// Its kind is `CLIENT`, so it may stand for a call itself.
    pub is_client: bool,
    /// For a server span, the remote port of the connection that its request came on.
    pub peer_port: Option<u16>,
}

impl Candidate {
    /// Reads what the rules need from `span`. `open` already allows for its clock.
    pub fn of(span: SpanRef<'_>, language: Language, open: Interval) -> Self {
        Self {
            context: span.context(),
            parent: span.parent_span_id,
            open,
            lane: Lane::of(span, language),
            is_client: span.kind == KIND_CLIENT,
            // Their requests move between threads, so the last socket read says nothing.
            peer_port: (span.kind == KIND_SERVER
                && !matches!(language, Language::Go | Language::Node))
            .then(|| peer_port(span))
            .flatten(),
        }
    }
}

fn peer_port(span: SpanRef<'_>) -> Option<u16> {
    let ranked = |(key, value): (&[u8], Value<'_>)| {
        Some((PORT_KEYS.iter().position(|known| *known == key)?, integer(value)?.try_into().ok()?))
    };
    span.attributes().filter_map(ranked).min().map(|(_, port)| port)
}

/// The highest bit of its length.
fn length_class(time: Interval) -> u32 {
    time.length_ns().max(1).ilog2()
}

/// The spans of one process, indexed by time and by id.
pub struct Candidates {
    spans: Vec<Candidate>,
    /// Indexes of `spans` by start, apart for each [`length_class`], so that one long span does
    /// not make every search long.
    by_length: BTreeMap<u32, Vec<usize>>,
    by_context: HashMap<SpanContext, usize>,
    pub(super) name_ports: bool,
}

impl Candidates {
    /// Of a span that came twice, as a retried export brings it, the first counts.
    pub fn new(spans: Vec<Candidate>) -> Self {
        let by_context: HashMap<_, _> =
            spans.iter().enumerate().rev().map(|(index, span)| (span.context, index)).collect();
        let mut by_start: Vec<usize> = by_context.values().copied().collect();
        by_start.sort_unstable_by_key(|index| (spans[*index].open.start_ns, *index));
        let mut by_length: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
        for index in by_start {
            by_length.entry(length_class(spans[index].open)).or_default().push(index);
        }
        Self {
            name_ports: spans.iter().any(|span| span.peer_port.is_some()),
            spans,
            by_length,
            by_context,
        }
    }

    pub(super) fn named(&self, context: SpanContext) -> Option<usize> {
        self.by_context.get(&context).copied()
    }

    /// The spans that were open all through `during`.
    pub(super) fn around(&self, during: Interval) -> Vec<usize> {
        let mut open = Vec::new();
        for (class, by_start) in self.by_length.range(length_class(during)..) {
            let before =
                |time_ns: u64| by_start.partition_point(|it| self[*it].open.start_ns < time_ns);
            let to = before(during.start_ns.saturating_add(1));
            let from = before(during.end_ns.saturating_sub(u64::MAX >> (63 - class))).min(to);
            open.extend(by_start[from..to].iter().filter(|it| self[**it].open.covers(during)));
        }
        open
    }

    /// Goes down from `top` for as long as exactly one of `among` is its child.
    pub(super) fn descend(&self, top: usize, among: &[usize]) -> usize {
        let only_child = |parent: &usize| {
            let SpanContext { trace_id, span_id } = self[*parent].context;
            let is_child = |it: &&usize| {
                self[**it].parent == span_id && self[**it].context.trace_id == trace_id
            };
            let mut children = among.iter().filter(is_child);
            children.next().filter(|_| children.next().is_none()).copied()
        };
        // Bounded, because parent ids can form a cycle.
        std::iter::successors(Some(top), only_child).take(64).last().unwrap_or(top)
    }

    /// None unless `among` are of one trace, and lie one inside another.
    pub(super) fn innermost(&self, among: &[usize]) -> Option<usize> {
        let trace_id = self[*among.first()?].context.trace_id;
        if among.iter().any(|it| self[*it].context.trace_id != trace_id) {
            return None;
        }
        let is_among = |span_id| {
            self.named(SpanContext { trace_id, span_id }).is_some_and(|it| among.contains(&it))
        };
        let mut tops: Vec<usize> =
            among.iter().copied().filter(|it| !is_among(self[*it].parent)).collect();
        // Spans look unrelated when those between them are missing.
        tops.sort_unstable_by_key(|top| self[*top].open.length_ns());
        let nests = |pair: &[usize]| {
            let (inner, outer) = (&self[pair[0]], &self[pair[1]]);
            inner.parent != outer.parent && outer.open.covers(inner.open)
        };
        let top = tops.first().filter(|_| tops.windows(2).all(nests))?;
        Some(self.descend(*top, among))
    }
}

impl std::ops::Index<usize> for Candidates {
    type Output = Candidate;

    fn index(&self, index: usize) -> &Candidate {
        &self.spans[index]
    }
}
