//! Turning kept traces into batches: one run of batches for each tenant.

use std::sync::Arc;

use deepspan_core::data::attributes::{self, put_on_span, split_key_value};
use deepspan_core::data::fields::{link, scope, scope_spans, span};
use deepspan_core::data::io::IoGroup;
use deepspan_core::data::wire::{self, Put, Wire};
use deepspan_core::data::{
    Ack, Batch, Resource, Scope, SpanId, Spans, SpansBuilder, TraceId, Traces,
};
use deepspan_core::engine::{Next, Now};
use deepspan_core::host;
use foldhash::HashMap;

use super::buffer::{KeptTrace, ROW_BYTES};
use super::origin::Origin;
use super::policy::{Label, Threshold, Verdict};

pub const POLICY: &str = "tailsampling.policy";
pub const COMPOSITE_POLICY: &str = "tailsampling.composite_policy";
pub const CACHED_DECISION: &str = "tailsampling.cached_decision";
pub const PARTIAL: &str = "deepspan.sampling.partial";
/// On a link from a victim to its neighbour.
pub const LATERAL: &str = "deepspan.sampling.lateral";

/// Well under the 4 MiB that a stock server takes.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Pending {
    spans: SpansBuilder,
    groups: Vec<IoGroup>,
    rows: usize,
    ack: Ack,
    /// The number of the last trace whose acknowledgement is in `ack`.
    answers_for: usize,
}

pub struct Output<'a> {
    next: &'a Next,
    record_policy: bool,
    /// Of the trace being added, counted from one.
    trace_number: usize,
    /// Data that its source would send again stays apart, so that it hides no loss of other data.
    pending: HashMap<(Origin, bool), Pending>,
    labelled: HashMap<(Arc<Scope>, Arc<Label>, bool), Arc<Scope>>,
}

impl<'a> Output<'a> {
    pub fn release(traces: Vec<KeptTrace>, record_policy: bool, next: &'a Next) {
        if traces.is_empty() {
            return;
        }
        let (pending, labelled) = Default::default();
        let mut output = Self { next, record_policy, trace_number: 0, pending, labelled };
        traces.into_iter().for_each(|trace| output.add(trace));
        output
            .pending
            .into_iter()
            .for_each(|((origin, _), pending)| pending.release(&origin, next));
    }

    fn add(&mut self, mut trace: KeptTrace) {
        self.trace_number += 1;
        let mut children: HashMap<Option<SpanId>, Vec<(Origin, IoGroup)>> = HashMap::default();
        for (origin, group) in std::mem::take(&mut trace.groups) {
            children.entry(group.parent).or_default().push((origin, group));
        }
        let mut latest: Option<(&Arc<Scope>, Arc<Scope>)> = None;
        for (origin, scope, span) in trace.spans() {
            latest.take_if(|(plain, _)| !Arc::ptr_eq(plain, scope));
            let (_, scope) =
                latest.get_or_insert_with(|| (scope, self.label(scope, &trace.verdict)));
            let pending = self.pending(origin, &trace.ack, true);
            let id = || SpanId::from_slice(wire::bytes_field(span, span::SPAN_ID));
            let Verdict { partial, threshold, .. } = trace.verdict;
            if partial || threshold != Threshold::default() || !trace.neighbours.is_empty() {
                pending.spans.push_with(scope, |out| {
                    rewrite_span(span, &trace.verdict, out);
                    write_links(id(), &trace, out);
                });
            } else {
                pending.spans.push_encoded(scope, span);
            }
            // A group stays in its parent's batch, where its totals will be written.
            if !children.is_empty() {
                for (origin, group) in children.remove(&id()).unwrap_or_default() {
                    self.add_group(&origin, group, &trace, false);
                }
            }
        }
        for (origin, group) in children.into_values().flatten() {
            self.add_group(&origin, group, &trace, true);
        }
        trace.ack.succeed();
    }

    fn add_group(&mut self, origin: &Origin, mut group: IoGroup, trace: &KeptTrace, alone: bool) {
        let mut fields = Vec::new();
        rewrite_span(&[], &trace.verdict, &mut fields);
        // Rows have no scope to carry this, and here no parent either.
        if self.record_policy && group.parent.is_none() {
            put_on_span(&mut fields, POLICY, trace.verdict.label.policy.as_str());
        }
        if let (None, Some(row)) = (group.parent, group.rows.first()) {
            write_links(Some(group.span_id(row)), trace, &mut fields);
        }
        group.rows.iter_mut().for_each(|row| row.add_span_fields(&fields));
        let pending = self.pending(origin, &trace.ack, alone);
        pending.rows += group.rows.len();
        pending.groups.push(group);
    }

