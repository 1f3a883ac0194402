//! The parts of OTLP that both its receiver and its exporters need.

use deepspan_core::data::Signal;
use serde::Deserialize;

/// The gRPC method that takes `signal`'s export requests.
pub fn grpc_path(signal: Signal) -> &'static str {
    match signal {
        Signal::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
        Signal::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        Signal::Logs => "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    }
}

/// How a message is written over HTTP.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// Binary protobuf.
    #[default]
    Proto,
    /// OTLP/JSON, in which ids are hex.
    Json,
}

impl Encoding {
    /// The `Content-Type` to send it with.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Proto => "application/x-protobuf",
            Self::Json => "application/json",
        }
    }

    /// The encoding that `Content-Type` names.
    pub fn of(headers: &http::HeaderMap) -> Option<Self> {
        let media_type = crate::media_type(headers);
        let is_named = |encoding: &Self| encoding.content_type().eq_ignore_ascii_case(media_type);
        [Self::Proto, Self::Json].into_iter().find(is_named)
    }
}

/// Where profiles go over gRPC.
pub const PROFILES_GRPC_PATH: &str =
    "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";
/// Where profiles go over HTTP.
pub const PROFILES_HTTP_PATH: &str = "/v1development/profiles";
