//! Time as processors see it: passed in, so that tests can choose it.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

/// One moment, on two clocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Now {
    /// For deadlines. Never steps; its zero is arbitrary.
    pub monotonic_ns: u64,
    /// Since the Unix epoch, for comparing with spans.
    pub wall_ns: u64,
}

impl Now {
    /// Reads the system's clocks. A processor uses the time that it is given instead.
    pub fn read() -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { monotonic_ns: START.elapsed().as_nanos() as u64, wall_ns: wall.as_nanos() as u64 }
    }

    /// This moment, `duration` later.
    pub fn after(self, duration: Duration) -> Self {
        let ns = duration.as_nanos() as u64;
        Self { monotonic_ns: self.monotonic_ns + ns, wall_ns: self.wall_ns + ns }
    }
}
