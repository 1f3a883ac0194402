//! The `span_metrics` connector: counts and durations of spans, as metrics.

mod labels;
mod series;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use deepspan_core::config::GoDuration;
use deepspan_core::data::fields::{
    event, key_value, metric, metric_data, metrics_request, resource, resource_metrics,
    resource_spans, scope, scope_metrics, sum,
};
use deepspan_core::data::wire::{self, Put};
use deepspan_core::data::{
    Attributes, Batch, Data, Metrics, Refusal, Resource, Signal, SpanRef, attributes,
};
use deepspan_core::engine::{
    ConnectorConfig, ConnectorFactory, Context, MemoryBudget, Next, Now, Processor, Reservation,
};
use deepspan_core::telemetry::Counter;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::consistent::{RANGE, TraceState};
use labels::{BuiltIn, Dimensions};
use series::{Series, Shape};
use settings::{DEFAULT_NAMESPACE, Settings, Temporality, Unit};

pub const FACTORY: ConnectorFactory = ConnectorFactory {
    name: "span_metrics",
    aliases: &["spanmetrics"],
    signals: &[(Signal::Traces, Signal::Metrics)],
    read: |section| Box::new(settings::read(section)),
};

/// Series may take up one part in this many of the memory budget. A report is about as large
/// again, and an exporter makes a copy or two of that.
const BUDGET_SHARE: usize = 10;
/// In a row, for lack of memory.
const MOST_SKIPPED_REPORTS: usize = 9;

/// One of the metrics: calls, duration or events.
struct Instrument {
    name: String,
    unit: &'static str,
    shape: Shape,
    dimensions: Dimensions,
    counts_events: bool,
}

struct ResourceState {
    /// An encoded `Resource`.
    resource: Vec<u8>,
    last_seen_ns: u64,
    /// For each instrument, by encoded attributes.
    series: Vec<HashMap<Vec<u8>, Series>>,
}

struct State {
    resources: HashMap<Vec<u8>, ResourceState>,
    memory: Reservation,
}

struct SpanMetrics {
    settings: Settings,
    unit_ns: f64,
    keeps_resource: bool,
    built_in: BuiltIn,
    instruments: Vec<Instrument>,
    /// The key of the series that takes what is beyond the limits.
    overflow: Vec<u8>,
    state: Mutex<State>,
    budget: MemoryBudget,
    skipped_reports: AtomicUsize,
    without_service: Counter,
    beyond_memory: Counter,
}

impl ConnectorConfig for Settings {
    fn build(&self, context: &Context, _: Signal, _: Signal) -> Result<Arc<dyn Processor>> {
        let gate = |name: &str| context.feature_gates.get(name).copied();
        let is_on = |name: &str| gate(&format!("connector.spanmetrics.{name}")) == Some(true);
        let unit = self.histogram.unit.unwrap_or(match is_on("useSecondAsDefaultMetricsUnit") {
            true => Unit::Seconds,
            false => Unit::Milliseconds,
        });
        let is_bare = self.namespace.is_empty()
            || (is_on("legacyMetricNames") && self.namespace == DEFAULT_NAMESPACE);
        let instrument = |name: &str, unit, shape, own| -> Result<Instrument> {
            Ok(Instrument {
                name: if is_bare { name.to_owned() } else { format!("{}.{name}", self.namespace) },
                unit,
                shape,
                dimensions: Dimensions::new(&self.dimensions, own)?,
                counts_events: name == "events",
            })
        };
        let mut instruments = vec![instrument("calls", "", Shape::Count, &self.calls_dimensions)?];
        if !self.histogram.disable {
            let shape = match self.histogram.exponential.as_ref().map(|settings| settings.max_size)
            {
                Some(0) => Shape::Exponential(160),
                Some(max_size) => Shape::Exponential(max_size),
                None => Shape::Explicit(self.histogram.bounds(unit)),
            };
            let symbol = if unit == Unit::Seconds { "s" } else { "ms" };
            instruments.push(instrument("duration", symbol, shape, &self.histogram.dimensions)?);
        }
        if self.events.enabled {
            instruments.push(instrument("events", "", Shape::Count, &self.events.dimensions)?);
        }
        let has_instance_id =
            gate("connector.spanmetrics.includeCollectorInstanceID") != Some(false);
        let uses_otel_status = gate("spanmetrics.statusCodeConvention.useOtelPrefix") == Some(true);
        let mut overflow = Vec::new();
        attributes::put(&mut overflow, labels::FIELD, "otel.metric.overflow", true);
        Ok(Arc::new(SpanMetrics {
            settings: self.clone(),
            unit_ns: unit as u64 as f64,
            keeps_resource: self.add_resource_attributes || !is_on("excludeResourceMetrics"),
            built_in: BuiltIn::new(
                self,
                uses_otel_status,
                has_instance_id.then(deepspan_ottl::random_uuid),
            ),
            instruments,
            overflow,
            state: Mutex::new(State {
                resources: HashMap::default(),
                memory: context.budget.reserve(0),
            }),
            budget: context.budget.clone(),
            skipped_reports: AtomicUsize::new(0),
            without_service: context.dropped(Signal::Traces, "no_service_name"),
            beyond_memory: context.dropped(Signal::Traces, "memory_limit"),
        }))
    }
}

