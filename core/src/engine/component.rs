//! What receivers, processors and extensions implement. Exporters are in [`export`](super::export).

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use super::{ComponentId, Next, Now};
use crate::data::wait::Waits;
use crate::data::{Batch, Refusal};

/// A source of data. One instance serves every pipeline that lists it.
#[async_trait]
pub trait Receiver: Send + Sync + 'static {
    /// Slow set-up, such as loading BPF. Every receiver has finished it before any starts.
    async fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Sends what processors must know before they get any data. Every receiver has done so before
    /// any starts. Called again after each reload that the receiver runs through.
    fn announce(&mut self) {}

    /// Opens ports and starts sending.
    async fn start(&mut self) -> Result<()>;

    /// Finishes requests in flight and releases ports. Sends nothing after returning. Also called
    /// when `start` failed or never ran.
    async fn stop(&mut self);

    /// Called last, once exporters have drained: the time to commit offsets.
    async fn close(&mut self) {}
}

/// Whether a processor keeps data after `process` returns. The engine refuses senders on behalf of
/// one that does while the stages after it have no room, so it never has to retry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holding {
    /// It passes each batch on, or drops it, before it returns.
    Nothing,
    /// For a moment. A batch that still has a waiting client is bound for a disk queue, and should
    /// be passed on at once.
    Briefly,
    /// For longer than a client can wait. The engine answers clients first.
    Window,
}

/// A stage that runs inline, on many threads at once. Each pipeline has its own instance.
/// A connector is a processor whose `next` is other pipelines.
///
/// Pass data on with [`Next::send`], or with [`Next::release`] if it was held. A batch's `ack` must
/// travel with its data, or be finished if the data is dropped by a decision.
#[async_trait]
pub trait Processor: Send + Sync + 'static {
    /// If this makes a refusal of its own for a promised batch, the engine counts the loss.
    fn process(&self, batch: Batch, now: Now, next: &Next) -> Result<(), Refusal>;

    /// How long this keeps data. One that keeps any must say so.
    fn holding(&self) -> Holding {
        Holding::Nothing
    }

    /// The extension to which this writes what it holds. It then answers clients itself, once it has.
    fn storage(&self) -> Option<&ComponentId> {
        None
    }

    /// Called before `flush` if nothing will read back what this has stored.
    fn forgo_storage(&self) {}

    /// Whether this has room for more from senders, apart from the stages after it.
    fn ready(&self) -> Result<(), Refusal> {
        Ok(())
    }

    /// Whether this reads `Sender::peer`.
    fn reads_peer(&self) -> bool {
        false
    }

    /// Whether this gives `Traces::rows` their parents.
    fn joins_rows(&self) -> bool {
        false
    }

    /// Takes the probe's waits. Called only if this [`joins_rows`](Self::joins_rows).
    fn take_waits(&self, _waits: &Waits, _now: Now) {}

    /// The time below which this would drop successful I/O of the process `pid`, because no trace
    /// can claim it. Called only if this [`joins_rows`](Self::joins_rows).
    fn unclaimed_below(&self, _pid: u32) -> Duration {
        Duration::ZERO
    }

    /// How often to call [`tick`](Self::tick).
    fn tick_interval(&self) -> Option<Duration> {
        None
    }

    /// Does the work that is due by time, such as releasing what was held.
    fn tick(&self, _now: Now, _next: &Next) {}

    /// Whether ticks may pause until the next batch. Waking is most of an idle process's CPU.
    fn is_idle(&self) -> bool {
        false
    }

    /// Decides and releases everything held. Called once, after all stages before it have flushed.
    fn flush(&self, _now: Now, _next: &Next) {}

    /// Starts background work, before any data arrives.
    async fn start(&self, _next: &Next) -> Result<()> {
        Ok(())
    }

    /// Ends background work, after `flush`. It may still release data.
    async fn stop(&self) {}
}

/// A service outside the pipelines. Extensions start first and stop last.
#[async_trait]
pub trait Extension: Send + Sync + 'static {
    /// Opens files and ports, before any pipeline starts. An error fails the start.
    async fn start(&self) -> Result<()> {
        Ok(())
    }

    /// Releases what `start` opened, once the components that use it have stopped.
    async fn stop(&self) {}

    /// Told when every pipeline has started, and when they are about to stop.
    fn set_pipelines_ready(&self, _ready: bool) {}

    /// Lists what other components may get from [`Context::extension`](super::Context::extension).
    fn offer(self: Arc<Self>, _capabilities: &mut Capabilities) {}
}

/// The traits through which one extension can be used.
#[derive(Default)]
pub struct Capabilities(Vec<Box<dyn Any + Send + Sync>>);

impl Capabilities {
    /// For example `capabilities.add::<dyn ServerAuth>(self)`.
    pub fn add<T: ?Sized + Send + Sync + 'static>(&mut self, capability: Arc<T>) {
        self.0.push(Box::new(capability));
    }

    /// None unless a capability was added as exactly `T`.
    pub fn get<T: ?Sized + 'static>(&self) -> Option<Arc<T>> {
        self.0.iter().find_map(|capability| capability.downcast_ref()).cloned()
    }
}
