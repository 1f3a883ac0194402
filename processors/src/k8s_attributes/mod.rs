//! The `k8s_attributes` processor: adds the pod, and what it belongs to, to each resource.

mod cluster;
mod describe;
mod enrich;
mod settings;
#[cfg(test)]
mod tests;
mod watch;

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use deepspan_core::config::Section;
use deepspan_core::data::attributes::Attributes;
use deepspan_core::data::fields::{request, resource, resource_group, scope, scope_group};
use deepspan_core::data::io::IoGroup;
use deepspan_core::data::wire::{self, Put, Wire};
use deepspan_core::data::{Batch, Data, Logs, Metrics, Refusal, Resource, Scope, Signal, Spans};
use deepspan_core::engine::{Context, Next, Now, Processor, ProcessorConfig, ProcessorFactory};
use deepspan_core::telemetry::Counter;
use parking_lot::{Mutex, RwLock};

use self::cluster::Cluster;
use self::describe::Rules;
use self::enrich::Enrichment;
use self::settings::{Settings, SourceKind};
use self::watch::Watcher;

pub const FACTORY: ProcessorFactory = ProcessorFactory {
    name: "k8s_attributes",
    aliases: &["k8sattributes"],
    signals: Signal::ALL,
    read,
};

const NEW_NAMES_GATE: &str = "processor.k8sattributes.EmitV1K8sConventions";
const NO_OLD_NAMES_GATE: &str = "processor.k8sattributes.DontEmitV0K8sConventions";

struct Config {
    settings: Settings,
    shared: Mutex<Weak<Watcher>>,
}

fn read(section: &mut Section<'_>) -> Box<dyn ProcessorConfig> {
    Box::new(Config::read(section))
}

impl Config {
    fn read(section: &mut Section<'_>) -> Self {
        let mut settings = settings::read(section);
        if settings.pod_association.is_empty() {
            settings.pod_association = enrich::default_associations();
        }
        Self { settings, shared: Mutex::default() }
    }

    fn watcher(&self, context: &Context) -> Result<Arc<Watcher>> {
        let mut shared = self.shared.lock();
        if let Some(watcher) = shared.upgrade() {
            return Ok(watcher);
        }
        let gate = |name| context.feature_gates.get(name).copied().unwrap_or(true);
        let (new_names, old_names) = (gate(NEW_NAMES_GATE), !gate(NO_OLD_NAMES_GATE));
        ensure!(new_names || old_names, "{NO_OLD_NAMES_GATE} needs {NEW_NAMES_GATE}");
        let mut settings = self.settings.clone();
        if settings.extract.wants("container.image.tag") {
            settings.extract.metadata.push("container.image.tags".into());
        }
        let watcher = Arc::new(Watcher {
            id: context.id.to_string(),
            rules: Rules { extract: settings.extract.clone(), old_names, new_names },
            cluster: RwLock::new(Cluster::new(settings.pod_association.clone())),
            settings,
            pods: context.metrics.gauge(
                "deepspan_k8s_pods",
                "Pods that are known, including deleted ones in their grace period.",
                &[context.label()],
            ),
            errors: context
                .counter("deepspan_k8s_watch_errors", "Failed requests to the API server."),
            unlisted: Default::default(),
            tasks: Mutex::default(),
        });
        *shared = Arc::downgrade(&watcher);
        Ok(watcher)
    }
}

impl ProcessorConfig for Config {
    fn build(&self, context: &Context, _: Signal) -> Result<Arc<dyn Processor>> {
        let resources = ["no_pod", "found"].map(|outcome| {
            let help = "Resources, by whether their pod was found.";
            context.metrics.counter(
                "deepspan_k8s_resources",
                help,
                &[context.label(), ("outcome", outcome)],
            )
        });
        Ok(Arc::new(K8sAttributes { watcher: self.watcher(context)?, resources }))
    }
}

struct K8sAttributes {
    watcher: Arc<Watcher>,
    resources: [Counter; 2],
}

