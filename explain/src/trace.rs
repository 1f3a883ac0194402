//! Whole traces, for the few that are drawn.

use deepspan_core::data::io::keys;
use deepspan_core::data::{SpanId, SpanRef, StatusCode, TraceId};
use foldhash::HashMap;
use serde::Serialize;

use crate::io::Io;
use crate::verdict::{UNNAMED_CALLER, Verdict};

/// The longest name or value that is kept, in characters.
const MAX_TEXT: usize = 256;
const MAX_ATTRIBUTES: usize = 64;
const MAX_LINKS: usize = 16;

/// A span as it is drawn, with its text cut to a bounded length.
#[derive(Debug, Clone, Serialize)]
pub struct Span {
    /// Its id within the trace.
    #[serde(serialize_with = "as_text")]
    pub span_id: SpanId,
    /// Empty for a root.
    #[serde(skip)]
    pub parent: SpanId,
    /// Zero for a root, and for a span whose parent is missing.
    pub depth: usize,
    /// Cut to 256 characters.
    pub name: String,
    /// Its resource's `service.name`, or empty.
    pub service: String,
    /// Since the Unix epoch.
    #[serde(skip)]
    pub start_ns: u64,
    /// From the start of the trace.
    pub offset_ns: u64,
    /// Zero for a span that ends before it starts.
    pub duration_ns: u64,
    /// The status message of a span that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The first 64, with their values as text.
    #[serde(serialize_with = "as_map")]
    pub attributes: Vec<(String, String)>,
    /// The trace ids of its first 16 links, in hex.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub linked_traces: Vec<String>,
    /// None unless the span is an I/O.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io: Option<SpanIo>,
}

/// What only the span of an I/O has.
#[derive(Debug, Clone, Serialize)]
pub struct SpanIo {
    /// What the request was, in a few words.
    pub description: String,
    /// The part of its time before issue. Zero if that was not recorded.
    pub queue_ns: u64,
    /// Only for a slow I/O.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

impl Span {
    /// An I/O that took more than `slow_ns` gets a verdict.
    pub fn read(span: SpanRef<'_>, slow_ns: u64) -> Self {
        let io = Io::read(span).map(|io| SpanIo {
            description: clip(&io.describe()),
            queue_ns: io.queue_ns.unwrap_or(0).min(io.total_ns),
            verdict: (io.total_ns > slow_ns).then(|| Verdict::on(&io, span.attributes())),
        });
        let attributes = span.attributes().take(MAX_ATTRIBUTES);
        let links = span.links().take(MAX_LINKS);
        Self {
            span_id: span.span_id,
            parent: span.parent_span_id,
            depth: 0,
            name: clip_bytes(span.name()),
            service: clip(span.resource().service_name()),
            start_ns: span.start_ns,
            offset_ns: 0,
            duration_ns: span.duration_ns(),
            error: error_message(span),
            attributes: attributes
                .map(|(key, value)| (clip_bytes(key), clip(&value.to_string())))
                .collect(),
            linked_traces: links.map(|link| link.trace_id.to_string()).collect(),
            io,
        }
    }

    /// None unless this is a slow I/O.
    pub fn verdict(&self) -> Option<&Verdict> {
        self.io.as_ref()?.verdict.as_ref()
    }

