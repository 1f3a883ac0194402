//! Building a blueprint's components and wiring them together.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use foldhash::{HashMap, HashSet};

use super::blueprint::Components;
use super::export::Outlet;
use super::fanout::fan_out;
use super::link::{Link, Wire};
use super::pipelines::{Members, Pipeline};
use super::recipe::{self, Name, Recipe};
use super::stage::Stage;
use super::{
    Blueprint, Capabilities, ComponentId, Context, Environment, Exporter, Extension, Kind, Outputs,
    Processor, ProfileRelay, Receiver,
};
use crate::config::{KeyPath, Problems};
use crate::data::Signal;
use crate::telemetry::Counter;

/// Tells apart the instances of one component.
#[derive(Clone, PartialEq)]
pub(super) enum Place {
    Alone,
    /// Of an exporter's queue.
    Signal(Signal),
    /// Of a processor.
    Pipeline(ComponentId),
    /// Of a processor that cannot stay, because its pipeline's order has changed.
    Displaced,
    /// Of a connector.
    Between(Signal, Signal),
    /// Of a receiver: each signal that it sends and whether a join follows, and its exporters of profiles.
    Feeding(Vec<(Signal, bool)>, Vec<ComponentId>),
}

pub(super) struct Part<T> {
    pub name: Name,
    pub place: Place,
    pub instance: T,
    pub is_started: bool,
}

pub(super) struct Source {
    pub receiver: Box<dyn Receiver>,
    pub links: Vec<Arc<Link>>,
}

/// Components that are built and connected, each list in the order in which it starts.
#[derive(Default)]
pub(super) struct Graph {
    pub extensions: Vec<Part<Arc<dyn Extension>>>,
    pub exporters: Vec<Part<Arc<dyn Exporter>>>,
    pub queues: Vec<Part<Outlet>>,
    /// Each stage comes after all that it feeds.
    pub stages: Vec<Part<Arc<Stage>>>,
    pub receivers: Vec<Part<Source>>,
    recipes: HashMap<Name, Recipe>,
}

impl Graph {
    /// Takes from `old` the running parts that have not changed, and plans their links.
    pub fn build(
        blueprint: &Blueprint,
        environment: &Environment,
        old: &mut Self,
    ) -> (Self, Problems) {
        let unchanged = recipe::unchanged(&old.recipes, blueprint);
        let changed = old.recipes.keys().filter(|name| !unchanged.contains(*name));
        changed.for_each(|name| environment.withdraw(name));
        let mut builder = Builder {
            blueprint,
            environment,
            old,
            unchanged,
            graph: Self::default(),
            problems: Problems::default(),
            entrances: BTreeMap::new(),
            connectors: BTreeMap::new(),
        };
        builder.add_extensions();
        builder.add_exporters();
        blueprint
            .profiles
            .iter()
            .for_each(|(id, members)| builder.add_beside_profiles(id, members));
        for pipeline in blueprint.downstream_first().unwrap_or_default() {
            builder.add_pipeline(pipeline);
        }
        builder.add_receivers();
        (builder.graph, builder.problems)
    }

    /// If processors have swapped places, held data would skip one of them or pass it twice.
    fn displace_if_reordered(&mut self, pipeline: &Pipeline) {
        let (place, ids) = (Place::Pipeline(pipeline.id.clone()), &pipeline.members.processors);
        let stages = self.stages.iter().rev().filter(|stage| stage.place == place);
        if !stages.filter_map(|stage| ids.iter().position(|id| *id == stage.name.1)).is_sorted() {
            let stages = self.stages.iter_mut().filter(|stage| stage.place == place);
            stages.for_each(|stage| stage.place = Place::Displaced);
        }
    }

    pub fn stage_links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.stages.iter().map(|stage| &stage.instance.link)
    }

    pub fn receiver_links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.receivers.iter().flat_map(|source| &source.instance.links)
    }
}

/// A component that fails to build is reported and left out, so that the rest are still checked.
struct Builder<'a> {
    blueprint: &'a Blueprint,
    environment: &'a Environment,
    old: &'a mut Graph,
    unchanged: HashSet<Name>,
    graph: Graph,
    problems: Problems,
    /// The first stage of each pipeline.
    entrances: BTreeMap<&'a ComponentId, Wire>,
    connectors: BTreeMap<(&'a ComponentId, Signal), Wire>,
}

fn settings<'a, C: ?Sized, S>(components: &'a Components<C, S>, id: &ComponentId) -> Result<&'a C> {
    let component = components.get(id).and_then(Option::as_ref);
    component.map(|component| &*component.settings).ok_or_else(|| anyhow!("is not defined"))
}

