//! The stages that a request goes through, and when.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use deepspan_core::data::io::{IoFlags, IoGroup, IoRow, JoinMethod};
use deepspan_core::data::wait::{Awaited, Waits};
use deepspan_core::data::{Batch, Data, Refusal, SpanContext, Traces};
use deepspan_core::engine::{Context, Holding, MemoryBudget, Next, Now, Processor};
use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::attach::Won;
use super::held::{Held, Part};
use super::identity::{Identifier, Identity, Machine};
use super::metrics::{Advice, Metrics};
use super::orphans::{Leavers, Orphans};
use super::settings::Settings;
use super::store::{self, Store};
use super::waits::{self, Placed, Remote, Target, WaitStore};

const TICK: Duration = Duration::from_millis(50);
const SWEEP_INTERVAL_NS: u64 = 1_000_000_000;
/// The longest wait for the probe, and the silence after which it counts as absent.
const PROBE_PATIENCE_NS: u64 = 5_000_000_000;
/// At shutdown, when waiting for a gateway takes from the time that the exporters have to drain.
const LAST_ANSWERS_WAIT: Duration = Duration::from_millis(1250);
/// Spans that end this far in the future were not timed by this host's clock.
const CLOCK_AHEAD_NS: u64 = 1_000_000_000;
const INBOXES: usize = 8;
const TRACES_PER_BATCH: usize = 1024;

/// A request whose calls are being followed to other hosts.
struct Asking {
    held: Held,
    won: Won,
    placed: oneshot::Receiver<Vec<Placed>>,
}

/// What only the timer touches.
#[derive(Default)]
struct Timer {
    held: Vec<Held>,
    asking: Vec<Asking>,
    next_sweep_ns: u64,
}

pub(super) struct IoJoin {
    pub settings: Settings,
    budget: MemoryBudget,
    pub metrics: Metrics,
    identifier: Identifier,
    store: Store,
    waits: Mutex<WaitStore>,
    pub remote: Option<Arc<Remote>>,
    /// For the requests that are still being asked about when the pipeline stops.
    next: OnceLock<Next>,
    pub orphans: Orphans,
    /// Apart, as a request that left early may leave again with links.
    early: Orphans,
    watermark_ns: AtomicU64,
    /// Monotonic times until which the probe counts as present, and the horizon as shortened.
    probe_until_ns: AtomicU64,
    shedding_until_ns: AtomicU64,
    tickets: AtomicU64,
    inboxes: [Mutex<Vec<Held>>; INBOXES],
    timer: Mutex<Timer>,
}

#[async_trait]
impl Processor for IoJoin {
    fn process(&self, mut batch: Batch, now: Now, next: &Next) -> Result<(), Refusal> {
        let Data::Traces(traces) = &mut batch.data else { return next.send(batch) };
        let (rows, watermark_ns) =
            (std::mem::take(&mut traces.rows), traces.rows_complete_until_ns.take());
        if !rows.is_empty() || watermark_ns.is_some() {
            self.receive_rows(rows, watermark_ns, now, next);
        }
        if traces.spans.is_empty() || now.monotonic_ns >= self.probe_until_ns.load(Relaxed) {
            return next.send(batch);
        }

        let (traces, ticket) = (std::mem::take(traces), self.tickets.fetch_add(1, Relaxed));
        let mut held = Held::new(traces, batch, ticket, now, |statement, sender| {
            let identity = self.identifier.identify(statement, sender, now.monotonic_ns);
            (identity, self.metrics.service(statement.service))
        });
        if self.probe_has_caught_up(&held) || !self.may_have_local_io(&held, now) {
            self.register(&mut held, now);
            if !held.has_stakes() {
                let mut won = Won::new();
                self.take_named_rows(&held, &mut won, now);
                self.attach(&mut held, won, Vec::new(), now);
                return next.send(held.into_batch());
            }
        }
        held.reservation = Some(self.budget.reserve(held.spans.memory_bytes()));
        self.inboxes[ticket as usize % INBOXES].lock().push(held);
        Ok(())
    }

    fn holding(&self) -> Holding {
        Holding::Window
    }

    fn reads_peer(&self) -> bool {
        true
    }

    fn joins_rows(&self) -> bool {
        true
    }

    fn take_waits(&self, waits: &Waits, now: Now) {
        self.probe_until_ns.fetch_max(now.monotonic_ns + self.settings.window.ns(), Relaxed);
        let mut store = self.waits.lock();
        waits.waits.iter().for_each(|wait| store.add(wait, now.monotonic_ns));
        let Some(remote) = &self.remote else { return };
        let mut reports = waits.reports.clone();
        reports.retain(|report| report.reply.server.pid != std::process::id());
        reports.iter_mut().for_each(|report| store.leave_to_own_spans(&mut report.reply));
        drop(store);
        remote.report(reports, now);
    }

