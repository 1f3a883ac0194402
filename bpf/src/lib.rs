//! The block I/O probe of deepspan and its loader. Empty on systems other than Linux.
//!
//! The probe itself is in `c/`. [`Probe`] loads it and reads its [`records`].
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]
#![warn(missing_docs)]

mod btf;
pub mod context;
mod context_map;
mod diagnosis;
pub mod disks;
pub mod fabric;
#[cfg(test)]
mod layouts;
mod loader;
mod probe;
pub mod records;
mod ring;
pub mod scratch;
pub mod waits;

pub use context_map::{ContextLocation, ContextMap};
pub use diagnosis::{Finding, Status, diagnose};
pub use loader::{LoadError, ProbeOptions};
pub use probe::{Event, Probe, ProgramStats, time_programs};
