//! A trace on its way out of the buffer.

use std::sync::Arc;

use deepspan_core::data::fields::{link, span};
use deepspan_core::data::io::IoGroup;
use deepspan_core::data::{Ack, Scope, SpansBuilder, TraceId, Traces, wire};

use super::log::{Log, Record, Source};
use super::table::Trace;
use crate::sampling::origin::Origin;
use crate::sampling::policy::{Neighbour, Verdict};

/// About what a row grows to as a span.
pub const ROW_BYTES: usize = 600;

pub struct KeptTrace {
    pub id: TraceId,
    pub arrived_ns: u64,
    pub verdict: Verdict,
    pub ack: Ack,
    pub groups: Vec<(Origin, IoGroup)>,
    /// What `lateral` policies found.
    pub neighbours: Vec<Neighbour>,
    bytes: Vec<u8>,
    /// Each span's source, and where in `bytes` it ends.
    spans: Vec<(Arc<Source>, usize)>,
}

impl KeptTrace {
    pub(super) fn read(log: &mut Log, trace: Trace, verdict: Verdict) -> Self {
        let (mut bytes, mut spans, mut groups) = (Vec::new(), Vec::new(), Vec::new());
        log.drain(trace.chain, |source, record| match record {
            Record::Span(span) => {
                bytes.extend_from_slice(span);
                spans.push((source.clone(), bytes.len()));
            }
            Record::Group(group) => groups.push((source.origin.clone(), group)),
        });
        let Trace { arrived_ns, facts, extras, .. } = trace;
        let ack = extras.map(|extras| extras.ack).unwrap_or_default();
        Self {
            id: facts.id,
            arrived_ns,
            verdict,
            ack,
            groups,
            neighbours: Vec::new(),
            bytes,
            spans,
        }
    }

    /// Roughly the bytes that exporting it takes.
    pub fn size(&self) -> usize {
        let rows: usize = self.groups.iter().map(|(_, group)| group.rows.len()).sum();
        self.bytes.len() + rows * ROW_BYTES
    }

    /// An indexed copy.
    pub fn to_traces(&self) -> Traces {
        let mut builder = SpansBuilder::default();
        self.spans().for_each(|(_, scope, span)| builder.push_encoded(scope, span));
        let joined = self.groups.iter().map(|(_, group)| group.clone()).collect();
        Traces { joined, ..builder.finish().into() }
    }

    /// Each encoded `Span`, in the order of arrival.
    pub fn spans(&self) -> impl Iterator<Item = (&Origin, &Arc<Scope>, &[u8])> {
        let mut start = 0;
        self.spans.iter().filter_map(move |(source, end)| {
            let span = &self.bytes[std::mem::replace(&mut start, *end)..*end];
            Some((&source.origin, source.scope.as_ref()?, span))
        })
    }

    /// The traces that could have caused an I/O of this one that has no parent.
    pub fn candidates(&self) -> impl Iterator<Item = TraceId> {
        let of_groups = self.groups.iter().flat_map(|(_, group)| &group.candidates);
        let orphans = self.spans().filter(|(_, scope, span)| {
            scope.is_made_by_deepspan() && wire::bytes_field(span, span::PARENT_SPAN_ID).is_empty()
        });
        let links = orphans.flat_map(|(_, _, span)| wire::repeated(span, span::LINKS));
        let of_spans =
            links.filter_map(|link| TraceId::from_slice(wire::bytes_field(link, link::TRACE_ID)));
        of_groups.map(|candidate| candidate.trace_id).chain(of_spans)
    }
}
