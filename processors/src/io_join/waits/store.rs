//! The waits whose spans have not come yet, within a budget.

use std::sync::Arc;

use deepspan_core::data::io::Process;
use deepspan_core::data::wait::{Awaited, Call, Reply, Stall, Wait};
use deepspan_core::data::{Interval, SpanContext, SpanRef};
use deepspan_core::engine::{Context, MemoryBudget, Reservation};
use deepspan_core::telemetry::Counter;
use foldhash::HashMap;

use super::call_of;
use crate::io_join::calls::Outcome;
use crate::io_join::identity::Locator;
use crate::io_join::metrics::Service;

const MAX_BYTES: usize = 32 << 20;
const MAX_SENDERS: usize = 16_384;
/// A process that has been silent for this long no longer counts as one that sends spans.
const SENDER_MEMORY_NS: u64 = 600_000_000_000;
/// How many of a process's latest waits are searched for calls that ran beside a new one.
const COMPANY_SEARCH: usize = 32;
/// An estimate of a thread, and of a request's source with its neighbours, though many share them.
const SHARED_BYTES: usize = 256;

pub(super) struct Stored {
    pub wait: Wait,
    pub has_company: bool,
    arrived_ns: u64,
}

impl Stored {
    fn memory_bytes(&self) -> usize {
        let replies = call_of(&self.wait).map_or(0, |call| 1 + call.replies().count());
        2 * size_of::<Self>()
            + replies * (size_of::<Call>() + size_of::<Reply>())
            + (1 + self.stall_count()) * (size_of::<Stall>() + SHARED_BYTES)
    }

    fn stall_count(&self) -> usize {
        match &self.wait.awaited {
            Awaited::Io(stalls) => stalls.len(),
            Awaited::Call(call) => call.stalls().count(),
        }
    }
}

pub(in crate::io_join) struct WaitStore {
    /// By pid, in order of arrival.
    waits: HashMap<u32, Vec<Stored>>,
    /// The process of each span that a wait names.
    named: HashMap<SpanContext, u32>,
    /// The processes that send spans, and when each last did.
    senders: HashMap<u32, (Arc<Service>, u64)>,
    /// The same for senders in containers, whose pid is unknown until they have waited.
    unlocated: HashMap<Locator, u64>,
    budget: MemoryBudget,
    reservation: Reservation,
    unclaimed: Counter,
    shed: Counter,
    pub(super) placed: Counter,
}

impl WaitStore {
    pub fn new(context: &Context) -> Self {
        let outcome = |outcome| {
            let help = "Waits that have left the join, by what became of them.";
            context.metrics.counter(
                "deepspan_io_join_waits",
                help,
                &[context.label(), ("outcome", outcome)],
            )
        };
        Self {
            waits: HashMap::default(),
            named: HashMap::default(),
            senders: HashMap::default(),
            unlocated: HashMap::default(),
            budget: context.budget.clone(),
            reservation: context.budget.reserve(0),
            unclaimed: outcome("unmatched"),
            shed: outcome("shed"),
            placed: outcome("joined"),
        }
    }

    pub fn add(&mut self, wait: &Wait, now_ns: u64) {
        let pid = wait.task.process.pid;
        let mut new = Stored { wait: wait.clone(), has_company: false, arrived_ns: now_ns };
        if let Some(call) = call_of(wait) {
            // Nothing can come of it but a figure for a service, and there is none.
            if call.id.is_none() && call.reply.is_none() && !self.sends_spans(pid) {
                return self.unclaimed.add(1);
            }
            let latest = self.waits.get_mut(&pid).into_iter().flatten().rev().take(COMPANY_SEARCH);
            for other in latest.filter(|other| call_of(&other.wait).is_some()) {
                let shared_ns = other.wait.during.intersection(wait.during).length_ns();
                other.has_company |= 2 * shared_ns >= other.wait.during.length_ns();
                new.has_company |= 2 * shared_ns >= wait.during.length_ns();
            }
        }
        self.named.extend(wait.context.map(|context| (context, pid)));
        self.reservation.resize(self.reservation.bytes() + new.memory_bytes());
        self.waits.entry(pid).or_default().push(new);
        let limit = MAX_BYTES.min(self.budget.soft_limit() / 16);
        if self.reservation.bytes() > limit {
            self.shed(limit - limit / 8);
        }
    }

    /// Sheds the waits of processes that send no spans first, then those without I/O, oldest first.
    fn shed(&mut self, target_bytes: usize) {
        let rank = |store: &Self, stored: &Stored| {
            (
                store.sends_spans(stored.wait.task.process.pid),
                stored.stall_count() > 0,
                stored.arrived_ns,
            )
        };
        let all = self.waits.values().flatten();
        let mut ranked: Vec<_> = all.map(|it| (rank(self, it), it.memory_bytes())).collect();
        ranked.sort_unstable();
        let mut bytes = self.reservation.bytes();
        let last_to_go = ranked.into_iter().find(|(_, size)| {
            bytes -= size;
            bytes <= target_bytes
        });
        let Some((cutoff, _)) = last_to_go else { return };
        let count = self.remove(|store, stored| rank(store, stored) <= cutoff, Outcome::OverLimit);
        self.shed.add(count);
    }

