//! What a component is given when it is built.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use parking_lot::RwLock;

use super::recipe::{Name, Uses};
use super::{Capabilities, ComponentId, FeatureGates, Health, Kind, MemoryBudget, Spares};
use crate::data::Signal;
use crate::telemetry::{Counter, Registry};

/// What all components of one graph share.
#[derive(Clone, Default)]
pub struct Environment {
    /// Where components register their self-metrics.
    pub metrics: Registry,
    /// Components count the bytes that they hold against this.
    pub budget: MemoryBudget,
    /// What `--feature-gates` turned on or off.
    pub feature_gates: FeatureGates,
    /// The faults that components have reported.
    pub health: Health,
    /// What components leave for their successors during a reload.
    pub spares: Spares,
    /// The config is only being checked, perhaps on a machine without its files.
    pub(super) runs_elsewhere: bool,
    extensions: Arc<RwLock<BTreeMap<ComponentId, Capabilities>>>,
    exporters: Arc<RwLock<BTreeMap<ComponentId, Capabilities>>>,
}

impl Environment {
    /// An environment with the default memory budget, and no extensions yet.
    pub fn new(metrics: Registry, feature_gates: BTreeMap<String, bool>) -> Self {
        Self { metrics, feature_gates: feature_gates.into(), ..Self::default() }
    }

    /// Lets components find what `id` offers, through [`Context::extension`].
    pub fn add_extension(&self, id: ComponentId, capabilities: Capabilities) {
        self.extensions.write().insert(id, capabilities);
    }

    /// What the component `id` is built with. It is in no pipeline.
    pub fn context(&self, kind: Kind, id: ComponentId) -> Context {
        Context { kind, id, pipeline: None, uses: Uses::default(), environment: self.clone() }
    }

    /// Takes back what a component has offered to others.
    pub(super) fn withdraw(&self, (kind, id): &Name) {
        match kind {
            Kind::Extension => self.extensions.write().remove(id),
            Kind::Exporter => self.exporters.write().remove(id),
            _ => None,
        };
    }
}

/// One component's view of the graph. Dereferences to the [`Environment`].
#[derive(Clone)]
pub struct Context {
    /// Whether the component is a receiver, a processor and so on.
    pub kind: Kind,
    /// Its name in the config, such as `otlp/backup`.
    pub id: ComponentId,
    /// For a processor, the pipeline that this instance is in.
    pub pipeline: Option<ComponentId>,
    pub(super) uses: Uses,
    environment: Environment,
}

impl std::ops::Deref for Context {
    type Target = Environment;

    fn deref(&self) -> &Environment {
        &self.environment
    }
}

impl Context {
    /// The extension `id` as a `T`. `role` names that trait for the error, as in "an authenticator".
    pub fn extension<T: ?Sized + 'static>(&self, id: &ComponentId, role: &str) -> Result<Arc<T>> {
        self.uses.lock().push((Kind::Extension, id.clone()));
        let extensions = self.extensions.read();
        let capabilities = extensions
            .get(id)
            .ok_or_else(|| anyhow!("extension `{id}` is not listed in service::extensions"))?;
        capabilities.get().ok_or_else(|| anyhow!("extension `{id}` is not {role}"))
    }

    /// For an exporter as it is built: lets processors reach it as a `T`, which must not hold a
    /// `Context`, as that would keep both alive for ever.
    pub fn offer_to_processors<T: ?Sized + Send + Sync + 'static>(&self, capability: Arc<T>) {
        let mut capabilities = Capabilities::default();
        capabilities.add(capability);
        self.exporters.write().insert(self.id.clone(), capabilities);
    }

    /// What the exporter `id` offers as a `T`. None also if it is in no pipeline.
    pub fn exporter<T: ?Sized + 'static>(&self, id: &ComponentId) -> Option<Arc<T>> {
        self.uses.lock().push((Kind::Exporter, id.clone()));
        self.exporters.read().get(id)?.get()
    }

    /// Tells `health_check` why this component is failing, or with None that it works again.
    pub fn report_fault(&self, message: Option<&str>) {
        self.health.report(self.kind, &self.id, message);
    }

    /// The label that names this component in the Collector's metrics, such as `exporter="otlp"`.
    pub fn label(&self) -> (&'static str, &str) {
        (self.kind.name(), self.id.as_str())
    }

    /// A counter with this component's [`label`](Self::label).
    pub fn counter(&self, name: &str, help: &'static str) -> Counter {
        self.metrics.counter(name, help, &[self.label()])
    }

    /// Counts items that this component loses for `reason`, a fixed word in snake case. Data that a
    /// policy drops on purpose, or that a sender is asked to retry, is not lost.
    pub fn dropped(&self, signal: Signal, reason: &'static str) -> Counter {
        self.metrics.counter(
            "deepspan_dropped_items",
            "Spans, I/O rows, data points and log records that were lost, by reason.",
            &[
                ("kind", self.kind.name()),
                ("component", self.id.as_str()),
                ("signal", signal.name()),
                ("reason", reason),
            ],
        )
    }
}
