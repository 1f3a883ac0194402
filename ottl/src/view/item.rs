//! One span, log record or data point, with everything above it.

use std::ops::{Index, IndexMut};

use deepspan_core::data::fields::{
    event, exemplar, exponential_point, histogram_point, log_record, metric, number_point,
    resource, resource_group, scope, scope_group, span, summary_point,
};
use deepspan_core::data::wire;
use deepspan_core::data::{Sender, Signal, SpanRef};
use serde::Deserialize;

use super::{Map, Message};
use crate::Text;

/// What a statement is run on, from the outermost in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum Context {
    /// Once for each resource, in any signal.
    Resource,
    /// Once for each instrumentation scope, in any signal.
    Scope,
    /// Once for each span.
    Span,
    /// Once for each event of each span.
    SpanEvent,
    /// Once for each metric, however many points it has.
    Metric,
    /// Once for each point of each metric.
    DataPoint,
    /// Once for each exemplar of each data point.
    Exemplar,
    /// Once for each log record.
    Log,
}

impl Context {
    /// The contexts of a signal. Each lies within those before it.
    pub fn of(signal: Signal) -> &'static [Self] {
        use Context::*;
        match signal {
            Signal::Traces => &[Resource, Scope, Span, SpanEvent],
            Signal::Metrics => &[Resource, Scope, Metric, DataPoint, Exemplar],
            Signal::Logs => &[Resource, Scope, Log],
        }
    }

    /// As `context` settings and the first part of a path spell it.
    pub fn name(self) -> &'static str {
        ["resource", "scope", "span", "spanevent", "metric", "datapoint", "exemplar", "log"]
            [self as usize]
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let name = if name == "instrumentation_scope" { "scope" } else { name };
        let mut all = Signal::ALL.iter().flat_map(|signal| Self::of(*signal));
        all.find(|context| context.name() == name).copied()
    }

    /// The message that this context is about.
    pub fn level(self) -> Level {
        match self {
            Self::Resource => Level::Resource,
            Self::Scope => Level::Scope,
            Self::Span | Self::Metric | Self::Log => Level::Record,
            Self::SpanEvent | Self::DataPoint => Level::Point,
            Self::Exemplar => Level::Exemplar,
        }
    }
}

impl TryFrom<String> for Context {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Self::named(&name.to_lowercase()).ok_or_else(|| format!("unknown context `{name}`"))
    }
}

/// A place in the tree of messages that makes up a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    /// The whole export request.
    Request,
    /// `ResourceSpans` and its kin.
    ResourceGroup,
    /// The `Resource` in a resource group.
    Resource,
    /// `ScopeSpans` and its kin.
    ScopeGroup,
    /// The `InstrumentationScope` in a scope group.
    Scope,
    /// A span, a metric or a log record.
    Record,
    /// A metric's gauge, sum, histogram or summary.
    Data,
    /// A data point or a span event.
    Point,
    /// An exemplar of a data point.
    Exemplar,
}

/// A field number for each type of metric: none, gauge, sum, histogram, exponential histogram and
/// summary. Zero where that type lacks the field.
pub(crate) type ByType = [u8; 6];

/// OTLP's field numbers all fit in a byte.
pub(crate) const fn narrow([a, b, c, d, e, f]: [u32; 6]) -> ByType {
    [a as u8, b as u8, c as u8, d as u8, e as u8, f as u8]
}

pub(crate) const DATA_FIELD: ByType = narrow([
    0,
    metric::GAUGE,
    metric::SUM,
    metric::HISTOGRAM,
    metric::EXPONENTIAL_HISTOGRAM,
    metric::SUMMARY,
]);
pub(crate) const EXEMPLARS_FIELD: ByType = narrow([
    0,
    number_point::EXEMPLARS,
    number_point::EXEMPLARS,
    histogram_point::EXEMPLARS,
    exponential_point::EXEMPLARS,
    0,
]);
pub(crate) const POINT_ATTRIBUTES_FIELD: ByType = narrow([
    0,
    number_point::ATTRIBUTES,
    number_point::ATTRIBUTES,
    histogram_point::ATTRIBUTES,
    exponential_point::ATTRIBUTES,
    summary_point::ATTRIBUTES,
]);

