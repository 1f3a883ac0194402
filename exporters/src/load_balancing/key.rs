//! The bytes that are hashed to choose a backend.

use std::io::Write;

use deepspan_core::data::fields::{
    exponential_point, histogram_point, log_record, metric, number_point, resource, resource_group,
    scope, scope_group, span,
};
use deepspan_core::data::{Attributes, Signal, Value, wire};
use serde::Deserialize;

use super::scatter::{ITEM, POINT, RESOURCE, SCOPE, SERIES, Step, deepest};

const SERVICE_NAME: &str = "service.name";
const SPAN_KINDS: [&str; 6] =
    ["Unspecified", "Internal", "Server", "Client", "Producer", "Consumer"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum RoutingKey {
    #[serde(rename = "traceID")]
    TraceId,
    Service,
    Attributes,
    Resource,
    Metric,
    #[serde(rename = "streamID")]
    StreamId,
}

impl RoutingKey {
    pub fn suits(self, signal: Signal) -> bool {
        match self {
            Self::Service | Self::Attributes => true,
            Self::TraceId => signal != Signal::Metrics,
            Self::Resource => signal != Signal::Traces,
            Self::Metric | Self::StreamId => signal == Signal::Metrics,
        }
    }

    /// The level of a request at which this key is known.
    pub fn level(self, signal: Signal) -> usize {
        match self {
            Self::Service | Self::Resource => RESOURCE,
            Self::TraceId | Self::Metric => ITEM,
            Self::Attributes | Self::StreamId => deepest(signal),
        }
    }
}

#[derive(Clone)]
pub(super) struct Routing {
    pub key: Option<RoutingKey>,
    pub attributes: Vec<String>,
}

impl Routing {
    pub fn key_for(&self, signal: Signal) -> RoutingKey {
        let default =
            if signal == Signal::Traces { RoutingKey::TraceId } else { RoutingKey::Service };
        self.key.unwrap_or(default)
    }

    /// Appends the key of the message that `path` leads to.
    pub fn write(&self, signal: Signal, path: &[Step<'_>], out: &mut Vec<u8>) {
        let resource = || {
            Attributes::new(
                wire::bytes_field(path[RESOURCE].1, resource_group::RESOURCE),
                resource::ATTRIBUTES,
            )
        };
        let scope = || wire::bytes_field(path[SCOPE].1, scope_group::SCOPE);
        let metric_name = || wire::bytes_field(path[ITEM].1, metric::NAME);
        match (self.key_for(signal), signal) {
            (RoutingKey::TraceId, Signal::Traces) => {
                out.extend(wire::bytes_field(path[ITEM].1, span::TRACE_ID))
            }
            (RoutingKey::TraceId, _) => match wire::bytes_field(path[ITEM].1, log_record::TRACE_ID)
            {
                id if id.iter().all(|byte| *byte == 0) => {
                    out.extend(fastrand::u32(..).to_le_bytes())
                }
                id => out.extend(id),
            },
            (RoutingKey::Service, Signal::Traces) => {
                write_pair(SERVICE_NAME, resource().get(SERVICE_NAME), out);
            }
            (RoutingKey::Service, _) => {
                let name = resource().get(SERVICE_NAME).and_then(|name| name.as_str());
                out.extend(name.unwrap_or_default().as_bytes());
            }
            (RoutingKey::Resource, _) => write_sorted(resource(), out),
            (RoutingKey::Metric, _) => out.extend(metric_name()),
            (RoutingKey::StreamId, _) => {
                write_sorted(resource(), out);
                out.extend(wire::bytes_field(scope(), scope::NAME).iter().chain(metric_name()));
                write_sorted(point_attributes(path), out);
            }
            (RoutingKey::Attributes, _) => {
                for name in &self.attributes {
                    let value = (resource().get(name))
                        .or_else(|| Attributes::new(scope(), scope::ATTRIBUTES).get(name))
                        .or_else(|| item_value(signal, path, name));
                    write_pair(name, value, out);
                }
            }
        }
    }
}

fn item_value<'a>(signal: Signal, path: &[Step<'a>], name: &str) -> Option<Value<'a>> {
    let item = path[ITEM].1;
    let text = |number| str::from_utf8(wire::bytes_field(item, number)).ok().map(Value::from);
    match (signal, name) {
        (Signal::Traces, "span.name") => text(span::NAME),
        (Signal::Traces, "span.kind") => SPAN_KINDS
            .get(wire::number_field(item, span::KIND) as usize)
            .map(|kind| Value::from(*kind)),
        (Signal::Traces, _) => Attributes::new(item, span::ATTRIBUTES).get(name),
        (Signal::Logs, "log.severity") => text(log_record::SEVERITY_TEXT),
        (Signal::Logs, "log.body") => Some(Value::parse(wire::bytes_field(item, log_record::BODY))),
        (Signal::Logs, _) => Attributes::new(item, log_record::ATTRIBUTES).get(name),
        (Signal::Metrics, _) => point_attributes(path).get(name),
    }
}

fn point_attributes<'a>(path: &[Step<'a>]) -> Attributes<'a> {
    let number = match path[SERIES].0 {
        metric::HISTOGRAM => histogram_point::ATTRIBUTES,
        metric::EXPONENTIAL_HISTOGRAM => exponential_point::ATTRIBUTES,
        _ => number_point::ATTRIBUTES,
    };
    Attributes::new(path[POINT].1, number)
}

/// `name=value|`, as the Collector writes it.
fn write_pair(name: &str, value: Option<Value<'_>>, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    let _ = match value {
        Some(value) => write!(out, "{name}={value}|"),
        None => write!(out, "{name}=|"),
    };
}

fn write_sorted(attributes: Attributes<'_>, out: &mut Vec<u8>) {
    let mut pairs: Vec<_> = attributes.collect();
    pairs.sort_by_key(|(name, _)| *name);
    for (name, value) in pairs {
        write_pair(&String::from_utf8_lossy(name), Some(value), out);
    }
}
