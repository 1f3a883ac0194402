//! What flows through a pipeline. OTLP stays as validated bytes; an I/O stays a row until it is kept.

mod ack;
pub mod attributes;
mod batch;
mod builder;
mod copies;
mod deprecated;
mod envelope;
pub mod fields;
mod ids;
mod interval;
pub mod io;
pub mod json;
mod payload;
mod resource;
pub mod schema;
mod sender;
mod spans;
mod split;
#[cfg(test)]
mod tests;
mod traces;
pub mod units;
mod validate;
pub mod wait;
pub mod wire;

pub use ack::{Ack, AckReceiver, Until};
pub use attributes::{Attributes, Value};
pub use batch::{Batch, Data, Refusal, RefusalKind};
pub use builder::SpansBuilder;
pub use envelope::{Logs, Metrics};
pub use ids::{SpanContext, SpanId, TraceId};
pub use interval::Interval;
/// The generated OTLP structs, for edits and cold paths.
pub use opentelemetry_proto::tonic as proto;
pub use payload::{Payload, Signal};
pub use resource::{Resource, Scope};
pub use sender::{Greeting, Metadata, Peer, Sender};
pub use spans::{SpanEntry, SpanRef, Spans, SpansRewriter, StatusCode};
pub use split::SplitLimits;
pub use traces::Traces;
pub use validate::MAX_DEPTH;
pub use wire::WireError;
