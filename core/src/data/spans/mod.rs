//! An OTLP trace request as bytes, with a flat index built in one validating pass.

mod rewrite;

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

pub use self::rewrite::SpansRewriter;
use super::attributes::Attributes;
use super::fields::{link, resource_spans, scope_spans, span, status, tag, traces_request};
use super::proto::collector::trace::v1::ExportTraceServiceRequest;
use super::proto::trace::v1::Span;
use super::wire::{self, Wire, WireError};
use super::{Resource, Scope, SpanContext, SpanId, TraceId, schema, validate};

/// Nesting depth of a span: request, resource, scope, span.
const SPAN_DEPTH: u32 = 3;

/// How a span says that its work ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum StatusCode {
    /// It says nothing, or has a code that is not known.
    #[default]
    Unset,
    /// It was marked as a success.
    Ok,
    /// It failed.
    Error,
}

/// The fields of a span that are read without touching its bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct SpanEntry {
    /// Empty if the sender gave none.
    pub trace_id: TraceId,
    /// Empty if the sender gave none.
    pub span_id: SpanId,
    /// Empty for a root span.
    pub parent_span_id: SpanId,
    /// Since the Unix epoch, by the sender's clock.
    pub start_ns: u64,
    /// Since the Unix epoch. Nothing checks that it is after the start.
    pub end_ns: u64,
    /// OTLP's `SpanKind`; 0 for a value that does not fit.
    pub kind: u8,
    /// The code of its status, without the message.
    pub status: StatusCode,
    /// Lets readers skip the search for events.
    pub has_events: bool,
    /// Lets readers skip the search for links.
    pub has_links: bool,
    scope: u32,
    offset: u32,
    length: u32,
    /// Relative to the span's bytes, so that it survives a copy of them.
    name_offset: u32,
    name_length: u32,
}

