//! Checking our readers of OTLP against prost.

use bytes::Bytes;
use prost::Message;

use crate::data::proto::collector::logs::v1::ExportLogsServiceRequest;
use crate::data::proto::collector::metrics::v1::ExportMetricsServiceRequest;
use crate::data::proto::collector::trace::v1::ExportTraceServiceRequest;
use crate::data::proto::common::v1::KeyValue;
use crate::data::proto::metrics::v1::metric;
use crate::data::{Attributes, Payload, Signal, SpanId, Spans, TraceId, WireError, json, proto};

/// What prost reads, written again, with its count of items.
pub fn through_prost(signal: Signal, bytes: &[u8]) -> Result<(Vec<u8>, usize), prost::DecodeError> {
    Ok(match signal {
        Signal::Traces => {
            let request = ExportTraceServiceRequest::decode(bytes)?;
            let scopes = request.resource_spans.iter().flat_map(|resource| &resource.scope_spans);
            (request.encode_to_vec(), scopes.map(|scope| scope.spans.len()).sum())
        }
        Signal::Logs => {
            let request = ExportLogsServiceRequest::decode(bytes)?;
            let scopes = request.resource_logs.iter().flat_map(|resource| &resource.scope_logs);
            (request.encode_to_vec(), scopes.map(|scope| scope.log_records.len()).sum())
        }
        Signal::Metrics => {
            let request = ExportMetricsServiceRequest::decode(bytes)?;
            let scopes = request.resource_metrics.iter().flat_map(|each| &each.scope_metrics);
            let data = scopes.flat_map(|scope| &scope.metrics).flat_map(|metric| &metric.data);
            let points = data.map(|data| match data {
                metric::Data::Gauge(data) => data.data_points.len(),
                metric::Data::Sum(data) => data.data_points.len(),
                metric::Data::Histogram(data) => data.data_points.len(),
                metric::Data::ExponentialHistogram(data) => data.data_points.len(),
                metric::Data::Summary(data) => data.data_points.len(),
            });
            (request.encode_to_vec(), points.sum())
        }
    })
}

/// The request as OTLP/JSON.
pub fn as_json(payload: &Payload) -> Vec<u8> {
    let mut text = Vec::new();
    json::encode(payload, &mut text);
    text
}

/// Parses `bytes`, and panics unless prost takes or refuses them too.
pub fn parse_beside_prost(signal: Signal, bytes: Bytes) -> Option<Payload> {
    let ours = Payload::parse(signal, bytes.clone());
    match (&ours, through_prost(signal, &bytes)) {
        (Ok(payload), Ok((_, items))) => assert_eq!(payload.items(), items),
        (Ok(_), Err(error)) => assert!(error.to_string().contains("UTF-8"), "{error}"),
        // Prost takes ids of any length and four more levels, and skips the groups of proto2.
        (Err(error), Ok(_)) => assert!(
            matches!(error, WireError::WrongLength(id) if id.ends_with("Id"))
                || matches!(error, WireError::BadTag | WireError::TooDeep),
            "{error}"
        ),
        (Err(_), Err(_)) => {}
    }
    let payload = ours.ok()?;
    assert_eq!(json::decode(signal, &as_json(&payload)).unwrap().items(), payload.items());
    Some(payload)
}

fn assert_attributes(ours: Attributes<'_>, theirs: &[KeyValue]) {
    assert_eq!(ours.clone().count(), theirs.len());
    for ((key, value), pair) in ours.clone().zip(theirs) {
        let mut encoded = Vec::new();
        value.encode(&mut encoded);
        let decoded = proto::common::v1::AnyValue::decode(&encoded[..]).unwrap();
        assert_eq!(key, pair.key.as_bytes());
        assert_eq!(decoded.encode_to_vec(), pair.value.clone().unwrap_or_default().encode_to_vec());
        let first = ours.clone().find(|(name, _)| *name == key).map(|(_, value)| value.to_string());
        assert_eq!(ours.get(&pair.key).map(|found| found.to_string()), first);
    }
}

/// Panics unless each indexed span reads the same as prost's struct of it.
pub fn assert_index_matches_prost(spans: &Spans) {
    let mut indexed = spans.iter();
    for resource in ExportTraceServiceRequest::decode(&spans.bytes()[..]).unwrap().resource_spans {
        let resource_attributes = resource.resource.unwrap_or_default().attributes;
        for scope in resource.scope_spans {
            let scope_name = scope.scope.unwrap_or_default().name;
            for span in scope.spans {
                let ours = indexed.next().unwrap();
                assert_eq!(Some(ours.trace_id), TraceId::from_slice(&span.trace_id));
                assert_eq!(Some(ours.span_id), SpanId::from_slice(&span.span_id));
                assert_eq!(Some(ours.parent_span_id), SpanId::from_slice(&span.parent_span_id));
                assert_eq!(ours.start_ns, span.start_time_unix_nano);
                assert_eq!(ours.end_ns, span.end_time_unix_nano);
                assert_eq!(
                    (ours.kind, ours.flags()),
                    (span.kind.try_into().unwrap_or(0), span.flags)
                );
                let code = span.status.as_ref().map(|status| status.code);
                assert_eq!(
                    ours.status as i32,
                    code.filter(|code| (1..=2).contains(code)).unwrap_or(0)
                );
                assert_eq!(ours.name(), span.name.as_bytes());
                assert_eq!(ours.trace_state(), span.trace_state.as_bytes());
                assert_eq!(ours.events().count(), span.events.len());
                let link_ids = span.links.iter().map(|link| SpanId::from_slice(&link.span_id));
                assert!(ours.links().map(|link| Some(link.span_id)).eq(link_ids));
                assert_eq!(ours.scope.name(), scope_name.as_bytes());
                assert_attributes(ours.attributes(), &span.attributes);
                assert_attributes(ours.resource().attributes(), &resource_attributes);
            }
        }
    }
    assert!(indexed.next().is_none());
}
