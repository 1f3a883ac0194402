//! What exporters implement. The engine puts a queue, retries and a timeout in front of each.

mod disk;
mod dispatch;
mod entry;
mod gather;
mod keeper;
mod metrics;
mod outlet;
mod queue;
mod settings;
mod storage;
mod waiting;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;

pub(super) use outlet::Outlet;
pub use settings::{Delivery, Partition, QueueBatch, QueueSettings, RetrySettings, Sizer};
pub use storage::{Record, RecordLog, Recovered, Storage, parse_record, record_prefix};

use crate::data::{Payload, Sender, SplitLimits};

/// Why an export did not fully succeed. Messages are logged, so they must hold no secrets.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    /// Another attempt may succeed.
    #[error("{message}")]
    Retryable {
        /// What went wrong, for the log.
        message: String,
        /// The delay that the backend asked for.
        after: Option<Duration>,
        /// The part to send again, if the rest arrived.
        remaining: Option<Payload>,
    },
    /// The same request would fail again, so its data is dropped.
    #[error("{0}")]
    Permanent(String),
    /// The backend took the request but for `count` items. Never retried. A count of zero is a warning.
    #[error("{message}")]
    Rejected {
        /// Spans, data points or log records.
        count: usize,
        /// The backend's reason, for the log.
        message: String,
    },
}

impl ExportError {
    /// A failure of the whole request, to be retried after the usual pause.
    pub fn retryable(cause: impl std::fmt::Display) -> Self {
        Self::Retryable { message: format!("{cause:#}"), after: None, remaining: None }
    }

    /// A failure for which the request is dropped, with `cause` in the log.
    pub fn permanent(cause: impl std::fmt::Display) -> Self {
        Self::Permanent(format!("{cause:#}"))
    }
}

/// A destination.
#[async_trait]
pub trait Exporter: Send + Sync + 'static {
    /// Makes one attempt. Called by several tasks at once, and cancelled on a timeout.
    async fn export(&self, payload: &Payload, sender: &Sender) -> Result<(), ExportError>;

    /// Makes one attempt to send a request of profiles, which is protobuf.
    async fn export_profiles(&self, _request: &Bytes, _sender: &Sender) -> Result<(), ExportError> {
        Err(ExportError::permanent("this exporter takes no profiles"))
    }

    /// Larger requests are split before they are queued.
    fn request_limits(&self) -> SplitLimits {
        SplitLimits::NONE
    }

    /// Whether small requests that come close together may be sent as one, unasked.
    fn gains_from_gathering(&self) -> bool {
        false
    }

    /// True for an exporter, such as `debug`, that is nobody's real destination.
    fn is_incidental(&self) -> bool {
        false
    }

    /// Opens files and the like, before the first export. An error fails the start.
    async fn start(&self) -> Result<()> {
        Ok(())
    }

    /// Called once the queues have drained.
    async fn stop(&self) {}
}
