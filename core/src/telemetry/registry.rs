//! The set of self-metrics, and its Prometheus text form.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Counter, Gauge, Histogram};

/// Label names and values, sorted by name.
pub type Labels = Vec<(&'static str, String)>;

/// Label values can come from users' data, so the series of one metric are capped. Further ones
/// share a series labelled `otel_metric_overflow`.
const MAX_SERIES: usize = 2000;

/// The value of one series at one moment.
#[derive(Debug, Clone, PartialEq)]
pub enum Sample {
    /// A total that only grows.
    Counter(f64),
    /// A level that may go up or down.
    Gauge(f64),
    /// `counts` are per bucket, with one more than `bounds`.
    Histogram {
        /// The largest value of each bucket, ascending.
        bounds: &'static [u64],
        /// The values in each bucket alone. The last has those above every bound.
        counts: Vec<u64>,
        /// Of all the values recorded.
        sum: u64,
    },
}

/// A unit that a reader may ask to have appended to a name that lacks it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// For a length of time.
    Seconds,
    /// For an amount of memory.
    Bytes,
}

/// One metric at one moment.
#[derive(Debug, Clone)]
pub struct Family {
    /// As it was registered, so a counter's has no `_total`.
    pub name: String,
    /// The description that readers are shown.
    pub help: &'static str,
    /// One sample for each set of labels.
    pub series: Vec<(Labels, Sample)>,
}

#[derive(Clone)]
enum Instrument {
    Counter(Counter),
    Gauge(Gauge),
    Histogram(Histogram),
    Observed(Arc<dyn Fn() -> Option<Sample> + Send + Sync>),
}

#[derive(Clone)]
struct Metric {
    help: &'static str,
    series: BTreeMap<Labels, Instrument>,
}

/// Holds self-metrics by name and labels. Asking twice gives the same instrument, so counts carry
/// on across a reload. Look instruments up when building, not for each item.
#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<BTreeMap<String, Metric>>>);

macro_rules! instrument {
    ($self:ident, $variant:ident, $fresh:expr, $name:ident, $help:ident, $labels:ident) => {{
        let fresh = $fresh;
        match $self.insert($name, $help, $labels, Instrument::$variant(fresh.clone())) {
            Instrument::$variant(existing) => existing,
            _ => fresh,
        }
    }};
}

impl Registry {
    /// `name` has no `_total`; the reader adds it if it is configured to.
    pub fn counter(
        &self,
        name: &str,
        help: &'static str,
        labels: &[(&'static str, &str)],
    ) -> Counter {
        instrument!(self, Counter, Counter::default(), name, help, labels)
    }

    /// The gauge with this name and these labels, which starts at zero.
    pub fn gauge(&self, name: &str, help: &'static str, labels: &[(&'static str, &str)]) -> Gauge {
        instrument!(self, Gauge, Gauge::default(), name, help, labels)
    }

    /// `bounds` are the buckets' largest values, ascending. A series that exists keeps its own.
    pub fn histogram(
        &self,
        name: &str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        bounds: &'static [u64],
    ) -> Histogram {
        instrument!(self, Histogram, Histogram::new(bounds), name, help, labels)
    }

    /// A series computed when it is read, replacing any earlier one. Capture a `Weak`, and return
    /// None once it is gone.
    pub fn observe(
        &self,
        name: &str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        read: impl Fn() -> Option<Sample> + Send + Sync + 'static,
    ) {
        self.insert(name, help, labels, Instrument::Observed(Arc::new(read)));
    }

    fn insert(
        &self,
        name: &str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        fresh: Instrument,
    ) -> Instrument {
        let mut labels: Labels =
            labels.iter().map(|(key, value)| (*key, (*value).to_owned())).collect();
        labels.sort();
        let mut metrics = self.0.lock();
        let series = &mut metrics
            .entry(name.to_owned())
            .or_insert(Metric { help, series: BTreeMap::new() })
            .series;
        if series.len() >= MAX_SERIES && !series.contains_key(&labels) {
            labels = vec![("otel_metric_overflow", "true".into())];
        }
        if let Instrument::Observed(_) = fresh {
            series.remove(&labels);
        }
        series.entry(labels).or_insert(fresh).clone()
    }

    /// Reads every metric that has a series, in order of name.
    pub fn snapshot(&self) -> Vec<Family> {
        // Observers may take their component's locks, so they run outside ours.
        let metrics = self.0.lock().clone();
        let sample = |(labels, instrument)| {
            let sample = match instrument {
                Instrument::Counter(counter) => Sample::Counter(counter.get() as f64),
                Instrument::Gauge(gauge) => Sample::Gauge(gauge.get() as f64),
                Instrument::Histogram(histogram) => histogram.sample(),
                Instrument::Observed(read) => read()?,
            };
            Some((labels, sample))
        };
        let family = |(name, metric): (String, Metric)| Family {
            name,
            help: metric.help,
            series: metric.series.into_iter().filter_map(sample).collect(),
        };
        metrics.into_iter().map(family).filter(|family| !family.series.is_empty()).collect()
    }

