//! Paths: what they name, and getting and setting through their keys.

mod field;
mod table;
mod trace_state;

use deepspan_core::data::{Metadata, Sender, Signal};

use crate::compile::unknown;
use crate::expression::Expression;
use crate::view::{Item, Level, Map};
use crate::{Context, Error, MAX_VALUE_BYTES, MAX_VALUE_DEPTH, Result, Text, Value};
use field::{Codec, Field};
pub use table::enum_value;

/// The longest list that setting an index on nothing creates.
const MAX_NEW_LIST: i64 = 10_000;

#[derive(Debug, Clone, Copy)]
enum Root {
    Attributes(Level),
    Cache,
    Field(Field),
    Metadata,
    Auth,
}

#[derive(Debug)]
pub struct Path {
    root: Root,
    keys: Vec<Expression>,
}

impl Path {
    /// `names` may leave out the context only where `allow_bare`.
    pub fn resolve(
        signal: Signal,
        context: Context,
        allow_bare: bool,
        names: &[String],
        keys: Vec<Expression>,
    ) -> Result<Self> {
        let written = names.join(".");
        let (mut owner, mut rest) = (context, names);
        while let [first, after @ ..] = rest
            && let Some(named) = Context::named(first).filter(|_| !after.is_empty())
        {
            if named > owner || !Context::of(signal).contains(&named) {
                let context = context.name();
                return Err(format!("`{written}` is out of reach of the {context} context").into());
            }
            (owner, rest) = (named, after);
        }
        let (fields, attributes) = (table::fields(owner), table::attributes_name(owner));
        let root = match rest.join(".").as_str() {
            "otelcol.client.metadata" => Root::Metadata,
            "otelcol.client.auth.attributes" => Root::Auth,
            _ if !allow_bare && rest.len() == names.len() => {
                let example = format!("{}.{written}", context.name());
                return Err(format!("`{written}` needs its context, as in `{example}`").into());
            }
            "cache" if owner == context => Root::Cache,
            "cache" => return Err(format!("the cache here is `{}.cache`", context.name()).into()),
            name if name == attributes => Root::Attributes(owner.level()),
            name => match fields.iter().find(|(known, _)| *known == name) {
                Some((_, field)) => Root::Field(*field),
                None => {
                    let known = fields.iter().map(|(name, _)| *name).chain([attributes, "cache"]);
                    return Err(unknown(&format!("{} path", owner.name()), name, known));
                }
            },
        };
        let most_keys = match root {
            Root::Field(Field { codec: Codec::TraceState | Codec::Packed(_), .. }) => 1,
            Root::Field(field) if field.codec != Codec::Any => 0,
            _ => MAX_VALUE_DEPTH,
        };
        if keys.len() > most_keys {
            return Err(format!("`{written}` has too many keys: it takes {most_keys}").into());
        }
        Ok(Self { root, keys })
    }

    /// The level and the key, if this is like `span.attributes["key"]`.
    #[inline]
    pub fn as_attribute(&self) -> Option<(Level, &[u8])> {
        match (&self.root, &self.keys[..]) {
            (Root::Attributes(level), [Expression::Constant(Value::Str(key))]) => {
                Some((*level, key))
            }
            _ => None,
        }
    }

    #[inline]
    pub fn get<'a>(&'a self, item: &Item<'a>) -> Result<Value<'a>> {
        let mut keys = self.keys.iter().map(|key| key.evaluate(item));
        let mut value = match self.root {
            Root::Attributes(level) => match keys.next() {
                None => Value::Map(item[level].attributes()),
                Some(key) => match item[level].attribute(&key?.into_str()?) {
                    Some(value) => value,
                    None => return Ok(Value::Nil),
                },
            },
            Root::Cache => match keys.next() {
                None => Value::Map(item.cache.clone()),
                Some(key) => match item.cache.get(&key?.into_str()?) {
                    Some(value) => value,
                    None => return Ok(Value::Nil),
                },
            },
            Root::Field(field) => match (field.codec, field.get(item)) {
                (Codec::TraceState, Value::Str(state)) if let Some(key) = keys.next() => {
                    trace_state::get(&state, &key?.into_str()?).map(Value::from).unwrap_or_default()
                }
                (_, value) => value,
            },
            Root::Metadata => headers(item, |sender| &sender.metadata, Value::List),
            Root::Auth => headers(item, |sender| &sender.auth, |mut all| all.remove(0)),
        };
        for key in keys {
            match index(value, key?)? {
                Some(inner) => value = inner,
                None => return Ok(Value::Nil),
            }
        }
        Ok(value)
    }

    /// The attributes or the cache that this path starts at.
    #[inline]
    fn root_map<'m, 'a>(&self, item: &'m mut Item<'a>) -> Option<&'m mut Map<'a>> {
        match self.root {
            Root::Attributes(level) => Some(item[level].attributes_mut()),
            Root::Cache => Some(&mut item.cache),
            _ => None,
        }
    }

