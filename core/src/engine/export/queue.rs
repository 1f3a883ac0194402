//! The memory queue in front of one exporter, for one signal.

use std::hash::BuildHasher;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::dispatch::{Dispatcher, Parcel};
use super::entry::{Entry, combine};
use super::gather::{GATHERED_BYTES, Gathering, SMALL_BYTES};
use super::metrics::{self, ExportMetrics};
use super::waiting::Waiting;
use super::{Delivery, Exporter, QueueSettings, Sizer};
use crate::data::{Ack, Batch, Refusal, Sender, Signal, SplitLimits};
use crate::engine::{Confirmation, Consumer, Context, Needs, Reservation};
use crate::telemetry::Gauge;

/// Without a `sending_queue`, this many exports run at once while their clients wait.
const UNQUEUED_CONCURRENCY: usize = 32;
/// Merged requests stay below this, whatever `min_size` says.
const LARGEST_MERGED_BYTES: usize = 64 << 20;

struct State {
    waiting: Waiting<Entry>,
    /// Of `waiting`, in the unit of `batch::min_size`.
    waiting_batch_size: usize,
    /// Of what is waiting or being sent.
    size: usize,
    memory: Reservation,
    /// Clients that `block_on_overflow` keeps waiting until there is room.
    blocked: Vec<Ack>,
    /// Processors are emptying their windows, which only moves bytes that are already held.
    flushing: bool,
    closed: bool,
    /// None if every request leaves by itself.
    gathering: Option<Gathering>,
}

pub(super) struct Queue {
    pub settings: QueueSettings,
    pub limits: SplitLimits,
    /// Exporters of the same signal that must not be starved by this one, and this one.
    rivals: AtomicUsize,
    pub dispatcher: Dispatcher,
    state: Mutex<State>,
    size_gauge: Gauge,
    memory_gauge: Gauge,
    tenant_hasher: foldhash::fast::RandomState,
    arrived: Notify,
    workers: TaskTracker,
}

impl Queue {
    pub fn new(
        context: Context,
        signal: Signal,
        exporter: Arc<dyn Exporter>,
        delivery: Delivery,
    ) -> Arc<Self> {
        let size_gauge = delivery.queue.as_ref().filter(|queue| queue.storage.is_none());
        let size_gauge =
            size_gauge.map(|queue| metrics::queue_size(&context, signal, queue.queue_size));
        let settings = delivery.queue.unwrap_or(QueueSettings {
            num_consumers: UNQUEUED_CONCURRENCY,
            wait_for_result: true,
            ..QueueSettings::default()
        });
        let state = State {
            waiting: Waiting::new(),
            waiting_batch_size: 0,
            size: 0,
            memory: context.budget.reserve(0),
            blocked: Vec::new(),
            flushing: false,
            closed: false,
            gathering: None,
        };
        Arc::new(Self {
            memory_gauge: metrics::queue_memory(&context, signal),
            tenant_hasher: Default::default(),
            limits: request_limits(&settings, exporter.request_limits()),
            settings,
            rivals: AtomicUsize::new(1),
            dispatcher: Dispatcher {
                metrics: ExportMetrics::new(&context, signal),
                context,
                signal,
                exporter,
                timeout: delivery.timeout,
                retry: delivery.retry,
                stopping: Default::default(),
                abandoned: Default::default(),
                is_failing: Default::default(),
                log: Default::default(),
                retry_log: Default::default(),
            },
            state: Mutex::new(state),
            size_gauge: size_gauge.unwrap_or_default(),
            arrived: Notify::new(),
            workers: TaskTracker::new(),
        })
    }

    pub fn start(self: &Arc<Self>) {
        for _ in 0..self.settings.num_consumers {
            self.workers.spawn(self.clone().work());
        }
    }

    pub fn rivals(&self) -> usize {
        self.rivals.load(Relaxed)
    }

    pub fn set_rivals(&self, rivals: usize) {
        self.rivals.store(rivals.max(1), Relaxed);
    }

    pub fn allow_gathering(&self, is_allowed: bool) {
        let QueueSettings { batch, storage, wait_for_result, .. } = &self.settings;
        let is_plain = batch.0.is_none() && storage.is_none() && !wait_for_result;
        // Backends of logs and metrics often store part of a request that they reject, and would
        // get that part twice.
        let is_of_spans = self.dispatcher.signal == Signal::Traces;
        let gathers = is_allowed
            && is_plain
            && is_of_spans
            && self.dispatcher.exporter.gains_from_gathering();
        self.state.lock().gathering = gathers.then(Gathering::default);
    }

    pub fn expect_flush(&self, flushing: bool) {
        self.state.lock().flushing = flushing;
    }

    pub fn is_flushing(&self) -> bool {
        self.state.lock().flushing
    }

    /// Takes a batch whatever the limits.
    pub fn adopt(&self, batch: Batch) {
        self.push(batch, false);
    }

