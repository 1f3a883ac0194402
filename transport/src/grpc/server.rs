//! A gRPC server with the Collector's settings.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::{Buf, BufMut, Bytes};
use deepspan_core::config::{GoDuration, Section, Toggle};
use deepspan_core::data::Sender;
use deepspan_core::engine::{Context, Reservation};
use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, StatusCode};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use serde::Deserialize;
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use super::{COMPRESSIONS, DEFAULT_MAX_MESSAGE_BYTES, ENCODING, Prefix};
use crate::auth::AuthSettings;
use crate::body::Allowance;
use crate::net::ListenAddress;
use crate::server::{Connection, ConnectionRules, Gate, Protocol, RequestBody, ResponseBody};
use crate::tls::TlsServerSettings;
use crate::{BodyError, Compression, Received, Server, read_toggle};

const DEFAULT_PING_INTERVAL: Duration = Duration::from_secs(2 * 3600);
const DEFAULT_PING_TIMEOUT: Duration = Duration::from_secs(20);

/// An authenticated call. Its message counts against the memory budget until the handler returns.
pub struct GrpcRequest<'a> {
    /// `/package.Service/Method`.
    pub path: &'a str,
    /// Decompressed.
    pub message: Bytes,
    /// The connection, and what is known of the tenant.
    pub sender: Arc<Sender>,
}

