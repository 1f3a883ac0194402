//! Assembling a trace request from encoded spans.

use std::sync::Arc;

use foldhash::HashMap;

use super::fields::{resource_spans, scope_spans, traces_request};
use super::wire::{self, Put, WireError};
use super::{Resource, Scope, SpanRef, Spans};

struct Group {
    scope: Arc<Scope>,
    /// Encoded as the `spans` of a `ScopeSpans`.
    spans: Vec<u8>,
}

impl Group {
    fn body_len(&self) -> usize {
        self.scope.header().len() + self.spans.len()
    }
}

/// Collects spans by copying their bytes, and writes each distinct resource and scope once.
#[derive(Default)]
pub struct SpansBuilder {
    groups: Vec<Group>,
    positions: HashMap<Arc<Scope>, usize>,
    /// The scope pushed last, which the next span usually shares.
    latest: Option<(Arc<Scope>, usize)>,
    count: usize,
    span_bytes: usize,
}

impl SpansBuilder {
    /// Copies `span`, under its own resource and scope.
    #[inline]
    pub fn push(&mut self, span: SpanRef<'_>) {
        self.push_encoded(span.scope, span.bytes);
    }

    /// Adds an encoded `Span`.
    #[inline]
    pub fn push_encoded(&mut self, scope: &Arc<Scope>, span: &[u8]) {
        self.buffer(scope).put_bytes_field(scope_spans::SPANS, span);
        self.count += 1;
        self.span_bytes += span.len();
    }

    /// Adds the `Span` whose fields `write` appends.
    #[inline]
    pub fn push_with(&mut self, scope: &Arc<Scope>, write: impl FnOnce(&mut Vec<u8>)) {
        let buffer = self.buffer(scope);
        let before = buffer.len();
        buffer.put_message(scope_spans::SPANS, write);
        self.span_bytes += buffer.len() - before;
        self.count += 1;
    }

    /// The number of spans added so far.
    pub fn len(&self) -> usize {
        self.count
    }

    /// True until a span is added.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Roughly the size of the request so far.
    pub fn span_bytes(&self) -> usize {
        self.span_bytes
    }

    #[inline]
    fn buffer(&mut self, scope: &Arc<Scope>) -> &mut Vec<u8> {
        let position = match &self.latest {
            Some((latest, position)) if Arc::ptr_eq(latest, scope) => *position,
            _ => self.select(scope),
        };
        &mut self.groups[position].spans
    }

    fn select(&mut self, scope: &Arc<Scope>) -> usize {
        let position = *self.positions.entry(scope.clone()).or_insert_with(|| {
            self.groups.push(Group { scope: scope.clone(), spans: Vec::new() });
            self.groups.len() - 1
        });
        self.latest = Some((scope.clone(), position));
        position
    }

    /// Builds the request. Use this where a user's edits could have made a span invalid.
    pub fn try_finish(self) -> Result<Spans, WireError> {
        let mut resources: Vec<Vec<&Group>> = Vec::new();
        let mut positions: HashMap<&Resource, usize> = HashMap::default();
        let mut capacity = 0;
        for group in &self.groups {
            let position = *positions.entry(group.scope.resource()).or_insert_with(|| {
                capacity += group.scope.resource().header().len() + 6;
                resources.push(Vec::new());
                resources.len() - 1
            });
            capacity += wire::delimited_len(group.body_len());
            resources[position].push(group);
        }
        let mut out = Vec::with_capacity(capacity);
        for groups in resources {
            let header = groups[0].scope.resource().header();
            let scopes: usize =
                groups.iter().map(|group| wire::delimited_len(group.body_len())).sum();
            out.put_length_prefix(traces_request::RESOURCE_SPANS, header.len() + scopes);
            out.extend_from_slice(header);
            for group in groups {
                out.put_length_prefix(resource_spans::SCOPE_SPANS, group.body_len());
                out.extend_from_slice(group.scope.header());
                out.extend_from_slice(&group.spans);
            }
        }
        Spans::parse(out.into())
    }

    /// Builds the request from spans that are known to be valid.
    pub fn finish(self) -> Spans {
        let count = self.count;
        self.try_finish().unwrap_or_else(|error| {
            debug_assert!(false, "built invalid spans: {error}");
            tracing::error!(%error, count, "a component built invalid spans");
            Spans::default()
        })
    }
}

impl<'a> FromIterator<SpanRef<'a>> for Spans {
    fn from_iter<I: IntoIterator<Item = SpanRef<'a>>>(spans: I) -> Self {
        let mut builder = SpansBuilder::default();
        spans.into_iter().for_each(|span| builder.push(span));
        builder.finish()
    }
}
