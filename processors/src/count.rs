//! The `count` connector: how many spans, events, metrics, points or records each request had.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use deepspan_core::config::{Node, Section};
use deepspan_core::data::Signal::{self, Logs, Metrics, Traces};
use deepspan_core::data::fields::{event, key_value_list, log_record, point, span};
use deepspan_core::data::proto::collector::metrics::v1::ExportMetricsServiceRequest;
use deepspan_core::data::proto::common::v1::{InstrumentationScope, KeyValueList};
use deepspan_core::data::proto::metrics::v1::{self as otlp, metric, number_data_point};
use deepspan_core::data::{self, Batch, Data, Payload, Refusal, Sender};
use deepspan_core::engine::{ConnectorConfig, ConnectorFactory, Context, Next, Now, Processor};
use deepspan_ottl::view::{self, Item, Level, Map, Verdict};
use deepspan_ottl::{self as ottl, Conditions, ErrorMode, Failures, Value};
use prost::Message;
use serde::Deserialize;

use crate::edit::matching::value_of;

pub const FACTORY: ConnectorFactory = ConnectorFactory {
    name: "count",
    aliases: &[],
    signals: &[(Traces, Metrics), (Metrics, Metrics), (Logs, Metrics)],
    read,
};

/// The Collector's, since it becomes the label `otel_scope_name` in people's queries.
const SCOPE: &str =
    "github.com/open-telemetry/opentelemetry-collector-contrib/connector/countconnector";

/// Something that can be counted.
struct Subject {
    key: &'static str,
    signal: Signal,
    context: ottl::Context,
    /// The metric that counts all of them, unless the config has others.
    default: &'static str,
    plural: &'static str,
    /// The protobuf fields of its times.
    time_fields: &'static [u32],
}

#[rustfmt::skip]
const SUBJECTS: [Subject; 5] = [
    Subject { key: "spans", signal: Traces, context: ottl::Context::Span, default: "trace.span.count", plural: "spans", time_fields: &[span::START_TIME_UNIX_NANO, span::END_TIME_UNIX_NANO] },
    Subject { key: "spanevents", signal: Traces, context: ottl::Context::SpanEvent, default: "trace.span.event.count", plural: "span events", time_fields: &[event::TIME_UNIX_NANO] },
    Subject { key: "metrics", signal: Metrics, context: ottl::Context::Metric, default: "metric.count", plural: "metrics", time_fields: &[] },
    Subject { key: "datapoints", signal: Metrics, context: ottl::Context::DataPoint, default: "metric.datapoint.count", plural: "data points", time_fields: &[point::TIME_UNIX_NANO] },
    Subject { key: "logs", signal: Logs, context: ottl::Context::Log, default: "log.record.count", plural: "log records", time_fields: &[log_record::TIME_UNIX_NANO] },
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    spans: Option<Definitions>,
    spanevents: Option<Definitions>,
    metrics: Option<Definitions>,
    datapoints: Option<Definitions>,
    logs: Option<Definitions>,
}

type Definitions = BTreeMap<String, Definition>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Definition {
    description: String,
    conditions: Vec<String>,
    attributes: Vec<Dimension>,
}

#[derive(Deserialize)]
struct Dimension {
    key: String,
    #[serde(default)]
    default_value: Node,
}