/// How many spans one stands for after sampling, rounded at random. None if that is not recorded.
fn adjusted_count(span: SpanRef<'_>) -> Option<u64> {
    let kept = RANGE - TraceState::parse(span.trace_state())?.marks.threshold?;
    Some(RANGE / kept + u64::from(fastrand::u64(..kept) < RANGE % kept))
}

impl SpanMetrics {
    /// The attributes that tell resources apart, in a fixed order.
    fn resource_key(&self, resource: &Resource) -> Vec<u8> {
        let chosen = &self.settings.resource_metrics_key_attributes;
        let mut pairs: Vec<_> = resource.attributes().collect();
        pairs.retain(|(name, _)| {
            chosen.is_empty() || chosen.iter().any(|key| key.as_bytes() == *name)
        });
        pairs.sort_by_key(|(name, _)| *name);
        let mut key = Vec::new();
        for (name, value) in pairs {
            key.put_bytes_field(key_value::KEY, name);
            key.put_message(key_value::VALUE, |out| value.encode(out));
        }
        key
    }

    fn most_exemplars(&self) -> usize {
        if self.settings.exemplars.enabled { self.settings.exemplars.max_per_data_point } else { 0 }
    }

    fn series_bytes(&self, instrument: &Instrument, key: &[u8]) -> usize {
        2 * size_of::<Series>()
            + key.len()
            + 8 * instrument.shape.most_buckets()
            + 32 * self.most_exemplars().min(1000)
    }

    fn has_memory(&self, memory: &Reservation) -> bool {
        memory.bytes() < self.budget.soft_limit() / BUDGET_SHARE
    }

