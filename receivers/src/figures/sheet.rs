//! Where a scraper writes its figures, and how they become OTLP.

use std::collections::BTreeMap;

use deepspan_core::config::Section;
use deepspan_core::data::fields::{
    metric, metric_data, metrics_request, number_point, resource, resource_metrics, scope,
    scope_metrics, sum,
};
use deepspan_core::data::wire::Put;
use deepspan_core::data::{Metrics, Value, attributes};
use deepspan_core::engine::Now;
use serde::Deserialize;

use super::{Definition, Kind, Number};

/// The Collector's, since it becomes the label `otel_scope_name` in people's queries.
const SCOPE_PREFIX: &str = "github.com/open-telemetry/opentelemetry-collector-contrib/receiver";

const CUMULATIVE: u64 = 2;

/// How points are joined that differ only in attributes that are left out.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Aggregation {
    Sum,
    Avg,
    Min,
    Max,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choices {
    metrics: BTreeMap<String, Choice>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceChoices {
    resource_attributes: BTreeMap<String, Switch>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Switch {
    enabled: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    enabled: Option<bool>,
    attributes: Option<Vec<String>>,
    aggregation_strategy: Option<Aggregation>,
}

fn bare(attribute: &str) -> &str {
    attribute.trim_end_matches(['?', '#'])
}

/// A metric that is switched on.
#[derive(Clone)]
struct Instrument {
    definition: &'static Definition,
    /// Each of the definition's, if it is kept.
    attributes: Vec<Option<&'static str>>,
    aggregation: Aggregation,
    /// By encoded attributes: the value so far, and how many went into it.
    points: BTreeMap<Vec<u8>, (f64, f64)>,
}

impl Instrument {
    fn read_all(section: &mut Section<'_>, definitions: &'static [Definition]) -> Vec<Self> {
        let Choices { mut metrics } = section.read();
        let mut instruments = Vec::new();
        for definition in definitions {
            let choice = metrics.remove(definition.name).unwrap_or_default();
            let is_kept = |name: &&str| {
                let chosen = choice.attributes.as_ref();
                chosen.map_or(!name.ends_with('?'), |all| all.iter().any(|it| it == bare(name)))
            };
            let names = definition.attributes.split_whitespace();
            let attributes: Vec<_> = names.map(|name| Some(name).filter(is_kept)).collect();
            let are_known = choice
                .attributes
                .iter()
                .flatten()
                .all(|name| attributes.iter().flatten().any(|it| bare(it) == name));
            section.check(
                are_known,
                &format!("metrics::{}::attributes", definition.name),
                "names one that the metric does not have",
            );
            let aggregation =
                choice.aggregation_strategy.unwrap_or(if definition.kind == Kind::Gauge {
                    Aggregation::Avg
                } else {
                    Aggregation::Sum
                });
            if choice.enabled.unwrap_or(definition.is_default) {
                instruments.push(Self {
                    definition,
                    attributes,
                    aggregation,
                    points: BTreeMap::new(),
                });
            }
        }
        for (name, choice) in metrics {
            section.check(
                choice.enabled == Some(false),
                &format!("metrics::{name}"),
                "is not supported",
            );
        }
        instruments
    }

    fn write(&mut self, [start_ns, now_ns]: [u64; 2], out: &mut Vec<u8>) {
        let Definition { name, unit, kind, number, description, .. } = self.definition;
        out.put_bytes_field(metric::NAME, name.as_bytes());
        out.put_bytes_field(metric::DESCRIPTION, description.as_bytes());
        out.put_bytes_field(metric::UNIT, unit.as_bytes());
        out.put_message(if *kind == Kind::Gauge { metric::GAUGE } else { metric::SUM }, |out| {
            for (attributes, (value, count)) in std::mem::take(&mut self.points) {
                let value = if matches!(self.aggregation, Aggregation::Avg) {
                    value / count
                } else {
                    value
                };
                out.put_message(metric_data::DATA_POINTS, |out| {
                    out.put_fixed64_field(number_point::START_TIME_UNIX_NANO, start_ns);
                    out.put_fixed64_field(number_point::TIME_UNIX_NANO, now_ns);
                    match number {
                        Number::Int => out.put_fixed64_field(
                            number_point::AS_INT,
                            (value as i64).cast_unsigned(),
                        ),
                        Number::Double => {
                            out.put_fixed64_field(number_point::AS_DOUBLE, value.to_bits())
                        }
                    }
                    out.extend(attributes);
                });
            }
            if *kind != Kind::Gauge {
                out.put_varint_field(sum::AGGREGATION_TEMPORALITY, CUMULATIVE);
                out.put_varint_field(sum::IS_MONOTONIC, (*kind == Kind::Counter).into());
            }
        });
    }
}

#[derive(Clone, Default)]
pub struct Sheet {
    /// When the figures that are under no resource began to count.
    pub start_ns: u64,
    pub schema_url: &'static str,
    scope: String,
    instruments: Vec<Instrument>,
    /// The resource attributes that are switched on.
    resource_keys: Vec<&'static str>,
    request: Vec<u8>,
}

impl Sheet {
    /// Reads `metrics` and `resource_attributes`. `package` is the Collector's receiver, and
    /// `resource_keys` are written as [`Definition::attributes`] are.
    pub fn read(
        section: &mut Section<'_>,
        package: &str,
        definitions: &'static [Definition],
        resource_keys: &'static str,
    ) -> Self {
        let ResourceChoices { mut resource_attributes } = section.read();
        let chosen = resource_keys.split_whitespace().filter_map(|written| {
            let key = bare(written);
            resource_attributes
                .remove(key)
                .and_then(|it| it.enabled)
                .unwrap_or(key == written)
                .then_some(key)
        });
        let resource_keys = chosen.collect();
        for (key, switch) in resource_attributes {
            section.check(
                switch.enabled == Some(false),
                &format!("resource_attributes::{key}"),
                "is not supported",
            );
        }
        let instruments = Instrument::read_all(section, definitions);
        Self {
            scope: format!("{SCOPE_PREFIX}/{package}"),
            instruments,
            resource_keys,
            ..Self::default()
        }
    }

    pub fn wants_attribute(&self, key: &str) -> bool {
        self.resource_keys.contains(&key)
    }

    /// Whether a metric whose name starts so is switched on, for figures that are dear to read.
    pub fn wants(&self, start: &str) -> bool {
        self.instruments.iter().any(|it| it.definition.name.starts_with(start))
    }

    /// `values` are those of the metric's attributes, in the catalogue's order.
    pub fn add(&mut self, name: &str, values: &[&str], value: f64) {
        let Some(instrument) = self.instruments.iter_mut().find(|it| it.definition.name == name)
        else {
            return;
        };
        let mut key = Vec::new();
        for (name, value) in instrument.attributes.iter().zip(values) {
            let Some(name) = name else { continue };
            let number = name.ends_with('#').then(|| value.parse().ok()).flatten();
            attributes::put(
                &mut key,
                number_point::ATTRIBUTES,
                bare(name),
                number.map_or((*value).into(), Value::Int),
            );
        }
        let join = |(total, count): &mut (f64, f64)| {
            *count += 1.0;
            *total = match instrument.aggregation {
                Aggregation::Sum | Aggregation::Avg => *total + value,
                Aggregation::Min => total.min(value),
                Aggregation::Max => total.max(value),
            };
        };
        instrument.points.entry(key).and_modify(join).or_insert((value, 1.0));
    }

    pub fn count(&mut self, name: &str, values: &[&str], count: u64) {
        self.add(name, values, count as f64);
    }

    /// Puts the figures so far under a resource, which has counted since `start_ns`.
    pub fn close_resource(&mut self, resource: &[(&str, Value<'_>)], start_ns: u64) {
        let times = [start_ns, Now::read().wall_ns];
        let mut filled = self.instruments.iter_mut().filter(|it| !it.points.is_empty()).peekable();
        if filled.peek().is_none() {
            return;
        }
        let resource = resource
            .iter()
            .filter(|(key, value)| self.resource_keys.contains(key) && *value != "".into());
        self.request.put_message(metrics_request::RESOURCE_METRICS, |out| {
            out.put_message(resource_metrics::RESOURCE, |out| {
                resource.for_each(|(key, value)| {
                    attributes::put(out, resource::ATTRIBUTES, key, *value)
                })
            });
            out.put_bytes_field(resource_metrics::SCHEMA_URL, self.schema_url.as_bytes());
            out.put_message(resource_metrics::SCOPE_METRICS, |out| {
                out.put_message(scope_metrics::SCOPE, |out| {
                    out.put_bytes_field(scope::NAME, self.scope.as_bytes())
                });
                filled.for_each(|instrument| {
                    out.put_message(scope_metrics::METRICS, |out| instrument.write(times, out))
                });
            });
        });
    }

    pub fn take(&mut self) -> Metrics {
        self.close_resource(&[], self.start_ns);
        Metrics::parse(std::mem::take(&mut self.request).into()).unwrap_or_default()
    }
}
