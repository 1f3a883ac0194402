//! How one stage hands a batch to the next.

use std::sync::Arc;
use std::time::Duration;

use super::ComponentId;
use crate::data::wait::Waits;
use crate::data::{Batch, Refusal};

/// What a client must wait for before it is told that its data was accepted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confirmation {
    /// Nothing: a memory queue has the data when `consume` returns.
    #[default]
    None,
    /// The result of an export without a queue. Any processor that holds data waives this.
    Result,
    /// A write to a disk queue. Only a processor that holds data for a window waives this.
    Stored,
}

/// What the stages downstream ask of those before them. Only a reload changes it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Needs {
    /// What a client must wait for before it is answered.
    pub confirmation: Confirmation,
    /// A stage reads `Sender::peer`, so batches from different connections must stay apart.
    pub peer: bool,
    /// Every way on leads to a join, so `Traces::rows` must stay rows.
    pub rows: bool,
    /// Everything downstream is like `debug`: its having room is no reason to take data that
    /// other exporters would lose.
    pub incidental: bool,
}

/// A stage of a pipeline. Calls run inline on the caller's thread and must not block.
pub trait Consumer: Send + Sync + 'static {
    /// Takes the batch or refuses it. A stage that refuses a promised batch counts the loss.
    fn consume(&self, batch: Batch) -> Result<(), Refusal>;

    /// Takes the batch for one of the pipelines that a connector feeds.
    fn consume_for(&self, _pipeline: &ComponentId, batch: Batch) -> Result<(), Refusal> {
        self.consume(batch)
    }

    /// Whether there is room for more from senders.
    fn ready(&self) -> Result<(), Refusal> {
        Ok(())
    }

    /// What this stage and those after it ask of the ones before.
    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// Whether a join lies on some way on from here.
    fn follows_waits(&self) -> bool {
        false
    }

    /// Hands `waits` to the first join on each way on, past the stages before it.
    fn offer_waits(&self, _waits: &Waits) {}

    /// The time below which successful I/O of the process `pid` would be dropped unseen by every
    /// way on from here, because no trace can claim it.
    fn unclaimed_below(&self, _pid: u32) -> Duration {
        Duration::ZERO
    }
}

/// The rest of the pipeline.
#[derive(Clone)]
pub struct Next {
    consumer: Arc<dyn Consumer>,
    /// None if the consumer must be asked each time.
    needs: Option<Needs>,
}

impl Next {
    /// Leads to `consumer`, whose needs are read once, now.
    pub fn new(consumer: Arc<dyn Consumer>) -> Self {
        Self::needing(consumer.needs(), consumer)
    }

    pub(super) fn needing(needs: Needs, consumer: Arc<dyn Consumer>) -> Self {
        Self { needs: Some(needs), consumer }
    }

    pub(super) fn changing(consumer: Arc<dyn Consumer>) -> Self {
        Self { needs: None, consumer }
    }

    /// Passes a batch on. An empty one ends here, as a success.
    #[inline]
    pub fn send(&self, batch: Batch) -> Result<(), Refusal> {
        if batch.data.is_empty() {
            batch.ack.succeed();
            return Ok(());
        }
        self.consumer.consume(batch)
    }

    /// For a connector: passes a batch to one of its pipelines.
    pub fn send_to(&self, pipeline: &ComponentId, batch: Batch) -> Result<(), Refusal> {
        self.consumer.consume_for(pipeline, batch)
    }

    /// Passes on data that was held, whose sender can no longer be asked to retry. Queues take it
    /// beyond their size, up to the hard memory limit, and count whatever they must drop.
    pub fn release(&self, batch: Batch) {
        // The stage that refuses has counted the loss and failed the acknowledgement.
        let _ = self.send(Batch { promised: true, ..batch });
    }

    /// Whether the rest of the pipeline has room for more from senders.
    pub fn ready(&self) -> Result<(), Refusal> {
        self.consumer.ready()
    }

    /// What the rest of the pipeline asks of this stage.
    pub fn needs(&self) -> Needs {
        self.needs.unwrap_or_else(|| self.consumer.needs())
    }

    /// See [`Consumer::follows_waits`].
    pub fn follows_waits(&self) -> bool {
        self.consumer.follows_waits()
    }

    /// See [`Consumer::unclaimed_below`].
    pub fn unclaimed_below(&self, pid: u32) -> Duration {
        self.consumer.unclaimed_below(pid)
    }

    /// See [`Consumer::offer_waits`].
    pub fn offer_waits(&self, waits: &Waits) {
        self.consumer.offer_waits(waits);
    }
}
