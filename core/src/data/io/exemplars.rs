//! The slowest I/O that was exported, for the histograms of its disk to point at.
//!
//! A row becomes a span only after sampling, so what is noted here is in a trace that was kept.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::{IoGroup, Operation};
use crate::data::SpanContext;

/// More series than any host has.
const MAX_SERIES: usize = 65_536;

static COLLECTORS: RwLock<Vec<Weak<Exemplars>>> = RwLock::new(Vec::new());

/// A device's index, a hardware queue and an operation.
pub type Series = (u32, u16, Operation);

/// One exported I/O, for a histogram to point at.
#[derive(Debug, Clone, Copy)]
pub struct Exemplar {
    /// The span that the I/O became.
    pub span: SpanContext,
    /// Wall time of its completion.
    pub complete_ns: u64,
    /// Submission to issue.
    pub queue_ns: u64,
    /// Issue to completion.
    pub device_ns: u64,
}

/// Keeps the slowest I/O of each [`Series`] as rows become spans anywhere in this process.
#[derive(Default)]
pub struct Exemplars(Mutex<HashMap<Series, Exemplar>>);

impl Exemplars {
    /// Collects for as long as the result lives.
    pub fn collect() -> Arc<Self> {
        let exemplars = Arc::default();
        let mut collectors = COLLECTORS.write();
        collectors.retain(|collector| collector.strong_count() > 0);
        collectors.push(Arc::downgrade(&exemplars));
        exemplars
    }

    /// The slowest of each series since the last call.
    pub fn take(&self) -> HashMap<Series, Exemplar> {
        std::mem::take(&mut self.0.lock())
    }

    pub(super) fn note(group: &IoGroup) {
        for collector in COLLECTORS.read().iter().filter_map(Weak::upgrade) {
            let mut slowest = collector.0.lock();
            for row in &group.rows {
                let series = (row.device().index, row.hardware_queue, row.operation);
                let wanted = match slowest.get(&series) {
                    Some(held) => held.queue_ns + held.device_ns < row.total_ns(),
                    None => slowest.len() < MAX_SERIES,
                };
                if wanted {
                    let exemplar = Exemplar {
                        span: SpanContext { trace_id: group.trace_id, span_id: group.span_id(row) },
                        complete_ns: row.complete_ns(),
                        queue_ns: row.queue_ns,
                        device_ns: row.device_ns,
                    };
                    slowest.insert(series, exemplar);
                }
            }
        }
    }
}
