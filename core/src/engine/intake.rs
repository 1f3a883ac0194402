//! A receiver's way into its pipelines.

use std::time::Duration;

use super::{Confirmation, Context, Next, ProfileRelay};
use crate::data::wait::Waits;
use crate::data::{Ack, Batch, Refusal, Signal, Until};
use crate::telemetry::Counter;

/// The pipelines that list a receiver, by signal.
#[derive(Clone, Default)]
pub struct Outputs(Vec<(Signal, Next)>, pub(super) ProfileRelay);

impl FromIterator<(Signal, Next)> for Outputs {
    fn from_iter<I: IntoIterator<Item = (Signal, Next)>>(outputs: I) -> Self {
        Self(outputs.into_iter().collect(), ProfileRelay::default())
    }
}

impl Outputs {
    /// None if no `profiles` pipeline lists the receiver.
    pub fn profiles(&self) -> Option<ProfileRelay> {
        Some(self.1.clone()).filter(|relay| !relay.0.is_empty())
    }

    /// None if no pipeline of `signal` lists the receiver. `transport` labels its self-metrics.
    pub fn intake(&self, context: &Context, signal: Signal, transport: &str) -> Option<Intake> {
        let (_, next) = self.0.iter().find(|(own, _)| *own == signal)?;
        let counter = |outcome: &str, help: &'static str| {
            let name = format!("otelcol_receiver_{outcome}_{}", signal.items());
            context.metrics.counter(&name, help, &[context.label(), ("transport", transport)])
        };
        Some(Intake {
            next: next.clone(),
            accepted: counter("accepted", "Items pushed into the pipeline."),
            refused: counter("refused", "Items that the pipeline did not take."),
        })
    }
}

/// Sends batches of one signal and keeps the receiver's self-metrics.
#[derive(Clone)]
pub struct Intake {
    next: Next,
    accepted: Counter,
    refused: Counter,
}

impl Intake {
    /// Sends a client's batch and waits until the client may be answered.
    pub async fn deliver(&self, mut batch: Batch) -> Result<(), Refusal> {
        if self.next.needs().confirmation == Confirmation::None {
            return self.push(batch);
        }
        let items = batch.data.items();
        let (ack, outcome) = Ack::new(Until::Accepted);
        batch.ack.merge(ack);
        let result = match self.next.send(batch) {
            Ok(()) => outcome.wait().await,
            refused => refused,
        };
        self.count(items, result)
    }

    /// Sends a batch without waiting, from any thread. A caller that cannot retry must count a
    /// refusal as dropped.
    pub fn push(&self, batch: Batch) -> Result<(), Refusal> {
        let items = batch.data.items();
        self.count(items, self.next.send(batch))
    }

    /// Counts a request that was refused unread as one refused item, so that alerts on refusals fire.
    pub fn count_unread(&self) {
        self.refused.add(1);
    }

    /// Whether the pipeline has room, for a source that can pause.
    pub fn ready(&self) -> Result<(), Refusal> {
        self.next.ready()
    }

    /// Whether a join would take [`offer_waits`](Self::offer_waits).
    pub fn follows_waits(&self) -> bool {
        self.next.follows_waits()
    }

    /// Hands the probe's waits to the joins of the pipelines.
    pub fn offer_waits(&self, waits: &Waits) {
        self.next.offer_waits(waits);
    }

    /// See [`Consumer::unclaimed_below`](super::Consumer::unclaimed_below).
    pub fn unclaimed_below(&self, pid: u32) -> Duration {
        self.next.unclaimed_below(pid)
    }

    fn count(&self, items: usize, result: Result<(), Refusal>) -> Result<(), Refusal> {
        if result.is_ok() { &self.accepted } else { &self.refused }.add(items);
        result
    }
}
