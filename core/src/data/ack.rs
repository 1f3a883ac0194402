//! Telling a receiver what became of its data.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::{Refusal, RefusalKind};

/// How long a receiver is prepared to wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// A client is waiting: until a queue or a buffering processor has taken the data over.
    Accepted,
    /// Until the data is exported, stored on disk, or dropped by a decision, however long that takes.
    Settled,
}

type Outcome = Result<(), Refusal>;

struct Shared {
    until: Until,
    outcome: Mutex<Outcome>,
    notify: Option<oneshot::Sender<Outcome>>,
}

impl Shared {
    /// A retryable failure outranks a permanent one: only a retry can save the rest of the data.
    fn fail(&self, refusal: &Refusal) {
        let mut outcome = self.outcome.lock();
        if !matches!(&*outcome, Err(earlier) if earlier.kind != RefusalKind::Permanent) {
            *outcome = Err(refusal.clone());
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(notify) = self.notify.take() {
            // The receiver may have stopped waiting.
            let _ = notify.send(std::mem::replace(self.outcome.get_mut(), Ok(())));
        }
    }
}

/// A duty to report on some data. Clone it when the data is split and [`merge`](Self::merge) it
/// when data is joined; the receiver hears once every copy is finished. A copy that is dropped
/// unfinished counts as a retryable failure. The default value reports to nobody and costs nothing.
#[derive(Clone, Default)]
pub struct Ack(SmallVec<[Arc<Shared>; 1]>);

impl Ack {
    /// A duty to send with a batch, and the end on which its outcome arrives.
    pub fn new(until: Until) -> (Self, AckReceiver) {
        let (notify, receiver) = oneshot::channel();
        let shared = Shared { until, outcome: Mutex::new(Ok(())), notify: Some(notify) };
        (Self(SmallVec::from_buf([Arc::new(shared)])), AckReceiver(receiver))
    }

    /// True if nobody waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether anybody waits [`Until::Accepted`], and so cannot wait long.
    pub fn has_waiting_client(&self) -> bool {
        self.0.iter().any(|shared| shared.until == Until::Accepted)
    }

    /// Takes over the duties of `other`, whose data has been joined to this one's.
    pub fn merge(&mut self, mut other: Ack) {
        for shared in other.0.drain(..) {
            if !self.0.last().is_some_and(|last| Arc::ptr_eq(last, &shared)) {
                self.0.push(shared);
            }
        }
    }

    /// Answers waiting clients with success, and keeps the duty to those who wait for the end.
    pub fn accept(&mut self) {
        self.0.retain(|shared| shared.until == Until::Settled);
    }

    /// Moves the duty to waiting clients into an acknowledgement of its own.
    pub fn take_clients(&mut self) -> Ack {
        let (clients, others) =
            self.0.drain(..).partition(|shared| shared.until == Until::Accepted);
        self.0 = others;
        Self(clients)
    }

    /// The data was exported, stored, or dropped by a decision.
    #[inline]
    pub fn succeed(mut self) {
        self.0.clear();
    }

    /// This part of the data was not delivered. The receiver hears once every copy is finished.
    pub fn fail(mut self, refusal: &Refusal) {
        self.0.drain(..).for_each(|shared| shared.fail(refusal));
    }
}

impl Drop for Ack {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_empty() {
            let refusal = Refusal::retryable("the data was not delivered");
            self.0.iter().for_each(|shared| shared.fail(&refusal));
        }
    }
}

impl std::fmt::Debug for Ack {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Ack({})", self.0.len())
    }
}

/// The receiver's end of an [`Ack`].
#[derive(Debug)]
pub struct AckReceiver(oneshot::Receiver<Outcome>);

impl AckReceiver {
    /// Resolves once every copy of the [`Ack`] is finished, with a failure if any of them failed.
    pub async fn wait(self) -> Result<(), Refusal> {
        self.0.await.unwrap_or_else(|_| Err(Refusal::retryable("the data was not delivered")))
    }

    /// The outcome, once, if it is known.
    pub fn try_take(&mut self) -> Option<Result<(), Refusal>> {
        self.0.try_recv().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolves_when_the_last_copy_finishes() {
        let (ack, mut receiver) = Ack::new(Until::Settled);
        let mut copy = ack.clone();
        ack.succeed();
        copy.accept();
        assert_eq!(receiver.try_take(), None);
        copy.succeed();
        assert_eq!(receiver.try_take(), Some(Ok(())));
    }

    #[test]
    fn a_dropped_copy_outranks_other_outcomes() {
        let (ack, mut receiver) = Ack::new(Until::Settled);
        ack.clone().fail(&Refusal::permanent("rejected"));
        drop(ack.clone());
        ack.succeed();
        assert_eq!(receiver.try_take().unwrap().unwrap_err().kind, RefusalKind::Retryable);
    }

    #[test]
    fn accepting_answers_clients_only() {
        let (mut ack, mut client) = Ack::new(Until::Accepted);
        let (other, mut consumer) = Ack::new(Until::Settled);
        ack.merge(other);
        ack.accept();
        assert_eq!(client.try_take(), Some(Ok(())));
        assert_eq!(consumer.try_take(), None);
    }
}