    /// Roughly, for keeping within a budget.
    pub(crate) fn memory_bytes(&self) -> usize {
        let pairs = self.attributes.iter().map(|(key, value)| 64 + key.len() + value.len());
        512 + self.name.len() + pairs.sum::<usize>()
    }
}

/// The spans of one trace, in the order in which they are drawn.
#[derive(Debug, Clone, Serialize)]
pub struct Trace {
    /// The id that its spans share.
    #[serde(serialize_with = "as_text")]
    pub trace_id: TraceId,
    /// When its earliest span began.
    pub start_time_unix_nano: u64,
    /// From the earliest start to the latest end.
    pub duration_ns: u64,
    /// Depth first, siblings by start time.
    pub spans: Vec<Span>,
    /// Spans beyond the limit for one trace.
    pub spans_left_out: u64,
}

impl Trace {
    /// Puts spans in drawing order. Copies of a span, which retries produce, are dropped.
    pub fn arrange(trace_id: TraceId, mut spans: Vec<Span>, spans_left_out: u64) -> Self {
        spans.sort_by_key(|span| (span.start_ns, !span.duration_ns, span.span_id));
        spans.dedup_by_key(|span| (span.start_ns, span.duration_ns, span.span_id));
        let start_ns = spans.first().map_or(0, |span| span.start_ns);
        let end_ns = spans.iter().map(|span| span.start_ns + span.duration_ns).max().unwrap_or(0);

        let mut children: HashMap<SpanId, Vec<usize>> =
            spans.iter().map(|span| (span.span_id, Vec::new())).collect();
        let mut roots = Vec::new();
        for (position, span) in spans.iter().enumerate() {
            let siblings = children.get_mut(&span.parent).filter(|_| !span.parent.is_empty());
            siblings.unwrap_or(&mut roots).push(position);
        }
        let mut waiting: Vec<Option<Span>> = spans.into_iter().map(Some).collect();
        let mut ordered = Vec::with_capacity(waiting.len());
        // Whatever the roots do not reach has a cycle for ancestors.
        for root in roots.into_iter().chain(0..waiting.len()) {
            let mut stack = vec![(root, 0)];
            while let Some((position, depth)) = stack.pop() {
                let Some(span) = waiting[position].take() else { continue };
                let below = children.remove(&span.span_id).unwrap_or_default();
                stack.extend(below.into_iter().rev().map(|child| (child, depth + 1)));
                ordered.push(Span { depth, offset_ns: span.start_ns - start_ns, ..span });
            }
        }
        name_callers(&mut ordered);
        Self {
            trace_id,
            start_time_unix_nano: start_ns,
            duration_ns: end_ns - start_ns,
            spans: ordered,
            spans_left_out,
        }
    }

    /// The value of `key` on the first span that has it.
    pub fn attribute(&self, key: &str) -> Option<&str> {
        let mut attributes = self.spans.iter().flat_map(|span| &span.attributes);
        attributes.find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

/// In each verdict about a call, puts the name of the span that made it. `spans` are depth first.
fn name_callers(spans: &mut [Span]) {
    // The nearest application span at or above each depth of the branch that is being walked.
    let mut callers: Vec<Option<usize>> = Vec::new();
    for position in 0..spans.len() {
        callers.truncate(spans[position].depth);
        let above = callers.last().copied().flatten();
        let is_joined = spans[position].attributes.iter().any(|(key, _)| key == keys::JOIN_METHOD);
        callers.push(if is_joined { above } else { Some(position) });
        let caller = above.filter(|_| is_joined).map(|caller| spans[caller].name.clone());
        let verdict = spans[position].io.as_mut().and_then(|io| io.verdict.as_mut());
        if let (Some(caller), Some(verdict)) = (caller, verdict)
            && let Some(rest) = verdict.summary.strip_prefix(UNNAMED_CALLER)
        {
            verdict.summary = caller + rest;
        }
    }
}

pub(crate) fn error_message(span: SpanRef<'_>) -> Option<String> {
    (span.status == StatusCode::Error).then(|| clip_bytes(span.status_message()))
}

pub(crate) fn clip(text: &str) -> String {
    shorten(text, MAX_TEXT)
}

fn clip_bytes(text: &[u8]) -> String {
    clip(&String::from_utf8_lossy(text))
}

/// At most `width` characters, ending in an ellipsis if any were cut.
pub(crate) fn shorten(text: &str, width: usize) -> String {
    if text.len() <= width || text.chars().nth(width).is_none() {
        return text.into();
    }
    text.chars().take(width.saturating_sub(1)).chain(['…']).collect()
}

pub(crate) fn as_text<S: serde::Serializer>(
    value: &impl std::fmt::Display,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn as_map<S: serde::Serializer>(pairs: &[(String, String)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}