impl SpanEntry {
    /// Zero for a span that ends before it starts.
    #[inline]
    pub fn duration_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }

    /// The ids by which children and links name this span.
    #[inline]
    pub fn context(&self) -> SpanContext {
        SpanContext { trace_id: self.trace_id, span_id: self.span_id }
    }

    /// Validates an encoded span and reads its entry.
    #[inline]
    pub fn parse(span: &[u8]) -> Result<Self, WireError> {
        let mut entry = Self { length: span.len() as u32, ..Self::default() };
        let mut rest = entry.read_usual_start(span);
        loop {
            rest = validate::skip_plain_attributes(rest);
            if rest.is_empty() {
                break;
            }
            if let [tag::SPAN_ATTRIBUTE, after_tag @ ..] = rest {
                rest = after_tag;
                validate::key_value(wire::read_bytes(&mut rest)?, SPAN_DEPTH + 1)?;
                continue;
            }
            let field = wire::read_field(&mut rest)?;
            match (field.number, field.value) {
                (span::TRACE_ID, Wire::Bytes(id)) => {
                    entry.trace_id =
                        TraceId::from_slice(id).ok_or(WireError::WrongLength("traceId"))?;
                }
                (span::SPAN_ID, Wire::Bytes(id)) => {
                    entry.span_id =
                        SpanId::from_slice(id).ok_or(WireError::WrongLength("spanId"))?;
                }
                (span::PARENT_SPAN_ID, Wire::Bytes(id)) => {
                    entry.parent_span_id =
                        SpanId::from_slice(id).ok_or(WireError::WrongLength("parentSpanId"))?;
                }
                (span::NAME, Wire::Bytes(name)) => {
                    entry.name_offset = offset_in(span, name);
                    entry.name_length = name.len() as u32;
                }
                (span::KIND, Wire::Varint(kind)) => entry.kind = kind.try_into().unwrap_or(0),
                (span::START_TIME_UNIX_NANO, Wire::Fixed64(time)) => entry.start_ns = time,
                (span::END_TIME_UNIX_NANO, Wire::Fixed64(time)) => entry.end_ns = time,
                (span::STATUS, Wire::Bytes(status)) => entry.read_status(status)?,
                (span::FLAGS, Wire::Fixed32(_)) => {}
                (number, _) => {
                    entry.has_events |= number == span::EVENTS;
                    entry.has_links |= number == span::LINKS;
                    validate::field(&field, &schema::SPAN, SPAN_DEPTH)?;
                }
            }
        }
        Ok(entry)
    }

    /// Reads the fields before the attributes, as far as they are in the order that SDKs write
    /// them, which takes no dispatch on tags. Returns the rest.
    #[inline(always)]
    fn read_usual_start<'a>(&mut self, span: &'a [u8]) -> &'a [u8] {
        let mut rest = span;
        if let Some(id) = take_fixed(&mut rest, &[tag::TRACE_ID, 16]) {
            self.trace_id = TraceId(id);
        }
        if let Some(id) = take_fixed(&mut rest, &[tag::SPAN_ID, 8]) {
            self.span_id = SpanId(id);
        }
        if let Some(id) = take_fixed(&mut rest, &[tag::PARENT_SPAN_ID, 8]) {
            self.parent_span_id = SpanId(id);
        }
        if let [tag::NAME, length @ 0..0x80, after @ ..] = rest
            && let Some((name, after)) = after.split_at_checked(usize::from(*length))
        {
            (self.name_offset, self.name_length) = (offset_in(span, name), name.len() as u32);
            rest = after;
        }
        if let [tag::KIND, kind @ 0..0x80, after @ ..] = rest {
            (self.kind, rest) = (*kind, after);
        }
        if let Some(time) = take_fixed(&mut rest, &[tag::START]) {
            self.start_ns = u64::from_le_bytes(time);
        }
        if let Some(time) = take_fixed(&mut rest, &[tag::END]) {
            self.end_ns = u64::from_le_bytes(time);
        }
        rest
    }

    #[inline]
    fn read_status(&mut self, mut status: &[u8]) -> Result<(), WireError> {
        while !status.is_empty() {
            let field = wire::read_field(&mut status)?;
            match (field.number, field.value) {
                (status::CODE, Wire::Varint(1)) => self.status = StatusCode::Ok,
                (status::CODE, Wire::Varint(2)) => self.status = StatusCode::Error,
                (status::CODE, Wire::Varint(_)) => self.status = StatusCode::Unset,
                _ => validate::field(&field, &schema::STATUS, SPAN_DEPTH + 1)?,
            }
        }
        Ok(())
    }
}

/// Takes `prefix` and the `N` bytes after it, if `input` starts with that.
#[inline(always)]
fn take_fixed<const P: usize, const N: usize>(
    input: &mut &[u8],
    prefix: &[u8; P],
) -> Option<[u8; N]> {
    let (_, after) = input.split_first_chunk().filter(|(start, _)| *start == prefix)?;
    let (value, rest) = after.split_first_chunk()?;
    *input = rest;
    Some(*value)
}

#[inline]
fn offset_in(outer: &[u8], inner: &[u8]) -> u32 {
    (inner.as_ptr().addr() - outer.as_ptr().addr()) as u32
}

/// One span with what it sits under. Dereferences to its [`SpanEntry`].
#[derive(Debug, Clone, Copy)]
pub struct SpanRef<'a> {
    /// Its ids, times, kind and status, already read.
    pub entry: &'a SpanEntry,
    /// The encoded `Span` that `entry` was read from.
    pub bytes: &'a [u8],
    /// Its instrumentation scope, which leads to its resource.
    pub scope: &'a Arc<Scope>,
}

impl std::ops::Deref for SpanRef<'_> {
    type Target = SpanEntry;

    #[inline]
    fn deref(&self) -> &SpanEntry {
        self.entry
    }
}

