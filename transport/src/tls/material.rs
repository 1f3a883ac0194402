//! Certificates and keys: where they come from, and noticing when they change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use deepspan_core::config::{GoDuration, Secret, Section};
use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Deserialize;

pub(super) type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// The keys of `tls` that name certificates. An empty value is not set.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct TlsMaterial {
    /// A PEM file of the authorities to trust in place of the system's.
    pub ca_file: PathBuf,
    /// The text of `ca_file`, given in its place.
    pub ca_pem: Secret,
    /// A PEM file with this side's certificate, followed by its chain.
    pub cert_file: PathBuf,
    /// The text of `cert_file`, given in its place.
    pub cert_pem: Secret,
    /// A PEM file with the certificate's private key, unencrypted.
    pub key_file: PathBuf,
    /// The text of `key_file`, given in its place.
    pub key_pem: Secret,
    /// Trusts the system's authorities as well as those that are named.
    pub include_system_ca_certs_pool: bool,
    /// How often a new connection checks the files for changes. Zero never does.
    pub reload_interval: GoDuration,
}

pub(super) fn is_set(file: &Path) -> bool {
    !file.as_os_str().is_empty()
}

impl TlsMaterial {
    pub(super) fn read(section: &mut Section<'_>) -> Self {
        let keys: Self = section.read();
        for (name, file, pem) in [
            ("ca", &keys.ca_file, &keys.ca_pem),
            ("cert", &keys.cert_file, &keys.cert_pem),
            ("key", &keys.key_file, &keys.key_pem),
        ] {
            let message = format_args!("cannot be used with `{name}_file`");
            section.check(!is_set(file) || pem.is_empty(), &format!("{name}_pem"), message);
        }
        let has_key = is_set(&keys.key_file) || !keys.key_pem.is_empty();
        section.check(keys.has_identity() == has_key, "", "needs both a certificate and its key");
        keys
    }

    pub(super) fn has_ca(&self) -> bool {
        is_set(&self.ca_file) || !self.ca_pem.is_empty()
    }

    pub(super) fn has_identity(&self) -> bool {
        is_set(&self.cert_file) || !self.cert_pem.is_empty()
    }

    pub(super) fn identity(&self) -> Result<Identity> {
        let (pem, source) = load(&self.key_file, &self.key_pem, "key_pem")?;
        // The parser's error may quote the key.
        let key = PrivateKeyDer::from_pem_slice(&pem).ok();
        let key = key.with_context(|| format!("{source} has no unencrypted PEM private key"))?;
        Ok((certificates(&self.cert_file, &self.cert_pem, "cert_pem")?, key))
    }

    /// The authorities in `file` or `pem`; with neither, the system's.
    pub(super) fn authorities(&self, file: &Path, pem: &Secret) -> Result<Authorities> {
        let own = match is_set(file) || !pem.is_empty() {
            true => certificates(file, pem, "ca_pem")?,
            false => Vec::new(),
        };
        let mut store = RootCertStore::empty();
        for certificate in &own {
            store.add(certificate.clone()).context("a CA certificate is not valid")?;
        }
        if own.is_empty() || self.include_system_ca_certs_pool {
            store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        ensure!(!store.is_empty(), "this system has no CA certificates; set `tls::ca_file`");
        Ok(Authorities { store: Arc::new(store), own })
    }
}

pub(super) struct Authorities {
    pub store: Arc<RootCertStore>,
    /// Those from the config.
    pub own: Vec<CertificateDer<'static>>,
}

/// The PEM text, and what to call it in an error.
fn load(file: &Path, pem: &Secret, pem_key: &str) -> Result<(Vec<u8>, String)> {
    if !is_set(file) {
        return Ok((pem.expose().into(), format!("`tls::{pem_key}`")));
    }
    let source = file.display().to_string();
    Ok((std::fs::read(file).with_context(|| format!("cannot read {source}"))?, source))
}

fn certificates(file: &Path, pem: &Secret, pem_key: &str) -> Result<Vec<CertificateDer<'static>>> {
    let (pem, source) = load(file, pem, pem_key)?;
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(&pem).map(Result::ok).collect();
    found.filter(|it| !it.is_empty()).with_context(|| format!("{source} has no PEM certificate"))
}

/// A TLS configuration that is made on first use, and again when its files have changed.
pub(super) struct Reloading<T> {
    make: Box<dyn Fn() -> Result<T> + Send + Sync>,
    files: Vec<PathBuf>,
    interval: Option<Duration>,
    current: Mutex<Option<Loaded<T>>>,
}

struct Loaded<T> {
    value: Arc<T>,
    contents: Vec<Option<Vec<u8>>>,
    checked: Instant,
}

impl<T> Reloading<T> {
    pub fn new(
        files: Vec<PathBuf>,
        interval: Option<Duration>,
        make: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self { make: Box::new(make), files, interval, current: Mutex::default() }
    }

    /// A failed reload keeps the earlier value, since a certificate and its key are seldom replaced
    /// in one step.
    pub fn get(&self) -> Result<Arc<T>> {
        let read_files = || self.files.iter().map(|file| std::fs::read(file).ok()).collect();
        let mut current = self.current.lock();
        let Some(loaded) = &mut *current else {
            let (contents, value) = (read_files(), Arc::new((self.make)()?));
            *current = Some(Loaded { value: value.clone(), contents, checked: Instant::now() });
            return Ok(value);
        };
        if self.interval.is_some_and(|interval| loaded.checked.elapsed() >= interval) {
            loaded.checked = Instant::now();
            let contents = read_files();
            if contents != loaded.contents {
                loaded.contents = contents;
                match (self.make)() {
                    Ok(value) => loaded.value = Arc::new(value),
                    Err(error) => tracing::warn!("keeping the earlier certificates: {error:#}"),
                }
            }
        }
        Ok(loaded.value.clone())
    }
}
