//! An OTLP request of any signal.

use std::fmt;

use bytes::Bytes;

use super::{Logs, Metrics, Spans, WireError, schema, validate};

/// A kind of telemetry. Each pipeline carries one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Signal {
    /// Spans, and the I/O that becomes spans.
    Traces,
    /// Metrics, which are counted by their data points.
    Metrics,
    /// Log records.
    Logs,
}

impl Signal {
    /// Every signal that a pipeline can carry, which leaves out profiles.
    pub const ALL: &[Signal] = &[Self::Traces, Self::Metrics, Self::Logs];

    /// As configs spell it, such as `traces`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Metrics => "metrics",
            Self::Logs => "logs",
        }
    }

    /// What the Collector's self-metrics call this signal's items.
    pub fn items(self) -> &'static str {
        match self {
            Self::Traces => "spans",
            Self::Metrics => "metric_points",
            Self::Logs => "log_records",
        }
    }

    /// The fields of its OTLP export request.
    pub fn request_schema(self) -> &'static schema::Message {
        match self {
            Self::Traces => &schema::TRACES_REQUEST,
            Self::Metrics => &schema::METRICS_REQUEST,
            Self::Logs => &schema::LOGS_REQUEST,
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A valid OTLP export request: what receivers parse and exporters send. Cloning copies no data.
#[derive(Debug, Clone)]
pub enum Payload {
    /// An `ExportTraceServiceRequest`, with its index.
    Traces(Spans),
    /// An `ExportMetricsServiceRequest`.
    Metrics(Metrics),
    /// An `ExportLogsServiceRequest`.
    Logs(Logs),
}

impl Payload {
    /// Also takes the field numbers of OTLP before 0.19, and merges copies of a resource or scope.
    pub fn parse(signal: Signal, bytes: Bytes) -> Result<Self, WireError> {
        let mut payload = Self::parse_current(signal, bytes)?;
        if let Some(migrated) = super::deprecated::migrate(payload.bytes()) {
            payload = Self::parse_current(signal, migrated.into())?;
        }
        match super::copies::merge(&payload) {
            Some(merged) => Self::parse_current(signal, merged.into()),
            None => Ok(payload),
        }
    }

    fn parse_current(signal: Signal, bytes: Bytes) -> Result<Self, WireError> {
        match signal {
            Signal::Traces => Spans::parse(bytes).map(Self::Traces),
            Signal::Metrics => Metrics::parse(bytes).map(Self::Metrics),
            Signal::Logs => Logs::parse(bytes).map(Self::Logs),
        }
    }

    /// Joins the `parts` that carry `signal` into one request.
    pub fn concat(signal: Signal, parts: &[Payload]) -> Self {
        macro_rules! concat {
            ($variant:ident, $kind:ty) => {
                Self::$variant(<$kind>::concat(parts.iter().filter_map(|part| match part {
                    Self::$variant(inner) => Some(inner),
                    _ => None,
                })))
            };
        }
        match (parts, signal) {
            ([only], _) if only.signal() == signal => only.clone(),
            (_, Signal::Traces) => concat!(Traces, Spans),
            (_, Signal::Metrics) => concat!(Metrics, Metrics),
            (_, Signal::Logs) => concat!(Logs, Logs),
        }
    }

    /// The same request, with U+FFFD for whatever in its strings is not UTF-8.
    pub fn with_valid_text(self) -> Self {
        let schema = self.signal().request_schema();
        if validate::has_valid_text(self.bytes(), schema) {
            return self;
        }
        let mut repaired = Vec::with_capacity(self.bytes().len());
        validate::repair_strings(self.bytes(), schema, &mut repaired);
        Self::parse_current(self.signal(), repaired.into()).unwrap_or(self)
    }

    /// The kind of pipeline that carries it.
    pub fn signal(&self) -> Signal {
        match self {
            Self::Traces(_) => Signal::Traces,
            Self::Metrics(_) => Signal::Metrics,
            Self::Logs(_) => Signal::Logs,
        }
    }

    /// The request as protobuf.
    pub fn bytes(&self) -> &Bytes {
        match self {
            Self::Traces(spans) => spans.bytes(),
            Self::Metrics(metrics) => metrics.bytes(),
            Self::Logs(logs) => logs.bytes(),
        }
    }

    /// Spans, data points or log records.
    pub fn items(&self) -> usize {
        match self {
            Self::Traces(spans) => spans.len(),
            Self::Metrics(metrics) => metrics.len(),
            Self::Logs(logs) => logs.len(),
        }
    }

    /// What it counts for in the memory budget: its bytes, and for spans their index.
    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::Traces(spans) => spans.memory_bytes(),
            _ => self.bytes().len(),
        }
    }
}
