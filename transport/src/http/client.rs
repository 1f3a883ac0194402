//! An HTTP client with the Collector's settings.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use base64::Engine as _;
use bytes::Bytes;
use deepspan_core::config::{GoDuration, Secret, Section, Toggle};
use deepspan_core::engine::Context;
use http::header::{
    AUTHORIZATION, CONTENT_ENCODING, COOKIE, HOST, LOCATION, PROXY_AUTHORIZATION, USER_AGENT,
};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::connector::Connector;
use crate::auth::{self, AuthSettings};
use crate::body::Allowance;
use crate::net::{Address, Proxies};
use crate::tls::Alpn;
use crate::{BodyError, ClientAuth, Compression, Headers, TlsClientSettings, describe};

const MAX_REDIRECTS: usize = 10;
const DEFAULT_IDLE_TIMEOUT: GoDuration = GoDuration::from_secs(90);
const DEFAULT_IDLE_CONNECTIONS: usize = 100;
const DEFAULT_PING_TIMEOUT: Duration = Duration::from_secs(15);

/// Why a request got no usable response. Messages name the host, never the rest of the URL.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The request could not be made, or no response came. Another attempt may succeed.
    #[error("{0}")]
    NoResponse(String),
    /// The server answered, but its body could not be read.
    #[error("cannot read the response ({status}): {cause}")]
    BadBody {
        /// What the server answered, which may be a success.
        status: StatusCode,
        /// Why the body could not be read.
        cause: BodyError,
    },
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Keys {
    auth: Toggle<AuthSettings>,
    compression_params: CompressionParams,
    disable_keep_alives: bool,
    force_attempt_http2: Option<bool>,
    http2_ping_timeout: GoDuration,
    http2_read_idle_timeout: GoDuration,
    keepalive: Option<Toggle<Pool>>,
    max_conns_per_host: u32,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct CompressionParams {
    level: i32,
}

/// Given under `keepalive`, or in older configs beside it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Pool {
    idle_conn_timeout: Option<GoDuration>,
    max_idle_conns: Option<usize>,
    max_idle_conns_per_host: Option<usize>,
}

/// The Collector's keys for an HTTP client.
#[derive(Debug, Clone)]
pub struct HttpClientSettings {
    /// For the component to make its URLs from.
    pub endpoint: String,
    /// Used for `https` URLs.
    pub tls: TlsClientSettings,
    /// Sent with every request.
    pub headers: Headers,
    /// Of request bodies.
    pub compression: Compression,
    /// Without it, the proxy is the one that the environment names.
    pub proxy_url: Option<Secret>,
    /// For a service on the link, such as a cloud's metadata, which no proxy may see.
    pub is_direct: bool,
    /// On by default. A redirect that would turn a POST into a GET is never followed.
    pub follow_redirects: bool,
    /// After decompression.
    pub max_response_bytes: usize,
    keys: Keys,
    pool: Pool,
}

impl Default for HttpClientSettings {
    fn default() -> Self {
        Self {
            endpoint: String::new(),
            tls: TlsClientSettings::default(),
            headers: Headers::default(),
            compression: Compression::None,
            proxy_url: None,
            is_direct: false,
            follow_redirects: true,
            max_response_bytes: 4 << 20,
            keys: Keys::default(),
            pool: Pool::default(),
        }
    }
}

impl HttpClientSettings {
    /// Reads settings that are uncompressed by default. The caller checks `endpoint`.
    pub fn read(section: &mut Section<'_>) -> Self {
        Self::read_compressed(section, Compression::None)
    }

