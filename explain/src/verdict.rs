//! Where one slow I/O's time went, judged from its own attributes.

use deepspan_core::data::io::keys;
use deepspan_core::data::{Attributes, Value};
use serde::Serialize;

use crate::io::{Io, number};
use crate::trace::clip;
use crate::units::{self, counted, duration, percent};

/// The share of an I/O's time that one phase needs before it is blamed.
const DOMINANT: f64 = 0.6;
/// Less traffic than both of these cannot keep a drive busy: such neighbours are fellow victims.
const BUSY_BYTES: u64 = 1 << 20;
const BUSY_REQUESTS: u64 = 256;
/// The least length and share of a stall. One large request can keep a healthy drive from completing
/// anything for less than the first, and the backlog of a long stall takes its own time to clear.
const STALLS: [(u64, f64); 2] = [(50_000_000, DOMINANT), (200_000_000, 0.2)];
/// Up to this depth a hardware queue counts as idle.
const IDLE_DEPTH: u64 = 4;

/// How a verdict begins where the span that made the call is not at hand.
pub(crate) const UNNAMED_CALLER: &str = "A call";

/// Short pauses and congestion notifications are how a healthy lossless network works.
const PAUSED_SHARE: f64 = 0.25;

/// Counters that mean a lost packet, and what they count.
const FABRIC_LOSS: &[(&str, &str)] = &[
    ("fabric.tcp.retransmits", "TCP retransmit"),
    ("fabric.tcp.out_of_order", "out-of-order TCP packet"),
    ("fabric.rdma.retransmits", "RDMA retransmit"),
    ("fabric.rdma.out_of_sequence", "out-of-sequence RDMA packet"),
    ("fabric.discards", "discarded packet"),
];
const FABRIC_CONGESTION: &[(&str, &str)] =
    &[("fabric.pause.frames", "pause frame"), ("fabric.cnp.packets", "congestion notification")];

/// What a slow I/O is put down to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// It waited in this host before the driver got it, or its writer was throttled.
    HostQueueing,
    /// Other I/O was filling the device, perhaps that of the same process.
    Neighbour,
    /// It was a cache flush or part of a journal commit.
    FlushOrJournal,
    /// The drive stalled, hung, or was slow with little else to do.
    Device,
    /// The network to a remote drive lost or held back packets meanwhile.
    Fabric,
    /// The evidence does not single out a cause.
    Unknown,
}

impl Cause {
    /// In the order of the variants, so that `cause as usize` indexes it.
    pub const ALL: [Self; 6] = [
        Self::HostQueueing,
        Self::Neighbour,
        Self::FlushOrJournal,
        Self::Device,
        Self::Fabric,
        Self::Unknown,
    ];

    /// A few words for a heading, such as `a busy neighbour`.
    pub fn title(self) -> &'static str {
        match self {
            Self::HostQueueing => "host queueing",
            Self::Neighbour => "a busy neighbour",
            Self::FlushOrJournal => "flush or journal",
            Self::Device => "the device itself",
            Self::Fabric => "the fabric",
            Self::Unknown => "cannot tell",
        }
    }
}

/// The process that did most of the other I/O.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Neighbour {
    /// The kernel's name for it.
    pub comm: String,
    /// Zero if it was not recorded.
    pub pid: u64,
    /// How many requests it had on the device during the wait.
    pub requests: u64,
    /// The size of those requests together.
    pub bytes: u64,
}

/// Why one I/O was slow, with the evidence.
#[derive(Debug, Clone, Serialize)]
pub struct Verdict {
    /// The class of the explanation.
    pub cause: Cause,
    /// The explanation, in a sentence or two.
    pub summary: String,
    /// Sentences that say what was measured.
    pub evidence: Vec<String>,
    /// None unless the cause is a neighbour, and one process made at least half of the traffic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub neighbour: Option<Neighbour>,
}

impl Verdict {
    /// Judges `io` by the `attributes` of its span.
    pub fn on(io: &Io<'_>, attributes: Attributes<'_>) -> Self {
        Facts::read(io, attributes).verdict()
    }
}

/// What else was on the device while the I/O waited.
struct Traffic {
    requests: u64,
    bytes: u64,
    /// Those on the same hardware queue.
    queue_requests: Option<u64>,
    busiest: Option<Neighbour>,
    /// The longest time in which none of them completed.
    stalled_ns: u64,
    /// There may have been more.
    partial: bool,
}

