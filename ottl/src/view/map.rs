//! Attributes as borrowed keys and values.

use std::borrow::Cow;

use deepspan_core::data::attributes::split_key_value;
use deepspan_core::data::fields::key_value;
use deepspan_core::data::wire::{self, Put};

use crate::value::owned;
use crate::{Text, Value};

#[derive(Debug, Clone)]
enum Entry<'a> {
    /// A whole `KeyValue`, and its two parts.
    Encoded {
        pair: &'a [u8],
        key: &'a [u8],
        value: &'a [u8],
    },
    Edited {
        key: Text<'a>,
        value: Value<'a>,
    },
}

impl<'a> Entry<'a> {
    #[inline]
    fn key(&self) -> &[u8] {
        match self {
            Self::Encoded { key, .. } => key,
            Self::Edited { key, .. } => key,
        }
    }

    fn shared_key(&self) -> Text<'a> {
        match self {
            Self::Encoded { key, .. } => Cow::Borrowed(key),
            Self::Edited { key, .. } => key.clone(),
        }
    }

    #[inline]
    fn value(&self) -> Value<'a> {
        match self {
            Self::Encoded { value, .. } => Value::decode(value),
            Self::Edited { value, .. } => value.clone(),
        }
    }
}

/// An ordered map. Where a sender repeats a key, the first copy is the one that is read.
#[derive(Debug, Clone, Default)]
pub struct Map<'a> {
    entries: Vec<Entry<'a>>,
    changed: bool,
}

impl<'a> Map<'a> {
    /// The attributes that a validated `message` holds in field `number`.
    #[inline]
    pub fn decode(message: &'a [u8], number: u32) -> Self {
        let mut entries = Vec::with_capacity((message.len() / 16).min(16));
        for pair in wire::repeated(message, number) {
            let (key, value) = split_key_value(pair);
            entries.push(Entry::Encoded { pair, key, value });
        }
        Self { entries, changed: false }
    }

    /// Appends each entry as field `number`.
    #[inline]
    pub fn encode(&self, number: u32, out: &mut Vec<u8>) {
        for entry in &self.entries {
            match entry {
                Entry::Encoded { pair, .. } => out.put_bytes_field(number, pair),
                Entry::Edited { key, value } => out.put_message(number, |out| {
                    out.put_bytes_field(key_value::KEY, key);
                    out.put_message(key_value::VALUE, |out| value.encode(out));
                }),
            }
        }
    }

    /// The number of entries, counting each copy of a repeated key.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// True if it has no entries.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn is_changed(&self) -> bool {
        self.changed
    }

    #[inline]
    fn position(&self, key: &[u8]) -> Option<usize> {
        self.entries.iter().position(|entry| entry.key() == key)
    }

    /// Looks for `key` without decoding any value.
    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        self.position(key).is_some()
    }

    /// The value of the first copy of `key`. The search is linear.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<Value<'a>> {
        self.position(key).map(|position| self.entries[position].value())
    }

    /// The keys in order, without decoding their values.
    pub fn keys(&self) -> impl Iterator<Item = Text<'a>> {
        self.entries.iter().map(Entry::shared_key)
    }

    /// The entries in order, decoding each value as it comes.
    pub fn iter(&self) -> impl Iterator<Item = (Text<'a>, Value<'a>)> {
        self.entries.iter().map(|entry| (entry.shared_key(), entry.value()))
    }

    /// Replaces the value of `key`, or adds it at the end.
    #[inline]
    pub fn insert(&mut self, key: impl Into<Text<'a>>, value: Value<'a>) {
        let key = key.into();
        match self.position(&key) {
            Some(position) => self.entries[position] = Entry::Edited { key, value },
            None => self.entries.push(Entry::Edited { key, value }),
        }
        self.changed = true;
    }

    /// Adds an entry whose key the caller knows to be new.
    pub(crate) fn push(&mut self, key: impl Into<Text<'a>>, value: Value<'a>) {
        self.entries.push(Entry::Edited { key: key.into(), value });
        self.changed = true;
    }

    /// Removes every copy of `key`. The last entry fills the gap, as in the Collector, which
    /// matters to functions that depend on order.
    #[inline]
    pub fn remove(&mut self, key: &[u8]) {
        while let Some(position) = self.position(key) {
            self.entries.swap_remove(position);
            self.changed = true;
        }
    }

    /// Keeps the entries whose key passes `keep`, in their order.
    pub fn retain(&mut self, mut keep: impl FnMut(&[u8]) -> bool) {
        let before = self.entries.len();
        self.entries.retain(|entry| keep(entry.key()));
        self.changed |= self.entries.len() != before;
    }

    /// Replaces each value for which `replace` returns another.
    pub fn update(&mut self, mut replace: impl FnMut(&[u8], Value<'a>) -> Option<Value<'a>>) {
        for entry in &mut self.entries {
            if let Some(value) = replace(entry.key(), entry.value()) {
                *entry = Entry::Edited { key: entry.shared_key(), value };
                self.changed = true;
            }
        }
    }

    /// Takes the entries of `other`. Unlike an assignment, this marks the map as changed.
    pub fn replace(&mut self, other: Self) {
        *self = Self { entries: other.entries, changed: true };
    }

    /// Copies whatever it borrows, so that it can outlive the request.
    pub fn into_owned(self) -> Map<'static> {
        let own = |entry: Entry<'a>| match entry {
            Entry::Edited { key, value } => {
                Entry::Edited { key: owned(key), value: value.into_owned() }
            }
            encoded => Entry::Edited {
                key: encoded.key().to_vec().into(),
                value: encoded.value().into_owned(),
            },
        };
        Map { entries: self.entries.into_iter().map(own).collect(), changed: self.changed }
    }
}

/// Ignores order.
impl PartialEq for Map<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().all(|(key, value)| other.get(&key) == Some(value))
    }
}

/// A later copy of a key replaces the value of an earlier one.
impl<'a> FromIterator<(Text<'a>, Value<'a>)> for Map<'a> {
    fn from_iter<I: IntoIterator<Item = (Text<'a>, Value<'a>)>>(pairs: I) -> Self {
        let mut map = Self::default();
        // Senders choose how many keys there are, so long maps must not be searched linearly.
        let mut positions = std::collections::HashMap::new();
        for (key, value) in pairs {
            if map.len() < 32 {
                map.insert(key, value);
                continue;
            }
            if positions.is_empty() {
                positions.extend(map.keys().zip(0..));
            }
            match *positions.entry(key.clone()).or_insert(map.len()) {
                position if position == map.len() => map.push(key, value),
                position => map.entries[position] = Entry::Edited { key, value },
            }
        }
        map
    }
}
