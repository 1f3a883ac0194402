//! Metrics and logs requests: validated bytes and a count.

use bytes::Bytes;
use prost::Message;

use super::fields::{metric, metric_data, request, resource_group, scope_group};
use super::proto::collector::logs::v1::ExportLogsServiceRequest;
use super::proto::collector::metrics::v1::ExportMetricsServiceRequest;
use super::wire::{self, Wire, WireError};
use super::{schema, validate};

macro_rules! envelope {
    ($(#[$doc:meta])* $name:ident, $request:ty, $schema:expr, $count:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default)]
        pub struct $name {
            bytes: Bytes,
            items: usize,
        }

        impl $name {
            /// Validates a request and counts its items.
            pub fn parse(bytes: Bytes) -> Result<Self, WireError> {
                validate::message(&bytes, &$schema, 0)?;
                Ok(Self { items: records(&bytes).map($count).sum(), bytes })
            }

            /// Encodes structs. Fails if an id has the wrong length or values nest too deeply.
            pub fn encode(request: &$request) -> Result<Self, WireError> {
                Self::parse(request.encode_to_vec().into())
            }

            /// Decodes to structs, which loses unknown fields.
            pub fn decode(&self) -> $request {
                validate::decode(&self.bytes, &$schema)
            }

            /// Joins requests end to end.
            pub fn concat<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
                let mut bytes = Vec::with_capacity(parts.clone().map(|part| part.bytes.len()).sum());
                parts.clone().for_each(|part| bytes.extend_from_slice(&part.bytes));
                Self { bytes: bytes.into(), items: parts.map(Self::len).sum() }
            }

            /// The request as protobuf.
            pub fn bytes(&self) -> &Bytes {
                &self.bytes
            }

            /// The number of data points or log records.
            pub fn len(&self) -> usize {
                self.items
            }

            /// True if it has no items, though it may have resources and scopes.
            pub fn is_empty(&self) -> bool {
                self.items == 0
            }
        }
    };
}

envelope!(
    /// A valid `ExportMetricsServiceRequest`. Its length counts data points.
    Metrics, ExportMetricsServiceRequest, schema::METRICS_REQUEST, count_points
);
envelope!(
    /// A valid `ExportLogsServiceRequest`. Its length counts log records.
    Logs, ExportLogsServiceRequest, schema::LOGS_REQUEST, |_| 1
);

/// The fields of `Metric` that hold its data: gauge, sum, histogram, exponential histogram, summary.
pub(super) const METRIC_DATA_FIELDS: &[u32] = &[
    metric::GAUGE,
    metric::SUM,
    metric::HISTOGRAM,
    metric::EXPONENTIAL_HISTOGRAM,
    metric::SUMMARY,
];

/// The spans, metrics or log records of a request. All three nest under the same field numbers.
fn records(request: &[u8]) -> impl Iterator<Item = &[u8]> {
    wire::repeated(request, request::RESOURCES)
        .flat_map(|resource| wire::repeated(resource, resource_group::SCOPES))
        .flat_map(|scope| wire::repeated(scope, scope_group::RECORDS))
}

/// The kinds of data are a oneof: copies of one kind merge, and another kind replaces them.
fn count_points(metric: &[u8]) -> usize {
    let (mut kind, mut points) = (0, 0);
    for field in wire::fields(metric).filter(|field| METRIC_DATA_FIELDS.contains(&field.number)) {
        if std::mem::replace(&mut kind, field.number) != field.number {
            points = 0;
        }
        if let Wire::Bytes(data) = field.value {
            points += wire::repeated(data, metric_data::DATA_POINTS).count();
        }
    }
    points
}