impl<'a> Builder<'a> {
    /// Adds to `list` the old graph's instance if that can stay, or else a new one.
    fn add<T>(
        &mut self,
        list: fn(&mut Graph) -> &mut Vec<Part<T>>,
        name: Name,
        place: Place,
        build: impl FnOnce(Context) -> Result<T>,
    ) -> Option<&Part<T>> {
        let can_stay = self.unchanged.contains(&name);
        let written = self.blueprint.written.get(&name)?;
        let recipe = self.graph.recipes.entry(name.clone()).or_insert_with(|| {
            self.old
                .recipes
                .remove(&name)
                .filter(|_| can_stay)
                .unwrap_or_else(|| Recipe::new(written))
        });
        let stays =
            |old: &Part<T>| can_stay && old.is_started && old.name == name && old.place == place;
        let part = match list(self.old).iter().position(stays) {
            Some(position) => list(self.old).remove(position),
            None => {
                let mut context = self.environment.context(name.0, name.1.clone());
                context.uses = recipe.uses.clone();
                if let Place::Pipeline(id) = &place {
                    context.pipeline = Some(id.clone());
                }
                let path = KeyPath::default().join(name.0.section()).join(&name.1);
                let report = |error: anyhow::Error| match error.downcast_ref::<io::Error>() {
                    Some(cause)
                        if self.environment.runs_elsewhere
                            && cause.kind() == io::ErrorKind::NotFound =>
                    {
                        self.problems
                            .warn(path, format_args!("{error:#}; it is needed at start-up"));
                    }
                    _ => self.problems.error(path, error),
                };
                let instance = build(context).map_err(report).ok()?;
                Part { name, place, instance, is_started: false }
            }
        };
        Some(list(&mut self.graph).push_mut(part))
    }

    /// An extension may need another, so those that fail are tried again while others succeed.
    fn add_extensions(&mut self) {
        let (blueprint, environment) = (self.blueprint, self.environment);
        let mut pending: Vec<_> = blueprint.active_extensions.iter().collect();
        loop {
            let before = pending.len();
            self.problems = Problems::default();
            pending.retain(|&id| {
                let build = |context: Context| {
                    let extension = settings(&blueprint.extensions, id)?.build(&context)?;
                    let mut capabilities = Capabilities::default();
                    extension.clone().offer(&mut capabilities);
                    environment.add_extension(id.clone(), capabilities);
                    Ok(extension)
                };
                let name = (Kind::Extension, id.clone());
                self.graph.extensions.iter().all(|built| built.name != name)
                    && self.add(|graph| &mut graph.extensions, name, Place::Alone, build).is_none()
            });
            if pending.len() == before {
                return;
            }
        }
    }

    fn add_exporters(&mut self) {
        let blueprint = self.blueprint;
        let relays =
            |id: &ComponentId| blueprint.profiles.iter().any(|it| it.1.exporters.contains(id));
        let is_used = |id: &ComponentId, signal: Signal| {
            let mut pipelines = blueprint.pipelines.iter();
            pipelines.any(|pipeline| {
                pipeline.signal == signal && pipeline.members.exporters.contains(id)
            })
        };
        for id in blueprint
            .exporters
            .keys()
            .filter(|id| relays(id) || Signal::ALL.iter().any(|signal| is_used(id, *signal)))
        {
            let build = |context: Context| settings(&blueprint.exporters, id)?.build(&context);
            self.add(
                |graph| &mut graph.exporters,
                (Kind::Exporter, id.clone()),
                Place::Alone,
                build,
            );
        }
        for &signal in Signal::ALL {
            let used = self.graph.exporters.iter().filter(|part| is_used(&part.name.1, signal));
            let used: Vec<_> =
                used.map(|part| (part.name.clone(), part.instance.clone())).collect();
            let rivals = used.iter().filter(|(_, exporter)| !exporter.is_incidental()).count();
            let mut processors = blueprint.pipelines.iter().flat_map(|it| &it.members.processors);
            let has_chosen_sizes = processors.any(|id| id.type_name() == "batch");
            for (name, exporter) in used {
                let build = |context: Context| {
                    let settings = settings(&blueprint.exporters, &context.id)?;
                    settings.check_signal(signal)?;
                    Outlet::new(context, signal, exporter, settings.delivery())
                };
                self.add(|graph| &mut graph.queues, name, Place::Signal(signal), build)
                    .inspect(|queue| queue.instance.set_rivals(rivals))
                    .inspect(|queue| queue.instance.allow_gathering(!has_chosen_sizes));
            }
        }
    }

    fn add_pipeline(&mut self, pipeline: &'a Pipeline) {
        let (blueprint, signal) = (self.blueprint, pipeline.signal);
        let outputs = pipeline.members.exporters.iter().map(|id| {
            let mut queues = self.graph.queues.iter();
            match queues.find(|it| it.name.1 == *id && it.place == Place::Signal(signal)) {
                Some(queue) => queue.instance.entrance(),
                None => self.connector(id, signal),
            }
        });
        let mut wire = fan_out(outputs.collect());
        self.old.displace_if_reordered(pipeline);
        for id in pipeline.members.processors.iter().rev() {
            let build =
                |context: &Context| settings(&blueprint.processors, id)?.build(context, signal);
            let (name, place) =
                ((Kind::Processor, id.clone()), Place::Pipeline(pipeline.id.clone()));
            wire = self.add_stage(name, place, signal, &wire, build).unwrap_or(wire);
        }
        wire.pipelines = vec![(pipeline.id.clone(), wire.next.clone())];
        self.entrances.insert(&pipeline.id, wire);
    }

