//! The `otlp_grpc` and `otlp_http` exporters.

pub mod grpc;
pub mod http;

use deepspan_core::data::fields::{partial_success, response};
use deepspan_core::data::wire;
use deepspan_core::engine::ExportError;
use deepspan_core::text::printable;

/// How much of a backend's message is kept for the log.
const MAX_MESSAGE_CHARS: usize = 1000;

/// A backend's text, made fit for a log line.
pub(crate) fn quote(message: &str) -> String {
    printable(&message.trim().chars().take(MAX_MESSAGE_CHARS).collect::<String>()).into_owned()
}

/// The outcome that a response's `partial_success` describes.
fn partial_success(rejected: i64, message: &str) -> Result<(), ExportError> {
    let count = rejected.try_into().unwrap_or(0);
    if count == 0 && message.is_empty() {
        return Ok(());
    }
    Err(ExportError::Rejected { count, message: quote(message) })
}

/// Reads a protobuf export response. The data has arrived, so what cannot be read is a success.
fn read_response(response: &[u8]) -> Result<(), ExportError> {
    let partial = wire::bytes_field(response, response::PARTIAL_SUCCESS);
    let message =
        String::from_utf8_lossy(wire::bytes_field(partial, partial_success::ERROR_MESSAGE));
    partial_success(wire::number_field(partial, partial_success::REJECTED).cast_signed(), &message)
}

#[cfg(test)]
mod tests;
