//! A gRPC client with the Collector's settings. It frames messages itself, because tonic would copy
//! each one and compress it at a fixed level.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::{Buf, Bytes};
use deepspan_core::config::{GoDuration, Section, Toggle};
use deepspan_core::engine::Context;
use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri};
use serde::Deserialize;
use tonic::{Code, Status};

use super::channel::{Channel, Dialer, Link, Pings};
use super::{COMPRESSIONS, DEFAULT_MAX_MESSAGE_BYTES, ENCODING, Prefix};
use crate::auth::{self, AuthSettings};
use crate::body::Allowance;
use crate::net::{Address, Proxies, split_host_port};
use crate::tls::Alpn;
use crate::{BodyError, ClientAuth, Compression, Headers, Received, TlsClientSettings};

/// How often a call is made on a new connection because the server never saw it.
const MAX_UNSEEN_ATTEMPTS: usize = 3;
const READY_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// gRPC servers close connections that ping more often.
const MIN_PING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Keys {
    auth: Toggle<AuthSettings>,
    authority: String,
    balancer_name: Balancer,
    compression: Option<Compression>,
    headers: Headers,
    keepalive: Toggle<Keepalive>,
    user_agent: String,
    wait_for_ready: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Balancer {
    #[default]
    #[serde(alias = "")]
    RoundRobin,
    PickFirst,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Keepalive {
    time: GoDuration,
    timeout: GoDuration,
    permit_without_stream: bool,
}

/// The Collector's keys for a gRPC client.
#[derive(Debug, Clone, Default)]
pub struct GrpcClientSettings {
    /// `host:port`, which may follow `http://`, `https://` or `dns:///`; or `unix:path`.
    pub endpoint: String,
    /// TLS is on unless `insecure` is set.
    pub tls: TlsClientSettings,
    /// Of requests. Only gzip, zstd, snappy and deflate may be configured.
    pub compression: Compression,
    keys: Keys,
}

impl GrpcClientSettings {
    /// Plain text to `endpoint`.
    pub fn insecure(endpoint: &str) -> Self {
        let mut settings = Self { endpoint: endpoint.into(), ..Self::default() };
        settings.tls.insecure = true;
        settings
    }

    /// Reads settings that must have an `endpoint`, and are uncompressed by default.
    pub fn read(section: &mut Section<'_>) -> Self {
        let settings = Self::read_template(section, Compression::None);
        settings.check_endpoint(section, "endpoint");
        settings
    }

    /// Reads settings whose `endpoint` is set or checked later.
    pub fn read_template(section: &mut Section<'_>, default_compression: Compression) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Target {
            endpoint: String,
        }
        let (Target { endpoint }, keys): (_, Keys) = (section.read(), section.read());
        crate::settings::read_go_keys(section);
        let compression = keys.compression.unwrap_or(default_compression);
        let known = COMPRESSIONS.contains(&compression);
        section.check(known, "compression", "must be gzip, zstd, snappy, deflate or none");
        let valid = keys.authority.is_empty() || keys.authority.parse::<Authority>().is_ok();
        section.check(valid, "authority", "must be a host, with or without a port");
        let valid = HeaderValue::try_from(&keys.user_agent).is_ok();
        section.check(valid, "user_agent", "has a control character");
        let tls = section.nested("tls", TlsClientSettings::read).unwrap_or_default();
        Self { endpoint, tls, compression, keys }
    }

    /// Reports a bad endpoint as an error at `key`.
    pub fn check_endpoint(&self, section: &mut Section<'_>, key: &str) {
        if let Err(problem) = self.target() {
            section.error(key, problem);
        }
    }

    fn target(&self) -> Result<Address, &'static str> {
        let endpoint = self.endpoint.trim();
        if let Some(name) = endpoint.strip_prefix("unix-abstract:") {
            return Ok(Address::Unix(format!("@{name}")));
        }
        if let Some(path) = endpoint.strip_prefix("unix:") {
            return Ok(Address::Unix(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let schemes = ["http://", "https://", "dns:///", "dns://", "passthrough:///"];
        let bare = schemes.iter().find_map(|scheme| endpoint.strip_prefix(scheme));
        match split_host_port(bare.unwrap_or(endpoint).trim_end_matches('/')) {
            Some(("", port)) => Ok(Address::Tcp { host: "localhost".into(), port }),
            Some((host, port)) => Ok(Address::Tcp { host: host.into(), port }),
            None if endpoint.is_empty() => Err("is required"),
            None => Err("must be host:port, such as `backend:4317`"),
        }
    }

    /// These settings for each address that the endpoint's name has now. The name still serves for
    /// TLS. Empty if there is no name, or it does not resolve.
    pub async fn per_address(&self) -> Vec<Self> {
        let Ok(target @ Address::Tcp { .. }) = self.target() else { return Vec::new() };
        let addresses = tokio::net::lookup_host(target.to_string()).await.into_iter().flatten();
        let scheme = if self.endpoint.starts_with("https://") { "https://" } else { "" };
        let mut named = self.clone();
        if named.keys.authority.is_empty() {
            named.keys.authority = target.to_string();
        }
        let addresses: std::collections::BTreeSet<_> = addresses.collect();
        let at = |address| Self { endpoint: format!("{scheme}{address}"), ..named.clone() };
        addresses.into_iter().map(at).collect()
    }

    /// Finds the authenticator and checks the TLS files. It does not connect.
    pub fn build(&self, context: &Context) -> Result<GrpcClient> {
        let keys = &self.keys;
        let target = self.target().map_err(|problem| anyhow!("the endpoint {problem}"))?;
        let secure = !self.tls.is_plain_text() || self.endpoint.starts_with("https://");
        let (own_authority, proxy) = match &target {
            Address::Unix(_) => ("localhost".into(), None),
            // gRPC takes its proxy from HTTPS_PROXY, with or without TLS.
            tcp => (tcp.to_string(), Proxies::new(None).route(&format!("https://{tcp}").parse()?)),
        };
        let authority = if keys.authority.is_empty() { &own_authority } else { &keys.authority };
        let authority: Authority = authority.parse()?;
        let dialer = Dialer {
            target,
            proxy,
            tls: secure.then(|| self.tls.build(Alpn::Http2)).transpose()?,
            server_name: authority.host().trim_matches(['[', ']']).into(),
            round_robin: keys.balancer_name == Balancer::RoundRobin,
            pings: keys.keepalive.0.as_ref().map(|keepalive| Pings {
                interval: keepalive.time.0.max(MIN_PING_INTERVAL),
                timeout: keepalive.timeout.non_zero().unwrap_or(MIN_PING_INTERVAL),
                while_idle: keepalive.permit_without_stream,
            }),
        };
        Ok(GrpcClient {
            channel: Channel::new(dialer),
            scheme: if secure { Scheme::HTTPS } else { Scheme::HTTP },
            authority,
            headers: self.headers()?,
            auth: auth::for_client(context, keys.auth.0.as_ref())?,
            // gRPC's `snappy` is the framed format.
            compression: match self.compression {
                Compression::Snappy => Compression::SnappyFramed,
                other => other,
            },
            wait_for_ready: keys.wait_for_ready,
            allowance: Allowance::unbudgeted(DEFAULT_MAX_MESSAGE_BYTES),
        })
    }

    fn headers(&self) -> Result<HeaderMap> {
        let mut headers = self.keys.headers.0.clone();
        headers.insert(CONTENT_TYPE, super::CONTENT_TYPE);
        headers.insert(TE, HeaderValue::from_static("trailers"));
        let user_agent = Some(self.keys.user_agent.as_str()).filter(|name| !name.is_empty());
        headers.entry(USER_AGENT).or_insert(user_agent.unwrap_or(crate::USER_AGENT).parse()?);
        if self.compression != Compression::None {
            headers.insert(ENCODING, HeaderValue::from_static(self.compression.name()));
        }
        Ok(headers)
    }
}

/// Connects on first use, and again whenever it must.
pub struct GrpcClient {
    channel: Arc<Channel>,
    scheme: Scheme,
    authority: Authority,
    headers: HeaderMap,
    auth: Option<Arc<dyn ClientAuth>>,
    compression: Compression,
    wait_for_ready: bool,
    allowance: Allowance,
}

enum Failure {
    Status(Status),
    Transport(h2::Error),
    /// The connection takes no more calls, and the server did not process this one.
    Unseen(h2::Error),
}

impl<T: Into<Status>> From<T> for Failure {
    fn from(status: T) -> Self {
        Self::Status(status.into())
    }
}

impl GrpcClient {
    /// Calls the method at `path`. A failure of the network is `UNAVAILABLE`. The caller sets the
    /// time limit.
    pub async fn call(&self, path: &'static str, message: Bytes) -> Result<Bytes, Status> {
        let _in_flight = self.channel.calls.clone();
        let mut link = self.link().await?;
        let message = self.compression.compress(message, 0)?;
        let mut attempts = 1;
        let error = loop {
            match self.exchange(&link, path, message.clone()).await {
                Ok(reply) => return Ok(reply),
                Err(Failure::Status(status)) => return Err(status),
                Err(Failure::Transport(error)) => break error,
                Err(Failure::Unseen(error)) => {
                    self.channel.retire(&link);
                    if attempts == MAX_UNSEEN_ATTEMPTS {
                        break error;
                    }
                    attempts += 1;
                    link = self.link().await?;
                }
            }
        };
        Err(Status::unavailable(format!("no response from {}: {error}", self.channel.target())))
    }

    async fn link(&self) -> Result<Link, Status> {
        loop {
            match self.channel.link().await {
                Err(_) if self.wait_for_ready => tokio::time::sleep(READY_POLL_INTERVAL).await,
                result => return result.map_err(Status::unavailable),
            }
        }
    }

    fn request(&self, path: &'static str) -> Result<Request<()>> {
        let mut request = Request::new(());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = Uri::builder()
            .scheme(self.scheme.clone())
            .authority(self.authority.clone())
            .path_and_query(PathAndQuery::from_static(path))
            .build()?;
        *request.headers_mut() = self.headers.clone();
        if let Some(auth) = &self.auth {
            auth.authorize(request.headers_mut())?;
        }
        Ok(request)
    }

    async fn exchange(
        &self,
        link: &Link,
        path: &'static str,
        message: Bytes,
    ) -> Result<Bytes, Failure> {
        let request = self.request(path).map_err(|it| Status::unavailable(format!("{it:#}")))?;
        let length =
            message.len().try_into().map_err(|_| BodyError::TooLarge(u32::MAX as usize))?;
        let prefix = Prefix { compressed: self.compression != Compression::None, length };
        let mut requests = link.requests.clone().ready().await.map_err(Failure::Unseen)?;
        let (response, mut stream) =
            requests.send_request(request, false).map_err(Failure::Unseen)?;
        // If the server has already answered or reset the stream, the response says so.
        let _ = stream.send_data(prefix.encode().chain(message), true);
        let response = response.await.map_err(|error| {
            let left = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
            match error.is_remote() && (left || error.reason() == Some(h2::Reason::REFUSED_STREAM))
            {
                true => Failure::Unseen(error),
                false => Failure::Transport(error),
            }
        })?;
        self.read(response).await
    }

    async fn read(&self, response: http::Response<h2::RecvStream>) -> Result<Bytes, Failure> {
        let (head, mut body) = response.into_parts();
        let mut data = Vec::new();
        let mut status = Status::from_header_map(&head.headers);
        if status.is_none() && head.status == StatusCode::OK {
            while let Some(chunk) = body.data().await {
                let chunk = chunk.map_err(Failure::Transport)?;
                self.allowance.admit((data.len() + chunk.len()).saturating_sub(Prefix::BYTES))?;
                body.flow_control().release_capacity(chunk.len()).map_err(Failure::Transport)?;
                data.extend_from_slice(&chunk);
            }
            let trailers = body.trailers().await.map_err(Failure::Transport)?;
            status = trailers.as_ref().and_then(Status::from_header_map);
        }
        let status = status.unwrap_or_else(|| status_of_plain_http(head.status));
        if status.code() != Code::Ok {
            return Err(status.into());
        }
        let Some(&prefix) = data.first_chunk() else { return Ok(Bytes::new()) };
        let (prefix, bytes) = (Prefix::parse(prefix)?, Bytes::from(data).slice(Prefix::BYTES..));
        let encoding = head.headers.get(ENCODING).filter(|_| prefix.compressed);
        let compression = Compression::find(COMPRESSIONS, encoding)
            .filter(|_| bytes.len() == prefix.length as usize)
            .ok_or_else(|| Status::internal("the response is malformed"))?;
        let received = Received { bytes, reservation: self.allowance.budget.reserve(0) };
        Ok(compression.decompress(received, &self.allowance)?.bytes)
    }
}

/// What gRPC makes of an answer without a gRPC status, such as a proxy's.
fn status_of_plain_http(status: StatusCode) -> Status {
    let code = match status.as_u16() {
        400 => Code::Internal,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        429 | 502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    };
    Status::new(code, format!("the answer is HTTP {status}, without a gRPC status"))
}
