//! The listener that HTTP and gRPC servers share: accepting, limiting and stopping.

mod authority;
mod connection;
mod plain_posts;
mod request_body;
mod watched;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD_INDIFFERENT;
use bytes::Bytes;
use deepspan_core::data::{Metadata, Sender};
use deepspan_core::engine::{ComponentId, Context, MemoryBudget, Spares};
use deepspan_core::telemetry::{Counter, LogThrottle};
use http::HeaderMap;
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub(crate) use self::connection::{Connection, ConnectionRules};
pub(crate) use self::request_body::RequestBody;
use crate::ServerAuth;
use crate::body::Allowance;
use crate::net::{ListenAddress, Listener};
use crate::tls::{Alpn, TlsAcceptor, TlsServerSettings};

/// What an open connection is taken to cost, for the memory budget.
const CONNECTION_BYTES: usize = 32 << 10;
const MIN_CONNECTION_LIMIT: usize = 64;
const MAX_CONNECTION_LIMIT: usize = 50_000;
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(50);

pub(crate) type ResponseBody = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;

/// HTTP or gRPC.
#[async_trait]
pub(crate) trait Protocol: Send + Sync + 'static {
    async fn respond(
        &self,
        request: http::Request<RequestBody>,
        connection: &Connection,
    ) -> http::Response<ResponseBody>;
}

/// Decides who may send a request, and how large a one.
pub(crate) struct Gate {
    auth: Option<Arc<dyn ServerAuth>>,
    include_metadata: bool,
    pub allowance: Allowance,
    context: Context,
}

impl Gate {
    pub fn new(
        context: &Context,
        authenticator: Option<&ComponentId>,
        include_metadata: bool,
        limit: usize,
    ) -> Result<Self> {
        let auth = authenticator.map(|id| context.extension(id, "a server authenticator"));
        let allowance = Allowance { limit, budget: context.budget.clone() };
        Ok(Self { auth: auth.transpose()?, include_metadata, allowance, context: context.clone() })
    }

    pub fn count_refusal(&self, reason: &'static str) {
        let Context { kind, id, .. } = &self.context;
        let labels = [("kind", kind.name()), ("component", id.as_str()), ("reason", reason)];
        let help = "Requests refused before their content was known, by reason.";
        self.context.metrics.counter("deepspan_server_refused_requests", help, &labels).add(1);
    }

    /// The sender, or the reason why it is not let in.
    pub async fn identify(
        &self,
        head: &http::request::Parts,
        credentials: &HeaderMap,
        connection: &Connection,
    ) -> Result<Arc<Sender>, String> {
        if let Some(peer) = &connection.sender.peer {
            peer.greeting.get_or_init(|| greeting(head));
        }
        let auth = match &self.auth {
            Some(auth) => auth
                .authenticate(credentials)
                .await
                .inspect_err(|_| self.count_refusal("unauthenticated"))?,
            None => Metadata::default(),
        };
        if auth.is_empty() && !self.include_metadata {
            return Ok(connection.sender.clone());
        }
        let metadata = if self.include_metadata { metadata(head) } else { Metadata::default() };
        Ok(Arc::new(Sender { peer: connection.sender.peer.clone(), metadata, auth }))
    }
}

fn greeting(head: &http::request::Parts) -> deepspan_core::data::Greeting {
    let text = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
    let host_port = || text("host")?.rsplit_once(':')?.1.parse().ok();
    let agent = text("user-agent").unwrap_or_default().to_ascii_lowercase();
    deepspan_core::data::Greeting {
        dialled_port: head.uri.port_u16().or_else(host_port),
        is_forwarded: ["via", "forwarded", "x-forwarded-for"].iter().any(|it| text(it).is_some())
            || ["collector", "otelcol", "alloy", "deepspan"].iter().any(|it| agent.contains(it)),
    }
}

/// Leaves out the headers that describe one request's body or deadline. They differ between the
/// requests of one tenant, which could then never share a batch.
fn metadata(head: &http::request::Parts) -> Metadata {
    const PER_REQUEST: [&str; 4] =
        ["content-length", "transfer-encoding", "grpc-timeout", "grpc-previous-rpc-attempts"];
    let headers = head.headers.iter().filter(|(name, _)| !PER_REQUEST.contains(&name.as_str()));
    let authority = head.uri.authority().filter(|_| !head.headers.contains_key("host"));
    let is_grpc = crate::media_type(&head.headers).starts_with("application/grpc");
    let text = |name: &str, value: &[u8]| {
        let is_binary = is_grpc && name.ends_with("-bin");
        let decoded = is_binary.then(|| STANDARD_NO_PAD_INDIFFERENT.decode(value).ok());
        String::from_utf8_lossy(decoded.flatten().as_deref().unwrap_or(value)).into_owned()
    };
    headers
        .map(|(name, value)| (name.as_str(), text(name.as_str(), value.as_bytes())))
        .chain(authority.map(|authority| ("host", authority.as_str().into())))
        .collect()
}