struct Instrument {
    subject: &'static Subject,
    name: String,
    description: String,
    conditions: Option<Conditions>,
    dimensions: Vec<(String, Option<Value<'static>>)>,
}

#[derive(Clone)]
struct Count(Arc<[Instrument]>);

fn read(section: &mut Section<'_>) -> Box<dyn ConnectorConfig> {
    let Settings { spans, spanevents, metrics, datapoints, logs } = section.read();
    section.ignore(&["profiles"], "deepspan carries no profiles");
    let mut instruments = Vec::new();
    for (subject, definitions) in
        SUBJECTS.iter().zip([spans, spanevents, metrics, datapoints, logs])
    {
        let description = format!("The number of {} observed.", subject.plural);
        let default = || {
            [(subject.default.to_owned(), Definition { description, ..Definition::default() })]
                .into()
        };
        for (name, Definition { description, conditions, attributes }) in
            definitions.unwrap_or_else(default)
        {
            let key = format!("{}::{name}", subject.key);
            section.check(
                subject.key != "metrics" || attributes.is_empty(),
                &key,
                "a metric has no attributes to count by",
            );
            let compile = || {
                Conditions::compile(
                    Some(subject.context),
                    subject.signal,
                    &conditions,
                    ErrorMode::Propagate,
                )
            };
            let conditions = (!conditions.is_empty())
                .then(compile)
                .and_then(|it| it.map_err(|error| section.error(&key, error)).ok());
            let dimension = |it: Dimension| {
                (it.key, (!it.default_value.is_null()).then(|| value_of(&it.default_value)))
            };
            let dimensions = attributes.into_iter().map(dimension).collect();
            instruments.push(Instrument { subject, name, description, conditions, dimensions });
        }
    }
    Box::new(Count(instruments.into()))
}

impl ConnectorConfig for Count {
    fn build(&self, _: &Context, _: Signal, _: Signal) -> Result<Arc<dyn Processor>> {
        Ok(Arc::new(self.clone()))
    }
}

/// What one instrument found under one resource.
#[derive(Default)]
struct Tally {
    /// By encoded attributes.
    counts: BTreeMap<Vec<u8>, i64>,
    times_ns: Option<(u64, u64)>,
}

impl Instrument {
    /// By encoded resource.
    fn count(&self, payload: &Payload, sender: &Sender) -> ottl::Result<BTreeMap<Vec<u8>, Tally>> {
        let (mut tallies, level) =
            (BTreeMap::<Vec<u8>, Tally>::new(), self.subject.context.level());
        let (mut item, mut resource) = (Item::new(payload.signal(), Some(sender)), Vec::new());
        view::rewrite(&mut item, payload.bytes(), self.subject.context, &mut |item| {
            resource.clear();
            item[Level::Resource].encode(&mut resource);
            let tally = match tallies.get_mut(&resource) {
                Some(tally) => tally,
                None => tallies.entry(resource.clone()).or_default(),
            };
            for time_ns in self
                .subject
                .time_fields
                .iter()
                .map(|field| item[level].number(*field))
                .filter(|it| *it > 0)
            {
                let (first, last) = tally.times_ns.unwrap_or((time_ns, time_ns));
                tally.times_ns = Some((first.min(time_ns), last.max(time_ns)));
            }
            let found = self.dimensions.iter().map(|(key, default)| {
                let own = [level, Level::Scope, Level::Resource]
                    .iter()
                    .find_map(|it| item[*it].attribute(key.as_bytes()));
                Some((
                    key.as_bytes().into(),
                    own.or_else(|| default.as_ref().map(Value::borrowed))?,
                ))
            });
            if let Some(attributes) = found.collect::<Option<Map<'_>>>()
                && self
                    .conditions
                    .as_ref()
                    .map_or(Ok(true), |it| it.matches(item, &mut Failures::default()))?
            {
                let mut encoded = Vec::new();
                attributes.encode(key_value_list::VALUES, &mut encoded);
                *tally.counts.entry(encoded).or_default() += 1;
            }
            Ok(Verdict::Keep)
        })?;
        Ok(tallies)
    }

    fn metric(&self, tally: Tally, now: Now) -> otlp::Metric {
        let (start_time_unix_nano, time_unix_nano) =
            tally.times_ns.unwrap_or((now.wall_ns, now.wall_ns));
        let point = |(attributes, count): (Vec<u8>, i64)| otlp::NumberDataPoint {
            attributes: KeyValueList::decode(&attributes[..]).unwrap_or_default().values,
            start_time_unix_nano,
            time_unix_nano,
            value: Some(number_data_point::Value::AsInt(count)),
            ..Default::default()
        };
        let sum = otlp::Sum {
            data_points: tally.counts.into_iter().map(point).collect(),
            aggregation_temporality: otlp::AggregationTemporality::Delta.into(),
            is_monotonic: true,
        };
        let (name, description) = (self.name.clone(), self.description.clone());
        otlp::Metric { name, description, data: Some(metric::Data::Sum(sum)), ..Default::default() }
    }
}

impl Count {
    fn metrics(&self, payload: &Payload, sender: &Sender, now: Now) -> Result<data::Metrics> {
        let mut by_resource = BTreeMap::<Vec<u8>, Vec<otlp::Metric>>::new();
        for instrument in self.0.iter().filter(|it| it.subject.signal == payload.signal()) {
            for (resource, tally) in
                instrument.count(payload, sender)?.into_iter().filter(|it| !it.1.counts.is_empty())
            {
                by_resource.entry(resource).or_default().push(instrument.metric(tally, now));
            }
        }
        let group = |(resource, metrics): (Vec<u8>, _)| {
            let scope = Some(InstrumentationScope { name: SCOPE.into(), ..Default::default() });
            let attributes = KeyValueList::decode(&resource[..]).unwrap_or_default().values;
            otlp::ResourceMetrics {
                resource: Some(data::proto::resource::v1::Resource {
                    attributes,
                    ..Default::default()
                }),
                scope_metrics: vec![otlp::ScopeMetrics { scope, metrics, ..Default::default() }],
                ..Default::default()
            }
        };
        let request = ExportMetricsServiceRequest {
            resource_metrics: by_resource.into_iter().map(group).collect(),
        };
        data::Metrics::encode(&request).context("the counts are not valid OTLP")
    }
}

impl Processor for Count {
    fn process(&self, batch: Batch, now: Now, next: &Next) -> Result<(), Refusal> {
        let payload = match batch.data {
            // As in `span_metrics`, what deepspan made is not the application's.
            Data::Traces(traces)
                if traces.spans.scopes().iter().any(|it| it.is_made_by_deepspan()) =>
            {
                Payload::Traces(
                    traces.spans.iter().filter(|span| !span.scope.is_made_by_deepspan()).collect(),
                )
            }
            Data::Traces(traces) => Payload::Traces(traces.spans),
            other => other.into_payload(),
        };
        let Ok(metrics) = self.metrics(&payload.with_valid_text(), &batch.sender, now) else {
            let refusal =
                Refusal::permanent("a condition of the count connector failed on this data");
            batch.ack.fail(&refusal);
            return Err(refusal);
        };
        next.send(Batch { data: metrics.into(), ..batch })
    }
}
