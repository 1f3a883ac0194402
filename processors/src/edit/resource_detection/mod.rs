//! The `resource_detection` processor: adds what this host knows about itself to each resource.

mod clouds;
mod containers;
mod detectors;
mod remote;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use deepspan_core::config::{GoDuration, Section};
use deepspan_core::data::Signal;
use deepspan_core::data::fields::resource_group;
use deepspan_core::engine::{Context, Processor, ProcessorConfig, ProcessorFactory};
use deepspan_ottl::view::{Level, Verdict};
use deepspan_ottl::{self as ottl, Value, pattern};
use futures_util::future::try_join_all;
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::{Edit, Request, editor};
use detectors::{HostnameSource, SYSTEM, SYSTEM_SCHEMA_URL};
use remote::Remote;

type Found = Vec<(String, Value<'static>)>;

pub const FACTORY: ProcessorFactory = ProcessorFactory {
    name: "resource_detection",
    aliases: &["resourcedetection"],
    signals: Signal::ALL,
    read,
};

#[derive(Deserialize)]
#[serde(default)]
struct Settings {
    detectors: Vec<String>,
    #[serde(rename = "override")]
    overrides: bool,
    timeout: GoDuration,
    fail_on_missing_metadata: bool,
    env: EnvSettings,
    system: SystemSettings,
    /// The detectors that ask a server, each with its answer, which all pipelines share.
    #[serde(skip)]
    remotes: Vec<(Remote, OnceCell<Found>)>,
}

impl Default for Settings {
    fn default() -> Self {
        let (env, system, remotes) = Default::default();
        let (detectors, timeout) = (vec!["env".into()], GoDuration::from_secs(5));
        Self {
            detectors,
            overrides: true,
            timeout,
            fail_on_missing_metadata: false,
            env,
            system,
            remotes,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EnvSettings {
    attributes: KeyPatterns,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KeyPatterns {
    included: Vec<String>,
    excluded: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SystemSettings {
    hostname_sources: Vec<HostnameSource>,
    resource_attributes: BTreeMap<String, Switch>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Switch {
    enabled: Option<bool>,
}

fn read(section: &mut Section<'_>) -> Box<dyn ProcessorConfig> {
    let settings = Settings {
        remotes: Remote::read_all(section).into_iter().map(|it| (it, OnceCell::new())).collect(),
        ..section.read()
    };
    section.ignore(&["refresh_interval", "retry"], "detection runs once for each start or reload");
    let names: Vec<_> =
        ["env", "system"].into_iter().chain(settings.remotes.iter().map(|it| it.0.name)).collect();
    for name in settings.detectors.iter().filter(|name| !names.contains(&name.as_str())) {
        section.error("detectors", format_args!("{name:?} is not one of: {}", names.join(", ")));
    }
    for (name, switch) in &settings.system.resource_attributes {
        let is_known = SYSTEM.iter().any(|(known, ..)| known == name);
        let key = format!("system::resource_attributes::{name}");
        section.check(is_known || switch.enabled == Some(false), &key, "is not supported");
    }
    Box::new(Config(Arc::new(settings)))
}

impl Settings {
    fn environment(&self) -> Result<Vec<(String, Value<'static>)>> {
        let variable = |name| std::env::var(name).ok().filter(|text| !text.trim().is_empty());
        let text = variable("OTEL_RESOURCE_ATTRIBUTES").or_else(|| variable("OTEL_RESOURCE"));
        let pairs = detectors::parse_environment(&text.unwrap_or_default());
        let globs = |list: &[String]| {
            list.iter().map(|glob| pattern::glob(glob)).collect::<Result<Vec<_>, _>>()
        };
        let (included, excluded) =
            (globs(&self.env.attributes.included)?, globs(&self.env.attributes.excluded)?);
        let is_wanted = |(key, _): &(String, String)| {
            (included.is_empty() || included.iter().any(|glob| glob.is_match(key.as_bytes())))
                && !excluded.iter().any(|glob| glob.is_match(key.as_bytes()))
        };
        // Reversed, because the last copy of a key counts here and the first detected one later.
        let pairs = pairs.context("cannot read OTEL_RESOURCE_ATTRIBUTES")?.into_iter().rev();
        Ok(pairs.filter(is_wanted).map(|(key, value)| (key, value.into())).collect())
    }

    fn system(&self) -> Vec<(String, Value<'static>)> {
        let sources = match &self.system.hostname_sources[..] {
            [] => &[HostnameSource::Dns, HostnameSource::Os],
            sources => sources,
        };
        let enabled = SYSTEM.iter().filter(|(name, by_default, _)| {
            let switch = self.system.resource_attributes.get(*name);
            switch.and_then(|switch| switch.enabled).unwrap_or(*by_default)
        });
        let found = enabled.filter_map(|(name, _, detect)| {
            let value = detect(sources);
            if value.is_none() {
                tracing::warn!(attribute = name, "resource_detection found no value");
            }
            Some((name.to_string(), value?))
        });
        found.collect()
    }
}

struct Config(Arc<Settings>);

impl ProcessorConfig for Config {
    fn build(&self, context: &Context, _: Signal) -> Result<Arc<dyn Processor>> {
        let local = self.0.detectors.iter().map(|name| match name.as_str() {
            "env" => self.0.environment(),
            "system" => Ok(self.0.system()),
            _ => Ok(Found::new()),
        });
        Ok(editor(
            context,
            Detected {
                local: local.collect::<Result<_>>()?,
                settings: self.0.clone(),
                all: OnceLock::new(),
            },
        ))
    }

    fn restarts_on_reload(&self) -> bool {
        true
    }
}

struct Detected {
    settings: Arc<Settings>,
    /// For each detector, what it has found without asking a server.
    local: Vec<Found>,
    /// The attributes and their schema URL.
    all: OnceLock<(BTreeMap<String, Value<'static>>, &'static str)>,
}

impl Detected {
    fn merge(&self) -> (BTreeMap<String, Value<'static>>, &'static str) {
        let (mut attributes, mut schema_url) = (BTreeMap::new(), "");
        for (name, local) in self.settings.detectors.iter().zip(&self.local) {
            let remote =
                self.settings.remotes.iter().find(|it| it.0.name == name).and_then(|it| it.1.get());
            for (key, value) in remote.unwrap_or(local) {
                attributes.entry(key.clone()).or_insert_with(|| value.clone());
                if name != "env" {
                    schema_url = SYSTEM_SCHEMA_URL;
                }
            }
        }
        (attributes, schema_url)
    }
}

#[async_trait]
impl Edit for Detected {
    async fn start(&self) -> Result<()> {
        let Settings { detectors, remotes, timeout, fail_on_missing_metadata, .. } =
            &*self.settings;
        let chosen =
            remotes.iter().filter(|(remote, _)| detectors.iter().any(|name| name == remote.name));
        let answers = chosen.map(|(remote, found)| {
            found.get_or_try_init(|| remote.detect(*timeout, *fail_on_missing_metadata))
        });
        try_join_all(answers).await.map(drop)
    }

    fn apply(&self, request: &mut Request<'_>) -> ottl::Result<()> {
        request.each(
            ottl::Context::Resource,
            self.all.get_or_init(|| self.merge()),
            |(found, schema_url), item, _| {
                let group = &mut item[Level::ResourceGroup];
                if !schema_url.is_empty() && group.text(resource_group::SCHEMA_URL).is_empty() {
                    group.set_text(resource_group::SCHEMA_URL, schema_url.as_bytes());
                }
                let attributes = item[Level::Resource].attributes_mut();
                for (key, value) in found {
                    if self.settings.overrides || !attributes.contains(key.as_bytes()) {
                        attributes.insert(key.as_bytes(), value.borrowed());
                    }
                }
                Ok(Verdict::Keep)
            },
        )
    }
}
