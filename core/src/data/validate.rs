//! Checking OTLP bytes against the schema, so that later readers cannot fail.

use super::fields::tag;
use super::schema::{self, FieldSchema, Kind, Label, Message};
use super::wire::{self, Field, Put, Wire, WireError};

/// The deepest nesting of messages in a request. A map inside an attribute costs three levels.
pub const MAX_DEPTH: u32 = 96;

/// Checks a message that is `depth` levels inside a request.
pub(super) fn message(mut bytes: &[u8], schema: &Message, depth: u32) -> Result<(), WireError> {
    if depth > MAX_DEPTH {
        return Err(WireError::TooDeep);
    }
    while !bytes.is_empty() {
        field(&wire::read_field(&mut bytes)?, schema, depth)?;
    }
    Ok(())
}

/// Checks one field of a message. Unknown fields pass.
pub(super) fn field(field: &Field<'_>, parent: &Message, depth: u32) -> Result<(), WireError> {
    use Kind::*;
    let Some(schema) = parent.field(field.number) else {
        return Ok(());
    };
    match (schema.kind, field.value) {
        (Nested(nested), Wire::Bytes(bytes)) if std::ptr::eq(nested, &schema::KEY_VALUE) => {
            key_value(bytes, depth + 1)
        }
        (Nested(nested), Wire::Bytes(bytes)) => message(bytes, nested, depth + 1),
        (Id(length), Wire::Bytes(id)) if !id.is_empty() && id.len() != length => {
            Err(WireError::WrongLength(schema.name))
        }
        (String | Bytes | Id(_), Wire::Bytes(_))
        | (Bool | Int32 | Uint32 | Sint32 | Int64 | Uint64 | Enum(_), Wire::Varint(_))
        | (Fixed64 | Sfixed64 | Double, Wire::Fixed64(_))
        | (Fixed32, Wire::Fixed32(_)) => Ok(()),
        (_, Wire::Bytes(bytes)) if schema.label == Label::Repeated => packed(bytes, schema),
        _ => Err(WireError::WrongType(schema.name)),
    }
}

fn packed(mut bytes: &[u8], schema: &FieldSchema) -> Result<(), WireError> {
    if matches!(schema.kind, Kind::Uint64) {
        while !bytes.is_empty() {
            wire::read_varint(&mut bytes)?;
        }
    } else if !bytes.len().is_multiple_of(8) {
        return Err(WireError::WrongLength(schema.name));
    }
    Ok(())
}

/// Checks an attribute. Most of a request is attributes, and nearly all of those are a short key
/// and one scalar, which a few comparisons prove valid.
#[inline(always)]
pub(super) fn key_value(bytes: &[u8], depth: u32) -> Result<(), WireError> {
    if let [tag::KEY, key_length @ 0..0x80, rest @ ..] = bytes
        && let Some([tag::VALUE, length @ 0..0x80, value @ ..]) =
            rest.get(usize::from(*key_length)..)
        && usize::from(*length) == value.len()
        && is_one_scalar(value)
        && depth < MAX_DEPTH
    {
        return Ok(());
    }
    message(bytes, &schema::KEY_VALUE, depth)
}

/// Steps over the attributes at the start of a span's `fields` that are valid, short, and a string
/// or a number. Four bytes of tags and lengths are compared at a time.
#[inline(always)]
pub(super) fn skip_plain_attributes(mut fields: &[u8]) -> &[u8] {
    let word = |tag: u8, length: u32, inner_tag: u8, inner_length: u32| {
        u32::from(tag) | length << 8 | u32::from(inner_tag) << 16 | inner_length << 24
    };
    // The top bit of a length says that it has a second byte.
    let tags_and_top_bits = word(0xff, 0x80, 0xff, 0x80);
    while let Some((&head, after)) = fields.split_first_chunk::<4>()
        && u32::from_le_bytes(head) & tags_and_top_bits == word(tag::SPAN_ATTRIBUTE, 0, tag::KEY, 0)
        && let Some((attribute, rest)) = fields.split_at_checked(2 + usize::from(head[1]))
        && usize::from(head[3]) + 8 <= attribute.len()
        && let Some(&value_head) = after[usize::from(head[3])..].first_chunk::<4>()
    {
        let length = u32::from(head[1]) - u32::from(head[3]) - 4;
        let found = u32::from_le_bytes(value_head);
        let is_valid = found == word(tag::VALUE, length, tag::STRING, length - 2)
            || found as u16 == word(tag::VALUE, length, 0, 0) as u16
                && is_one_scalar(&attribute[attribute.len() - length as usize..]);
        if !is_valid {
            break;
        }
        fields = rest;
    }
    fields
}

#[inline(always)]
fn is_one_scalar(value: &[u8]) -> bool {
    match value {
        [tag::STRING, length, text @ ..] => usize::from(*length) == text.len(),
        [tag::BOOL | tag::INT, 0..0x80]
        | [tag::INT, 0x80..=0xff, 0..0x80]
        | [tag::INT, 0x80..=0xff, 0x80..=0xff, 0..0x80] => true,
        [tag::BOOL | tag::INT, varint @ ..] => {
            let mut rest = varint;
            wire::read_varint(&mut rest).is_ok() && rest.is_empty()
        }
        [tag::DOUBLE, double @ ..] => double.len() == 8,
        _ => false,
    }
}

/// Decodes a validated message. The Collector accepts strings that are not UTF-8 and prost does
/// not, so those are repaired on a second attempt.
pub(super) fn decode<M: prost::Message + Default>(bytes: &[u8], schema: &Message) -> M {
    M::decode(bytes).unwrap_or_else(|_| {
        let mut repaired = Vec::with_capacity(bytes.len());
        repair_strings(bytes, schema, &mut repaired);
        M::decode(&repaired[..]).unwrap_or_else(|error| {
            tracing::error!(%error, "a validated message did not decode");
            M::default()
        })
    })
}

/// Whether every string in a validated message is UTF-8.
pub(super) fn has_valid_text(bytes: &[u8], schema: &Message) -> bool {
    wire::fields(bytes).all(|field| match field.value {
        // Most attributes end here, unopened.
        Wire::Bytes(body) if !body.is_ascii() => match schema.field(field.number).map(|it| it.kind)
        {
            Some(Kind::String) => str::from_utf8(body).is_ok(),
            Some(Kind::Nested(nested)) => has_valid_text(body, nested),
            _ => true,
        },
        _ => true,
    })
}

pub(super) fn repair_strings(bytes: &[u8], schema: &Message, out: &mut Vec<u8>) {
    for field in wire::fields(bytes) {
        match (schema.field(field.number).map(|known| known.kind), field.value) {
            (Some(Kind::String), Wire::Bytes(text)) => {
                out.put_bytes_field(field.number, String::from_utf8_lossy(text).as_bytes());
            }
            (Some(Kind::Nested(nested)), Wire::Bytes(body)) => {
                out.put_message(field.number, |out| repair_strings(body, nested, out));
            }
            _ => out.extend_from_slice(field.raw),
        }
    }
}
