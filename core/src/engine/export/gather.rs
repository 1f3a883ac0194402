//! Lets small requests that arrive in quick succession leave as one.
//!
//! Sending a request costs about as much as two hundred spans in it do, here and at the backend.

use std::time::Duration;

use tokio::time::Instant;

/// The longest that a request waits for others.
const WINDOW: Duration = Duration::from_millis(5);
/// A larger request leaves by itself.
pub(super) const SMALL_BYTES: usize = 16 << 10;
/// Far below the limit of any backend.
pub(super) const GATHERED_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Gathering {
    last_arrival: Option<Instant>,
    /// When the requests that are being gathered will leave.
    departure: Option<Instant>,
}

impl Gathering {
    /// When a small request that arrives `now` should leave, and whether it is the first to leave
    /// then. It waits only if, going by the last one, others will come.
    pub fn admit(&mut self, now: Instant) -> (Instant, bool) {
        let previous = self.last_arrival.replace(now);
        match self.departure {
            Some(departure) if now < departure => (departure, false),
            _ if previous.is_some_and(|previous| now - previous < WINDOW / 2) => {
                (*self.departure.insert(now + WINDOW), true)
            }
            _ => (now, true),
        }
    }
}
