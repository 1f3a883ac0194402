//! Readings and events as OTLP.

use std::collections::BTreeMap;

use deepspan_bpf::fabric::{Counter, Direction, Series};
use deepspan_core::data::attributes::put;
use deepspan_core::data::fields::{
    log_record, metric, number_point, request, resource, resource_group, scope, scope_group, sum,
};
use deepspan_core::data::wire::Put;
use deepspan_core::data::{Logs, Metrics, Value};
use deepspan_core::host;

use super::events::{Event, LOSSLESS_DISCARD, Link};

const SCOPE: &str = "deepspan/fabric";
const CUMULATIVE: u64 = 2;

/// None if there is nothing to send.
pub(super) fn metrics(links: &[(&str, &Link)]) -> Option<Metrics> {
    let mut points: BTreeMap<Counter, Vec<u8>> = BTreeMap::new();
    for (interface, link) in links {
        for (series, total) in &link.totals {
            points.entry(series.counter).or_default().put_message(sum::DATA_POINTS, |point| {
                point.put_fixed64_field(number_point::START_TIME_UNIX_NANO, total.start_wall_ns);
                point.put_fixed64_field(
                    number_point::TIME_UNIX_NANO,
                    link.read_at.map_or(0, |now| now.wall_ns),
                );
                if series.counter == Counter::PauseMicroseconds {
                    point.put_fixed64_field(
                        number_point::AS_DOUBLE,
                        (total.value as f64 / 1e6).to_bits(),
                    );
                } else {
                    point.put_fixed64_field(number_point::AS_INT, total.value.min(i64::MAX as u64));
                }
                put_labels(point, number_point::ATTRIBUTES, interface, *series);
            });
        }
    }
    let request = request(&points, |(counter, points), metric| {
        let (description, unit) = describe(*counter);
        metric.put_bytes_field(metric::NAME, counter.name().as_bytes());
        metric.put_bytes_field(metric::DESCRIPTION, description.as_bytes());
        metric.put_bytes_field(metric::UNIT, unit.as_bytes());
        metric.put_message(metric::SUM, |sum| {
            sum.extend_from_slice(points);
            sum.put_varint_field(sum::AGGREGATION_TEMPORALITY, CUMULATIVE);
            sum.put_varint_field(sum::IS_MONOTONIC, true.into());
        });
    });
    Metrics::parse(request.into()).ok().filter(|metrics| !metrics.is_empty())
}

pub(super) fn logs(events: &[Event]) -> Option<Logs> {
    let request = request(events, |event, record| {
        let (number, text) =
            if event.name == LOSSLESS_DISCARD { (17, "ERROR") } else { (13, "WARN") };
        record.put_fixed64_field(log_record::TIME_UNIX_NANO, event.wall_ns);
        record.put_varint_field(log_record::SEVERITY_NUMBER, number);
        record.put_bytes_field(log_record::SEVERITY_TEXT, text.as_bytes());
        record
            .put_message(log_record::BODY, |body| Value::from(event.message.as_str()).encode(body));
        put_labels(record, log_record::ATTRIBUTES, &event.interface, event.series);
        match event.series.counter {
            Counter::PauseMicroseconds => {
                put(
                    record,
                    log_record::ATTRIBUTES,
                    "fabric.pause.duration_ns",
                    event.growth.saturating_mul(1000),
                );
            }
            counter => put(record, log_record::ATTRIBUTES, counter.name(), event.growth),
        }
        record.put_fixed64_field(log_record::OBSERVED_TIME_UNIX_NANO, event.wall_ns);
        record.put_bytes_field(log_record::EVENT_NAME, event.name.as_bytes());
    });
    Logs::parse(request.into()).ok().filter(|logs| !logs.is_empty())
}

/// Metrics and logs nest under the same field numbers.
fn request<T>(items: impl IntoIterator<Item = T>, write: impl Fn(T, &mut Vec<u8>)) -> Vec<u8> {
    let mut request = Vec::new();
    request.put_message(request::RESOURCES, |out| {
        out.put_message(resource_group::RESOURCE, |resource| {
            put(resource, resource::ATTRIBUTES, "service.name", "deepspan");
            put(resource, resource::ATTRIBUTES, "host.name", host::name());
            put(resource, resource::ATTRIBUTES, "service.instance.id", host::name());
        });
        out.put_message(resource_group::SCOPES, |out| {
            out.put_message(scope_group::SCOPE, |scope| {
                scope.put_bytes_field(scope::NAME, SCOPE.as_bytes())
            });
            items
                .into_iter()
                .for_each(|item| out.put_message(scope_group::RECORDS, |out| write(item, out)));
        });
    });
    request
}

fn put_labels(out: &mut Vec<u8>, field: u32, interface: &str, series: Series) {
    let direction = if series.direction == Direction::Receive { "receive" } else { "transmit" };
    put(out, field, "network.interface.name", interface);
    put(out, field, "network.io.direction", direction);
    if let Some(priority) = series.priority {
        put(out, field, "fabric.priority", priority);
    }
}

fn describe(counter: Counter) -> (&'static str, &'static str) {
    match counter {
        Counter::PauseFrames => ("Pause frames.", "{frame}"),
        Counter::PauseMicroseconds => ("Time spent paused.", "s"),
        Counter::PauseStorms => ("Pause storms that the card detected.", "{storm}"),
        Counter::Discards => ("Packets discarded for lack of buffers.", "{packet}"),
        Counter::EcnMarks => ("Packets marked as having met congestion.", "{packet}"),
        Counter::CongestionNotifications => ("RoCE congestion notification packets.", "{packet}"),
        Counter::RdmaRetransmits => ("Times that RDMA sent again after a loss.", "{retransmit}"),
        Counter::RdmaOutOfSequence => ("RDMA packets that arrived out of sequence.", "{packet}"),
    }
}
