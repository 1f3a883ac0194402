//! A lazy, copy-on-write view of an encoded OTLP request, for any signal.
//!
//! Nothing is decoded until it is read, and nothing is encoded again unless it changed. Fields
//! that were not touched, unknown ones included, are copied as they are.

mod item;
mod map;
mod message;
mod spans;
mod walk;

pub(crate) use item::{ByType, DATA_FIELD, EXEMPLARS_FIELD, POINT_ATTRIBUTES_FIELD, narrow};
pub use item::{Context, Item, Level};
pub use map::Map;
pub use message::Message;
pub use spans::{Rewritten, rewrite_spans};
pub use walk::{Verdict, rewrite};
