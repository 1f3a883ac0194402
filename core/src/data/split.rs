//! Cutting a request into smaller ones by copying byte ranges.

use super::envelope::METRIC_DATA_FIELDS;
use super::fields::{metric_data, request, resource_group, scope_group};
use super::wire::{self, Put, Wire};
use super::{Payload, Signal};

/// The most that one request may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SplitLimits {
    /// Spans, data points or log records.
    pub items: usize,
    /// Of protobuf, before compression.
    pub bytes: usize,
}

impl SplitLimits {
    /// Leaves every request whole.
    pub const NONE: Self = Self { items: usize::MAX, bytes: usize::MAX };
    /// What a stock gRPC server accepts.
    pub const GRPC: Self = Self { items: usize::MAX, bytes: 4 << 20 };
}

/// The field numbers that lead from a request down to its items, level by level.
const RECORD_PATH: &[&[u32]] =
    &[&[request::RESOURCES], &[resource_group::SCOPES], &[scope_group::RECORDS]];
const POINT_PATH: &[&[u32]] = &[
    &[request::RESOURCES],
    &[resource_group::SCOPES],
    &[scope_group::RECORDS],
    METRIC_DATA_FIELDS,
    &[metric_data::DATA_POINTS],
];
/// A tag and the longest length prefix.
const FRAMING_BYTES: usize = 6;
/// Each part repeats its resource, so cutting under a huge one could fill the memory. Once the
/// parts hold this many times the request, and [`GROWTH_FLOOR`] besides, the rest stays whole.
const MAX_GROWTH: usize = 8;
const GROWTH_FLOOR: usize = 32 << 20;

impl Payload {
    /// Cuts the request into parts within `limits`, in order. An item that is over the byte limit
    /// by itself gets a part of its own.
    pub fn split(self, limits: SplitLimits) -> Vec<Payload> {
        if self.items() <= limits.items && self.bytes().len() <= limits.bytes || self.items() <= 1 {
            return vec![self];
        }
        let signal = self.signal();
        let allowance = self.bytes().len() * MAX_GROWTH + GROWTH_FLOOR;
        let (ancestors, parts) = (Vec::new(), Vec::new());
        let mut splitter = Splitter { limits, ancestors, items: 0, size: 0, allowance, parts };
        let path = if signal == Signal::Metrics { POINT_PATH } else { RECORD_PATH };
        splitter.walk(0, self.bytes(), path);
        let parts = splitter.parts.into_iter().map(|part| Payload::parse(signal, part.into()));
        parts.collect::<Result<_, _>>().unwrap_or_else(|_| vec![self])
    }
}

/// A message above the current item. Each part repeats its header.
struct Ancestor {
    number: u32,
    header: Vec<u8>,
    /// The children that belong to the current part.
    children: Vec<u8>,
    /// Whether the current part's size includes the header.
    counted: bool,
}

struct Splitter {
    limits: SplitLimits,
    ancestors: Vec<Ancestor>,
    items: usize,
    size: usize,
    /// Bytes that further parts may take.
    allowance: usize,
    parts: Vec<Vec<u8>>,
}

impl Splitter {
    fn walk(&mut self, number: u32, message: &[u8], path: &[&[u32]]) {
        let Some((child_numbers, deeper)) = path.split_first() else {
            return self.add_item(number, message);
        };
        let mut header = Vec::new();
        for field in wire::fields(message).filter(|field| !child_numbers.contains(&field.number)) {
            header.extend_from_slice(field.raw);
        }
        let children = Vec::with_capacity(message.len().min(self.limits.bytes));
        self.ancestors.push(Ancestor { number, header, children, counted: false });
        for field in wire::fields(message).filter(|field| child_numbers.contains(&field.number)) {
            if let Wire::Bytes(child) = field.value {
                self.walk(field.number, child, deeper);
            }
        }
        self.close(self.ancestors.len() - 1);
        self.ancestors.pop();
    }

    fn add_item(&mut self, number: u32, item: &[u8]) {
        if self.items > 0
            && self.size <= self.allowance
            && (self.items >= self.limits.items || self.size + self.cost(item) > self.limits.bytes)
        {
            (0..self.ancestors.len()).rev().for_each(|level| self.close(level));
            self.allowance -= self.size;
            (self.items, self.size) = (0, 0);
        }
        self.size += self.cost(item);
        self.items += 1;
        self.ancestors.iter_mut().for_each(|ancestor| ancestor.counted = true);
        if let Some(parent) = self.ancestors.last_mut() {
            parent.children.put_bytes_field(number, item);
        }
    }

    fn cost(&self, item: &[u8]) -> usize {
        let uncounted = self.ancestors.iter().filter(|ancestor| !ancestor.counted);
        let headers: usize = uncounted.map(|ancestor| ancestor.header.len() + FRAMING_BYTES).sum();
        headers + wire::delimited_len(item.len())
    }

    /// Moves what the ancestor at `level` has collected into its parent, or into a finished part.
    fn close(&mut self, level: usize) {
        let (above, [ancestor, ..]) = self.ancestors.split_at_mut(level) else {
            return;
        };
        ancestor.counted = false;
        if ancestor.children.is_empty() {
            return;
        }
        if let Some(parent) = above.last_mut() {
            let length = ancestor.header.len() + ancestor.children.len();
            parent.children.put_length_prefix(ancestor.number, length);
            parent.children.extend_from_slice(&ancestor.header);
            parent.children.append(&mut ancestor.children);
        } else {
            // A copy has no spare room, which the memory budget would not know of.
            self.parts.push([&ancestor.children[..], &ancestor.header].concat());
            ancestor.children.clear();
        }
    }
}
