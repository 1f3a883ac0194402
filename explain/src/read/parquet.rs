//! The `parquet` exporter's files, turned back into spans.

use std::cell::Cell;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampNanosecondType};
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, MapArray, RecordBatch, StringArray};
use deepspan_core::data::attributes::{put, put_on_span};
use deepspan_core::data::fields::{link, resource, resource_spans, span, status};
use deepspan_core::data::wire::Put;
use deepspan_core::data::{Resource, Scope, SpanId, Spans, SpansBuilder, TraceId, Value};
use foldhash::HashSet;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{Piece, Pieces};

const VERSION_KEY: &str = "deepspan.schema.version";
const VERSION: &str = "1";
/// In a column's metadata: the attribute that the column holds.
const ATTRIBUTE_KEY: &str = "deepspan.attribute";

pub(super) fn read(file: File, length: u64, only: Option<&HashSet<TraceId>>) -> Result<Pieces<'_>> {
    let builder = guarded(|| ParquetRecordBatchReaderBuilder::try_new(file))??;
    let metadata = builder.metadata().file_metadata();
    let entry = metadata.key_value_metadata().into_iter().flatten().find(|e| e.key == VERSION_KEY);
    let version = entry.and_then(|entry| entry.value.as_deref());
    let version = version.context("was not written by the parquet exporter")?;
    ensure!(version == VERSION, "has schema version {version}; this deepspan reads {VERSION}");

    let rows_in_all = metadata.num_rows().max(1) as f64;
    let (mut rows_read, mut ended) = (0, false);
    let mut reader = guarded(|| builder.with_batch_size(2048).build())??;
    let pieces = std::iter::from_fn(move || {
        // After an error the reader would repeat it for ever.
        if ended {
            return None;
        }
        let batch = guarded(|| reader.next()).transpose()?.and_then(|batch| Ok(batch?));
        ended = batch.is_err();
        rows_read += batch.as_ref().map_or(0, RecordBatch::num_rows);
        let position = (rows_read as f64 / rows_in_all * length as f64) as u64;
        let spans = batch.and_then(|batch| Columns::find(&batch)?.spans(only));
        Some(Piece { spans, position })
    });
    Ok(Box::new(pieces))
}

/// The Parquet library panics on some kinds of damage. This makes that a quiet error.
fn guarded<T>(call: impl FnOnce() -> T) -> Result<T> {
    thread_local!(static GUARDED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !GUARDED.get() {
                report(info);
            }
        }));
    });
    GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    GUARDED.set(false);
    outcome.ok().context("the file is damaged")
}

enum Typed<'a> {
    Text(&'a StringArray),
    Integer(&'a Int64Array),
    Flag(&'a BooleanArray),
}

impl<'a> Typed<'a> {
    fn new(column: &'a ArrayRef) -> Option<Self> {
        (column.as_string_opt().map(Self::Text))
            .or_else(|| column.as_primitive_opt::<Int64Type>().map(Self::Integer))
            .or_else(|| column.as_boolean_opt().map(Self::Flag))
    }

    fn value(&self, row: usize) -> Option<Value<'a>> {
        match *self {
            Self::Text(column) => column.is_valid(row).then(|| column.value(row).into()),
            Self::Integer(column) => column.is_valid(row).then(|| column.value(row).into()),
            Self::Flag(column) => column.is_valid(row).then(|| column.value(row).into()),
        }
    }
}

struct TextMap<'a> {
    offsets: &'a [i32],
    keys: &'a StringArray,
    values: &'a StringArray,
}

impl<'a> TextMap<'a> {
    fn new(map: &'a MapArray) -> Option<Self> {
        let (keys, values) = (map.keys().as_string_opt()?, map.values().as_string_opt()?);
        Some(Self { offsets: map.value_offsets(), keys, values })
    }

    fn entries(&self, row: usize) -> impl Iterator<Item = (&'a str, &'a str)> {
        let entries = self.offsets[row] as usize..self.offsets[row + 1] as usize;
        entries.map(|entry| (self.keys.value(entry), self.values.value(entry)))
    }
}

struct Columns<'a> {
    trace_id: &'a StringArray,
    span_id: &'a StringArray,
    parent_span_id: &'a StringArray,
    name: &'a StringArray,
    scope_name: &'a StringArray,
    status_code: &'a StringArray,
    status_message: &'a StringArray,
    links: &'a StringArray,
    start_time: &'a [i64],
    duration_ns: &'a [i64],
    typed: Vec<(&'a str, Typed<'a>)>,
    attributes: TextMap<'a>,
    resource: TextMap<'a>,
}

