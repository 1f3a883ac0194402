//! Choosing the pod of one resource, and the attributes that it gains.

use std::net::IpAddr;

use deepspan_core::data::Value;
use deepspan_core::data::attributes::{self, Attributes, split_key_value};
use deepspan_core::data::fields::{array_value, resource};
use deepspan_core::data::wire::{self, Put, Wire};

use super::cluster::{Cluster, Key, Values};
use super::describe::{ARRAYS, Container, Pod};
use super::settings::{Association, Extract, Kind, Settings, Source, SourceKind};

const POD_IP: &str = "k8s.pod.ip";
const CONTAINER_ID: &str = "container.id";

/// Without `pod_association`, the first of these that holds an address.
pub(super) fn default_associations() -> Vec<Association> {
    let association = |name: &str| {
        let from =
            if name.is_empty() { SourceKind::Connection } else { SourceKind::ResourceAttribute };
        Association { sources: vec![Source { from, name: name.into() }] }
    };
    [POD_IP, "ip", "", "host.name"].map(association).into()
}

pub(super) struct Enrichment<'a> {
    settings: &'a Settings,
    extract: &'a Extract,
    cluster: &'a Cluster,
    /// An encoded `Resource`.
    resource: &'a [u8],
    added: Vec<(&'a str, String)>,
    pub found_pod: bool,
}

impl<'a> Enrichment<'a> {
    /// A resource that deepspan made is not its sender's, so only its container counts.
    pub fn of(
        settings: &'a Settings,
        cluster: &'a Cluster,
        resource: &'a [u8],
        peer: Option<IpAddr>,
        is_made_by_deepspan: bool,
    ) -> Self {
        let extract = &settings.extract;
        let mut this =
            Self { settings, extract, cluster, resource, added: Vec::new(), found_pod: false };
        let key = match is_made_by_deepspan {
            true => this.stated(CONTAINER_ID).map(|id| Key::Container(id.into())),
            false => this.identify(peer),
        };
        if !settings.passthrough {
            let pod = key.and_then(|key| cluster.find(&key));
            this.found_pod = pod.is_some();
            pod.into_iter().for_each(|pod| this.add_pod(pod));
            this.add_namespace_and_node(pod);
        }
        this
    }