/// Index it by [`Level`]. Levels below the current context hold nothing of use.
#[derive(Debug)]
pub struct Item<'a> {
    levels: [Message<'a>; 9],
    pub(crate) signal: Signal,
    /// OTTL's `METRIC_DATA_TYPE_*` of the current metric.
    pub(crate) metric_type: usize,
    /// The position of the innermost message among its siblings.
    pub(crate) position: usize,
    /// OTTL's `cache`: room for statements to work in, which is never exported.
    pub cache: Map<'a>,
    /// Who sent the request, for paths that read its headers. None if that is not known.
    pub sender: Option<&'a Sender>,
    /// Encoded metrics to add to the current scope.
    pub(crate) new_metrics: Vec<Vec<u8>>,
}

impl<'a> Item<'a> {
    /// An item with no messages yet, for [`rewrite`](super::rewrite) to fill in.
    pub fn new(signal: Signal, sender: Option<&'a Sender>) -> Self {
        Self {
            levels: Default::default(),
            signal,
            metric_type: 0,
            position: 0,
            cache: Map::default(),
            sender,
            new_metrics: Vec::new(),
        }
    }

    /// One span under its resource and scope, for conditions to read. It has no sender.
    pub fn of_span(span: SpanRef<'a>) -> Self {
        let mut item = Self::new(Signal::Traces, None);
        item.enter(Level::ResourceGroup, span.resource().header().into());
        item.enter(Level::ScopeGroup, span.scope.header().into());
        item.enter(Level::Record, span.bytes.into());
        item
    }

    #[inline]
    pub(crate) fn field(&self, numbers: ByType) -> u32 {
        numbers[self.metric_type].into()
    }

    /// Makes `bytes` the message at `level`, and opens the one message that it holds.
    #[inline]
    pub(crate) fn enter(&mut self, level: Level, bytes: Text<'a>) {
        if (level, self.signal) == (Level::Record, Signal::Metrics) {
            let types = wire::fields(&bytes).filter_map(|field| {
                DATA_FIELD.iter().position(|number| u32::from(*number) == field.number)
            });
            self.metric_type = types.last().unwrap_or(0);
        }
        let attribute_field = match (level, self.signal) {
            (Level::Record, Signal::Traces) => span::ATTRIBUTES,
            (Level::Record, Signal::Metrics) => metric::METADATA,
            (Level::Record, Signal::Logs) => log_record::ATTRIBUTES,
            (Level::Point, Signal::Traces) => event::ATTRIBUTES,
            (Level::Point, _) => self.field(POINT_ATTRIBUTES_FIELD),
            (Level::Exemplar, _) => exemplar::FILTERED_ATTRIBUTES,
            _ => 0,
        };
        self[level] = Message::new(bytes, attribute_field);
        if let Some((inner, number, attribute_field)) = self.inner(level) {
            self[inner] = Message::new(self[level].nested(number), attribute_field);
        }
    }

    /// Folds changes to the one message that `level` holds back into it.
    #[inline]
    pub(crate) fn leave(&mut self, level: Level) {
        if let Some((inner, number @ 1.., _)) = self.inner(level)
            && self[inner].is_changed()
        {
            let (outer, rest) = self.levels.split_at_mut(inner as usize);
            outer[level as usize].set_nested(number, &rest[0]);
        }
    }

    /// The level, field number and attribute field of the one message that `level` holds.
    #[inline]
    fn inner(&self, level: Level) -> Option<(Level, u32, u32)> {
        match level {
            Level::ResourceGroup => {
                Some((Level::Resource, resource_group::RESOURCE, resource::ATTRIBUTES))
            }
            Level::ScopeGroup => Some((Level::Scope, scope_group::SCOPE, scope::ATTRIBUTES)),
            Level::Record if self.signal == Signal::Metrics => {
                Some((Level::Data, self.field(DATA_FIELD), 0))
            }
            _ => None,
        }
    }
}

impl<'a> Index<Level> for Item<'a> {
    type Output = Message<'a>;

    #[inline]
    fn index(&self, level: Level) -> &Message<'a> {
        &self.levels[level as usize]
    }
}

impl IndexMut<Level> for Item<'_> {
    #[inline]
    fn index_mut(&mut self, level: Level) -> &mut Self::Output {
        &mut self.levels[level as usize]
    }
}