impl<'a> Columns<'a> {
    fn find(batch: &'a RecordBatch) -> Result<Self> {
        fn column<'a, T>(
            batch: &'a RecordBatch,
            name: &str,
            cast: impl FnOnce(&'a ArrayRef) -> Option<T>,
        ) -> Result<T> {
            let column = batch.column_by_name(name).and_then(cast);
            column.with_context(|| format!("the column {name} is missing or has another type"))
        }
        let text = |name| column(batch, name, |array| array.as_string_opt());
        let map = |name| column(batch, name, |array| TextMap::new(array.as_map_opt()?));
        let fields = batch.schema_ref().fields().iter().zip(batch.columns());
        let typed = fields.filter(|(_, array)| array.null_count() < array.len()).filter_map(
            |(field, array)| {
                Some((field.metadata().get(ATTRIBUTE_KEY)?.as_str(), Typed::new(array)?))
            },
        );
        Ok(Self {
            trace_id: text("trace_id")?,
            span_id: text("span_id")?,
            parent_span_id: text("parent_span_id")?,
            name: text("name")?,
            scope_name: text("scope_name")?,
            status_code: text("status_code")?,
            status_message: text("status_message")?,
            links: text("links")?,
            start_time: column(batch, "start_time", |array| {
                array.as_primitive_opt::<TimestampNanosecondType>()
            })?
            .values(),
            duration_ns: column(batch, "duration_ns", |array| {
                array.as_primitive_opt::<Int64Type>()
            })?
            .values(),
            typed: typed.collect(),
            attributes: map("attributes")?,
            resource: map("resource_attributes")?,
        })
    }

    fn spans(&self, only: Option<&HashSet<TraceId>>) -> Result<Spans> {
        let mut builder = SpansBuilder::default();
        let mut latest: Option<(usize, Arc<Scope>)> = None;
        for row in 0..self.trace_id.len() {
            let trace_id = TraceId::from_hex(self.trace_id.value(row)).context("a bad trace_id")?;
            if only.is_some_and(|only| !only.contains(&trace_id)) {
                continue;
            }
            latest.take_if(|(earlier, _)| !self.have_same_scope(*earlier, row));
            let (_, scope) = latest.get_or_insert_with(|| (row, self.scope(row)));
            builder.push_with(scope, |out| self.write_span(row, trace_id, out));
        }
        Ok(builder.try_finish()?)
    }

    fn have_same_scope(&self, one: usize, other: usize) -> bool {
        self.scope_name.value(one) == self.scope_name.value(other)
            && self.resource.entries(one).eq(self.resource.entries(other))
    }

    fn scope(&self, row: usize) -> Arc<Scope> {
        let mut header = Vec::new();
        header.put_message(resource_spans::RESOURCE, |out| {
            self.resource
                .entries(row)
                .for_each(|(key, value)| put(out, resource::ATTRIBUTES, key, value));
        });
        Scope::named(Resource::from_header(header), self.scope_name.value(row))
    }

    fn write_span(&self, row: usize, trace_id: TraceId, out: &mut Vec<u8>) {
        let span_id = |hex: &str| SpanId::from_hex(hex).unwrap_or_default();
        out.put_bytes_field(span::TRACE_ID, &trace_id.0);
        out.put_bytes_field(span::SPAN_ID, &span_id(self.span_id.value(row)).0);
        out.put_bytes_field(span::PARENT_SPAN_ID, &span_id(self.parent_span_id.value(row)).0);
        out.put_bytes_field(span::NAME, self.name.value(row).as_bytes());
        let start = self.start_time[row].max(0) as u64;
        out.put_fixed64_field(span::START_TIME_UNIX_NANO, start);
        out.put_fixed64_field(
            span::END_TIME_UNIX_NANO,
            start + self.duration_ns[row].max(0) as u64,
        );
        for (key, column) in &self.typed {
            column.value(row).into_iter().for_each(|value| put_on_span(out, key, value));
        }
        self.attributes.entries(row).for_each(|(key, value)| put_on_span(out, key, value));
        if self.links.is_valid(row) {
            let links: Vec<serde_json::Value> =
                serde_json::from_str(self.links.value(row)).unwrap_or_default();
            for linked in
                links.iter().filter_map(|link| TraceId::from_hex(link["trace_id"].as_str()?))
            {
                out.put_message(span::LINKS, |link| {
                    link.put_bytes_field(link::TRACE_ID, &linked.0)
                });
            }
        }
        if self.status_code.value(row) == "error" {
            out.put_message(span::STATUS, |status| {
                status.put_bytes_field(status::MESSAGE, self.status_message.value(row).as_bytes());
                status.put_varint_field(status::CODE, 2);
            });
        }
    }
}