impl Traffic {
    fn read(attributes: &Attributes<'_>) -> Option<Self> {
        let count = |key| attributes.get(key).and_then(number);
        let requests = count(keys::NEIGHBOUR_REQUESTS)?;
        let first = |key| first_element(attributes.get(key)?);
        let first_count = |key| first(key)?.parse().ok();
        let busiest = first(keys::NEIGHBOUR_PROCESS_COMM).map(|comm| Neighbour {
            comm: clip(&comm),
            pid: first_count(keys::NEIGHBOUR_PROCESS_PID).unwrap_or(0),
            requests: first_count(keys::NEIGHBOUR_PROCESS_REQUESTS).unwrap_or(0),
            bytes: first_count(keys::NEIGHBOUR_PROCESS_BYTES).unwrap_or(0),
        });
        Some(Self {
            requests,
            bytes: count(keys::NEIGHBOUR_BYTES).unwrap_or(0),
            queue_requests: count(keys::NEIGHBOUR_QUEUE_REQUESTS),
            busiest,
            stalled_ns: count(keys::NEIGHBOURS_STALLED_NS).unwrap_or(0),
            partial: attributes
                .get(keys::NEIGHBOURS_PARTIAL)
                .is_some_and(|flag| flag.to_string() == "true"),
        })
    }

    /// Enough to delay a request, and far more than that request itself asked for.
    fn is_heavy(&self, own_size: u64) -> bool {
        self.bytes >= BUSY_BYTES.max(own_size.saturating_mul(4)) || self.requests >= BUSY_REQUESTS
    }

    fn dominant(&self) -> Option<&Neighbour> {
        let half = |part: u64, whole: u64| whole > 0 && part >= whole.div_ceil(2);
        let busiest = self.busiest.as_ref();
        busiest.filter(|top| half(top.bytes, self.bytes) || half(top.requests, self.requests))
    }
}

