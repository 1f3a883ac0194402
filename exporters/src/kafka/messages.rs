//! Dividing a request into Kafka messages.

use std::collections::BTreeMap;
use std::iter::once;

use bytes::Bytes;
use deepspan_core::data::fields::{request, resource, resource_group};
use deepspan_core::data::wire::{self, Wire};
use deepspan_core::data::{
    Attributes, Payload, Sender, Signal, SpansBuilder, SplitLimits, TraceId,
};
use deepspan_transport::kafka::{Encoding, default_topic};

use super::settings::Settings;

/// Room in a message for its key, headers and framing.
const ENVELOPE_BYTES: usize = 1000;
const MAX_GROWTH: usize = 32;
const SPARE_BYTES: usize = 64 << 20;

pub struct Message {
    pub topic: String,
    pub key: Option<String>,
    pub body: Bytes,
    /// What to send again if the message fails.
    pub content: Payload,
}

/// None if the messages, which each repeat their resource, would dwarf the request.
pub fn divide(settings: &Settings, payload: &Payload, sender: &Sender) -> Option<Vec<Message>> {
    let mut allowance = payload.bytes().len() * MAX_GROWTH + SPARE_BYTES;
    let signal = payload.signal();
    let destination = settings.destination(signal);
    let from_metadata = |key: &str| {
        sender.metadata.get(key).last().filter(|value| !value.is_empty()).map(String::from)
    };
    let is_keyed_by_resource = match signal {
        Signal::Traces => false,
        Signal::Metrics => settings.partition_metrics_by_resource_attributes,
        Signal::Logs => settings.partition_logs_by_resource_attributes,
    };
    let parts = match is_keyed_by_resource || !settings.topic_from_attribute.is_empty() {
        true => by_resource(payload),
        false => vec![payload.clone()],
    };
    let mut messages = Vec::new();
    for part in parts {
        let named = resource_attributes(&part)
            .get(&settings.topic_from_attribute)
            .and_then(|name| name.as_str());
        let topic = from_metadata(&destination.topic_from_metadata_key)
            .or(named.filter(|name| !name.is_empty()).map(String::from))
            .or_else(|| destination.topic.clone())
            .unwrap_or_else(|| default_topic(signal).into());
        let keyed: Box<dyn Iterator<Item = _>> = match &part {
            Payload::Traces(spans) if settings.partition_traces_by_id => {
                let mut traces: BTreeMap<TraceId, SpansBuilder> = BTreeMap::new();
                spans.iter().for_each(|span| traces.entry(span.trace_id).or_default().push(span));
                Box::new(
                    traces
                        .into_iter()
                        .map(|(id, spans)| (Some(id.to_string()), Payload::Traces(spans.finish()))),
                )
            }
            _ if is_keyed_by_resource => Box::new(once((Some(resource_key(&part)), part))),
            _ => Box::new(once((from_metadata(&destination.message_key_from_metadata_key), part))),
        };
        for (key, content) in keyed {
            let limit = settings.producer.max_message_bytes - ENVELOPE_BYTES;
            encode_within(content, destination.encoding, limit, &mut |body, content| {
                allowance = allowance.checked_sub(body.len())?;
                messages.push(Message { topic: topic.clone(), key: key.clone(), body, content });
                Some(())
            })?;
        }
    }
    Some(messages)
}

fn by_resource(payload: &Payload) -> Vec<Payload> {
    let resources = wire::fields(payload.bytes()).filter(|field| {
        matches!((field.number, field.value), (request::RESOURCES, Wire::Bytes(_)))
    });
    let parts = resources.filter_map(|field| {
        Payload::parse(payload.signal(), payload.bytes().slice_ref(field.raw)).ok()
    });
    parts.filter(|part| part.items() > 0).collect()
}

/// Of a request that has one resource.
fn resource_attributes(payload: &Payload) -> Attributes<'_> {
    Attributes::new(
        wire::bytes_field(
            wire::bytes_field(payload.bytes(), request::RESOURCES),
            resource_group::RESOURCE,
        ),
        resource::ATTRIBUTES,
    )
}

/// The same for the same attributes in any order.
fn resource_key(payload: &Payload) -> String {
    let mut attributes = resource_attributes(payload);
    let sorted: BTreeMap<_, _> = std::iter::from_fn(|| attributes.next_encoded()).collect();
    let mut hasher = crc32fast::Hasher::new();
    sorted.into_iter().flat_map(|(key, value)| [key, value]).for_each(|bytes| hasher.update(bytes));
    format!("{:08x}", hasher.finalize())
}

/// Halves `content` until each part fits. One item that cannot fit is left for the broker to refuse.
fn encode_within(
    content: Payload,
    encoding: Encoding,
    limit: usize,
    emit: &mut dyn FnMut(Bytes, Payload) -> Option<()>,
) -> Option<()> {
    let body = encoding.encode(&content);
    if body.len() <= limit || content.items() <= 1 {
        return emit(body, content);
    }
    let halves = SplitLimits { items: content.items().div_ceil(2), bytes: limit };
    content
        .split(halves)
        .into_iter()
        .try_for_each(|part| encode_within(part, encoding, limit, emit))
}

#[cfg(test)]
mod tests {
    use deepspan_core::testing::{TestSpan, spans_of};

    use super::*;

    fn divide_under(resource_bytes: usize) -> Option<Vec<Message>> {
        let padding = "x".repeat(resource_bytes);
        let spans = (1..=5000).map(|id| TestSpan::new(1, id).attribute("a", &padding[..300]));
        let payload = Payload::Traces(spans_of(&[("padding", padding.as_str().into())], spans));
        divide(&Settings::default(), &payload, &Sender::default())
    }

    #[test]
    fn a_request_is_split_to_fit_unless_its_resource_never_could() {
        let messages = divide_under(300).unwrap();
        assert!(messages.iter().all(|message| message.body.len() < 1_000_000));
        assert_eq!(messages.iter().map(|message| message.content.items()).sum::<usize>(), 5000);
        assert!(divide_under(1_100_000).is_none());
    }
}
