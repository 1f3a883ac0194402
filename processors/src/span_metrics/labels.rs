//! The attributes of a series. Their encoding is also the key by which the series is found.

use anyhow::Result;
use deepspan_core::data::fields::{number_point, scope, scope_spans};
use deepspan_core::data::schema::{SPAN_KINDS, STATUS_CODES};
use deepspan_core::data::{Attributes, SpanRef, StatusCode, Value, attributes, wire};
use deepspan_ottl::pattern;
use regex::bytes::Regex;

use super::settings::{Dimension, Settings};

/// The field number under which keys hold their attributes: that of a number data point.
pub const FIELD: u32 = number_point::ATTRIBUTES;

/// The dimensions that come from the span itself.
pub struct BuiltIn {
    service: bool,
    name: bool,
    kind: bool,
    status: bool,
    /// `otel.status_code`, which a feature gate puts in place of `status.code`.
    otel_status: bool,
    instance_id: Option<String>,
    scopes: Vec<String>,
    sampling_method: bool,
}

impl BuiltIn {
    pub fn new(settings: &Settings, uses_otel_status: bool, instance_id: Option<String>) -> Self {
        let has = |name: &str| !settings.exclude_dimensions.iter().any(|excluded| excluded == name);
        Self {
            service: has("service.name"),
            name: has("span.name"),
            kind: has("span.kind"),
            status: has("status.code") && !uses_otel_status,
            otel_status: has("otel.status_code") && uses_otel_status,
            instance_id: instance_id.filter(|_| has("collector.instance.id")),
            scopes: settings.include_instrumentation_scope.clone(),
            sampling_method: settings.enable_metrics_sampling_method,
        }
    }

    pub fn write(
        &self,
        span: SpanRef<'_>,
        service: &str,
        is_extrapolated: bool,
        key: &mut Vec<u8>,
    ) {
        let mut put = |is_on: bool, name: &str, text: &[u8]| {
            if is_on {
                attributes::put(key, FIELD, name, Value::Str(text));
            }
        };
        put(self.service, "service.name", service.as_bytes());
        put(self.name, "span.name", span.name());
        put(
            self.kind,
            "span.kind",
            SPAN_KINDS.get(usize::from(span.kind)).unwrap_or(&"").as_bytes(),
        );
        let status = STATUS_CODES[span.status as usize].as_bytes();
        put(self.status, "status.code", status);
        let has_status = self.otel_status && span.status != StatusCode::Unset;
        put(has_status, "otel.status_code", &status["STATUS_CODE_".len()..]);
        let instance_id = self.instance_id.as_deref().unwrap_or_default();
        put(!instance_id.is_empty(), "collector.instance.id", instance_id.as_bytes());
        if self.scopes.iter().any(|name| name.as_bytes() == span.scope.name()) {
            let version = wire::bytes_field(
                wire::bytes_field(span.scope.header(), scope_spans::SCOPE),
                scope::VERSION,
            );
            put(true, "span.instrumentation.scope.name", span.scope.name());
            put(!version.is_empty(), "span.instrumentation.scope.version", version);
        }
        let method = if is_extrapolated { "extrapolated" } else { "counted" };
        put(self.sampling_method, "sampling.method", method.as_bytes());
    }
}

/// The dimensions that one metric takes from attributes.
pub struct Dimensions {
    named: Vec<Dimension>,
    globs: Vec<Regex>,
}

impl Dimensions {
    /// Where both lists have a name, the metric's `own` counts.
    pub fn new(common: &[Dimension], own: &[Dimension]) -> Result<Self> {
        let mut dimensions = Self { named: Vec::new(), globs: Vec::new() };
        for dimension in common.iter().chain(own) {
            if dimension.name.is_empty() {
                dimensions.globs.push(pattern::dotted_glob(&dimension.glob)?);
            } else {
                dimensions.named.retain(|earlier| earlier.name != dimension.name);
                dimensions.named.push(dimension.clone());
            }
        }
        Ok(dimensions)
    }

    /// The first of `sources` that has an attribute gives its value.
    pub fn write(&self, sources: &[Attributes<'_>], key: &mut Vec<u8>) {
        for Dimension { name, default, .. } in &self.named {
            let found = sources.iter().find_map(|source| source.get(name));
            if let Some(value) = found.or(default.as_deref().map(Value::from)) {
                attributes::put(key, FIELD, name, value);
            }
        }
        if self.globs.is_empty() {
            return;
        }
        let is_new = |name: &[u8]| Attributes::new(key, FIELD).all(|(taken, _)| taken != name);
        let mut matching: Vec<_> = sources.iter().cloned().flatten().collect();
        matching
            .retain(|(name, _)| self.globs.iter().any(|glob| glob.is_match(name)) && is_new(name));
        matching.sort_by_key(|(name, _)| *name);
        matching.dedup_by_key(|(name, _)| *name);
        for (name, value) in matching {
            attributes::put(key, FIELD, &String::from_utf8_lossy(name), value);
        }
    }
}
