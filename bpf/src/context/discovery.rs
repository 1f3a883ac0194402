//! The thread that inspects the processes that do I/O, and keeps the probe's table up to date.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use deepspan_core::host;
use deepspan_core::telemetry::{Counter, Gauge};
use foldhash::HashMap;
use rustix::time::{ClockId, clock_gettime};

use super::locate::{Publisher, locate};
use super::memory::LiveMemory;
use super::{Limit, Problem, libuv, maps};
use crate::ContextMap;
use crate::context_map::Place;
use crate::records::ThreadRecord;

const NS_PER_TICK: u64 = 10_000_000;
const MAX_PROCESSES: usize = 32_768;
const MAX_NOTICES: usize = 8192;
/// A process may publish at any time, most likely soon after it starts. The pause between two
/// inspections doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LAST_PAUSE: Duration = Duration::from_secs(30);
/// Keeps the thread to a tenth of a core, whatever the processes look like.
const REST_PER_WORK: u32 = 9;

/// The self-metrics that [`Discovery`] updates.
pub struct DiscoveryMetrics {
    /// How many processes are known to publish their active spans.
    pub publishers: Gauge,
    /// Processes whose context could not be read, in the order of [`Problem::REASONS`].
    pub problems: [Counter; Problem::REASONS.len()],
    /// Threads that were not looked at because too many were waiting.
    pub skipped: Counter,
}

/// Its thread ends when it is dropped. That is not awaited, as reading the memory of a process can
/// take as long as that process's filesystem does.
pub struct Discovery {
    notices: SyncSender<ProcessId>,
    skipped: Counter,
}

impl Discovery {
    /// Starts the thread, which writes to `table` where each process publishes.
    pub fn start(table: ContextMap, metrics: DiscoveryMetrics) -> io::Result<Self> {
        Self::start_counting(table, metrics, Default::default())
    }

    /// `limits` count the processes whose helper falls short, in the order of [`Limit::ALL`].
    pub fn start_counting(
        table: ContextMap,
        metrics: DiscoveryMetrics,
        limits: [Counter; Limit::ALL.len()],
    ) -> io::Result<Self> {
        let (notices, inbox) = mpsc::sync_channel(MAX_NOTICES);
        let skipped = metrics.skipped.clone();
        let inspector = Inspector {
            table,
            metrics,
            limits,
            processes: HashMap::default(),
            schedule: BTreeSet::new(),
            publishers: 0,
            warned: [false; _],
        };
        std::thread::Builder::new()
            .name("deepspan-ctx".into())
            .spawn(move || inspector.run(&inbox))?;
        Ok(Self { notices, skipped })
    }

