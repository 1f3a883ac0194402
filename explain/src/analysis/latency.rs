//! Latency summaries whose size does not depend on the number of I/Os.

use foldhash::HashMap;
use serde::Serialize;

/// Each power of two is cut into 2^5 buckets, so a percentile is within 1.6%.
const PRECISION_BITS: u32 = 5;
const MAX_COLUMNS: u64 = 128;

/// How many I/Os there were, and how long they took.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    /// The number of I/Os.
    pub count: u64,
    /// Their latencies added up, even where they overlapped.
    pub total_ns: u64,
    /// The latency of the slowest.
    pub max_ns: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, ns: u64) {
        self.merge(Self { count: 1, total_ns: ns, max_ns: ns });
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
    }

    /// Zero if there were none.
    pub fn mean_ns(&self) -> u64 {
        self.total_ns / self.count.max(1)
    }
}

/// How long some I/Os took, from submission to completion.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Latency {
    /// The number of I/Os.
    pub count: u64,
    /// The mean, rounded down.
    pub mean_ns: u64,
    /// The median, within 1.6%.
    pub p50_ns: u64,
    /// The 99th percentile, within 1.6%.
    pub p99_ns: u64,
    /// The exact latency of the slowest.
    pub max_ns: u64,
}

#[derive(Default)]
pub(super) struct Histogram {
    tally: Tally,
    buckets: Vec<u64>,
}

impl Histogram {
    pub fn add(&mut self, ns: u64) {
        let shift = ns.max(1).ilog2().saturating_sub(PRECISION_BITS);
        let bucket = ((u64::from(shift) << PRECISION_BITS) + (ns >> shift)) as usize;
        if self.buckets.len() <= bucket {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] += 1;
        self.tally.add(ns);
    }

    pub fn summary(&self) -> Latency {
        Latency {
            count: self.tally.count,
            mean_ns: self.tally.mean_ns(),
            p50_ns: self.percentile(50),
            p99_ns: self.percentile(99),
            max_ns: self.tally.max_ns,
        }
    }

    fn percentile(&self, percent: u64) -> u64 {
        let (rank, mut seen) = ((self.tally.count * percent).div_ceil(100), 0);
        let reaches = |count: &u64| {
            seen += count;
            seen >= rank
        };
        let bucket = self.buckets.iter().position(reaches).unwrap_or(0) as u64;
        let shift = (bucket >> PRECISION_BITS).saturating_sub(1);
        let low = (bucket - (shift << PRECISION_BITS)) << shift;
        (low + (1 << shift) / 2).min(self.tally.max_ns)
    }
}

/// Tallies by row and time. Columns double in width whenever the times outgrow them.
#[derive(Default)]
pub(super) struct Timeline {
    shift: u32,
    range: Option<(u64, u64)>,
    cells: HashMap<(usize, u64), Tally>,
}

impl Timeline {
    pub fn add(&mut self, row: usize, time_ns: u64, latency_ns: u64) {
        let (first, last) = self.range.unwrap_or((time_ns, time_ns));
        let (first, last) = *self.range.insert((first.min(time_ns), last.max(time_ns)));
        while (last >> self.shift) - (first >> self.shift) >= MAX_COLUMNS {
            self.shift += 1;
            for ((row, column), tally) in std::mem::take(&mut self.cells) {
                self.cells.entry((row, column / 2)).or_default().merge(tally);
            }
        }
        self.cells.entry((row, time_ns >> self.shift)).or_default().add(latency_ns);
    }

    /// The earliest and the latest time added.
    pub fn range(&self) -> Option<(u64, u64)> {
        self.range
    }

    pub fn column_ns(&self) -> u64 {
        1 << self.shift
    }

    /// The time at which the first column begins.
    pub fn origin_ns(&self) -> u64 {
        self.range.map_or(0, |(first, _)| first >> self.shift << self.shift)
    }

    pub fn row(&self, row: usize) -> Vec<Tally> {
        let (first, last) = self.range.unwrap_or_default();
        let cell = |column| self.cells.get(&(row, column)).copied().unwrap_or_default();
        (first >> self.shift..=last >> self.shift).map(cell).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_close_to_those_of_the_sorted_values() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..50 {
            let mut values: Vec<u64> =
                (0..rng.usize(1..500)).map(|_| rng.u64(..) >> rng.u32(0..64)).collect();
            let mut histogram = Histogram::default();
            values.iter().for_each(|value| histogram.add(*value));
            values.sort_unstable();
            for percent in [50, 99] {
                let exact = values[(values.len() * percent).div_ceil(100) - 1];
                assert!(histogram.percentile(percent as u64).abs_diff(exact) <= exact / 64);
            }
        }
    }

    #[test]
    fn a_timeline_keeps_every_value_in_its_column_as_it_widens() {
        let mut rng = fastrand::Rng::with_seed(4);
        let times: Vec<u64> = (0..2000).map(|step| (1 << 60) + rng.u64(..=step * step)).collect();
        let mut timeline = Timeline::default();
        times.iter().for_each(|time| timeline.add(0, *time, 1));
        let mut expected = vec![0; timeline.row(0).len()];
        for time in times {
            expected[((time - timeline.origin_ns()) / timeline.column_ns()) as usize] += 1;
        }
        assert!((64..=128).contains(&expected.len()));
        assert_eq!(timeline.row(0).iter().map(|cell| cell.count).collect::<Vec<_>>(), expected);
    }
}
