//! One encoded message with the changes made to it.

use std::borrow::Cow;
use std::ops::Range;

use deepspan_core::data::Attributes;
use deepspan_core::data::wire::{self, Put};

use super::Map;
use super::map::is_same_key;
use crate::{Text, Value};

/// An encoded message with edits laid over it. Fields that are not edited are copied as they are.
#[derive(Debug, Clone, Default)]
pub struct Message<'a> {
    bytes: &'a [u8],
    /// By field number, the encoded fields that stand in for the original ones.
    edits: Vec<(u32, Vec<u8>)>,
    /// The field that holds attributes, or zero.
    attribute_field: u32,
    /// Listed when they are first borrowed for a change.
    attributes: Option<Map<'a>>,
    /// Where in `bytes` the listed attributes were, if they were side by side.
    attribute_extent: Option<Range<usize>>,
    /// Whether `edits` holds changes, rather than only the content of an owned message.
    edited: bool,
}

impl<'a> Message<'a> {
    /// Wraps validated fields. `attribute_field` is the number of its attributes, or zero for none.
    #[inline]
    pub fn new(bytes: impl Into<Text<'a>>, attribute_field: u32) -> Self {
        match bytes.into() {
            Cow::Borrowed(bytes) => Self { bytes, attribute_field, ..Self::default() },
            Cow::Owned(bytes) => Self::owned(&bytes, attribute_field),
        }
    }

    fn owned(bytes: &[u8], attribute_field: u32) -> Self {
        let mut edits = std::collections::BTreeMap::<u32, Vec<u8>>::new();
        for field in wire::fields(bytes) {
            edits.entry(field.number).or_default().extend_from_slice(field.raw);
        }
        Self { edits: edits.into_iter().collect(), attribute_field, ..Self::default() }
    }

    #[inline]
    fn edit(&self, number: u32) -> Option<&[u8]> {
        self.edits.iter().find(|(edited, _)| *edited == number).map(|(_, fields)| &fields[..])
    }

    /// Encoded fields among which are all those numbered `number`.
    #[inline]
    pub fn source(&self, number: u32) -> &[u8] {
        self.edit(number).unwrap_or(self.bytes)
    }

    /// As [`source`](Self::source), for keeping while the message changes.
    #[inline]
    pub fn shared_source(&self, number: u32) -> Text<'a> {
        self.edit(number).map_or(Cow::Borrowed(self.bytes), |fields| fields.to_vec().into())
    }

    /// A varint or fixed-width field, zero if absent.
    #[inline]
    pub fn number(&self, number: u32) -> u64 {
        wire::number_field(self.source(number), number)
    }

    /// A string or bytes field, empty if absent.
    #[inline]
    pub fn text(&self, number: u32) -> Text<'a> {
        match self.edit(number) {
            Some(fields) => wire::bytes_field(fields, number).to_vec().into(),
            None => wire::bytes_field(self.bytes, number).into(),
        }
    }

    /// A field that holds one message. As in protobuf, several copies of it merge.
    pub fn nested(&self, number: u32) -> Text<'a> {
        if let Some(fields) = self.edit(number) {
            return wire::repeated(fields, number).flatten().copied().collect();
        }
        let mut copies = wire::repeated(self.bytes, number);
        let mut merged = Cow::Borrowed(copies.next().unwrap_or_default());
        copies.for_each(|copy| merged.to_mut().extend_from_slice(copy));
        merged
    }

    /// A field that holds an `AnyValue`.
    pub fn value(&self, number: u32) -> Value<'a> {
        match self.text(number) {
            Cow::Borrowed(bytes) => Value::decode(bytes),
            Cow::Owned(bytes) => Value::decode(&bytes).into_owned(),
        }
    }

    /// Replaces every field numbered `number` with the encoded `fields`.
    pub fn replace(&mut self, number: u32, fields: Vec<u8>) {
        self.edits.retain(|(edited, _)| *edited != number);
        self.edits.push((number, fields));
        self.edited = true;
    }

    /// Replaces every field numbered `number` with what `write` appends.
    pub fn write(&mut self, number: u32, write: impl FnOnce(&mut Vec<u8>)) {
        let mut fields = Vec::new();
        write(&mut fields);
        self.replace(number, fields);
    }

    /// Replaces a string or bytes field.
    pub fn set_text(&mut self, number: u32, text: &[u8]) {
        self.write(number, |out| out.put_bytes_field(number, text));
    }

    pub(crate) fn set_nested(&mut self, number: u32, nested: &Message<'_>) {
        self.write(number, |out| out.put_message(number, |out| nested.encode(out)));
    }

    /// The first attribute called `key`.
    #[inline]
    pub fn attribute(&self, key: &[u8]) -> Option<Value<'a>> {
        if let Some(attributes) = &self.attributes {
            return attributes.get(key);
        }
        if self.edit(self.attribute_field).is_some() {
            return self.attributes().get(key);
        }
        let mut attributes = Attributes::new(self.bytes, self.attribute_field);
        std::iter::from_fn(|| attributes.next_encoded())
            .find(|(name, _)| is_same_key(name, key))
            .map(|(_, value)| Value::decode(value))
    }

    /// A copy of its attributes as they now are. Changing it does not change the message.
    #[inline]
    pub fn attributes(&self) -> Map<'a> {
        match (&self.attributes, self.edit(self.attribute_field)) {
            (Some(attributes), _) => attributes.clone(),
            (None, Some(fields)) => Map::decode(fields, self.attribute_field).into_owned(),
            (None, None) => Map::decode(self.bytes, self.attribute_field),
        }
    }

    /// Its attributes, whose changes [`encode`](Self::encode) writes out.
    #[inline]
    pub fn attributes_mut(&mut self) -> &mut Map<'a> {
        if self.attributes.is_none() {
            let attributes = self.attributes();
            self.attribute_extent = attributes.extent_in(self.bytes);
            self.attributes = Some(attributes);
        }
        self.attributes.get_or_insert_default()
    }

    /// False if the original bytes can stand for it.
    #[inline]
    pub fn is_changed(&self) -> bool {
        self.edited || self.attributes.as_ref().is_some_and(Map::is_changed)
    }

    /// About what [`encode`](Self::encode) will write.
    #[inline]
    pub(super) fn original_length(&self) -> usize {
        self.bytes.len()
    }

    /// Appends the fields of the message as it now is.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let attributes = self.attributes.as_ref().filter(|attributes| attributes.is_changed());
        if let (Some(attributes), Some(extent), []) =
            (attributes, &self.attribute_extent, &self.edits[..])
        {
            return attributes.encode_within(self.bytes, extent.clone(), self.attribute_field, out);
        }
        let rewritten = attributes.map_or(0, |_| self.attribute_field);
        let (mut run_start, mut position) = (0, 0);
        for field in wire::fields(self.bytes) {
            if field.number == rewritten || self.edit(field.number).is_some() {
                if run_start < position {
                    out.extend_from_slice(&self.bytes[run_start..position]);
                }
                run_start = position + field.raw.len();
            }
            position += field.raw.len();
        }
        out.extend_from_slice(&self.bytes[run_start..]);
        for (_, fields) in self.edits.iter().filter(|(number, _)| *number != rewritten) {
            out.extend_from_slice(fields);
        }
        if let Some(attributes) = attributes {
            attributes.encode(rewritten, out);
        }
    }
}
