//! The questions that can be answered from one span or one I/O alone.

use std::ops::RangeInclusive;

use deepspan_core::data::fields::event;
use deepspan_core::data::{Attributes, StatusCode, Value, wire};
use foldhash::HashSet;
use regex::bytes::Regex;
use smallvec::SmallVec;

use super::item::{AttributeKey, Item, Phase};
use super::marks::{Mark, Marks};

pub enum Check {
    Status(Vec<StatusCode>),
    /// The span alone is long enough for a `latency` policy.
    LastsAtLeast(u64),
    IoSlowerThan(u64, Phase),
    Exception,
    TraceState {
        key: String,
        values: Vec<String>,
    },
    SampledFlag,
}

impl Check {
    #[inline]
    pub fn matches(&self, item: Item<'_>) -> bool {
        match (self, item) {
            (Self::Status(codes), _) => codes.contains(&item.status()),
            (Self::LastsAtLeast(ns), _) => item.duration_ns() >= *ns,
            (Self::IoSlowerThan(limit, phase), _) => item.io_ns(*phase) > Some(*limit),
            (Self::Exception, _) if item.status() == StatusCode::Error => true,
            (_, Item::Row(_)) => false,
            (Self::Exception, Item::Span(span)) => {
                span.events().any(|event| wire::bytes_field(event, event::NAME) == b"exception")
            }
            (Self::TraceState { key, values }, Item::Span(span)) => {
                trace_state_value(span.trace_state(), key.as_bytes())
                    .is_some_and(|found| values.iter().any(|value| value.as_bytes() == found))
            }
            (Self::SampledFlag, Item::Span(span)) => span.flags() & 1 == 1,
        }
    }

    /// Whether a match is an error or an outlier, for which a late span can still be kept.
    pub fn finds_symptom(&self) -> bool {
        matches!(self, Self::LastsAtLeast(_) | Self::IoSlowerThan(..) | Self::Exception)
    }
}

/// The value of `key` in a W3C tracestate.
pub fn trace_state_value<'a>(state: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    let mut members = state.split(|byte| *byte == b',');
    members.find_map(|member| member.trim_ascii().strip_prefix(key)?.strip_prefix(b"="))
}

pub enum Matcher {
    OneOf(HashSet<Box<[u8]>>),
    Patterns(Vec<Regex>),
    Within(RangeInclusive<i64>),
    Is(bool),
}

impl Matcher {
    fn matches(&self, value: Value<'_>) -> bool {
        match (self, value) {
            (_, Value::Str([])) => false,
            (Self::OneOf(values), Value::Str(text)) => values.contains(text),
            (Self::Patterns(patterns), Value::Str(text)) => {
                patterns.iter().any(|pattern| pattern.is_match(text))
            }
            (Self::Within(range), Value::Int(number)) => range.contains(&number),
            (Self::Within(range), Value::Double(number)) => {
                (*range.start() as f64..=*range.end() as f64).contains(&number)
            }
            (Self::Is(wanted), Value::Bool(flag)) => *wanted == flag,
            _ => false,
        }
    }
}

struct KeyChecks {
    key: AttributeKey,
    matchers: Vec<(Matcher, Mark)>,
}

impl KeyChecks {
    fn mark(&self, value: Value<'_>, marks: &mut Marks) {
        for (matcher, mark) in &self.matchers {
            if matcher.matches(value) {
                marks.set(*mark);
            }
        }
    }
}

/// All attribute policies together, so that a span's attributes are walked once.
#[derive(Default)]
pub struct AttributeChecks(Vec<KeyChecks>);

impl AttributeChecks {
    pub fn add(&mut self, key: &str, matcher: Matcher, mark: Mark) {
        match self.0.iter_mut().find(|checks| checks.key.name == key) {
            Some(checks) => checks.matchers.push((matcher, mark)),
            None => {
                let key = AttributeKey::new(key);
                self.0.push(KeyChecks { key, matchers: vec![(matcher, mark)] });
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn mark_item(&self, item: Item<'_>, marks: &mut Marks) {
        match item {
            _ if self.is_empty() => {}
            Item::Span(span) => self.mark_all(span.attributes(), marks),
            Item::Row(_) => {
                for checks in &self.0 {
                    if let Some(value) = item.attribute(&checks.key) {
                        checks.mark(value, marks);
                    }
                }
            }
        }
    }

    pub fn mark_all(&self, mut attributes: Attributes<'_>, marks: &mut Marks) {
        // Of a repeated key, the first counts.
        let mut seen = SmallVec::<[&[u8]; 4]>::new();
        while let Some((key, value)) = attributes.next_encoded() {
            if let Some(checks) = self.named(key).filter(|_| !seen.contains(&key)) {
                seen.push(key);
                checks.mark(Value::parse(value), marks);
            }
        }
    }

    pub fn mark_one(&self, key: &str, value: Value<'_>, marks: &mut Marks) {
        if let Some(checks) = self.named(key.as_bytes()) {
            checks.mark(value, marks);
        }
    }

    #[inline]
    fn named(&self, key: &[u8]) -> Option<&KeyChecks> {
        self.0.iter().find(|checks| checks.key.name.as_bytes() == key)
    }
}
