//! Spans as the rows of one table. docs/components/parquet.md describes it.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use arrow_array::builder::{
    BooleanBuilder, Int64Builder, MapBuilder, StringBuilder, TimestampNanosecondBuilder,
};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, Field, Schema};
use deepspan_core::data::fields::{event, link, span};
use deepspan_core::data::io::keys;
use deepspan_core::data::{Attributes, SpanRef, StatusCode, Value, wire};
use foldhash::{HashMap, HashSet};
use serde_json::json;

pub(super) const VERSION_KEY: &str = "deepspan.schema.version";
/// Raised when a column changes its type or meaning, or goes away. Adding one does not raise it.
pub(super) const VERSION: &str = "1";
/// In a column's metadata: the attribute that the column holds.
const ATTRIBUTE_KEY: &str = "deepspan.attribute";

#[derive(Clone, Copy)]
enum Type {
    Text,
    Integer,
    Flag,
}

/// Attributes with a column of their own, named by putting `_` for `.`.
const TYPED: &[(&str, Type)] = &[
    (keys::DEVICE, Type::Text),
    (keys::OPERATION, Type::Text),
    (keys::DIRECTION, Type::Text),
    (keys::OFFSET, Type::Integer),
    (keys::SIZE, Type::Integer),
    (keys::QUEUE_TIME_NS, Type::Integer),
    (keys::DEVICE_TIME_NS, Type::Integer),
    (keys::HARDWARE_QUEUE, Type::Integer),
    (keys::QUEUE_DEPTH, Type::Integer),
    (keys::ORIGIN, Type::Text),
    (keys::SHARED, Type::Flag),
    (keys::OUTLIER, Type::Flag),
    (keys::PID, Type::Integer),
    (keys::TID, Type::Integer),
    (keys::COMM, Type::Text),
    (keys::CONTAINER_ID, Type::Text),
    (keys::JOIN_METHOD, Type::Text),
    (keys::NEIGHBOUR_REQUESTS, Type::Integer),
    (keys::NEIGHBOUR_BYTES, Type::Integer),
    (keys::NEIGHBOUR_QUEUE_REQUESTS, Type::Integer),
    (keys::NEIGHBOUR_QUEUE_BYTES, Type::Integer),
    (keys::NVME_CONTROLLER, Type::Text),
    (keys::NVME_NAMESPACE_ID, Type::Integer),
    (keys::NVME_QUEUE_ID, Type::Integer),
    (keys::NVME_COMMAND_ID, Type::Integer),
    (keys::NVME_OPCODE, Type::Integer),
    (keys::NVME_STATUS, Type::Integer),
    (keys::NVME_RETRIES, Type::Integer),
    (keys::NVME_TRANSPORT, Type::Text),
    (keys::IO_COUNT, Type::Integer),
    (keys::IO_WAIT_NS, Type::Integer),
    (keys::IO_MAX_NS, Type::Integer),
];

static POSITIONS: LazyLock<HashMap<&[u8], usize>> =
    LazyLock::new(|| TYPED.iter().map(|(key, _)| key.as_bytes()).zip(0..).collect());

enum Typed {
    Text(StringBuilder),
    Integer(Int64Builder),
    Flag(BooleanBuilder),
}

impl Typed {
    fn new(kind: Type) -> Self {
        match kind {
            Type::Text => Self::Text(StringBuilder::new()),
            Type::Integer => Self::Integer(Int64Builder::new()),
            Type::Flag => Self::Flag(BooleanBuilder::new()),
        }
    }

    /// False if `value` is of another type.
    fn append(&mut self, value: Value<'_>) -> bool {
        match (self, value) {
            (Self::Text(column), Value::Str(text)) => column.append_value(lossy(text)),
            (Self::Integer(column), Value::Int(number)) => column.append_value(number),
            (Self::Flag(column), Value::Bool(flag)) => column.append_value(flag),
            _ => return false,
        }
        true
    }

    fn append_null(&mut self) {
        match self {
            Self::Text(column) => column.append_null(),
            Self::Integer(column) => column.append_null(),
            Self::Flag(column) => column.append_null(),
        }
    }

    fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Text(column) => Arc::new(column.finish()),
            Self::Integer(column) => Arc::new(column.finish()),
            Self::Flag(column) => Arc::new(column.finish()),
        }
    }
}

type TextMap = MapBuilder<StringBuilder, StringBuilder>;

#[derive(Default)]
struct Texts {
    trace_id: StringBuilder,
    span_id: StringBuilder,
    parent_span_id: StringBuilder,
    name: StringBuilder,
    kind: StringBuilder,
    service_name: StringBuilder,
    scope_name: StringBuilder,
    status_code: StringBuilder,
    status_message: StringBuilder,
    trace_state: StringBuilder,
    events: StringBuilder,
    links: StringBuilder,
}

pub(super) struct Columns<'a> {
    texts: Texts,
    start_time: TimestampNanosecondBuilder,
    duration_ns: Int64Builder,
    is_io: BooleanBuilder,
    typed: Vec<Typed>,
    attributes: TextMap,
    resource_attributes: TextMap,
    /// Readers refuse a map that has a key twice, which OTLP does not rule out.
    seen_keys: HashSet<std::borrow::Cow<'a, str>>,
    input_bytes: usize,
}

impl<'a> Columns<'a> {
    pub fn new() -> Self {
        let map = || MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
        Self {
            texts: Texts::default(),
            start_time: TimestampNanosecondBuilder::new().with_timezone("UTC"),
            duration_ns: Int64Builder::new(),
            is_io: BooleanBuilder::new(),
            typed: TYPED.iter().map(|(_, kind)| Typed::new(*kind)).collect(),
            attributes: map(),
            resource_attributes: map(),
            seen_keys: HashSet::default(),
            input_bytes: 0,
        }
    }

    /// The size of the rows so far, each of which repeats its resource.
    pub fn input_bytes(&self) -> usize {
        self.input_bytes
    }

    pub fn push(&mut self, span: SpanRef<'a>) -> Result<(), ArrowError> {
        self.input_bytes +=
            span.bytes.len() + span.scope.header().len() + span.resource().header().len();
        self.texts.push(span);
        self.start_time.append_value(span.start_ns.try_into().unwrap_or(i64::MAX));
        self.duration_ns.append_value(span.duration_ns().try_into().unwrap_or(i64::MAX));
        self.is_io.append_value(span.scope.is_hardware());

        let mut filled = [false; TYPED.len()];
        let untyped = span.attributes().filter(|(key, value)| match POSITIONS.get(key) {
            Some(&position) if filled[position] => false,
            Some(&position) => {
                filled[position] = self.typed[position].append(*value);
                !filled[position]
            }
            None => true,
        });
        append_map(&mut self.attributes, &mut self.seen_keys, untyped)?;
        for (column, _) in self.typed.iter_mut().zip(filled).filter(|(_, filled)| !filled) {
            column.append_null();
        }
        append_map(&mut self.resource_attributes, &mut self.seen_keys, span.resource().attributes())
    }

    /// Takes the rows so far.
    pub fn finish(&mut self) -> Result<RecordBatch, ArrowError> {
        let texts = &mut self.texts;
        let text = |column: &mut StringBuilder| Arc::new(column.finish()) as ArrayRef;
        let before: [(_, ArrayRef); _] = [
            ("trace_id", text(&mut texts.trace_id)),
            ("span_id", text(&mut texts.span_id)),
            ("parent_span_id", text(&mut texts.parent_span_id)),
            ("name", text(&mut texts.name)),
            ("kind", text(&mut texts.kind)),
            ("start_time", Arc::new(self.start_time.finish())),
            ("duration_ns", Arc::new(self.duration_ns.finish())),
            ("status_code", text(&mut texts.status_code)),
            ("status_message", text(&mut texts.status_message)),
            ("service_name", text(&mut texts.service_name)),
            ("scope_name", text(&mut texts.scope_name)),
            ("is_io", Arc::new(self.is_io.finish())),
        ];
        let after: [(_, ArrayRef); _] = [
            ("attributes", Arc::new(self.attributes.finish())),
            ("resource_attributes", Arc::new(self.resource_attributes.finish())),
            ("trace_state", text(&mut texts.trace_state)),
            ("events", text(&mut texts.events)),
            ("links", text(&mut texts.links)),
        ];
        let column = |(name, array): (&str, ArrayRef)| {
            (Field::new(name, array.data_type().clone(), true), array)
        };
        let typed = TYPED.iter().zip(&mut self.typed).map(|((key, _), builder)| {
            let (field, array) = column((&key.replace('.', "_"), builder.finish()));
            let metadata = [(ATTRIBUTE_KEY.to_owned(), (*key).to_owned())];
            (field.with_metadata(std::collections::HashMap::from(metadata)), array)
        });
        let (fields, arrays): (Vec<_>, Vec<_>) =
            before.map(column).into_iter().chain(typed).chain(after.map(column)).unzip();
        self.input_bytes = 0;
        RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)
    }
}