    /// Counts spans that share a resource.
    fn count(&self, state: &mut State, spans: &[SpanRef<'_>], now: Now) {
        let resource = spans[0].resource();
        let Some(service) = resource.attributes().get("service.name") else {
            return self.without_service.add(spans.len());
        };
        let resource_key = self.resource_key(resource);
        let State { resources, memory } = state;
        if !self.has_memory(memory) && !resources.contains_key(&resource_key) {
            return self.beyond_memory.add(spans.len());
        }
        let state = resources.entry(resource_key).or_insert_with_key(|key| {
            let mut encoded = Vec::new();
            let pairs = wire::repeated(
                wire::bytes_field(resource.header(), resource_spans::RESOURCE),
                resource::ATTRIBUTES,
            );
            pairs
                .filter(|_| self.keeps_resource)
                .for_each(|pair| encoded.put_bytes_field(resource::ATTRIBUTES, pair));
            memory.resize(memory.bytes() + key.len() + encoded.len() + size_of::<ResourceState>());
            let series = self.instruments.iter().map(|_| HashMap::default()).collect();
            ResourceState { resource: encoded, last_seen_ns: 0, series }
        });
        state.last_seen_ns = now.monotonic_ns;
        let mut key = Vec::new();
        for &span in spans {
            let weight = adjusted_count(span);
            key.clear();
            self.built_in.write(
                span,
                service.as_str().unwrap_or_default(),
                weight.is_some(),
                &mut key,
            );
            let built_in_length = key.len();
            for (instrument, all) in self.instruments.iter().zip(&mut state.series) {
                let mut record = |sources: &[Attributes<'_>]| {
                    key.truncate(built_in_length);
                    instrument.dimensions.write(sources, &mut key);
                    self.update(instrument, all, &key, memory, now, |series, is_overflow| {
                        let duration = span.duration_ns() as f64 / self.unit_ns;
                        series.record(&instrument.shape, duration, weight.unwrap_or(1));
                        if series.exemplars.len() < self.most_exemplars()
                            && !is_overflow
                            && !span.trace_id.is_empty()
                        {
                            series.exemplars.push((span.context(), duration));
                        }
                    });
                };
                if !instrument.counts_events {
                    record(&[span.attributes(), resource.attributes()]);
                    continue;
                }
                for event in span.events() {
                    record(&[
                        span.attributes(),
                        Attributes::new(event, event::ATTRIBUTES),
                        resource.attributes(),
                    ]);
                }
            }
        }
    }

    /// Calls `change` on the series of `key`, or on the overflow series if there is no room for it.
    fn update(
        &self,
        instrument: &Instrument,
        all: &mut HashMap<Vec<u8>, Series>,
        key: &[u8],
        memory: &mut Reservation,
        now: Now,
        change: impl FnOnce(&mut Series, bool),
    ) {
        let limit = self.settings.aggregation_cardinality_limit;
        let is_full = (limit > 0 && all.len() >= limit) || !self.has_memory(memory);
        let is_overflow = is_full && !all.contains_key(key);
        let key = if is_overflow { &self.overflow } else { key };
        let series = match all.get_mut(key) {
            Some(series) => series,
            None => {
                memory.resize(memory.bytes() + self.series_bytes(instrument, key));
                all.entry(key.to_vec()).or_insert(Series::starting(now.wall_ns))
            }
        };
        series.last_seen_ns = now.monotonic_ns;
        change(series, is_overflow);
    }

    fn write_resource(&self, state: &ResourceState, now: Now, is_last: bool, out: &mut Vec<u8>) {
        let temporality = self.settings.aggregation_temporality;
        let write_data =
            |instrument: &Instrument, all: &HashMap<Vec<u8>, Series>, out: &mut Vec<u8>| {
                for (key, series) in all.iter().filter(|(_, series)| series.count > 0) {
                    // A new counter starts with a zero, so that Prometheus sees its first rise.
                    let as_zero =
                        temporality == Temporality::Cumulative && !series.is_reported && !is_last;
                    out.put_message(metric_data::DATA_POINTS, |out| {
                        series.write(&instrument.shape, key, now.wall_ns, as_zero, out)
                    });
                }
                out.put_varint_field(metric_data::AGGREGATION_TEMPORALITY, temporality as u64);
                if matches!(instrument.shape, Shape::Count) {
                    out.put_varint_field(sum::IS_MONOTONIC, 1);
                }
            };
        out.put_bytes_field(resource_metrics::RESOURCE, &state.resource);
        out.put_message(resource_metrics::SCOPE_METRICS, |out| {
            out.put_message(scope_metrics::SCOPE, |out| {
                out.put_bytes_field(scope::NAME, b"spanmetricsconnector")
            });
            for (instrument, all) in self.instruments.iter().zip(&state.series) {
                out.put_message(scope_metrics::METRICS, |out| {
                    out.put_bytes_field(metric::NAME, instrument.name.as_bytes());
                    out.put_bytes_field(metric::UNIT, instrument.unit.as_bytes());
                    out.put_message(instrument.shape.data_field(), |out| {
                        write_data(instrument, all, out)
                    });
                });
            }
        });
    }

    /// Starts the next interval, and forgets what has expired or is beyond the limit on resources.
    fn reset(&self, State { resources, memory }: &mut State, now: Now) {
        let is_fresh = |last_seen_ns: u64, limit: GoDuration| {
            limit == GoDuration::ZERO || now.monotonic_ns.saturating_sub(last_seen_ns) < limit.ns()
        };
        let is_delta = self.settings.aggregation_temporality == Temporality::Delta;
        let mut latest_first: Vec<_> = resources.drain().collect();
        latest_first.sort_by_key(|(_, state)| std::cmp::Reverse(state.last_seen_ns));
        latest_first.truncate(self.settings.resource_metrics_cache_size);
        let mut bytes = 0;
        for (resource_key, mut state) in latest_first {
            let mut series_bytes = 0;
            for (instrument, all) in self.instruments.iter().zip(&mut state.series) {
                all.retain(|_, series| match is_delta {
                    true => std::mem::replace(series, Series::starting(now.wall_ns)).count > 0,
                    false => is_fresh(series.last_seen_ns, self.settings.series_expiration),
                });
                for (key, series) in all {
                    series.is_reported = true;
                    series.exemplars.clear();
                    series_bytes += self.series_bytes(instrument, key);
                }
            }
            if series_bytes > 0 && is_fresh(state.last_seen_ns, self.settings.metrics_expiration) {
                bytes += series_bytes
                    + resource_key.len()
                    + state.resource.len()
                    + size_of::<ResourceState>();
                resources.insert(resource_key, state);
            }
        }
        memory.resize(bytes);
    }

    fn report(&self, now: Now, is_last: bool, next: &Next) {
        let mut request = Vec::new();
        let mut state = self.state.lock();
        for resource in state.resources.values() {
            request.put_message(metrics_request::RESOURCE_METRICS, |out| {
                self.write_resource(resource, now, is_last, out)
            });
        }
        self.reset(&mut state, now);
        drop(state);
        request.shrink_to_fit();
        match Metrics::parse(request.into()) {
            Ok(metrics) => next.release(Batch::new(metrics)),
            Err(error) => tracing::error!(%error, "span_metrics built invalid metrics"),
        }
    }
}

impl Processor for SpanMetrics {
    fn process(&self, batch: Batch, now: Now, _: &Next) -> Result<(), Refusal> {
        if let Data::Traces(traces) = batch.data {
            let with_hardware = self.settings.include_hardware_spans;
            let all = if with_hardware { traces.into_spans() } else { traces.spans };
            let spans: Vec<_> = all
                .iter()
                .filter(|span| with_hardware || !span.scope.is_made_by_deepspan())
                .collect();
            let runs = spans.chunk_by(|a, b| Arc::ptr_eq(a.resource(), b.resource()));
            // Held throughout, so that no report shows a part of a request.
            let mut state = self.state.lock();
            runs.for_each(|run| self.count(&mut state, run, now));
        }
        batch.ack.succeed();
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(self.settings.metrics_flush_interval.0)
    }

    fn tick(&self, now: Now, next: &Next) {
        // The totals keep, and reports that piled up would take the memory that senders need.
        let report_bytes = 2 * self.state.lock().memory.bytes();
        let has_room = self.budget.check(report_bytes).is_ok()
            || self.skipped_reports.fetch_add(1, Relaxed) >= MOST_SKIPPED_REPORTS;
        if has_room && next.ready().is_ok() {
            self.skipped_reports.store(0, Relaxed);
            self.report(now, false, next);
        }
    }

    fn flush(&self, now: Now, next: &Next) {
        self.report(now, true, next);
    }
}
