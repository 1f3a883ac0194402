//! Seeded random requests. They are made by walking the schema, so they reach every field.

use std::ptr;

use crate::data::schema::{self, FieldSchema, Kind, Label, Message};
use crate::data::wire::Put;
use crate::data::{Payload, Signal, Spans};

const WORDS: &[&str] = &[
    "",
    "a",
    "checkout",
    "GET /cart/{id}",
    "naïve 日本語 😀",
    "quote\" back\\slash <&>",
    "line\nbreak\ttab\u{1}\u{2028}",
    "0123",
];
const DOUBLES: &[f64] =
    &[0.0, 1.0, -2.5, 1e21, 1e-7, f64::MAX, 5e-324, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
/// Deeper than this, attribute values hold no further lists or maps.
const MAX_VALUE_DEPTH: u32 = 12;

/// A source of valid requests, each with at least one item. Values make no sense together: a span
/// may end before it starts. Ids are never zero, and the keys of one list are distinct.
pub struct Random {
    rng: fastrand::Rng,
    unknown_fields: bool,
    shuffled: bool,
}

impl Random {
    /// The same seed gives the same requests.
    pub fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), unknown_fields: false, shuffled: false }
    }

    /// Adds fields that no version of OTLP has, at every level.
    pub fn with_unknown_fields(self) -> Self {
        Self { unknown_fields: true, ..self }
    }

    /// Writes fields in any order, as protobuf allows.
    pub fn shuffled(self) -> Self {
        Self { shuffled: true, ..self }
    }

    /// The next request, of any signal.
    pub fn payload(&mut self, signal: Signal) -> Payload {
        let bytes = self.message(signal.request_schema(), 0, 0);
        Payload::parse(signal, bytes.into()).expect("a valid request")
    }

    /// The next request of traces.
    pub fn spans(&mut self) -> Spans {
        Spans::parse(self.message(&schema::TRACES_REQUEST, 0, 0).into()).expect("a valid request")
    }

    /// `position` is the message's place in its list.
    fn message(&mut self, schema: &'static Message, depth: u32, position: usize) -> Vec<u8> {
        // String table indexes belong to profiles.
        let usable = schema.fields.iter().filter(|field| !field.name.ends_with("Strindex"));
        let is_leaf = depth >= MAX_VALUE_DEPTH && ptr::eq(schema, &schema::ANY_VALUE);
        let members: Vec<_> = (usable.clone())
            .filter(|field| field.label == Label::OneOf)
            .filter(|field| !is_leaf || !matches!(field.kind, Kind::Nested(_)))
            .collect();
        let may_be_empty = ptr::eq(schema, &schema::ANY_VALUE) && self.rng.u8(..16) == 0;
        let member = self.rng.choice(members).filter(|_| !may_be_empty);
        let mut fields = Vec::new();
        for field in usable {
            let copies = match (field.label, field.name) {
                (Label::OneOf, _) => member.is_some_and(|chosen| ptr::eq(chosen, field)).into(),
                (Label::Repeated, _) if is_item_path(field) => self.rng.usize(1..=2),
                (Label::Repeated, "spans" | "logRecords") => self.rng.usize(1..=4),
                (Label::Repeated, _) => self.rng.usize(0..=3),
                (_, "key") => 1,
                (_, "traceId" | "spanId") if ptr::eq(schema, &schema::SPAN) => 1,
                _ => (self.rng.u8(..4) > 0).into(),
            };
            fields.extend(self.copies(field, copies, depth, position));
        }
        if self.unknown_fields && self.rng.bool() {
            fields.push(self.unknown_field());
        }
        if self.shuffled {
            self.rng.shuffle(&mut fields);
        }
        fields.concat()
    }

    fn copies(
        &mut self,
        field: &FieldSchema,
        count: usize,
        depth: u32,
        position: usize,
    ) -> Vec<Vec<u8>> {
        let mut copies = Vec::new();
        let mut packed = Vec::new();
        for index in 0..count {
            let (mut out, number) = (Vec::new(), field.number);
            match field.kind {
                Kind::Nested(inner) => {
                    out.put_bytes_field(number, &self.message(inner, depth + 1, index))
                }
                Kind::String if field.name == "key" => {
                    out.put_bytes_field(number, format!("{}.{position}", self.text()).as_bytes());
                }
                Kind::String => out.put_bytes_field(number, self.text().as_bytes()),
                Kind::Bytes => {
                    let length = self.rng.usize(..20);
                    out.put_bytes_field(number, &self.bytes(length));
                }
                Kind::Id(length) => out.put_bytes_field(number, &self.bytes(length)),
                Kind::Uint64 if field.label == Label::Repeated => {
                    packed.put_varint(self.bits(field.kind));
                }
                kind if field.label == Label::Repeated => {
                    packed.extend(self.bits(kind).to_le_bytes())
                }
                Kind::Fixed32 => out.put_fixed32_field(number, self.bits(field.kind) as u32),
                Kind::Fixed64 | Kind::Sfixed64 | Kind::Double => {
                    out.put_fixed64_field(number, self.bits(field.kind));
                }
                kind => out.put_varint_field(number, self.bits(kind)),
            }
            copies.push(out);
        }
        if !packed.is_empty() {
            copies[0].put_bytes_field(field.number, &packed);
        }
        copies
    }

    /// A scalar as it goes on the wire, of any magnitude.
    fn bits(&mut self, kind: Kind) -> u64 {
        let wide = self.rng.u64(..) >> (self.rng.u32(..64) * self.rng.u32(..2));
        match kind {
            Kind::Bool => self.rng.bool().into(),
            Kind::Enum(names) => self.rng.usize(..names.len()) as u64,
            Kind::Int32 => i64::from(wide as i32) as u64,
            Kind::Uint32 | Kind::Sint32 | Kind::Fixed32 => u64::from(wide as u32),
            Kind::Double if self.rng.bool() => DOUBLES[self.rng.usize(..DOUBLES.len())].to_bits(),
            Kind::Double => ((self.rng.f64() - 0.5) * wide.max(1) as f64).to_bits(),
            _ => wide,
        }
    }

    fn text(&mut self) -> String {
        let word = WORDS[self.rng.usize(..WORDS.len())];
        // Some are long enough to need two bytes for their length.
        word.repeat(if self.rng.u8(..16) == 0 { 20 } else { 1 })
    }

    fn bytes(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.rng.u8(1..)).collect()
    }

    fn unknown_field(&mut self) -> Vec<u8> {
        let (mut out, number) = (Vec::new(), self.rng.u32(100..900));
        match self.rng.u8(..4) {
            0 => out.put_varint_field(number, self.rng.u64(..)),
            1 => out.put_fixed64_field(number, self.rng.u64(..)),
            2 => out.put_fixed32_field(number, self.rng.u32(..)),
            _ => out.put_bytes_field(number, &self.bytes(5)),
        }
        out
    }
}

fn is_item_path(field: &FieldSchema) -> bool {
    ["resource", "scope", "metrics", "dataPoints"].iter().any(|start| field.name.starts_with(start))
}
