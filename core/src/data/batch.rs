//! The unit that components pass to each other, and their way of refusing one.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::{Ack, Logs, Metrics, Payload, Sender, Signal, Spans, Traces};

/// The telemetry in a batch.
#[derive(Debug, Clone)]
pub enum Data {
    /// Spans, and I/O rows that have not become spans yet.
    Traces(Traces),
    /// An encoded request of metrics.
    Metrics(Metrics),
    /// An encoded request of log records.
    Logs(Logs),
}

impl Data {
    /// The kind of pipeline that carries it.
    pub fn signal(&self) -> Signal {
        match self {
            Self::Traces(_) => Signal::Traces,
            Self::Metrics(_) => Signal::Metrics,
            Self::Logs(_) => Signal::Logs,
        }
    }

    /// Spans (an I/O row counts as one), data points or log records.
    pub fn items(&self) -> usize {
        match self {
            Self::Traces(traces) => traces.len(),
            Self::Metrics(metrics) => metrics.len(),
            Self::Logs(logs) => logs.len(),
        }
    }

    /// True if there is nothing to pass on, not even a watermark.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Traces(traces) => traces.is_empty(),
            _ => self.items() == 0,
        }
    }

    /// Plain OTLP: I/O rows become spans.
    pub fn into_payload(self) -> Payload {
        match self {
            Self::Traces(traces) => Payload::Traces(traces.into_spans()),
            Self::Metrics(metrics) => Payload::Metrics(metrics),
            Self::Logs(logs) => Payload::Logs(logs),
        }
    }
}

impl From<Payload> for Data {
    fn from(payload: Payload) -> Self {
        match payload {
            Payload::Traces(spans) => spans.into(),
            Payload::Metrics(metrics) => metrics.into(),
            Payload::Logs(logs) => logs.into(),
        }
    }
}

impl From<Spans> for Data {
    fn from(spans: Spans) -> Self {
        Self::Traces(spans.into())
    }
}

impl From<Traces> for Data {
    fn from(traces: Traces) -> Self {
        Self::Traces(traces)
    }
}

impl From<Metrics> for Data {
    fn from(metrics: Metrics) -> Self {
        Self::Metrics(metrics)
    }
}

impl From<Logs> for Data {
    fn from(logs: Logs) -> Self {
        Self::Logs(logs)
    }
}

/// Telemetry with its sender and the duty to report on it.
#[derive(Debug, Clone)]
pub struct Batch {
    /// The spans, metrics or log records.
    pub data: Data,
    /// Who sent it. Keep it with the data, so that tenants stay apart.
    pub sender: Arc<Sender>,
    /// Must be passed on or finished: dropping it counts as a failure.
    pub ack: Ack,
    /// The sender has already been told that this data was accepted, so it cannot be asked to
    /// retry. Limits that push back on senders let such a batch through.
    pub promised: bool,
}

impl Batch {
    /// A batch with no sender, on which nobody waits.
    pub fn new(data: impl Into<Data>) -> Self {
        Self::from_sender(data, Sender::anonymous())
    }

    /// A batch from `sender`, on which nobody waits.
    pub fn from_sender(data: impl Into<Data>, sender: Arc<Sender>) -> Self {
        Self { data: data.into(), sender, ack: Ack::default(), promised: false }
    }

    /// Attaches the duty to report on it, in place of any that it had.
    pub fn with_ack(self, ack: Ack) -> Self {
        Self { ack, ..self }
    }
}

/// Whether sending the same data again can help.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefusalKind {
    /// The sender should try again later: gRPC `UNAVAILABLE`, HTTP 503.
    Retryable,
    /// The same data would fail again: gRPC `INTERNAL`, HTTP 500.
    Permanent,
}

/// Why a batch was not taken.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// Decides the status that the sender gets.
    pub kind: RefusalKind,
    /// Shown to the sender.
    pub message: Cow<'static, str>,
    /// How long the sender is asked to wait. None leaves that to the sender.
    pub retry_after: Option<Duration>,
    /// Set by the engine once a promised batch that was refused has been counted as lost.
    pub counted: bool,
}

impl Refusal {
    /// Asks the sender to try again, when it chooses.
    pub fn retryable(message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind: RefusalKind::Retryable,
            message: message.into(),
            retry_after: None,
            counted: false,
        }
    }

    /// Tells the sender not to send this data again.
    pub fn permanent(message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind: RefusalKind::Permanent,
            message: message.into(),
            retry_after: None,
            counted: false,
        }
    }
}
