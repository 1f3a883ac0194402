//! Reading and writing attributes in place.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;

use super::fields::{any_value, array_value, key_value, key_value_list, span, tag};
use super::wire::{self, Fields, Put, Wire};

/// An attribute value, borrowed from OTLP bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    /// No value is set.
    Empty,
    /// Text, which senders do not always keep to UTF-8.
    Str(&'a [u8]),
    /// OTLP's `bool_value`.
    Bool(bool),
    /// OTLP's `int_value`, which is always signed.
    Int(i64),
    /// OTLP's `double_value`, which may be NaN or infinite.
    Double(f64),
    /// An encoded `ArrayValue`; see [`Value::elements`].
    Array(&'a [u8]),
    /// An encoded `KeyValueList`; see [`Value::entries`].
    Map(&'a [u8]),
    /// Binary data, which is shown as base64.
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    /// Reads a validated `AnyValue`.
    #[inline]
    pub fn parse(any_value: &'a [u8]) -> Self {
        if let [tag::STRING, length @ 0..0x80, text @ ..] = any_value
            && usize::from(*length) == text.len()
        {
            return Self::Str(text);
        }
        wire::fields(any_value).fold(Self::Empty, |earlier, field| {
            match (field.number, field.value) {
                (any_value::STRING_VALUE, Wire::Bytes(text)) => Self::Str(text),
                (any_value::BOOL_VALUE, Wire::Varint(flag)) => Self::Bool(flag != 0),
                (any_value::INT_VALUE, Wire::Varint(number)) => Self::Int(number as i64),
                (any_value::DOUBLE_VALUE, Wire::Fixed64(bits)) => {
                    Self::Double(f64::from_bits(bits))
                }
                (any_value::ARRAY_VALUE, Wire::Bytes(array)) => Self::Array(array),
                (any_value::KVLIST_VALUE, Wire::Bytes(map)) => Self::Map(map),
                (any_value::BYTES_VALUE, Wire::Bytes(bytes)) => Self::Bytes(bytes),
                _ => earlier,
            }
        })
    }

    /// Appends the body of an `AnyValue`.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Empty => {}
            Self::Str(text) => out.put_bytes_field(any_value::STRING_VALUE, text),
            Self::Bool(flag) => out.put_varint_field(any_value::BOOL_VALUE, flag.into()),
            Self::Int(number) => out.put_varint_field(any_value::INT_VALUE, number as u64),
            Self::Double(number) => {
                out.put_fixed64_field(any_value::DOUBLE_VALUE, number.to_bits())
            }
            Self::Array(array) => out.put_bytes_field(any_value::ARRAY_VALUE, array),
            Self::Map(map) => out.put_bytes_field(any_value::KVLIST_VALUE, map),
            Self::Bytes(bytes) => out.put_bytes_field(any_value::BYTES_VALUE, bytes),
        }
    }

    /// None unless it is text and valid UTF-8.
    #[inline]
    pub fn as_str(&self) -> Option<&'a str> {
        match *self {
            Self::Str(text) => str::from_utf8(text).ok(),
            _ => None,
        }
    }

    /// None for any other type: doubles and text are not converted.
    #[inline]
    pub fn as_int(&self) -> Option<i64> {
        match *self {
            Self::Int(number) => Some(number),
            _ => None,
        }
    }

    /// The elements of an array; nothing for any other value.
    pub fn elements(&self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let array = if let Self::Array(array) = *self { array } else { &[] };
        wire::repeated(array, array_value::VALUES).map(Value::parse)
    }

    /// The entries of a map; nothing for any other value.
    pub fn entries(&self) -> Attributes<'a> {
        Attributes::new(if let Self::Map(map) = *self { map } else { &[] }, key_value_list::VALUES)
    }

    fn write_json(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |index| if index > 0 { "," } else { "" };
        match *self {
            Self::Empty => f.write_str("null"),
            Self::Double(number) if !number.is_finite() => f.write_str("null"),
            Self::Bool(_) | Self::Int(_) | Self::Double(_) => write!(f, "{self}"),
            Self::Str(_) | Self::Bytes(_) => {
                write!(f, "{}", serde_json::Value::from(self.to_string()))
            }
            Self::Array(_) => {
                f.write_str("[")?;
                for (index, element) in self.elements().enumerate() {
                    f.write_str(comma(index))?;
                    element.write_json(f)?;
                }
                f.write_str("]")
            }
            Self::Map(_) => {
                f.write_str("{")?;
                let sorted: BTreeMap<_, _> = self.entries().collect();
                for (index, (key, value)) in sorted.into_iter().enumerate() {
                    f.write_str(comma(index))?;
                    Self::Str(key).write_json(f)?;
                    f.write_str(":")?;
                    value.write_json(f)?;
                }
                f.write_str("}")
            }
        }
    }
}

