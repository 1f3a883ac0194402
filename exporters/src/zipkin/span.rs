//! An OTLP span as Zipkin's, with the tags by which the `zipkin` receiver turns it back.

use std::collections::BTreeMap;
use std::net::IpAddr;

use deepspan_core::data::fields::{event, key_value_list, link, scope, scope_spans, span};
use deepspan_core::data::wire::{self, Put};
use deepspan_core::data::{Attributes, SpanRef, StatusCode, Value};
use prost::Message;
use serde::{Serialize, Serializer};

/// From 1, as zipkin.proto numbers them, each with OTLP's number.
const KINDS: [(&str, u8); 4] = [("CLIENT", 3), ("SERVER", 2), ("PRODUCER", 4), ("CONSUMER", 5)];
const INTERNAL: u8 = 1;
const SERVICE_NAME_KEYS: [&str; 4] =
    ["service.name", "faas.name", "k8s.deployment.name", "process.executable.name"];

type Tags = BTreeMap<String, String>;

#[derive(Message)]
pub struct ListOfSpans {
    #[prost(message, repeated, tag = "1")]
    pub spans: Vec<Span>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Span {
    #[prost(bytes = "vec", tag = "1")]
    #[serde(serialize_with = "as_hex")]
    trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    #[serde(serialize_with = "as_hex", skip_serializing_if = "Vec::is_empty")]
    parent_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    #[serde(serialize_with = "as_hex")]
    id: Vec<u8>,
    #[prost(uint32, tag = "4")]
    #[serde(serialize_with = "as_kind", skip_serializing_if = "is_zero")]
    kind: u32,
    #[prost(string, tag = "5")]
    #[serde(serialize_with = "as_lower_case")]
    name: String,
    #[prost(fixed64, tag = "6")]
    #[serde(skip_serializing_if = "is_zero")]
    timestamp: u64,
    #[prost(uint64, tag = "7")]
    #[serde(skip_serializing_if = "is_zero")]
    duration: u64,
    #[prost(message, optional, tag = "8")]
    #[serde(skip_serializing_if = "Option::is_none")]
    local_endpoint: Option<Endpoint>,
    #[prost(message, optional, tag = "9")]
    #[serde(skip_serializing_if = "Option::is_none")]
    remote_endpoint: Option<Endpoint>,
    #[prost(message, repeated, tag = "10")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    annotations: Vec<Annotation>,
    #[prost(btree_map = "string, string", tag = "11")]
    tags: Tags,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Endpoint {
    #[prost(string, tag = "1")]
    #[serde(serialize_with = "as_lower_case", skip_serializing_if = "String::is_empty")]
    service_name: String,
    #[prost(bytes = "vec", tag = "2")]
    #[serde(serialize_with = "as_address", skip_serializing_if = "Vec::is_empty")]
    ipv4: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    #[serde(serialize_with = "as_address", skip_serializing_if = "Vec::is_empty")]
    ipv6: Vec<u8>,
    #[prost(uint32, tag = "4")]
    #[serde(skip_serializing_if = "is_zero")]
    port: u32,
}

#[derive(Message, Serialize)]
struct Annotation {
    #[prost(fixed64, tag = "1")]
    timestamp: u64,
    #[prost(string, tag = "2")]
    value: String,
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

fn as_hex<S: Serializer>(id: &[u8], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&hex::encode(id))
}

fn as_kind<S: Serializer>(kind: &u32, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(KINDS[*kind as usize - 1].0)
}

fn as_lower_case<S: Serializer>(name: &str, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&name.to_lowercase())
}

fn as_address<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().serialize(out)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn tags_of(attributes: Attributes<'_>) -> impl Iterator<Item = (String, String)> {
    attributes.map(|(key, value)| (text(key), value.to_string()))
}

/// The attributes in field `number` of an event or a link as JSON, and the count in `dropped`.
fn packed(message: &[u8], number: u32, dropped: u32) -> String {
    let mut map = Vec::new();
    wire::repeated(message, number)
        .for_each(|pair| map.put_bytes_field(key_value_list::VALUES, pair));
    format!("{}|{}", Value::Map(&map), wire::number_field(message, dropped))
}

impl Endpoint {
    /// Takes the address and the port out of `tags`.
    fn take(service_name: String, [address, port]: [&str; 2], tags: &mut Tags) -> Option<Self> {
        let address = tags
            .get(address)
            .and_then(|it| it.parse().ok())
            .inspect(|_| drop(tags.remove(address)));
        let (ipv4, ipv6) = match address {
            Some(IpAddr::V4(address)) => (address.octets().into(), Vec::new()),
            Some(IpAddr::V6(address)) => (Vec::new(), address.octets().into()),
            None if service_name.is_empty() => return None,
            None => Default::default(),
        };
        let port = tags.remove(port).and_then(|port| port.parse::<u16>().ok()).unwrap_or(0).into();
        Some(Self { service_name, ipv4, ipv6, port })
    }
}

impl Span {
    pub fn new(span: SpanRef<'_>, unnamed_service: &str) -> Self {
        let mut tags: Tags = tags_of(span.resource().attributes()).collect();
        let named = SERVICE_NAME_KEYS.iter().find_map(|key| Some((*key, tags.remove(*key)?)));
        let (source, service) = named.unwrap_or((SERVICE_NAME_KEYS[0], unnamed_service.into()));
        let scope = wire::bytes_field(span.scope.header(), scope_spans::SCOPE);
        tags.extend(
            tags_of(Attributes::new(scope, scope::ATTRIBUTES)).chain(tags_of(span.attributes())),
        );
        tags.remove("error");
        if let Some(status) = tags.get("http.response.status_code").cloned() {
            tags.entry("http.status_code".into()).or_insert(status);
        }
        let (code, message) = match span.status {
            StatusCode::Unset => ("", &[][..]),
            StatusCode::Ok => ("STATUS_CODE_OK", span.status_message()),
            StatusCode::Error => ("STATUS_CODE_ERROR", span.status_message()),
        };
        let facts: [(&str, &[u8]); _] = [
            (
                "otlp.service.name.source",
                if source == SERVICE_NAME_KEYS[0] { b"" } else { source.as_bytes() },
            ),
            ("otel.scope.name", span.scope.name()),
            ("otel.scope.version", wire::bytes_field(scope, scope::VERSION)),
            ("w3c.tracestate", span.trace_state()),
            ("span.kind", if span.kind == INTERNAL { b"internal" } else { b"" }),
            ("error", if span.status == StatusCode::Error { b"true" } else { b"" }),
            ("otel.status_code", code.as_bytes()),
            ("otel.status_description", message),
        ];
        tags.extend(
            facts
                .into_iter()
                .filter(|it| !it.1.is_empty())
                .map(|(key, value)| (key.into(), text(value))),
        );
        for (index, link) in wire::repeated(span.bytes, span::LINKS).enumerate() {
            let [trace, id, state] = [link::TRACE_ID, link::SPAN_ID, link::TRACE_STATE]
                .map(|field| wire::bytes_field(link, field));
            tags.insert(
                format!("otlp.link.{index}"),
                format!(
                    "{}|{}|{}|{}",
                    hex::encode(trace),
                    hex::encode(id),
                    text(state),
                    packed(link, link::ATTRIBUTES, link::DROPPED_ATTRIBUTES_COUNT)
                ),
            );
        }
        let annotation = |event: &[u8]| {
            let (name, rest) = (
                text(wire::bytes_field(event, event::NAME)),
                packed(event, event::ATTRIBUTES, event::DROPPED_ATTRIBUTES_COUNT),
            );
            Annotation {
                timestamp: wire::number_field(event, event::TIME_UNIX_NANO) / 1000,
                value: if rest == "{}|0" { name } else { format!("{name}|{rest}") },
            }
        };
        let peer = tags
            .remove("service.peer.name")
            .or_else(|| tags.remove("peer.service"))
            .unwrap_or_default();
        Self {
            trace_id: span.trace_id.0.into(),
            parent_id: if span.parent_span_id.is_empty() {
                Vec::new()
            } else {
                span.parent_span_id.0.into()
            },
            id: span.span_id.0.into(),
            kind: KINDS
                .iter()
                .position(|(_, kind)| *kind == span.kind)
                .map_or(0, |index| index as u32 + 1),
            name: text(span.name()),
            timestamp: span.start_ns / 1000,
            // To Zipkin, no duration means that the span has not ended.
            duration: (span.duration_ns() / 1000).max(span.duration_ns().min(1)),
            local_endpoint: Endpoint::take(
                service,
                ["network.local.address", "net.host.port"],
                &mut tags,
            ),
            remote_endpoint: Endpoint::take(
                peer,
                ["network.peer.address", "net.peer.port"],
                &mut tags,
            ),
            annotations: span.events().map(annotation).collect(),
            tags,
        }
    }
}
