//! Changing or dropping the spans of a request, with its index kept up instead of built again.

use std::sync::Arc;

use super::{Index, SpanEntry, SpanRef, Spans};
use crate::data::fields::{resource_spans, scope_spans, traces_request};
use crate::data::wire::{self, Put, WireError};

/// Takes, in order, the spans of one request that stay. A resource or scope of which none stays is
/// left out.
pub struct SpansRewriter {
    out: Vec<u8>,
    index: Index,
    /// A guess at the length of a group, which spares moving it if the guess is good.
    expected: usize,
    /// The open `ResourceSpans` and `ScopeSpans`.
    groups: [Option<Group>; 2],
    /// The position in the original's scopes of the one that is open.
    scope: Option<usize>,
}

struct Group {
    /// Where its length is written.
    length: std::ops::Range<usize>,
    first_entry: usize,
}

impl Spans {
    /// Whether its spans, with their scopes and resources, are all that this holds. Only then does
    /// a [`SpansRewriter`] lose nothing.
    pub fn holds_only_spans(&self) -> bool {
        let resources = self.scopes().chunk_by(|a, b| Arc::ptr_eq(a.resource(), b.resource()));
        resources.count() == wire::fields(self.bytes()).count()
            && self.entries().chunk_by(|a, b| a.scope == b.scope).count() == self.scopes().len()
    }
}

impl SpansRewriter {
    /// Makes room for a little more than `original` holds.
    pub fn new(original: &Spans) -> Self {
        let (bytes, scopes) = (original.bytes().len(), original.scopes().len());
        Self {
            out: Vec::with_capacity(bytes + bytes / 8 + 64),
            index: Index {
                scopes: Vec::with_capacity(scopes),
                entries: Vec::with_capacity(original.len()),
            },
            expected: bytes / scopes.max(1),
            groups: [None, None],
            scope: None,
        }
    }

    /// The size of the request so far.
    pub fn byte_count(&self) -> usize {
        self.out.len()
    }

    /// Copies a span of the original.
    #[inline]
    pub fn keep(&mut self, span: SpanRef<'_>) {
        self.push(span, span.bytes, *span.entry);
    }

    /// Puts the encoded span `new` in the place of one of the original. Fails if it is not valid.
    #[inline]
    pub fn replace(&mut self, span: SpanRef<'_>, new: &[u8]) -> Result<(), WireError> {
        self.push(span, new, SpanEntry::parse(new)?);
        Ok(())
    }

    /// Fails if the request has grown beyond 4 GiB.
    pub fn finish(mut self) -> Result<Spans, WireError> {
        self.close(1);
        self.close(0);
        u32::try_from(self.out.len()).map_err(|_| WireError::TooLarge)?;
        Ok(Spans { bytes: self.out.into(), index: Arc::new(self.index) })
    }

    #[inline(always)]
    fn push(&mut self, place: SpanRef<'_>, bytes: &[u8], entry: SpanEntry) {
        if self.scope != Some(place.scope_index()) {
            self.enter_scope_of(place);
        }
        self.out.put_length_prefix(scope_spans::SPANS, bytes.len());
        let (scope, offset) = (self.index.scopes.len() as u32 - 1, self.out.len() as u32);
        self.out.extend_from_slice(bytes);
        self.index.entries.push(SpanEntry { scope, offset, ..entry });
    }

    fn enter_scope_of(&mut self, span: SpanRef<'_>) {
        self.close(1);
        if !self.index.scopes.last().is_some_and(|it| Arc::ptr_eq(it.resource(), span.resource())) {
            self.close(0);
            self.open(0, traces_request::RESOURCE_SPANS, span.resource().header());
        }
        self.open(1, resource_spans::SCOPE_SPANS, span.scope.header());
        self.index.scopes.push(span.scope.clone());
        self.scope = Some(span.scope_index());
    }

    fn open(&mut self, depth: usize, number: u32, header: &[u8]) {
        self.out.put_length_prefix(number, self.expected);
        let length = self.out.len() - wire::varint_len(self.expected as u64)..self.out.len();
        self.groups[depth] = Some(Group { length, first_entry: self.index.entries.len() });
        self.out.extend_from_slice(header);
    }

    fn close(&mut self, depth: usize) {
        let Some(Group { length, first_entry }) = self.groups[depth].take() else { return };
        let before = self.out.len();
        wire::rewrite_length(&mut self.out, length.clone(), before - length.end);
        let moved_by = self.out.len().wrapping_sub(before) as u32;
        if moved_by != 0 {
            let entries = self.index.entries[first_entry..].iter_mut();
            entries.for_each(|entry| entry.offset = entry.offset.wrapping_add(moved_by));
        }
    }
}
