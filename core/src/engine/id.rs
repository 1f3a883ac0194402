//! How a config names components.

use std::fmt;
use std::str::FromStr;

/// The role of a component, which decides its section of the config.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Brings data into pipelines.
    Receiver,
    /// Changes, holds or drops data within a pipeline.
    Processor,
    /// Sends data out at the end of pipelines.
    Exporter,
    /// Ends some pipelines and begins others.
    Connector,
    /// A service outside the pipelines.
    Extension,
}

impl Kind {
    /// In the singular, as logs and metric labels have it: `receiver`.
    pub fn name(self) -> &'static str {
        self.section().trim_end_matches('s')
    }

    /// The top-level key that holds components of this kind.
    pub fn section(self) -> &'static str {
        match self {
            Self::Receiver => "receivers",
            Self::Processor => "processors",
            Self::Exporter => "exporters",
            Self::Connector => "connectors",
            Self::Extension => "extensions",
        }
    }
}

/// `type` or `type/name`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct ComponentId(String);

impl ComponentId {
    /// The part before any `/`, which picks the factory.
    pub fn type_name(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    /// The whole id, such as `otlp/backup`.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ComponentId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (type_name, name) = match text.split_once('/') {
            Some((type_name, name)) => (type_name.trim(), Some(name.trim())),
            None => (text.trim(), None),
        };
        let valid_type = type_name.len() <= 63
            && type_name.starts_with(|c: char| c.is_ascii_alphabetic())
            && type_name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !valid_type {
            return Err(format!(
                "`{text}` must start with a type: a letter, then letters, digits or _"
            ));
        }
        let Some(name) = name else {
            return Ok(Self(type_name.to_owned()));
        };
        let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || "$+<=>^`|~".contains(c);
        if !(1..=1024).contains(&name.len()) || name.contains(is_forbidden) {
            return Err(format!(
                "the name in `{text}` must be 1 to 1024 characters, without spaces or symbols"
            ));
        }
        Ok(Self(format!("{type_name}/{name}")))
    }
}

impl TryFrom<String> for ComponentId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for ComponentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
