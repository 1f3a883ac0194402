//! The OTLP messages as tables, which drive validation and OTLP/JSON.

use Kind::*;

use super::fields;

/// The fields of one message.
pub struct Message {
    /// In order of their numbers.
    pub fields: &'static [FieldSchema],
}

impl Message {
    /// None for a number that this release does not know.
    #[inline]
    pub fn field(&self, number: u32) -> Option<&'static FieldSchema> {
        // Most messages number their fields from 1 without gaps.
        let likely = self.fields.get((number as usize).wrapping_sub(1));
        likely
            .filter(|field| field.number == number)
            .or_else(|| self.fields.iter().find(|field| field.number == number))
    }
}

/// How one field is written, in protobuf and in JSON.
pub struct FieldSchema {
    /// Its protobuf field number.
    pub number: u32,
    /// The OTLP/JSON key.
    pub name: &'static str,
    /// The type of its values.
    pub kind: Kind,
    /// How many values it has, and what its absence means.
    pub label: Label,
}

/// How many values a field has, and what its absence means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Label {
    /// Absent means the default value.
    Single,
    /// Absent differs from the default value.
    Optional,
    /// A member of the message's one `oneof`.
    OneOf,
    /// A list. One of numbers may be packed.
    Repeated,
}

/// The protobuf type of a field.
#[derive(Clone, Copy)]
pub enum Kind {
    /// A varint that is true unless it is zero.
    Bool,
    /// A varint, of ten bytes if it is negative.
    Int32,
    /// An unsigned varint of 32 bits.
    Uint32,
    /// A signed varint of 32 bits, in zigzag form.
    Sint32,
    /// A signed varint, which JSON writes in quotes.
    Int64,
    /// An unsigned varint, which JSON writes in quotes.
    Uint64,
    /// An enum, with the names of its values from zero up.
    Enum(&'static [&'static str]),
    /// Four bytes, unsigned.
    Fixed32,
    /// Eight bytes, unsigned, which JSON writes in quotes.
    Fixed64,
    /// Eight bytes, signed, which JSON writes in quotes.
    Sfixed64,
    /// An IEEE 754 number of eight bytes.
    Double,
    /// Text, which validation does not require to be UTF-8.
    String,
    /// Binary data, which JSON writes as base64.
    Bytes,
    /// A trace or span id: empty, or of this many bytes.
    Id(usize),
    /// A message with these fields.
    Nested(&'static Message),
}

macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident in $module:ident {
        $($number:ident $key:literal $label:ident $kind:expr;)*
    })*) => {$(
        $(#[$doc])*
        pub static $name: Message = Message {
            fields: &[$(FieldSchema {
                number: fields::$module::$number,
                name: $key,
                kind: $kind,
                label: Label::$label,
            }),*],
        };
    )*};
}

/// The names of `Span.SpanKind`, indexed by value.
pub const SPAN_KINDS: &[&str] = &[
    "SPAN_KIND_UNSPECIFIED",
    "SPAN_KIND_INTERNAL",
    "SPAN_KIND_SERVER",
    "SPAN_KIND_CLIENT",
    "SPAN_KIND_PRODUCER",
    "SPAN_KIND_CONSUMER",
];
/// The names of `Status.StatusCode`, indexed by value.
pub const STATUS_CODES: &[&str] = &["STATUS_CODE_UNSET", "STATUS_CODE_OK", "STATUS_CODE_ERROR"];
/// The names of `AggregationTemporality`, indexed by value.
pub const TEMPORALITIES: &[&str] = &[
    "AGGREGATION_TEMPORALITY_UNSPECIFIED",
    "AGGREGATION_TEMPORALITY_DELTA",
    "AGGREGATION_TEMPORALITY_CUMULATIVE",
];
/// The names of `SeverityNumber`, indexed by value.
#[rustfmt::skip]
pub const SEVERITIES: &[&str] = &[
    "SEVERITY_NUMBER_UNSPECIFIED",
    "SEVERITY_NUMBER_TRACE", "SEVERITY_NUMBER_TRACE2", "SEVERITY_NUMBER_TRACE3", "SEVERITY_NUMBER_TRACE4",
    "SEVERITY_NUMBER_DEBUG", "SEVERITY_NUMBER_DEBUG2", "SEVERITY_NUMBER_DEBUG3", "SEVERITY_NUMBER_DEBUG4",
    "SEVERITY_NUMBER_INFO", "SEVERITY_NUMBER_INFO2", "SEVERITY_NUMBER_INFO3", "SEVERITY_NUMBER_INFO4",
    "SEVERITY_NUMBER_WARN", "SEVERITY_NUMBER_WARN2", "SEVERITY_NUMBER_WARN3", "SEVERITY_NUMBER_WARN4",
    "SEVERITY_NUMBER_ERROR", "SEVERITY_NUMBER_ERROR2", "SEVERITY_NUMBER_ERROR3", "SEVERITY_NUMBER_ERROR4",
    "SEVERITY_NUMBER_FATAL", "SEVERITY_NUMBER_FATAL2", "SEVERITY_NUMBER_FATAL3", "SEVERITY_NUMBER_FATAL4",
];