    /// The batch being filled for `origin`, which now answers for `ack` too.
    fn pending(&mut self, origin: &Origin, ack: &Ack, may_split: bool) -> &mut Pending {
        let pending = self.pending.entry((origin.clone(), ack.is_empty())).or_default();
        if may_split && pending.spans.span_bytes() + pending.rows * ROW_BYTES > BATCH_BYTES {
            std::mem::take(pending).release(origin, self.next);
        }
        if pending.answers_for != self.trace_number {
            pending.answers_for = self.trace_number;
            pending.ack.merge(ack.clone());
        }
        pending
    }

    fn label(&mut self, scope: &Arc<Scope>, verdict: &Verdict) -> Arc<Scope> {
        if !self.record_policy {
            return scope.clone();
        }
        let key = (scope.clone(), verdict.label.clone(), verdict.cached);
        self.labelled.entry(key).or_insert_with(|| labelled_scope(scope, verdict)).clone()
    }
}

impl Pending {
    fn release(self, origin: &Origin, next: &Next) {
        let traces =
            Traces { spans: self.spans.finish(), joined: self.groups, ..Traces::default() };
        next.release(Batch::from_sender(traces, origin.0.clone()).with_ack(self.ack));
    }
}

/// Copies `message` without the attributes in field `number` that are called one of `keys`.
fn copy_without(message: &[u8], number: u32, keys: &[&str], out: &mut Vec<u8>) {
    for field in wire::fields(message) {
        let replaced = matches!(field.value, Wire::Bytes(pair) if field.number == number
            && keys.iter().any(|key| key.as_bytes() == split_key_value(pair).0));
        if !replaced {
            out.extend_from_slice(field.raw);
        }
    }
}

fn labelled_scope(scope: &Scope, verdict: &Verdict) -> Arc<Scope> {
    let mut header = Vec::new();
    header.put_message(scope_spans::SCOPE, |out| {
        let keys = [POLICY, COMPOSITE_POLICY, CACHED_DECISION];
        wire::repeated(scope.header(), scope_spans::SCOPE)
            .for_each(|fields| copy_without(fields, scope::ATTRIBUTES, &keys, out));
        attributes::put(out, scope::ATTRIBUTES, POLICY, verdict.label.policy.as_str());
        if let Some(sub_policy) = &verdict.label.sub_policy {
            attributes::put(out, scope::ATTRIBUTES, COMPOSITE_POLICY, sub_policy.as_str());
        }
        if verdict.cached {
            attributes::put(out, scope::ATTRIBUTES, CACHED_DECISION, true);
        }
    });
    let others = wire::fields(scope.header()).filter(|field| field.number != scope_spans::SCOPE);
    others.for_each(|field| header.extend_from_slice(field.raw));
    Scope::from_header(scope.resource().clone(), header)
}

fn rewrite_span(span: &[u8], verdict: &Verdict, out: &mut Vec<u8>) {
    let sampled = verdict.threshold != Threshold::default();
    for field in wire::fields(span).filter(|field| !(sampled && field.number == span::TRACE_STATE))
    {
        copy_without(
            field.raw,
            span::ATTRIBUTES,
            if verdict.partial { &[PARTIAL] } else { &[] },
            out,
        );
    }
    if sampled {
        out.put_bytes_field(
            span::TRACE_STATE,
            &verdict.threshold.write(wire::bytes_field(span, span::TRACE_STATE)),
        );
    }
    if verdict.partial {
        put_on_span(out, PARTIAL, true);
    }
}

/// Appends the links from the span `id` to the neighbours that were found through it.
fn write_links(id: Option<SpanId>, trace: &KeptTrace, out: &mut Vec<u8>) {
    for (_, other) in trace.neighbours.iter().filter(|(from, _)| Some(*from) == id) {
        out.put_message(span::LINKS, |link| {
            link.put_bytes_field(link::TRACE_ID, &other.trace_id.0);
            link.put_bytes_field(link::SPAN_ID, &other.span_id.0);
            attributes::put(link, link::ATTRIBUTES, LATERAL, true);
        });
    }
}

/// For each trace whose spans here are all gone, one span that says so.
pub fn eviction_markers(traces: impl Iterator<Item = TraceId>, now: Now) -> Option<Spans> {
    let (mut builder, mut scope) = (SpansBuilder::default(), None);
    for id in traces {
        let scope = scope.get_or_insert_with(|| {
            let names = [("service.name", "deepspan".into()), ("host.name", host::name().into())];
            Scope::named(Resource::with_attributes(names), "deepspan/sampling")
        });
        builder.push_with(scope, |span| {
            span.put_bytes_field(span::TRACE_ID, &id.0);
            span.put_bytes_field(span::SPAN_ID, &SpanId::from(fastrand::u64(1..)).0);
            span.put_bytes_field(span::NAME, b"spans evicted");
            span.put_fixed64_field(span::START_TIME_UNIX_NANO, now.wall_ns);
            span.put_fixed64_field(span::END_TIME_UNIX_NANO, now.wall_ns);
            put_on_span(span, PARTIAL, true);
        });
    }
    scope.map(|_| builder.finish())
}
