//! The client's side of TLS.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use deepspan_core::config::Section;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use serde::Deserialize;

use super::material::{Authorities, Reloading};
use super::{Algorithms, Alpn, TlsMaterial};
use crate::net::Stream;

/// A client's `tls` block.
#[derive(Debug, Clone, Default)]
pub struct TlsClientSettings {
    /// For gRPC, no TLS. For HTTP, the URL's scheme decides.
    pub insecure: bool,
    /// Accepts any certificate, so the server is not authenticated.
    pub insecure_skip_verify: bool,
    /// The name to ask for and verify in place of the endpoint's host. Empty for none.
    pub server_name_override: String,
    /// The authorities to trust, and the client's own certificate.
    pub material: TlsMaterial,
    algorithms: Algorithms,
}

impl TlsClientSettings {
    /// Reads the keys under `tls`.
    pub fn read(section: &mut Section<'_>) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Keys {
            insecure: bool,
            insecure_skip_verify: bool,
            server_name_override: String,
        }
        let Keys { insecure, insecure_skip_verify, server_name_override } = section.read();
        let name = server_name_override.as_str();
        let valid = name.is_empty() || ServerName::try_from(name).is_ok();
        section.check(valid, "server_name_override", "must be a host name or an IP address");
        let (material, algorithms) = (TlsMaterial::read(section), Algorithms::read(section));
        Self { insecure, insecure_skip_verify, server_name_override, material, algorithms }
    }

    /// As in the Collector, naming a CA overrides `insecure`.
    pub(crate) fn is_plain_text(&self) -> bool {
        self.insecure && !self.material.has_ca()
    }

    /// Checks the files that the settings name. The system's authorities wait for a connection.
    pub(crate) fn build(&self, alpn: Alpn) -> Result<TlsConnector> {
        let (settings, material) = (self.clone(), &self.material);
        let files = [&material.ca_file, &material.cert_file, &material.key_file].map(Clone::clone);
        let interval = material.reload_interval.non_zero();
        let config = Reloading::new(files.into(), interval, move || settings.config(alpn));
        if material.has_ca() || material.has_identity() {
            config.get()?;
        }
        let server_name = Some(self.server_name_override.clone()).filter(|name| !name.is_empty());
        Ok(TlsConnector { config, server_name })
    }

    fn config(&self, alpn: Alpn) -> Result<ClientConfig> {
        let (provider, material) = (self.algorithms.provider(), &self.material);
        let authorities = (!self.insecure_skip_verify)
            .then(|| material.authorities(&material.ca_file, &material.ca_pem))
            .transpose()?;
        let verifier =
            Verifier { authorities, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.algorithms.versions())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = if material.has_identity() {
            let (chain, key) = material.identity()?;
            let config = builder.with_client_auth_cert(chain, key);
            config.context("the TLS certificate cannot be used with its key")?
        } else {
            builder.with_no_client_auth()
        };
        config.alpn_protocols = alpn.protocols();
        Ok(config)
    }
}

pub(crate) struct TlsConnector {
    config: Reloading<ClientConfig>,
    server_name: Option<String>,
}

impl TlsConnector {
    /// The secured stream, and whether the server chose HTTP/2.
    pub async fn connect(&self, stream: Stream, host: &str) -> io::Result<(Stream, bool)> {
        let config = self.config.get().map_err(|error| io::Error::other(format!("{error:#}")))?;
        let name = self.server_name.as_deref().unwrap_or(host).to_owned();
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        let stream = tokio_rustls::TlsConnector::from(config).connect(name, stream).await;
        let stream = stream.map_err(explain)?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Box::new(stream), is_http2))
    }
}

fn explain(error: io::Error) -> io::Error {
    let hint = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            " (is its CA in `tls::ca_file`?)"
        }
        Some(Error::InvalidCertificate(_) | Error::AlertReceived(_)) => "",
        _ => " (a server without TLS needs `tls::insecure: true`, or an http:// URL)",
    };
    io::Error::other(format!("TLS handshake failed: {error}{hint}"))
}

/// The usual checks, but for two cases: `insecure_skip_verify`, and a self-signed certificate that
/// is its own `ca_file`, which Go accepts.
struct Verifier {
    /// None accepts any certificate.
    authorities: Option<Authorities>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Verifier")
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(Authorities { store, own }) = &self.authorities {
            let parsed = ParsedCertificate::try_from(leaf)?;
            let all = self.algorithms.all;
            match verify_server_cert_signed_by_trust_anchor(&parsed, store, intermediates, now, all)
            {
                // This error comes after the check of the dates, and means "is marked as a CA".
                Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                    if own.contains(leaf)
                        && matches!(
                            cause.0.downcast_ref(),
                            Some(webpki::Error::CaUsedAsEndEntity)
                        ) => {}
                checked => checked?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
