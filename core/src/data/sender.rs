//! Who a batch came from.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, OnceLock};

/// The other end of a connection. One value is shared by all of a connection's requests.
#[derive(Debug, Default)]
pub struct Peer {
    /// The client's address. None on a unix socket.
    pub remote: Option<SocketAddr>,
    /// The address on which it reached us. None on a unix socket.
    pub local: Option<SocketAddr>,
    /// From the credentials of a unix socket, in this process's PID namespace.
    pub unix_pid: Option<u32>,
    /// Set by the connection's first request.
    pub greeting: OnceLock<Greeting>,
}

/// What a connection's first request shows about the way that it came.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Greeting {
    /// The port that the client believes it is talking to, which behind a proxy is the proxy's.
    pub dialled_port: Option<u16>,
    /// Its headers are those of a proxy or a collector.
    pub is_forwarded: bool,
}

/// Request headers, sorted by their lower-case names. They may hold secrets, so `Debug` shows
/// names only.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Metadata(Vec<(String, String)>);

impl Metadata {
    /// The values of the header `name`, whatever its case.
    pub fn get<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.iter().filter(move |(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// Each name with its value. A name comes once for each value that it has.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// True if there are no headers.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Only the headers in `names`.
    pub fn select(&self, names: &[String]) -> Self {
        self.iter()
            .filter(|(key, _)| names.iter().any(|name| name.eq_ignore_ascii_case(key)))
            .collect()
    }
}

impl<K: AsRef<str>, V: Into<String>> FromIterator<(K, V)> for Metadata {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let normalise = |(key, value): (K, V)| (key.as_ref().to_ascii_lowercase(), value.into());
        let mut pairs: Vec<(String, String)> = pairs.into_iter().map(normalise).collect();
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        Self(pairs)
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(|(key, _)| key)).finish()
    }
}

/// The origin of a batch. Data of different tenants is never merged into one batch.
#[derive(Debug, Clone, Default)]
pub struct Sender {
    /// None for data that was made here, or merged from several connections.
    pub peer: Option<Arc<Peer>>,
    /// Empty unless the receiver has `include_metadata`.
    pub metadata: Metadata,
    /// What the authenticator learned, such as `username`.
    pub auth: Metadata,
}

impl Sender {
    /// No peer and no tenant.
    pub fn anonymous() -> Arc<Self> {
        static ANONYMOUS: LazyLock<Arc<Sender>> = LazyLock::new(Arc::default);
        ANONYMOUS.clone()
    }

    /// Whether their headers and identities are equal, so that their data may be merged.
    pub fn same_tenant(&self, other: &Self) -> bool {
        self.metadata == other.metadata && self.auth == other.auth
    }

    /// The same tenant without the connection, for a batch that merges several.
    pub fn tenant(&self) -> Arc<Self> {
        if self.metadata.is_empty() && self.auth.is_empty() {
            return Self::anonymous();
        }
        Arc::new(Self { peer: None, ..self.clone() })
    }
}