/// The unary methods that a gRPC server offers.
#[async_trait]
pub trait GrpcHandler: Send + Sync + 'static {
    /// Calls to other methods are answered `UNIMPLEMENTED` without being read.
    fn serves(&self, path: &str) -> bool;

    /// Answers a call to a method that it [`serves`](Self::serves), with the encoded response.
    async fn call(&self, request: GrpcRequest<'_>) -> Result<Bytes, Status>;

    /// Told of a call that was refused because its message could not be read.
    fn unread(&self, _path: &str, _error: &BodyError) {}
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Keys {
    auth: Toggle<AuthSettings>,
    include_metadata: bool,
    max_concurrent_streams: u32,
    max_recv_msg_size_mib: u16,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Lifetime {
    max_connection_age: GoDuration,
    max_connection_age_grace: GoDuration,
    max_connection_idle: GoDuration,
    time: GoDuration,
    timeout: GoDuration,
}

/// The Collector's keys for a gRPC server.
#[derive(Debug, Clone)]
pub struct GrpcServerSettings {
    address: ListenAddress,
    tls: Option<TlsServerSettings>,
    keys: Keys,
    lifetime: Lifetime,
}

impl GrpcServerSettings {
    /// Plain text on `host:port`.
    pub fn at(endpoint: &str) -> Self {
        let address = ListenAddress::tcp(endpoint);
        Self { address, tls: None, keys: Keys::default(), lifetime: Lifetime::default() }
    }

    /// An empty `default_endpoint` makes `endpoint` required.
    pub fn read(section: &mut Section<'_>, default_endpoint: &str) -> Self {
        crate::settings::read_go_keys(section);
        let lifetime = read_toggle(section, "keepalive", |keepalive| {
            keepalive.ignore(&["enforcement_policy"], "clients may ping as often as they like");
            read_toggle(keepalive, "server_parameters", Section::read)
        });
        Self {
            address: ListenAddress::read(section, default_endpoint),
            tls: read_toggle(section, "tls", TlsServerSettings::read),
            keys: section.read(),
            lifetime: lifetime.flatten().unwrap_or_default(),
        }
    }

    /// A server that passes calls to `handler`. It listens only once it is started.
    pub fn build(&self, context: &Context, handler: Arc<dyn GrpcHandler>) -> Result<Server> {
        let (keys, lifetime) = (&self.keys, &self.lifetime);
        let rules = ConnectionRules {
            http2_only: true,
            max_streams: Some(keys.max_concurrent_streams).filter(|limit| *limit > 0),
            max_idle: lifetime.max_connection_idle.non_zero(),
            max_age: lifetime.max_connection_age.non_zero(),
            max_age_grace: lifetime.max_connection_age_grace.non_zero(),
            ping: Some((
                lifetime.time.non_zero().unwrap_or(DEFAULT_PING_INTERVAL),
                lifetime.timeout.non_zero().unwrap_or(DEFAULT_PING_TIMEOUT),
            )),
            ..ConnectionRules::default()
        };
        let authenticator = keys.auth.0.as_ref().map(|auth| &auth.authenticator);
        let limit = match keys.max_recv_msg_size_mib {
            0 => DEFAULT_MAX_MESSAGE_BYTES,
            mebibytes => usize::from(mebibytes).saturating_mul(1 << 20),
        };
        let gate = Gate::new(context, authenticator, keys.include_metadata, limit)?;
        let protocol = Grpc { handler, gate };
        Server::new(context, &self.address, self.tls.as_ref(), rules, protocol)
    }
}

struct Grpc {
    handler: Arc<dyn GrpcHandler>,
    gate: Gate,
}

#[async_trait]
impl Protocol for Grpc {
    async fn respond(
        &self,
        request: http::Request<RequestBody>,
        connection: &Connection,
    ) -> http::Response<ResponseBody> {
        let not_grpc = |code, status: Status| {
            let mut response = status.into_http();
            *response.status_mut() = code;
            response
        };
        let response = if !crate::media_type(request.headers()).starts_with("application/grpc") {
            let status = Status::invalid_argument("the content type is not application/grpc");
            not_grpc(StatusCode::UNSUPPORTED_MEDIA_TYPE, status)
        } else if request.method() != Method::POST {
            not_grpc(StatusCode::METHOD_NOT_ALLOWED, Status::internal("the method is not POST"))
        } else {
            let (head, body) = request.into_parts();
            let response =
                self.serve(&head, body, connection).await.unwrap_or_else(Status::into_http);
            let cause = response.extensions().get::<Status>().and_then(std::error::Error::source);
            if let Some(error) = cause.and_then(|cause| cause.downcast_ref::<BodyError>()) {
                self.gate.count_refusal(error.reason());
                self.handler.unread(head.uri.path(), error);
            }
            response
        };
        response.map(|body| body.map_err(Into::into).boxed_unsync())
    }
}

impl Grpc {
    async fn serve(
        &self,
        head: &http::request::Parts,
        body: RequestBody,
        connection: &Connection,
    ) -> Result<http::Response<tonic::body::Body>, Status> {
        let path = head.uri.path();
        if !self.handler.serves(path) {
            return Err(Status::unimplemented(format!("unknown method {path}")));
        }
        let sender = self.gate.identify(head, &head.headers, connection).await;
        let sender = sender.map_err(Status::unauthenticated)?;
        let encoding = head.headers.get(ENCODING);
        let compression = Compression::find(COMPRESSIONS, encoding).ok_or_else(|| {
            let name = String::from_utf8_lossy(encoding.map_or(&[], HeaderValue::as_bytes));
            Status::unimplemented(format!("unsupported grpc-encoding {name:?}"))
        })?;
        let (prefix, message) = Message::open(body, self.gate.allowance.clone()).await?;
        if prefix.compressed && compression == Compression::None {
            return Err(Status::internal(
                "the message is compressed, but grpc-encoding is not set",
            ));
        }
        let compression = if prefix.compressed { compression } else { Compression::None };
        let call = Call { server: self, path, sender, compression };
        let mut grpc = tonic::server::Grpc::new(Raw).max_decoding_message_size(usize::MAX);
        Ok(grpc.unary(call, http::Request::new(message)).await)
    }
}

/// One call, as tonic invokes it.
struct Call<'a> {
    server: &'a Grpc,
    path: &'a str,
    sender: Arc<Sender>,
    compression: Compression,
}

impl<'a> tonic::server::UnaryService<Bytes> for Call<'a> {
    type Response = Bytes;
    type Future = BoxFuture<'a, Result<tonic::Response<Bytes>, Status>>;

    fn call(&mut self, request: tonic::Request<Bytes>) -> Self::Future {
        let Self { server, path, compression, .. } = *self;
        let (sender, bytes) = (self.sender.clone(), request.into_inner());
        Box::pin(async move {
            let reservation = server.gate.allowance.budget.reserve(bytes.len());
            let Received { bytes: message, reservation: _counted } =
                compression.decompress(Received { bytes, reservation }, &server.gate.allowance)?;
            let reply = server.handler.call(GrpcRequest { path, message, sender }).await?;
            Ok(tonic::Response::new(reply))
        })
    }
}

/// A request's body as tonic sees it: one message, counted as it arrives, and marked as not
/// compressed, because tonic's own decompression is slower and knows no budget.
struct Message {
    already_read: std::array::IntoIter<Bytes, 2>,
    rest: RequestBody,
    allowance: Allowance,
    arrived: Reservation,
    length: usize,
}

impl Message {
    async fn open(mut body: RequestBody, allowance: Allowance) -> Result<(Prefix, Self), Status> {
        let (mut prefix, mut filled, mut data) = ([0; Prefix::BYTES], 0, Bytes::new());
        while filled < Prefix::BYTES {
            let frame = body.frame().await;
            let frame = frame.ok_or_else(|| Status::internal("the request has no message"))??;
            data = frame.into_data().unwrap_or_default();
            let taken = data.len().min(Prefix::BYTES - filled);
            data.copy_to_slice(&mut prefix[filled..filled + taken]);
            filled += taken;
        }
        let prefix = Prefix::parse(prefix)?;
        let length = prefix.length as usize;
        allowance.admit(length)?;
        let mut message = Self {
            already_read: [Prefix { compressed: false, ..prefix }.encode(), data.clone()]
                .into_iter(),
            rest: body,
            arrived: allowance.budget.reserve(0),
            allowance,
            length,
        };
        message.count(&data)?;
        Ok((prefix, message))
    }

    fn count(&mut self, data: &Bytes) -> Result<(), Status> {
        if self.arrived.bytes() + data.len() > self.length {
            return Err(Status::internal("the request has more than one message"));
        }
        Ok(self.allowance.grow(&mut self.arrived, data.len())?)
    }
}

impl Body for Message {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut std::task::Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some(data) = self.already_read.next() {
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        let frame: Option<Result<_, BodyError>> = ready!(Pin::new(&mut self.rest).poll_frame(cx));
        let data = frame.transpose()?.and_then(|frame| frame.into_data().ok());
        match &data {
            Some(data) => self.count(data)?,
            None if self.arrived.bytes() < self.length => {
                Err(Status::internal("the message is shorter than its length says"))?;
            }
            None => self.arrived.resize(0),
        }
        Poll::Ready(data.map(|data| Ok(Frame::data(data))))
    }
}

/// Leaves messages as bytes.
#[derive(Clone, Copy)]
struct Raw;

impl Raw {
    /// Buffers start small and grow to fit, since a request's buffer lives as long as its data.
    fn buffers() -> BufferSettings {
        BufferSettings::new(16, 32 << 10)
    }
}

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        Self::buffers()
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(input.copy_to_bytes(input.remaining())))
    }

    fn buffer_settings(&self) -> BufferSettings {
        Self::buffers()
    }
}
