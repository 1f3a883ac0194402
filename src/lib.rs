//! The `deepspan` command. A custom distribution adds its components to [`factories`] and calls [`main`].
#![warn(missing_docs)]

mod adopt;
mod cli;
#[cfg(target_os = "linux")]
mod demo;
mod doctor;
mod download;
#[cfg(target_os = "linux")]
mod embedded;
mod explain;
mod inspect;
#[cfg(target_os = "linux")]
mod record;
mod run;
mod setup;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
mod static_libc;
mod telemetry;
mod terminal;
#[cfg(target_os = "linux")]
mod top;

pub use cli::main;
use deepspan_core::engine::Factories;

/// The components of the standard distribution.
pub fn factories() -> Factories {
    Factories {
        receivers: deepspan_receivers::factories(),
        processors: deepspan_processors::factories(),
        exporters: deepspan_exporters::factories(),
        connectors: deepspan_processors::connector_factories(),
        extensions: deepspan_extensions::factories(),
    }
}
