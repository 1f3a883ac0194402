//! The `redaction` processor: removes the attributes that are not allowed, and masks parts of the rest.

use std::sync::Arc;

use anyhow::Result;
use deepspan_core::config::{Secret, Section};
use deepspan_core::data::Signal;
use deepspan_core::data::fields::log_record;
use deepspan_core::data::wire::Put;
use deepspan_core::engine::{Context, Processor, ProcessorConfig, ProcessorFactory};
use deepspan_ottl::view::{Level, Map, Verdict};
use deepspan_ottl::{self as ottl, Value, pattern};
use regex::bytes::{Captures, Regex};
use ring::{digest, hmac};
use serde::Deserialize;

use super::{Edit, Request, editor};

pub const FACTORY: ProcessorFactory =
    ProcessorFactory { name: "redaction", aliases: &[], signals: Signal::ALL, read };

const SUMMARY_PREFIX: &str = "redaction.";
/// What can become of a key. The first two add to what an earlier processor has noted.
const FATES: [&str; 4] = ["redacted", "masked", "allowed", "ignored"];
const REDACTED: usize = 0;
const MASKED: usize = 1;
const ALLOWED: usize = 2;
const IGNORED: usize = 3;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Hash {
    #[default]
    #[serde(rename = "")]
    None,
    Md5,
    Sha1,
    HmacSha256,
    HmacSha512,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Summary {
    #[default]
    #[serde(alias = "")]
    Silent,
    Info,
    Debug,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Settings {
    allow_all_keys: bool,
    allowed_keys: Vec<String>,
    ignored_keys: Vec<String>,
    ignored_key_patterns: Vec<String>,
    blocked_key_patterns: Vec<String>,
    blocked_values: Vec<String>,
    allowed_values: Vec<String>,
    redact_all_types: bool,
    hash_function: Hash,
    hmac_key: Secret,
    masking_string: String,
    summary: Summary,
}

#[derive(Clone)]
struct Redaction {
    settings: Settings,
    ignored_keys: Vec<Regex>,
    blocked_keys: Vec<Regex>,
    blocked_values: Vec<Regex>,
    allowed_values: Vec<Regex>,
}

fn read(section: &mut Section<'_>) -> Box<dyn ProcessorConfig> {
    let settings: Settings = section.read();
    section.reject(&["db_sanitizer", "url_sanitizer"], "use `blocked_values`, or `transform`");
    let key_bytes = match settings.hash_function {
        Hash::HmacSha256 => 32,
        Hash::HmacSha512 => 64,
        _ => 0,
    };
    section.check(
        settings.hmac_key.expose().len() >= key_bytes,
        "hmac_key",
        format_args!("must be at least {key_bytes} bytes"),
    );
    let mut compile = |key: &str, patterns: &[String]| {
        patterns
            .iter()
            .filter_map(|it| pattern::regex(it).map_err(|error| section.error(key, error)).ok())
            .collect()
    };
    Box::new(Redaction {
        ignored_keys: compile("ignored_key_patterns", &settings.ignored_key_patterns),
        blocked_keys: compile("blocked_key_patterns", &settings.blocked_key_patterns),
        blocked_values: compile("blocked_values", &settings.blocked_values),
        allowed_values: compile("allowed_values", &settings.allowed_values),
        settings,
    })
}

impl ProcessorConfig for Redaction {
    fn build(&self, context: &Context, _: Signal) -> Result<Arc<dyn Processor>> {
        Ok(editor(context, self.clone()))
    }
}

/// The keys that met each of the [`FATES`].
type Notes = [Vec<String>; 4];

fn any_matches(patterns: &[Regex], text: &[u8]) -> bool {
    patterns.iter().any(|pattern| pattern.is_match(text))
}

fn is_listed(names: &[String], key: &[u8]) -> bool {
    names.iter().any(|name| name.as_bytes() == key)
}

fn is_summary(key: &[u8]) -> bool {
    let rest = str::from_utf8(key).ok().and_then(|key| key.strip_prefix(SUMMARY_PREFIX));
    let parts = rest.and_then(|rest| rest.strip_prefix("body.").unwrap_or(rest).split_once('.'));
    parts.is_some_and(|(fate, what)| FATES.contains(&fate) && matches!(what, "keys" | "count"))
}

impl Redaction {
    fn mask(&self, text: &[u8]) -> Vec<u8> {
        let Settings { hash_function, hmac_key, masking_string, .. } = &self.settings;
        let keyed = |algorithm| {
            hex::encode(hmac::sign(&hmac::Key::new(algorithm, hmac_key.expose().as_bytes()), text))
        };
        let mask = match hash_function {
            Hash::None if masking_string.is_empty() => "****".into(),
            Hash::None => masking_string.clone(),
            Hash::Md5 => hex::encode(md5::compute(text).0),
            Hash::Sha1 => hex::encode(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, text)),
            Hash::HmacSha256 => keyed(hmac::HMAC_SHA256),
            Hash::HmacSha512 => keyed(hmac::HMAC_SHA512),
        };
        mask.into_bytes()
    }

    /// None if no part of it is blocked.
    fn without_blocked_values(&self, text: &[u8]) -> Option<Value<'static>> {
        let replace = |text: Vec<u8>, it: &Regex| {
            it.replace_all(&text, |found: &Captures<'_>| self.mask(&found[0])).into_owned()
        };
        any_matches(&self.blocked_values, text)
            .then(|| Value::Str(self.blocked_values.iter().fold(text.to_vec(), replace).into()))
    }

    /// The fate that a key has whatever its value.
    fn fate_of(&self, key: &[u8]) -> Option<usize> {
        if is_listed(&self.settings.ignored_keys, key) || any_matches(&self.ignored_keys, key) {
            return Some(IGNORED);
        }
        (!self.settings.allow_all_keys && !is_listed(&self.settings.allowed_keys, key))
            .then_some(REDACTED)
    }

    fn redact_attributes(&self, attributes: &mut Map<'_>) {
        let (mut notes, keeps_summaries) =
            (Notes::default(), self.settings.summary > Summary::Silent);
        let is_exempt = |key: &[u8]| keeps_summaries && is_summary(key);
        attributes.update(|key, value| {
            let text = if self.settings.redact_all_types || matches!(value, Value::Str(_)) {
                value.to_text()
            } else {
                Default::default()
            };
            let (fate, masked) = match self.fate_of(key) {
                _ if is_exempt(key) => return None,
                Some(fate) => (fate, None),
                None if any_matches(&self.allowed_values, &text) => (ALLOWED, None),
                None if any_matches(&self.blocked_keys, key) => {
                    (MASKED, Some(Value::Str(self.mask(&text).into())))
                }
                None => (MASKED, Some(self.without_blocked_values(&text)?)),
            };
            notes[fate].push(String::from_utf8_lossy(key).into_owned());
            masked
        });
        if !notes[REDACTED].is_empty() {
            attributes.retain(|key| is_exempt(key) || self.fate_of(key) != Some(REDACTED));
        }
        self.summarise(notes, "", attributes);
    }

    /// `path` names `value` within a log's body, and is empty for the body itself.
    fn redact_body<'a>(&self, path: &str, value: Value<'a>, notes: &mut Notes) -> Value<'a> {
        let below =
            |step: &str| if path.is_empty() { step.to_owned() } else { format!("{path}.{step}") };
        match value {
            Value::Map(map) => Value::Map(Map::from_iter(map.iter().filter_map(|(key, value)| {
                let path = below(&String::from_utf8_lossy(&key));
                let (fate, value) = match self.fate_of(&key) {
                    Some(fate) => (fate, value),
                    None if any_matches(&self.blocked_keys, &key) => {
                        let text = if let Value::Str(text) = &value { text } else { &[][..] };
                        (MASKED, Value::Str(self.mask(text).into()))
                    }
                    None => return Some((key, self.redact_body(&path, value, notes))),
                };
                notes[fate].push(path);
                (fate != REDACTED).then_some((key, value))
            }))),
            Value::List(items) => {
                let redact =
                    |(index, item)| self.redact_body(&below(&format!("[{index}]")), item, notes);
                Value::List(items.into_iter().enumerate().map(redact).collect())
            }
            scalar => {
                let (text, name) = (scalar.to_text(), if path.is_empty() { "body" } else { path });
                if any_matches(&self.allowed_values, &text) {
                    notes[ALLOWED].push(name.into());
                    return scalar;
                }
                self.without_blocked_values(&text)
                    .inspect(|_| notes[MASKED].push(name.into()))
                    .unwrap_or(scalar)
            }
        }
    }

    fn summarise(&self, notes: Notes, part: &str, attributes: &mut Map<'_>) {
        let summary = self.settings.summary;
        for (fate, mut keys) in notes.into_iter().enumerate().filter(|_| summary > Summary::Silent)
        {
            let [names, total] = ["keys", "count"]
                .map(|what| format!("{SUMMARY_PREFIX}{part}{}.{what}", FATES[fate]).into_bytes());
            if fate > MASKED && attributes.contains(&total) {
                attributes.retain(|key| key != names && key != total);
            }
            if keys.is_empty() {
                continue;
            }
            let earlier =
                if let Some(Value::Int(count)) = attributes.get(&total) { count } else { 0 };
            attributes.insert(total, Value::Int(earlier.saturating_add(keys.len() as i64)));
            if summary == Summary::Debug && fate != IGNORED {
                let earlier = attributes.get(&names).map(|it| it.to_text()).unwrap_or_default();
                keys.extend(
                    String::from_utf8_lossy(&earlier).split_terminator(',').map(str::to_owned),
                );
                keys.sort();
                attributes.insert(names, keys.join(",").into());
            }
        }
    }
}

impl Edit for Redaction {
    fn apply(&self, request: &mut Request<'_>) -> ottl::Result<()> {
        use ottl::Context::{DataPoint, Log, Resource, Scope, Span, SpanEvent};
        let contexts: &[_] = match request.signal {
            Signal::Traces => &[Resource, Scope, Span, SpanEvent],
            Signal::Metrics => &[Resource, Scope, DataPoint],
            Signal::Logs => &[Resource, Scope, Log],
        };
        contexts.iter().try_for_each(|&context| {
            request.each(context, self, |redaction, item, _| {
                redaction.redact_attributes(item[context.level()].attributes_mut());
                if context == Log {
                    let (record, mut notes) = (&mut item[Level::Record], Notes::default());
                    let body =
                        redaction.redact_body("", record.value(log_record::BODY), &mut notes);
                    if !notes[REDACTED].is_empty() || !notes[MASKED].is_empty() {
                        record.write(log_record::BODY, |out| {
                            out.put_message(log_record::BODY, |out| body.encode(out))
                        });
                    }
                    redaction.summarise(notes, "body.", record.attributes_mut());
                }
                Ok(Verdict::Keep)
            })
        })
    }
}