impl<'a> SpanRef<'a> {
    /// As the sender wrote it, which may not be UTF-8.
    #[inline]
    pub fn name(&self) -> &'a [u8] {
        let start = self.entry.name_offset as usize;
        self.bytes.get(start..start + self.entry.name_length as usize).unwrap_or_default()
    }

    /// What describes the span's source, such as its service.
    #[inline]
    pub fn resource(&self) -> &'a Arc<Resource> {
        self.scope.resource()
    }

    /// The position of this span's scope in [`Spans::scopes`], for caching work per scope.
    #[inline]
    pub fn scope_index(&self) -> usize {
        self.entry.scope as usize
    }

    /// Its own attributes, without those of its scope and resource.
    #[inline]
    pub fn attributes(&self) -> Attributes<'a> {
        Attributes::new(self.bytes, span::ATTRIBUTES)
    }

    /// The text of its status, or empty. It may not be UTF-8.
    pub fn status_message(&self) -> &'a [u8] {
        let copies = wire::repeated(self.bytes, span::STATUS);
        copies.flat_map(|copy| wire::repeated(copy, status::MESSAGE)).last().unwrap_or_default()
    }

    /// The W3C `tracestate` text, or empty.
    pub fn trace_state(&self) -> &'a [u8] {
        wire::bytes_field(self.bytes, span::TRACE_STATE)
    }

    /// OTLP's `SpanFlags`, whose low byte is the W3C trace flags.
    pub fn flags(&self) -> u32 {
        wire::number_field(self.bytes, span::FLAGS) as u32
    }

    /// The encoded `Span.Event` messages.
    pub fn events(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        wire::repeated(if self.entry.has_events { self.bytes } else { &[] }, span::EVENTS)
    }

    /// The spans that this one links to.
    pub fn links(&self) -> impl Iterator<Item = SpanContext> + use<'a> {
        wire::repeated(if self.entry.has_links { self.bytes } else { &[] }, span::LINKS).map(
            |link| SpanContext {
                trace_id: TraceId::from_slice(wire::bytes_field(link, link::TRACE_ID))
                    .unwrap_or_default(),
                span_id: SpanId::from_slice(wire::bytes_field(link, link::SPAN_ID))
                    .unwrap_or_default(),
            },
        )
    }

    /// Decodes to a struct, which loses unknown fields.
    pub fn decode(&self) -> Span {
        validate::decode(self.bytes, &schema::SPAN)
    }
}

#[derive(Debug, Default)]
struct Index {
    scopes: Vec<Arc<Scope>>,
    entries: Vec<SpanEntry>,
}

/// A valid `ExportTraceServiceRequest`. Cloning copies no data.
#[derive(Debug, Clone, Default)]
pub struct Spans {
    bytes: Bytes,
    index: Arc<Index>,
}

