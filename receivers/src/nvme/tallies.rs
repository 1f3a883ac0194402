//! The probe sends a tally when the next one begins, so the last of a burst must be fetched. It is
//! still sent later, and must not count twice.

use deepspan_bpf::records::IoRecord;
use foldhash::HashSet;

/// A tally this old has stopped growing.
const FINAL_NS: u64 = 5_000_000;
/// Tallies are looked for until this long after a sign of them.
const WATCH_NS: u64 = 10_000_000_000;

type Identity = (u32, u64, u64);

fn identity(tally: &IoRecord) -> Identity {
    (tally.thread, tally.submit_ns, tally.complete_ns)
}

#[derive(Default)]
pub(super) struct Tallies {
    /// Those that the last fetch found, and the one before it.
    fetched: [HashSet<Identity>; 2],
    watch_until_ns: u64,
}

impl Tallies {
    /// Notes that the probe was keeping tallies at `time_ns`. Times are monotonic.
    pub fn watch(&mut self, time_ns: u64) {
        self.watch_until_ns = time_ns + WATCH_NS;
    }

    pub fn was_fetched(&self, tally: &IoRecord) -> bool {
        self.fetched.iter().any(|fetched| fetched.contains(&identity(tally)))
    }

    /// Of the tallies that the probe has not sent, those that are final and new.
    pub fn fetch(&mut self, now_ns: u64, unsent: impl FnOnce() -> Vec<IoRecord>) -> Vec<IoRecord> {
        if now_ns > self.watch_until_ns {
            return Vec::new();
        }
        let mut found = unsent();
        found.retain(|tally| tally.complete_ns + FINAL_NS <= now_ns);
        let latest = found.iter().map(identity).collect();
        found.retain(|tally| !self.was_fetched(tally));
        self.fetched[1] = std::mem::replace(&mut self.fetched[0], latest);
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tally_is_fetched_once_when_final_and_known_when_it_is_sent() {
        let (mut tallies, mut tally) = (Tallies::default(), IoRecord::default());
        (tally.thread, tally.complete_ns) = (3, 1000);
        assert!(tallies.fetch(2 * FINAL_NS, || vec![tally]).is_empty(), "not watching");
        tallies.watch(0);
        let mut fetch = |now_ns| tallies.fetch(now_ns, || vec![tally]).len();
        assert_eq!([2000, 2 * FINAL_NS, 3 * FINAL_NS, 4 * FINAL_NS].map(&mut fetch), [0, 1, 0, 0]);
        // The probe sends it between a drain and the fetch after that.
        tallies.fetch(5 * FINAL_NS, Vec::new);
        assert!(tallies.was_fetched(&tally));
    }
}