    /// Sends what it can by `deadline`, and returns the rest.
    pub async fn close(&self, deadline: Instant) -> Vec<Parcel> {
        self.state.lock().closed = true;
        self.arrived.notify_waiters();
        self.workers.close();
        let _ = tokio::time::timeout_at(deadline, self.workers.wait()).await;
        self.dispatcher.abandoned.cancel();
        self.workers.wait().await;
        self.size_gauge.set(0);
        self.memory_gauge.set(0);
        let mut state = self.state.lock();
        state.memory.resize(0);
        state.waiting.drain().map(|entry| entry.parcel).collect()
    }

    /// The part of the memory budget that this queue may fill.
    pub fn byte_share(&self) -> usize {
        self.dispatcher.context.budget.soft_limit() / 2 / self.rivals()
    }

    fn publish(&self, state: &State) {
        self.size_gauge.set(state.size as i64);
        self.memory_gauge.set((state.memory.bytes() / (self.byte_share() / 100).max(1)) as i64);
    }

    /// The same for all of one tenant, and seldom for two.
    fn tenant_of(&self, sender: &Sender) -> u64 {
        self.settings
            .batch
            .0
            .as_ref()
            .map_or(0, |_| self.tenant_hasher.hash_one((&sender.metadata, &sender.auth)))
    }

    fn is_full(&self, state: &State) -> bool {
        state.size >= self.settings.queue_size || state.memory.bytes() >= self.byte_share()
    }

    fn admit(&self, promised: bool) -> Result<(), Refusal> {
        let state = self.state.lock();
        let budget = &self.dispatcher.context.budget;
        let has_room = match promised {
            _ if state.closed => return Err(Refusal::retryable("the exporter is stopping")),
            true if state.flushing => true,
            false if !self.settings.block_on_overflow => !self.is_full(&state),
            _ if self.rivals() > 1 || !promised => state.memory.bytes() < self.byte_share(),
            _ => budget.used() < budget.hard_limit(),
        };
        if has_room { Ok(()) } else { Err(Refusal::retryable("sending queue is full")) }
    }

    /// Counts a batch that is refused, and its loss if nobody will send it again.
    pub fn refuse(&self, batch: &Batch, refusal: Refusal) -> Refusal {
        let Dispatcher { context, signal, metrics, log, .. } = &self.dispatcher;
        let items = batch.data.items();
        metrics.enqueue_failed.add(items);
        if batch.promised && batch.ack.is_empty() {
            context.dropped(*signal, "queue_full").add(items);
        }
        if log.allow() {
            tracing::warn!(exporter = %context.id, items, "{refusal}");
        }
        Refusal { counted: true, ..refusal }
    }

    fn push(&self, batch: Batch, may_block: bool) {
        let Batch { data, sender, mut ack, .. } = batch;
        let parts = data.into_payload().split(self.limits);
        let now = Instant::now();
        let mut state = self.state.lock();
        if !self.settings.wait_for_result {
            let client = ack.take_clients();
            if may_block && self.is_full(&state) && !client.is_empty() {
                state.blocked.push(client);
            } else {
                client.succeed();
            }
        }
        for payload in parts {
            let size = self.settings.sizer.unwrap_or(Sizer::Requests).measure(&payload);
            let bytes = state.memory.bytes() + payload.memory_bytes();
            state.memory.resize(bytes);
            state.size += size;
            state.waiting_batch_size += self.settings.batch_sizer().measure(&payload);
            let recoverable_items = if ack.is_empty() { 0 } else { payload.items() };
            let may_be_gathered =
                state.gathering.is_some() && ack.is_empty() && payload.bytes().len() <= SMALL_BYTES;
            let has_room_to_wait = self.has_room_to_wait(&state);
            let (ready_at, needs_worker) = match &mut state.gathering {
                Some(gathering) if may_be_gathered && has_room_to_wait => gathering.admit(now),
                _ => (now, true),
            };
            let (sender, ack) = (sender.clone(), ack.clone());
            let tenant = self.tenant_of(&sender);
            let parcel = Parcel { payload, sender, ack, recoverable_items, is_gathered: false };
            let is_alone = state.waiting.front().is_none();
            state.waiting.push_back(tenant, Entry { parcel, size, ready_at, may_be_gathered });
            if needs_worker || is_alone {
                self.arrived.notify_one();
            }
        }
        self.publish(&state);
        ack.succeed();
    }

    /// Waiting for company must never be what fills the queue.
    fn has_room_to_wait(&self, state: &State) -> bool {
        state.size < self.settings.queue_size / 4 && state.memory.bytes() < self.byte_share() / 4
    }

