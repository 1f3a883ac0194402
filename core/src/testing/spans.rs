//! Short ways to write spans and rows.

use std::sync::Arc;

use prost::Message;

use crate::data::fields::key_value;
use crate::data::io::{Device, IoSource, Process, Task};
use crate::data::proto::common::v1::KeyValue;
use crate::data::proto::trace::v1::{Span, Status};
use crate::data::wire::Put;
use crate::data::{Resource, Scope, SpanId, Spans, SpansBuilder, TraceId, Value};

/// An attribute as prost's struct.
pub fn key_value<'a>(key: &str, value: impl Into<Value<'a>>) -> KeyValue {
    let mut pair = Vec::new();
    pair.put_bytes_field(key_value::KEY, key.as_bytes());
    pair.put_message(key_value::VALUE, |out| value.into().encode(out));
    KeyValue::decode(&pair[..]).expect("a valid attribute")
}

/// A span under construction.
#[derive(Debug, Clone)]
pub struct TestSpan(pub Span);

impl TestSpan {
    /// A root span called `work`, with both of its times zero.
    pub fn new(trace_id: u128, span_id: u64) -> Self {
        Self(Span {
            trace_id: TraceId::from(trace_id).0.into(),
            span_id: SpanId::from(span_id).0.into(),
            name: "work".into(),
            ..Span::default()
        })
    }

    /// Calls it something other than `work`.
    pub fn name(mut self, name: &str) -> Self {
        self.0.name = name.into();
        self
    }

    /// Makes it a child of that span in the same trace.
    pub fn parent(mut self, span_id: u64) -> Self {
        self.0.parent_span_id = SpanId::from(span_id).0.into();
        self
    }

    /// Sets its start and end, since the Unix epoch.
    pub fn times(mut self, start_ns: u64, end_ns: u64) -> Self {
        (self.0.start_time_unix_nano, self.0.end_time_unix_nano) = (start_ns, end_ns);
        self
    }

    /// Adds an attribute, even if the key is there already.
    pub fn attribute<'a>(mut self, key: &str, value: impl Into<Value<'a>>) -> Self {
        self.0.attributes.push(key_value(key, value));
        self
    }

    /// Gives it the error status, with no message.
    pub fn failed(mut self) -> Self {
        self.0.status = Some(Status { code: 2, message: String::new() });
        self
    }
}

/// A request from the service `test`.
pub fn spans(spans: impl IntoIterator<Item = TestSpan>) -> Spans {
    spans_of(&[("service.name", "test".into())], spans)
}

/// A request under a resource with the given attributes.
pub fn spans_of(
    resource: &[(&str, Value<'_>)],
    spans: impl IntoIterator<Item = TestSpan>,
) -> Spans {
    let scope = Scope::named(Resource::with_attributes(resource.iter().copied()), "test");
    let mut builder = SpansBuilder::default();
    spans.into_iter().for_each(|span| builder.push_encoded(&scope, &span.0.encode_to_vec()));
    builder.finish()
}

/// A thread outside any container, using the disk `loop0`.
pub fn io_source(pid: u32, tid: u32) -> Arc<IoSource> {
    let process = Arc::new(Process { pid, inner_pid: pid, ..Process::default() });
    let task = Task { process, tid, inner_tid: tid, comm: "test".into(), ..Task::default() };
    let device = Arc::new(Device { name: "loop0".into(), ..Device::default() });
    Arc::new(IoSource { device, task: Some(Arc::new(task)), ..IoSource::default() })
}