impl K8sAttributes {
    /// The new `Resource` of a `ResourceSpans` or its like, if it gains anything.
    fn enrich(&self, entry: &[u8], peer: Option<IpAddr>, is_io: bool) -> Option<Vec<u8>> {
        let resource = wire::bytes_field(entry, resource_group::RESOURCE);
        let has = |(key, value): (&str, &str)| {
            Attributes::new(resource, resource::ATTRIBUTES).get(key) == Some(value.into())
        };
        // A server's span comes with its client's, but is not of the client's pod.
        let is_ours = is_io && has(("service.name", "deepspan")) || has(Resource::MAKER);
        let (settings, cluster) = (&self.watcher.settings, self.watcher.cluster.read());
        let enrichment = Enrichment::of(settings, &cluster, resource, peer, is_ours);
        self.resources[usize::from(enrichment.found_pod)].add(usize::from(!settings.passthrough));
        (!enrichment.is_empty()).then(|| {
            let mut enriched = Vec::new();
            enrichment.write(&mut enriched);
            enriched
        })
    }

    /// The request of any signal with its resources enriched, unless nothing changes.
    fn enrich_request(&self, request: &[u8], peer: Option<IpAddr>) -> Option<bytes::Bytes> {
        let (mut out, mut read, mut copied) = (Vec::new(), 0, 0);
        for field in wire::fields(request) {
            let start = read;
            read += field.raw.len();
            let (request::RESOURCES, Wire::Bytes(entry)) = (field.number, field.value) else {
                continue;
            };
            let scope_name = wire::bytes_field(
                wire::bytes_field(
                    wire::bytes_field(entry, resource_group::SCOPES),
                    scope_group::SCOPE,
                ),
                scope::NAME,
            );
            let is_io = scope_name == Scope::HARDWARE.as_bytes();
            let Some(resource) = self.enrich(entry, peer, is_io) else { continue };
            out.reserve(request.len() - copied + resource.len());
            out.extend_from_slice(&request[copied..start]);
            out.put_message(request::RESOURCES, |out| write_entry(entry, &resource, out));
            copied = read;
        }
        (copied > 0).then(|| {
            out.extend_from_slice(&request[copied..]);
            out.into()
        })
    }

    fn enrich_groups(&self, groups: &mut [IoGroup], peer: Option<IpAddr>) {
        // Neighbours share a resource, and must go on sharing one.
        for run in groups.chunk_by_mut(|a, b| Arc::ptr_eq(&a.resource, &b.resource)) {
            let entry = run[0].resource.header();
            let Some(resource) = self.enrich(entry, peer, run[0].parent.is_none()) else {
                continue;
            };
            let mut header = Vec::new();
            write_entry(entry, &resource, &mut header);
            let enriched = Resource::from_header(header);
            run.iter_mut().for_each(|group| group.resource = enriched.clone());
        }
    }

    fn enrich_data(&self, data: &mut Data, peer: Option<IpAddr>) -> Result<(), wire::WireError> {
        match data {
            Data::Traces(traces) => {
                self.enrich_groups(&mut traces.joined, peer);
                if let Some(bytes) = self.enrich_request(traces.spans.bytes(), peer) {
                    traces.spans = Spans::parse(bytes)?;
                }
            }
            Data::Metrics(metrics) => {
                if let Some(bytes) = self.enrich_request(metrics.bytes(), peer) {
                    *metrics = Metrics::parse(bytes)?;
                }
            }
            Data::Logs(logs) => {
                if let Some(bytes) = self.enrich_request(logs.bytes(), peer) {
                    *logs = Logs::parse(bytes)?;
                }
            }
        }
        Ok(())
    }
}

/// Copies the fields of `entry`, with `resource` in place of its own.
fn write_entry(entry: &[u8], resource: &[u8], out: &mut Vec<u8>) {
    out.put_bytes_field(resource_group::RESOURCE, resource);
    wire::fields(entry)
        .filter(|it| it.number != resource_group::RESOURCE)
        .for_each(|it| out.extend_from_slice(it.raw));
}

#[async_trait]
impl Processor for K8sAttributes {
    fn process(&self, mut batch: Batch, _: Now, next: &Next) -> Result<(), Refusal> {
        let remote = batch.sender.peer.as_ref().and_then(|peer| peer.remote);
        self.enrich_data(&mut batch.data, remote.map(|remote| remote.ip().to_canonical()))
            .map_err(|error| Refusal::permanent(format!("with its pod's attributes: {error}")))?;
        next.send(batch)
    }

    fn reads_peer(&self) -> bool {
        let mut sources = self.watcher.settings.pod_association.iter().flat_map(|it| &it.sources);
        sources.any(|source| source.from == SourceKind::Connection)
    }

    async fn start(&self, _: &Next) -> Result<()> {
        self.watcher.start().await
    }

    async fn stop(&self) {
        self.watcher.stop();
    }
}
