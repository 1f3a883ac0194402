//! The field numbers of OTLP, with a module for each message, such as [`span`].
//!
//! Code that serves every signal uses the numbers that they share: [`request`], [`resource_group`],
//! [`scope_group`], [`metric_data`], [`point`], [`response`] and [`partial_success`].

/// Declares a module for each message, and a test of its numbers against the generated struct.
macro_rules! messages {
    ($($module:ident: $($path:ident)::+ { $($field:ident = $number:literal;)* })*) => {
        $(
            #[doc = concat!("The fields of `", stringify!($($path)::+), "`.")]
            pub mod $module {$(
                #[doc = concat!("Field ", $number, " on the wire.")]
                pub const $field: u32 = $number;
            )*}
        )*

        #[test]
        fn numbers_agree_with_prost() {$(
            tests::assert_named::<super::proto::$($path)::+>(&[
                $((stringify!($field), $module::$field)),*
            ]);
        )*}
    };
}

messages! {
    traces_request: collector::trace::v1::ExportTraceServiceRequest {
        RESOURCE_SPANS = 1;
    }
    resource_spans: trace::v1::ResourceSpans {
        RESOURCE = 1;
        SCOPE_SPANS = 2;
        SCHEMA_URL = 3;
    }
    scope_spans: trace::v1::ScopeSpans {
        SCOPE = 1;
        SPANS = 2;
        SCHEMA_URL = 3;
    }
    span: trace::v1::Span {
        TRACE_ID = 1;
        SPAN_ID = 2;
        TRACE_STATE = 3;
        PARENT_SPAN_ID = 4;
        NAME = 5;
        KIND = 6;
        START_TIME_UNIX_NANO = 7;
        END_TIME_UNIX_NANO = 8;
        ATTRIBUTES = 9;
        DROPPED_ATTRIBUTES_COUNT = 10;
        EVENTS = 11;
        DROPPED_EVENTS_COUNT = 12;
        LINKS = 13;
        DROPPED_LINKS_COUNT = 14;
        STATUS = 15;
        FLAGS = 16;
    }
    event: trace::v1::span::Event {
        TIME_UNIX_NANO = 1;
        NAME = 2;
        ATTRIBUTES = 3;
        DROPPED_ATTRIBUTES_COUNT = 4;
    }
    link: trace::v1::span::Link {
        TRACE_ID = 1;
        SPAN_ID = 2;
        TRACE_STATE = 3;
        ATTRIBUTES = 4;
        DROPPED_ATTRIBUTES_COUNT = 5;
        FLAGS = 6;
    }
    status: trace::v1::Status {
        MESSAGE = 2;
        CODE = 3;
    }
    resource: resource::v1::Resource {
        ATTRIBUTES = 1;
        DROPPED_ATTRIBUTES_COUNT = 2;
        ENTITY_REFS = 3;
    }
    entity_ref: common::v1::EntityRef {
        SCHEMA_URL = 1;
        TYPE = 2;
        ID_KEYS = 3;
        DESCRIPTION_KEYS = 4;
    }
    scope: common::v1::InstrumentationScope {
        NAME = 1;
        VERSION = 2;
        ATTRIBUTES = 3;
        DROPPED_ATTRIBUTES_COUNT = 4;
    }
    key_value: common::v1::KeyValue {
        KEY = 1;
        VALUE = 2;
        KEY_STRINDEX = 3;
    }
    any_value: common::v1::AnyValue {
        STRING_VALUE = 1;
        BOOL_VALUE = 2;
        INT_VALUE = 3;
        DOUBLE_VALUE = 4;
        ARRAY_VALUE = 5;
        KVLIST_VALUE = 6;
        BYTES_VALUE = 7;
        STRING_VALUE_STRINDEX = 8;
    }
    array_value: common::v1::ArrayValue {
        VALUES = 1;
    }
    key_value_list: common::v1::KeyValueList {
        VALUES = 1;
    }
    logs_request: collector::logs::v1::ExportLogsServiceRequest {
        RESOURCE_LOGS = 1;
    }
    resource_logs: logs::v1::ResourceLogs {
        RESOURCE = 1;
        SCOPE_LOGS = 2;
        SCHEMA_URL = 3;
    }
    scope_logs: logs::v1::ScopeLogs {
        SCOPE = 1;
        LOG_RECORDS = 2;
        SCHEMA_URL = 3;
    }
    log_record: logs::v1::LogRecord {
        TIME_UNIX_NANO = 1;
        SEVERITY_NUMBER = 2;
        SEVERITY_TEXT = 3;
        BODY = 5;
        ATTRIBUTES = 6;
        DROPPED_ATTRIBUTES_COUNT = 7;
        FLAGS = 8;
        TRACE_ID = 9;
        SPAN_ID = 10;
        OBSERVED_TIME_UNIX_NANO = 11;
        EVENT_NAME = 12;
    }
    metrics_request: collector::metrics::v1::ExportMetricsServiceRequest {
        RESOURCE_METRICS = 1;
    }
    resource_metrics: metrics::v1::ResourceMetrics {
        RESOURCE = 1;
        SCOPE_METRICS = 2;
        SCHEMA_URL = 3;
    }
    scope_metrics: metrics::v1::ScopeMetrics {
        SCOPE = 1;
        METRICS = 2;
        SCHEMA_URL = 3;
    }
    metric: metrics::v1::Metric {
        NAME = 1;
        DESCRIPTION = 2;
        UNIT = 3;
        GAUGE = 5;
        SUM = 7;
        HISTOGRAM = 9;
        EXPONENTIAL_HISTOGRAM = 10;
        SUMMARY = 11;
        METADATA = 12;
    }
    gauge: metrics::v1::Gauge {
        DATA_POINTS = 1;
    }
    sum: metrics::v1::Sum {
        DATA_POINTS = 1;
        AGGREGATION_TEMPORALITY = 2;
        IS_MONOTONIC = 3;
    }
    histogram: metrics::v1::Histogram {
        DATA_POINTS = 1;
        AGGREGATION_TEMPORALITY = 2;
    }
    exponential_histogram: metrics::v1::ExponentialHistogram {
        DATA_POINTS = 1;
        AGGREGATION_TEMPORALITY = 2;
    }
    summary: metrics::v1::Summary {
        DATA_POINTS = 1;
    }
    number_point: metrics::v1::NumberDataPoint {
        START_TIME_UNIX_NANO = 2;
        TIME_UNIX_NANO = 3;
        AS_DOUBLE = 4;
        EXEMPLARS = 5;
        AS_INT = 6;
        ATTRIBUTES = 7;
        FLAGS = 8;
    }
    histogram_point: metrics::v1::HistogramDataPoint {
        START_TIME_UNIX_NANO = 2;
        TIME_UNIX_NANO = 3;
        COUNT = 4;
        SUM = 5;
        BUCKET_COUNTS = 6;
        EXPLICIT_BOUNDS = 7;
        EXEMPLARS = 8;
        ATTRIBUTES = 9;
        FLAGS = 10;
        MIN = 11;
        MAX = 12;
    }
    exponential_point: metrics::v1::ExponentialHistogramDataPoint {
        ATTRIBUTES = 1;
        START_TIME_UNIX_NANO = 2;
        TIME_UNIX_NANO = 3;
        COUNT = 4;
        SUM = 5;
        SCALE = 6;
        ZERO_COUNT = 7;
        POSITIVE = 8;
        NEGATIVE = 9;
        FLAGS = 10;
        EXEMPLARS = 11;
        MIN = 12;
        MAX = 13;
        ZERO_THRESHOLD = 14;
    }
    buckets: metrics::v1::exponential_histogram_data_point::Buckets {
        OFFSET = 1;
        BUCKET_COUNTS = 2;
    }
    summary_point: metrics::v1::SummaryDataPoint {
        START_TIME_UNIX_NANO = 2;
        TIME_UNIX_NANO = 3;
        COUNT = 4;
        SUM = 5;
        QUANTILE_VALUES = 6;
        ATTRIBUTES = 7;
        FLAGS = 8;
    }
    quantile: metrics::v1::summary_data_point::ValueAtQuantile {
        QUANTILE = 1;
        VALUE = 2;
    }
    exemplar: metrics::v1::Exemplar {
        TIME_UNIX_NANO = 2;
        AS_DOUBLE = 3;
        SPAN_ID = 4;
        TRACE_ID = 5;
        AS_INT = 6;
        FILTERED_ATTRIBUTES = 7;
    }
    traces_response: collector::trace::v1::ExportTraceServiceResponse {
        PARTIAL_SUCCESS = 1;
    }
    traces_partial_success: collector::trace::v1::ExportTracePartialSuccess {
        REJECTED_SPANS = 1;
        ERROR_MESSAGE = 2;
    }
    logs_response: collector::logs::v1::ExportLogsServiceResponse {
        PARTIAL_SUCCESS = 1;
    }
    logs_partial_success: collector::logs::v1::ExportLogsPartialSuccess {
        REJECTED_LOG_RECORDS = 1;
        ERROR_MESSAGE = 2;
    }
    metrics_response: collector::metrics::v1::ExportMetricsServiceResponse {
        PARTIAL_SUCCESS = 1;
    }
    metrics_partial_success: collector::metrics::v1::ExportMetricsPartialSuccess {
        REJECTED_DATA_POINTS = 1;
        ERROR_MESSAGE = 2;
    }
}

