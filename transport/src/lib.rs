//! HTTP, gRPC, TLS and compression shared by the components of deepspan.
//!
//! Each side has a settings type that reads the Collector's keys from a config section, and whose
//! `build` gives a [`Server`] around a handler, or a client. Building opens no socket.
#![warn(missing_docs)]

mod auth;
mod body;
mod compression;
pub mod coordinator;
mod grpc;
mod headers;
mod http;
pub mod kafka;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
mod net;
pub mod otlp;
pub mod replies;
mod server;
mod settings;
mod tls;

pub use self::auth::{ClientAuth, ServerAuth};
pub use self::body::{BodyError, Received};
pub use self::compression::Compression;
pub use self::grpc::{
    Code, GrpcClient, GrpcClientSettings, GrpcHandler, GrpcRequest, GrpcServerSettings, RpcStatus,
    Status, refusal_to_status, retry_delay,
};
pub use self::headers::Headers;
pub use self::http::{
    ClientError, HttpClient, HttpClientSettings, HttpHandler, HttpRequest, HttpResponse,
    HttpServerSettings, media_type, refusal_status, response, text_response,
};
pub use self::net::{Dialer, Duplex, Stream};
pub use self::server::Server;
pub use self::settings::read_toggle;
pub use self::tls::{TlsClientSettings, TlsMaterial};

const USER_AGENT: &str = concat!("deepspan/", env!("CARGO_PKG_VERSION"));

/// An error with its causes, on one line.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    let mut texts: Vec<String> = causes.map(ToString::to_string).collect();
    texts.dedup();
    texts.join(": ")
}