    fn unclaimed_below(&self, pid: u32) -> Duration {
        let known = self.store.with_process(pid, |it| (it.service.is_some(), it.process.clone()));
        let waits = self.waits.lock();
        let sends_spans = waits.sends_spans(pid)
            || known.is_some_and(|(has_joined, it)| has_joined || waits.fits_unlocated_sender(&it));
        if sends_spans { Duration::ZERO } else { self.settings.slow_threshold.0 }
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(TICK)
    }

    fn tick(&self, now: Now, next: &Next) {
        let mut timer = self.timer.lock();
        self.release_due(&mut timer, now, false, next);
        self.release_answered(&mut timer.asking, now, next);
        if now.monotonic_ns >= timer.next_sweep_ns {
            timer.next_sweep_ns = now.monotonic_ns + SWEEP_INTERVAL_NS;
            // A span that arrived within the window keeps its right to rows while it is held.
            let arrivals = timer.held.iter().map(|held| held.arrived.monotonic_ns);
            let reference_ns = arrivals.min().unwrap_or(now.monotonic_ns);
            self.expire(reference_ns.checked_sub(self.settings.window.ns()), now, next);
            self.identifier.forget_closed_connections();
            if now.monotonic_ns >= self.shedding_until_ns.load(Relaxed) {
                self.set_horizon(self.settings.window.ns());
            }
        }
    }

    fn flush(&self, now: Now, next: &Next) {
        self.release_due(&mut self.timer.lock(), now, true, next);
        self.expire(Some(u64::MAX), now, next);
    }

    async fn start(&self, next: &Next) -> anyhow::Result<()> {
        self.next.get_or_init(|| next.clone());
        Ok(())
    }

    async fn stop(&self) {
        let Some(next) = self.next.get() else { return };
        let asking = std::mem::take(&mut self.timer.lock().asking);
        let deadline = tokio::time::Instant::now() + LAST_ANSWERS_WAIT;
        for Asking { held, won, placed } in asking {
            let answer = tokio::time::timeout_at(deadline, placed).await;
            let placed = answer.ok().and_then(Result::ok).unwrap_or_default();
            self.release(held, won, placed, Now::read(), next);
        }
    }
}

impl IoJoin {
    pub fn new(settings: Settings, context: &Context, machine: Box<dyn Machine>) -> Self {
        Self {
            budget: context.budget.clone(),
            metrics: Metrics::new(context),
            identifier: Identifier::new(machine, &settings.host_names),
            store: Store::new(&context.budget, &settings),
            waits: Mutex::new(WaitStore::new(context)),
            remote: None,
            next: OnceLock::new(),
            orphans: Orphans::default(),
            early: Orphans::default(),
            watermark_ns: AtomicU64::new(0),
            probe_until_ns: AtomicU64::new(0),
            shedding_until_ns: AtomicU64::new(0),
            tickets: AtomicU64::new(0),
            inboxes: Default::default(),
            timer: Mutex::default(),
            settings,
        }
    }

    fn receive_rows(&self, mut rows: Vec<IoRow>, watermark_ns: Option<u64>, now: Now, next: &Next) {
        let now_ns = now.monotonic_ns;
        // While rows wait, spans must be looked at even if the probe has since gone quiet.
        let memory_ns = if rows.is_empty() { 0 } else { self.settings.window.ns() };
        self.probe_until_ns.fetch_max(now_ns + memory_ns.max(PROBE_PATIENCE_NS), Relaxed);
        let mut leavers = Leavers::default();
        if !rows.is_empty() {
            self.metrics.received.add(rows.len());
            self.report_untraced(&mut rows, next);
            self.store.add(rows, now_ns, &self.settings, &mut leavers);
            self.metrics.unmatched.add(std::mem::take(&mut leavers.ordinary));
            if let Some(horizon_ns) = self.store.shed(now_ns, &mut leavers) {
                self.set_horizon(horizon_ns);
                self.shedding_until_ns.store(now_ns + self.settings.window.ns(), Relaxed);
            }
        }
        if let Some(watermark_ns) = watermark_ns {
            self.watermark_ns.store(watermark_ns, Release);
        }
        self.metrics.count_shed(leavers.ordinary);
        self.dismiss(leavers, next);
    }

