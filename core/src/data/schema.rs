//! The OTLP messages as tables, which drive validation and OTLP/JSON.

use Kind::*;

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
    ($($(#[$doc:meta])* $name:ident { $($number:literal $key:literal $label:ident $kind:expr;)* })*) => {$(
        $(#[$doc])*
        pub static $name: Message = Message {
            fields: &[$(FieldSchema { number: $number, name: $key, kind: $kind, label: Label::$label }),*],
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
    TRACES_REQUEST {
        1 "resourceSpans" Repeated Nested(&RESOURCE_SPANS);
    }
    /// The spans of one resource, by scope.
    RESOURCE_SPANS {
        1 "resource" Single Nested(&RESOURCE);
        2 "scopeSpans" Repeated Nested(&SCOPE_SPANS);
        3 "schemaUrl" Single String;
    }
    /// The spans of one instrumentation scope.
    SCOPE_SPANS {
        1 "scope" Single Nested(&SCOPE);
        2 "spans" Repeated Nested(&SPAN);
        3 "schemaUrl" Single String;
    }
    /// One operation in a trace.
    SPAN {
        1 "traceId" Single Id(16);
        2 "spanId" Single Id(8);
        3 "traceState" Single String;
        4 "parentSpanId" Single Id(8);
        5 "name" Single String;
        6 "kind" Single Enum(SPAN_KINDS);
        7 "startTimeUnixNano" Single Fixed64;
        8 "endTimeUnixNano" Single Fixed64;
        9 "attributes" Repeated Nested(&KEY_VALUE);
        10 "droppedAttributesCount" Single Uint32;
        11 "events" Repeated Nested(&EVENT);
        12 "droppedEventsCount" Single Uint32;
        13 "links" Repeated Nested(&LINK);
        14 "droppedLinksCount" Single Uint32;
        15 "status" Single Nested(&STATUS);
        16 "flags" Single Fixed32;
    }
    /// Something that happened at one moment of a span.
    EVENT {
        1 "timeUnixNano" Single Fixed64;
        2 "name" Single String;
        3 "attributes" Repeated Nested(&KEY_VALUE);
        4 "droppedAttributesCount" Single Uint32;
    }
    /// A span's reference to another, which may be in another trace.
    LINK {
        1 "traceId" Single Id(16);
        2 "spanId" Single Id(8);
        3 "traceState" Single String;
        4 "attributes" Repeated Nested(&KEY_VALUE);
        5 "droppedAttributesCount" Single Uint32;
        6 "flags" Single Fixed32;
    }
    /// How a span's work ended.
    STATUS {
        2 "message" Single String;
        3 "code" Single Enum(STATUS_CODES);
    }
    /// What telemetry came from, such as a service on a host.
    RESOURCE {
        1 "attributes" Repeated Nested(&KEY_VALUE);
        2 "droppedAttributesCount" Single Uint32;
        3 "entityRefs" Repeated Nested(&ENTITY_REF);
    }
    /// Says which of a resource's attributes describe one entity.
    ENTITY_REF {
        1 "schemaUrl" Single String;
        2 "type" Single String;
        3 "idKeys" Repeated String;
        4 "descriptionKeys" Repeated String;
    }
    /// `InstrumentationScope`: the library that made the telemetry.
    SCOPE {
        1 "name" Single String;
        2 "version" Single String;
        3 "attributes" Repeated Nested(&KEY_VALUE);
        4 "droppedAttributesCount" Single Uint32;
    }
    /// One attribute.
    KEY_VALUE {
        1 "key" Single String;
        2 "value" Single Nested(&ANY_VALUE);
        3 "keyStrindex" Single Int32;
    }
    /// The value of an attribute, or the body of a log record.
    ANY_VALUE {
        1 "stringValue" OneOf String;
        2 "boolValue" OneOf Bool;
        3 "intValue" OneOf Int64;
        4 "doubleValue" OneOf Double;
        5 "arrayValue" OneOf Nested(&ARRAY_VALUE);
        6 "kvlistValue" OneOf Nested(&KEY_VALUE_LIST);
        7 "bytesValue" OneOf Bytes;
        8 "stringValueStrindex" OneOf Int32;
    }
    /// A value that is a list.
    ARRAY_VALUE {
        1 "values" Repeated Nested(&ANY_VALUE);
    }
    /// A value that is a map.
    KEY_VALUE_LIST {
        1 "values" Repeated Nested(&KEY_VALUE);
    }
    /// `ExportLogsServiceRequest`, the root of a request of logs.
    LOGS_REQUEST {
        1 "resourceLogs" Repeated Nested(&RESOURCE_LOGS);
    }
    /// The log records of one resource, by scope.
    RESOURCE_LOGS {
        1 "resource" Single Nested(&RESOURCE);
        2 "scopeLogs" Repeated Nested(&SCOPE_LOGS);
        3 "schemaUrl" Single String;
    }
    /// The log records of one instrumentation scope.
    SCOPE_LOGS {
        1 "scope" Single Nested(&SCOPE);
        2 "logRecords" Repeated Nested(&LOG_RECORD);
        3 "schemaUrl" Single String;
    }
    /// One entry of a log, or an event.
    LOG_RECORD {
        1 "timeUnixNano" Single Fixed64;
        2 "severityNumber" Single Enum(SEVERITIES);
        3 "severityText" Single String;
        5 "body" Single Nested(&ANY_VALUE);
        6 "attributes" Repeated Nested(&KEY_VALUE);
        7 "droppedAttributesCount" Single Uint32;
        8 "flags" Single Fixed32;
        9 "traceId" Single Id(16);
        10 "spanId" Single Id(8);
        11 "observedTimeUnixNano" Single Fixed64;
        12 "eventName" Single String;
    }
    /// `ExportMetricsServiceRequest`, the root of a request of metrics.
    METRICS_REQUEST {
        1 "resourceMetrics" Repeated Nested(&RESOURCE_METRICS);
    }
    /// The metrics of one resource, by scope.
    RESOURCE_METRICS {
        1 "resource" Single Nested(&RESOURCE);
        2 "scopeMetrics" Repeated Nested(&SCOPE_METRICS);
        3 "schemaUrl" Single String;
    }
    /// The metrics of one instrumentation scope.
    SCOPE_METRICS {
        1 "scope" Single Nested(&SCOPE);
        2 "metrics" Repeated Nested(&METRIC);
        3 "schemaUrl" Single String;
    }
    /// A name and a unit, with one of five kinds of data.
    METRIC {
        1 "name" Single String;
        2 "description" Single String;
        3 "unit" Single String;
        5 "gauge" OneOf Nested(&GAUGE);
        7 "sum" OneOf Nested(&SUM);
        9 "histogram" OneOf Nested(&HISTOGRAM);
        10 "exponentialHistogram" OneOf Nested(&EXPONENTIAL_HISTOGRAM);
        11 "summary" OneOf Nested(&SUMMARY);
        12 "metadata" Repeated Nested(&KEY_VALUE);
    }
    /// The data of a metric whose points are levels.
    GAUGE {
        1 "dataPoints" Repeated Nested(&NUMBER_POINT);
    }
    /// The data of a metric whose points are totals or changes.
    SUM {
        1 "dataPoints" Repeated Nested(&NUMBER_POINT);
        2 "aggregationTemporality" Single Enum(TEMPORALITIES);
        3 "isMonotonic" Single Bool;
    }
    /// The data of a metric whose buckets have stated bounds.
    HISTOGRAM {
        1 "dataPoints" Repeated Nested(&HISTOGRAM_POINT);
        2 "aggregationTemporality" Single Enum(TEMPORALITIES);
    }
    /// The data of a metric whose buckets follow from a scale.
    EXPONENTIAL_HISTOGRAM {
        1 "dataPoints" Repeated Nested(&EXPONENTIAL_POINT);
        2 "aggregationTemporality" Single Enum(TEMPORALITIES);
    }
    /// The data of a metric whose points are quantiles.
    SUMMARY {
        1 "dataPoints" Repeated Nested(&SUMMARY_POINT);
    }
    /// `NumberDataPoint`: a point of a gauge or a sum.
    NUMBER_POINT {
        2 "startTimeUnixNano" Single Fixed64;
        3 "timeUnixNano" Single Fixed64;
        4 "asDouble" OneOf Double;
        5 "exemplars" Repeated Nested(&EXEMPLAR);
        6 "asInt" OneOf Sfixed64;
        7 "attributes" Repeated Nested(&KEY_VALUE);
        8 "flags" Single Uint32;
    }
    /// `HistogramDataPoint`, which has one more count than bounds.
    HISTOGRAM_POINT {
        2 "startTimeUnixNano" Single Fixed64;
        3 "timeUnixNano" Single Fixed64;
        4 "count" Single Fixed64;
        5 "sum" Optional Double;
        6 "bucketCounts" Repeated Fixed64;
        7 "explicitBounds" Repeated Double;
        8 "exemplars" Repeated Nested(&EXEMPLAR);
        9 "attributes" Repeated Nested(&KEY_VALUE);
        10 "flags" Single Uint32;
        11 "min" Optional Double;
        12 "max" Optional Double;
    }
    /// `ExponentialHistogramDataPoint`.
    EXPONENTIAL_POINT {
        1 "attributes" Repeated Nested(&KEY_VALUE);
        2 "startTimeUnixNano" Single Fixed64;
        3 "timeUnixNano" Single Fixed64;
        4 "count" Single Fixed64;
        5 "sum" Optional Double;
        6 "scale" Single Sint32;
        7 "zeroCount" Single Fixed64;
        8 "positive" Single Nested(&BUCKETS);
        9 "negative" Single Nested(&BUCKETS);
        10 "flags" Single Uint32;
        11 "exemplars" Repeated Nested(&EXEMPLAR);
        12 "min" Optional Double;
        13 "max" Optional Double;
        14 "zeroThreshold" Single Double;
    }
    /// The counts on one side of zero in an exponential point.
    BUCKETS {
        1 "offset" Single Sint32;
        2 "bucketCounts" Repeated Uint64;
    }
    /// `SummaryDataPoint`: a count, a sum and quantiles.
    SUMMARY_POINT {
        2 "startTimeUnixNano" Single Fixed64;
        3 "timeUnixNano" Single Fixed64;
        4 "count" Single Fixed64;
        5 "sum" Single Double;
        6 "quantileValues" Repeated Nested(&QUANTILE);
        7 "attributes" Repeated Nested(&KEY_VALUE);
        8 "flags" Single Uint32;
    }
    /// `ValueAtQuantile`: one quantile of a summary's point.
    QUANTILE {
        1 "quantile" Single Double;
        2 "value" Single Double;
    }
    /// One measurement behind a point, with the span that it was made in.
    EXEMPLAR {
        2 "timeUnixNano" Single Fixed64;
        3 "asDouble" OneOf Double;
        4 "spanId" Single Id(8);
        5 "traceId" Single Id(16);
        6 "asInt" OneOf Sfixed64;
        7 "filteredAttributes" Repeated Nested(&KEY_VALUE);
    }
}
