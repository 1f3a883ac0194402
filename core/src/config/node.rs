//! A config as a tree, and paths into it.

use std::fmt;

use serde::ser::{Serialize, Serializer};

/// A YAML value. A settings struct may hold one, to read a part of its config by hand.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Node {
    /// `null`, or a key with nothing after it.
    #[default]
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// Wide enough for any `i64` or `u64`.
    Int(i128),
    /// A number that is not written as an integer.
    Float(f64),
    /// A string.
    Text(String),
    /// A YAML sequence.
    List(Vec<Node>),
    /// In the order written.
    Map(Vec<(String, Node)>),
    /// The result of a lone `${...}`: parsed as YAML, though a string setting gets the text.
    Expanded {
        /// What the text means as YAML.
        value: Box<Node>,
        /// What the reference stood for, unparsed.
        text: String,
    },
}

impl Node {
    /// The value itself, whether or not it came from a reference.
    pub fn plain(&self) -> &Node {
        match self {
            Self::Expanded { value, .. } => value.plain(),
            other => other,
        }
    }

    /// True also for a reference that expanded to null.
    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Self::Null)
    }

    /// The entries of a map; none for any other value.
    pub fn entries(&self) -> &[(String, Node)] {
        match self.plain() {
            Self::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The value of a key, or the element of a list at a decimal index.
    pub fn get(&self, key: &str) -> Option<&Node> {
        match self.plain() {
            Self::List(items) => items.get(key.parse::<usize>().ok()?),
            _ => self.entries().iter().find(|(name, _)| name == key).map(|(_, value)| value),
        }
    }

    /// A scalar as the text that a string setting receives.
    pub fn to_text(&self) -> Option<String> {
        match self {
            Self::Text(text) | Self::Expanded { text, .. } => Some(text.clone()),
            Self::Null => Some(String::new()),
            Self::Bool(flag) => Some(flag.to_string()),
            Self::Int(number) => Some(number.to_string()),
            Self::Float(number) => Some(number.to_string()),
            Self::List(_) | Self::Map(_) => None,
        }
    }

    /// Maps merge deeply; anything else is replaced, as in the Collector.
    pub fn merge(&mut self, later: Node) {
        match (self, later) {
            (Self::Map(entries), Self::Map(additions)) => {
                for (key, value) in additions {
                    match entries.iter_mut().find(|(name, _)| *name == key) {
                        Some((_, earlier)) => earlier.merge(value),
                        None => entries.push((key, value)),
                    }
                }
            }
            (earlier, later) => *earlier = later,
        }
    }

    /// A copy in which each scalar whose path satisfies `is_secret` is masked, as are credentials in URLs.
    pub fn redacted(&self, path: &KeyPath, is_secret: &dyn Fn(&KeyPath) -> bool) -> Node {
        match self.plain() {
            Self::Map(entries) if !matches!(self, Self::Expanded { .. }) || !is_secret(path) => {
                let mask = |(key, value): &(String, Node)| {
                    (key.clone(), value.redacted(&path.join(key), is_secret))
                };
                Self::Map(entries.iter().map(mask).collect())
            }
            Self::List(items) if !matches!(self, Self::Expanded { .. }) || !is_secret(path) => {
                let mask =
                    |(index, item): (usize, &Node)| item.redacted(&path.join(index), is_secret);
                Self::List(items.iter().enumerate().map(mask).collect())
            }
            Self::Null => Self::Null,
            _ if is_secret(path) => Self::Text("[REDACTED]".into()),
            Self::Text(text) => Self::Text(without_url_credentials(text)),
            _ => self.clone(),
        }
    }

    /// Names the type without showing the value, which may be a secret.
    pub(super) fn describe(&self) -> &'static str {
        match self {
            Self::Null => "nothing",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a fraction",
            Self::Text(_) => "a string",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
            Self::Expanded { value, .. } => value.describe(),
        }
    }
}

/// Masks a URL's user information and query.
fn without_url_credentials(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else {
        return text.to_owned();
    };
    let (user, rest) = rest.rsplit_once('@').map_or(("", rest), |(_, rest)| ("[REDACTED]@", rest));
    let (rest, query) = rest.split_once('?').map_or((rest, ""), |(rest, _)| (rest, "?[REDACTED]"));
    format!("{scheme}://{user}{rest}{query}")
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Int(number) => serializer.serialize_i128(*number),
            Self::Float(number) => serializer.serialize_f64(*number),
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(items) => serializer.collect_seq(items),
            Self::Map(entries) => serializer.collect_map(entries.iter().map(|(k, v)| (k, v))),
            Self::Expanded { value, .. } => value.serialize(serializer),
        }
    }
}

/// A place in a config, written as the Collector does: `exporters::otlp::tls`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct KeyPath(pub(super) Vec<String>);

impl KeyPath {
    /// Descends by one key, an index, or several joined with `::`. An empty string stays put.
    pub fn join(&self, relative: impl ToString) -> Self {
        let relative = relative.to_string();
        let steps = relative.split("::").filter(|step| !step.is_empty()).map(str::to_owned);
        Self(self.0.iter().cloned().chain(steps).collect())
    }

    /// The keys and list indexes, from the root down.
    pub fn steps(&self) -> &[String] {
        &self.0
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("::"))
    }
}