    /// Exports the slow I/O of processes that are not known to send spans, and marks it so.
    fn report_untraced(&self, rows: &mut [IoRow], next: &Next) {
        let would_wait =
            |row: &IoRow| row.source.context.is_none() && store::shard_key(row).is_some();
        let mut joined = Vec::new();
        for row in rows.iter_mut().filter(|row| self.settings.is_notable(row) && would_wait(row)) {
            if row.task().is_some_and(|task| !self.waits.lock().sends_spans(task.process.pid)) {
                joined.extend(self.early.trace(row.clone(), Vec::new()));
                row.flags |= IoFlags::REPORTED;
            }
        }
        if !joined.is_empty() {
            next.release(Batch::new(Traces { joined, ..Traces::default() }));
        }
    }

    fn set_horizon(&self, horizon_ns: u64) {
        self.metrics.horizon_ms.set((horizon_ns / 1_000_000) as i64);
    }

    fn probe_has_caught_up(&self, held: &Held) -> bool {
        let tolerance_ns = self.settings.clock_tolerance.ns();
        let ends = held.parts.iter().map(|it| it.allow_for_clock(it.stated, tolerance_ns).end_ns);
        // Whatever its clock says, a span had ended when it arrived.
        ends.max().unwrap_or(0).min(held.arrived.wall_ns) <= self.watermark_ns.load(Acquire)
    }

    fn may_have_local_io(&self, held: &Held, now: Now) -> bool {
        let has_contexts = self.store.may_hold_contexts(now.monotonic_ns);
        let has_named_waits = || {
            let waits = self.waits.lock();
            waits.names_spans() && held.spans.iter().any(|span| waits.process_of(span).is_some())
        };
        let is_local = |part: &Part| match part.identity {
            Identity::Local(_) => true,
            Identity::Unknown(_) => has_contexts || self.waits.lock().names_spans(),
            Identity::Remote => false,
        };
        held.parts.iter().any(is_local)
            || has_contexts && held.spans.iter().any(|span| self.store.has_rows_of(&span.context()))
            || has_named_waits()
    }

    /// Hands claims to the processes that did I/O while these spans were open.
    fn register(&self, held: &mut Held, now: Now) {
        held.is_registered = true;
        let tolerance_ns = self.settings.clock_tolerance.ns();
        let latest_ns = held.arrived.wall_ns.saturating_add(CLOCK_AHEAD_NS + tolerance_ns);
        for part in &mut held.parts {
            let advice = match &part.identity {
                Identity::Local(locator) if part.stated.end_ns <= latest_ns => {
                    let range = part.allow_for_clock(part.stated, tolerance_ns);
                    part.pid = self.store.locate(locator, range).filter(|pid| {
                        let overlaps = self.store.with_process(*pid, |state| {
                            state.service = Some(part.service.clone());
                            state.has_rows_within(range)
                        });
                        overlaps == Some(true)
                    });
                    continue;
                }
                Identity::Local(_) => Advice::FixClock,
                Identity::Unknown(advice) => *advice,
                Identity::Remote => Advice::RunOnItsHost,
            };
            if !part.service.is_joined_by_context() {
                part.service.advise(advice, now.monotonic_ns);
            }
        }
        waits::find_waiters(&mut self.waits.lock(), held, tolerance_ns, now.monotonic_ns);
        if !held.has_claims() {
            return;
        }
        let claims = held.claims(tolerance_ns);
        for (part, claims) in held.parts.iter_mut().zip(claims) {
            let Some(pid) = part.pid else { continue };
            let added =
                self.store.with_process(pid, |state| state.add_claims(claims, part.language));
            part.names_threads = added == Some(true);
        }
    }

    fn release_due(&self, timer: &mut Timer, now: Now, is_final: bool, next: &Next) {
        let Timer { held, asking, .. } = timer;
        self.inboxes.iter().for_each(|inbox| held.append(&mut inbox.lock()));
        let waited_ns = |held: &Held| now.monotonic_ns.saturating_sub(held.arrived.monotonic_ns);
        for waiting in held.iter_mut().filter(|held| !held.is_registered) {
            let has_caught_up = self.probe_has_caught_up(waiting);
            if has_caught_up || is_final || waited_ns(waiting) >= PROBE_PATIENCE_NS {
                self.metrics.probe_timeouts.add(usize::from(!has_caught_up && !is_final));
                self.register(waiting, now);
            }
        }
        let reorder_ns = if is_final { 0 } else { self.settings.reorder_wait.ns() };
        let is_due = |held: &mut Held| {
            held.is_registered && (!held.has_stakes() || waited_ns(held) >= reorder_ns)
        };
        let mut due: Vec<Held> = held.extract_if(.., is_due).collect();
        due.sort_unstable_by_key(|held| held.ticket);
        let tolerance_ns = self.settings.clock_tolerance.ns();
        let placed = waits::place(&mut self.waits.lock(), &due, held, tolerance_ns);
        placed.iter().flatten().for_each(|placed| self.note_parented(placed));
        let won = self.settle(&mut due);
        for ((held, mut won), mut placed) in due.into_iter().zip(won).zip(placed) {
            self.take_named_rows(&held, &mut won, now);
            match self.remote.as_ref().and_then(|remote| remote.follow(&mut placed, now)) {
                Some(placed) => asking.push(Asking { held, won, placed }),
                None => self.release(held, won, placed, now, next),
            }
        }
    }