    /// For a component that compresses unless told otherwise.
    pub fn read_compressed(section: &mut Section<'_>, default: Compression) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Main {
            endpoint: String,
            headers: Headers,
            compression: Option<Compression>,
            proxy_url: Secret,
        }
        let Main { endpoint, headers, compression, proxy_url } = section.read();
        let (keys, older_pool): (Keys, Pool) = (section.read(), section.read());
        crate::settings::read_go_keys(section);
        let cookies = crate::read_toggle(section, "cookies", |_| ());
        section.check(cookies.is_none(), "cookies", "is not supported: no cookies are kept");
        let compression = compression.unwrap_or(default);
        section.check(
            compression.takes_level(keys.compression_params.level),
            "compression_params::level",
            format_args!("is not a level of {}", compression.name()),
        );
        let proxy_url = Some(proxy_url).filter(|url| !url.is_empty());
        if let Some(Err(problem)) = proxy_url.as_ref().map(|url| HttpClient::url(url.expose())) {
            section.error("proxy_url", problem);
        }
        let pool = keys.keepalive.clone().and_then(|toggle| toggle.0).unwrap_or(older_pool);
        let tls = section.nested("tls", TlsClientSettings::read).unwrap_or_default();
        Self { endpoint, tls, headers, compression, proxy_url, keys, pool, ..Self::default() }
    }

    /// Finds the authenticator and checks the TLS files. It does not connect.
    pub fn build(&self, context: &Context) -> Result<HttpClient> {
        let auth = auth::for_client(context, self.keys.auth.0.as_ref())?;
        Ok(HttpClient { auth, ..self.build_standalone()? })
    }

    /// For use outside a graph, where there are no authenticators.
    pub fn build_standalone(&self) -> Result<HttpClient> {
        let (keys, pool) = (&self.keys, &self.pool);
        let alpn = if keys.force_attempt_http2 == Some(false) { Alpn::Http1 } else { Alpn::Both };
        let proxies = Arc::new(if self.is_direct {
            Proxies::none()
        } else {
            Proxies::new(self.proxy_url.as_ref().map(Secret::expose))
        });
        let connector =
            Connector { tls: Arc::new(self.tls.build(alpn)?), proxies: proxies.clone() };
        let reuses = !keys.disable_keep_alives && !matches!(keys.keepalive, Some(Toggle(None)));
        let idle_limits = [pool.max_idle_conns, pool.max_idle_conns_per_host].into_iter().flatten();
        let idle_limit = idle_limits.filter(|limit| *limit > 0).min();
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(pool.idle_conn_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT).non_zero())
            .pool_max_idle_per_host(match reuses {
                true => idle_limit.unwrap_or(DEFAULT_IDLE_CONNECTIONS),
                false => 0,
            })
            .http2_keep_alive_interval(keys.http2_read_idle_timeout.non_zero())
            .http2_keep_alive_timeout(
                keys.http2_ping_timeout.non_zero().unwrap_or(DEFAULT_PING_TIMEOUT),
            )
            .http2_keep_alive_while_idle(true)
            .build(connector);
        Ok(HttpClient {
            client,
            proxies,
            auth: None,
            slots: (keys.max_conns_per_host > 0)
                .then(|| Semaphore::new(keys.max_conns_per_host as usize)),
            allowance: Allowance::unbudgeted(self.max_response_bytes),
            settings: self.clone(),
        })
    }
}

/// Keeps a pool of connections.
pub struct HttpClient {
    client: Client<Connector, Full<Bytes>>,
    proxies: Arc<Proxies>,
    auth: Option<Arc<dyn ClientAuth>>,
    slots: Option<Semaphore>,
    allowance: Allowance,
    settings: HttpClientSettings,
}

