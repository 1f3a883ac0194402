//! `include` and `exclude`, the matching that came before OTTL.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use deepspan_core::config::Node;
use deepspan_core::data::Signal;
use deepspan_core::data::fields::{log_record, metric, scope, span};
use deepspan_core::data::schema::{SEVERITIES, SPAN_KINDS};
use deepspan_ottl::view::{Item, Level};
use deepspan_ottl::{Value, pattern};
use regex::bytes::Regex;
use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Properties {
    pub match_type: String,
    pub regexp: Option<RegexpCache>,
    pub services: Vec<String>,
    pub span_names: Vec<String>,
    pub span_kinds: Vec<String>,
    pub log_bodies: Vec<String>,
    pub log_severity_texts: Vec<String>,
    pub log_severity_number: Option<Severity>,
    pub metric_names: Vec<String>,
    pub attributes: Vec<Attribute>,
    pub resources: Vec<Attribute>,
    pub libraries: Vec<Library>,
}

/// The Collector's cache of match results. Its keys are taken, with a warning.
pub type RegexpCache = Node;
pub const NO_CACHE: &str = "has no effect: matches are not cached";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Attribute {
    key: String,
    value: Node,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Library {
    name: String,
    version: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Severity {
    /// A number, or a name such as WARN.
    min: Node,
    match_undefined: bool,
}

/// A YAML value as an attribute's.
pub fn value_of(node: &Node) -> Value<'static> {
    match node {
        Node::Null => Value::Nil,
        Node::Bool(flag) => Value::Bool(*flag),
        Node::Int(number) => Value::Int(*number as i64),
        Node::Float(number) => Value::Double(*number),
        Node::Text(text) => text.clone().into(),
        Node::List(list) => Value::List(list.iter().map(value_of).collect()),
        Node::Map(entries) => {
            let entry =
                |(key, value): &(String, Node)| (key.clone().into_bytes().into(), value_of(value));
            Value::Map(entries.iter().map(entry).collect())
        }
        Node::Expanded { value, .. } => value_of(value),
    }
}

enum Texts {
    Exact(HashSet<Vec<u8>, foldhash::fast::RandomState>),
    Patterns(Vec<Regex>),
}

impl Texts {
    fn new(match_type: &str, texts: &[String]) -> Result<Self> {
        Ok(match match_type {
            "strict" => Self::Exact(texts.iter().map(|text| text.clone().into_bytes()).collect()),
            "regexp" => Self::Patterns(
                texts.iter().map(|text| pattern::regex(text)).collect::<Result<_, _>>()?,
            ),
            "expr" => bail!("`match_type: expr` is not supported: use OTTL conditions"),
            _ => bail!("`match_type` must be strict or regexp"),
        })
    }

    fn has(&self, text: &[u8]) -> bool {
        match self {
            Self::Exact(texts) => texts.contains(text),
            Self::Patterns(patterns) => patterns.iter().any(|pattern| pattern.is_match(text)),
        }
    }
}

enum Expected {
    Present,
    Equal(Value<'static>),
    Matching(Texts),
}

enum Check {
    /// A string field, by level and number.
    Field(Level, u32, Texts),
    Service(Texts),
    Kind(Texts),
    Body(Texts),
    Severity {
        min: i32,
        match_undefined: bool,
    },
    Attribute(Level, String, Expected),
}

impl Check {
    fn holds(&self, item: &Item<'_>) -> bool {
        let record = &item[Level::Record];
        match self {
            Self::Field(level, number, texts) => texts.has(&item[*level].text(*number)),
            Self::Service(texts) => {
                let name = item[Level::Resource].attribute(b"service.name");
                texts.has(&name.unwrap_or("<nil-service-name>".into()).to_text())
            }
            Self::Kind(texts) => texts
                .has(SPAN_KINDS.get(record.number(span::KIND) as usize).unwrap_or(&"").as_bytes()),
            Self::Body(texts) => texts.has(&record.value(log_record::BODY).to_text()),
            Self::Severity { min, match_undefined } => {
                match record.number(log_record::SEVERITY_NUMBER) as i32 {
                    0 => *match_undefined,
                    severity => severity >= *min,
                }
            }
            Self::Attribute(level, key, expected) => item[*level]
                .attribute(key.as_bytes())
                .is_some_and(|value| match (expected, value) {
                    (Expected::Present, _) => true,
                    (Expected::Equal(expected), value) => value == *expected,
                    (_, Value::Double(number)) if let Expected::Matching(texts) = expected => {
                        texts.has(number.to_string().as_bytes())
                    }
                    (Expected::Matching(texts), value) => {
                        matches!(value, Value::Str(_) | Value::Int(_) | Value::Bool(_))
                            && texts.has(&value.to_text())
                    }
                }),
        }
    }
}

impl Properties {
    fn checks(&self, signal: Signal) -> Result<Vec<Check>> {
        use Signal::*;
        let texts = |texts: &[String]| Texts::new(&self.match_type, texts);
        let mut checks = Vec::new();
        type Build = fn(Texts) -> Check;
        let lists: [(&str, Signal, &[String], Build); 6] = [
            ("services", Traces, &self.services, Check::Service),
            ("span_names", Traces, &self.span_names, |texts| {
                Check::Field(Level::Record, span::NAME, texts)
            }),
            ("span_kinds", Traces, &self.span_kinds, Check::Kind),
            ("metric_names", Metrics, &self.metric_names, |texts| {
                Check::Field(Level::Record, metric::NAME, texts)
            }),
            ("log_bodies", Logs, &self.log_bodies, Check::Body),
            ("log_severity_texts", Logs, &self.log_severity_texts, |texts| {
                Check::Field(Level::Record, log_record::SEVERITY_TEXT, texts)
            }),
        ];
        for (key, only, list, build) in lists.into_iter().filter(|(.., list, _)| !list.is_empty()) {
            ensure!(signal == only, "`{key}` cannot match {signal}");
            checks.push(build(texts(list)?));
        }
        for kind in self.span_kinds.iter().filter(|_| self.match_type == "strict") {
            ensure!(
                SPAN_KINDS.contains(&kind.as_str()),
                "`{kind}` is not a kind such as SPAN_KIND_SERVER"
            );
        }
        if let Some(severity) = &self.log_severity_number {
            ensure!(signal == Logs, "`log_severity_number` cannot match {signal}");
            checks.push(Check::Severity {
                min: severity.min()?,
                match_undefined: severity.match_undefined,
            });
        }
        let is_for_records = !self.attributes.is_empty() || !self.libraries.is_empty();
        ensure!(
            signal != Metrics || !is_for_records,
            "metrics match by `metric_names` and `resources`"
        );
        for Library { name, version } in &self.libraries {
            for (number, text) in
                [scope::NAME, scope::VERSION].into_iter().zip([name].into_iter().chain(version))
            {
                checks.push(Check::Field(Level::Scope, number, texts(std::slice::from_ref(text))?));
            }
        }
        for (level, attributes) in
            [(Level::Resource, &self.resources), (Level::Record, &self.attributes)]
        {
            for Attribute { key, value } in attributes {
                ensure!(!key.is_empty(), "an attribute has no `key`");
                let expected = match (value.plain(), self.match_type.as_str()) {
                    (Node::Null, _) => Expected::Present,
                    (_, "strict") => Expected::Equal(value_of(value)),
                    (Node::Text(text), _) => Expected::Matching(texts(std::slice::from_ref(text))?),
                    _ => {
                        bail!("the value of `{key}` needs `match_type: strict`, or to be a string")
                    }
                };
                checks.push(Check::Attribute(level, key.clone(), expected));
            }
        }
        Ok(checks)
    }
}

impl Severity {
    fn min(&self) -> Result<i32> {
        let text = self.min.to_text().unwrap_or("0".to_owned()).to_uppercase();
        let by_name = SEVERITIES.iter().position(|name| name["SEVERITY_NUMBER_".len()..] == text);
        match by_name.or(text.parse().ok()) {
            Some(number @ 0..=24) => Ok(number as i32),
            _ => bail!("`{text}` is not a severity such as WARN or 13"),
        }
    }
}

/// Selects the items that pass every check of `include` and fail some check of `exclude`.
#[derive(Default)]
pub struct Selector {
    include: Vec<Check>,
    exclude: Vec<Check>,
}

impl Selector {
    pub fn new(
        signal: Signal,
        include: Option<&Properties>,
        exclude: Option<&Properties>,
    ) -> Result<Self> {
        let checks = |properties: Option<&Properties>| {
            properties.map_or(Ok(Vec::new()), |properties| properties.checks(signal))
        };
        Ok(Self { include: checks(include)?, exclude: checks(exclude)? })
    }

    /// As [`new`](Self::new), where a block that is present must have something to match.
    pub fn required(
        signal: Signal,
        include: Option<&Properties>,
        exclude: Option<&Properties>,
    ) -> Result<Self> {
        let selector = Self::new(signal, include, exclude)?;
        ensure!(
            include.is_none() || !selector.include.is_empty(),
            "`include` has nothing to match"
        );
        ensure!(
            exclude.is_none() || !selector.exclude.is_empty(),
            "`exclude` has nothing to match"
        );
        Ok(selector)
    }

    pub fn selects_all(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    #[inline]
    pub fn selects(&self, item: &Item<'_>) -> bool {
        let passes = |checks: &[Check]| checks.iter().all(|check| check.holds(item));
        passes(&self.include) && (self.exclude.is_empty() || !passes(&self.exclude))
    }
}
