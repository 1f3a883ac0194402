//! What the network did while a remote I/O waited.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use deepspan_core::data::attributes::put_on_span;
use deepspan_core::engine::Now;

use super::Counter;
use super::port::{Port, SYSFS_CLASSES, names_in, read_trimmed, stack};
use super::tcp::{Connections, interface_towards};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
const RESCAN_INTERVAL: Duration = Duration::from_secs(1);
/// A burst of slow I/O causes no more samples than one in this time.
const MIN_SAMPLE_GAP_NS: u64 = 5_000_000;
const MAX_SAMPLES: usize = 4096;

/// By the name of the span attribute.
type Totals = BTreeMap<&'static str, u64>;

/// Samples the counters on the path of each NVMe over TCP or RDMA controller. Without such a
/// controller it only looks for one, once a second.
pub struct Watch {
    paths: Arc<Mutex<BTreeMap<String, NetworkPath>>>,
    /// Dropping this ends the thread.
    _stop: mpsc::Sender<()>,
}

impl Watch {
    /// Takes a first sample and starts a thread, which ends when the result is dropped.
    pub fn start() -> Self {
        let (stop, stopped) = mpsc::channel();
        let watch = Self { paths: Arc::default(), _stop: stop };
        let paths = watch.paths.clone();
        let mut rescanned = None;
        let mut step = move || {
            let (now, mut paths) = (Now::read(), lock(&paths));
            let is_due = |at| Duration::from_nanos(now.monotonic_ns - at) >= RESCAN_INTERVAL;
            if rescanned.is_none_or(is_due) {
                rescan(&mut paths);
                rescanned = Some(now.monotonic_ns);
            }
            paths.values_mut().for_each(NetworkPath::sample);
            if paths.is_empty() { RESCAN_INTERVAL } else { SAMPLE_INTERVAL }
        };
        let mut pause = step();
        let thread = std::thread::Builder::new().name("fabric-watch".into()).spawn(move || {
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                pause = step();
            }
        });
        if let Err(error) = thread {
            tracing::warn!(%error, "remote I/O will go without network counters");
            lock(&watch.paths).clear();
        }
        watch
    }

    /// Appends `fabric.*` attributes for an I/O of `controller` that has just completed.
    pub fn annotate(&self, controller: &str, submit_ns: u64, complete_ns: u64, span: &mut Vec<u8>) {
        let mut paths = lock(&self.paths);
        let Some(path) = paths.get_mut(controller) else { return };
        let is_stale = path.sampled.wall_ns < complete_ns;
        if is_stale && Now::read().monotonic_ns - path.sampled.monotonic_ns >= MIN_SAMPLE_GAP_NS {
            path.sample();
        }
        if let Some(interface) = &path.interface {
            put_on_span(span, "fabric.interface", interface.as_str());
        }
        path.history.growth_since(submit_ns).for_each(|(key, count)| put_on_span(span, key, count));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn rescan(paths: &mut BTreeMap<String, NetworkPath>) {
    let controllers = Path::new(SYSFS_CLASSES).join("nvme");
    let mut earlier = std::mem::take(paths);
    for name in names_in(&controllers) {
        let read = |file| read_trimmed(&controllers.join(&name).join(file)).unwrap_or_default();
        let Some(target) = Target::parse(&read("transport"), &read("address")) else { continue };
        let known = earlier.remove(&name).filter(|path| path.target == target);
        let mut path = known.unwrap_or_else(|| NetworkPath::new(target));
        path.discover();
        paths.insert(name, path);
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Target {
    pub is_tcp: bool,
    pub address: SocketAddr,
    pub interface: Option<String>,
}

impl Target {
    /// From a controller's `transport` and `address` files.
    pub fn parse(transport: &str, address: &str) -> Option<Self> {
        let field = |key: &str| {
            address.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
        };
        let ip = field("traddr")?.split('%').next()?.parse().ok()?;
        matches!(transport, "tcp" | "rdma").then_some(Self {
            is_tcp: transport == "tcp",
            address: SocketAddr::new(ip, field("trsvcid").unwrap_or("4420").parse().ok()?),
            interface: field("host_iface").map(Into::into),
        })
    }
}

struct NetworkPath {
    target: Target,
    interface: Option<String>,
    /// Of the interface and those beneath it, the ones with counters that are known.
    ports: Vec<Port>,
    connections: Option<Connections>,
    sampled: Now,
    history: History,
}

impl NetworkPath {
    fn new(target: Target) -> Self {
        let (sampled, history) = (Now::read(), History::default());
        Self { target, interface: None, ports: Vec::new(), connections: None, sampled, history }
    }

    fn discover(&mut self) {
        let Target { is_tcp, address, interface } = &self.target;
        let interface = interface.clone().or_else(|| interface_towards(address.ip()));
        if interface != self.interface {
            let names = interface.iter().flat_map(|name| stack(Path::new(SYSFS_CLASSES), name));
            self.ports = names.filter_map(|name| Port::open_if_useful(&name)).collect();
            (self.interface, self.history) = (interface, History::default());
        }
        match &mut self.connections {
            // On an error the known connections are kept.
            Some(connections) => drop(connections.discover()),
            None if *is_tcp => self.connections = Connections::to(*address).ok(),
            None => {}
        }
    }

    fn sample(&mut self) {
        self.sampled = Now::read();
        let mut totals = Totals::new();
        // A sum that lacked one port would look like a reset, and then like a burst.
        let readings: Option<Vec<_>> = self.ports.iter_mut().map(Port::read).collect();
        for (series, value) in readings.into_iter().flatten().flat_map(|reading| reading.values) {
            use Counter::*;
            let (key, value) = match series.counter {
                CongestionNotifications | RdmaRetransmits | RdmaOutOfSequence
                    if self.target.is_tcp =>
                {
                    continue;
                }
                PauseMicroseconds => ("fabric.pause.duration_ns", value.saturating_mul(1000)),
                counter => (counter.name(), value),
            };
            let total = totals.entry(key).or_default();
            *total = total.saturating_add(value);
        }
        if let Some(loss) = self.connections.as_mut().and_then(Connections::read) {
            totals.insert("fabric.tcp.retransmits", loss.retransmits);
            totals.insert("fabric.tcp.out_of_order", loss.out_of_order);
        }
        self.history.record(self.sampled.wall_ns, totals);
    }
}

/// Samples by wall time. One that repeats the last is not stored.
#[derive(Default)]
pub(super) struct History(VecDeque<(u64, Totals)>);

impl History {
    pub fn record(&mut self, wall_ns: u64, totals: Totals) {
        if self.0.back().is_none_or(|(_, last)| *last != totals) {
            self.0.push_back((wall_ns, totals));
        }
        if self.0.len() > MAX_SAMPLES {
            self.0.pop_front();
        }
    }

    /// From the last sample at or before `wall_ns`, or the oldest, to the newest. A counter that
    /// was reset, or is not in both, is left out.
    pub fn growth_since(&self, wall_ns: u64) -> impl Iterator<Item = (&'static str, u64)> {
        let before = self.0.iter().rev().find(|(at, _)| *at <= wall_ns).or(self.0.front());
        before.zip(self.0.back()).into_iter().flat_map(|((_, before), (_, after))| {
            after
                .iter()
                .filter_map(|(key, value)| Some((*key, value.checked_sub(*before.get(key)?)?)))
        })
    }
}
