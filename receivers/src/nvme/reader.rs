//! The thread that empties the probe's rings into the pipelines.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use deepspan_bpf::context::Discovery;
use deepspan_bpf::disks::Selection;
use deepspan_bpf::{Event, Probe};
use deepspan_core::data::io::IoRow;
use deepspan_core::data::{Batch, Signal, Traces};
use deepspan_core::engine::Intake;
use deepspan_core::telemetry::Counter;

use super::Setup;
use super::hung::HUNG_NS;
use super::losses::ProbeCounters;
use super::metrics::MetricsWriter;
use super::neighbours::Neighbours;
use super::places::Files;
use super::rows::RowBuilder;
use super::unclaimed::Unclaimed;
use super::waits::WaitReader;

/// The join waits for the watermark that each round sends.
const ROUND: Duration = Duration::from_millis(50);
const SCAN_EVERY: Duration = Duration::from_secs(1);
const COUNT_EVERY: Duration = Duration::from_secs(1);
const REVIEW_EVERY: Duration = Duration::from_secs(10);
/// Small enough to stay in cache on its way through the join.
const BATCH_ROWS: usize = 2048;

struct Outlet {
    intake: Option<Intake>,
    shed: Counter,
}

impl Outlet {
    /// The kernel cannot be asked to retry, so without room ordinary rows make way for outliers.
    fn send(&self, mut rows: Vec<IoRow>, rows_complete_until_ns: Option<u64>) {
        let Some(intake) = &self.intake else { return };
        if !rows.is_empty() && intake.ready().is_err() {
            let before = rows.len();
            rows.retain(IoRow::is_notable);
            self.shed.add(before - rows.len());
        }
        let traces = Traces { rows, rows_complete_until_ns, ..Traces::default() };
        // A stage that refuses a promised batch counts the loss.
        let _ = intake.push(Batch { promised: true, ..Batch::new(traces) });
    }
}

pub(super) struct Reader {
    probe: Probe,
    builder: RowBuilder,
    files: Files,
    outlet: Outlet,
    counters: ProbeCounters,
    neighbours: Neighbours,
    waits: Option<WaitReader>,
    metrics: Option<MetricsWriter>,
    collection_interval: Duration,
    discovery: Discovery,
    unclaimed: Unclaimed,
    always_reported_from: Duration,
    left_in_kernel: Counter,
}

impl Reader {
    pub fn new(probe: Probe, selection: Selection, discovery: Discovery, setup: &Setup) -> Self {
        let shed = setup.context.dropped(Signal::Traces, "pipeline_full");
        let wait_threshold_ns = setup.wait_threshold().map(|it| it.as_nanos() as u64);
        let builder = RowBuilder::new(
            &setup.config,
            wait_threshold_ns,
            selection,
            probe.operations().clone(),
        );
        let unexplained = setup.context.counter(
            "deepspan_nvme_neighbours_skipped",
            "Slow requests that went without their neighbours, because too many were slow.",
        );
        let partial = probe.is_sidecar() || setup.config.min_latency.ns() > 0;
        let now_ns = builder.clock.wall_now();
        Self {
            neighbours: Neighbours::new(partial, unexplained),
            waits: wait_threshold_ns
                .map(|threshold_ns| WaitReader::new(threshold_ns, &setup.context)),
            metrics: setup.metrics.clone().map(|intake| MetricsWriter::new(intake, now_ns)),
            collection_interval: setup.config.collection_interval.0,
            builder,
            probe,
            files: Files::default(),
            outlet: Outlet { intake: setup.traces.clone(), shed },
            counters: ProbeCounters::new(&setup.context),
            discovery,
            unclaimed: Unclaimed::default(),
            always_reported_from: setup.always_reported_from(),
            left_in_kernel: setup.context.counter(
                "deepspan_nvme_unclaimed_requests",
                "Fast requests that stayed in the kernel, because no trace could claim them.",
            ),
        }
    }

