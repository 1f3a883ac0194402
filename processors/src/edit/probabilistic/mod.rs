//! The `probabilistic_sampler` processor. It keeps the same spans and logs as the Collector's.

mod decide;

use std::sync::Arc;

use anyhow::Result;
use deepspan_core::config::Section;
use deepspan_core::data::Signal;
use deepspan_core::data::fields::{log_record, span};
use deepspan_core::engine::{Context, Processor, ProcessorConfig, ProcessorFactory};
use deepspan_core::telemetry::Counter;
use deepspan_ottl::view::{Level, Message, Verdict};
use deepspan_ottl::{self as ottl, Text, Value};
use serde::Deserialize;

use super::{Edit, Request, editor, record_context};
use crate::consistent::{self, Marks, RANGE, TraceState};
use decide::{Decision, Evidence, Mode, NEVER, Policy, Sampler};

pub const FACTORY: ProcessorFactory = ProcessorFactory {
    name: "probabilistic_sampler",
    aliases: &[],
    signals: &[Signal::Traces, Signal::Logs],
    read,
};

const THRESHOLD_KEY: &[u8] = b"sampling.threshold";
const RANDOMNESS_KEY: &[u8] = b"sampling.randomness";

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum AttributeSource {
    #[serde(rename = "traceID")]
    TraceId,
    #[serde(rename = "record", alias = "")]
    Record,
}

#[derive(Clone, Deserialize)]
#[serde(default)]
struct Settings {
    sampling_percentage: f64,
    mode: Mode,
    hash_seed: u32,
    fail_closed: bool,
    sampling_precision: u32,
    attribute_source: AttributeSource,
    from_attribute: String,
    sampling_priority: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            sampling_percentage: 0.0,
            mode: Mode::HashSeed,
            hash_seed: 0,
            fail_closed: true,
            sampling_precision: 4,
            attribute_source: AttributeSource::TraceId,
            from_attribute: String::new(),
            sampling_priority: String::new(),
        }
    }
}

fn read(section: &mut Section<'_>) -> Box<dyn ProcessorConfig> {
    let settings: Settings = section.read();
    let percentage = settings.sampling_percentage;
    let is_valid = percentage == 0.0 || (100.0 / RANGE as f64..f64::INFINITY).contains(&percentage);
    section.check(is_valid, "sampling_percentage", "must be 0, or at least 1.4e-15");
    let is_valid = (1..=14).contains(&settings.sampling_precision);
    section.check(is_valid, "sampling_precision", "must be from 1 to 14");
    Box::new(settings)
}

impl ProcessorConfig for Settings {
    fn build(&self, context: &Context, signal: Signal) -> Result<Arc<dyn Processor>> {
        let names: &[&str] = match signal {
            Signal::Logs => &["logs_sampled"],
            _ => &["spans_processed", "traces_sampled"],
        };
        let counters = |policy: &str| {
            ["false", "true"].map(|sampled| {
                let counter = |name| {
                    let name = format!("otelcol_processor_probabilistic_sampler_count_{name}");
                    let labels = [("policy", policy), ("sampled", sampled)];
                    context.metrics.counter(&name, "Items that were sampled or not.", &labels)
                };
                names.iter().map(counter).collect()
            })
        };
        // In the order of `Policy`.
        let policies = [
            "missing_randomness",
            "trace_id_hash",
            if self.from_attribute.is_empty() { "trace_id_hash" } else { &self.from_attribute },
            "trace_id_w3c",
            "sampling_randomness",
            "sampling_priority",
        ];
        let sampler = Sampler::new(
            self.mode,
            self.sampling_percentage as f32,
            self.hash_seed,
            self.sampling_precision,
            self.fail_closed,
        );
        Ok(editor(
            context,
            Sampling { sampler, settings: self.clone(), counters: policies.map(counters) },
        ))
    }
}

struct Sampling {
    sampler: Sampler,
    settings: Settings,
    /// By policy, and then dropped or kept.
    counters: [[Vec<Counter>; 2]; 6],
}

