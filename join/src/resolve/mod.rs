//! Following a wait to the block requests at its root, through other threads and through servers.
//!
//! The probe reports single steps: this sleep ended with that completion, or was ended by that
//! thread; this call was slow; this reply was. The [`Resolver`] joins them up.

mod blame;
mod facts;
mod history;
mod replies;

use std::collections::VecDeque;

use deepspan_core::data::Interval;
use deepspan_core::data::io::{IoFlags, IoRow, Origin};
use deepspan_core::data::wait::{Awaited, Stall, Via, Wait, Waits};

pub use self::blame::{covered_ns, merge};
pub use self::facts::{
    Fact, Place, Reception, Sleep, SleepStyle, SlowCall, SlowReply, ThreadId, Waiter, Waker,
};
use self::history::{History, Waited};
use self::replies::Replies;
pub use self::replies::clip;

/// A server that is preempted by the client that it woke reports its reply after the call has ended.
const PAIRING_NS: u64 = 100_000_000;
const MAX_UNPAIRED_CALLS: usize = 16_384;

/// What did not fit, by table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Shed {
    /// Past stalls of threads, through which later waits are followed.
    pub history: usize,
    /// Slow replies that were kept for their calls to find.
    pub replies: usize,
    /// Slow calls that came while too many were waiting to be paired.
    pub calls: usize,
    /// Requests beyond the most that one wait carries.
    pub stalls: usize,
}

/// Turns the probe's facts into waits, remembering recent ones so that it can join them up.
pub struct Resolver {
    threshold_ns: u64,
    history: History,
    replies: Replies,
    calls: VecDeque<SlowCall>,
    finished: Vec<Wait>,
    /// For the caller to take and count.
    pub shed: Shed,
}

impl Resolver {
    /// A stall is credited to a wait only if they overlap for `threshold_ns`.
    pub fn new(threshold_ns: u64) -> Self {
        Self {
            threshold_ns,
            history: History::default(),
            replies: Replies::default(),
            calls: VecDeque::new(),
            finished: Vec::new(),
            shed: Shed::default(),
        }
    }

    /// Facts must come in the order in which they happened.
    pub fn take(&mut self, fact: Fact) {
        match fact {
            Fact::Sleep(sleep) => self.take_sleep(sleep),
            Fact::Reply(reply) => self.take_reply(reply),
            Fact::Call(_) if self.calls.len() >= MAX_UNPAIRED_CALLS => self.shed.calls += 1,
            Fact::Call(call) => self.calls.push_back(call),
        }
    }

    /// Hands over what is settled, given every fact up to `known_ns`. With `u64::MAX`, everything.
    pub fn finish(&mut self, known_ns: u64) -> Waits {
        let paired_ns = known_ns.saturating_sub(PAIRING_NS);
        // A call from far ahead was timed before the clock stepped back.
        let is_due =
            |call: &mut SlowCall| call.reception.during.end_ns.abs_diff(known_ns) >= PAIRING_NS;
        while let Some(call) = self.calls.pop_front_if(is_due) {
            self.finish_call(call);
        }
        let mut waits = Waits { waits: std::mem::take(&mut self.finished), reports: Vec::new() };
        self.replies.report(paired_ns, &mut waits.reports);
        self.replies.expire(known_ns);
        self.history.expire(known_ns);
        waits
    }

    /// When the earliest wait that has not been handed over ended.
    pub fn earliest_unfinished_ns(&self) -> Option<u64> {
        self.calls.iter().map(|call| call.reception.during.end_ns).min()
    }

    fn take_sleep(&mut self, sleep: Sleep) {
        let Sleep { waiter, during, polled_ns, style, waker } = sleep;
        let roots = match waker {
            Waker::Request(row) if is_own(&row, &waiter) => vec![Stall { row, via: Via::empty() }],
            Waker::Request(row) => vec![shared(Stall { row, via: Via::empty() }, Via::COMPLETION)],
            Waker::Thread(waker) => {
                let stalls = self.history.during(waker, during);
                self.longest(stalls.map(|waited| shared(waited.stall.clone(), Via::WAKE)).collect())
            }
        };
        let credit = |stall| blame::overlap(stall, during, self.threshold_ns);
        let stalls: Vec<Stall> = roots.iter().filter_map(credit).collect();
        for stall in roots {
            let waited = Waited { stall, sleep: during, polled_ns, style };
            self.shed.history += usize::from(self.history.add(waiter.id, waited));
        }
        let stalled = stalls.iter().fold(Interval::EMPTY, |all, it| all.hull(it.row.during()));
        // A thread's own request has a row, which only lacks the connection.
        let adds_to_rows = waiter.context.is_none() && waiter.serving_port.is_some()
            || stalls
                .iter()
                .any(|it| !it.via.is_empty() || it.row.flags.contains(IoFlags::THROTTLE));
        // A thread that polls is idle or in a call, as far as its own spans go.
        if !stalls.is_empty() && adds_to_rows && style != SleepStyle::Polling {
            let may_be_idle = style != SleepStyle::InKernel;
            self.finished.extend(
                wait(waiter, stalled, Awaited::Io(stalls)).map(|it| Wait { may_be_idle, ..it }),
            );
        }
    }

    fn take_reply(&mut self, reply: SlowReply) {
        let waited = self.history.during(reply.thread, reply.during);
        let delays = waited.filter(|waited| blame::delayed(&reply, waited, self.threshold_ns));
        let stalls = delays.filter_map(|it| {
            blame::overlap(&it.stall, reply.during.intersection(it.sleep), self.threshold_ns)
        });
        let stalls = self.longest(stalls.collect());
        self.shed.replies += usize::from(self.replies.add(reply, stalls));
    }

    fn finish_call(&mut self, slow: SlowCall) {
        let mut call = self.replies.follow(slow.reception, self.threshold_ns);
        call.peer = slow.peer;
        // No other host has anything to say about it.
        call.id.take_if(|_| slow.is_local);
        let wait = wait(slow.waiter, call.during, Awaited::Call(Box::new(call)));
        self.finished.extend(wait.map(|wait| Wait { is_multiplexed: slow.is_multiplexed, ..wait }));
    }

    fn longest(&mut self, stalls: Vec<Stall>) -> Vec<Stall> {
        let (stalls, excess) = blame::longest(stalls);
        self.shed.stalls += excess;
        stalls
    }
}

fn shared(mut stall: Stall, via: Via) -> Stall {
    stall.row.flags |= IoFlags::SHARED;
    stall.via |= via;
    stall
}

fn is_own(row: &IoRow, waiter: &Waiter) -> bool {
    // Writeback is put down to whoever dirtied the pages, but its row gets no parent.
    let is_writeback = row.origin == Origin::Writeback && !row.flags.contains(IoFlags::THROTTLE);
    !is_writeback && row.task().map(|task| task.tid) == waiter.task.as_ref().map(|task| task.tid)
}

/// None if no span can have been waiting.
fn wait(waiter: Waiter, during: Interval, awaited: Awaited) -> Option<Wait> {
    let Waiter { task, context, serving_port, .. } = waiter;
    let task = task.filter(|task| !task.is_kernel_thread && task.process.pid != 0)?;
    context.is_none_or(|context| !context.span_id.is_empty()).then_some(Wait {
        task,
        context,
        serving_port,
        is_multiplexed: false,
        may_be_idle: false,
        during,
        awaited,
    })
}

#[cfg(test)]
mod tests;
