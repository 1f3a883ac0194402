//! Rows that have their place in a trace.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use foldhash::quality::FixedState;

use super::{IoRow, keys};
use crate::data::attributes::{put_on_span, split_key_value};
use crate::data::fields::span;
use crate::data::wire::{self, Wire};
use crate::data::{Resource, SpanContext, SpanId, SpanRef, TraceId};
use crate::host;

/// All the I/O of one span, including children that the cap left out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct IoTotals {
    /// The number of I/Os.
    pub count: u64,
    /// Time with at least one I/O in flight.
    pub wait_ns: u64,
    /// The longest of them, from submission to completion.
    pub max_ns: u64,
}

impl IoTotals {
    /// Copies `parent` with these totals in place of any that it had.
    pub(crate) fn write_parent(&self, parent: SpanRef<'_>, out: &mut Vec<u8>) {
        let totals = [
            (keys::IO_COUNT, self.count),
            (keys::IO_WAIT_NS, self.wait_ns),
            (keys::IO_MAX_NS, self.max_ns),
        ];
        for field in wire::fields(parent.bytes) {
            let is_total = matches!((field.number, field.value), (span::ATTRIBUTES, Wire::Bytes(pair))
                if totals.iter().any(|(key, _)| key.as_bytes() == split_key_value(pair).0));
            if !is_total {
                out.extend_from_slice(field.raw);
            }
        }
        totals.into_iter().for_each(|(key, value)| put_on_span(out, key, value));
    }
}

/// The I/O under one span, or an I/O that is a trace of its own.
#[derive(Debug, Clone)]
pub struct IoGroup {
    /// The parent's trace, or else one made for the I/O.
    pub trace_id: TraceId,
    /// None for an I/O that is a trace of its own.
    pub parent: Option<SpanId>,
    /// What its spans are exported under: the parent's resource, or else this host's.
    pub resource: Arc<Resource>,
    /// Each becomes one span.
    pub rows: Vec<IoRow>,
    /// Written onto the parent, which must then travel with this group.
    pub totals: Option<IoTotals>,
    /// For an I/O without a parent, the spans that could have caused it.
    pub candidates: Vec<SpanContext>,
}

impl IoGroup {
    /// `rows` as children of `parent`, in its trace and under its resource.
    pub fn under(parent: SpanRef<'_>, rows: Vec<IoRow>, totals: IoTotals) -> Self {
        Self {
            trace_id: parent.trace_id,
            parent: Some(parent.span_id),
            resource: parent.resource().clone(),
            rows,
            totals: Some(totals),
            candidates: Vec::new(),
        }
    }

    /// A trace of its own, under a resource that names this host and the row's container.
    pub fn unparented(row: IoRow) -> Self {
        static HOST: LazyLock<Arc<Resource>> = LazyLock::new(|| host_resource(None));
        let container = row.task().and_then(|task| task.process.container_id.as_deref());
        Self {
            trace_id: Self::own_trace_id(&row),
            parent: None,
            resource: container.map_or_else(|| HOST.clone(), |id| host_resource(Some(id))),
            rows: vec![row],
            totals: None,
            candidates: Vec::new(),
        }
    }

    /// The trace that `row` gets if it has no parent.
    pub fn own_trace_id(row: &IoRow) -> TraceId {
        let high = row.fingerprint();
        TraceId::from(u128::from(high) << 64 | u128::from(FixedState::default().hash_one(high)))
    }

    /// None for an I/O that is a trace of its own.
    pub fn parent_context(&self) -> Option<SpanContext> {
        self.parent.map(|span_id| SpanContext { trace_id: self.trace_id, span_id })
    }

    /// The id of the span that `row`, one of this group's, becomes.
    pub fn span_id(&self, row: &IoRow) -> SpanId {
        SpanId::from(FixedState::with_seed(row.fingerprint()).hash_one(self.parent).max(1))
    }

    /// What it counts for in the memory budget, without the resource and sources that it shares.
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + self.rows.capacity() * size_of::<IoRow>()
            + self.candidates.capacity() * size_of::<SpanContext>()
    }
}

fn host_resource(container_id: Option<&str>) -> Arc<Resource> {
    let host = [("service.name", "deepspan".into()), ("host.name", host::name().into())];
    let container = container_id.map(|id| (keys::CONTAINER_ID, id.into()));
    Resource::with_attributes(host.into_iter().chain(container))
}