impl Texts {
    fn push(&mut self, span: SpanRef<'_>) {
        const KINDS: [&str; 6] =
            ["unspecified", "internal", "server", "client", "producer", "consumer"];
        let present = |text| Some(lossy(text)).filter(|text| !text.is_empty());
        append_shown(&mut self.trace_id, span.trace_id);
        append_shown(&mut self.span_id, span.span_id);
        if span.parent_span_id.is_empty() {
            self.parent_span_id.append_null();
        } else {
            append_shown(&mut self.parent_span_id, span.parent_span_id);
        }
        self.name.append_value(lossy(span.name()));
        self.kind.append_value(KINDS.get(usize::from(span.kind)).unwrap_or(&KINDS[0]));
        self.service_name.append_option(present(span.resource().service_name().as_bytes()));
        self.scope_name.append_value(lossy(span.scope.name()));
        self.status_code.append_value(match span.status {
            StatusCode::Unset => "unset",
            StatusCode::Ok => "ok",
            StatusCode::Error => "error",
        });
        self.status_message.append_option(present(span.status_message()));
        self.trace_state.append_option(present(span.trace_state()));
        self.events.append_option(json_list(span.events().map(|event| {
            json!({
                "time_unix_nano": wire::number_field(event, event::TIME_UNIX_NANO),
                "name": lossy(wire::bytes_field(event, event::NAME)),
                "attributes": json_map(Attributes::new(event, event::ATTRIBUTES)),
            })
        })));
        let links = wire::repeated(if span.has_links { span.bytes } else { &[] }, span::LINKS);
        self.links.append_option(json_list(links.map(|link| {
            json!({
                "trace_id": hex::encode(wire::bytes_field(link, link::TRACE_ID)),
                "span_id": hex::encode(wire::bytes_field(link, link::SPAN_ID)),
                "attributes": json_map(Attributes::new(link, link::ATTRIBUTES)),
            })
        })));
    }
}

fn append_map<'a>(
    map: &mut TextMap,
    seen_keys: &mut HashSet<std::borrow::Cow<'a, str>>,
    entries: impl Iterator<Item = (&'a [u8], Value<'a>)>,
) -> Result<(), ArrowError> {
    seen_keys.clear();
    for (key, value) in entries.filter(|(key, _)| seen_keys.insert(lossy(key))) {
        map.keys().append_value(lossy(key));
        append_shown(map.values(), value);
    }
    map.append(true)
}

fn append_shown(column: &mut StringBuilder, value: impl std::fmt::Display) {
    // Writing to a builder cannot fail, and the next append ends the value.
    let _ = write!(column, "{value}");
    column.append_value("");
}

fn json_list(items: impl Iterator<Item = serde_json::Value>) -> Option<String> {
    let items: Vec<_> = items.collect();
    (!items.is_empty()).then(|| serde_json::Value::Array(items).to_string())
}

fn json_map(attributes: Attributes<'_>) -> serde_json::Value {
    attributes.map(|(key, value)| (lossy(key), value.to_string())).collect()
}

fn lossy(text: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(text)
}