/// The number that all of `numbers` have. If they differ, the build fails.
pub(super) const fn same(numbers: &[u32]) -> u32 {
    let mut index = 1;
    while index < numbers.len() {
        assert!(numbers[index] == numbers[0]);
        index += 1;
    }
    numbers[0]
}

/// An export request of any signal.
pub mod request {
    use super::*;

    /// One [`resource_group`](super::resource_group) for each resource.
    pub const RESOURCES: u32 = same(&[
        traces_request::RESOURCE_SPANS,
        metrics_request::RESOURCE_METRICS,
        logs_request::RESOURCE_LOGS,
    ]);
}

/// `ResourceSpans`, `ResourceMetrics` or `ResourceLogs`.
pub mod resource_group {
    use super::*;

    /// The [`resource`](super::resource) that all its records share.
    pub const RESOURCE: u32 =
        same(&[resource_spans::RESOURCE, resource_metrics::RESOURCE, resource_logs::RESOURCE]);
    /// One [`scope_group`](super::scope_group) for each scope.
    pub const SCOPES: u32 = same(&[
        resource_spans::SCOPE_SPANS,
        resource_metrics::SCOPE_METRICS,
        resource_logs::SCOPE_LOGS,
    ]);
    /// The schema that the resource's attributes follow.
    pub const SCHEMA_URL: u32 = same(&[
        resource_spans::SCHEMA_URL,
        resource_metrics::SCHEMA_URL,
        resource_logs::SCHEMA_URL,
    ]);
}

