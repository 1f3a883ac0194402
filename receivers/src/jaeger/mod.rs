//! The `jaeger` receiver: protobuf over gRPC, and Thrift over HTTP and UDP.

mod model;
mod proto;
#[cfg(test)]
mod tests;
mod thrift;
mod thrift_wire;
mod udp;

use std::sync::Arc;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use bytes::Bytes;
use deepspan_core::config::Section;
use deepspan_core::data::{Batch, Signal};
use deepspan_core::engine::{Context, Intake, Outputs, Receiver, ReceiverConfig, ReceiverFactory};
use deepspan_transport::{
    GrpcHandler, GrpcRequest, GrpcServerSettings, HttpHandler, HttpRequest, HttpResponse,
    HttpServerSettings, Server, Status, read_toggle, refusal_to_status, text_response,
};
use http::{Method, StatusCode};

pub use proto::parse_post_spans;
pub use thrift::{parse_thrift_batch, parse_thrift_packet};
pub use thrift_wire::Encoding;
use udp::{UdpServer, UdpSettings};

/// Registers the receiver as `jaeger`.
pub const FACTORY: ReceiverFactory =
    ReceiverFactory { name: "jaeger", aliases: &[], signals: &[Signal::Traces], read };

#[derive(Default)]
struct Protocols {
    grpc: Option<GrpcServerSettings>,
    http: Option<HttpServerSettings>,
    udp: Vec<UdpSettings>,
}

fn read(section: &mut Section<'_>) -> Box<dyn ReceiverConfig> {
    section.reject(&["remote_sampling"], "sampling strategies are not served");
    let protocols = section.nested("protocols", |section| {
        let mut udp = |key, encoding, default| {
            read_toggle(section, key, |block| UdpSettings::read(block, encoding, default))
        };
        let compact = udp("thrift_compact", Encoding::Compact, "localhost:6831");
        let binary = udp("thrift_binary", Encoding::Binary, "localhost:6832");
        Protocols {
            udp: compact.into_iter().chain(binary).collect(),
            grpc: read_toggle(section, "grpc", |block| {
                GrpcServerSettings::read(block, "localhost:14250")
            }),
            http: read_toggle(section, "thrift_http", |block| {
                HttpServerSettings::read(block, "localhost:14268")
            }),
        }
    });
    let protocols = protocols.unwrap_or_default();
    section.check(
        protocols.grpc.is_some() || protocols.http.is_some() || !protocols.udp.is_empty(),
        "protocols",
        "needs at least one of grpc, thrift_http, thrift_compact and thrift_binary",
    );
    Box::new(protocols)
}

impl ReceiverConfig for Protocols {
    fn build(&self, context: &Context, outputs: Outputs) -> Result<Box<dyn Receiver>> {
        let intake = |transport| {
            outputs.intake(context, Signal::Traces, transport).context("no traces pipeline")
        };
        let mut receiver = JaegerReceiver { servers: Vec::new(), udp: Vec::new() };
        if let Some(grpc) = &self.grpc {
            receiver.servers.push(grpc.build(context, Arc::new(Handler(intake("grpc")?)))?);
        }
        if let Some(http) = &self.http {
            let handler = Arc::new(Handler(intake("collector_http")?));
            receiver.servers.push(http.build(context, handler)?);
        }
        for udp in &self.udp {
            receiver.udp.push(udp.build(context, intake(udp.transport())?));
        }
        Ok(Box::new(receiver))
    }
}

struct JaegerReceiver {
    servers: Vec<Server>,
    udp: Vec<UdpServer>,
}

#[async_trait]
impl Receiver for JaegerReceiver {
    async fn start(&mut self) -> Result<()> {
        for server in &self.servers {
            server.start().await?;
        }
        for server in &mut self.udp {
            server.start().await?;
        }
        Ok(())
    }

    async fn stop(&mut self) {
        for server in &self.servers {
            server.stop().await;
        }
        for server in &mut self.udp {
            server.stop().await;
        }
    }
}

struct Handler(Intake);

#[async_trait]
impl GrpcHandler for Handler {
    fn serves(&self, path: &str) -> bool {
        path == "/jaeger.api_v2.CollectorService/PostSpans"
    }

    async fn call(&self, request: GrpcRequest<'_>) -> Result<Bytes, Status> {
        let spans = parse_post_spans(&request.message)
            .map_err(|error| Status::invalid_argument(format!("{error:#}")))?;
        let delivered = self.0.deliver(Batch::from_sender(spans, request.sender)).await;
        delivered.map(|()| Bytes::new()).map_err(|refusal| refusal_to_status(&refusal))
    }
}

#[async_trait]
impl HttpHandler for Handler {
    async fn handle(&self, request: HttpRequest) -> HttpResponse {
        const TYPES: [&str; 2] = ["application/x-thrift", "application/vnd.apache.thrift.binary"];
        if request.head.uri.path() != "/api/traces" {
            return text_response(StatusCode::NOT_FOUND, "spans go to /api/traces");
        }
        if request.head.method != Method::POST {
            return text_response(StatusCode::METHOD_NOT_ALLOWED, "only POST is allowed");
        }
        if !TYPES.iter().any(|known| known.eq_ignore_ascii_case(request.media_type())) {
            let message = "the content type must be application/x-thrift";
            return text_response(StatusCode::BAD_REQUEST, message);
        }
        crate::foreign::accept(request, &self.0, parse_thrift_batch).await
    }
}