    /// Has the process of a thread inspected. Never blocks.
    pub fn notice(&self, thread: &ThreadRecord) {
        let id = ProcessId { pid: thread.pid, start_ticks: thread.start_boot_ns / NS_PER_TICK };
        if thread.is_kernel_thread == 0 && id.pid != 0 && self.notices.try_send(id).is_err() {
            self.skipped.add(1);
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct ProcessId {
    pid: u32,
    start_ticks: u64,
}

impl ProcessId {
    fn is_alive(self) -> bool {
        // /proc gives it in our time namespace, and rounds after adding that.
        static SHIFT_NS: LazyLock<i64> = LazyLock::new(|| host::clock_shift_ns("boottime"));
        let earliest =
            self.start_ticks.wrapping_add_signed(SHIFT_NS.div_euclid(NS_PER_TICK as i64));
        let rounding = u64::from(*SHIFT_NS % NS_PER_TICK as i64 != 0);
        host::process_stat("/proc", self.pid)
            .is_some_and(|stat| stat.starttime.wrapping_sub(earliest) <= rounding)
    }

    fn inspect(self, known: Option<Publisher>) -> Result<Option<Publisher>, Problem> {
        let thread = host::living_thread(self.pid);
        let memory = LiveMemory::new(thread);
        if known.is_some_and(|known| known.is_current(&memory)) {
            return Ok(known);
        }
        let mappings = match File::open(format!("/proc/{thread}/maps")) {
            Ok(file) => maps::parse(BufReader::new(file)),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Err(Problem::Denied);
            }
            Err(_) => return Ok(None),
        };
        locate(&memory, &mappings)
            .map_err(|problem| if memory.denied.get() { Problem::Denied } else { problem })
    }
}

struct Process {
    publisher: Option<Publisher>,
    uprobes: Vec<OwnedFd>,
    problem: Option<Problem>,
    inspected: Option<Instant>,
    due: Instant,
    pause: Duration,
}

struct Inspector {
    table: ContextMap,
    metrics: DiscoveryMetrics,
    limits: [Counter; Limit::ALL.len()],
    processes: HashMap<ProcessId, Process>,
    schedule: BTreeSet<(Instant, ProcessId)>,
    publishers: i64,
    warned: [bool; Problem::REASONS.len()],
}

impl Inspector {
    fn run(mut self, inbox: &Receiver<ProcessId>) {
        let mut rest_until = Instant::now();
        loop {
            let due = self.schedule.first().map(|&(due, _)| due.max(rest_until));
            let wait = due.map_or(LAST_PAUSE, |due| due.saturating_duration_since(Instant::now()));
            match inbox.recv_timeout(wait) {
                Ok(id) => self.admit(id),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if let Some(&(due, id)) = self.schedule.first()
                && due.max(rest_until) <= Instant::now()
            {
                let began = cpu_time();
                self.schedule.pop_first();
                self.visit(id);
                rest_until = Instant::now() + cpu_time().saturating_sub(began) * REST_PER_WORK;
            }
        }
    }

    /// A new thread may mean a new program or a new library, so its process is due again.
    fn admit(&mut self, id: ProcessId) {
        if self.processes.len() >= MAX_PROCESSES && !self.processes.contains_key(&id) {
            return self.metrics.skipped.add(1);
        }
        let now = Instant::now();
        let fresh = Process {
            publisher: None,
            uprobes: Vec::new(),
            problem: None,
            inspected: None,
            due: now,
            pause: FIRST_PAUSE,
        };
        let process = self.processes.entry(id).or_insert(fresh);
        self.schedule.remove(&(process.due, id));
        // An old process that keeps starting threads is not read more often for it.
        let gap = if process.publisher.is_some() { FIRST_PAUSE } else { process.pause / 8 };
        process.due = process.due.min(process.inspected.map_or(now, |last| last + gap).max(now));
        self.schedule.insert((process.due, id));
    }

    fn visit(&mut self, id: ProcessId) {
        let Some(mut process) = self.processes.remove(&id) else { return };
        let outcome = if id.is_alive() { id.inspect(process.publisher) } else { Ok(None) };
        // Asked again, in case the pid went to another process meanwhile.
        if !id.is_alive() {
            let _ = self.record(id, &mut process, None);
            return;
        }
        let recorded = self.record(id, &mut process, outcome.unwrap_or(None));
        let problem = outcome.err().or(recorded.err());
        if let Some(problem) = problem.filter(|_| problem != process.problem) {
            self.report(id, problem);
        }
        let now = Instant::now();
        (process.problem, process.inspected, process.due) =
            (problem, Some(now), now + process.pause);
        process.pause = LAST_PAUSE.min(process.pause * 2);
        self.schedule.insert((process.due, id));
        self.processes.insert(id, process);
    }

    fn record(
        &mut self,
        id: ProcessId,
        process: &mut Process,
        found: Option<Publisher>,
    ) -> Result<(), Problem> {
        let place = |publisher: Option<Publisher>| publisher?.place;
        if found != process.publisher {
            let unfollowed = self.follow_pool(id, process, place(found));
            found
                .and_then(|it| it.limit)
                .or(unfollowed)
                .inspect(|limit| self.report_limit(id, *limit));
        }
        if place(found) != place(process.publisher) {
            match place(found) {
                Some(place) => {
                    self.table
                        .set_place(id.pid, id.start_ticks, place)
                        .map_err(|_| Problem::TableFull)?;
                    tracing::debug!("process {} publishes its spans at {place:?}", id.pid);
                }
                None => self.table.remove(id.pid, id.start_ticks),
            }
            self.publishers +=
                i64::from(place(found).is_some()) - i64::from(place(process.publisher).is_some());
            self.metrics.publishers.set(self.publishers);
            // After an exec, the new program may be about to publish.
            process.pause = FIRST_PAUSE;
        }
        process.publisher = found;
        Ok(())
    }

    /// Returns why its thread pool is not followed, if it has one and it is not.
    fn follow_pool(
        &self,
        id: ProcessId,
        process: &mut Process,
        place: Option<Place>,
    ) -> Option<Limit> {
        process.uprobes.clear();
        let Some(Place::Threads { has_pool: true, .. }) = place else { return None };
        let attached = libuv::attach(id.pid, self.table.pool_programs.as_ref()?);
        attached.map(|uprobes| process.uprobes = uprobes).err()
    }

    fn report_limit(&self, id: ProcessId, limit: Limit) {
        let counter = &self.limits[limit as usize];
        if counter.get() == 0 {
            tracing::warn!("in process {}, {}; {}", id.pid, limit.cause(), limit.remedy());
        }
        counter.add(1);
    }

    fn report(&mut self, id: ProcessId, problem: Problem) {
        self.metrics.problems[problem as usize].add(1);
        let message = format!("cannot read the active spans of process {}: {problem}", id.pid);
        if std::mem::replace(&mut self.warned[problem as usize], true) {
            tracing::debug!("{message}");
        } else {
            tracing::warn!("{message} (further cases are logged at debug level)");
        }
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
