//! The `zipkin` receiver: API v2 as JSON or protobuf, and API v1 as JSON.

mod proto;
#[cfg(test)]
mod tests;
mod v1;
mod v2;

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use deepspan_core::config::Section;
use deepspan_core::data::{Signal, SpanId, TraceId, Value};
use deepspan_core::engine::{Context, Intake, Outputs, Receiver, ReceiverConfig, ReceiverFactory};
use deepspan_transport::{HttpHandler, HttpRequest, HttpResponse, HttpServerSettings, Server};
use serde::{Deserialize, Deserializer};

pub use proto::parse_v2_proto;
pub use v1::parse_v1_json;
pub use v2::parse_v2_json;

use crate::foreign::accept;

/// Registers the receiver as `zipkin`.
pub const FACTORY: ReceiverFactory =
    ReceiverFactory { name: "zipkin", aliases: &[], signals: &[Signal::Traces], read };

/// Marks a span that came without a start time.
const START_TIME_ABSENT: &str = "otel.zipkin.absentField.startTime";

/// The settings that change how Zipkin's spans are translated.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Options {
    /// Turns tags that spell a number or a boolean into one.
    pub parse_string_tags: bool,
}

impl Options {
    fn value(self, tag: &str) -> Value<'_> {
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
        let unsigned = tag.strip_prefix('-').unwrap_or(tag);
        let parsed = match unsigned.split_once('.') {
            _ if !self.parse_string_tags => None,
            None if is_digits(unsigned) => tag.parse().ok().map(Value::Int),
            Some((whole, fraction)) if is_digits(whole) && is_digits(fraction) => {
                tag.parse().ok().map(Value::Double)
            }
            _ => tag.parse().ok().map(Value::Bool),
        };
        parsed.unwrap_or(tag.into())
    }
}

fn hex_number(text: &str, max_digits: usize) -> Option<u128> {
    let is_hex = text.len() <= max_digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    u128::from_str_radix(text, 16).ok().filter(|_| is_hex)
}

/// Zipkin leaves out leading zeros, and its older trace ids have 64 bits.
fn trace_id(text: &str) -> Result<TraceId> {
    hex_number(text, 32).map(TraceId::from).context("a trace id must be 1 to 32 hex digits")
}

fn span_id(text: &str) -> Result<SpanId> {
    hex_number(text, 16)
        .map(|id| SpanId::from(id as u64))
        .context("a span id must be 1 to 16 hex digits")
}

fn parent_id(text: &str) -> Result<SpanId> {
    if text.is_empty() { Ok(SpanId::default()) } else { span_id(text) }
}

/// Reads `null` as the default, as Go does.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Calls `visit` with each span of a JSON list, so that only one is held as a struct at a time.
fn each_json_span<T: serde::de::DeserializeOwned>(
    body: &[u8],
    mut visit: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let body = String::from_utf8_lossy(body);
    let body = deepspan_core::text::without_half_surrogates(&body);
    let spans: Vec<&serde_json::value::RawValue> = serde_json::from_str(&body)?;
    spans.into_iter().enumerate().try_for_each(|(index, text)| {
        // Of a key that is given twice the last counts, as in Go.
        let without_repeats =
            |_| serde_json::from_str(&text.get().parse::<serde_json::Value>()?.to_string());
        let span =
            serde_json::from_str(text.get()).or_else(without_repeats).map_err(anyhow::Error::from);
        span.and_then(&mut visit).with_context(|| format!("span {index}"))
    })
}

struct Settings {
    server: HttpServerSettings,
    options: Options,
}

fn read(section: &mut Section<'_>) -> Box<dyn ReceiverConfig> {
    let server = HttpServerSettings::read(section, "localhost:9411");
    Box::new(Settings { server, options: section.read() })
}

impl ReceiverConfig for Settings {
    fn build(&self, context: &Context, outputs: Outputs) -> Result<Box<dyn Receiver>> {
        let intake = |transport| {
            outputs.intake(context, Signal::Traces, transport).context("no traces pipeline")
        };
        let handler = Handler {
            options: self.options,
            v1_json: intake("http_v1_json")?,
            v2_json: intake("http_v2_json")?,
            v2_proto: intake("http_v2_proto")?,
        };
        Ok(Box::new(ZipkinReceiver(self.server.build(context, Arc::new(handler))?)))
    }
}

struct ZipkinReceiver(Server);

#[async_trait]
impl Receiver for ZipkinReceiver {
    async fn start(&mut self) -> Result<()> {
        self.0.start().await
    }

    async fn stop(&mut self) {
        self.0.stop().await;
    }
}

struct Handler {
    options: Options,
    v1_json: Intake,
    v2_json: Intake,
    v2_proto: Intake,
}

#[async_trait]
impl HttpHandler for Handler {
    /// As in the Collector, every path but that of v1 is taken for v2.
    async fn handle(&self, request: HttpRequest) -> HttpResponse {
        type Parser = fn(&[u8], Options) -> Result<deepspan_core::data::Spans>;
        let is_v1 = request.head.uri.path().contains("api/v1/spans");
        let (intake, parse): (_, Parser) = match (is_v1, request.media_type()) {
            (true, "application/x-thrift") => (&self.v1_json, |_, _| {
                bail!("Zipkin's Thrift encoding is not supported: send JSON")
            }),
            (true, _) => (&self.v1_json, parse_v1_json),
            (false, "application/x-protobuf") => (&self.v2_proto, parse_v2_proto),
            (false, _) => (&self.v2_json, parse_v2_json),
        };
        accept(request, intake, |body| parse(body, self.options)).await
    }
}