    async fn work(self: Arc<Self>) {
        while let Some(mut entries) = self.next_request().await {
            let size: usize = entries.iter().map(|entry| entry.size).sum();
            let bytes: usize =
                entries.iter().map(|entry| entry.parcel.payload.memory_bytes()).sum();
            let parcel = combine(self.dispatcher.signal, &mut entries);
            let unsent = self.dispatcher.send(parcel).await;
            let mut state = self.state.lock();
            if let Some(parcel) = unsent {
                if !parcel.is_gathered {
                    let ready_at = Instant::now();
                    entries = vec![Entry { parcel, size, ready_at, may_be_gathered: false }];
                }
                for entry in entries.into_iter().rev() {
                    let Parcel { payload, sender, .. } = &entry.parcel;
                    state.waiting_batch_size += self.settings.batch_sizer().measure(payload);
                    let tenant = self.tenant_of(sender);
                    state.waiting.push_front(tenant, Entry { may_be_gathered: false, ..entry });
                }
                continue;
            }
            state.size -= size;
            let bytes = state.memory.bytes() - bytes;
            state.memory.resize(bytes);
            self.publish(&state);
            if !self.is_full(&state) {
                state.blocked.drain(..).for_each(Ack::succeed);
            }
        }
        // The other workers are done too.
        self.arrived.notify_waiters();
    }

    /// Waits for the entries of the next request. None once the queue is closed and done.
    async fn next_request(&self) -> Option<Vec<Entry>> {
        loop {
            let mut arrived = pin!(self.arrived.notified());
            arrived.as_mut().enable();
            let due = {
                let mut state = self.state.lock();
                match self.due(&state) {
                    _ if self.dispatcher.abandoned.is_cancelled() => return None,
                    // A request that is being sent may yet come back in parts.
                    None if state.closed && state.size == 0 => return None,
                    Some(due) if due <= Instant::now() => return Some(self.take(&mut state)),
                    due => due,
                }
            };
            match due {
                Some(due) => drop(tokio::time::timeout_at(due, arrived).await),
                None => arrived.await,
            }
        }
    }

    /// When the oldest entry must leave.
    fn due(&self, state: &State) -> Option<Instant> {
        let ready_at = state.waiting.front()?.1.ready_at;
        Some(match &self.settings.batch.0 {
            Some(batch)
                if state.waiting_batch_size < batch.min_size
                    && !state.closed
                    && !self.is_full(state) =>
            {
                ready_at + batch.flush_timeout.0
            }
            _ if state.closed || !self.has_room_to_wait(state) => ready_at.min(Instant::now()),
            _ => ready_at,
        })
    }

    /// Takes the oldest entry and, when batching or gathering, later ones of the same tenant that fit with it.
    fn take(&self, state: &mut State) -> Vec<Entry> {
        let min_size = self.settings.batch.0.as_ref().map_or(0, |batch| batch.min_size);
        let (mut taken, tenant) = (Vec::<Entry>::new(), state.waiting.front().map_or(0, |it| it.0));
        let (mut size, mut items, mut bytes) = (0, 0, 0);
        while let Some(entry) = state.waiting.pop_if(tenant, |next| {
            let payload = &next.parcel.payload;
            let Some(first) = taken.first() else { return true };
            let (is_wanted, most_bytes) = match first.may_be_gathered {
                true => (next.may_be_gathered, GATHERED_BYTES),
                false => (size < min_size, LARGEST_MERGED_BYTES),
            };
            is_wanted
                && first.parcel.sender.same_tenant(&next.parcel.sender)
                && items + payload.items() <= self.limits.items
                && bytes + payload.bytes().len() <= self.limits.bytes.min(most_bytes)
        }) {
            size += self.settings.batch_sizer().measure(&entry.parcel.payload);
            items += entry.parcel.payload.items();
            bytes += entry.parcel.payload.bytes().len();
            taken.push(entry);
        }
        state.waiting_batch_size -= size;
        if state.waiting.front().is_some() {
            self.arrived.notify_one();
        }
        taken
    }
}

fn request_limits(settings: &QueueSettings, exporter: SplitLimits) -> SplitLimits {
    match settings.batch.0.as_ref().map(|batch| (batch.max_size, settings.batch_sizer())) {
        None | Some((0, _)) => exporter,
        Some((bytes, Sizer::Bytes)) => SplitLimits { bytes: bytes.min(exporter.bytes), ..exporter },
        Some((items, _)) => SplitLimits { items: items.min(exporter.items), ..exporter },
    }
}

impl Consumer for Queue {
    fn consume(&self, batch: Batch) -> Result<(), Refusal> {
        if batch.data.items() == 0 {
            batch.ack.succeed();
            return Ok(());
        }
        self.admit(batch.promised).map_err(|refusal| self.refuse(&batch, refusal))?;
        self.push(batch, self.settings.block_on_overflow);
        Ok(())
    }

    fn ready(&self) -> Result<(), Refusal> {
        if self.is_full(&self.state.lock()) {
            return Err(Refusal::retryable("sending queue is full"));
        }
        Ok(())
    }

    fn needs(&self) -> Needs {
        let waits = self.settings.wait_for_result || self.settings.block_on_overflow;
        Needs {
            confirmation: if waits { Confirmation::Result } else { Confirmation::None },
            peer: false,
            rows: false,
            incidental: self.dispatcher.exporter.is_incidental(),
        }
    }
}
