//! The data model and the engine of deepspan.
//!
//! A component needs three things from here: [`config::Section`] to read its settings, a trait
//! from [`engine`] to implement, and the [`data`] that flows through it.
#![warn(missing_docs)]

pub mod config;
pub mod data;
pub mod engine;
pub mod go_float;
pub mod host;
pub mod telemetry;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;
