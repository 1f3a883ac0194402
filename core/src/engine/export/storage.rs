//! What a storage extension offers to a disk queue, and the form in which requests are stored.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::data::wire::{self, Put};
use crate::data::{Metadata, Payload, Sender, Signal, WireError};
use crate::engine::ComponentId;

/// The capability that `sending_queue::storage` names.
pub trait Storage: Send + Sync + 'static {
    /// Opens the log of one exporter and signal for exclusive use. Damage must not make this fail.
    fn open(&self, exporter: &ComponentId, signal: Signal) -> io::Result<Recovered>;
}

/// A log, and what was found in it.
pub struct Recovered {
    /// Open for reading these records and appending more.
    pub log: Box<dyn RecordLog>,
    /// Oldest first.
    pub records: Vec<Record>,
    /// Of the records that were damaged, as far as that can be told.
    pub lost_items: usize,
}

/// Names a stored request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record {
    /// Only the log that made it knows what this means.
    pub position: (u64, u64),
    /// The length of what was appended.
    pub bytes: u32,
    /// The spans, data points or log records in it.
    pub items: u32,
}

/// Calls may block; they are made on a thread of the queue's own.
pub trait RecordLog: Send {
    /// Stores the concatenation of `parts`. A failure leaves earlier records whole.
    fn append(&mut self, parts: &[&[u8]], items: u32) -> io::Result<Record>;

    /// Makes what was appended as durable as the storage is configured to be.
    fn commit(&mut self) -> io::Result<()>;

    /// None if the record is damaged; it has then been set aside. An error is worth a retry.
    fn read(&mut self, record: Record) -> io::Result<Option<Vec<u8>>>;

    /// Marks a record as done with, so that it is not sent again and its room can be freed.
    fn remove(&mut self, record: Record);
}

const REQUEST: u32 = 1;
const METADATA: u32 = 2;
const AUTH: u32 = 3;
// The fields of each pair in `METADATA` and `AUTH`.
const KEY: u32 = 1;
const VALUE: u32 = 2;

/// What comes before the request's bytes in a record. Together they are one protobuf message.
pub fn record_prefix(payload: &Payload, sender: &Sender) -> Vec<u8> {
    let mut prefix = Vec::new();
    for (number, pairs) in [(METADATA, &sender.metadata), (AUTH, &sender.auth)] {
        for (key, value) in pairs.iter() {
            prefix.put_message(number, |pair| {
                pair.put_bytes_field(KEY, key.as_bytes());
                pair.put_bytes_field(VALUE, value.as_bytes());
            });
        }
    }
    prefix.put_length_prefix(REQUEST, payload.bytes().len());
    prefix
}

/// Reads a request that was stored after its [`record_prefix`].
pub fn parse_record(signal: Signal, record: Bytes) -> Result<(Payload, Arc<Sender>), WireError> {
    let pairs = |number: u32| -> Metadata {
        let text = |pair, number| String::from_utf8_lossy(wire::bytes_field(pair, number));
        wire::repeated(&record, number).map(|pair| (text(pair, KEY), text(pair, VALUE))).collect()
    };
    let sender = Sender { metadata: pairs(METADATA), auth: pairs(AUTH), ..Sender::default() };
    let payload = Payload::parse(signal, record.slice_ref(wire::bytes_field(&record, REQUEST)))?;
    Ok((payload, sender.tenant()))
}