/// What a server's connections share.
struct Shared {
    protocol: Box<dyn Protocol>,
    rules: ConnectionRules,
    tls: Option<TlsAcceptor>,
    connections: TaskTracker,
    budget: MemoryBudget,
    refused: Counter,
    log: LogThrottle,
    endpoint: String,
    spares: Spares,
}

struct Running {
    local_addr: Option<SocketAddr>,
    stop_on_drop: DropGuard,
}

/// A listener with its handler. Dropping it stops it, without waiting.
pub struct Server {
    address: ListenAddress,
    shared: Arc<Shared>,
    running: Mutex<Option<Running>>,
}

impl Server {
    pub(crate) fn new(
        context: &Context,
        address: &ListenAddress,
        tls: Option<&TlsServerSettings>,
        rules: ConnectionRules,
        protocol: impl Protocol,
    ) -> Result<Self> {
        let alpn = if rules.http2_only { Alpn::Http2 } else { Alpn::Both };
        let shared = Shared {
            protocol: Box::new(protocol),
            rules,
            tls: tls.map(|tls| tls.build(alpn)).transpose()?,
            connections: TaskTracker::new(),
            budget: context.budget.clone(),
            refused: context.metrics.counter(
                "deepspan_server_refused_connections",
                "Connections closed at once because the listener had too many.",
                &[("kind", context.kind.name()), ("component", context.id.as_str())],
            ),
            log: LogThrottle::default(),
            endpoint: address.endpoint.clone(),
            spares: context.spares.clone(),
        };
        Ok(Self { address: address.clone(), shared: Arc::new(shared), running: Mutex::default() })
    }

    /// Opens the port and serves in the background.
    pub async fn start(&self) -> Result<()> {
        let endpoint = &self.address.endpoint;
        let listener =
            self.listen().await.with_context(|| format!("cannot listen on {endpoint}"))?;
        let (stop, local_addr) = (CancellationToken::new(), listener.local_addr());
        let protocol = if self.shared.rules.http2_only { "gRPC" } else { "HTTP" };
        let bound = local_addr.map_or_else(|| endpoint.clone(), |address| address.to_string());
        tracing::info!(endpoint = %bound, "listening for {protocol}");
        let (shared, name, stopping) = (self.shared.clone(), self.spare_name(), stop.clone());
        self.shared.connections.spawn(async move {
            accept(&listener, &shared, stopping).await;
            shared.spares.leave(name, listener);
        });
        *self.running.lock() = Some(Running { local_addr, stop_on_drop: stop.drop_guard() });
        Ok(())
    }

    fn spare_name(&self) -> String {
        format!("{:?}", self.address)
    }

    /// In a reload the old server's socket is taken over, so that no connection is refused.
    async fn listen(&self) -> std::io::Result<Listener> {
        if let Some(listener) = self.shared.spares.take(&self.spare_name()) {
            return Ok(listener);
        }
        if let Ok(listener) = self.address.bind().await {
            return Ok(listener);
        }
        // One of them may have the same port under another address.
        self.shared.spares.drop_all();
        self.address.bind().await
    }

    /// Closes the port and gives requests in flight a few seconds to finish. No handler runs after
    /// this returns.
    pub async fn stop(&self) {
        if let Some(running) = self.running.lock().take() {
            drop(running.stop_on_drop);
        }
        self.shared.connections.close();
        self.shared.connections.wait().await;
    }

    /// The TCP address, once started.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.running.lock().as_ref()?.local_addr
    }
}

async fn accept(listener: &Listener, shared: &Arc<Shared>, stop: CancellationToken) {
    // The other half of the descriptors and the memory is for everything else.
    let limit = (descriptor_limit() / 2)
        .min(shared.budget.soft_limit() / 2 / CONNECTION_BYTES)
        .clamp(MIN_CONNECTION_LIMIT, MAX_CONNECTION_LIMIT);
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            // This task is one of those counted.
            Ok(_) if shared.connections.len() > limit => {
                shared.refused.add(1);
                if shared.log.allow() {
                    tracing::warn!(endpoint = shared.endpoint, limit, "too many connections");
                }
            }
            Ok((stream, peer)) => {
                let connection = Connection::new(shared.clone(), peer, limit);
                tokio::spawn(connection.serve(stream, stop.child_token()));
            }
            Err(error) => {
                if shared.log.allow() {
                    tracing::warn!(endpoint = shared.endpoint, %error, "cannot accept a connection");
                }
                tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
            }
        }
    }
}

/// Raises the soft limit on open files to the hard one, as Go programs do, and returns it.
#[cfg(unix)]
fn descriptor_limit() -> usize {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let current = if raised.is_ok() { limit.maximum } else { limit.current };
    current.and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX)
}

#[cfg(not(unix))]
fn descriptor_limit() -> usize {
    usize::MAX
}