    /// Removes the waits that arrived by `cutoff_ns`.
    pub fn expire(&mut self, cutoff_ns: Option<u64>, now_ns: u64) {
        let count = self.remove(|_, stored| Some(stored.arrived_ns) <= cutoff_ns, Outcome::NoSpan);
        self.unclaimed.add(count);
        self.senders.retain(|_, (_, seen_ns)| now_ns.saturating_sub(*seen_ns) < SENDER_MEMORY_NS);
        self.unlocated.retain(|_, seen_ns| now_ns.saturating_sub(*seen_ns) < SENDER_MEMORY_NS);
    }

    fn remove(&mut self, goes: impl Fn(&Self, &Stored) -> bool, outcome: Outcome) -> usize {
        let (mut all, mut count, mut bytes) = (std::mem::take(&mut self.waits), 0, 0);
        for (pid, waits) in &mut all {
            for gone in waits.extract_if(.., |stored| goes(self, stored)) {
                (count, bytes) = (count + 1, bytes + gone.memory_bytes());
                // Many calls are in no span, such as an SDK's exports: only those with I/O are a loss.
                if let Some((service, _)) = self.senders.get(pid)
                    && call_of(&gone.wait).is_some_and(|call| call.stalls().next().is_some())
                {
                    service.calls.count(outcome, gone.wait.during.length_ns());
                }
            }
            waits.shrink_to(2 * waits.len());
        }
        all.retain(|_, waits| !waits.is_empty());
        let name = |stored: &Stored| Some((stored.wait.context?, stored.wait.task.process.pid));
        self.named = all.values().flatten().filter_map(name).collect();
        self.waits = all;
        self.reservation.resize(self.reservation.bytes() - bytes);
        count
    }

    pub fn note_sender(&mut self, pid: u32, service: &Arc<Service>, now_ns: u64) {
        if self.senders.len() < MAX_SENDERS || self.sends_spans(pid) {
            self.senders.insert(pid, (service.clone(), now_ns));
        }
    }

    pub fn note_unlocated_sender(&mut self, locator: &Locator, now_ns: u64) {
        if let Some(seen_ns) = self.unlocated.get_mut(locator) {
            *seen_ns = now_ns;
        } else if self.unlocated.len() < MAX_SENDERS {
            self.unlocated.insert(locator.clone(), now_ns);
        }
    }

    pub fn fits_unlocated_sender(&self, process: &Process) -> bool {
        self.unlocated.keys().any(|locator| locator.fits(process))
    }

    /// Ends the trail at the first server that sends spans: its own span gets what it waited for.
    pub fn leave_to_own_spans(&self, reply: &mut Reply) {
        if self.sends_spans(reply.server.pid) {
            (reply.stalls, reply.upstream) = (Vec::new(), None);
        }
        let further = reply.upstream.as_mut().and_then(|call| call.reply.as_mut());
        further.into_iter().for_each(|further| self.leave_to_own_spans(further));
    }

    pub fn sends_spans(&self, pid: u32) -> bool {
        self.senders.contains_key(&pid)
    }

    pub fn has_waits_within(&self, pid: u32, range: Interval) -> bool {
        self.waits.get(&pid).into_iter().flatten().rev().any(|it| it.wait.during.overlaps(range))
    }

    /// The pid of the only process that fits `locator` and, unless that is its pid, has waited.
    pub fn locate(&self, locator: &Locator) -> Option<u32> {
        if let Locator::Pid(pid) = locator {
            return Some(*pid);
        }
        let latest = self.waits.values().filter_map(|waits| Some(&waits.last()?.wait.task.process));
        let mut fitting = latest.filter(|process| locator.fits(process));
        fitting.next().filter(|_| fitting.next().is_none()).map(|process| process.pid)
    }

    pub fn names_spans(&self) -> bool {
        !self.named.is_empty()
    }

    /// The process of a thread that has named `span` as its own.
    pub fn process_of(&self, span: SpanRef<'_>) -> Option<u32> {
        self.named.get(&span.context()).copied()
    }

    /// Takes out the waits of `pid` that overlap `range`.
    pub(super) fn take(&mut self, pid: u32, range: Interval) -> Vec<Stored> {
        let Some(waits) = self.waits.get_mut(&pid) else { return Vec::new() };
        let taken: Vec<_> = waits.extract_if(.., |it| it.wait.during.overlaps(range)).collect();
        let bytes: usize = taken.iter().map(Stored::memory_bytes).sum();
        self.reservation.resize(self.reservation.bytes() - bytes);
        taken
    }

    pub(super) fn put_back(&mut self, stored: Stored) {
        self.reservation.resize(self.reservation.bytes() + stored.memory_bytes());
        self.waits.entry(stored.wait.task.process.pid).or_default().push(stored);
    }
}
