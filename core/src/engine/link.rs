//! The way out of a receiver or a processor, which a reload can lead somewhere else.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::{ComponentId, Consumer, Context, Needs, Next, Reservation};
use crate::data::wait::Waits;
use crate::data::{Batch, Data, Refusal};
use crate::telemetry::Counter;

/// A way into some stages and queues.
#[derive(Clone)]
pub(super) struct Wire {
    pub next: Next,
    /// Their addresses, which tell whether two wires lead to the same ones.
    pub ends: Vec<usize>,
    /// As it will be once every link on the way has been led to its new place.
    pub follows_waits: bool,
    /// The same ways one by one, where they are the entrances of pipelines.
    pub pipelines: Vec<(ComponentId, Next)>,
}

impl Wire {
    fn send(&self, pipeline: Option<&ComponentId>, batch: Batch) -> Result<(), Refusal> {
        let Some(pipeline) = pipeline else { return self.next.send(batch) };
        match self.pipelines.iter().find(|(id, _)| id == pipeline) {
            Some((_, next)) => next.send(batch),
            // It carries another signal.
            None => {
                batch.ack.succeed();
                Ok(())
            }
        }
    }
}

enum Parked {
    Batch(Batch, Option<ComponentId>, Reservation),
    Waits(Waits),
}

struct Route {
    wire: Wire,
    is_paused: bool,
}

pub(super) struct Link {
    /// Held for reading while data passes, so that once it is paused none is on its way.
    route: RwLock<Route>,
    planned: Mutex<Option<Wire>>,
    parked: Mutex<Vec<Parked>>,
    items: Counter,
    context: Context,
}

impl Link {
    pub fn new(context: &Context, wire: Wire, items: Counter) -> Arc<Self> {
        Arc::new(Self {
            route: RwLock::new(Route { wire, is_paused: false }),
            planned: Mutex::default(),
            parked: Mutex::default(),
            items,
            context: context.clone(),
        })
    }

    pub fn next(self: &Arc<Self>) -> Next {
        Next::changing(self.clone())
    }

    /// Says where [`resume`](Self::resume) will lead it.
    pub fn plan(&self, wire: Wire) {
        *self.planned.lock() = Some(wire);
    }

    /// Keeps what arrives from now on, unless the plan changes nothing.
    pub fn pause(&self) {
        let mut route = self.route.write();
        route.is_paused |=
            self.planned.lock().as_ref().is_some_and(|it| it.ends != route.wire.ends);
    }

    pub fn holds_io(&self) -> bool {
        self.parked.lock().iter().any(|parked| {
            matches!(parked, Parked::Batch(Batch { data: Data::Traces(traces), .. }, ..) if traces.has_io())
        })
    }

    /// Takes the planned way, and sends what it has kept ahead of anything new.
    pub fn resume(&self) {
        let Some(wire) = self.planned.lock().take() else { return };
        let mut route = self.route.write();
        *route = Route { wire, is_paused: false };
        for parked in std::mem::take(&mut *self.parked.lock()) {
            match parked {
                Parked::Batch(batch, pipeline, _memory) => {
                    // The stage that refuses a promised batch counts the loss.
                    let _ = route.wire.send(pipeline.as_ref(), Batch { promised: true, ..batch });
                }
                Parked::Waits(waits) => route.wire.next.offer_waits(&waits),
            }
        }
    }

    /// For a link whose new way never started. Counts what it has kept as lost.
    pub fn abandon(&self) {
        for parked in self.parked.lock().drain(..) {
            if let Parked::Batch(Batch { data, .. }, ..) = parked {
                self.context.dropped(data.signal(), "shutdown").add(data.items());
            }
        }
    }

    fn pass(&self, pipeline: Option<&ComponentId>, batch: Batch) -> Result<(), Refusal> {
        self.items.add(batch.data.items());
        let route = self.route.read();
        if route.is_paused { self.park(pipeline, batch) } else { route.wire.send(pipeline, batch) }
    }

    fn park(&self, pipeline: Option<&ComponentId>, batch: Batch) -> Result<(), Refusal> {
        let budget = &self.context.budget;
        let bytes = match &batch.data {
            Data::Traces(traces) => traces.spans.memory_bytes() + size_of_val(&traces.rows[..]),
            Data::Metrics(metrics) => metrics.bytes().len(),
            Data::Logs(logs) => logs.bytes().len(),
        };
        if !batch.promised {
            budget.check(bytes)?;
        }
        self.parked.lock().push(Parked::Batch(batch, pipeline.cloned(), budget.reserve(bytes)));
        Ok(())
    }
}

impl Consumer for Link {
    fn consume(&self, batch: Batch) -> Result<(), Refusal> {
        self.pass(None, batch)
    }

    fn consume_for(&self, pipeline: &ComponentId, batch: Batch) -> Result<(), Refusal> {
        self.pass(Some(pipeline), batch)
    }

    fn ready(&self) -> Result<(), Refusal> {
        let route = self.route.read();
        if route.is_paused { self.context.budget.check(0) } else { route.wire.next.ready() }
    }

    fn needs(&self) -> Needs {
        self.route.read().wire.next.needs()
    }

    fn follows_waits(&self) -> bool {
        self.route.read().wire.follows_waits
    }

    fn unclaimed_below(&self, pid: u32) -> Duration {
        self.route.read().wire.next.unclaimed_below(pid)
    }

    fn offer_waits(&self, waits: &Waits) {
        let route = self.route.read();
        if route.is_paused {
            self.parked.lock().push(Parked::Waits(waits.clone()));
        } else {
            route.wire.next.offer_waits(waits);
        }
    }
}