    /// Such processors get no data. They run for what they do to the whole process.
    fn add_beside_profiles(&mut self, pipeline: &ComponentId, members: &Members) {
        let (blueprint, nowhere) = (self.blueprint, fan_out(Vec::new()));
        for id in &members.processors {
            let build = |context: &Context| {
                settings(&blueprint.processors, id)?.build(context, Signal::Logs)
            };
            self.add_stage(
                (Kind::Processor, id.clone()),
                Place::Pipeline(pipeline.clone()),
                Signal::Logs,
                &nowhere,
                build,
            );
        }
    }

    /// The instances of a connector that take `from`: one for each signal that it feeds.
    fn connector(&mut self, id: &'a ComponentId, from: Signal) -> Wire {
        if let Some(built) = self.connectors.get(&(id, from)) {
            return built.clone();
        }
        let blueprint = self.blueprint;
        let mut instances = Vec::new();
        for &to in Signal::ALL {
            let Some(wire) = self.entrance(blueprint.fed_by(id, from), to) else {
                continue;
            };
            let build =
                |context: &Context| settings(&blueprint.connectors, id)?.build(context, from, to);
            let name = (Kind::Connector, id.clone());
            instances.extend(self.add_stage(name, Place::Between(from, to), from, &wire, build));
        }
        self.connectors.entry((id, from)).or_insert(fan_out(instances)).clone()
    }

    /// Returns the way into it.
    fn add_stage(
        &mut self,
        name: Name,
        place: Place,
        signal: Signal,
        onward: &Wire,
        build: impl FnOnce(&Context) -> Result<Arc<dyn Processor>>,
    ) -> Option<Wire> {
        let build = |context: Context| {
            let processor = build(&context)?;
            Ok(Stage::new(context, signal, processor, onward.clone()))
        };
        let stage = &self.add(|graph| &mut graph.stages, name, place, build)?.instance;
        stage.link.plan(onward.clone());
        Some(stage.entrance(onward))
    }

    /// A way into those of `pipelines` that carry `signal`, if there are any.
    fn entrance(
        &self,
        pipelines: impl Iterator<Item = &'a Pipeline>,
        signal: Signal,
    ) -> Option<Wire> {
        let pipelines = pipelines.filter(|pipeline| pipeline.signal == signal);
        let entrances: Vec<_> =
            pipelines.filter_map(|pipeline| self.entrances.get(&pipeline.id).cloned()).collect();
        (!entrances.is_empty()).then(|| fan_out(entrances))
    }

    fn relay(&self, exporters: &[ComponentId]) -> ProfileRelay {
        let relay_to = |id: &ComponentId| {
            // The Collector needs this gate for profiles, so it is not reported as having no effect.
            self.environment.feature_gates.get("service.profilesSupport");
            let built = self.graph.exporters.iter().find(|it| it.name.1 == *id)?;
            Some((
                built.instance.clone(),
                settings(&self.blueprint.exporters, id).ok()?.delivery().timeout,
            ))
        };
        ProfileRelay(exporters.iter().filter_map(relay_to).collect())
    }

    fn add_receivers(&mut self) {
        let blueprint = self.blueprint;
        for id in blueprint.receivers.keys() {
            let pipelines = blueprint
                .pipelines
                .iter()
                .filter(|pipeline| pipeline.members.receivers.contains(id));
            let output =
                |&signal: &Signal| Some((signal, self.entrance(pipelines.clone(), signal)?));
            let wires: Vec<_> = Signal::ALL.iter().filter_map(output).collect();
            let relayed = blueprint.profile_exporters(id);
            if wires.is_empty() && relayed.is_empty() {
                continue;
            }
            let relay = self.relay(&relayed);
            let build = |context: Context| {
                context.uses.lock().extend(relayed.iter().map(|id| (Kind::Exporter, id.clone())));
                let link =
                    |(_, wire): &(_, Wire)| Link::new(&context, wire.clone(), Counter::default());
                let links: Vec<_> = wires.iter().map(link).collect();
                let outputs =
                    wires.iter().map(|(signal, _)| *signal).zip(links.iter().map(Link::next));
                let mut outputs: Outputs = outputs.collect();
                outputs.1 = relay;
                let receiver = settings(&blueprint.receivers, id)?.build(&context, outputs)?;
                Ok(Source { receiver, links })
            };
            let place = Place::Feeding(
                wires.iter().map(|it| (it.0, it.1.follows_waits)).collect(),
                relayed.clone(),
            );
            let name = (Kind::Receiver, id.clone());
            if let Some(source) = self.add(|graph| &mut graph.receivers, name, place, build) {
                source
                    .instance
                    .links
                    .iter()
                    .zip(wires)
                    .for_each(|(link, (_, wire))| link.plan(wire));
            }
        }
    }
}