    pub fn run(mut self, stopping: &AtomicBool) {
        let [mut scanned, mut counted, mut reviewed, mut collected] = [Instant::now(); 4];
        while !stopping.load(Ordering::Relaxed) {
            if scanned.elapsed() >= SCAN_EVERY {
                self.builder.hung.begin_scan();
                self.probe.report_hung(self.builder.clock.kernel_now().saturating_sub(HUNG_NS));
                scanned = Instant::now();
            }
            let complete = self.round(false);
            self.review_busy_threads();
            if self.builder.threads.age() {
                self.probe.reintroduce_threads();
            }
            if self.builder.disks.changed || reviewed.elapsed() >= REVIEW_EVERY {
                self.builder.disks.review(&self.probe, self.builder.clock.wall_now());
                self.builder.volumes.forget();
                self.probe.catch_up();
                reviewed = Instant::now();
            }
            if counted.elapsed() >= COUNT_EVERY {
                self.count_losses();
                self.probe.catch_up();
                counted = Instant::now();
            }
            if collected.elapsed() >= self.collection_interval {
                self.collect_metrics();
                collected = Instant::now();
            }
            self.probe.wait(if complete { ROUND } else { Duration::from_millis(1) });
        }
        self.probe.detach();
        // A program that was running at that moment finishes its record.
        let deadline = Instant::now() + Duration::from_secs(1);
        while !self.round(true) && Instant::now() < deadline {
            std::thread::yield_now();
        }
        self.count_losses();
        self.collect_metrics();
    }

    fn review_busy_threads(&mut self) {
        let Self { probe, builder, outlet, unclaimed, always_reported_from, .. } = self;
        self.left_in_kernel.add(std::mem::take(&mut builder.tallied));
        let now_ns = builder.clock.kernel_now();
        builder
            .threads
            .busy
            .drain(..)
            .for_each(|(thread, pid)| unclaimed.charge(thread, pid, now_ns));
        let below = |pid| {
            let unused = outlet.intake.as_ref().map(|intake| intake.unclaimed_below(pid));
            unused.unwrap_or_default().min(*always_reported_from)
        };
        unclaimed.review(now_ns, below, |thread, below| {
            builder.tallies.watch(now_ns);
            probe.leave_in_kernel(thread, below)
        });
    }

    fn count_losses(&mut self) {
        self.counters.update(&self.probe);
        self.waits.iter_mut().for_each(|waits| waits.count_losses(&self.probe));
    }

    fn collect_metrics(&mut self) {
        if let Some(metrics) = &mut self.metrics {
            metrics.collect(&self.probe, &self.builder);
        }
    }

    /// Returns false if the rings still hold records from before it began.
    fn round(&mut self, last: bool) -> bool {
        let Self { probe, builder, files, outlet, neighbours, waits, discovery, .. } = self;
        builder.clock.refresh();
        let kernel_began_ns = builder.clock.kernel_now();
        let began_ns = builder.clock.wall(kernel_began_ns);
        let has_all_waits = waits.as_mut().is_none_or(|waits| waits.drain(probe));
        let take = |event: Event<'_>| {
            if let Event::Thread(thread) = event {
                discovery.notice(thread);
            }
            builder.take(event, files);
            if builder.rows.len() >= BATCH_ROWS {
                let mut rows = std::mem::replace(&mut builder.rows, Vec::with_capacity(BATCH_ROWS));
                neighbours.hold(&mut rows);
                outlet.send(rows, None);
            }
        };
        let complete = has_all_waits & probe.drain_with_files(take, |file| files.meet(file));
        if complete {
            let unsent = builder.tallies.fetch(kernel_began_ns, || probe.unsent_tallies());
            unsent.iter().for_each(|tally| builder.take_tally(tally));
        }
        let mut rows = std::mem::take(&mut builder.rows);
        builder.journal.expire(if last { u64::MAX } else { began_ns }, &mut rows);
        neighbours.hold(&mut rows);
        let mut until_ns =
            neighbours.release(began_ns, last, &builder.disks, &builder.threads, &mut rows);
        if let (Some(waits), Some(intake), true) = (waits, &outlet.intake, complete) {
            let (found, held_from_ns) = waits.resolve(kernel_began_ns, last, builder, neighbours);
            if !found.waits.is_empty() || !found.reports.is_empty() {
                intake.offer_waits(&found);
            }
            until_ns = until_ns.min(held_from_ns);
        }
        outlet.send(rows, complete.then_some(until_ns));
        complete
    }
}