    /// So that a row that time alone cannot place does not also become a trace of its own.
    fn note_parented(&self, placed: &Placed) {
        if let (Awaited::Io(stalls), Target::Parent(..)) = (&placed.wait.awaited, &placed.target) {
            stalls.iter().for_each(|stall| _ = self.orphans.note_exported(&stall.row));
        }
    }

    fn release_answered(&self, asking: &mut Vec<Asking>, now: Now, next: &Next) {
        for mut request in std::mem::take(asking) {
            match request.placed.try_recv() {
                Err(TryRecvError::Empty) => asking.push(request),
                answer => {
                    self.release(request.held, request.won, answer.unwrap_or_default(), now, next)
                }
            }
        }
    }

    fn release(&self, mut held: Held, won: Won, placed: Vec<Placed>, now: Now, next: &Next) {
        self.attach(&mut held, won, placed, now);
        next.release(held.into_batch());
    }

    /// Returns the rows that each of `due` has won.
    fn settle(&self, due: &mut [Held]) -> Vec<Won> {
        let tickets: Vec<u64> = due.iter().map(|held| held.ticket).collect();
        let place = |ticket: u64| tickets.binary_search(&ticket).ok();
        let mut won = vec![Won::new(); due.len()];
        let pids: HashSet<u32> =
            due.iter().flat_map(|held| &held.parts).filter_map(|part| part.pid).collect();
        for pid in pids {
            let settlement = self.store.with_process(pid, |state| {
                let settlement = state.settle(|ticket| place(ticket).is_some(), &self.settings);
                let lost = settlement.ambiguous + settlement.disputed.len();
                state.service.iter().for_each(|service| service.count(None, lost));
                settlement
            });
            let Some(settlement) = settlement else { continue };
            self.metrics.ambiguous.add(settlement.ambiguous);
            for claim in settlement.parents {
                let Some(index) = place(claim.ticket) else { continue };
                won[index].insert(claim.position, claim.rows);
            }
            for disputed in settlement.disputed {
                let Some(index) = place(disputed.ticket) else { continue };
                due[index].joined.extend(self.own_trace(disputed.row, disputed.candidates));
            }
        }
        won
    }

    /// Adds to `won` the rows that name the spans of `held`.
    fn take_named_rows(&self, held: &Held, won: &mut Won, now: Now) {
        if !self.store.may_hold_contexts(now.monotonic_ns) {
            return;
        }
        for (position, span) in held.spans.iter().enumerate() {
            let mut rows = self.store.take_rows_of(&span.context());
            if !rows.is_empty() {
                rows.iter_mut().for_each(|row| row.join_method = Some(JoinMethod::Context));
                rows.extend(won.remove(&position).unwrap_or_default());
                won.insert(position, rows);
            }
        }
    }

    fn expire(&self, cutoff_ns: Option<u64>, now: Now, next: &Next) {
        let mut leavers = Leavers::default();
        let is_alive = |pid| self.identifier.is_alive(pid);
        self.store.expire(cutoff_ns, now.monotonic_ns, is_alive, &mut leavers);
        self.waits.lock().expire(cutoff_ns, now.monotonic_ns);
        self.metrics.unmatched.add(leavers.ordinary);
        self.dismiss(leavers, next);
    }

    fn dismiss(&self, leavers: Leavers, next: &Next) {
        self.metrics.held_bytes.set(self.store.memory_bytes() as i64);
        let mut traces =
            leavers.notable.into_iter().filter_map(|(row, rivals)| self.own_trace(row, rivals));
        loop {
            let joined: Vec<IoGroup> = traces.by_ref().take(TRACES_PER_BATCH).collect();
            if joined.is_empty() {
                return;
            }
            next.release(Batch::new(Traces { joined, ..Traces::default() }));
        }
    }

    fn own_trace(&self, row: IoRow, candidates: Vec<SpanContext>) -> Option<IoGroup> {
        let has_left = row.flags.contains(IoFlags::REPORTED) && candidates.is_empty();
        let trace = self.orphans.trace(row, candidates);
        if trace.is_some() { &self.metrics.own_trace } else { &self.metrics.duplicate }.add(1);
        trace.filter(|_| !has_left)
    }
}
