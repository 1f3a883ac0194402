//! Spans for the servers that a call waited for, which send none themselves.

use std::sync::Arc;

use deepspan_core::data::attributes::put_on_span;
use deepspan_core::data::fields::span;
use deepspan_core::data::io::{IoGroup, IoRow, keys};
use deepspan_core::data::wait::{Call, Reply, Server, Stall};
use deepspan_core::data::wire::Put;
use deepspan_core::data::{Resource, Scope, SpanContext, SpanId, SpansBuilder, TraceId};
use deepspan_join::decide::wait::Method;
use foldhash::HashMap;

use crate::io_join::children;

const KIND_SERVER: u64 = 2;

#[derive(Default)]
pub(in crate::io_join) struct ServerSpans {
    pub spans: SpansBuilder,
    pub groups: Vec<IoGroup>,
    scopes: HashMap<Server, Arc<Scope>>,
}

impl ServerSpans {
    /// Adds a span for each server on the way from `parent` to the I/O behind `call`.
    pub fn add_under(&mut self, parent: SpanContext, call: &Call, method: Method) {
        self.add(parent, call, Some(method), &[]);
    }

    /// The same as a trace of its own, linked to the spans that may have made the call.
    pub fn add_linked(&mut self, candidates: &[SpanContext], call: &Call) {
        let root =
            SpanContext { trace_id: TraceId::from(fastrand::u128(1..)), ..SpanContext::default() };
        self.add(root, call, None, candidates);
    }

    fn add(
        &mut self,
        mut parent: SpanContext,
        call: &Call,
        method: Option<Method>,
        mut links: &[SpanContext],
    ) {
        let replies: Vec<&Reply> = call.replies().collect();
        for (depth, reply) in replies.iter().enumerate() {
            let below = replies[depth..].iter().flat_map(|reply| &reply.stalls);
            let Some(totals) = children::totals(below.map(|stall| &stall.row)) else { return };
            let own = SpanContext { span_id: SpanId::from(fastrand::u64(1..)), ..parent };
            let scope = self.scopes.entry(reply.server.clone()).or_insert_with_key(scope_of);
            self.spans.push_with(scope, |out| {
                write_span(reply, own, parent.span_id, links, out);
                method.inspect(|method| put_on_span(out, keys::JOIN_METHOD, method.name()));
            });
            self.groups.push(IoGroup {
                trace_id: own.trace_id,
                parent: Some(own.span_id),
                resource: scope.resource().clone(),
                rows: reply.stalls.iter().map(|stall| row_of(stall, method)).collect(),
                totals: Some(totals),
                candidates: Vec::new(),
            });
            (parent, links) = (own, &[]);
        }
    }
}

/// The row that shows `stall` under a span.
pub(in crate::io_join) fn row_of(stall: &Stall, method: Option<Method>) -> IoRow {
    let (mut row, mut via) = (stall.row.clone(), Vec::new());
    stall.via.put_on_span(&mut via);
    row.add_span_fields(&via);
    method.inspect(|method| method.mark(&mut row));
    row
}

fn scope_of(server: &Server) -> Arc<Scope> {
    let attributes = [
        ("service.name", server.name.as_str().into()),
        (keys::PID, server.pid.into()),
        ("host.name", server.host.as_str().into()),
        (Resource::MAKER.0, Resource::MAKER.1.into()),
    ];
    let container = server.container_id.as_deref().map(|id| (keys::CONTAINER_ID, id.into()));
    Scope::named(Resource::with_attributes(attributes.into_iter().chain(container)), Scope::SERVERS)
}

fn write_span(
    reply: &Reply,
    own: SpanContext,
    parent: SpanId,
    links: &[SpanContext],
    out: &mut Vec<u8>,
) {
    out.put_bytes_field(span::TRACE_ID, &own.trace_id.0);
    out.put_bytes_field(span::SPAN_ID, &own.span_id.0);
    if !parent.is_empty() {
        out.put_bytes_field(span::PARENT_SPAN_ID, &parent.0);
    }
    out.put_bytes_field(span::NAME, reply.server.name.as_bytes());
    out.put_varint_field(span::KIND, KIND_SERVER);
    out.put_fixed64_field(span::START_TIME_UNIX_NANO, reply.during.start_ns);
    out.put_fixed64_field(span::END_TIME_UNIX_NANO, reply.during.end_ns);
    links.iter().for_each(|link| link.put_as_link(out));
}
