//! Choosing the threads whose fast I/O stays in the kernel, because no trace can claim it.
//!
//! A process shows that it sends spans only with its first export, seconds after the I/O that the
//! export claims. So each process has an allowance of requests that are reported in any case.

use std::time::Duration;

use foldhash::HashMap;

/// A thread is looked at each time that it has made this many more requests.
pub(super) const STEP: u64 = 1024;
const ALLOWANCE: u64 = 100_000;
/// The allowance comes back at this rate, so a process that is no busier never uses it up.
const REFILL_PER_SECOND: u64 = 1000;
/// A thread that has not made another [`STEP`] in this time is reported in full again.
const LAPSE_NS: u64 = 10_000_000_000;
const SECOND_NS: u64 = 1_000_000_000;

struct Account {
    spent: u64,
    refilled_ns: u64,
}

impl Account {
    fn refill(&mut self, now_ns: u64) {
        let seconds = now_ns.saturating_sub(self.refilled_ns) / SECOND_NS;
        self.spent = self.spent.saturating_sub(seconds * REFILL_PER_SECOND);
        self.refilled_ns += seconds * SECOND_NS;
    }
}

struct Thread {
    pid: u32,
    busy_ns: u64,
    /// What the probe has been told.
    below: Duration,
}

#[derive(Default)]
pub(super) struct Unclaimed {
    /// By pid.
    accounts: HashMap<u32, Account>,
    /// Those that are beyond their allowance, by the probe's number for them.
    threads: HashMap<u32, Thread>,
}

impl Unclaimed {
    /// Notes that a thread has made [`STEP`] more requests. Times are monotonic.
    pub fn charge(&mut self, thread: u32, pid: u32, now_ns: u64) {
        let account = self.accounts.entry(pid).or_insert(Account { spent: 0, refilled_ns: now_ns });
        account.refill(now_ns);
        account.spent = (account.spent + STEP).min(ALLOWANCE + 4 * STEP);
        if account.spent > ALLOWANCE {
            let new = Thread { pid, busy_ns: now_ns, below: Duration::ZERO };
            self.threads.entry(thread).or_insert(new).busy_ns = now_ns;
        }
    }

    /// Asks `unclaimed_below` which I/O of each busy process nothing would use, and calls `tell`
    /// for each thread whose answer has changed.
    pub fn review(
        &mut self,
        now_ns: u64,
        unclaimed_below: impl Fn(u32) -> Duration,
        mut tell: impl FnMut(u32, Duration),
    ) {
        self.threads.retain(|number, thread| {
            let is_busy = now_ns < thread.busy_ns + LAPSE_NS;
            let below = if is_busy { unclaimed_below(thread.pid) } else { Duration::ZERO };
            if std::mem::replace(&mut thread.below, below) != below {
                tell(*number, below);
            }
            // With a fresh allowance, a join that a reload replaces has time to meet the process.
            if is_busy && below.is_zero() {
                self.accounts.remove(&thread.pid);
            }
            !below.is_zero()
        });
        self.accounts.retain(|_, account| {
            account.refill(now_ns);
            account.spent > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn changes(unclaimed: &mut Unclaimed, second: u64, answer: Duration) -> Vec<(u32, Duration)> {
        let mut told = Vec::new();
        unclaimed.review(
            second * SECOND_NS,
            |_| answer,
            |thread, below| told.push((thread, below)),
        );
        told.sort();
        told
    }

    #[test]
    fn threads_share_an_allowance_and_are_reported_again_once_claimed_or_idle() {
        let mut unclaimed = Unclaimed::default();
        (0..ALLOWANCE / STEP).for_each(|step| unclaimed.charge(step as u32 % 2, 40, 0));
        assert_eq!(changes(&mut unclaimed, 0, MS), []);
        (0..2).for_each(|thread| unclaimed.charge(thread, 40, 0));
        unclaimed.charge(7, 41, 0);
        assert_eq!(changes(&mut unclaimed, 0, MS), [(0, MS), (1, MS)]);
        assert_eq!(changes(&mut unclaimed, 1, MS), []);
        assert_eq!(changes(&mut unclaimed, 1, Duration::ZERO).len(), 2);
        unclaimed.charge(1, 40, 0);
        assert_eq!(changes(&mut unclaimed, 1, MS), [], "the allowance begins again");
        (0..=ALLOWANCE / STEP).for_each(|_| unclaimed.charge(0, 40, 0));
        unclaimed.charge(1, 40, SECOND_NS);
        assert_eq!(changes(&mut unclaimed, 1, MS).len(), 2);
        assert_eq!(changes(&mut unclaimed, 10, MS), [(0, Duration::ZERO)]);
        assert_eq!(changes(&mut unclaimed, 200, MS), [(1, Duration::ZERO)]);
        assert!(unclaimed.accounts.is_empty() && unclaimed.threads.is_empty());
    }

    #[test]
    fn a_process_within_the_rate_is_always_reported() {
        let mut unclaimed = Unclaimed::default();
        for step in 0..10_000 {
            let now_ns = step * STEP * SECOND_NS / REFILL_PER_SECOND;
            unclaimed.charge(1, 40, now_ns);
            assert_eq!(changes(&mut unclaimed, now_ns / SECOND_NS, MS), []);
        }
    }
}
