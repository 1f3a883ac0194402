//! One client's connection, from the handshake until it is idle, old or too slow.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use deepspan_core::data::{Peer, Sender};
use deepspan_core::engine::Reservation;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::watched::Watched;
use super::{CONNECTION_BYTES, RequestBody, Shared, plain_posts};
use crate::net::Stream;

/// The most that is read at once, and so the most that a connection's buffer grows to.
const READ_BYTES: u32 = 128 << 10;
/// Large windows spare the client a round trip. They cost no memory, as bodies are read at once.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 8 << 20;
const DEFAULT_MAX_STREAMS: u32 = 1024;
/// The library's default is 100, which a few proxies in a row can pass.
const MAX_HEADERS: usize = 512;
const MAX_HEADER_BYTES: u32 = 64 << 10;
const DEFAULT_HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CHECK_PERIOD: Duration = Duration::from_secs(5);
/// How long requests in flight get when their connection must close.
const CLOSING_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Default)]
pub(crate) struct ConnectionRules {
    pub http2_only: bool,
    pub close_after_request: bool,
    pub max_streams: Option<u32>,
    /// For the TLS handshake, and for a request's headers.
    pub header_timeout: Option<Duration>,
    /// For a request's body.
    pub read_timeout: Option<Duration>,
    pub max_idle: Option<Duration>,
    pub max_age: Option<Duration>,
    pub max_age_grace: Option<Duration>,
    /// The time between HTTP/2 pings, and the time to wait for an answer.
    pub ping: Option<(Duration, Duration)>,
}

impl ConnectionRules {
    fn header_timeout(&self) -> Duration {
        self.header_timeout.unwrap_or(DEFAULT_HEADER_TIMEOUT)
    }

    fn builder(&self) -> Builder<TokioExecutor> {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .http1()
            .keep_alive(!self.close_after_request)
            .max_headers(MAX_HEADERS)
            .max_buf_size(READ_BYTES as usize)
            .header_read_timeout(None);
        let mut http2 = builder.http2();
        http2
            .timer(TokioTimer::new())
            .auto_date_header(!self.http2_only)
            .max_frame_size(READ_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_concurrent_streams(self.max_streams.unwrap_or(DEFAULT_MAX_STREAMS));
        if let Some((interval, patience)) = self.ping {
            http2.keep_alive_interval(interval).keep_alive_timeout(patience);
        }
        if self.http2_only { builder.http2_only() } else { builder }
    }
}

pub(crate) struct Connection {
    /// For requests that have no tenant.
    pub sender: Arc<Sender>,
    pub(super) server: Arc<Shared>,
    connection_limit: usize,
    started_requests: AtomicUsize,
    open_requests: AtomicUsize,
    /// The client has said nothing yet, or has sent part of an HTTP/1 request's headers.
    pub(super) owes_headers: AtomicBool,
    /// It takes no further request.
    pub(super) is_closing: AtomicBool,
    _memory: Reservation,
    _tracked: TaskTrackerToken,
}

/// Marks a request as open for as long as it lives.
pub(super) struct OpenRequest(Arc<Connection>);

impl OpenRequest {
    pub fn new(connection: &Arc<Connection>) -> Self {
        connection.started_requests.fetch_add(1, Relaxed);
        connection.open_requests.fetch_add(1, Relaxed);
        Self(connection.clone())
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.owes_headers.store(false, Relaxed);
        self.0.open_requests.fetch_sub(1, Relaxed);
    }
}

impl Connection {
    pub(super) fn new(server: Arc<Shared>, peer: Peer, connection_limit: usize) -> Arc<Self> {
        Arc::new(Self {
            sender: Arc::new(Sender { peer: Some(Arc::new(peer)), ..Sender::default() }),
            connection_limit,
            started_requests: AtomicUsize::new(0),
            open_requests: AtomicUsize::new(0),
            owes_headers: AtomicBool::new(true),
            is_closing: AtomicBool::new(false),
            _memory: server.budget.reserve(CONNECTION_BYTES),
            _tracked: server.connections.token(),
            server,
        })
    }

