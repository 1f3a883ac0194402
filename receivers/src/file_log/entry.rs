//! A log record while operators work on it, and the names of its parts.

use deepspan_core::data::fields::{array_value, key_value, key_value_list, log_record};
use deepspan_core::data::wire::Put;
use serde::Deserialize;
use serde_json::{Map, Value};

/// Deeper values are written as JSON text, which keeps a request within the nesting that OTLP readers take.
const MAX_DEPTH: usize = 24;

/// Where a record begins.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub file: u64,
    pub offset: u64,
}

#[derive(Clone, Default)]
pub struct Entry {
    pub body: Value,
    pub attributes: Value,
    pub resource: Value,
    pub time_ns: u64,
    pub observed_ns: u64,
    pub severity: u8,
    pub severity_text: String,
    pub trace_id: Option<[u8; 16]>,
    pub span_id: Option<[u8; 8]>,
    pub flags: u8,
    pub position: Position,
}

impl Entry {
    /// Appends the fields of a `LogRecord`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_fixed64_field(log_record::TIME_UNIX_NANO, self.time_ns);
        out.put_fixed64_field(log_record::OBSERVED_TIME_UNIX_NANO, self.observed_ns);
        out.put_varint_field(log_record::SEVERITY_NUMBER, self.severity.into());
        out.put_bytes_field(log_record::SEVERITY_TEXT, self.severity_text.as_bytes());
        out.put_message(log_record::BODY, |out| put_value(&self.body, 0, out));
        put_pairs(&self.attributes, log_record::ATTRIBUTES, 0, out);
        self.trace_id.iter().for_each(|id| out.put_bytes_field(log_record::TRACE_ID, id));
        self.span_id.iter().for_each(|id| out.put_bytes_field(log_record::SPAN_ID, id));
        if self.flags != 0 {
            out.put_fixed32_field(log_record::FLAGS, self.flags.into());
        }
    }
}

/// Appends each entry of a map as a `KeyValue` in the field `number`.
pub fn put_pairs(map: &Value, number: u32, depth: usize, out: &mut Vec<u8>) {
    for (key, value) in map.as_object().into_iter().flatten() {
        out.put_message(number, |out| {
            out.put_bytes_field(key_value::KEY, key.as_bytes());
            out.put_message(key_value::VALUE, |out| put_value(value, depth + 1, out));
        });
    }
}

fn put_value(value: &Value, depth: usize, out: &mut Vec<u8>) {
    use deepspan_core::data::Value as Otlp;
    let mut nested = Vec::new();
    match value {
        Value::Null => Otlp::Empty.encode(out),
        Value::Bool(flag) => Otlp::Bool(*flag).encode(out),
        Value::Number(number) => number
            .as_i64()
            .map_or(Otlp::Double(number.as_f64().unwrap_or_default()), Otlp::Int)
            .encode(out),
        Value::String(text) => Otlp::Str(text.as_bytes()).encode(out),
        _ if depth >= MAX_DEPTH => Otlp::Str(value.to_string().as_bytes()).encode(out),
        Value::Array(items) => {
            items.iter().for_each(|item| {
                nested.put_message(array_value::VALUES, |out| put_value(item, depth + 1, out))
            });
            Otlp::Array(&nested).encode(out);
        }
        Value::Object(_) => {
            put_pairs(value, key_value_list::VALUES, depth, &mut nested);
            Otlp::Map(&nested).encode(out);
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Root {
    #[default]
    Body,
    Attributes,
    Resource,
}

/// A part of an entry, such as `body`, `attributes.level` or `resource["k8s.pod.name"]`.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Field {
    root: Root,
    keys: Vec<String>,
}

impl TryFrom<String> for Field {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let field = Self::take(&text).filter(|(_, rest)| rest.is_empty());
        field
            .map(|(field, _)| field)
            .ok_or(r#"expected a field such as body, attributes.name or resource["a.b"]"#)
    }
}

impl Field {
    pub fn attribute(keys: &[&str]) -> Self {
        Self { root: Root::Attributes, keys: keys.iter().map(|key| key.to_string()).collect() }
    }

    /// The field at the start of `text`, and the rest.
    pub fn take(text: &str) -> Option<(Self, &str)> {
        let roots =
            [("body", Root::Body), ("attributes", Root::Attributes), ("resource", Root::Resource)];
        let (root, mut rest) =
            roots.iter().find_map(|(name, root)| Some((*root, text.strip_prefix(name)?)))?;
        let mut keys = Vec::new();
        loop {
            let key;
            (key, rest) = match rest.as_bytes() {
                [b'.', ..] => rest[1..].split_at(
                    rest[1..]
                        .find(|it: char| it.is_whitespace() || ".[()=!<>&|".contains(it))
                        .unwrap_or(rest.len() - 1),
                ),
                [b'[', b'"', ..] => rest[2..].split_once("\"]")?,
                [b'[', b'\'', ..] => rest[2..].split_once("']")?,
                _ => return Some((Self { root, keys }, rest)),
            };
            keys.push(key.to_owned());
        }
    }

    pub fn get<'e>(&self, entry: &'e Entry) -> Option<&'e Value> {
        let root = match self.root {
            Root::Body => &entry.body,
            Root::Attributes => &entry.attributes,
            Root::Resource => &entry.resource,
        };
        self.keys.iter().try_fold(root, |value, key| value.get(key))
    }

    fn root_mut<'e>(&self, entry: &'e mut Entry) -> &'e mut Value {
        match self.root {
            Root::Body => &mut entry.body,
            Root::Attributes => &mut entry.attributes,
            Root::Resource => &mut entry.resource,
        }
    }

    /// A map is merged into a map that is there.
    pub fn set(&self, entry: &mut Entry, new: Value) {
        let place = self.keys.iter().fold(self.root_mut(entry), |value, key| {
            if !value.is_object() {
                *value = Map::new().into();
            }
            &mut value[key]
        });
        match (place, new) {
            (Value::Object(old), Value::Object(new)) => old.extend(new),
            (place, new) => *place = new,
        }
    }

    pub fn remove(&self, entry: &mut Entry) -> Option<Value> {
        let root = self.root_mut(entry);
        let Some((last, above)) = self.keys.split_last() else { return Some(root.take()) };
        above
            .iter()
            .try_fold(root, |value, key| value.get_mut(key))?
            .as_object_mut()?
            .shift_remove(last)
    }
}
