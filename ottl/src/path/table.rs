//! The paths and enums of each context.

use deepspan_core::data::fields::{
    buckets, event, exemplar, exponential_point, histogram_point, log_record, metric, metric_data,
    number_point, point, resource, resource_group, scope, scope_group, span, status, sum,
    summary_point,
};
use deepspan_core::data::schema::{SEVERITIES, SPAN_KINDS, STATUS_CODES, TEMPORALITIES};

use super::field::{Codec, Codec::*, Field};
use crate::Context;
use crate::view::{EXEMPLARS_FIELD, Level, narrow};

/// Stands for the number of a value that is in no field, since zero would make it nil.
const COMPUTED: u32 = 1;
const KIND_WORDS: &[&str] =
    &["Unspecified", "Internal", "Server", "Client", "Producer", "Consumer"];
const METRIC_TYPES: &[&str] = &[
    "METRIC_DATA_TYPE_NONE",
    "METRIC_DATA_TYPE_GAUGE",
    "METRIC_DATA_TYPE_SUM",
    "METRIC_DATA_TYPE_HISTOGRAM",
    "METRIC_DATA_TYPE_EXPONENTIAL_HISTOGRAM",
    "METRIC_DATA_TYPE_SUMMARY",
];

pub fn enum_value(context: Context, symbol: &str) -> Option<i64> {
    let enums: &[&[&str]] = match context {
        Context::Resource | Context::Scope => &[],
        Context::Span | Context::SpanEvent => &[SPAN_KINDS, STATUS_CODES],
        Context::Metric => &[METRIC_TYPES, TEMPORALITIES],
        Context::DataPoint | Context::Exemplar => {
            &[METRIC_TYPES, TEMPORALITIES, &["FLAG_NONE", "FLAG_NO_RECORDED_VALUE"]]
        }
        Context::Log => &[SEVERITIES],
    };
    enums.iter().find_map(|names| names.iter().position(|name| *name == symbol)).map(|at| at as i64)
}

/// The name of the path to a context's attributes.
pub fn attributes_name(context: Context) -> &'static str {
    match context {
        Context::Metric => "metadata",
        Context::Exemplar => "filtered_attributes",
        _ => "attributes",
    }
}

