//! OTLP/JSON, transcoded to and from wire bytes by walking the [`schema`](super::schema).
//!
//! Writing follows the specification. Reading also takes what the Collector takes: snake_case
//! keys, enum names, and numbers with or without quotes.

mod decode;
mod encode;
mod lexer;

use std::fmt;

pub use decode::decode;
pub use encode::encode;

/// Why text is not an OTLP/JSON request, and where.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JsonError {
    /// Such as `resourceSpans[0].scopeSpans[0].spans[3].traceId`. Empty at the top level.
    pub path: String,
    /// Bytes from the start of the text.
    pub offset: usize,
    /// What is wrong there. It never quotes the sender's text.
    pub cause: &'static str,
}

impl fmt::Display for JsonError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        write!(f, "{} (at byte {})", self.cause, self.offset)
    }
}

impl std::error::Error for JsonError {}

#[cfg(test)]
mod tests;
