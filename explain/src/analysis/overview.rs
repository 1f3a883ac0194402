//! All the I/O, slow or not: distributions, the heatmap and the dots of the scatter.

use std::hash::BuildHasher;

use deepspan_core::data::{SpanId, SpanRef, TraceId};
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::latency::{Histogram, Timeline};
use super::top::Top;
use super::{Latency, Tally};
use crate::io::Io;
use crate::trace::{as_text, clip};
use crate::verdict::Cause;

/// Further devices, operations or queues share one last row.
const MAX_ROWS: usize = 512;
const OTHERS: &str = "(others)";
const SLOWEST_DOTS: usize = 200;
const SAMPLED_SLOW_DOTS: usize = 300;
const SAMPLED_DOTS: usize = 1000;

/// All the I/O of one operation on one disk.
#[derive(Debug, Clone, Serialize)]
pub struct DeviceLatency {
    /// The disk's name, or `(others)` in the row that further ones share.
    pub device: String,
    /// The value of `block.operation`, or `(others)`.
    pub operation: String,
    /// Of all these I/Os, slow or not.
    #[serde(flatten)]
    pub latency: Latency,
    /// How many of them were slow.
    pub slow: u64,
}

/// One I/O that is shown by itself.
#[derive(Debug, Clone, Serialize)]
pub struct Dot {
    /// The trace that it is in.
    #[serde(serialize_with = "as_text")]
    pub trace_id: TraceId,
    /// The I/O's own span.
    #[serde(serialize_with = "as_text")]
    pub span_id: SpanId,
    /// When it was submitted.
    pub start_time_unix_nano: u64,
    /// From submission to completion.
    pub duration_ns: u64,
    /// What the request was, in a few words.
    pub description: String,
    /// Only for a slow I/O.
    pub cause: Option<Cause>,
}

/// What the heatmap and the scatter are drawn from.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Charts {
    /// When the heatmap's first column begins.
    pub origin_unix_nano: u64,
    /// The time that each column covers.
    pub column_ns: u64,
    /// The name of each hardware queue, and its I/O in each column of time.
    pub queues: Vec<(String, Vec<Tally>)>,
    /// The slowest I/Os first, then a uniform sample.
    pub dots: Vec<Dot>,
}

/// Rows found by a borrowed key, in order of appearance.
struct Rows<T> {
    positions: HashMap<u64, usize>,
    rows: Vec<T>,
}

impl<T> Rows<T> {
    fn new() -> Self {
        Self { positions: HashMap::default(), rows: Vec::new() }
    }

    /// `make` is told whether its row is the one that all further keys share.
    fn position(&mut self, key: impl std::hash::Hash, make: impl FnOnce(bool) -> T) -> usize {
        let hash = FixedState::default().hash_one(key);
        if let Some(position) = self.positions.get(&hash) {
            return *position;
        }
        if self.rows.len() <= MAX_ROWS {
            self.positions.insert(hash, self.rows.len());
            self.rows.push(make(self.rows.len() == MAX_ROWS));
        }
        self.rows.len() - 1
    }
}

pub(super) struct Overview {
    all: Histogram,
    devices: Rows<(DeviceLatency, Histogram)>,
    queues: Rows<((String, Option<u64>), String)>,
    timeline: Timeline,
    slowest: Top<Dot>,
    sampled_slow: Top<Dot>,
    sampled: Top<Dot>,
}

impl Overview {
    pub fn new() -> Self {
        Self {
            all: Histogram::default(),
            devices: Rows::new(),
            queues: Rows::new(),
            timeline: Timeline::default(),
            slowest: Top::new(SLOWEST_DOTS),
            sampled_slow: Top::new(SAMPLED_SLOW_DOTS),
            sampled: Top::new(SAMPLED_DOTS),
        }
    }

    /// `cause` is given for a slow I/O.
    pub fn add(&mut self, span: SpanRef<'_>, io: &Io<'_>, cause: Option<Cause>) {
        self.all.add(io.total_ns);
        let name = |text: &str, others: bool| clip(if others { OTHERS } else { text });
        let position = self.devices.position((io.device, io.operation), |others| {
            let (device, operation) = (name(io.device, others), name(io.operation, others));
            let row = DeviceLatency { device, operation, latency: Latency::default(), slow: 0 };
            (row, Histogram::default())
        });
        let (device, histogram) = &mut self.devices.rows[position];
        histogram.add(io.total_ns);
        device.slow += u64::from(cause.is_some());

        let row = self.queues.position((io.device, io.queue), |others| {
            ((name(io.device, others), io.queue), name(&io.place(), others))
        });
        self.timeline.add(row, span.start_ns, io.total_ns);

        let dot = || Dot {
            trace_id: span.trace_id,
            span_id: span.span_id,
            start_time_unix_nano: span.start_ns,
            duration_ns: io.total_ns,
            description: clip(&io.describe()),
            cause,
        };
        let lot = FixedState::default().hash_one(span.context());
        self.slowest.offer(io.total_ns, dot);
        if cause.is_some() { &mut self.sampled_slow } else { &mut self.sampled }.offer(lot, dot);
    }

    pub fn range(&self) -> Option<(u64, u64)> {
        self.timeline.range()
    }

    pub fn finish(self) -> (Latency, Vec<DeviceLatency>, Charts) {
        let summarise = |(row, histogram): (DeviceLatency, Histogram)| DeviceLatency {
            latency: histogram.summary(),
            ..row
        };
        let mut devices: Vec<_> = self.devices.rows.into_iter().map(summarise).collect();
        devices.sort_by(|a, b| (&a.device, &a.operation).cmp(&(&b.device, &b.operation)));

        let mut queues: Vec<_> = self.queues.rows.into_iter().zip(0..).collect();
        queues.sort();
        let queues = queues.into_iter().map(|((_, name), row)| (name, self.timeline.row(row)));

        let mut seen = HashSet::default();
        let dots = [self.slowest, self.sampled_slow, self.sampled].into_iter();
        let dots = dots.flat_map(Top::into_sorted);
        let charts = Charts {
            origin_unix_nano: self.timeline.origin_ns(),
            column_ns: self.timeline.column_ns(),
            queues: queues.collect(),
            dots: dots.filter(|dot| seen.insert((dot.trace_id, dot.span_id))).collect(),
        };
        (self.all.summary(), devices, charts)
    }
}
