//! Finding where a process publishes the active span of each thread.
//!
//! It is read from the process's memory, so mount namespaces and deleted libraries make no
//! difference; only the symbols of Node's thread pool come from its files. That memory is untrusted: [`elf`], [`maps`] and
//! [`process_context`] are bounded functions of bytes.

mod discovery;
pub mod elf;
mod helpers;
mod libuv;
mod locate;
pub mod maps;
mod memory;
pub mod process_context;
#[cfg(any(test, feature = "testing"))]
pub mod samples;
#[cfg(test)]
mod tests;

pub use discovery::{Discovery, DiscoveryMetrics};
pub(crate) use helpers::GoLayout;
pub use helpers::Limit;
pub(crate) use libuv::PoolPrograms;
pub use memory::{Image, Memory};

/// Why a process's context cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// The kernel does not let us read its memory.
    #[error("its memory may not be read; deepspan needs CAP_SYS_PTRACE")]
    Denied,
    /// Its process context is malformed, or changed while it was read.
    #[error("its OpenTelemetry process context is malformed or being rewritten")]
    BadProcessContext,
    /// Its threads publish in a layout that this release does not know.
    #[error("its `threadlocal.schema_version` is not one that deepspan reads")]
    UnknownSchema,
    /// It says that its threads publish, but `otel_thread_ctx_v1` was not found.
    #[error(
        "it exports no usable `otel_thread_ctx_v1`; link an executable with \
         -Wl,--export-dynamic-symbol=otel_thread_ctx_v1"
    )]
    NoSymbol,
    /// The probe has no room for another process.
    #[error("the probe's table of processes is full")]
    TableFull,
}

impl Problem {
    /// The values of the metric label `reason`, in the order of the variants.
    pub const REASONS: [&str; 5] =
        ["denied", "bad_process_context", "unknown_schema", "no_symbol", "table_full"];
}
