//! The extensions of deepspan.
#![warn(missing_docs)]

mod auth;
pub mod file_storage;
mod go_debugging;
mod health_check;
#[cfg(feature = "kubernetes")]
mod leader_elector;
mod sampling_coordinator;

use deepspan_core::engine::ExtensionFactory;

/// Every extension in this crate.
#[rustfmt::skip]
pub fn factories() -> Vec<ExtensionFactory> {
    vec![
        file_storage::FACTORY,
        auth::basic::FACTORY,
        auth::bearer::FACTORY,
        go_debugging::MEMORY_BALLAST,
        go_debugging::PPROF,
        go_debugging::ZPAGES,
        health_check::FACTORY,
        #[cfg(feature = "kubernetes")]
        leader_elector::FACTORY,
        sampling_coordinator::FACTORY,
    ]
}
