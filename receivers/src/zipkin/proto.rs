//! The messages of zipkin.proto.

use std::net::IpAddr;

use anyhow::{Context, Result};
use deepspan_core::data::wire::{self, Wire};
use deepspan_core::data::{SpanContext, SpanId, Spans, SpansBuilder, TraceId};

use super::Options;
use super::v2::{Annotation, Endpoint, Span};

/// The fields of `ListOfSpans`.
mod list_of_spans {
    pub const SPANS: u32 = 1;
}

/// The fields of `Span`, which starts with its three ids.
mod span {
    pub const TRACE_ID: u32 = 1;
    pub const ID: u32 = 3;
    pub const KIND: u32 = 4;
    pub const NAME: u32 = 5;
    pub const TIMESTAMP: u32 = 6;
    pub const DURATION: u32 = 7;
    pub const LOCAL_ENDPOINT: u32 = 8;
    pub const REMOTE_ENDPOINT: u32 = 9;
    pub const ANNOTATIONS: u32 = 10;
    pub const TAGS: u32 = 11;
}

/// The fields of `Annotation`.
mod annotation {
    pub const TIMESTAMP: u32 = 1;
    pub const VALUE: u32 = 2;
}

/// The fields of an entry of the map `tags`.
mod tag_entry {
    pub const KEY: u32 = 1;
    pub const VALUE: u32 = 2;
}

/// The fields of `Endpoint`.
mod endpoint {
    pub const SERVICE_NAME: u32 = 1;
    pub const IPV4: u32 = 2;
    pub const IPV6: u32 = 3;
    pub const PORT: u32 = 4;
}

/// Translates a `ListOfSpans`.
pub fn parse_v2_proto(body: &[u8], options: Options) -> Result<Spans> {
    let mut builder = SpansBuilder::default();
    each_field(body, |number, value| match (number, value) {
        (list_of_spans::SPANS, Wire::Bytes(span)) => {
            add_span(span, options, &mut builder).with_context(|| format!("span {}", builder.len()))
        }
        _ => Ok(()),
    })?;
    Ok(builder.try_finish()?)
}

fn each_field<'a>(
    mut message: &'a [u8],
    mut visit: impl FnMut(u32, Wire<'a>) -> Result<()>,
) -> Result<()> {
    while !message.is_empty() {
        let field = wire::read_field(&mut message)?;
        visit(field.number, field.value)?;
    }
    Ok(())
}

fn string(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn add_span(encoded: &[u8], options: Options, builder: &mut SpansBuilder) -> Result<()> {
    const KINDS: [&str; 5] = ["", "CLIENT", "SERVER", "PRODUCER", "CONSUMER"];
    let (mut span, mut ids) = (Span::default(), [&[][..]; 3]);
    each_field(encoded, |number, value| {
        match (number, value) {
            (span::TRACE_ID..=span::ID, Wire::Bytes(id)) => {
                ids[(number - span::TRACE_ID) as usize] = id
            }
            (span::KIND, Wire::Varint(kind @ ..5)) => span.kind = Some(KINDS[kind as usize].into()),
            (span::NAME, Wire::Bytes(name)) => span.name = Some(string(name)),
            (span::TIMESTAMP, Wire::Fixed64(time)) => span.timestamp = Some(time),
            (span::DURATION, Wire::Varint(duration)) => span.duration = Some(duration),
            (span::LOCAL_ENDPOINT, Wire::Bytes(local)) => span.local_endpoint = endpoint(local)?,
            (span::REMOTE_ENDPOINT, Wire::Bytes(remote)) => {
                span.remote_endpoint = endpoint(remote)?
            }
            (span::ANNOTATIONS, Wire::Bytes(pair)) => {
                each_field(pair, |_, _| Ok(()))?;
                let value = string(wire::bytes_field(pair, annotation::VALUE));
                span.annotations.push(Annotation {
                    timestamp: wire::number_field(pair, annotation::TIMESTAMP),
                    value,
                });
            }
            (span::TAGS, Wire::Bytes(pair)) => {
                each_field(pair, |_, _| Ok(()))?;
                let [key, value] = [tag_entry::KEY, tag_entry::VALUE]
                    .map(|number| string(wire::bytes_field(pair, number)));
                span.tags.insert(key, Some(value));
            }
            _ => {}
        }
        Ok(())
    })?;
    let [trace_id, parent, span_id] = ids;
    let padding = if trace_id.len() == 8 { &[0; 8][..] } else { &[] };
    let trace_id = [padding, trace_id].concat().try_into().ok().map(TraceId);
    let id = |bytes| SpanId::from_slice(bytes).context("a span id must have 8 bytes");
    let context = SpanContext {
        trace_id: trace_id.context("a trace id must have 8 or 16 bytes")?,
        span_id: id(span_id)?,
    };
    span.translate(context, id(parent)?, options, builder)
}

fn endpoint(encoded: &[u8]) -> Result<Endpoint> {
    let mut endpoint = Endpoint::default();
    each_field(encoded, |number, value| {
        match (number, value) {
            (endpoint::SERVICE_NAME, Wire::Bytes(name)) => endpoint.service_name = string(name),
            (endpoint::IPV4, Wire::Bytes(bytes)) => endpoint.ipv4 = address(bytes),
            (endpoint::IPV6, Wire::Bytes(bytes)) => endpoint.ipv6 = address(bytes),
            (endpoint::PORT, Wire::Varint(port)) => endpoint.port = port as u16,
            _ => {}
        }
        Ok(())
    })?;
    Ok(endpoint)
}

/// Go clients write IPv4 addresses in either length.
fn address(bytes: &[u8]) -> Option<IpAddr> {
    let short = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    short.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