/// Empty if it is all zeros.
fn trace_id<'a>(record: &Message<'a>, number: u32) -> Text<'a> {
    Some(record.text(number)).filter(|id| id.iter().any(|byte| *byte != 0)).unwrap_or_default()
}

impl Sampling {
    fn span(&self, span: &mut Message<'_>) -> Decision {
        let (text, id) = (span.text(span::TRACE_STATE), trace_id(span, span::TRACE_ID));
        let state = TraceState::parse(&text);
        let priority =
            span.attribute(b"sampling.priority").filter(|value| !matches!(value, Value::Bool(_)));
        let decision = self.sampler.decide(Evidence {
            marks: state.as_ref().map(|state| state.marks),
            trace_id: &id,
            hashed: (!id.is_empty()).then_some((&id, Policy::TraceIdHash)),
            priority: match priority.and_then(|value| value.like_double().ok()?) {
                Some(0.0) => Some(NEVER),
                Some(0.0..) => Some(0),
                _ => None,
            },
        });
        if let (true, Some(marks), Some(mut state)) = (decision.keeps, decision.marks, state) {
            state.marks = marks;
            span.set_text(span::TRACE_STATE, state.to_text().as_bytes());
        }
        decision
    }

    fn log(&self, record: &mut Message<'_>) -> Decision {
        let Settings { from_attribute, sampling_priority, attribute_source, .. } = &self.settings;
        let named = |key: &str| record.attribute(key.as_bytes()).filter(|_| !key.is_empty());
        let mark = |key: &[u8], parse: fn(&str) -> Option<u64>| match record.attribute(key) {
            Some(Value::Str(text)) if !text.is_empty() => {
                parse(str::from_utf8(&text).ok()?).map(Some)
            }
            _ => Some(None),
        };
        let marks = mark(THRESHOLD_KEY, consistent::parse_threshold)
            .zip(mark(RANDOMNESS_KEY, consistent::parse_randomness))
            .map(|(threshold, randomness)| Marks { threshold, randomness });
        let id = trace_id(record, log_record::TRACE_ID);
        let (hashed, policy) = match named(from_attribute) {
            _ if *attribute_source == AttributeSource::TraceId && !id.is_empty() => {
                (id.clone(), Policy::TraceIdHash)
            }
            Some(Value::Bytes(bytes)) => (bytes, Policy::AttributeHash),
            other => (other.unwrap_or_default().to_text(), Policy::AttributeHash),
        };
        let percentage = match named(sampling_priority) {
            Some(Value::Int(number)) => number as f64,
            Some(Value::Double(number)) => number,
            _ => 0.0,
        };
        let decision = self.sampler.decide(Evidence {
            marks,
            trace_id: &id,
            hashed: (!hashed.is_empty()).then_some((&hashed, policy)),
            priority: consistent::threshold_of(
                percentage / 100.0,
                self.settings.sampling_precision,
            ),
        });
        if let (true, Some(new)) = (decision.keeps, decision.marks) {
            let attributes = record.attributes_mut();
            if let Some(randomness) = new.randomness {
                attributes.insert(RANDOMNESS_KEY, consistent::randomness_text(randomness).into());
            }
            if let Some(threshold) = new.threshold {
                attributes.insert(THRESHOLD_KEY, consistent::threshold_text(threshold).into());
            }
        }
        decision
    }
}

impl Edit for Sampling {
    fn apply(&self, request: &mut Request<'_>) -> ottl::Result<()> {
        let (signal, mut counts) = (request.signal, [[0; 2]; 6]);
        request.each(record_context(signal), &(), |(), item, _| {
            let record = &mut item[Level::Record];
            let decision =
                if signal == Signal::Logs { self.log(record) } else { self.span(record) };
            counts[decision.policy as usize][usize::from(decision.keeps)] += 1;
            Ok(if decision.keeps { Verdict::Keep } else { Verdict::Drop })
        })?;
        for (counters, count) in self.counters.as_flattened().iter().zip(counts.as_flattened()) {
            counters.iter().filter(|_| *count > 0).for_each(|counter| counter.add(*count));
        }
        Ok(())
    }
}
