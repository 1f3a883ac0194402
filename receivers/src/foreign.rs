//! What the receivers of other trace formats share: a span on its way to OTLP, and the HTTP reply.

use std::sync::Arc;

use deepspan_core::data::fields::{
    event, key_value, link, resource, resource_spans, scope, scope_spans, span, status,
};
use deepspan_core::data::wire::Put;
use deepspan_core::data::{Batch, Resource, Scope, SpanContext, SpanId, Spans, StatusCode, Value};
use deepspan_core::engine::Intake;
use deepspan_transport::{HttpRequest, HttpResponse, refusal_status, text_response};
use foldhash::HashSet;

pub const OLD_HTTP_STATUS: &str = "http.status_code";
pub const HTTP_STATUS: &str = "http.response.status_code";

/// The values of OTLP's `SpanKind`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SpanKind {
    #[default]
    Unspecified,
    Internal,
    Server,
    Client,
    Producer,
    Consumer,
}

/// Attributes being collected. Of several with one key, the last counts.
#[derive(Debug, Clone, Default)]
pub struct Tags<'a>(pub Vec<(&'a [u8], Value<'a>)>);

impl<'a> Tags<'a> {
    pub fn set(&mut self, key: &'a str, value: impl Into<Value<'a>>) {
        self.0.push((key.as_bytes(), value.into()));
    }

    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.0.iter().rfind(|(own, _)| *own == key.as_bytes()).map(|(_, value)| *value)
    }

    pub fn take(&mut self, key: &str) -> Option<Value<'a>> {
        let value = self.get(key)?;
        self.0.retain(|(own, _)| *own != key.as_bytes());
        Some(value)
    }

    /// Removes `key`, and returns its value if that is a string.
    pub fn take_text(&mut self, key: &str) -> &'a [u8] {
        self.take(key).map_or(&[], text)
    }

    pub fn rename(&mut self, old: &str, new: &'static str) {
        for (key, _) in self.0.iter_mut().filter(|(key, _)| *key == old.as_bytes()) {
            *key = new.as_bytes();
        }
    }

    /// Appends the attributes as field `number`.
    pub fn write(&self, number: u32, out: &mut Vec<u8>) {
        let mut seen = HashSet::default();
        let latest: Vec<_> = self.0.iter().rev().filter(|(key, _)| seen.insert(*key)).collect();
        for (key, value) in latest.into_iter().rev() {
            out.put_message(number, |out| {
                out.put_bytes_field(key_value::KEY, key);
                out.put_message(key_value::VALUE, |out| value.encode(out));
            });
        }
    }

    pub fn to_resource(&self) -> Arc<Resource> {
        let mut header = Vec::new();
        header.put_message(resource_spans::RESOURCE, |out| self.write(resource::ATTRIBUTES, out));
        Resource::from_header(header)
    }
}

/// The bytes of a string, and nothing for any other value.
pub fn text(value: Value<'_>) -> &[u8] {
    if let Value::Str(text) = value { text } else { &[] }
}

/// An integer, or a string that spells one.
pub fn integer(value: Value<'_>) -> Option<i64> {
    value.as_int().or_else(|| value.as_str()?.parse().ok())
}

pub fn scope(resource: Arc<Resource>, name: &[u8], version: &[u8]) -> Arc<Scope> {
    let mut header = Vec::new();
    header.put_message(scope_spans::SCOPE, |out| {
        put_text(out, scope::NAME, name);
        put_text(out, scope::VERSION, version);
    });
    Scope::from_header(resource, header)
}

fn put_text(out: &mut Vec<u8>, number: u32, text: &[u8]) {
    if !text.is_empty() {
        out.put_bytes_field(number, text);
    }
}

fn put_count(out: &mut Vec<u8>, number: u32, count: u32) {
    if count > 0 {
        out.put_varint_field(number, count.into());
    }
}

