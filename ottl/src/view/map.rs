//! Attributes as borrowed keys and values.

use std::borrow::Cow;
use std::ops::Range;

use deepspan_core::data::attributes::split_key_value;
use deepspan_core::data::fields::key_value;
use deepspan_core::data::wire::{self, Put, Wire};

use crate::value::owned;
use crate::{Text, Value};

#[derive(Debug, Clone)]
enum Entry<'a> {
    /// A whole field that holds a `KeyValue`, and the two parts of that.
    Encoded {
        field: &'a [u8],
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

    fn encode(&self, number: u32, out: &mut Vec<u8>) {
        match self {
            Self::Encoded { field, .. } => {
                if let Some(Wire::Bytes(pair)) = wire::fields(field).next().map(|it| it.value) {
                    out.put_bytes_field(number, pair);
                }
            }
            Self::Edited { key, value } => out.put_message(number, |out| {
                out.put_bytes_field(key_value::KEY, key);
                out.put_message(key_value::VALUE, |out| value.encode(out));
            }),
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

/// Keys of one length often start alike, so the last byte spares most calls of `memcmp`.
#[inline(always)]
pub(super) fn is_same_key(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.last() == b.last() && a == b
}

/// Where `part` is in `whole`, if it is a slice of that.
#[inline(always)]
fn range_in(whole: &[u8], part: &[u8]) -> Option<Range<usize>> {
    let start = part.as_ptr().addr().checked_sub(whole.as_ptr().addr())?;
    Some(start..start + part.len()).filter(|range| range.end <= whole.len())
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
        let mut fields = wire::fields(message);
        while let Some((field, pair)) = fields.next_delimited(number) {
            // With room made first, the entry is built in place and not on the stack.
            entries.reserve(1);
            let (key, value) = split_key_value(pair);
            if entries.len() < entries.capacity() {
                entries.push(Entry::Encoded { field, key, value });
            }
        }
        Self { entries, changed: false }
    }

    /// Appends each entry as field `number`.
    #[inline]
    pub fn encode(&self, number: u32, out: &mut Vec<u8>) {
        self.entries.iter().for_each(|entry| entry.encode(number, out));
    }

    /// For a map just decoded from `message`: where its entries are, if nothing lies between them.
    #[inline]
    pub(super) fn extent_in(&self, message: &[u8]) -> Option<Range<usize>> {
        let mut extent: Option<Range<usize>> = None;
        for entry in &self.entries {
            let Entry::Encoded { field, .. } = entry else { return None };
            let own = range_in(message, field)?;
            match &mut extent {
                Some(extent) if extent.end == own.start => extent.end = own.end,
                Some(_) => return None,
                None => extent = Some(own),
            }
        }
        Some(extent.unwrap_or(message.len()..message.len()))
    }

    /// Appends `message` with these entries in place of those at `extent`, which are field `number`.
    /// What is unchanged is copied in runs.
    #[inline]
    pub(super) fn encode_within(
        &self,
        message: &[u8],
        extent: Range<usize>,
        number: u32,
        out: &mut Vec<u8>,
    ) {
        let mut run = 0..extent.start;
        let mut copy = |next: Range<usize>, out: &mut Vec<u8>| {
            if run.end == next.start {
                run.end = next.end;
            } else {
                out.extend_from_slice(&message[std::mem::replace(&mut run, next)]);
            }
        };
        let nothing = 0..0;
        for entry in &self.entries {
            match entry {
                // An entry of a nested map has another tag.
                Entry::Encoded { field, .. }
                    if u32::from(field[0]) == number << 3 | 2
                        && let Some(own) = range_in(message, field) =>
                {
                    copy(own, out)
                }
                _ => {
                    copy(nothing.clone(), out);
                    entry.encode(number, out);
                }
            }
        }
        copy(extent.end..message.len(), out);
        out.extend_from_slice(&message[run]);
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
        self.entries.iter().position(|entry| is_same_key(entry.key(), key))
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
        let mut position = 0;
        while let Some(entry) = self.entries.get(position) {
            if is_same_key(entry.key(), key) {
                self.entries.swap_remove(position);
                self.changed = true;
            } else {
                position += 1;
            }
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
