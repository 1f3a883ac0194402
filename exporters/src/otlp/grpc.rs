//! OTLP/gRPC.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use deepspan_core::config::Section;
use deepspan_core::data::{Payload, Sender, Signal, SplitLimits};
use deepspan_core::engine::{
    Context, Delivery, ExportError, Exporter, ExporterConfig, ExporterFactory,
};
use deepspan_transport::replies::{Gateway, Gateways};
use deepspan_transport::{
    Code, Compression, GrpcClient, GrpcClientSettings, Status, otlp, retry_delay,
};

pub const FACTORY: ExporterFactory =
    ExporterFactory { name: "otlp_grpc", aliases: &["otlp"], signals: Signal::ALL, read };

struct Settings {
    client: GrpcClientSettings,
    delivery: Delivery,
}

fn read(section: &mut Section<'_>) -> Box<dyn ExporterConfig> {
    let client = GrpcClientSettings::read_template(section, Compression::Gzip);
    client.check_endpoint(section, "endpoint");
    Box::new(Settings { client, delivery: Delivery::queued(Duration::from_secs(5)).read(section) })
}

impl ExporterConfig for Settings {
    fn takes_profiles(&self) -> bool {
        true
    }

    fn build(&self, context: &Context) -> Result<Arc<dyn Exporter>> {
        let client = Arc::new(self.client.build(context)?);
        let gateway = Gateway { name: self.client.endpoint.clone(), client: client.clone() };
        context.offer_to_processors::<dyn Gateways>(Arc::new(vec![gateway]));
        Ok(Arc::new(OtlpGrpc(client)))
    }

    fn delivery(&self) -> Delivery {
        self.delivery.clone()
    }
}

struct OtlpGrpc(Arc<GrpcClient>);

#[async_trait]
impl Exporter for OtlpGrpc {
    async fn export_profiles(&self, request: &Bytes, _: &Sender) -> Result<(), ExportError> {
        super::read_response(
            &self.0.call(otlp::PROFILES_GRPC_PATH, request.clone()).await.map_err(classify)?,
        )
    }

    async fn export(&self, payload: &Payload, _: &Sender) -> Result<(), ExportError> {
        export(&self.0, payload.signal(), payload.bytes().clone()).await
    }

    fn gains_from_gathering(&self) -> bool {
        true
    }

    fn request_limits(&self) -> SplitLimits {
        SplitLimits::GRPC
    }
}

/// Makes one attempt to send an encoded request.
pub(crate) async fn export(
    client: &GrpcClient,
    signal: Signal,
    request: Bytes,
) -> Result<(), ExportError> {
    super::read_response(&client.call(otlp::grpc_path(signal), request).await.map_err(classify)?)
}

fn classify(status: Status) -> ExportError {
    let message = format!("gRPC {:?}: {}", status.code(), super::quote(status.message()));
    let delay = retry_delay(&status);
    let retryable = match status.code() {
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss => true,
        // Without a hint, this means that the request is too large.
        Code::ResourceExhausted => delay.is_some(),
        _ => false,
    };
    if !retryable {
        return ExportError::Permanent(message);
    }
    ExportError::Retryable { message, after: delay.filter(|it| !it.is_zero()), remaining: None }
}