/// `ScopeSpans`, `ScopeMetrics` or `ScopeLogs`.
pub mod scope_group {
    use super::*;

    /// The [`scope`](super::scope) that all its records share.
    pub const SCOPE: u32 = same(&[scope_spans::SCOPE, scope_metrics::SCOPE, scope_logs::SCOPE]);
    /// Its spans, metrics or log records.
    pub const RECORDS: u32 =
        same(&[scope_spans::SPANS, scope_metrics::METRICS, scope_logs::LOG_RECORDS]);
    /// The schema that those records follow.
    pub const SCHEMA_URL: u32 =
        same(&[scope_spans::SCHEMA_URL, scope_metrics::SCHEMA_URL, scope_logs::SCHEMA_URL]);
}

/// A metric's gauge, sum, histogram, exponential histogram or summary.
pub mod metric_data {
    use super::*;

    /// Its points, whose message depends on the kind of data.
    pub const DATA_POINTS: u32 = same(&[
        gauge::DATA_POINTS,
        sum::DATA_POINTS,
        histogram::DATA_POINTS,
        exponential_histogram::DATA_POINTS,
        summary::DATA_POINTS,
    ]);
    /// Gauges and summaries have none.
    pub const AGGREGATION_TEMPORALITY: u32 = same(&[
        sum::AGGREGATION_TEMPORALITY,
        histogram::AGGREGATION_TEMPORALITY,
        exponential_histogram::AGGREGATION_TEMPORALITY,
    ]);
}

/// A data point of any kind. Its other fields are numbered by kind.
pub mod point {
    use super::*;

    /// When the period that it covers began.
    pub const START_TIME_UNIX_NANO: u32 = same(&[
        number_point::START_TIME_UNIX_NANO,
        histogram_point::START_TIME_UNIX_NANO,
        exponential_point::START_TIME_UNIX_NANO,
        summary_point::START_TIME_UNIX_NANO,
    ]);
    /// When it was measured.
    pub const TIME_UNIX_NANO: u32 = same(&[
        number_point::TIME_UNIX_NANO,
        histogram_point::TIME_UNIX_NANO,
        exponential_point::TIME_UNIX_NANO,
        summary_point::TIME_UNIX_NANO,
    ]);
    /// Only in the points of histograms and summaries.
    pub const COUNT: u32 =
        same(&[histogram_point::COUNT, exponential_point::COUNT, summary_point::COUNT]);
    /// Only in the points of histograms and summaries.
    pub const SUM: u32 = same(&[histogram_point::SUM, exponential_point::SUM, summary_point::SUM]);
}

