//! Everything in front of one exporter for one signal: a memory queue, and perhaps a disk queue before it.

use std::sync::Arc;

use anyhow::Result;
use tokio::time::Instant;

use super::disk::DiskQueue;
use super::queue::Queue;
use super::{Delivery, Exporter, RetrySettings, Storage};
use crate::config::GoDuration;
use crate::data::{Batch, Signal};
use crate::engine::link::Wire;
use crate::engine::{Context, Next};

pub(in crate::engine) struct Outlet {
    memory: Arc<Queue>,
    disk: Option<Arc<DiskQueue>>,
}

impl Outlet {
    pub fn new(
        context: Context,
        signal: Signal,
        exporter: Arc<dyn Exporter>,
        mut delivery: Delivery,
    ) -> Result<Self> {
        let storage_id = delivery.queue.as_ref().and_then(|queue| queue.storage.as_ref());
        let storage = storage_id
            .map(|id| context.extension::<dyn Storage>(id, "a storage extension"))
            .transpose()?;
        if storage.is_some() {
            // Only the backend's answer deletes a stored request.
            let retry = delivery.retry.unwrap_or_default();
            delivery.retry = Some(RetrySettings { max_elapsed_time: GoDuration::ZERO, ..retry });
        }
        let memory = Queue::new(context, signal, exporter, delivery);
        Ok(Self {
            disk: storage.map(|storage| Arc::new(DiskQueue::new(memory.clone(), storage))),
            memory,
        })
    }

    /// `rivals` counts the exporters of this signal, among which the memory budget is shared.
    pub fn set_rivals(&self, rivals: usize) {
        self.memory.set_rivals(rivals);
    }

    /// Small requests are not gathered where the config has chosen the size of requests.
    pub fn allow_gathering(&self, is_allowed: bool) {
        self.memory.allow_gathering(is_allowed);
    }

    pub fn entrance(&self) -> Wire {
        let next = match &self.disk {
            Some(disk) => Next::new(disk.clone()),
            None => Next::new(self.memory.clone()),
        };
        Wire {
            next,
            ends: vec![Arc::as_ptr(&self.memory).addr()],
            follows_waits: false,
            pipelines: Vec::new(),
        }
    }

    pub async fn start(&self) -> Result<()> {
        self.memory.start();
        match &self.disk {
            Some(disk) => disk.start().await,
            None => Ok(()),
        }
    }

    /// While processors flush, it takes all promised data whatever the limits.
    pub fn expect_flush(&self, flushing: bool) {
        self.memory.expect_flush(flushing);
    }

    /// Whether `successor` would pick up what this has stored.
    pub fn can_hand_over_to(&self, successor: &Self) -> bool {
        self.disk.is_none() || self.memory.settings.storage == successor.memory.settings.storage
    }

    /// Takes a batch from a predecessor, whatever the limits.
    pub fn adopt(&self, batch: Batch) {
        self.memory.adopt(batch);
    }

    /// Sends what it can by `deadline`. The rest stays on disk, or is counted as dropped.
    pub async fn drain(&self, deadline: Instant) {
        self.memory.dispatcher.stopping.cancel();
        if let Some(disk) = &self.disk {
            disk.emptied(deadline).await;
            disk.stop_feeding().await;
        }
        self.memory.dispatcher.give_up(self.memory.close(deadline).await);
        if let Some(disk) = &self.disk {
            disk.close().await;
        }
    }

    /// Sends what it can by `deadline`, and returns for a successor what has no other copy.
    pub async fn hand_over(&self, deadline: Instant) -> Vec<Batch> {
        if let Some(disk) = &self.disk {
            disk.stop_feeding().await;
        }
        let unsent = self.memory.close(deadline).await.into_iter();
        let only_copies = unsent.filter(|parcel| parcel.recoverable_items < parcel.payload.items());
        let backlog =
            only_copies.map(|parcel| Batch::from_sender(parcel.payload, parcel.sender)).collect();
        if let Some(disk) = &self.disk {
            disk.close().await;
        }
        backlog
    }
}
