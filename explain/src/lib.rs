//! Reads exported traces and says where their I/O time went.
//!
//! A [`Source`] visits the spans in files, [`analyse`] makes a [`Report`] of them in one pass,
//! [`collect`] fetches the few traces that are drawn, and [`render`] writes text, JSON or HTML.
#![warn(missing_docs)]

mod analysis;
mod io;
mod read;
pub mod render;
#[cfg(test)]
mod tests;
mod trace;
pub mod units;
mod verdict;

pub use analysis::{
    Charts, DeviceLatency, Dot, Failure, Finding, Group, Groups, Latency, Query, REPORT_VERSION,
    Report, Tally, analyse, collect,
};
pub use io::Io;
pub use read::{Progress, Source};
pub use trace::{Span, SpanIo, Trace};
pub use verdict::{Cause, Neighbour, Verdict};
