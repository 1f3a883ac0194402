//! The messages of Jaeger's api_v2.

use std::sync::Arc;

use anyhow::{Context, Result};
use deepspan_core::data::wire::{self, Wire, bytes_field, number_field, repeated};
use deepspan_core::data::{Resource, SpanContext, SpanId, Spans, SpansBuilder, TraceId, Value};

use super::model::{self, Log, Reference, Span};
use crate::foreign::{Tags, scope};

/// The fields of `PostSpansRequest`.
mod post_spans {
    pub const BATCH: u32 = 1;
}

/// The fields of `Batch`, whose process is that of the spans that name none.
mod batch {
    pub const SPANS: u32 = 1;
    pub const PROCESS: u32 = 2;
}

/// The fields of `Process`.
mod process {
    pub const SERVICE_NAME: u32 = 1;
    pub const TAGS: u32 = 2;
}

/// The fields of `Span`.
mod span {
    pub const TRACE_ID: u32 = 1;
    pub const SPAN_ID: u32 = 2;
    pub const OPERATION_NAME: u32 = 3;
    pub const REFERENCES: u32 = 4;
    pub const FLAGS: u32 = 5;
    pub const START_TIME: u32 = 6;
    pub const DURATION: u32 = 7;
    pub const TAGS: u32 = 8;
    pub const LOGS: u32 = 9;
    pub const PROCESS: u32 = 10;
}

/// The fields of `SpanRef`, whose ids are numbered as those of a span.
mod span_ref {
    pub const REF_TYPE: u32 = 3;
}

/// The fields of `Log`.
mod log {
    pub const TIMESTAMP: u32 = 1;
    pub const FIELDS: u32 = 2;
}

/// The fields of protobuf's `Timestamp` and `Duration`.
mod time {
    pub const SECONDS: u32 = 1;
    pub const NANOS: u32 = 2;
}

/// The fields of `KeyValue`. These index the slots that its fields are read into.
mod tag {
    pub const KEY: usize = 1;
    pub const V_TYPE: usize = 2;
    pub const V_STR: usize = 3;
    pub const V_BOOL: usize = 4;
    pub const V_INT64: usize = 5;
    pub const V_FLOAT64: usize = 6;
    pub const V_BINARY: usize = 7;
}

/// Translates a `PostSpansRequest`.
pub fn parse_post_spans(request: &[u8]) -> Result<Spans> {
    let batch = checked(bytes_field(checked(request)?, post_spans::BATCH))?;
    let shared = resource(bytes_field(batch, batch::PROCESS))?;
    let mut builder = SpansBuilder::default();
    for (index, encoded) in
        repeated(batch, batch::SPANS).enumerate().filter(|(_, span)| !span.is_empty())
    {
        add_span(encoded, &shared, &mut builder).with_context(|| format!("span {index}"))?;
    }
    Ok(builder.try_finish()?)
}

/// A message whose own fields are whole, so that they can be looked up.
fn checked(message: &[u8]) -> Result<&[u8]> {
    let mut rest = message;
    while !rest.is_empty() {
        wire::read_field(&mut rest)?;
    }
    Ok(message)
}

fn resource(process: &[u8]) -> Result<Arc<Resource>> {
    Ok(match bytes_field(checked(process)?, process::SERVICE_NAME) {
        // What OpenTelemetry's exporters write for a resource without attributes.
        b"OTLPResourceNoServiceName" => Tags::default().to_resource(),
        service => model::resource(service, tags(process, process::TAGS)?),
    })
}

fn add_span(encoded: &[u8], shared: &Arc<Resource>, builder: &mut SpansBuilder) -> Result<()> {
    let reference = |reference: &[u8]| {
        Ok(Reference {
            to: context(reference)?,
            is_child: number_field(reference, span_ref::REF_TYPE) == 0,
        })
    };
    let log = |log| {
        Ok(Log {
            time_ns: nanoseconds(checked(log)?, log::TIMESTAMP)?,
            fields: tags(log, log::FIELDS)?,
        })
    };
    let span = Span {
        context: context(encoded)?,
        parent: SpanId::default(),
        name: bytes_field(encoded, span::OPERATION_NAME),
        references: repeated(encoded, span::REFERENCES).map(reference).collect::<Result<_>>()?,
        flags: number_field(encoded, span::FLAGS),
        start_ns: nanoseconds(encoded, span::START_TIME)?,
        duration_ns: nanoseconds(encoded, span::DURATION)?,
        tags: tags(encoded, span::TAGS)?,
        logs: repeated(encoded, span::LOGS).map(log).collect::<Result<_>>()?,
    };
    let mut draft = span.translate();
    draft.trace_state = draft.tags.take_text("w3c.tracestate");
    let (name, version) = match draft.tags.get("otel.scope.name") {
        Some(_) => {
            (draft.tags.take_text("otel.scope.name"), draft.tags.take_text("otel.scope.version"))
        }
        None => Default::default(),
    };
    let own = repeated(encoded, span::PROCESS).last().map(resource).transpose()?;
    let scope = scope(own.unwrap_or_else(|| shared.clone()), name, version);
    builder.push_with(&scope, |out| draft.write(out));
    Ok(())
}

fn context(message: &[u8]) -> Result<SpanContext> {
    let trace_id = match bytes_field(checked(message)?, span::TRACE_ID) {
        short if short.len() == 8 => TraceId::from_slice(&[&[0; 8], short].concat()),
        full => TraceId::from_slice(full),
    };
    Ok(SpanContext {
        trace_id: trace_id.context("a trace id has the wrong length")?,
        span_id: SpanId::from_slice(bytes_field(message, span::SPAN_ID))
            .context("a span id has the wrong length")?,
    })
}

/// The `Timestamp` or `Duration` in field `number`.
fn nanoseconds(message: &[u8], number: u32) -> Result<u64> {
    let time = checked(bytes_field(message, number))?;
    Ok(number_field(time, time::SECONDS)
        .wrapping_mul(1_000_000_000)
        .wrapping_add(number_field(time, time::NANOS)))
}

fn tags(message: &[u8], number: u32) -> Result<Tags<'_>> {
    repeated(message, number).map(tag).collect::<Result<_>>().map(Tags)
}

fn tag(mut encoded: &[u8]) -> Result<(&[u8], Value<'_>)> {
    let (mut bytes, mut numbers) = ([&[][..]; 8], [0; 8]);
    while !encoded.is_empty() {
        let field = wire::read_field(&mut encoded)?;
        match (field.number as usize, field.value) {
            (slot @ ..8, Wire::Bytes(value)) => bytes[slot] = value,
            (slot @ ..8, Wire::Varint(value) | Wire::Fixed64(value)) => numbers[slot] = value,
            _ => {}
        }
    }
    let value = match numbers[tag::V_TYPE] {
        0 => Value::Str(bytes[tag::V_STR]),
        1 => Value::Bool(numbers[tag::V_BOOL] != 0),
        2 => Value::Int(numbers[tag::V_INT64].cast_signed()),
        3 => Value::Double(f64::from_bits(numbers[tag::V_FLOAT64])),
        4 => Value::Bytes(bytes[tag::V_BINARY]),
        _ => Value::Empty,
    };
    Ok((bytes[tag::KEY], value))
}