    pub(super) async fn serve(self: Arc<Self>, stream: Stream, stop: CancellationToken) {
        let Some(Some(stream)) = stop.run_until_cancelled(self.secure(stream)).await else {
            return;
        };
        let mut serving = pin!(async {
            let ConnectionRules { http2_only, close_after_request, .. } = self.server.rules;
            let rest = match http2_only || close_after_request {
                true => Some((stream, Vec::new())),
                false => plain_posts::serve(&self, stream).await,
            };
            if let Some((stream, already_read)) = rest {
                Box::pin(self.serve_with_hyper(stream, already_read)).await;
            }
        });
        let grace = tokio::select! {
            biased;
            () = &mut serving => return,
            () = stop.cancelled() => CLOSING_GRACE,
            grace = self.watch() => grace,
        };
        // `serving` needs no wake-up to see this, as it is polled next.
        self.is_closing.store(true, Relaxed);
        tokio::select! {
            () = serving => {}
            () = sleep(grace) => {}
            () = async { stop.cancelled().await; sleep(CLOSING_GRACE).await } => {}
        }
    }

    async fn serve_with_hyper(self: &Arc<Self>, stream: Stream, already_read: Vec<u8>) {
        let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
            let open = Arc::new(OpenRequest::new(self));
            let read_timeout = self.server.rules.read_timeout;
            let request = request.map(|body| RequestBody::new(body, open.clone(), read_timeout));
            async move { Ok::<_, Infallible>(open.0.server.protocol.respond(request, &open.0).await) }
        });
        let stream = Watched::new(stream, self.clone(), already_read);
        let builder = self.server.rules.builder();
        let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), service));
        let mut knows_of_closing = false;
        let _ = poll_fn(|cx| {
            // First, so that a request which has begun to arrive is still served.
            let outcome = serving.as_mut().poll(cx);
            if outcome.is_ready() || knows_of_closing || !self.is_closing.load(Relaxed) {
                return outcome;
            }
            knows_of_closing = true;
            serving.as_mut().graceful_shutdown();
            serving.as_mut().poll(cx)
        })
        .await;
    }

    async fn secure(&self, stream: Stream) -> Option<Stream> {
        let Some(tls) = &self.server.tls else { return Some(stream) };
        let handshake = timeout(self.server.rules.header_timeout(), Box::pin(tls.accept(stream)));
        let result = handshake.await.ok()?;
        // Port probes connect and leave.
        if let Err(error) = &result
            && error.kind() == io::ErrorKind::InvalidData
            && self.server.log.allow()
        {
            let client = self.sender.peer.as_ref().and_then(|peer| peer.remote);
            let client = client.map(tracing::field::display);
            tracing::warn!(endpoint = self.server.endpoint, client, %error, "TLS handshake failed");
        }
        result.ok()
    }

    /// Waits until the connection should close, and returns how long its requests may still take.
    /// It samples counters, so that a request sets no timer and reads no clock.
    async fn watch(&self) -> Duration {
        let rules = &self.server.rules;
        // As in gRPC, a tenth either way keeps clients from all reconnecting together.
        let max_age = rules.max_age.map(|age| age.mul_f64(0.9 + fastrand::f64() / 5.0));
        let shortest = [rules.max_idle, Some(rules.header_timeout())].into_iter().flatten().min();
        let period = shortest.map_or(MAX_CHECK_PERIOD, |it| (it / 2).min(MAX_CHECK_PERIOD));
        let opened = Instant::now();
        let (mut seen_requests, mut idle_since, mut owing_since) = (0, opened, Some(opened));
        loop {
            let life_left = max_age.map_or(period, |age| age.saturating_sub(opened.elapsed()));
            if life_left.is_zero() {
                return rules.max_age_grace.unwrap_or(Duration::MAX);
            }
            sleep(period.min(life_left)).await;
            let (now, started) = (Instant::now(), self.started_requests.load(Relaxed));
            if started != seen_requests || self.open_requests.load(Relaxed) > 0 {
                (seen_requests, idle_since, owing_since) = (started, now, None);
                continue;
            }
            owing_since = self.owes_headers.load(Relaxed).then(|| owing_since.unwrap_or(now));
            if owing_since.is_some_and(|since| now - since >= rules.header_timeout()) {
                return Duration::ZERO;
            }
            let crowded = self.server.connections.len() > self.connection_limit / 10 * 9;
            if crowded || rules.max_idle.is_some_and(|limit| now - idle_since >= limit) {
                return CLOSING_GRACE;
            }
        }
    }
}
