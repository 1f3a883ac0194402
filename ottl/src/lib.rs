//! The OpenTelemetry Transformation Language, run over encoded OTLP.
//!
//! [`Statements`] and [`Conditions`] compile text for one [`Context`]. They run on the [`view`],
//! which processors that do not use the language share.
#![warn(missing_docs)]

mod compile;
mod expression;
mod functions;
mod operators;
mod path;
pub mod pattern;
mod program;
pub mod syntax;
#[cfg(test)]
mod tests;
mod value;
pub mod view;

use std::borrow::Cow;

pub use functions::{check_layout, parse_time, random_uuid, time_zone};
pub use operators::{Arithmetic, Comparison};
pub use program::{Conditions, ErrorMode, Failures, LoadError, Statements, check};
pub use value::{Text, Value};
pub use view::Context;

/// The most bytes that a function may build or a statement may store.
pub const MAX_VALUE_BYTES: usize = 64 << 20;
/// How deep the lists and maps that a statement stores may nest. It keeps requests within
/// [`MAX_DEPTH`](deepspan_core::data::MAX_DEPTH).
pub const MAX_VALUE_DEPTH: usize = 29;

/// Why a statement or condition failed on one item.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(Cow<'static, str>);

impl Error {
    const TOO_LARGE: Self = Self(Cow::Borrowed("the result is too large"));
    const TOO_DEEP: Self = Self(Cow::Borrowed("the value is nested too deeply"));
}

impl From<&'static str> for Error {
    fn from(message: &'static str) -> Self {
        Self(message.into())
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self(message.into())
    }
}

/// The outcome of running OTTL on one item.
pub type Result<T, E = Error> = std::result::Result<T, E>;
