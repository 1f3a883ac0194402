//! What authenticator extensions offer, and how `auth::authenticator` finds one.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use deepspan_core::data::Metadata;
use deepspan_core::engine::{ComponentId, Context};
use http::HeaderMap;
use serde::Deserialize;

/// Checks a request before its body is read.
#[async_trait]
pub trait ServerAuth: Send + Sync + 'static {
    /// What was learned about the client, or the reason to show it for the refusal.
    async fn authenticate(&self, headers: &HeaderMap) -> Result<Metadata, String>;
}

/// Adds credentials to a request.
pub trait ClientAuth: Send + Sync + 'static {
    /// Called for each request, on the task that sends it. An error fails that attempt.
    fn authorize(&self, headers: &mut HeaderMap) -> Result<()>;
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct AuthSettings {
    pub authenticator: ComponentId,
}

pub(crate) fn for_client(
    context: &Context,
    settings: Option<&AuthSettings>,
) -> Result<Option<Arc<dyn ClientAuth>>> {
    let find =
        |auth: &AuthSettings| context.extension(&auth.authenticator, "a client authenticator");
    settings.map(find).transpose()
}
