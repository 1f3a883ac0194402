//! An HTTP server with the Collector's settings.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use deepspan_core::config::{GoDuration, Section, Toggle};
use deepspan_core::data::{Refusal, RefusalKind, Sender};
use deepspan_core::engine::{ComponentId, Context};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};
use serde::Deserialize;

use super::cors::Cors;

use crate::net::ListenAddress;
use crate::server::{Connection, ConnectionRules, Gate, Protocol, RequestBody, ResponseBody};
use crate::tls::TlsServerSettings;
use crate::{BodyError, Compression, Headers, Received, Server, read_toggle};

const DEFAULT_MAX_BODY_BYTES: usize = 20 << 20;

/// A response whose whole body is in memory.
pub type HttpResponse = http::Response<Bytes>;

/// A response whose only header is its `Content-Type`.
pub fn response(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> HttpResponse {
    let mut response = HttpResponse::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// One line of plain text, as Go's `http.Error` writes it.
pub fn text_response(status: StatusCode, text: impl std::fmt::Display) -> HttpResponse {
    let mut response = response(status, "text/plain; charset=utf-8", format!("{text}\n"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// 503 if it is retryable, and 500 if not.
pub fn refusal_status(refusal: &Refusal) -> StatusCode {
    match refusal.kind {
        RefusalKind::Retryable => StatusCode::SERVICE_UNAVAILABLE,
        RefusalKind::Permanent => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// An authenticated request whose body has not been read yet.
pub struct HttpRequest {
    /// The method, URI and headers.
    pub head: Parts,
    /// The connection, and what is known of the tenant.
    pub sender: Arc<Sender>,
    body: Option<RequestBody>,
    compression: Compression,
    gate: Arc<Gate>,
}

impl HttpRequest {
    /// Its `Content-Type` without parameters such as `charset`. Empty if it has none.
    pub fn media_type(&self) -> &str {
        super::media_type(&self.head.headers)
    }

    /// Reads and decompresses the body. It can be read once.
    pub async fn body(&mut self) -> Result<Received, BodyError> {
        let body = self.body.take().ok_or_else(|| BodyError::Cut("it was already read".into()))?;
        let read = self.gate.allowance.read(body, self.compression).await;
        read.inspect_err(|error| self.gate.count_refusal(error.reason()))
    }
}

/// What an HTTP server does with requests.
#[async_trait]
pub trait HttpHandler: Send + Sync + 'static {
    /// Answers a request to any path. It is cancelled if it outlasts `write_timeout`.
    async fn handle(&self, request: HttpRequest) -> HttpResponse;

    /// Words a refusal that the server makes itself, such as that of a wrong token.
    fn error(&self, _headers: &HeaderMap, status: StatusCode, message: &str) -> HttpResponse {
        text_response(status, message)
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Keys {
    auth: Toggle<Auth>,
    compression_algorithms: Option<Vec<Compression>>,
    cors: Toggle<Cors>,
    idle_timeout: GoDuration,
    include_metadata: bool,
    keep_alives_enabled: Option<bool>,
    keepalive: Option<Toggle<Keepalive>>,
    max_request_body_size: i64,
    read_header_timeout: GoDuration,
    read_timeout: GoDuration,
    response_headers: Headers,
    write_timeout: GoDuration,
}

#[derive(Debug, Clone, Deserialize)]
struct Auth {
    authenticator: ComponentId,
    /// Query parameters that the authenticator sees as headers.
    #[serde(default)]
    request_params: Vec<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Keepalive {
    idle_timeout: GoDuration,
}

/// The Collector's keys for an HTTP server.
#[derive(Debug, Clone)]
pub struct HttpServerSettings {
    address: ListenAddress,
    tls: Option<TlsServerSettings>,
    keys: Keys,
}

impl HttpServerSettings {
    /// Plain HTTP on `host:port`.
    pub fn at(endpoint: &str) -> Self {
        Self { address: ListenAddress::tcp(endpoint), tls: None, keys: Keys::default() }
    }

    /// An empty `default_endpoint` makes `endpoint` required.
    pub fn read(section: &mut Section<'_>, default_endpoint: &str) -> Self {
        let mut keys: Keys = section.read();
        keys.cors.0 = Cors::read_older(section).or(keys.cors.0);
        section.reject(&["middlewares"], "there are no middleware extensions");
        keys.cors.0.iter().for_each(|cors| cors.check(section));
        Self {
            address: ListenAddress::read(section, default_endpoint),
            tls: read_toggle(section, "tls", TlsServerSettings::read),
            keys,
        }
    }

    /// A server that passes requests to `handler`. It listens only once it is started.
    pub fn build(&self, context: &Context, handler: Arc<dyn HttpHandler>) -> Result<Server> {
        let keys = self.keys.clone();
        let keepalive = keys.keepalive.as_ref().map(|toggle| toggle.0.as_ref());
        let idle_timeout = keepalive.flatten().and_then(|it| it.idle_timeout.non_zero());
        let rules = ConnectionRules {
            close_after_request: keys.keep_alives_enabled == Some(false)
                || matches!(keepalive, Some(None)),
            header_timeout: keys.read_header_timeout.non_zero(),
            read_timeout: keys.read_timeout.non_zero(),
            max_idle: idle_timeout.or(keys.idle_timeout.non_zero()),
            ..ConnectionRules::default()
        };
        let authenticator = keys.auth.0.as_ref().map(|auth| &auth.authenticator);
        let limit = usize::try_from(keys.max_request_body_size).ok().filter(|limit| *limit > 0);
        let limit = limit.unwrap_or(DEFAULT_MAX_BODY_BYTES);
        let gate = Arc::new(Gate::new(context, authenticator, keys.include_metadata, limit)?);
        let protocol = Http { handler, gate, keys };
        Server::new(context, &self.address, self.tls.as_ref(), rules, protocol)
    }
}

struct Http {
    handler: Arc<dyn HttpHandler>,
    gate: Arc<Gate>,
    keys: Keys,
}

#[async_trait]
impl Protocol for Http {
    async fn respond(
        &self,
        request: http::Request<RequestBody>,
        connection: &Connection,
    ) -> http::Response<ResponseBody> {
        let (head, body) = request.into_parts();
        let cors = self.keys.cors.0.as_ref().and_then(|cors| cors.answer(&head));
        let mut response = match &cors {
            Some(cors) if cors.is_preflight => {
                let mut response = HttpResponse::default();
                *response.status_mut() = StatusCode::NO_CONTENT;
                response
            }
            _ => self.handle(head, body, connection).await,
        };
        response.headers_mut().extend(cors.map(|cors| cors.headers).unwrap_or_default());
        for (name, value) in &self.keys.response_headers.0 {
            response.headers_mut().entry(name).or_insert_with(|| value.clone());
        }
        response.map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync())
    }
}

impl Http {
    async fn handle(
        &self,
        head: Parts,
        body: RequestBody,
        connection: &Connection,
    ) -> HttpResponse {
        let identified = self.gate.identify(&head, &self.credentials(&head), connection).await;
        let sender = match identified {
            Ok(sender) => sender,
            Err(reason) => {
                return self.handler.error(&head.headers, StatusCode::UNAUTHORIZED, &reason);
            }
        };
        let encoding = head.headers.get(CONTENT_ENCODING);
        let compression = match self.keys.compression_algorithms.as_deref() {
            // As in the Collector, an empty list turns decompression off.
            Some([]) => Some(Compression::None),
            allowed => Compression::find(allowed.unwrap_or(Compression::ALL), encoding),
        };
        let Some(compression) = compression else {
            let name = String::from_utf8_lossy(encoding.map_or(&[], HeaderValue::as_bytes));
            let message = format!("unsupported Content-Encoding: {name}");
            return self.handler.error(&head.headers, StatusCode::BAD_REQUEST, &message);
        };
        let deadline = self.keys.write_timeout.non_zero().map(|it| (it, head.headers.clone()));
        let gate = self.gate.clone();
        let request = HttpRequest { head, sender, body: Some(body), compression, gate };
        let handling = self.handler.handle(request);
        let Some((limit, headers)) = deadline else { return handling.await };
        tokio::time::timeout(limit, handling).await.unwrap_or_else(|_| {
            self.handler.error(&headers, StatusCode::SERVICE_UNAVAILABLE, "the request timed out")
        })
    }

    fn credentials<'a>(&self, head: &'a Parts) -> Cow<'a, HeaderMap> {
        let mut credentials = Cow::Borrowed(&head.headers);
        let Some((auth, query)) = self.keys.auth.0.as_ref().zip(head.uri.query()) else {
            return credentials;
        };
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            if auth.request_params.iter().any(|wanted| *wanted == name)
                && let (Ok(name), Ok(value)) = (HeaderName::try_from(&*name), value.parse())
            {
                credentials.to_mut().insert(name, value);
            }
        }
        credentials
    }
}