messages! {
    /// `ExportTraceServiceRequest`, the root of a request of traces.
    TRACES_REQUEST in traces_request {
        RESOURCE_SPANS "resourceSpans" Repeated Nested(&RESOURCE_SPANS);
    }
    /// The spans of one resource, by scope.
    RESOURCE_SPANS in resource_spans {
        RESOURCE "resource" Single Nested(&RESOURCE);
        SCOPE_SPANS "scopeSpans" Repeated Nested(&SCOPE_SPANS);
        SCHEMA_URL "schemaUrl" Single String;
    }
    /// The spans of one instrumentation scope.
    SCOPE_SPANS in scope_spans {
        SCOPE "scope" Single Nested(&SCOPE);
        SPANS "spans" Repeated Nested(&SPAN);
        SCHEMA_URL "schemaUrl" Single String;
    }
    /// One operation in a trace.
    SPAN in span {
        TRACE_ID "traceId" Single Id(16);
        SPAN_ID "spanId" Single Id(8);
        TRACE_STATE "traceState" Single String;
        PARENT_SPAN_ID "parentSpanId" Single Id(8);
        NAME "name" Single String;
        KIND "kind" Single Enum(SPAN_KINDS);
        START_TIME_UNIX_NANO "startTimeUnixNano" Single Fixed64;
        END_TIME_UNIX_NANO "endTimeUnixNano" Single Fixed64;
        ATTRIBUTES "attributes" Repeated Nested(&KEY_VALUE);
        DROPPED_ATTRIBUTES_COUNT "droppedAttributesCount" Single Uint32;
        EVENTS "events" Repeated Nested(&EVENT);
        DROPPED_EVENTS_COUNT "droppedEventsCount" Single Uint32;
        LINKS "links" Repeated Nested(&LINK);
        DROPPED_LINKS_COUNT "droppedLinksCount" Single Uint32;
        STATUS "status" Single Nested(&STATUS);
        FLAGS "flags" Single Fixed32;
    }
    /// Something that happened at one moment of a span.
    EVENT in event {
        TIME_UNIX_NANO "timeUnixNano" Single Fixed64;
        NAME "name" Single String;
        ATTRIBUTES "attributes" Repeated Nested(&KEY_VALUE);
        DROPPED_ATTRIBUTES_COUNT "droppedAttributesCount" Single Uint32;
    }
    /// A span's reference to another, which may be in another trace.
    LINK in link {
        TRACE_ID "traceId" Single Id(16);
        SPAN_ID "spanId" Single Id(8);
        TRACE_STATE "traceState" Single String;
        ATTRIBUTES "attributes" Repeated Nested(&KEY_VALUE);
        DROPPED_ATTRIBUTES_COUNT "droppedAttributesCount" Single Uint32;
        FLAGS "flags" Single Fixed32;
    }
    /// How a span's work ended.
    STATUS in status {
        MESSAGE "message" Single String;
        CODE "code" Single Enum(STATUS_CODES);
    }
    /// What telemetry came from, such as a service on a host.
    RESOURCE in resource {
        ATTRIBUTES "attributes" Repeated Nested(&KEY_VALUE);
        DROPPED_ATTRIBUTES_COUNT "droppedAttributesCount" Single Uint32;
        ENTITY_REFS "entityRefs" Repeated Nested(&ENTITY_REF);
    }
    /// Says which of a resource's attributes describe one entity.
    ENTITY_REF in entity_ref {
        SCHEMA_URL "schemaUrl" Single String;
        TYPE "type" Single String;
        ID_KEYS "idKeys" Repeated String;
        DESCRIPTION_KEYS "descriptionKeys" Repeated String;
    }
    /// `InstrumentationScope`: the library that made the telemetry.
    SCOPE in scope {
        NAME "name" Single String;
        VERSION "version" Single String;
        ATTRIBUTES "attributes" Repeated Nested(&KEY_VALUE);
        DROPPED_ATTRIBUTES_COUNT "droppedAttributesCount" Single Uint32;
    }
    /// One attribute.
    KEY_VALUE in key_value {
        KEY "key" Single String;
        VALUE "value" Single Nested(&ANY_VALUE);
        KEY_STRINDEX "keyStrindex" Single Int32;
    }
    /// The value of an attribute, or the body of a log record.
    ANY_VALUE in any_value {
        STRING_VALUE "stringValue" OneOf String;
        BOOL_VALUE "boolValue" OneOf Bool;
        INT_VALUE "intValue" OneOf Int64;
        DOUBLE_VALUE "doubleValue" OneOf Double;
        ARRAY_VALUE "arrayValue" OneOf Nested(&ARRAY_VALUE);
        KVLIST_VALUE "kvlistValue" OneOf Nested(&KEY_VALUE_LIST);
        BYTES_VALUE "bytesValue" OneOf Bytes;
        STRING_VALUE_STRINDEX "stringValueStrindex" OneOf Int32;
    }
    /// A value that is a list.
    ARRAY_VALUE in array_value {
        VALUES "values" Repeated Nested(&ANY_VALUE);
    }
    /// A value that is a map.
    KEY_VALUE_LIST in key_value_list {
        VALUES "values" Repeated Nested(&KEY_VALUE);
    }
    /// `ExportLogsServiceRequest`, the root of a request of logs.
    LOGS_REQUEST in logs_request {
        RESOURCE_LOGS "resourceLogs" Repeated Nested(&RESOURCE_LOGS);
    }
    /// The log records of one resource, by scope.
    RESOURCE_LOGS in resource_logs {
        RESOURCE "resource" Single Nested(&RESOURCE);
        SCOPE_LOGS "scopeLogs" Repeated Nested(&SCOPE_LOGS);
        SCHEMA_URL "schemaUrl" Single String;
    }
    /// The log records of one instrumentation scope.
    SCOPE_LOGS in scope_logs {
        SCOPE "scope" Single Nested(&SCOPE);
        LOG_RECORDS "logRecords" Repeated Nested(&LOG_RECORD);
        SCHEMA_URL "schemaUrl" Single String;
    }
    /// One entry of a log, or an event.
    LOG_RECORD in log_record {
        TIME_UNIX_NANO "timeUnixNano" Single Fixed64;
        SEVERITY_NUMBER "severityNumber" Single Enum(SEVERITIES);
        SEVERITY_TEXT "severityText" Single String;
        BODY "body" Single Nested(&ANY_VALUE);
        ATTRIBUTES "attributes" Repeated Nested(&KEY_VALUE);
        DROPPED_ATTRIBUTES_COUNT "droppedAttributesCount" Single Uint32;
        FLAGS "flags" Single Fixed32;
        TRACE_ID "traceId" Single Id(16);
        SPAN_ID "spanId" Single Id(8);
        OBSERVED_TIME_UNIX_NANO "observedTimeUnixNano" Single Fixed64;
        EVENT_NAME "eventName" Single String;
    }
    /// `ExportMetricsServiceRequest`, the root of a request of metrics.
    METRICS_REQUEST in metrics_request {
        RESOURCE_METRICS "resourceMetrics" Repeated Nested(&RESOURCE_METRICS);
    }
    /// The metrics of one resource, by scope.
    RESOURCE_METRICS in resource_metrics {
        RESOURCE "resource" Single Nested(&RESOURCE);
        SCOPE_METRICS "scopeMetrics" Repeated Nested(&SCOPE_METRICS);
        SCHEMA_URL "schemaUrl" Single String;
    }
    /// The metrics of one instrumentation scope.
    SCOPE_METRICS in scope_metrics {
        SCOPE "scope" Single Nested(&SCOPE);
        METRICS "metrics" Repeated Nested(&METRIC);
        SCHEMA_URL "schemaUrl" Single String;
    }
    /// A name and a unit, with one of five kinds of data.
    METRIC in metric {
        NAME "name" Single String;
        DESCRIPTION "description" Single String;
        UNIT "unit" Single String;
        GAUGE "gauge" OneOf Nested(&GAUGE);
        SUM "sum" OneOf Nested(&SUM);
        HISTOGRAM "histogram" OneOf Nested(&HISTOGRAM);
        EXPONENTIAL_HISTOGRAM "exponentialHistogram" OneOf Nested(&EXPONENTIAL_HISTOGRAM);
        SUMMARY "summary" OneOf Nested(&SUMMARY);
        METADATA "metadata" Repeated Nested(&KEY_VALUE);
    }
    /// The data of a metric whose points are levels.
    GAUGE in gauge {
        DATA_POINTS "dataPoints" Repeated Nested(&NUMBER_POINT);
    }
    /// The data of a metric whose points are totals or changes.
    SUM in sum {
        DATA_POINTS "dataPoints" Repeated Nested(&NUMBER_POINT);
        AGGREGATION_TEMPORALITY "aggregationTemporality" Single Enum(TEMPORALITIES);
        IS_MONOTONIC "isMonotonic" Single Bool;
    }
    /// The data of a metric whose buckets have stated bounds.
    HISTOGRAM in histogram {
        DATA_POINTS "dataPoints" Repeated Nested(&HISTOGRAM_POINT);
        AGGREGATION_TEMPORALITY "aggregationTemporality" Single Enum(TEMPORALITIES);
    }
    /// The data of a metric whose buckets follow from a scale.
    EXPONENTIAL_HISTOGRAM in exponential_histogram {
        DATA_POINTS "dataPoints" Repeated Nested(&EXPONENTIAL_POINT);
        AGGREGATION_TEMPORALITY "aggregationTemporality" Single Enum(TEMPORALITIES);
    }
    /// The data of a metric whose points are quantiles.
    SUMMARY in summary {
        DATA_POINTS "dataPoints" Repeated Nested(&SUMMARY_POINT);
    }
    /// `NumberDataPoint`: a point of a gauge or a sum.
    NUMBER_POINT in number_point {
        START_TIME_UNIX_NANO "startTimeUnixNano" Single Fixed64;
        TIME_UNIX_NANO "timeUnixNano" Single Fixed64;
        AS_DOUBLE "asDouble" OneOf Double;
        EXEMPLARS "exemplars" Repeated Nested(&EXEMPLAR);
        AS_INT "asInt" OneOf Sfixed64;
        ATTRIBUTES "attributes" Repeated Nested(&KEY_VALUE);
        FLAGS "flags" Single Uint32;
    }
    /// `HistogramDataPoint`, which has one more count than bounds.
    HISTOGRAM_POINT in histogram_point {
        START_TIME_UNIX_NANO "startTimeUnixNano" Single Fixed64;
        TIME_UNIX_NANO "timeUnixNano" Single Fixed64;
        COUNT "count" Single Fixed64;
        SUM "sum" Optional Double;
        BUCKET_COUNTS "bucketCounts" Repeated Fixed64;
        EXPLICIT_BOUNDS "explicitBounds" Repeated Double;
        EXEMPLARS "exemplars" Repeated Nested(&EXEMPLAR);
        ATTRIBUTES "attributes" Repeated Nested(&KEY_VALUE);
        FLAGS "flags" Single Uint32;
        MIN "min" Optional Double;
        MAX "max" Optional Double;
    }
    /// `ExponentialHistogramDataPoint`.
    EXPONENTIAL_POINT in exponential_point {
        ATTRIBUTES "attributes" Repeated Nested(&KEY_VALUE);
        START_TIME_UNIX_NANO "startTimeUnixNano" Single Fixed64;
        TIME_UNIX_NANO "timeUnixNano" Single Fixed64;
        COUNT "count" Single Fixed64;
        SUM "sum" Optional Double;
        SCALE "scale" Single Sint32;
        ZERO_COUNT "zeroCount" Single Fixed64;
        POSITIVE "positive" Single Nested(&BUCKETS);
        NEGATIVE "negative" Single Nested(&BUCKETS);
        FLAGS "flags" Single Uint32;
        EXEMPLARS "exemplars" Repeated Nested(&EXEMPLAR);
        MIN "min" Optional Double;
        MAX "max" Optional Double;
        ZERO_THRESHOLD "zeroThreshold" Single Double;
    }
    /// The counts on one side of zero in an exponential point.
    BUCKETS in buckets {
        OFFSET "offset" Single Sint32;
        BUCKET_COUNTS "bucketCounts" Repeated Uint64;
    }
    /// `SummaryDataPoint`: a count, a sum and quantiles.
    SUMMARY_POINT in summary_point {
        START_TIME_UNIX_NANO "startTimeUnixNano" Single Fixed64;
        TIME_UNIX_NANO "timeUnixNano" Single Fixed64;
        COUNT "count" Single Fixed64;
        SUM "sum" Single Double;
        QUANTILE_VALUES "quantileValues" Repeated Nested(&QUANTILE);
        ATTRIBUTES "attributes" Repeated Nested(&KEY_VALUE);
        FLAGS "flags" Single Uint32;
    }
    /// `ValueAtQuantile`: one quantile of a summary's point.
    QUANTILE in quantile {
        QUANTILE "quantile" Single Double;
        VALUE "value" Single Double;
    }
    /// One measurement behind a point, with the span that it was made in.
    EXEMPLAR in exemplar {
        TIME_UNIX_NANO "timeUnixNano" Single Fixed64;
        AS_DOUBLE "asDouble" OneOf Double;
        SPAN_ID "spanId" Single Id(8);
        TRACE_ID "traceId" Single Id(16);
        AS_INT "asInt" OneOf Sfixed64;
        FILTERED_ATTRIBUTES "filteredAttributes" Repeated Nested(&KEY_VALUE);
    }
}
