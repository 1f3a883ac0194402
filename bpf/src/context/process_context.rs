//! The OpenTelemetry process context: a header in a named mapping, and a protobuf payload.

use deepspan_core::data::attributes::Attributes;

use super::helpers::Extras;
use super::{Memory, Problem};

const MAX_PAYLOAD_BYTES: u32 = 1 << 20;
/// The field of `ProcessContext` with the attributes that are not the resource's.
pub(super) const ATTRIBUTES: u32 = 2;
/// The names that one record layout has had.
const SCHEMAS: [&str; 3] = ["tlsdesc_v1_dev", "tlsdesc_v1", "tls_v1"];

/// The start of the `OTEL_CTX` mapping, which says where the payload is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// In bytes, at most 1 MiB.
    pub payload_size: u32,
    /// Changes with each update.
    pub published_ns: u64,
    /// The payload's address in that process.
    pub payload: u64,
}

impl Header {
    /// None unless there is a complete header of version 2 at `address`.
    pub fn read(memory: &impl Memory, address: u64) -> Option<Self> {
        let bytes: [u8; 32] = memory.array(address)?;
        let bytes = super::Image(&bytes);
        let header = Self {
            payload_size: bytes.u32(12)?,
            published_ns: bytes.u64(16)?,
            payload: bytes.u64(24)?,
        };
        let known = bytes.0.starts_with(b"OTEL_CTX") && bytes.u32(8)? == 2;
        (known && header.published_ns != 0 && header.payload_size <= MAX_PAYLOAD_BYTES)
            .then_some(header)
    }
}

/// What a process says about its threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Threads {
    /// They publish nothing.
    Silent,
    /// Their slot is the exported symbol.
    AtSymbol,
    /// Their slot is this far from the thread pointer. Our Rust helper says so, as its users'
    /// executables export no symbols.
    AtOffset(i64),
}

/// Reads an encoded `ProcessContext`. Fails only for a record layout that is not known.
pub fn parse_payload(payload: &[u8]) -> Result<Threads, Problem> {
    let attributes = Attributes::new(payload, ATTRIBUTES);
    let Some(schema) = attributes.get("threadlocal.schema_version") else {
        return Ok(Threads::Silent);
    };
    if !schema.as_str().is_some_and(|schema| SCHEMAS.contains(&schema)) {
        return Err(Problem::UnknownSchema);
    }
    let offset = attributes.get("deepspan.threadlocal.offset").and_then(|value| value.as_int());
    Ok(offset.map_or(Threads::AtSymbol, Threads::AtOffset))
}

/// Reads the process context whose header is at `address`.
pub fn read(memory: &impl Memory, address: u64) -> Result<(Header, Threads), Problem> {
    read_with_extras(memory, address).map(|(header, threads, _)| (header, threads))
}

pub(super) fn read_with_extras(
    memory: &impl Memory,
    address: u64,
) -> Result<(Header, Threads, Extras), Problem> {
    let header = Header::read(memory, address).ok_or(Problem::BadProcessContext)?;
    let mut payload = vec![0; header.payload_size as usize];
    memory.read(header.payload, &mut payload).ok_or(Problem::BadProcessContext)?;
    if Header::read(memory, address) != Some(header) {
        return Err(Problem::BadProcessContext);
    }
    Ok((header, parse_payload(&payload)?, Extras::read(&Attributes::new(&payload, ATTRIBUTES))))
}
