//! How a distribution lists its components, and how each goes from settings to an instance.
//!
//! Reading settings and building must have no side effects, because `validate` does both and a
//! reload does them while the old graph runs. Files and ports are opened in `start`.

use std::sync::Arc;

use anyhow::Result;

use super::{ComponentId, Context, Delivery, Exporter, Extension, Outputs, Processor, Receiver};
use crate::config::Section;
use crate::data::Signal;

/// One type of component. `S` is a signal, or for a connector a pair of them: from and to.
pub struct Factory<C: ?Sized, S: 'static = Signal> {
    /// The type that configs name, such as `otlp` in `otlp/backup`.
    pub name: &'static str,
    /// Older spellings of the name.
    pub aliases: &'static [&'static str],
    /// What it can carry. Empty for an extension.
    pub signals: &'static [S],
    /// Reads and checks the settings, reporting problems to the section.
    pub read: fn(&mut Section<'_>) -> Box<C>,
}

/// A type of receiver, for [`Factories::receivers`].
pub type ReceiverFactory = Factory<dyn ReceiverConfig>;
/// A type of processor, for [`Factories::processors`].
pub type ProcessorFactory = Factory<dyn ProcessorConfig>;
/// A type of exporter, for [`Factories::exporters`].
pub type ExporterFactory = Factory<dyn ExporterConfig>;
/// A type of connector, with the pairs of signals that it joins.
pub type ConnectorFactory = Factory<dyn ConnectorConfig, (Signal, Signal)>;
/// A type of extension, for [`Factories::extensions`].
pub type ExtensionFactory = Factory<dyn ExtensionConfig>;

/// A receiver's checked settings, from which it is built.
pub trait ReceiverConfig: Send + Sync {
    /// Called once. `outputs` lead to every pipeline that lists the receiver.
    fn build(&self, context: &Context, outputs: Outputs) -> Result<Box<dyn Receiver>>;

    /// Whether the receiver uses [`Outputs::profiles`].
    fn takes_profiles(&self) -> bool {
        false
    }
}

/// A processor's checked settings, from which its instances are built.
pub trait ProcessorConfig: Send + Sync {
    /// Called once for each pipeline that lists the processor.
    fn build(&self, context: &Context, signal: Signal) -> Result<Arc<dyn Processor>>;

    /// True for a processor that does its work for profiles without being given them.
    fn takes_profiles(&self) -> bool {
        false
    }

    /// True for a processor that a reload must build again even if nothing has changed, as one that
    /// looks at the host only then.
    fn restarts_on_reload(&self) -> bool {
        false
    }
}

/// An exporter's checked settings, from which it is built.
pub trait ExporterConfig: Send + Sync {
    /// Called once. The instance serves every signal, each through its own queue.
    fn build(&self, context: &Context) -> Result<Arc<dyn Exporter>>;

    /// The queue, retries and timeout that the engine puts in front of it.
    fn delivery(&self) -> Delivery;

    /// Whether the exporter implements [`Exporter::export_profiles`].
    fn takes_profiles(&self) -> bool {
        false
    }

    /// True for an exporter that a reload must start again even if nothing has changed, as one
    /// whose file may have been moved away.
    fn restarts_on_reload(&self) -> bool {
        false
    }

    /// Fails if these settings cannot serve a pipeline of `signal`.
    fn check_signal(&self, _signal: Signal) -> Result<()> {
        Ok(())
    }
}

/// A connector's checked settings, from which its instances are built.
pub trait ConnectorConfig: Send + Sync {
    /// Called once for each pair of signals that the connector joins.
    fn build(&self, context: &Context, from: Signal, to: Signal) -> Result<Arc<dyn Processor>>;

    /// The pipelines that its settings name, each of which must receive from it.
    fn pipelines(&self) -> Vec<ComponentId> {
        Vec::new()
    }
}

/// An extension's checked settings, from which it is built.
pub trait ExtensionConfig: Send + Sync {
    /// `context` reaches the extensions that were built before this one: first those that need no other.
    fn build(&self, context: &Context) -> Result<Arc<dyn Extension>>;
}

/// The components that a binary contains.
#[derive(Default)]
pub struct Factories {
    /// The types that a config may use under `receivers`.
    pub receivers: Vec<ReceiverFactory>,
    /// The types that a config may use under `processors`.
    pub processors: Vec<ProcessorFactory>,
    /// The types that a config may use under `exporters`.
    pub exporters: Vec<ExporterFactory>,
    /// The types that a config may use under `connectors`.
    pub connectors: Vec<ConnectorFactory>,
    /// The types that a config may use under `extensions`.
    pub extensions: Vec<ExtensionFactory>,
}
