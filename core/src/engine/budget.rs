//! The process's memory, as a budget in bytes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::data::Refusal;
use crate::host;

#[derive(Debug)]
struct State {
    used: AtomicUsize,
    soft_limit: AtomicUsize,
    hard_limit: AtomicUsize,
    baseline: AtomicUsize,
    resident_too_high: AtomicBool,
    configured: AtomicBool,
}

/// Counts the bytes held by requests in flight, buffers and queues. Above the soft limit senders
/// are refused; above the hard limit even data that was already accepted is shed.
#[derive(Debug, Clone)]
pub struct MemoryBudget(Arc<State>);

/// Without a `memory_limiter`, the limits are 60% and 80% of the memory that the process may use.
impl Default for MemoryBudget {
    fn default() -> Self {
        let available = host::available_bytes().map_or(4 << 30, |bytes| bytes as usize);
        Self::new(available / 100 * 60, available / 100 * 80)
    }
}

impl MemoryBudget {
    /// A budget of its own with nothing counted. The limits are in bytes.
    pub fn new(soft_limit: usize, hard_limit: usize) -> Self {
        Self(Arc::new(State {
            used: AtomicUsize::new(0),
            soft_limit: AtomicUsize::new(soft_limit),
            hard_limit: AtomicUsize::new(hard_limit),
            baseline: AtomicUsize::new(0),
            resident_too_high: AtomicBool::new(false),
            configured: AtomicBool::new(false),
        }))
    }

    /// Replaces both limits, in bytes, for every clone of this budget.
    pub fn set_limits(&self, soft_limit: usize, hard_limit: usize) {
        self.0.soft_limit.store(soft_limit, Relaxed);
        self.0.hard_limit.store(hard_limit, Relaxed);
    }

    /// Takes a limiter's limits in place of the defaults. Of several limiters, the highest counts.
    pub fn configure_limits(&self, soft_limit: usize, hard_limit: usize) {
        if self.0.configured.swap(true, Relaxed) {
            self.set_limits(soft_limit.max(self.soft_limit()), hard_limit.max(self.hard_limit()));
        } else {
            self.set_limits(soft_limit, hard_limit);
        }
    }

    pub(super) fn take_limits_of(&self, other: &Self) {
        self.set_limits(other.soft_limit(), other.hard_limit());
        // The limiter that had set this may be gone.
        self.set_resident_too_high(false);
    }

    /// Sets what the program takes while it holds nothing, which leaves senders that much less.
    pub fn set_baseline(&self, bytes: usize) {
        self.0.baseline.store(bytes, Relaxed);
    }

    /// Refuses senders whatever the count says, for memory that it does not cover.
    pub fn set_resident_too_high(&self, too_high: bool) {
        self.0.resident_too_high.store(too_high, Relaxed);
    }

    /// The bytes of all reservations together.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// Buffers that have no size of their own take a share of this. Read it after building, since
    /// a `memory_limiter` sets it while the graph is built.
    pub fn soft_limit(&self) -> usize {
        self.0.soft_limit.load(Relaxed)
    }

    /// The bytes above which even promised data is shed.
    pub fn hard_limit(&self) -> usize {
        self.0.hard_limit.load(Relaxed)
    }

    /// What senders may fill. However large the program is, they keep half of the soft limit.
    pub fn room(&self) -> usize {
        self.soft_limit() - self.0.baseline.load(Relaxed).min(self.soft_limit() / 2)
    }

    /// Whether there is room for `bytes` more from a sender.
    pub fn check(&self, bytes: usize) -> Result<(), Refusal> {
        if self.0.resident_too_high.load(Relaxed) || self.used().saturating_add(bytes) > self.room()
        {
            return Err(Refusal::retryable("data refused due to high memory usage"));
        }
        Ok(())
    }

    /// Counts `bytes` whatever the limits.
    pub fn reserve(&self, bytes: usize) -> Reservation {
        self.0.used.fetch_add(bytes, Relaxed);
        Reservation { budget: self.clone(), bytes }
    }
}

/// Bytes counted against the budget until this is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: MemoryBudget,
    bytes: usize,
}

impl Reservation {
    /// What this counts for now.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Changes the count whatever the limits.
    pub fn resize(&mut self, bytes: usize) {
        self.budget.0.used.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }

    /// Counts `bytes` more from a sender, if they fit under the soft limit.
    pub fn try_grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.budget.check(bytes)?;
        self.resize(self.bytes + bytes);
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
