//! The processors and connectors of deepspan.
#![warn(missing_docs)]

mod batch;
mod consistent;
mod count;
mod cumulative_to_delta;
mod edit;
mod forward;
mod io_join;
#[cfg(feature = "kubernetes")]
mod k8s_attributes;
mod memory_limiter;
mod metrics_transform;
mod routing;
mod sampling;
mod service_graph;
mod span_metrics;

use deepspan_core::engine::{ConnectorFactory, ProcessorFactory};

/// Every processor in this crate.
#[rustfmt::skip]
pub fn factories() -> Vec<ProcessorFactory> {
    vec![
        io_join::FACTORY,
        #[cfg(feature = "kubernetes")]
        k8s_attributes::FACTORY,
        batch::FACTORY,
        cumulative_to_delta::FACTORY,
        memory_limiter::FACTORY,
        metrics_transform::FACTORY,
        edit::attributes::FACTORY,
        edit::attributes::RESOURCE_FACTORY,
        edit::filter::FACTORY,
        edit::group_by_attributes::FACTORY,
        edit::probabilistic::FACTORY,
        edit::redaction::FACTORY,
        edit::resource_detection::FACTORY,
        edit::transform::FACTORY,
        sampling::retroactive::FACTORY,
        sampling::tail::FACTORY,
    ]
}

/// Every connector in this crate.
pub fn connector_factories() -> Vec<ConnectorFactory> {
    vec![
        count::FACTORY,
        forward::FACTORY,
        routing::FACTORY,
        service_graph::FACTORY,
        span_metrics::FACTORY,
    ]
}