/// The fields of an OTLP span. Events and links are encoded as they are added.
#[derive(Debug, Default)]
pub struct Draft<'a> {
    pub context: SpanContext,
    pub parent: SpanId,
    pub trace_state: &'a [u8],
    pub name: &'a [u8],
    pub kind: SpanKind,
    pub start_ns: u64,
    pub end_ns: u64,
    pub sampled: bool,
    pub status: StatusCode,
    pub status_message: &'a [u8],
    pub tags: Tags<'a>,
    pub events_and_links: Vec<u8>,
}

impl Draft<'_> {
    pub fn add_event(&mut self, time_ns: u64, name: &[u8], tags: &Tags<'_>, dropped: u32) {
        self.events_and_links.put_message(span::EVENTS, |out| {
            out.put_fixed64_field(event::TIME_UNIX_NANO, time_ns);
            put_text(out, event::NAME, name);
            tags.write(event::ATTRIBUTES, out);
            put_count(out, event::DROPPED_ATTRIBUTES_COUNT, dropped);
        });
    }

    pub fn add_link(&mut self, to: SpanContext, trace_state: &[u8], tags: &Tags<'_>, dropped: u32) {
        self.events_and_links.put_message(span::LINKS, |out| {
            out.put_bytes_field(link::TRACE_ID, &to.trace_id.0);
            out.put_bytes_field(link::SPAN_ID, &to.span_id.0);
            put_text(out, link::TRACE_STATE, trace_state);
            tags.write(link::ATTRIBUTES, out);
            put_count(out, link::DROPPED_ATTRIBUTES_COUNT, dropped);
        });
    }

    /// Appends the body of a `Span`.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_bytes_field(span::TRACE_ID, &self.context.trace_id.0);
        out.put_bytes_field(span::SPAN_ID, &self.context.span_id.0);
        put_text(out, span::TRACE_STATE, self.trace_state);
        if !self.parent.is_empty() {
            out.put_bytes_field(span::PARENT_SPAN_ID, &self.parent.0);
        }
        put_text(out, span::NAME, self.name);
        put_count(out, span::KIND, self.kind as u32);
        out.put_fixed64_field(span::START_TIME_UNIX_NANO, self.start_ns);
        out.put_fixed64_field(span::END_TIME_UNIX_NANO, self.end_ns);
        self.tags.write(span::ATTRIBUTES, out);
        out.extend_from_slice(&self.events_and_links);
        out.put_message(span::STATUS, |out| {
            put_text(out, status::MESSAGE, self.status_message);
            put_count(out, status::CODE, self.status as u32);
        });
        if self.sampled {
            out.put_fixed32_field(span::FLAGS, 1);
        }
    }
}

/// Reads a request's body, translates it, delivers it, and answers as Jaeger and Zipkin do.
pub async fn accept(
    mut request: HttpRequest,
    intake: &Intake,
    translate: impl FnOnce(&[u8]) -> anyhow::Result<Spans>,
) -> HttpResponse {
    let body = match request.body().await {
        Ok(body) => body,
        Err(error) => return text_response(error.http_status(), error),
    };
    let spans = match translate(&body.bytes) {
        Ok(spans) => spans,
        Err(error) => return text_response(http::StatusCode::BAD_REQUEST, format!("{error:#}")),
    };
    match intake.deliver(Batch::from_sender(spans, request.sender)).await {
        Ok(()) => {
            let mut accepted = HttpResponse::default();
            *accepted.status_mut() = http::StatusCode::ACCEPTED;
            accepted
        }
        Err(refusal) => text_response(refusal_status(&refusal), refusal),
    }
}

#[cfg(test)]
pub mod testing {
    /// Calls `parse` on damaged copies of `valid`, and returns how many it refused.
    pub fn count_refused_mutations<T, E>(
        valid: &[u8],
        parse: impl Fn(&[u8]) -> Result<T, E>,
    ) -> usize {
        let mut rng = fastrand::Rng::with_seed(1);
        let damaged = |_| {
            let (mut bytes, at) = (valid.to_vec(), rng.usize(..valid.len()));
            match rng.u8(..4) {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, rng.u8(..)),
                2 => bytes[at] = valid[rng.usize(..valid.len())],
                _ => bytes[at] = rng.u8(..),
            }
            bytes
        };
        (0..3000).map(damaged).filter(|bytes| parse(bytes).is_err()).count()
    }
}
