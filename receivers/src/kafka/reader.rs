//! The thread that reads one signal's topics.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use deepspan_core::data::fields::{request, resource, resource_group};
use deepspan_core::data::wire::{self, Put};
use deepspan_core::data::{
    Ack, AckReceiver, Batch, Metadata, Payload, RefusalKind, Sender, Signal, Until, attributes,
};
use deepspan_core::engine::{Context, Intake};
use deepspan_core::telemetry::{Counter, LogThrottle};
use deepspan_core::text::printable;
use deepspan_transport::kafka::FaultLog;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::ledger::Ledger;
use super::settings::{InitialOffset, Settings};

pub const BROKER_PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);
const REFUSAL_PAUSE: Duration = Duration::from_millis(500);
/// Reading pauses while this many messages wait behind one that has not settled.
const MAX_UNCOMMITTED: usize = 2_000_000;
/// These differ for every message, and would make each a tenant of its own.
const TRACING_HEADERS: &[&str] = &["traceparent", "tracestate", "baggage"];

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Reading,
    /// Nothing more enters the pipeline, which is being flushed.
    Settling,
    Closing,
}

pub struct Source {
    pub settings: Settings,
    pub context: Context,
    pub signal: Signal,
    pub intake: Intake,
}

/// The partitions that this member of the group owns, by topic and number.
struct Owned {
    ledgers: Mutex<BTreeMap<(String, i32), Ledger>>,
    gained_some: AtomicBool,
    faults: FaultLog,
}

impl ClientContext for Owned {
    fn error(&self, _: KafkaError, reason: &str) {
        self.faults.log(reason);
    }
}

impl ConsumerContext for Owned {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        // The next owner starts from the last commit, whatever becomes of the messages held here.
        if let Rebalance::Revoke(partitions) = rebalance {
            for partition in partitions.elements() {
                self.ledgers.lock().remove(&(partition.topic().to_owned(), partition.partition()));
            }
        }
    }

    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.gained_some.fetch_or(matches!(rebalance, Rebalance::Assign(_)), Relaxed);
    }
}

pub struct Reader {
    source: Source,
    consumer: BaseConsumer<Owned>,
    /// Held while a message is pushed, so that none is after `stop` has returned.
    phase: Arc<Mutex<Phase>>,
    is_paused: bool,
    refused_at: Option<Instant>,
    poison: Counter,
    log: LogThrottle,
}

impl Reader {
    pub fn new(source: Source, phase: Arc<Mutex<Phase>>) -> Result<Self> {
        let Source { settings, context, signal, .. } = &source;
        let owned = Owned {
            ledgers: Mutex::default(),
            gained_some: AtomicBool::new(false),
            faults: FaultLog::new(context),
        };
        let consumer: BaseConsumer<Owned> =
            settings.client_config(*signal).create_with_context(owned)?;
        consumer.subscribe(&settings.topics(*signal))?;
        let name = format!("otelcol_kafka_receiver_unmarshal_failed_{}", signal.items());
        let poison =
            context.counter(&name, "Messages that could not be decoded, and were skipped.");
        Ok(Self {
            source,
            consumer,
            phase,
            is_paused: false,
            refused_at: None,
            poison,
            log: LogThrottle::default(),
        })
    }

    pub fn run(mut self) {
        loop {
            let phase = *self.phase.lock();
            let outcome = self.settle().and_then(|()| self.look_after_partitions(phase));
            if phase == Phase::Closing {
                // Dropping the consumer commits the stored offsets and leaves the group.
                return self.report(outcome);
            }
            self.report(outcome);
            let round = Instant::now();
            while let Some(time_left) = POLL.checked_sub(round.elapsed())
                && let Some(message) = self.consumer.poll(time_left)
            {
                match message.map(|message| self.take(&message)) {
                    Ok(true) => {}
                    Ok(false) => {
                        self.refused_at = Some(Instant::now());
                        break;
                    }
                    Err(error) => self.report(Err(error)),
                }
            }
        }
    }

    fn report(&self, outcome: KafkaResult<()>) {
        if let Err(error) = outcome
            && self.log.allow()
        {
            tracing::warn!(receiver = %self.source.context.id, %error, "reading from Kafka");
        }
    }

    /// Stores the offsets that may be committed, and goes back for messages that failed.
    fn settle(&mut self) -> KafkaResult<()> {
        let (mut offsets, mut rewinds) = (TopicPartitionList::new(), Vec::new());
        for ((topic, partition), ledger) in self.consumer.context().ledgers.lock().iter_mut() {
            let progress = ledger.advance();
            if let Some(offset) = progress.commit {
                offsets.add_partition_offset(topic, *partition, Offset::Offset(offset))?;
            }
            rewinds.extend(progress.rewind.map(|offset| (topic.clone(), *partition, offset)));
        }
        for (topic, partition, offset) in rewinds {
            self.refused_at = Some(Instant::now());
            self.rewind(&topic, partition, offset);
        }
        if offsets.count() > 0 { self.consumer.store_offsets(&offsets) } else { Ok(()) }
    }

    fn rewind(&self, topic: &str, partition: i32, offset: i64) {
        if let Err(error) =
            self.consumer.seek(topic, partition, Offset::Offset(offset), BROKER_PATIENCE)
        {
            // A failed entry keeps commits from passing the message, and makes `settle` try again.
            let (_, failed) = Ack::new(Until::Settled);
            self.note(topic, partition, offset, Some(failed));
            self.report(Err(error));
        }
    }

    fn note(&self, topic: &str, partition: i32, offset: i64, outcome: Option<AckReceiver>) {
        let mut ledgers = self.consumer.context().ledgers.lock();
        ledgers.entry((topic.to_owned(), partition)).or_default().add(offset, outcome);
    }

