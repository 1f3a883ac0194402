//! Version 1 of a segment file: records end to end, each with a header of six little-endian words.
//!
//! | Word | Holds |
//! |---|---|
//! | 0 | `DSQ1` |
//! | 1 | `DONE` once the record has been sent. Anything else means pending, so damage here can only repeat data. |
//! | 2, 3 | the body's length, and its items |
//! | 4 | CRC-32 of the body |
//! | 5 | CRC-32 of words 2 to 4 and the record's offset, so that a header inside a body is never taken for one |

use std::ops::Range;

pub const EXTENSION: &str = "v1";
pub const HEADER_BYTES: usize = 24;
pub const STATE_OFFSET: u64 = 4;
pub const DONE: [u8; 4] = *b"DONE";
const MAGIC: [u8; 4] = *b"DSQ1";

/// What comes before the body of each record in a segment file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// The record has been sent, and is not to be sent again.
    pub done: bool,
    /// Of the body, in bytes.
    pub length: u32,
    /// The spans, data points or log records in the body, so that their loss can be counted.
    pub items: u32,
    /// The CRC-32 of the body.
    pub body_crc: u32,
}

impl Header {
    /// The header's bytes, which are valid only at `offset` in their file.
    pub fn encode(&self, offset: u64) -> [u8; HEADER_BYTES] {
        let state = if self.done { DONE } else { [0; 4] };
        let [length, items, body_crc, crc] =
            [self.length, self.items, self.body_crc, self.crc(offset)].map(u32::to_le_bytes);
        let mut bytes = [0; HEADER_BYTES];
        bytes.copy_from_slice([MAGIC, state, length, items, body_crc, crc].as_flattened());
        bytes
    }

    /// Reads the header at the start of `bytes`, which lie at `offset` in their file.
    pub fn decode(bytes: &[u8], offset: u64) -> Option<Self> {
        let [MAGIC, state, length, items, body_crc, crc, ..] = *bytes.as_chunks().0 else {
            return None;
        };
        let [length, items, body_crc, crc] = [length, items, body_crc, crc].map(u32::from_le_bytes);
        Some(Self { done: state == DONE, length, items, body_crc })
            .filter(|header| header.crc(offset) == crc)
    }

    /// The header and the body together.
    pub fn record_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.length)
    }

    fn crc(&self, offset: u64) -> u32 {
        let words = [self.length, self.items, self.body_crc].map(u32::to_le_bytes);
        checksum(&[words.as_flattened(), &offset.to_le_bytes()])
    }
}

pub fn checksum(parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// A stretch of a segment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    /// Its body has not been checked.
    Record {
        /// Where its header starts in the file.
        offset: u64,
        /// Its checksum has been verified.
        header: Header,
    },
    /// Bytes that are no whole record. `items` is zero if no header tells.
    Damage {
        /// Within the bytes that were scanned.
        range: Range<usize>,
        /// How many were lost with it.
        items: u32,
    },
}

/// Walks the part of a segment that starts at `base`, stepping over damage to the next good header.
pub fn scan(bytes: &[u8], base: u64) -> Vec<Piece> {
    let header_at = |position: usize| Header::decode(&bytes[position..], base + position as u64);
    let mut pieces = Vec::new();
    let mut position = 0;
    while position < bytes.len() {
        let (start, header) = (position, header_at(position));
        if let Some(header) =
            header.filter(|header| header.record_bytes() <= (bytes.len() - start) as u64)
        {
            pieces.push(Piece::Record { offset: base + start as u64, header });
            position += header.record_bytes() as usize;
            continue;
        }
        position =
            (start + 1..bytes.len()).find(|next| header_at(*next).is_some()).unwrap_or(bytes.len());
        if !header.is_some_and(|header| header.done) {
            pieces.push(Piece::Damage {
                range: start..position,
                items: header.map_or(0, |header| header.items),
            });
        }
    }
    pieces
}