/// As JavaScript writes a number.
fn write_double(number: f64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match number.abs() {
        f64::INFINITY => f.write_str(if number < 0.0 { "-Infinity" } else { "Infinity" }),
        1e21.. => f.write_str(&format!("{number:e}").replace('e', "e+")),
        size if size > 0.0 && size < 1e-6 => write!(f, "{number:e}"),
        _ => write!(f, "{number}"),
    }
}

/// Scalars as plain text, bytes as base64, arrays and maps as JSON: the Collector's `AsString`.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Empty => Ok(()),
            Self::Str(text) => f.write_str(&String::from_utf8_lossy(text)),
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Double(number) => write_double(number, f),
            Self::Bytes(bytes) => base64::engine::general_purpose::STANDARD.encode(bytes).fmt(f),
            Self::Array(_) | Self::Map(_) => self.write_json(f),
        }
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Str(text.as_bytes())
    }
}

macro_rules! value_from {
    ($variant:ident: $($source:ty),*) => {$(
        impl From<$source> for Value<'_> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
value_from!(Bool: bool);
value_from!(Double: f64);
value_from!(Int: i64, i32, u32, u16, u8);

/// OTLP integers are signed, so the largest values saturate.
impl From<u64> for Value<'_> {
    fn from(value: u64) -> Self {
        Self::Int(value.try_into().unwrap_or(i64::MAX))
    }
}

/// The attributes of one message, as `(key, value)`.
#[derive(Debug, Clone)]
pub struct Attributes<'a> {
    fields: Fields<'a>,
    number: u32,
}

impl<'a> Attributes<'a> {
    /// The attributes that `message` holds in field `number`.
    #[inline]
    pub fn new(message: &'a [u8], number: u32) -> Self {
        Self { fields: wire::fields(message), number }
    }

    /// The first attribute called `key`. Other values are not parsed.
    #[inline]
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        let mut rest = self.clone();
        std::iter::from_fn(|| rest.next_encoded())
            .find(|(name, _)| *name == key.as_bytes())
            .map(|(_, value)| Value::parse(value))
    }

    /// The next key, with its value still an encoded `AnyValue`.
    #[inline]
    pub fn next_encoded(&mut self) -> Option<(&'a [u8], &'a [u8])> {
        self.fields.next_delimited(self.number).map(|(_, pair)| split_key_value(pair))
    }
}

impl<'a> Iterator for Attributes<'a> {
    type Item = (&'a [u8], Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.next_encoded().map(|(key, value)| (key, Value::parse(value)))
    }
}

/// The key and the encoded `AnyValue` of a validated `KeyValue`.
#[inline]
pub fn split_key_value(pair: &[u8]) -> (&[u8], &[u8]) {
    if let [tag::KEY, key_length @ 0..0x80, rest @ ..] = pair
        && let Some((key, [tag::VALUE, length @ 0..0x80, value @ ..])) =
            rest.split_at_checked(usize::from(*key_length))
        && usize::from(*length) == value.len()
    {
        return (key, value);
    }
    (wire::bytes_field(pair, key_value::KEY), wire::bytes_field(pair, key_value::VALUE))
}

/// Appends an attribute as field `number` of the message being written.
#[inline]
pub fn put<'a>(out: &mut Vec<u8>, number: u32, key: &str, value: impl Into<Value<'a>>) {
    out.put_message(number, |out| {
        out.put_bytes_field(key_value::KEY, key.as_bytes());
        out.put_message(key_value::VALUE, |out| value.into().encode(out));
    });
}

/// Appends an attribute to an encoded span. Protobuf allows fields in any order.
#[inline]
pub fn put_on_span<'a>(span: &mut Vec<u8>, key: &str, value: impl Into<Value<'a>>) {
    put(span, span::ATTRIBUTES, key, value);
}
