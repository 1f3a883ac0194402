//! Sending one request: attempts, timeouts, back-off, and counting the outcome.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::metrics::ExportMetrics;
use super::{ExportError, Exporter, RetrySettings};
use crate::data::{Ack, Payload, Refusal, RefusalKind, Sender, Signal};
use crate::engine::Context;
use crate::telemetry::LogThrottle;
use crate::text::printable;

/// While stopping, a failing backend is tried this often, and for this long.
const STOPPING_INTERVAL: Duration = Duration::from_millis(500);
const STOPPING_PATIENCE: Duration = Duration::from_secs(5);
/// Bounds on any pause, whatever the settings or the backend ask for.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// A request with those who wait for its outcome.
pub(super) struct Parcel {
    pub payload: Payload,
    pub sender: Arc<Sender>,
    pub ack: Ack,
    /// Of its items, those that somebody will send again if this fails, and so are not lost.
    pub recoverable_items: usize,
    /// It is several requests that were gathered, which can still be sent apart.
    pub is_gathered: bool,
}

pub(super) struct Dispatcher {
    pub context: Context,
    pub signal: Signal,
    pub exporter: Arc<dyn Exporter>,
    pub timeout: Option<Duration>,
    pub retry: Option<RetrySettings>,
    pub metrics: ExportMetrics,
    /// The process is stopping: hurry.
    pub stopping: CancellationToken,
    /// Give back whatever is unsent.
    pub abandoned: CancellationToken,
    pub is_failing: AtomicBool,
    pub log: LogThrottle,
    pub retry_log: LogThrottle,
}

impl Dispatcher {
    /// Sends the parcel and reports its outcome, or gives it back: if sending was abandoned, or
    /// if it is gathered and has failed, perhaps for the sake of one part.
    pub async fn send(&self, mut parcel: Parcel) -> Option<Parcel> {
        self.metrics.in_flight.add(1);
        self.metrics.request_items.record(parcel.payload.items() as u64);
        let outcome = self.abandoned.run_until_cancelled(self.send_with_retries(&mut parcel)).await;
        self.metrics.in_flight.add(-1);
        let items = parcel.payload.items();
        match outcome.flatten() {
            None => return Some(parcel),
            Some(Ok(())) => {
                self.metrics.sent.add(items);
                parcel.ack.succeed();
            }
            Some(Err(ExportError::Rejected { count, message })) => {
                self.metrics.sent.add(items.saturating_sub(count));
                self.count_failure(count.min(items), 0, "rejected", &message);
                parcel.ack.succeed();
            }
            Some(Err(ExportError::Permanent(message))) => {
                self.fail(parcel, "rejected", Refusal::permanent(message));
            }
            Some(Err(ExportError::Retryable { message, after, .. })) => {
                let refusal = Refusal { retry_after: after, ..Refusal::retryable(message) };
                self.fail(parcel, "retries_exhausted", refusal);
            }
        }
        None
    }

    /// Counts what is left at shutdown. The log is the last chance to say so, and is not throttled.
    pub fn give_up(&self, parcels: Vec<Parcel>) {
        let refusal = Refusal::retryable("stopped before the destination took the data");
        let mut dropped_items = 0;
        for parcel in parcels {
            self.metrics.send_failed.add(parcel.payload.items());
            dropped_items += parcel.payload.items().saturating_sub(parcel.recoverable_items);
            parcel.ack.fail(&refusal);
        }
        if dropped_items > 0 {
            let (exporter, reason) = (&self.context.id, "shutdown");
            self.context.dropped(self.signal, reason).add(dropped_items);
            tracing::error!(%exporter, reason, dropped_items, "{refusal}");
        }
    }

    fn fail(&self, parcel: Parcel, reason: &'static str, refusal: Refusal) {
        let recoverable =
            if refusal.kind == RefusalKind::Retryable { parcel.recoverable_items } else { 0 };
        self.count_failure(parcel.payload.items(), recoverable, reason, &refusal.message);
        parcel.ack.fail(&refusal);
    }

    fn count_failure(&self, items: usize, recoverable: usize, reason: &'static str, cause: &str) {
        let dropped_items = items.saturating_sub(recoverable);
        self.metrics.send_failed.add(items);
        self.context.dropped(self.signal, reason).add(dropped_items);
        if self.log.allow() {
            let (exporter, error) = (&self.context.id, printable(cause));
            tracing::error!(%exporter, %error, reason, dropped_items, "exporting failed");
        }
    }

    /// None if a gathered parcel is to be sent again in parts: it was rejected, or its retry is due.
    async fn send_with_retries(&self, parcel: &mut Parcel) -> Option<Result<(), ExportError>> {
        let began = Instant::now();
        let mut interval =
            self.retry.as_ref().map(|retry| retry.initial_interval.0).unwrap_or_default();
        let mut failing_since = None;
        loop {
            let outcome = self.attempt(parcel).await;
            self.report_health(&outcome);
            let (message, after, remaining) = match outcome {
                Err(ExportError::Retryable { message, after, remaining }) => {
                    (message, after, remaining)
                }
                Err(ExportError::Permanent(_)) if parcel.is_gathered => return None,
                outcome => return Some(outcome),
            };
            if let Some(remaining) = remaining {
                self.metrics.sent.add(parcel.payload.items().saturating_sub(remaining.items()));
                (parcel.payload, parcel.is_gathered) = (remaining, false);
            }
            let next_pause = |retry: &RetrySettings| {
                let jitter = 1.0 + retry.randomization_factor * (2.0 * fastrand::f64() - 1.0);
                let pause =
                    scale(interval, jitter).max(after.unwrap_or_default()).min(LONGEST_PAUSE);
                interval = scale(interval, retry.multiplier).min(retry.max_interval.0);
                let limit = retry.max_elapsed_time.non_zero();
                limit.is_none_or(|limit| began.elapsed() + pause <= limit).then_some(pause)
            };
            let Some(pause) = self.retry.as_ref().and_then(next_pause) else {
                return Some(Err(ExportError::Retryable { message, after, remaining: None }));
            };
            if self.retry_log.allow() {
                let (exporter, error) = (&self.context.id, printable(&message));
                tracing::warn!(%exporter, %error, "exporting failed; retrying in {pause:.1?}");
            }
            if self.stopping.is_cancelled() {
                if failing_since.get_or_insert_with(Instant::now).elapsed() >= STOPPING_PATIENCE {
                    self.abandoned.cancel();
                }
                tokio::time::sleep(STOPPING_INTERVAL).await;
            } else {
                self.stopping.run_until_cancelled(tokio::time::sleep(pause)).await;
            }
            if parcel.is_gathered {
                return None;
            }
        }
    }

    fn report_health(&self, outcome: &Result<(), ExportError>) {
        let fault = outcome.as_ref().err().filter(|it| !matches!(it, ExportError::Rejected { .. }));
        if self.is_failing.swap(fault.is_some(), Relaxed) || fault.is_some() {
            self.context.report_fault(fault.map(ToString::to_string).as_deref());
        }
    }

    async fn attempt(&self, parcel: &Parcel) -> Result<(), ExportError> {
        let export =
            AssertUnwindSafe(self.exporter.export(&parcel.payload, &parcel.sender)).catch_unwind();
        let outcome = match self.timeout {
            Some(limit) => tokio::time::timeout(limit, export)
                .await
                .map_err(|_| ExportError::retryable(format_args!("no answer within {limit:?}")))?,
            None => export.await,
        };
        outcome.unwrap_or_else(|_| Err(ExportError::permanent("the exporter panicked")))
    }
}

fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor)
        .unwrap_or(LONGEST_PAUSE)
        .clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}
