//! The receivers of deepspan.
#![warn(missing_docs)]

#[cfg(target_os = "linux")]
mod fabric;
mod figures;
#[cfg(unix)]
mod file_log;
mod foreign;
#[cfg(target_os = "linux")]
mod host_metrics;
mod http_check;
pub mod jaeger;
#[cfg(feature = "kubernetes")]
mod k8s_cluster;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kubernetes")]
mod kubelet_stats;
#[cfg(target_os = "linux")]
mod nvme;
mod otlp;
pub mod prometheus;
pub mod zipkin;

use deepspan_core::engine::ReceiverFactory;

/// Every receiver in this crate.
#[rustfmt::skip]
pub fn factories() -> Vec<ReceiverFactory> {
    vec![
        #[cfg(feature = "kafka")]
        kafka::FACTORY,
        #[cfg(target_os = "linux")]
        fabric::FACTORY,
        #[cfg(unix)]
        file_log::FACTORY,
        #[cfg(target_os = "linux")]
        host_metrics::FACTORY,
        http_check::FACTORY,
        jaeger::FACTORY,
        #[cfg(feature = "kubernetes")]
        k8s_cluster::FACTORY,
        #[cfg(feature = "kubernetes")]
        kubelet_stats::FACTORY,
        #[cfg(target_os = "linux")]
        nvme::FACTORY,
        otlp::FACTORY,
        prometheus::FACTORY,
        zipkin::FACTORY,
    ]
}