/// The answer to an export request of any signal.
pub mod response {
    use super::*;

    /// Absent if all was accepted without a warning.
    pub const PARTIAL_SUCCESS: u32 = same(&[
        traces_response::PARTIAL_SUCCESS,
        metrics_response::PARTIAL_SUCCESS,
        logs_response::PARTIAL_SUCCESS,
    ]);
}

/// What a backend says about a request that it took in part.
pub mod partial_success {
    use super::*;

    /// How many items it did not take.
    pub const REJECTED: u32 = same(&[
        traces_partial_success::REJECTED_SPANS,
        metrics_partial_success::REJECTED_DATA_POINTS,
        logs_partial_success::REJECTED_LOG_RECORDS,
    ]);
    /// Why, or a warning if it took them all.
    pub const ERROR_MESSAGE: u32 = same(&[
        traces_partial_success::ERROR_MESSAGE,
        metrics_partial_success::ERROR_MESSAGE,
        logs_partial_success::ERROR_MESSAGE,
    ]);
}

/// Whole tags, for the fast paths that match bytes without reading fields.
pub(super) mod tag {
    use super::{any_value, key_value, span};

    const VARINT: u8 = 0;
    const FIXED64: u8 = 1;
    const BYTES: u8 = 2;

    pub const TRACE_ID: u8 = one_byte(span::TRACE_ID, BYTES);
    pub const SPAN_ID: u8 = one_byte(span::SPAN_ID, BYTES);
    pub const PARENT_SPAN_ID: u8 = one_byte(span::PARENT_SPAN_ID, BYTES);
    pub const NAME: u8 = one_byte(span::NAME, BYTES);
    pub const KIND: u8 = one_byte(span::KIND, VARINT);
    pub const START: u8 = one_byte(span::START_TIME_UNIX_NANO, FIXED64);
    pub const END: u8 = one_byte(span::END_TIME_UNIX_NANO, FIXED64);
    pub const SPAN_ATTRIBUTE: u8 = one_byte(span::ATTRIBUTES, BYTES);
    pub const KEY: u8 = one_byte(key_value::KEY, BYTES);
    pub const VALUE: u8 = one_byte(key_value::VALUE, BYTES);
    pub const STRING: u8 = one_byte(any_value::STRING_VALUE, BYTES);
    pub const BOOL: u8 = one_byte(any_value::BOOL_VALUE, VARINT);
    pub const INT: u8 = one_byte(any_value::INT_VALUE, VARINT);
    pub const DOUBLE: u8 = one_byte(any_value::DOUBLE_VALUE, FIXED64);

    const fn one_byte(number: u32, wire_type: u8) -> u8 {
        assert!(number < 16);
        (number as u8) << 3 | wire_type
    }
}

#[cfg(test)]
mod tests {
    use crate::data::wire::Put;

    /// Has prost read each number alone, and sees in `Debug` which of its fields that has set.
    pub fn assert_named<M: prost::Message + Default + std::fmt::Debug>(fields: &[(&str, u32)]) {
        let plain = |name: &str| name.trim().replace("r#", "").replace('_', "").to_lowercase();
        let blank = format!("{:#?}", M::default());
        for &(name, number) in fields {
            // One of these suits each type.
            let mut samples = [const { Vec::<u8>::new() }; 5];
            samples[0].put_varint_field(number, 1);
            samples[1].put_fixed32_field(number, 1);
            samples[2].put_fixed64_field(number, 1);
            samples[3].put_bytes_field(number, b"");
            samples[4].put_bytes_field(number, b"12345678");
            let mut decoded = samples.iter().filter_map(|sample| M::decode(&sample[..]).ok());
            let shown = decoded.find_map(|it| Some(format!("{it:#?}")).filter(|it| *it != blank));
            let shown = shown.unwrap_or_else(|| panic!("no field {number} in {blank}"));
            let same = shown.lines().zip(blank.lines()).take_while(|(a, b)| a == b).count();
            let changed: Vec<_> = shown.lines().skip(same).collect();
            // A member of a oneof is named on the line after its `Some(`.
            let lines = &changed[..1 + usize::from(changed[0].ends_with("Some("))];
            let mut names = lines.iter().filter_map(|line| line.split([':', '(']).next());
            assert!(names.any(|it| plain(it) == plain(name)), "{name} = {number} sets {shown}");
        }
    }
}