/// Parquet keeps an array as JSON text.
fn first_element(array: Value<'_>) -> Option<String> {
    let Some(json) = array.as_str() else {
        return array.elements().next().map(|first| first.to_string());
    };
    match serde_json::from_str::<Vec<serde_json::Value>>(json).ok()?.into_iter().next()? {
        serde_json::Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

/// Why a verdict is what it is. Words are made from it only for the few that are shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Reason {
    FabricTrouble,
    Crowded,
    CrowdedByItself,
    Commit,
    Queued,
    Throttled,
    SlowWhileIdle,
    Stalled,
    Hung,
    Remote,
    DeepQueue,
    NoDominantPhase,
}

impl Reason {
    pub fn cause(self) -> Cause {
        match self {
            Self::FabricTrouble => Cause::Fabric,
            Self::Crowded | Self::CrowdedByItself => Cause::Neighbour,
            Self::Commit => Cause::FlushOrJournal,
            Self::Queued | Self::Throttled => Cause::HostQueueing,
            Self::SlowWhileIdle | Self::Stalled | Self::Hung => Cause::Device,
            Self::Remote | Self::DeepQueue | Self::NoDominantPhase => Cause::Unknown,
        }
    }
}

pub(crate) struct Facts<'a> {
    io: &'a Io<'a>,
    attributes: Attributes<'a>,
    traffic: Option<Traffic>,
    /// The counters that were read, moved or not.
    loss: Vec<(&'static str, u64)>,
    congestion: Vec<(&'static str, u64)>,
    paused_ns: u64,
}

impl<'a> Facts<'a> {
    pub fn read(io: &'a Io<'a>, attributes: Attributes<'a>) -> Self {
        let counter = |key| io.is_remote().then(|| number(attributes.get(key)?)).flatten();
        let read = |counters: &[(&'static str, &'static str)]| {
            counters.iter().filter_map(|&(key, noun)| Some((noun, counter(key)?))).collect()
        };
        Self {
            io,
            traffic: Traffic::read(&attributes),
            loss: read(FABRIC_LOSS),
            congestion: read(FABRIC_CONGESTION),
            paused_ns: counter("fabric.pause.duration_ns").unwrap_or(0),
            attributes,
        }
    }

    pub fn reason(&self) -> Reason {
        let io = self.io;
        let dominates = |ns: Option<u64>| {
            ns.is_some_and(|ns| ns > 0 && ns as f64 >= DOMINANT * io.total_ns as f64)
        };
        let is_commit = io.origin == "journal" || io.operation == "flush";
        // Whoever is stuck in a device that completes nothing is a fellow victim, however much it asked for.
        let heavy = self
            .traffic
            .as_ref()
            .filter(|traffic| traffic.is_heavy(io.size) && !self.stood_still());
        let is_own = |top: &Neighbour| Some(top.pid) == io.pid;
        // A commit's own blocks are not its neighbours.
        let is_stranger = |top: &Neighbour| {
            !is_own(top)
                && !["jbd2/", "kworker/", "xfs"].iter().any(|name| top.comm.starts_with(name))
        };
        let crowded =
            heavy.is_some_and(|traffic| !is_commit || traffic.dominant().is_some_and(is_stranger));
        let idle =
            self.saw_whole_device() || io.queue_depth.is_some_and(|depth| depth <= IDLE_DEPTH);

        let fabric_trouble = self.loss.iter().any(|(_, count)| *count > 0)
            || self.paused_ns as f64 >= PAUSED_SHARE * io.total_ns as f64;

        if io.is_throttle() {
            Reason::Throttled
        } else if io.is_unfinished {
            Reason::Hung
        } else if dominates(io.device_ns) && fabric_trouble {
            Reason::FabricTrouble
        } else if crowded && heavy.and_then(Traffic::dominant).is_some_and(is_own) {
            Reason::CrowdedByItself
        } else if crowded {
            Reason::Crowded
        } else if is_commit {
            Reason::Commit
        } else if dominates(io.queue_ns) {
            Reason::Queued
        } else if !dominates(io.device_ns) {
            Reason::NoDominantPhase
        } else if io.is_remote() {
            Reason::Remote
        } else if self.stood_still() && self.traffic.as_ref().is_some_and(|it| it.requests > 0) {
            Reason::Stalled
        } else if idle {
            Reason::SlowWhileIdle
        } else {
            Reason::DeepQueue
        }
    }

    /// Whether the device completed nothing for much of the time.
    fn stood_still(&self) -> bool {
        let stalled_ns = self.traffic.as_ref().map_or(0, |traffic| traffic.stalled_ns);
        let share = stalled_ns as f64 / self.io.total_ns as f64;
        self.saw_whole_device()
            && STALLS
                .iter()
                .any(|(least_ns, least_share)| stalled_ns >= *least_ns && share >= *least_share)
    }

    fn saw_whole_device(&self) -> bool {
        self.traffic.as_ref().is_some_and(|traffic| !traffic.partial)
    }

    /// The process to name, if the verdict is a busy neighbour.
    pub fn culprit(&self) -> Option<&Neighbour> {
        self.traffic.as_ref()?.dominant().filter(|_| self.reason().cause() == Cause::Neighbour)
    }

    pub fn verdict(&self) -> Verdict {
        let reason = self.reason();
        let evidence = [
            self.phases(),
            self.whereabouts(),
            self.fabric_counters(),
            self.neighbours(),
            self.sharing(),
            self.inference(),
        ];
        Verdict {
            cause: reason.cause(),
            summary: self.call().unwrap_or_default() + &self.summary(reason),
            evidence: evidence.into_iter().flatten().collect(),
            neighbour: self.culprit().cloned(),
        }
    }

    /// The way from a call to this I/O, as the start of a summary.
    fn call(&self) -> Option<String> {
        let io = self.io;
        let host = io.server_host.map(|host| format!(" on {}", clip(host))).unwrap_or_default();
        let (waited, server) = (duration(io.total_ns), clip(io.server?));
        let what = if io.is_throttle() {
            "writes were held back".into()
        } else {
            clip(&io.kind()) + " stalled"
        };
        Some(format!(
            "{UNNAMED_CALLER} waited {waited} for {server}{host}, whose {what} on {}. ",
            clip(io.device)
        ))
    }

    fn summary(&self, reason: Reason) -> String {
        let (io, device) = (self.io, clip(self.io.device));
        match reason {
            Reason::FabricTrouble => {
                format!("The network to {device} was losing or holding back packets at the time.")
            }
            Reason::Crowded | Reason::CrowdedByItself => {
                let other_queue =
                    self.traffic.as_ref().is_some_and(|t| t.queue_requests == Some(0));
                let place = if other_queue { device } else { clip(&io.place()) };
                match self.culprit() {
                    Some(top) if reason == Reason::CrowdedByItself => format!(
                        "Other I/O of the same process, {} (pid {}), was filling {place}.",
                        top.comm, top.pid
                    ),
                    Some(top) => format!("{} (pid {}) was filling {place}.", top.comm, top.pid),
                    None => format!("Several processes together were filling {place}."),
                }
            }
            Reason::Commit if io.origin == "journal" => {
                format!("A sync waited for the filesystem's journal to commit on {device}.")
            }
            Reason::Commit => format!("A sync waited for {device} to flush its write cache."),
            Reason::Queued => format!(
                "Requests waited in this host before they reached {device}: look at its I/O \
                 scheduler, cgroup limits and nr_requests."
            ),
            Reason::Throttled => format!(
                "The kernel paused a writer, because pages were dirtied faster than {device} could \
                 write them back."
            ),
            Reason::SlowWhileIdle if self.saw_whole_device() => {
                format!("{device} itself was slow, with little else to do.")
            }
            Reason::SlowWhileIdle => {
                format!("{device} itself was slow, unless its other queues were busy.")
            }
            Reason::Stalled => format!(
                "{device} stalled: it completed nothing, for anyone, for much of that time."
            ),
            Reason::Hung => format!("A request was still in {device} when it was reported."),
            Reason::Remote => format!(
                "The time passed outside this host, and nothing seen here tells the network from \
                 the target behind {device}."
            ),
            Reason::DeepQueue => format!(
                "The time passed in {device}, but nothing shows whether it was slow or just busy."
            ),
            Reason::NoDominantPhase => {
                format!("Neither the host's queue nor {device} accounts for most of the time.")
            }
        }
    }

    fn phases(&self) -> Option<String> {
        let io = self.io;
        let took = format!("One {} took {}", clip(&io.describe()), duration(io.total_ns));
        Some(match (io.queue_ns, io.device_ns) {
            _ if io.is_throttle() => took + ".",
            (Some(queue), Some(device)) => format!(
                "{took}: {} queued in the host and {} ({}) in the device.",
                duration(queue),
                duration(device),
                percent(device, io.total_ns)
            ),
            _ => format!("{took}, and its queue and device times were not recorded."),
        })
    }

    /// When it happened, to whom and to what.
    fn whereabouts(&self) -> Option<String> {
        let named = |key| self.attributes.get(key).map(|name| clip(&name.to_string()));
        let process = named(keys::COMM).zip(self.io.pid);
        let parts = [
            process.map(|(name, pid)| format!("for {name} (pid {pid})")),
            named(keys::FILE_PATH).map(|path| format!("in the file {path}")),
            named(keys::MOUNT_POINT).map(|path| format!("on the filesystem at {path}")),
            named(keys::VOLUME).map(|name| format!("through the volume {name}")),
        ];
        let began = format!("It began at {}", units::time(self.io.start_ns));
        let text = parts.into_iter().flatten().fold(began, |text, part| format!("{text}, {part}"));
        (self.io.start_ns > 0).then(|| text + ".")
    }

    fn fabric_counters(&self) -> Option<String> {
        let moved = self.loss.iter().chain(&self.congestion).filter(|(_, count)| *count > 0);
        let paused = (self.paused_ns > 0).then(|| format!("{} of pause", duration(self.paused_ns)));
        let moved: Vec<_> =
            moved.map(|(noun, count)| counted(*count, noun)).chain(paused).collect();
        self.io.is_remote().then(|| match (moved.is_empty(), self.loss.is_empty()) {
            (false, _) => format!(
                "Its path counted {} meanwhile. Counters are not per request, so this shows \
                 coincidence, not proof.",
                moved.join(", ")
            ),
            (true, false) => "This host counted no loss or pause on its path meanwhile.".into(),
            (true, true) => "No network counters were recorded for it.".into(),
        })
    }

    fn neighbours(&self) -> Option<String> {
        let Some(traffic) = &self.traffic else {
            return self.io.queue_depth.map(|depth| {
                format!(
                    "Its hardware queue had a depth of {depth}; its neighbours were not recorded."
                )
            });
        };
        if traffic.requests == 0 && !traffic.partial {
            return Some("No other request was on the device meanwhile.".into());
        }
        let (requests, bytes) =
            (counted(traffic.requests, "other request"), units::bytes(traffic.bytes));
        let at_least = if traffic.partial { "at least " } else { "" };
        let mut text = format!("The device had {at_least}{requests} ({bytes}) meanwhile");
        if let Some(on_queue) = traffic.queue_requests {
            text += &format!(", {} on the same queue", units::count(on_queue));
        }
        if let Some(top) = traffic.busiest.as_ref().filter(|_| !self.stood_still()) {
            let (requests, bytes) = (units::count(top.requests), units::bytes(top.bytes));
            text += &format!("; {} (pid {}) made {requests} ({bytes})", top.comm, top.pid);
        }
        Some(text + ".")
    }

    fn inference(&self) -> Option<String> {
        let words =
            "The waiter was woken by a thread that had just waited for it, so the tie is inferred.";
        self.io.is_inferred.then(|| words.into())
    }

    fn sharing(&self) -> Option<String> {
        self.io.shared.then(|| "Several spans waited for this one request.".into())
    }
}