impl Spans {
    /// Validates and indexes a request.
    pub fn parse(bytes: Bytes) -> Result<Self, WireError> {
        u32::try_from(bytes.len()).map_err(|_| WireError::TooLarge)?;
        let mut index =
            Index { scopes: Vec::new(), entries: Vec::with_capacity(bytes.len() / 320) };
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let field = wire::read_field(&mut rest)?;
            match (field.number, field.value) {
                (traces_request::RESOURCE_SPANS, Wire::Bytes(resource_spans)) => {
                    index.add_resource(&bytes, resource_spans)?
                }
                _ => validate::field(&field, &schema::TRACES_REQUEST, 0)?,
            }
        }
        Ok(Self { bytes, index: Arc::new(index) })
    }

    /// Encodes structs. Fails if an id has the wrong length or values nest too deeply.
    pub fn encode(request: &ExportTraceServiceRequest) -> Result<Self, WireError> {
        Self::parse(request.encode_to_vec().into())
    }

    /// Decodes to structs, which loses unknown fields and costs about ten times a copy.
    pub fn decode(&self) -> ExportTraceServiceRequest {
        validate::decode(&self.bytes, &schema::TRACES_REQUEST)
    }

    /// Joins requests end to end, reusing their indexes. The sum must stay below 4 GiB.
    pub fn concat<'a>(parts: impl Iterator<Item = &'a Spans> + Clone) -> Self {
        let mut bytes = Vec::with_capacity(parts.clone().map(|part| part.bytes.len()).sum());
        let entries = Vec::with_capacity(parts.clone().map(Spans::len).sum());
        let mut index = Index { scopes: Vec::new(), entries };
        for part in parts {
            let (offset, scope) = (bytes.len() as u32, index.scopes.len() as u32);
            bytes.extend_from_slice(&part.bytes);
            index.scopes.extend_from_slice(part.scopes());
            index.entries.extend(part.entries().iter().map(|entry| SpanEntry {
                offset: entry.offset + offset,
                scope: entry.scope + scope,
                ..*entry
            }));
        }
        Self { bytes: bytes.into(), index: Arc::new(index) }
    }

    /// The request as protobuf.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The number of spans.
    #[inline]
    pub fn len(&self) -> usize {
        self.index.entries.len()
    }

    /// True if it has no spans, though it may have resources and scopes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.index.entries.is_empty()
    }

    /// The bytes and the index together.
    pub fn memory_bytes(&self) -> usize {
        let scope_bytes =
            |scope: &Arc<Scope>| 96 + scope.header().len() + scope.resource().header().len();
        self.bytes.len()
            + self.index.entries.capacity() * size_of::<SpanEntry>()
            + self.scopes().iter().map(scope_bytes).sum::<usize>()
    }

    /// One for each `ScopeSpans` in the request, in order. Some may be equal.
    #[inline]
    pub fn scopes(&self) -> &[Arc<Scope>] {
        &self.index.scopes
    }

    /// The index: one entry for each span, in order.
    #[inline]
    pub fn entries(&self) -> &[SpanEntry] {
        &self.index.entries
    }

    /// The span of that entry in [`entries`](Self::entries). None past the end.
    #[inline]
    pub fn get(&self, position: usize) -> Option<SpanRef<'_>> {
        self.index.entries.get(position).map(|entry| self.span(entry))
    }

    /// The spans in the order of the request.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = SpanRef<'_>> + Clone {
        self.index.entries.iter().map(|entry| self.span(entry))
    }

    #[inline]
    fn span<'a>(&'a self, entry: &'a SpanEntry) -> SpanRef<'a> {
        SpanRef {
            entry,
            bytes: &self.bytes[entry.offset as usize..][..entry.length as usize],
            scope: &self.index.scopes[entry.scope as usize],
        }
    }
}

impl Index {
    fn add_resource(&mut self, request: &[u8], resource_spans: &[u8]) -> Result<(), WireError> {
        let header = split_header(resource_spans, &schema::RESOURCE_SPANS, 1, |_| Ok(()))?;
        let resource = Resource::from_header(header);
        for scope_spans in wire::repeated(resource_spans, resource_spans::SCOPE_SPANS) {
            let scope = self.scopes.len() as u32;
            let header = split_header(scope_spans, &schema::SCOPE_SPANS, 2, |span| {
                let offset = offset_in(request, span);
                self.entries.push(SpanEntry { scope, offset, ..SpanEntry::parse(span)? });
                Ok(())
            })?;
            self.scopes.push(Scope::from_header(resource.clone(), header));
        }
        Ok(())
    }
}

/// A resource's scopes, and a scope's spans.
const CHILDREN: u32 = super::fields::same(&[resource_spans::SCOPE_SPANS, scope_spans::SPANS]);

/// Passes each of the [`CHILDREN`] to `child`, and returns the other fields, validated.
#[inline]
fn split_header(
    mut message: &[u8],
    schema: &schema::Message,
    depth: u32,
    mut child: impl FnMut(&[u8]) -> Result<(), WireError>,
) -> Result<Vec<u8>, WireError> {
    let mut header = Vec::new();
    while !message.is_empty() {
        let field = wire::read_field(&mut message)?;
        if let (CHILDREN, Wire::Bytes(body)) = (field.number, field.value) {
            child(body)?;
        } else {
            validate::field(&field, schema, depth)?;
            header.extend_from_slice(field.raw);
        }
    }
    Ok(header)
}
