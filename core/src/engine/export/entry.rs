//! A request that waits in a memory queue, and how several become one.

use tokio::time::Instant;

use super::dispatch::Parcel;
use crate::data::{Ack, Payload, Signal};

pub(super) struct Entry {
    pub parcel: Parcel,
    /// In the unit of `queue_size`.
    pub size: usize,
    /// When it came or, if it waits to be gathered with others, when they leave.
    pub ready_at: Instant,
    pub may_be_gathered: bool,
}

/// Makes one request of `entries`, of which there is at least one. Those that were gathered stay in
/// `entries`, to be sent apart if the request fails. Others are taken out.
pub(super) fn combine(signal: Signal, entries: &mut Vec<Entry>) -> Parcel {
    let is_gathered = entries.len() > 1 && entries[0].may_be_gathered;
    let sender = entries[0].parcel.sender.clone();
    let mut payloads = Vec::with_capacity(entries.len());
    let (mut ack, mut recoverable_items) = (Ack::default(), 0);
    // A backend that refuses one sender's text would refuse a whole batch for it.
    let mut needs_valid_text = entries.len() > 1 && !is_gathered;
    for Entry { parcel, .. } in entries.iter_mut() {
        payloads.push(parcel.payload.clone());
        ack.merge(std::mem::take(&mut parcel.ack));
        recoverable_items += parcel.recoverable_items;
        needs_valid_text |= parcel.sender.peer.is_none();
    }
    if !is_gathered {
        entries.clear();
    }
    let mut payload = Payload::concat(signal, &payloads);
    if needs_valid_text {
        payload = payload.with_valid_text();
    }
    Parcel { payload, sender, ack, recoverable_items, is_gathered }
}
