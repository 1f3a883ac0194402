//! The resource and scope that a span sits under. Both are small owned copies, so holding one
//! does not keep a whole request alive.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;

use super::attributes::{self, Attributes, Value};
use super::fields::{resource, resource_spans, scope, scope_spans};
use super::wire::{self, Put};

/// A `ResourceSpans` without its scopes: the resource, its schema URL and any unknown fields.
#[derive(Debug, Default)]
pub struct Resource {
    header: Box<[u8]>,
    /// Kept, so that many scopes under one large resource do not each read all of it.
    hash: u64,
}

impl PartialEq for Resource {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.header == other.header
    }
}

impl Eq for Resource {}

impl Hash for Resource {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Resource {
    /// The attribute that marks the resource of a server for which deepspan makes spans.
    pub const MAKER: (&str, &str) = ("telemetry.sdk.name", "deepspan");

    /// Wraps fields that have been validated.
    pub fn from_header(header: impl Into<Box<[u8]>>) -> Arc<Self> {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        let header = header.into();
        // The empty header hashes as the default value does.
        let hash = if header.is_empty() { 0 } else { SEED.hash_one(&header) };
        Arc::new(Self { header, hash })
    }

    /// A resource with these attributes, and no schema URL.
    pub fn with_attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Arc<Self> {
        let mut header = Vec::new();
        header.put_message(resource_spans::RESOURCE, |out| {
            pairs
                .into_iter()
                .for_each(|(key, value)| attributes::put(out, resource::ATTRIBUTES, key, value));
        });
        Self::from_header(header)
    }

    /// The encoded fields of its `ResourceSpans`, but for the scopes.
    #[inline]
    pub fn header(&self) -> &[u8] {
        &self.header
    }

    /// What describes the spans' source, such as `service.name`.
    #[inline]
    pub fn attributes(&self) -> Attributes<'_> {
        Attributes::new(
            wire::bytes_field(&self.header, resource_spans::RESOURCE),
            resource::ATTRIBUTES,
        )
    }

    /// `service.name`, or empty.
    pub fn service_name(&self) -> &str {
        self.attributes().get("service.name").and_then(|name| name.as_str()).unwrap_or_default()
    }
}

/// A `ScopeSpans` without its spans, and the resource above it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    resource: Arc<Resource>,
    header: Box<[u8]>,
    hardware: bool,
    servers: bool,
}

impl Scope {
    /// The instrumentation scope of I/O spans, by which a later hop recognises them.
    pub const HARDWARE: &str = "deepspan/nvme";
    /// The instrumentation scope of the spans that the join makes for servers that send none.
    pub const SERVERS: &str = "deepspan/servers";

    /// Wraps fields that have been validated.
    pub fn from_header(resource: Arc<Resource>, header: impl Into<Box<[u8]>>) -> Arc<Self> {
        let mut scope = Self { resource, header: header.into(), hardware: false, servers: false };
        scope.hardware = scope.name() == Self::HARDWARE.as_bytes();
        scope.servers = scope.name() == Self::SERVERS.as_bytes();
        Arc::new(scope)
    }

    /// A scope under `resource`, with a name and nothing else.
    pub fn named(resource: Arc<Resource>, name: &str) -> Arc<Self> {
        let mut header = Vec::new();
        header.put_message(scope_spans::SCOPE, |out| {
            out.put_bytes_field(scope::NAME, name.as_bytes())
        });
        Self::from_header(resource, header)
    }

    /// What this scope sits under.
    #[inline]
    pub fn resource(&self) -> &Arc<Resource> {
        &self.resource
    }

    /// The encoded fields of its `ScopeSpans`, but for the spans.
    #[inline]
    pub fn header(&self) -> &[u8] {
        &self.header
    }

    /// The instrumentation scope's name, or empty. It may not be UTF-8.
    pub fn name(&self) -> &[u8] {
        wire::bytes_field(wire::bytes_field(&self.header, scope_spans::SCOPE), scope::NAME)
    }

    /// True if the spans under this scope are I/O spans.
    #[inline]
    pub fn is_hardware(&self) -> bool {
        self.hardware
    }

    /// True for I/O spans and for server spans, which no application sent.
    #[inline]
    pub fn is_made_by_deepspan(&self) -> bool {
        self.hardware || self.servers
    }
}
