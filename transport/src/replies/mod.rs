//! How an agent learns what a server on another host waited for.
//!
//! The server's agent puts a report of each slow reply in the [`Directory`] of two gateways, chosen
//! by the reply's id. The client's agent works out the same id and asks the same two. Both use a
//! [`Client`], over the connections that carry their OTLP.

mod client;
mod directory;
mod messages;
mod report;

pub use self::client::{Client, Gateway, Gateways, Miss};
pub use self::directory::Directory;
pub use self::report::{ReportError, decode, encode};

const PUT_PATH: &str = "/deepspan.replies.v1.Directory/Put";
const GET_PATH: &str = "/deepspan.replies.v1.Directory/Get";

/// The most bytes of one encoded report.
pub const MAX_REPORT_BYTES: usize = 32 << 10;
/// The most reports that one call puts.
pub const MAX_PUT_REPORTS: usize = 64;
/// The most replies that one call asks about.
pub const MAX_GET_IDS: usize = 96;

#[cfg(test)]
mod tests;
