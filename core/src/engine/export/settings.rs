//! `timeout`, `sending_queue` and `retry_on_failure`.

use std::time::Duration;

use serde::Deserialize;

use crate::config::{GoDuration, Section, Toggle};
use crate::data::Payload;
use crate::engine::ComponentId;

/// What a queue's or a batch's size counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sizer {
    /// Each request counts as one.
    Requests,
    /// Spans, data points or log records.
    Items,
    /// Bytes of protobuf, before compression.
    Bytes,
}

impl Sizer {
    /// The size of `payload` in this unit.
    pub fn measure(self, payload: &Payload) -> usize {
        match self {
            Self::Requests => 1,
            Self::Items => payload.items(),
            Self::Bytes => payload.bytes().len(),
        }
    }
}

/// An exporter's `sending_queue`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct QueueSettings {
    /// How many exports may be under way at once.
    pub num_consumers: usize,
    /// Its capacity, in the unit of `sizer`.
    pub queue_size: usize,
    /// Requests, if not given.
    pub sizer: Option<Sizer>,
    /// Makes senders wait for room in a full queue, where they would be refused.
    pub block_on_overflow: bool,
    /// Answers a client only once its data has been exported. Not allowed with `storage`.
    pub wait_for_result: bool,
    /// The extension that keeps the queue on disk. None keeps it in memory.
    pub storage: Option<ComponentId>,
    /// Merges queued requests before they are exported. Off unless it is given.
    pub batch: Toggle<QueueBatch>,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            num_consumers: 10,
            queue_size: 1000,
            sizer: None,
            block_on_overflow: false,
            wait_for_result: false,
            storage: None,
            batch: Toggle::default(),
        }
    }
}

/// An exporter's `sending_queue::batch`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct QueueBatch {
    /// How long a batch that is below `min_size` waits for more.
    pub flush_timeout: GoDuration,
    /// A batch of this size goes without waiting, in the unit of `sizer`.
    pub min_size: usize,
    /// Larger requests are split. Zero is no limit.
    pub max_size: usize,
    /// The queue's if that is given, or else items.
    pub sizer: Option<Sizer>,
    /// Accepted for compatibility: requests with different metadata are never merged anyway.
    pub partition: Partition,
}

/// The `sending_queue::batch::partition` section.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Partition {
    /// The client metadata by which the Collector keeps batches apart.
    pub metadata_keys: Vec<String>,
}

impl Default for QueueBatch {
    fn default() -> Self {
        Self {
            flush_timeout: GoDuration::from_millis(200),
            min_size: 8192,
            max_size: 0,
            sizer: None,
            partition: Partition::default(),
        }
    }
}

/// An exporter's `retry_on_failure`: pauses that grow, with jitter.
#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct RetrySettings {
    /// The pause after the first failure.
    pub initial_interval: GoDuration,
    /// Each pause is this many times the one before.
    pub multiplier: f64,
    /// The share, from 0 to 1, by which a pause may be shorter or longer.
    pub randomization_factor: f64,
    /// Pauses grow no longer than this, before jitter.
    pub max_interval: GoDuration,
    /// Zero retries for ever.
    pub max_elapsed_time: GoDuration,
}

impl Default for RetrySettings {
    fn default() -> Self {
        Self {
            initial_interval: GoDuration::from_secs(5),
            multiplier: 1.5,
            randomization_factor: 0.5,
            max_interval: GoDuration::from_secs(30),
            max_elapsed_time: GoDuration::from_secs(300),
        }
    }
}

/// How the engine feeds an exporter. The default is one attempt, for which the client waits.
#[derive(Debug, Clone, Default)]
pub struct Delivery {
    /// For each attempt.
    pub timeout: Option<Duration>,
    /// None exports without a queue, while the client waits.
    pub queue: Option<QueueSettings>,
    /// None makes one attempt, unless the queue is on disk.
    pub retry: Option<RetrySettings>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    timeout: Option<GoDuration>,
    sending_queue: Option<Toggle<QueueSettings>>,
    retry_on_failure: Option<Toggle<RetrySettings>>,
}

impl Delivery {
    /// The Collector's defaults for a network exporter: queue and retry on.
    pub fn queued(timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            queue: Some(QueueSettings::default()),
            retry: Some(RetrySettings::default()),
        }
    }

    /// Overrides these defaults with the three keys of an exporter's section.
    pub fn read(self, section: &mut Section<'_>) -> Self {
        let keys: Keys = section.read();
        let bare_queue =
            || self.queue.or_else(|| section.has("sending_queue").then(QueueSettings::default));
        let delivery = Self {
            timeout: keys.timeout.map_or(self.timeout, GoDuration::non_zero),
            queue: keys.sending_queue.map_or_else(bare_queue, |queue| queue.0),
            retry: keys.retry_on_failure.map_or(self.retry, |retry| retry.0),
        };
        if section.has("sending_queue::blocking") {
            section.error("sending_queue::blocking", "was replaced by `block_on_overflow`");
        }
        let is_stored = delivery.queue.as_ref().is_some_and(|queue| queue.storage.is_some());
        let is_limited = delivery.retry.as_ref().is_none_or(|retry| {
            section.has("retry_on_failure::max_elapsed_time")
                && retry.max_elapsed_time > GoDuration::ZERO
        });
        if is_stored && is_limited && section.has("retry_on_failure") {
            section.warn(
                "retry_on_failure",
                "a disk queue retries without limit, until the backend answers",
            );
        }
        delivery.queue.iter().for_each(|queue| queue.check(section));
        delivery.retry.iter().for_each(|retry| retry.check(section));
        delivery
    }
}

impl QueueSettings {
    pub(super) fn batch_sizer(&self) -> Sizer {
        self.batch.0.as_ref().and_then(|batch| batch.sizer).or(self.sizer).unwrap_or(Sizer::Items)
    }

    fn check(&self, section: &mut Section<'_>) {
        let mut check = |holds: bool, key: &str, message: &str| {
            section.check(holds, &format!("sending_queue::{key}"), message);
        };
        check(
            (1..=10_000).contains(&self.num_consumers),
            "num_consumers",
            "must be between 1 and 10000",
        );
        check(self.queue_size > 0, "queue_size", "must be positive");
        check(
            self.storage.is_none() || !self.wait_for_result,
            "wait_for_result",
            "cannot be used with `storage`",
        );
        if let Some(batch) = &self.batch.0 {
            check(self.batch_sizer() != Sizer::Requests, "batch::sizer", "must be items or bytes");
            check(
                batch.flush_timeout > GoDuration::ZERO,
                "batch::flush_timeout",
                "must be positive",
            );
            check(
                batch.max_size == 0 || batch.max_size >= batch.min_size,
                "batch::max_size",
                "must be at least `min_size`",
            );
        }
    }
}

impl RetrySettings {
    fn check(&self, section: &mut Section<'_>) {
        let mut check = |holds: bool, key: &str, message: &str| {
            section.check(holds, &format!("retry_on_failure::{key}"), message);
        };
        check(self.multiplier >= 0.0, "multiplier", "must not be negative");
        check(
            (0.0..=1.0).contains(&self.randomization_factor),
            "randomization_factor",
            "must be between 0 and 1",
        );
        check(
            self.max_elapsed_time == GoDuration::ZERO
                || self.max_elapsed_time >= self.initial_interval.max(self.max_interval),
            "max_elapsed_time",
            "must be 0, or at least `initial_interval` and `max_interval`",
        );
    }
}