    /// Pauses while the pipeline has no room. Polling goes on, to stay in the group.
    fn look_after_partitions(&mut self, phase: Phase) -> KafkaResult<()> {
        let owned = self.consumer.context();
        let gained_some = owned.gained_some.swap(false, Relaxed);
        let must_pause = phase != Phase::Reading
            || self.refused_at.is_some_and(|at| at.elapsed() < REFUSAL_PAUSE)
            || self
                .source
                .intake
                .ready()
                .and_then(|()| self.source.context.budget.check(0))
                .is_err()
            || owned.ledgers.lock().values().map(Ledger::len).sum::<usize>() > MAX_UNCOMMITTED;
        if must_pause != self.is_paused || gained_some {
            let partitions = self.consumer.assignment()?;
            if must_pause {
                self.consumer.pause(&partitions)
            } else {
                self.consumer.resume(&partitions)
            }?;
            self.is_paused = must_pause;
        }
        if gained_some
            && phase == Phase::Reading
            && self.source.settings.initial_offset == InitialOffset::Latest
        {
            self.anchor_new_partitions().inspect_err(|_| owned.gained_some.store(true, Relaxed))?;
        }
        Ok(())
    }

    /// Commits a start for partitions that have no offset yet. Otherwise, if this member died
    /// before its first commit, the next would start at the end and skip what was held here.
    fn anchor_new_partitions(&self) -> KafkaResult<()> {
        let mut anchors = TopicPartitionList::new();
        for element in self.consumer.committed(BROKER_PATIENCE)?.elements() {
            let (topic, partition) = (element.topic(), element.partition());
            if element.offset() == Offset::Invalid {
                let first_read = self
                    .consumer
                    .context()
                    .ledgers
                    .lock()
                    .get(&(topic.to_owned(), partition))
                    .and_then(Ledger::first);
                let (_, end) = self.consumer.fetch_watermarks(topic, partition, BROKER_PATIENCE)?;
                anchors.add_partition_offset(
                    topic,
                    partition,
                    Offset::Offset(first_read.unwrap_or(end)),
                )?;
            }
        }
        if anchors.count() > 0 { self.consumer.commit(&anchors, CommitMode::Sync) } else { Ok(()) }
    }

    /// Returns false if the message was refused, and will be read again.
    fn take(&self, message: &BorrowedMessage<'_>) -> bool {
        let (topic, partition, offset) = (message.topic(), message.partition(), message.offset());
        let phase = self.phase.lock();
        if *phase != Phase::Reading {
            return false;
        }
        let Source { context, signal, intake, .. } = &self.source;
        let (ack, outcome) = Ack::new(Until::Settled);
        // The client library panics on a header name that is not UTF-8.
        let decoded = catch_unwind(AssertUnwindSafe(|| self.decode(message)));
        let cause = match decoded.unwrap_or_else(|_| Err(anyhow!("its headers cannot be read"))) {
            Err(error) => {
                self.poison.add(1);
                error.to_string()
            }
            Ok(batch) => match (batch.data.items(), intake.push(batch.with_ack(ack))) {
                (_, Ok(())) => {
                    self.note(topic, partition, offset, Some(outcome));
                    return true;
                }
                (_, Err(refusal)) if refusal.kind == RefusalKind::Retryable => {
                    self.rewind(topic, partition, offset);
                    return false;
                }
                (items, Err(refusal)) => {
                    context.dropped(*signal, "refused").add(items);
                    refusal.to_string()
                }
            },
        };
        if self.log.allow() {
            let error = printable(&cause);
            tracing::error!(receiver = %context.id, topic, partition, offset, %error, "skipping a Kafka message");
        }
        self.note(topic, partition, offset, None);
        true
    }

    fn decode(&self, message: &BorrowedMessage<'_>) -> Result<Batch> {
        let Source { settings, signal, .. } = &self.source;
        let mut payload = settings
            .subscription(*signal)
            .encoding
            .decode(*signal, message.payload().unwrap_or_default())?;
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        let metadata: Metadata = headers
            .filter(|header| !TRACING_HEADERS.contains(&header.key))
            .map(|header| (header.key, String::from_utf8_lossy(header.value.unwrap_or_default())))
            .collect();
        if settings.header_extraction.extract_headers {
            payload =
                with_header_attributes(&payload, &settings.header_extraction.headers, &metadata)?;
        }
        Ok(Batch::from_sender(payload, Sender { metadata, ..Sender::default() }.tenant()))
    }
}

/// Adds `kafka.header.NAME` to every resource.
fn with_header_attributes(
    payload: &Payload,
    names: &[String],
    headers: &Metadata,
) -> Result<Payload> {
    let mut request = Vec::with_capacity(payload.bytes().len() + 256);
    for resource_items in wire::repeated(payload.bytes(), request::RESOURCES) {
        request.put_message(request::RESOURCES, |out| {
            out.put_message(resource_group::RESOURCE, |resource| {
                resource
                    .extend_from_slice(wire::bytes_field(resource_items, resource_group::RESOURCE));
                for (name, value) in
                    names.iter().filter_map(|name| Some((name, headers.get(name).next()?)))
                {
                    attributes::put(
                        resource,
                        resource::ATTRIBUTES,
                        &format!("kafka.header.{name}"),
                        value,
                    );
                }
            });
            wire::fields(resource_items)
                .filter(|field| field.number != resource_group::RESOURCE)
                .for_each(|field| out.extend_from_slice(field.raw));
        });
    }
    Ok(Payload::parse(payload.signal(), request.into())?)
}
