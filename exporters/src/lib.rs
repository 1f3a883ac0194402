//! The exporters of deepspan.
#![warn(missing_docs)]

mod clickhouse;
mod debug;
mod elasticsearch;
mod file;
#[cfg(feature = "kafka")]
mod kafka;
mod load_balancing;
mod nop;
mod otlp;
#[cfg(feature = "parquet")]
mod parquet;
mod post;
mod prometheus;
mod records;
mod zipkin;

use deepspan_core::engine::ExporterFactory;

/// The log target of the `debug` exporter. Its messages span lines, and senders' text in them is
/// already escaped.
pub const DEBUG_LOG_TARGET: &str = "deepspan::debug_exporter";

/// Every exporter in this crate.
#[rustfmt::skip]
pub fn factories() -> Vec<ExporterFactory> {
    vec![
        #[cfg(feature = "kafka")]
        kafka::FACTORY,
        clickhouse::FACTORY,
        debug::FACTORY,
        elasticsearch::FACTORY,
        file::FACTORY,
        load_balancing::FACTORY,
        nop::FACTORY,
        otlp::grpc::FACTORY,
        otlp::http::FACTORY,
        #[cfg(feature = "parquet")]
        parquet::FACTORY,
        prometheus::FACTORY,
        prometheus::remote_write::FACTORY,
        zipkin::FACTORY,
    ]
}
