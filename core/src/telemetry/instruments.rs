//! Handles that are cheap to update from any thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use super::Sample;

/// A count that only grows. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    /// Counts `count` more, without a lock.
    #[inline]
    pub fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }

    /// The total so far.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A level that goes up and down. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Gauge(Arc<AtomicI64>);

impl Gauge {
    /// Replaces the level.
    #[inline]
    pub fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    /// Moves the level, down if `change` is negative.
    #[inline]
    pub fn add(&self, change: i64) {
        self.0.fetch_add(change, Relaxed);
    }

    /// The level now.
    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }
}

#[derive(Debug)]
struct Buckets {
    bounds: &'static [u64],
    /// One more than `bounds`: the last is unbounded.
    counts: Box<[AtomicU64]>,
    sum: AtomicU64,
}

/// Counts values in fixed buckets. Clones share them.
#[derive(Debug, Clone)]
pub struct Histogram(Arc<Buckets>);

impl Histogram {
    pub(super) fn new(bounds: &'static [u64]) -> Self {
        let counts = (0..=bounds.len()).map(|_| AtomicU64::new(0)).collect();
        Self(Arc::new(Buckets { bounds, counts, sum: AtomicU64::new(0) }))
    }

    /// Counts `value` in the first bucket whose bound it does not exceed.
    pub fn record(&self, value: u64) {
        self.0.counts[self.0.bounds.partition_point(|bound| *bound < value)].fetch_add(1, Relaxed);
        self.0.sum.fetch_add(value, Relaxed);
    }

    pub(super) fn sample(&self) -> Sample {
        Sample::Histogram {
            bounds: self.0.bounds,
            counts: self.0.counts.iter().map(|count| count.load(Relaxed)).collect(),
            sum: self.0.sum.load(Relaxed),
        }
    }
}