impl HttpClient {
    /// Checks a URL from a config. The error does not repeat it, as it may hold a password.
    pub fn url(text: &str) -> Result<Uri, &'static str> {
        let is_web = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https")) && url.host() != Some("")
        };
        text.parse().ok().filter(is_web).ok_or("must be a URL that starts with http:// or https://")
    }

    /// Sends a request and reads the whole response, decompressed. The caller sets the time limit.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, ClientError> {
        let (mut head, body) = request.into_parts();
        let failed = |cause: String| ClientError::NoResponse(cause);
        let body = self.prepare(&mut head, body).map_err(|error| failed(format!("{error:#}")))?;
        let _slot = match &self.slots {
            Some(slots) => slots.acquire().await.ok(),
            None => None,
        };
        for _ in 0..MAX_REDIRECTS {
            let mut request = Request::from_parts(head.clone(), Full::new(body.clone()));
            if head.uri.scheme_str() == Some("http")
                && let Some(value) = self.proxies.route(&head.uri).and_then(|it| it.authorization)
            {
                request.headers_mut().insert(PROXY_AUTHORIZATION, value);
            }
            let response = self.client.request(request).await.map_err(|error| {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                failed(format!("no response from {}: {}", Address::of(&head.uri), describe(cause)))
            })?;
            match redirection(&head, &response).filter(|_| self.settings.follow_redirects) {
                Some(target) => self.redirect(&mut head, target),
                None => return self.read(response).await,
            }
        }
        Err(failed(format!("stopped after {MAX_REDIRECTS} redirects")))
    }

    fn prepare(&self, head: &mut Parts, body: Bytes) -> Result<Bytes> {
        head.headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(crate::USER_AGENT));
        if let Some(credentials) = credentials_in(&head.uri) {
            head.headers.entry(AUTHORIZATION).or_insert(credentials);
            let mut parts = head.uri.clone().into_parts();
            let host = parts.authority.as_ref().and_then(|it| it.as_str().rsplit('@').next());
            parts.authority = host.map(str::parse).transpose()?;
            head.uri = Uri::from_parts(parts)?;
        }
        self.settings.headers.apply(&mut head.headers);
        if let Some(auth) = &self.auth {
            auth.authorize(&mut head.headers)?;
        }
        let compression = self.settings.compression;
        if compression == Compression::None || head.headers.contains_key(CONTENT_ENCODING) {
            return Ok(body);
        }
        head.headers.insert(CONTENT_ENCODING, HeaderValue::from_static(compression.name()));
        Ok(compression.compress(body, self.settings.keys.compression_params.level)?)
    }

    /// Credentials are meant for the server that the config names, and follow to no other.
    fn redirect(&self, head: &mut Parts, target: Uri) {
        if (target.scheme(), target.authority()) != (head.uri.scheme(), head.uri.authority()) {
            let secret = head.headers.iter().filter(|(_, value)| value.is_sensitive());
            let secret: Vec<_> = secret.map(|(name, _)| name.clone()).collect();
            for name in secret.into_iter().chain([AUTHORIZATION, COOKIE, HOST]) {
                head.headers.remove(name);
            }
        }
        head.uri = target;
    }

    async fn read(
        &self,
        response: Response<hyper::body::Incoming>,
    ) -> Result<Response<Bytes>, ClientError> {
        let (mut head, body) = response.into_parts();
        let encoding = head.headers.remove(CONTENT_ENCODING);
        let received = match Compression::find(Compression::ALL, encoding.as_ref()) {
            Some(compression) => self.allowance.read(body, compression).await,
            None => Err(BodyError::Malformed("unknown Content-Encoding".into())),
        };
        match received {
            Ok(received) => Ok(Response::from_parts(head, received.bytes)),
            // The advice to wait matters more than the reason for it.
            Err(_)
                if !head.status.is_success()
                    && head.headers.contains_key(http::header::RETRY_AFTER) =>
            {
                Ok(Response::from_parts(head, Bytes::new()))
            }
            Err(cause) => Err(ClientError::BadBody { status: head.status, cause }),
        }
    }
}

/// Where to repeat a request. A redirect that would turn a POST into a GET is not followed: the
/// data would be lost behind a success.
fn redirection<B>(head: &Parts, response: &Response<B>) -> Option<Uri> {
    match response.status().as_u16() {
        307 | 308 => {}
        301..=303 if head.method == Method::GET => {}
        _ => return None,
    }
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    let target = url::Url::parse(&head.uri.to_string()).ok()?.join(location).ok()?;
    HttpClient::url(target.as_str()).ok()
}

/// The basic credentials in `http://user:password@host`.
fn credentials_in(url: &Uri) -> Option<HeaderValue> {
    let (user_info, _) = url.authority()?.as_str().rsplit_once('@')?;
    let mut pair: Vec<u8> = percent_encoding::percent_decode_str(user_info).collect();
    if !user_info.contains(':') {
        pair.push(b':');
    }
    format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(pair)).parse().ok()
}