/// Every path of `context` but its attributes.
pub fn fields(context: Context) -> Vec<(&'static str, Field)> {
    let level = context.level();
    let by_type = |numbers: [u32; 6], codec: Codec| Field {
        level,
        within: None,
        numbers: narrow(numbers),
        codec,
    };
    let at = |number: u32, codec: Codec| by_type([number; 6], codec);
    let within = |outer: u32, field: Field| Field { within: Some(outer), ..field };
    let on = |level: Level, field: Field| Field { level, ..field };
    let exponential = |number: u32, codec: Codec| by_type([0, 0, 0, 0, number, 0], codec);
    let (points, temporality) = (metric_data::DATA_POINTS, metric_data::AGGREGATION_TEMPORALITY);
    match context {
        Context::Resource => vec![
            ("dropped_attributes_count", at(resource::DROPPED_ATTRIBUTES_COUNT, Uint32)),
            ("schema_url", on(Level::ResourceGroup, at(resource_group::SCHEMA_URL, Str))),
        ],
        Context::Scope => vec![
            ("name", at(scope::NAME, Str)),
            ("version", at(scope::VERSION, Str)),
            ("dropped_attributes_count", at(scope::DROPPED_ATTRIBUTES_COUNT, Uint32)),
            ("schema_url", on(Level::ScopeGroup, at(scope_group::SCHEMA_URL, Str))),
        ],
        Context::Span => vec![
            ("trace_id", at(span::TRACE_ID, Id(16))),
            ("trace_id.string", at(span::TRACE_ID, HexId(16))),
            ("span_id", at(span::SPAN_ID, Id(8))),
            ("span_id.string", at(span::SPAN_ID, HexId(8))),
            ("trace_state", at(span::TRACE_STATE, TraceState)),
            ("parent_span_id", at(span::PARENT_SPAN_ID, Id(8))),
            ("parent_span_id.string", at(span::PARENT_SPAN_ID, HexId(8))),
            ("name", at(span::NAME, Str)),
            ("kind", at(span::KIND, Enum)),
            ("kind.string", at(span::KIND, EnumName(KIND_WORDS))),
            ("kind.deprecated_string", at(span::KIND, EnumName(SPAN_KINDS))),
            ("start_time_unix_nano", at(span::START_TIME_UNIX_NANO, Fixed64)),
            ("start_time", at(span::START_TIME_UNIX_NANO, Time)),
            ("end_time_unix_nano", at(span::END_TIME_UNIX_NANO, Fixed64)),
            ("end_time", at(span::END_TIME_UNIX_NANO, Time)),
            ("dropped_attributes_count", at(span::DROPPED_ATTRIBUTES_COUNT, Uint32)),
            ("events", at(span::EVENTS, Messages("events"))),
            ("dropped_events_count", at(span::DROPPED_EVENTS_COUNT, Uint32)),
            ("links", at(span::LINKS, Messages("links"))),
            ("dropped_links_count", at(span::DROPPED_LINKS_COUNT, Uint32)),
            ("status", at(span::STATUS, Messages("a status"))),
            ("status.message", within(span::STATUS, at(status::MESSAGE, Str))),
            ("status.code", within(span::STATUS, at(status::CODE, Enum))),
            ("flags", at(span::FLAGS, Fixed32)),
        ],
        Context::SpanEvent => vec![
            ("time_unix_nano", at(event::TIME_UNIX_NANO, Fixed64)),
            ("time", at(event::TIME_UNIX_NANO, Time)),
            ("name", at(event::NAME, Str)),
            ("dropped_attributes_count", at(event::DROPPED_ATTRIBUTES_COUNT, Uint32)),
            ("event_index", at(COMPUTED, Position)),
        ],
        Context::Metric => vec![
            ("name", at(metric::NAME, Str)),
            ("description", at(metric::DESCRIPTION, Str)),
            ("unit", at(metric::UNIT, Str)),
            ("type", at(COMPUTED, MetricType)),
            (
                "data_points",
                on(
                    Level::Data,
                    by_type([0, points, points, points, points, points], Messages("data points")),
                ),
            ),
            (
                "aggregation_temporality",
                on(Level::Data, by_type([0, 0, temporality, temporality, temporality, 0], Enum)),
            ),
            ("is_monotonic", on(Level::Data, by_type([0, 0, sum::IS_MONOTONIC, 0, 0, 0], Bool))),
        ],
        Context::DataPoint => vec![
            ("start_time_unix_nano", at(point::START_TIME_UNIX_NANO, Fixed64)),
            ("start_time", at(point::START_TIME_UNIX_NANO, Time)),
            ("time_unix_nano", at(point::TIME_UNIX_NANO, Fixed64)),
            ("time", at(point::TIME_UNIX_NANO, Time)),
            (
                "value_double",
                by_type(
                    [0, number_point::AS_DOUBLE, number_point::AS_DOUBLE, 0, 0, 0],
                    OneOf(&Double, number_point::AS_INT),
                ),
            ),
            (
                "value_int",
                by_type(
                    [0, number_point::AS_INT, number_point::AS_INT, 0, 0, 0],
                    OneOf(&Fixed64, number_point::AS_DOUBLE),
                ),
            ),
            ("exemplars", by_type(EXEMPLARS_FIELD.map(u32::from), Messages("exemplars"))),
            (
                "flags",
                by_type(
                    [
                        0,
                        number_point::FLAGS,
                        number_point::FLAGS,
                        histogram_point::FLAGS,
                        exponential_point::FLAGS,
                        summary_point::FLAGS,
                    ],
                    Uint32,
                ),
            ),
            ("count", by_type([0, 0, 0, point::COUNT, point::COUNT, point::COUNT], Fixed64)),
            ("sum", by_type([0, 0, 0, point::SUM, point::SUM, point::SUM], Double)),
            (
                "bucket_counts",
                by_type([0, 0, 0, histogram_point::BUCKET_COUNTS, 0, 0], Packed(&Fixed64)),
            ),
            (
                "explicit_bounds",
                by_type([0, 0, 0, histogram_point::EXPLICIT_BOUNDS, 0, 0], Packed(&Double)),
            ),
            ("scale", exponential(exponential_point::SCALE, Sint32)),
            ("zero_count", exponential(exponential_point::ZERO_COUNT, Fixed64)),
            ("positive", exponential(exponential_point::POSITIVE, Messages("buckets"))),
            (
                "positive.offset",
                within(exponential_point::POSITIVE, exponential(buckets::OFFSET, Sint32)),
            ),
            (
                "positive.bucket_counts",
                within(
                    exponential_point::POSITIVE,
                    exponential(buckets::BUCKET_COUNTS, Packed(&Uint64)),
                ),
            ),
            ("negative", exponential(exponential_point::NEGATIVE, Messages("buckets"))),
            (
                "negative.offset",
                within(exponential_point::NEGATIVE, exponential(buckets::OFFSET, Sint32)),
            ),
            (
                "negative.bucket_counts",
                within(
                    exponential_point::NEGATIVE,
                    exponential(buckets::BUCKET_COUNTS, Packed(&Uint64)),
                ),
            ),
            (
                "quantile_values",
                by_type([0, 0, 0, 0, 0, summary_point::QUANTILE_VALUES], Messages("quantiles")),
            ),
        ],
        Context::Exemplar => vec![
            ("time_unix_nano", at(exemplar::TIME_UNIX_NANO, Fixed64)),
            ("time", at(exemplar::TIME_UNIX_NANO, Time)),
            ("double_value", at(exemplar::AS_DOUBLE, OneOf(&Double, exemplar::AS_INT))),
            ("int_value", at(exemplar::AS_INT, OneOf(&Fixed64, exemplar::AS_DOUBLE))),
            ("span_id", at(exemplar::SPAN_ID, Id(8))),
            ("span_id.string", at(exemplar::SPAN_ID, HexId(8))),
            ("trace_id", at(exemplar::TRACE_ID, Id(16))),
            ("trace_id.string", at(exemplar::TRACE_ID, HexId(16))),
        ],
        Context::Log => vec![
            ("time_unix_nano", at(log_record::TIME_UNIX_NANO, Fixed64)),
            ("time", at(log_record::TIME_UNIX_NANO, Time)),
            ("severity_number", at(log_record::SEVERITY_NUMBER, Enum)),
            ("severity_text", at(log_record::SEVERITY_TEXT, Str)),
            ("body", at(log_record::BODY, Any)),
            ("body.string", at(log_record::BODY, AnyAsText)),
            ("dropped_attributes_count", at(log_record::DROPPED_ATTRIBUTES_COUNT, Uint32)),
            ("flags", at(log_record::FLAGS, Fixed32)),
            ("trace_id", at(log_record::TRACE_ID, Id(16))),
            ("trace_id.string", at(log_record::TRACE_ID, HexId(16))),
            ("span_id", at(log_record::SPAN_ID, Id(8))),
            ("span_id.string", at(log_record::SPAN_ID, HexId(8))),
            ("observed_time_unix_nano", at(log_record::OBSERVED_TIME_UNIX_NANO, Fixed64)),
            ("observed_time", at(log_record::OBSERVED_TIME_UNIX_NANO, Time)),
            ("event_name", at(log_record::EVENT_NAME, Str)),
        ],
    }
}
