//! Publishes each thread's active span as the OpenTelemetry thread context, where deepspan reads it
//! when the thread submits disk I/O.
//!
//! With `tracing`, add `deepspan_context::layer()` to the subscriber. With plain `opentelemetry`
//! contexts, or a mix of both, turn on the feature `opentelemetry` and call
//! `deepspan_context::install()`. Outside Linux on x86-64 and arm64, both do nothing.
#![warn(missing_docs)]

#[cfg(feature = "tracing")]
mod layer;
#[cfg(feature = "opentelemetry")]
mod observer;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod publish;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod publish {
    /// Does nothing, as spans are published only on Linux on x86-64 and arm64.
    pub fn announce() -> std::io::Result<()> {
        Ok(())
    }

    pub fn set(ids: super::Ids) {
        let _ = (ids.trace_id, ids.span_id, ids.flags);
    }
}

use std::cell::Cell;

use opentelemetry::Context;
use opentelemetry::trace::TraceContextExt;

#[cfg(feature = "tracing")]
pub use layer::{ContextLayer, layer};
#[cfg(feature = "opentelemetry")]
pub use observer::install;
pub use publish::announce;

/// All zero outside any span.
#[derive(Debug, Clone, Copy, Default)]
struct Ids {
    trace_id: [u8; 16],
    span_id: [u8; 8],
    flags: u8,
}

impl Ids {
    const NONE: Self = Self { trace_id: [0; 16], span_id: [0; 8], flags: 0 };

    fn of(context: &Context) -> Self {
        let span = context.span();
        let span = span.span_context();
        if !span.is_valid() {
            return Self::default();
        }
        Self {
            trace_id: span.trace_id().to_bytes(),
            span_id: span.span_id().to_bytes(),
            flags: span.trace_flags().to_u8(),
        }
    }
}

/// Publishes the span of `context` for this thread until the next call. For runtimes that switch
/// contexts by means of their own; call [`announce`] once first.
pub fn publish(context: &Context) {
    set(Ids::of(context));
}

thread_local! {
    static PUBLISHED: Cell<Ids> = const { Cell::new(Ids::NONE) };
    /// The span that handed this thread its work, which counts where the work has none of its own.
    static HANDED: Cell<Ids> = const { Cell::new(Ids::NONE) };
}

fn set(own: Ids) {
    let ids = if own.span_id == [0; 8] { HANDED.get() } else { own };
    PUBLISHED.set(ids);
    publish::set(ids);
}

#[cfg(feature = "tracing")]
fn published() -> Ids {
    PUBLISHED.get()
}

#[cfg(feature = "tracing")]
fn work_for(ids: Ids) {
    HANDED.set(ids);
    set(Ids::NONE);
}
