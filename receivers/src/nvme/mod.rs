//! The `nvme` receiver: one row for each block request, from the BPF probe.

mod clock;
mod contexts;
mod disks;
mod hung;
mod journal;
mod losses;
mod metrics;
mod neighbours;
mod outliers;
mod places;
mod reader;
mod restart;
mod rows;
mod tallies;
mod threads;
mod unclaimed;
mod waits;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use deepspan_bpf::disks::Selection;
use deepspan_bpf::{Probe, ProbeOptions};
use deepspan_core::config::{GoDuration, Section};
use deepspan_core::data::{Batch, Signal, Traces};
use deepspan_core::engine::{Context, Intake, Outputs, Receiver, ReceiverConfig, ReceiverFactory};
use serde::Deserialize;

use reader::Reader;

pub const FACTORY: ReceiverFactory = ReceiverFactory {
    name: "nvme",
    aliases: &[],
    signals: &[Signal::Traces, Signal::Metrics],
    read,
};

#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
struct Config {
    devices: Vec<String>,
    /// False lets the other receivers run when the probe cannot.
    required: bool,
    /// Faster requests that succeed are left in the kernel.
    min_latency: GoDuration,
    /// False sends the join every request, also of busy processes that have sent no spans.
    skip_unclaimed: bool,
    /// Nothing faster is an outlier.
    outlier_floor: GoDuration,
    buffer_size_mib: Option<u32>,
    collection_interval: GoDuration,
    #[serde(skip)]
    waits: WaitsConfig,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
struct WaitsConfig {
    enabled: bool,
    /// Shorter waits are not followed.
    threshold: GoDuration,
}

impl Default for WaitsConfig {
    fn default() -> Self {
        Self { enabled: true, threshold: GoDuration::from_millis(10) }
    }
}

impl WaitsConfig {
    fn read(section: &mut Section<'_>) -> Self {
        let config: Self = section.read();
        let fits =
            (Duration::from_millis(1)..=Duration::from_secs(60)).contains(&config.threshold.0);
        section.check(fits, "threshold", "must be from 1ms to 1m");
        config
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            devices: vec!["nvme*".into()],
            required: true,
            min_latency: GoDuration(Duration::ZERO),
            skip_unclaimed: true,
            outlier_floor: GoDuration(Duration::from_millis(1)),
            buffer_size_mib: None,
            collection_interval: GoDuration(Duration::from_secs(10)),
            waits: WaitsConfig::default(),
        }
    }
}

fn read(section: &mut Section<'_>) -> Box<dyn ReceiverConfig> {
    let waits = section.nested("waits", WaitsConfig::read).unwrap_or_default();
    let config = Config { waits, ..section.read() };
    section.check(!config.devices.is_empty(), "devices", "must name at least one device");
    for (index, pattern) in config.devices.iter().enumerate() {
        let key = format!("devices::{index}");
        section.check(!pattern.is_empty(), &key, "must not be empty");
        if let Err(error) = Selection::new(&[pattern]) {
            section.error(&key, error);
        }
    }
    let size_fits = config.buffer_size_mib.is_none_or(|size| (1..=4096).contains(&size));
    section.check(size_fits, "buffer_size_mib", "must be from 1 to 4096");
    let interval_fits = config.collection_interval.0 >= Duration::from_millis(100);
    section.check(interval_fits, "collection_interval", "must be at least 100ms");
    Box::new(config)
}

impl ReceiverConfig for Config {
    fn build(&self, context: &Context, outputs: Outputs) -> Result<Box<dyn Receiver>> {
        Ok(Box::new(NvmeReceiver {
            setup: Setup {
                config: self.clone(),
                traces: outputs.intake(context, Signal::Traces, "ebpf"),
                metrics: outputs.intake(context, Signal::Metrics, "ebpf"),
                context: context.clone(),
            },
            loaded: None,
            running: None,
            stopping: Arc::default(),
        }))
    }
}

#[derive(Clone)]
struct Setup {
    config: Config,
    context: Context,
    traces: Option<Intake>,
    metrics: Option<Intake>,
}

impl Setup {
    fn is_up(&self) -> deepspan_core::telemetry::Gauge {
        let help = "1 if the BPF probe is loaded.";
        self.context.metrics.gauge("deepspan_nvme_probe_up", help, &[self.context.label()])
    }

