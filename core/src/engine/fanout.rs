//! One stage feeding several.

use std::sync::Arc;
use std::time::Duration;

use super::link::Wire;
use super::{Consumer, Needs, Next};
use crate::data::wait::Waits;
use crate::data::{Batch, Refusal, RefusalKind};

/// Gives each batch to all of `branches`. Copies share their bytes.
pub(super) fn fan_out(mut branches: Vec<Wire>) -> Wire {
    if branches.len() == 1 {
        return branches.remove(0);
    }
    Wire {
        ends: branches.iter().flat_map(|branch| branch.ends.iter().copied()).collect(),
        follows_waits: branches.iter().any(|branch| branch.follows_waits),
        pipelines: branches.iter().flat_map(|branch| branch.pipelines.iter().cloned()).collect(),
        next: Next::new(Arc::new(FanOut(branches.into_iter().map(|branch| branch.next).collect()))),
    }
}

struct FanOut(Vec<Next>);

impl Consumer for FanOut {
    /// Every branch is offered the batch even if one refuses, so a stuck exporter stalls no other.
    fn consume(&self, batch: Batch) -> Result<(), Refusal> {
        let mut outcome: Result<(), Refusal> = Ok(());
        for (branch, batch) in self.0.iter().zip(std::iter::repeat_n(batch, self.0.len())) {
            if let Err(refusal) = branch.send(batch)
                && !matches!(&outcome, Err(earlier) if earlier.kind == RefusalKind::Retryable)
            {
                outcome = Err(refusal);
            }
        }
        outcome
    }

    fn ready(&self) -> Result<(), Refusal> {
        let destinations = self.0.iter().filter(|branch| !branch.needs().incidental);
        destinations.map(Next::ready).reduce(Result::or).unwrap_or(Ok(()))
    }

    fn needs(&self) -> Needs {
        let combine = |a: Needs, b: Needs| Needs {
            confirmation: a.confirmation.max(b.confirmation),
            peer: a.peer || b.peer,
            rows: a.rows && b.rows,
            incidental: a.incidental && b.incidental,
        };
        self.0.iter().map(Next::needs).reduce(combine).unwrap_or_default()
    }

    fn follows_waits(&self) -> bool {
        self.0.iter().any(Next::follows_waits)
    }

    fn unclaimed_below(&self, pid: u32) -> Duration {
        self.0.iter().map(|branch| branch.unclaimed_below(pid)).min().unwrap_or_default()
    }

    fn offer_waits(&self, waits: &Waits) {
        self.0.iter().for_each(|branch| branch.offer_waits(waits));
    }
}