    pub fn set<'a>(&'a self, item: &mut Item<'a>, value: Value<'a>) -> Result<()> {
        let keys = self.keys.iter().map(|key| key.evaluate(item));
        let keys: smallvec::SmallVec<[Value<'a>; 2]> = keys.collect::<Result<_>>()?;
        let storable = |depth: usize| value.check_storable(depth, &mut { MAX_VALUE_BYTES });
        let field = match self.root {
            Root::Field(field) => field,
            _ => {
                let map = self.root_map(item).ok_or("otelcol paths cannot be set")?;
                let Some((key, inner_keys)) = keys.split_first() else {
                    storable(MAX_VALUE_DEPTH + 1)?;
                    map.replace(if value == Value::Nil {
                        Map::default()
                    } else {
                        value.into_map()?
                    });
                    return Ok(());
                };
                let key = key.clone().into_str()?;
                storable(MAX_VALUE_DEPTH - inner_keys.len())?;
                let old = if inner_keys.is_empty() { None } else { map.get(&key) };
                map.insert(key, with(old.unwrap_or_default(), inner_keys, value)?);
                return Ok(());
            }
        };
        if field.codec == Codec::Any {
            storable(MAX_VALUE_DEPTH - keys.len())?;
        }
        let Some(key) = keys.first() else { return field.set(item, value) };
        let new = match field.get(item) {
            Value::Str(state) if field.codec == Codec::TraceState => {
                let key = key.clone().into_str()?;
                let state = trace_state::insert(&state, &key, &value.into_str()?);
                state.ok_or("the trace state or its new member is malformed")?.into()
            }
            Value::Nil => return Err(Value::Nil.mismatch("a map or a list")),
            old => with(old, &keys, value)?,
        };
        field.set(item, new)
    }

    /// Changes the map at this path, in place where it is the attributes or the cache.
    #[inline]
    pub fn edit_map<'a>(
        &'a self,
        item: &mut Item<'a>,
        edit: impl FnOnce(&mut Map<'a>) -> Result<()>,
    ) -> Result<()> {
        if self.keys.is_empty()
            && let Some(map) = self.root_map(item)
        {
            return edit(map);
        }
        let mut map = self.get(item)?.into_map()?;
        edit(&mut map)?;
        if map.is_changed() { self.set(item, Value::Map(map)) } else { Ok(()) }
    }

    /// How many levels the values of a map at this path may nest.
    pub fn depth_left(&self) -> usize {
        MAX_VALUE_DEPTH.saturating_sub(self.keys.len())
    }
}

fn headers<'a>(
    item: &Item<'a>,
    select: fn(&Sender) -> &Metadata,
    combine: fn(Vec<Value<'a>>) -> Value<'a>,
) -> Value<'a> {
    let Some(headers) = item.sender.map(select) else { return Value::Map(Map::default()) };
    let entry = |(name, _): (&'a str, _)| {
        (Text::from(name.as_bytes()), combine(headers.get(name).map(Value::from).collect()))
    };
    Value::Map(headers.iter().map(entry).collect())
}

fn position(list: &[Value<'_>], key: Value<'_>) -> Result<usize> {
    let position = usize::try_from(key.into_int()?).ok().filter(|at| *at < list.len());
    position.ok_or(Error::from("the index is out of bounds"))
}

/// None for a key that a map lacks.
pub fn index<'a>(value: Value<'a>, key: Value<'a>) -> Result<Option<Value<'a>>> {
    match value {
        Value::Map(map) => Ok(map.get(&key.into_str()?)),
        Value::List(mut list) => Ok(Some(list.swap_remove(position(&list, key)?))),
        other => Err(other.mismatch("a map or a list")),
    }
}

/// `old` with `new` put at `keys`. Maps and lists are created on the way.
fn with<'a>(old: Value<'a>, keys: &[Value<'a>], new: Value<'a>) -> Result<Value<'a>> {
    let Some((key, rest)) = keys.split_first() else { return Ok(new) };
    match (old, key) {
        (Value::Nil, Value::Int(at @ ..MAX_NEW_LIST)) => {
            let mut list = vec![Value::Nil; (*at).max(0) as usize];
            list.push(with(Value::Nil, rest, new)?);
            Ok(Value::List(list))
        }
        (Value::Nil, _) => with(Value::Map(Map::default()), keys, new),
        (Value::Map(mut map), _) => {
            let key = key.clone().into_str()?;
            let inner = with(map.get(&key).unwrap_or_default(), rest, new)?;
            map.insert(key, inner);
            Ok(Value::Map(map))
        }
        (Value::List(mut list), _) => {
            let at = position(&list, key.clone())?;
            list[at] = with(std::mem::take(&mut list[at]), rest, new)?;
            Ok(Value::List(list))
        }
        (other, _) => Err(other.mismatch("a map or a list")),
    }
}