    /// None if waits are not followed, which is of no use without a join.
    fn wait_threshold(&self) -> Option<Duration> {
        let Config { waits, min_latency, .. } = &self.config;
        let is_wanted = waits.enabled && self.traces.as_ref().is_some_and(Intake::follows_waits);
        // A faster request has no row to show.
        is_wanted.then_some(waits.threshold.0.max(min_latency.0))
    }

    /// A request that takes this long is always reported, as it may be an outlier or be waited for.
    fn always_reported_from(&self) -> Duration {
        let Config { skip_unclaimed, min_latency, outlier_floor, .. } = &self.config;
        // `min_latency` thins out all threads, and by its own rule.
        if !skip_unclaimed || min_latency.ns() > 0 {
            return Duration::ZERO;
        }
        let slow = Duration::from_nanos(neighbours::ALWAYS_SLOW_NS);
        outlier_floor.0.min(slow).min(self.wait_threshold().unwrap_or(slow))
    }

    fn load(&self) -> Result<Reader> {
        let mut selection = Selection::new(&self.config.devices)?;
        selection.refresh();
        let options = ProbeOptions {
            prefixes: selection.prefixes(),
            rows: self.traces.is_some(),
            histograms: self.metrics.is_some(),
            threshold: self.config.min_latency.0,
            buffer_bytes: self.config.buffer_size_mib.map(|size| (size as usize) << 20),
        };
        let probe = Probe::load_following(&options, self.wait_threshold().unwrap_or_default())?;
        let id = &self.context.id;
        for hook in probe.missing_hooks().filter(|_| self.wait_threshold().is_some()) {
            tracing::warn!("{id}: on this kernel {}; `deepspan doctor` says why", hook.loss());
        }
        match selection.disks().collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => tracing::warn!(
                "{id}: no disk matches `devices` ({}) yet; `deepspan doctor` lists the disks here",
                self.config.devices.join(", ")
            ),
            disks => tracing::info!("{id}: tracing {disks}"),
        }
        let discovery = contexts::discover(&probe, &self.context)?;
        Ok(Reader::new(probe, selection, discovery, self))
    }
}

struct NvmeReceiver {
    setup: Setup,
    loaded: Option<Reader>,
    running: Option<JoinHandle<()>>,
    stopping: Arc<AtomicBool>,
}

#[async_trait]
impl Receiver for NvmeReceiver {
    async fn prepare(&mut self) -> Result<()> {
        let setup = self.setup.clone();
        let loaded = tokio::task::spawn_blocking(move || setup.load()).await?;
        let Setup { context, config, .. } = &self.setup;
        self.setup.is_up().set(loaded.is_ok().into());
        match loaded {
            Ok(reader) => self.loaded = Some(reader),
            Err(error) if config.required => {
                anyhow::bail!(
                    "cannot trace block I/O: {error:#} (or set `required: false` to run without it)"
                )
            }
            Err(error) => tracing::warn!("{}: running without block I/O: {error:#}", context.id),
        }
        Ok(())
    }

    /// A join holds spans for their I/O only once it has had a watermark.
    fn announce(&mut self) {
        let has_probe = self.loaded.is_some() || self.running.is_some();
        if let Some(intake) = self.setup.traces.as_ref().filter(|_| has_probe) {
            let watermark = Traces { rows_complete_until_ns: Some(0), ..Traces::default() };
            let _ = intake.push(Batch { promised: true, ..Batch::new(watermark) });
        }
    }

    async fn start(&mut self) -> Result<()> {
        let Some(reader) = self.loaded.take() else { return Ok(()) };
        let (stopping, runtime) = (self.stopping.clone(), tokio::runtime::Handle::current());
        let setup = self.setup.clone();
        let thread = std::thread::Builder::new().name("deepspan-nvme".into()).spawn(move || {
            // Processors run on this thread, and may spawn tasks.
            let _runtime = runtime.enter();
            let run = |reader: Reader| reader.run(&stopping);
            let report = |fault: Option<&str>| {
                setup.is_up().set(fault.is_none().into());
                setup.context.report_fault(fault);
            };
            restart::keep_running(reader, run, || setup.load(), report, &stopping);
        });
        self.running = Some(thread.context("cannot start the thread that reads the probe")?);
        Ok(())
    }

    async fn stop(&mut self) {
        self.loaded = None;
        self.stopping.store(true, Ordering::Relaxed);
        if let Some(thread) = self.running.take() {
            let _ = tokio::task::spawn_blocking(move || thread.join()).await;
        }
    }
}