    /// The sum of the series of `name` that have all of `labels`. A histogram gives its count.
    pub fn total(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let has_labels = |own: &Labels| {
            labels
                .iter()
                .all(|wanted| own.iter().any(|(key, value)| (*key, value.as_str()) == *wanted))
        };
        let families = self.snapshot().into_iter().filter(|family| family.name == name);
        let series = families.flat_map(|family| family.series).filter(|(own, _)| has_labels(own));
        series.fold(0.0, |total, (_, sample)| match sample {
            Sample::Counter(value) | Sample::Gauge(value) => total + value,
            Sample::Histogram { counts, .. } => total + counts.iter().sum::<u64>() as f64,
        })
    }
}

impl Family {
    /// Judged by its first series, as all are of one kind.
    pub fn is_counter(&self) -> bool {
        matches!(self.series.first(), Some((_, Sample::Counter(_))))
    }

    /// The unit of the Collector's metrics whose names leave it out.
    pub fn implied_unit(&self) -> Option<Unit> {
        match self.name.as_str() {
            "otelcol_process_uptime" => Some(Unit::Seconds),
            "otelcol_process_memory_rss" => Some(Unit::Bytes),
            _ => None,
        }
    }

    /// Appends the metric in Prometheus text format. Each series also gets `constant_labels`,
    /// made with [`prometheus_label`].
    pub fn write_prometheus(&self, constant_labels: &[String], out: &mut String) {
        let name = &self.name;
        let kind = match self.series.first() {
            Some((_, Sample::Counter(_))) => "counter",
            Some((_, Sample::Histogram { .. })) => "histogram",
            _ => "gauge",
        };
        let _ = writeln!(out, "# HELP {name} {}\n# TYPE {name} {kind}", self.help);
        for (labels, sample) in &self.series {
            let mut line = |suffix: &str, bound: Option<String>, value: f64| {
                let bound = bound.map(|bound| ("le", bound));
                let own =
                    labels.iter().chain(&bound).map(|(key, value)| prometheus_label(key, value));
                let pairs: Vec<_> = constant_labels.iter().cloned().chain(own).collect();
                let _ = match pairs.is_empty() {
                    true => writeln!(out, "{name}{suffix} {value}"),
                    false => writeln!(out, "{name}{suffix}{{{}}} {value}", pairs.join(",")),
                };
            };
            match sample {
                Sample::Counter(value) | Sample::Gauge(value) => line("", None, *value),
                Sample::Histogram { bounds, counts, sum } => {
                    let mut below = 0;
                    for (index, count) in counts.iter().enumerate() {
                        below += count;
                        let bound = bounds.get(index).map_or("+Inf".into(), u64::to_string);
                        line("_bucket", Some(bound), below as f64);
                    }
                    line("_sum", None, *sum as f64);
                    line("_count", None, below as f64);
                }
            }
        }
    }
}

/// `key="value"`, with the key made a valid label name and the value escaped.
pub fn prometheus_label(key: &str, value: &str) -> String {
    let mut key = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if !key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        key.insert_str(0, "key_");
    }
    format!("{key}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renders_prometheus_text_with_labels_escaped() {
        let registry = Registry::default();
        registry.counter("a", "A.", &[("service", "x\"\n")]).add(1);
        registry.counter("a", "A.", &[("service", "x\"\n")]).add(2);
        let histogram = registry.histogram("b", "B.", &[], &[10]);
        [10, 11].into_iter().for_each(|value| histogram.record(value));
        let mut text = String::new();
        registry.snapshot().iter().for_each(|family| family.write_prometheus(&[], &mut text));
        let expected = "# HELP a A.\n# TYPE a counter\na{service=\"x\\\"\\n\"} 3\n\
            # HELP b B.\n# TYPE b histogram\nb_bucket{le=\"10\"} 1\nb_bucket{le=\"+Inf\"} 2\nb_sum 21\nb_count 2\n";
        assert_eq!(text, expected);
    }

    #[test]
    fn series_are_capped_without_losing_counts() {
        let registry = Registry::default();
        (0..3000)
            .for_each(|index| registry.counter("a", "A.", &[("id", &index.to_string())]).add(1));
        assert_eq!(registry.snapshot()[0].series.len(), MAX_SERIES + 1);
        assert_eq!(registry.total("a", &[]), 3000.0);
    }
}
