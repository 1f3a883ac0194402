//! What an expression evaluates to, and the conversions between types.

use std::borrow::Cow;

use deepspan_core::data::fields::{any_value, array_value, key_value_list};
use deepspan_core::data::wire::{self, Put};
use deepspan_core::data::{self};
use jiff::Timestamp;
use jiff::tz::Offset;

use crate::view::Map;
use crate::{Error, Result};

/// Text or bytes, borrowed from the request or the program until something changes them.
pub type Text<'a> = Cow<'a, [u8]>;

/// What an expression gives. It borrows from the request or the program where it can.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Value<'a> {
    /// No value, as of an attribute that is absent.
    #[default]
    Nil,
    /// What a condition gives.
    Bool(bool),
    /// Arithmetic on it wraps, as in Go.
    Int(i64),
    /// It may be NaN or infinite.
    Double(f64),
    /// Text, which senders do not always keep to UTF-8.
    Str(Text<'a>),
    /// Binary data, written `0x...` in a statement.
    Bytes(Text<'a>),
    /// Its elements may differ in type.
    List(Vec<Value<'a>>),
    /// Attributes, or a map within one.
    Map(Map<'a>),
    /// A moment, and the offset from UTC in which it is shown.
    Time(Timestamp, Offset),
    /// Nanoseconds.
    Duration(i64),
    /// A trace or span id.
    Id(Text<'a>),
    /// Events, links and the like, which can only be counted, copied and cleared.
    Messages(Box<(&'static str, Vec<Vec<u8>>)>),
}

pub(crate) fn owned(text: Text<'_>) -> Text<'static> {
    Cow::Owned(text.into_owned())
}

impl<'a> From<data::Value<'a>> for Value<'a> {
    #[inline]
    fn from(value: data::Value<'a>) -> Self {
        match value {
            data::Value::Empty => Self::Nil,
            data::Value::Str(text) => Self::Str(text.into()),
            data::Value::Bool(flag) => Self::Bool(flag),
            data::Value::Int(number) => Self::Int(number),
            data::Value::Double(number) => Self::Double(number),
            data::Value::Bytes(bytes) => Self::Bytes(bytes.into()),
            data::Value::Array(array) => {
                Self::List(wire::repeated(array, array_value::VALUES).map(Self::decode).collect())
            }
            data::Value::Map(map) => Self::Map(Map::decode(map, key_value_list::VALUES)),
        }
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Str(text.into_bytes().into())
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Str(text.as_bytes().into())
    }
}

impl<'a> Value<'a> {
    /// Reads a validated `AnyValue`.
    #[inline]
    pub fn decode(any_value: &'a [u8]) -> Self {
        data::Value::parse(any_value).into()
    }

    /// Appends the body of an `AnyValue`. Types that OTLP lacks are written as empty.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Str(text) => data::Value::Str(text).encode(out),
            Self::Bool(flag) => data::Value::Bool(*flag).encode(out),
            Self::Int(number) => data::Value::Int(*number).encode(out),
            Self::Double(number) => data::Value::Double(*number).encode(out),
            Self::Bytes(bytes) => data::Value::Bytes(bytes).encode(out),
            Self::List(list) => out.put_message(any_value::ARRAY_VALUE, |out| {
                list.iter().for_each(|value| {
                    out.put_message(array_value::VALUES, |out| value.encode(out))
                });
            }),
            Self::Map(map) => out.put_message(any_value::KVLIST_VALUE, |out| {
                map.encode(key_value_list::VALUES, out)
            }),
            Self::Nil | Self::Time(..) | Self::Duration(_) | Self::Id(_) | Self::Messages(_) => {}
        }
    }

    /// A copy that shares this value's text.
    #[inline]
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Str(text) => Value::Str(Cow::Borrowed(text)),
            Self::List(list) => Value::List(list.iter().map(Value::borrowed).collect()),
            other => other.clone(),
        }
    }

    /// Copies whatever it borrows, so that it can outlive the request.
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Nil => Value::Nil,
            Self::Bool(flag) => Value::Bool(flag),
            Self::Int(number) => Value::Int(number),
            Self::Double(number) => Value::Double(number),
            Self::Str(text) => Value::Str(owned(text)),
            Self::Bytes(bytes) => Value::Bytes(owned(bytes)),
            Self::List(list) => Value::List(list.into_iter().map(Value::into_owned).collect()),
            Self::Map(map) => Value::Map(map.into_owned()),
            Self::Time(time, offset) => Value::Time(time, offset),
            Self::Duration(ns) => Value::Duration(ns),
            Self::Id(id) => Value::Id(owned(id)),
            Self::Messages(messages) => Value::Messages(messages),
        }
    }

    /// Its type as error messages put it, such as `an int`.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Nil => "nil",
            Self::Bool(_) => "a bool",
            Self::Int(_) => "an int",
            Self::Double(_) => "a double",
            Self::Str(_) => "a string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
            Self::Time(..) => "a time",
            Self::Duration(_) => "a duration",
            Self::Id(_) => "an id",
            Self::Messages(messages) => messages.0,
        }
    }

    /// Errors name types and never contents, which may be private.
    #[cold]
    pub(crate) fn mismatch(&self, expected: &str) -> Error {
        Error(format!("expected {expected}, found {}", self.type_name()).into())
    }

    /// The Collector's `AsString`: nil is empty, bytes are base64, lists and maps are JSON.
    pub fn to_text(&self) -> Text<'a> {
        if let Self::Str(text) = self {
            return text.clone();
        }
        let mut encoded = Vec::new();
        self.encode(&mut encoded);
        data::Value::parse(&encoded).to_string().into_bytes().into()
    }

    /// What a parameter that takes anything as a string receives. None for nil.
    pub(crate) fn like_string(self) -> Result<Option<Text<'a>>> {
        let text = match self {
            Self::Nil => return Ok(None),
            Self::Str(text) => return Ok(Some(text)),
            Self::Bytes(bytes) => hex::encode(bytes),
            Self::Id(id) => format!("{:?}", &id[..]).replace(' ', ""),
            Self::Duration(ns) => ns.to_string(),
            Self::Time(time, Offset::UTC) => format!("\"{time}\""),
            Self::Time(time, offset) => format!("\"{}\"", time.display_with_offset(offset)),
            Self::Messages(_) => "{}".to_owned(),
            ref other if !other.is_finite() => return Err("JSON has no NaN or infinity".into()),
            Self::Double(number) if (1e-9..1e-6).contains(&number.abs()) => {
                format!("{number:e}").replace("e-", "e-0")
            }
            // Go's JSON encoder escapes what HTML would interpret.
            other => String::from_utf8_lossy(&other.to_text())
                .replace('<', "\\u003c")
                .replace('>', "\\u003e")
                .replace('&', "\\u0026"),
        };
        Ok(Some(text.into_bytes().into()))
    }

    fn is_finite(&self) -> bool {
        match self {
            Self::Double(number) => number.is_finite(),
            Self::List(list) => list.iter().all(Self::is_finite),
            Self::Map(map) => map.iter().all(|(_, value)| value.is_finite()),
            _ => true,
        }
    }

    /// None for nil.
    pub fn like_int(&self) -> Result<Option<i64>> {
        Ok(Some(match self {
            Self::Nil => return Ok(None),
            Self::Int(number) => *number,
            Self::Bool(flag) => (*flag).into(),
            // What Go gives on x86-64 for a double that does not fit.
            Self::Double(number) if number.is_nan() || *number >= i64::MAX as f64 => i64::MIN,
            Self::Double(number) => *number as i64,
            Self::Str(text) => parse(text).ok_or("the string is not an integer")?,
            other => return Err(other.mismatch("a number, a bool or a string")),
        }))
    }

    /// None for nil.
    pub fn like_double(&self) -> Result<Option<f64>> {
        Ok(Some(match self {
            Self::Double(number) => *number,
            Self::Str(text) => parse::<f64>(text)
                .filter(|number| number.is_finite() || !text.iter().any(u8::is_ascii_digit))
                .ok_or("the string is not a number")?,
            other => return Ok(other.like_int()?.map(|number| number as f64)),
        }))
    }

    pub(crate) fn like_bool(&self) -> Result<Option<bool>> {
        match self {
            Self::Str(text) => match &text[..] {
                b"1" | b"t" | b"T" | b"true" | b"TRUE" | b"True" => Ok(Some(true)),
                b"0" | b"f" | b"F" | b"false" | b"FALSE" | b"False" => Ok(Some(false)),
                _ => Err("the string is not a bool".into()),
            },
            other => Ok(other.like_double()?.map(|number| number != 0.0)),
        }
    }

    /// Numbers are big-endian, and nil is empty.
    pub(crate) fn like_bytes(self) -> Result<Text<'a>> {
        Ok(match self {
            Self::Nil => Text::default(),
            Self::Bytes(bytes) | Self::Str(bytes) => bytes,
            Self::Int(number) => number.to_be_bytes().to_vec().into(),
            Self::Double(number) => number.to_be_bytes().to_vec().into(),
            Self::Bool(flag) => vec![u8::from(flag)].into(),
            other => return Err(other.mismatch("bytes, a string, a number or a bool")),
        })
    }

    /// Checks that OTLP can carry this within `depth` levels of nesting, and takes its size from `room`.
    pub(crate) fn check_storable(&self, depth: usize, room: &mut usize) -> Result<()> {
        let mut take = |bytes: usize| {
            room.checked_sub(bytes + 8).map(|left| *room = left).ok_or(Error::TOO_LARGE)
        };
        let deeper = || depth.checked_sub(1).ok_or(Error::TOO_DEEP);
        match self {
            Self::Nil | Self::Bool(_) | Self::Int(_) | Self::Double(_) => take(0),
            Self::Str(bytes) | Self::Bytes(bytes) => take(bytes.len()),
            Self::List(list) => {
                take(0)?;
                list.iter().try_for_each(|value| value.check_storable(deeper()?, room))
            }
            Self::Map(map) => {
                take(map.keys().map(|key| key.len()).sum())?;
                map.iter().try_for_each(|(_, value)| value.check_storable(deeper()?, room))
            }
            other => Err(other.mismatch("a value that an attribute can hold")),
        }
    }
}

fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

macro_rules! exact_type {
    ($($name:ident -> $type:ty, $expected:literal, $pattern:pat => $value:expr;)*) => {
        impl<'a> Value<'a> {$(
            #[inline]
            pub(crate) fn $name(self) -> Result<$type> {
                match self {
                    $pattern => Ok($value),
                    other => Err(other.mismatch($expected)),
                }
            }
        )*}
    };
}

exact_type! {
    into_bool -> bool, "a bool", Self::Bool(flag) => flag;
    into_int -> i64, "an int", Self::Int(number) => number;
    into_double -> f64, "a double", Self::Double(number) => number;
    into_str -> Text<'a>, "a string", Self::Str(text) => text;
    into_list -> Vec<Value<'a>>, "a list", Self::List(list) => list;
    into_map -> Map<'a>, "a map", Self::Map(map) => map;
    into_time -> (Timestamp, Offset), "a time", Self::Time(time, offset) => (time, offset);
    into_duration -> i64, "a duration", Self::Duration(ns) => ns;
}