    fn attribute(&self, key: &str) -> Option<Value<'a>> {
        Attributes::new(self.resource, resource::ATTRIBUTES).get(key)
    }

    fn stated(&self, key: &str) -> Option<&'a str> {
        self.attribute(key)?.as_str().filter(|value| !value.is_empty())
    }

    /// By the first association whose sources are all present, whether or not a pod matches it.
    fn identify(&mut self, peer: Option<IpAddr>) -> Option<Key> {
        let value = |source: &Source| match source.from {
            SourceKind::Connection => peer.map(|peer| peer.to_string()),
            SourceKind::ResourceAttribute => {
                let value = self.stated(&source.name)?;
                (source.name != "host.name" || value.parse::<IpAddr>().is_ok())
                    .then(|| value.into())
            }
        };
        let mut associations = self.settings.pod_association.iter().enumerate();
        let (index, sources, values) =
            associations.find_map(|(index, Association { sources })| {
                Some((index, sources, sources.iter().map(value).collect::<Option<Values>>()?))
            })?;
        if (self.settings.passthrough || self.extract.wants(POD_IP))
            && let Some(at) = sources.iter().position(|it| it.from == SourceKind::Connection)
        {
            self.add(POD_IP, &values[at]);
        }
        Some(Key::Association(index, values))
    }

    /// What the sender stated stands, unless it is empty. So does what was added first.
    fn add(&mut self, key: &'a str, value: &str) {
        let is_free =
            self.attribute(key).is_none_or(|it| matches!(it, Value::Empty | Value::Str(b"")));
        if is_free && self.added.iter().all(|(added, _)| *added != key) {
            self.added.push((key, value.into()));
        }
    }

    fn add_all(&mut self, attributes: &'a [(String, String)]) {
        attributes.iter().for_each(|(key, value)| self.add(key, value));
    }

    fn add_fact(&mut self, key: &'a str, value: &str) {
        if self.extract.wants(key) {
            self.add(key, value);
        }
    }

    fn add_pod(&mut self, pod: &'a Pod) {
        self.add_all(&pod.attributes);
        for (kind, uid) in &pod.owners {
            let Some(workload) = self.cluster.other(*kind, uid) else { continue };
            self.add_all(&workload.attributes);
            let Some((kind, name, uid)) = &workload.owner else { continue };
            let keys = match kind {
                Kind::CronJob => ["k8s.cronjob.name", "k8s.cronjob.uid"],
                _ => ["k8s.deployment.name", "k8s.deployment.uid"],
            };
            self.add_fact(keys[0], name);
            self.add_fact(keys[1], uid);
            self.cluster
                .other(*kind, uid)
                .into_iter()
                .for_each(|maker| self.add_all(&maker.attributes));
        }
        // The guess from the replica set's name gives way to what the API says.
        let guesses = self.extract.deployment_name_from_replicaset;
        let facts = pod.facts.iter().filter(|(key, _)| guesses || key != "k8s.deployment.name");
        facts.for_each(|(key, value)| self.add_fact(key, value));

        let Some(container) = self.container(pod) else { return };
        container.facts.iter().for_each(|(key, value)| self.add_fact(key, value));
        let run = self
            .attribute("k8s.container.restart_count")
            .and_then(|it| it.to_string().parse().ok());
        let runs_ago = container.restarts.saturating_sub(run.unwrap_or(container.restarts));
        if let Some(id) = usize::try_from(runs_ago).ok().and_then(|ago| container.ids.get(ago)) {
            self.add_fact(CONTAINER_ID, id);
        }
    }

    fn container(&self, pod: &'a Pod) -> Option<&'a Container> {
        let mut containers = pod.containers.iter();
        match (self.stated("k8s.container.name"), self.stated(CONTAINER_ID)) {
            (Some(name), _) => containers.find(|it| it.name == name),
            (_, Some(id)) => containers.find(|it| it.ids.iter().any(|known| known == id)),
            _ => {
                let mut main = containers.filter(|it| !it.is_init);
                main.next().filter(|_| main.next().is_none())
            }
        }
    }

    fn add_namespace_and_node(&mut self, pod: Option<&'a Pod>) {
        let cluster = self.cluster;
        if let Some(name) =
            pod.map(|pod| pod.namespace.as_str()).or(self.stated("k8s.namespace.name"))
        {
            self.add_fact("service.namespace", name);
            cluster
                .other(Kind::Namespace, name)
                .into_iter()
                .for_each(|it| self.add_all(&it.attributes));
        }
        let name = pod.map(|pod| pod.node.as_str()).or(self.stated("k8s.node.name"));
        if let Some(node) = name.and_then(|name| cluster.other(Kind::Node, name)) {
            self.add_all(&node.attributes);
            self.add_fact("k8s.node.uid", &node.uid);
        }
        if let Some(system) = pod.and(cluster.other(Kind::Namespace, "kube-system")) {
            self.add_fact("k8s.cluster.uid", &system.uid);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty()
    }

    /// Writes the fields of the `Resource` with its new attributes.
    pub fn write(&self, out: &mut Vec<u8>) {
        for field in wire::fields(self.resource) {
            let is_replaced = matches!((field.number, field.value), (resource::ATTRIBUTES, Wire::Bytes(pair))
                if self.added.iter().any(|(key, _)| key.as_bytes() == split_key_value(pair).0));
            if !is_replaced {
                out.extend_from_slice(field.raw);
            }
        }
        for (key, value) in &self.added {
            if ARRAYS.contains(key) {
                let mut array = Vec::new();
                array.put_message(array_value::VALUES, |element| {
                    Value::from(value.as_str()).encode(element)
                });
                attributes::put(out, resource::ATTRIBUTES, key, Value::Array(&array));
            } else {
                attributes::put(out, resource::ATTRIBUTES, key, value.as_str());
            }
        }
    }
}
