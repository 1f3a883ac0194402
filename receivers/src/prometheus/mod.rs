//! The `prometheus` receiver: scrapes static targets, those listed in files, and those that Kubernetes has.

mod config;
mod exposition;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod labels;
mod page;
mod relabel;
mod scrape;
mod targets;
#[cfg(test)]
mod tests;
mod translate;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use deepspan_core::config::Section;
use deepspan_core::data::Signal;
use deepspan_core::engine::{Context, Outputs, Receiver, ReceiverConfig, ReceiverFactory};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use config::Settings;
pub use exposition::{Format, Line, Sample, parse_exposition};
pub use labels::Labels;
use scrape::Scraper;
use targets::{Discovery, Target};

/// Registers the receiver as `prometheus`.
pub const FACTORY: ReceiverFactory =
    ReceiverFactory { name: "prometheus", aliases: &[], signals: &[Signal::Metrics], read };

/// Prometheus watches files of targets for changes. Reading them this often stands in for that.
const MAX_REFRESH_INTERVAL: Duration = Duration::from_secs(5);

struct Config(Arc<Settings>);

fn read(section: &mut Section<'_>) -> Box<dyn ReceiverConfig> {
    Box::new(Config(Arc::new(Settings::read(section))))
}

impl ReceiverConfig for Config {
    fn build(&self, context: &Context, outputs: Outputs) -> Result<Box<dyn Receiver>> {
        let intake =
            outputs.intake(context, Signal::Metrics, "http").context("no metrics pipeline")?;
        let scraper =
            |job| Scraper::new(self.0.clone(), job, intake.clone(), context).map(Arc::new);
        let scrapers =
            (0..self.0.config.scrape_configs.len()).map(scraper).collect::<Result<_>>()?;
        Ok(Box::new(PrometheusReceiver { scrapers, tasks: Tasks::default() }))
    }
}

#[derive(Clone, Default)]
struct Tasks {
    tracker: TaskTracker,
    stopping: CancellationToken,
}

struct PrometheusReceiver {
    scrapers: Vec<Arc<Scraper>>,
    tasks: Tasks,
}

#[async_trait]
impl Receiver for PrometheusReceiver {
    async fn start(&mut self) -> Result<()> {
        self.tasks = Tasks::default();
        for scraper in &self.scrapers {
            let discovery = Discovery::start(scraper.job()).await?;
            self.tasks.tracker.spawn(follow_targets(
                scraper.clone(),
                discovery,
                self.tasks.clone(),
            ));
        }
        Ok(())
    }

    async fn stop(&mut self) {
        self.tasks.stopping.cancel();
        self.tasks.tracker.close();
        self.tasks.tracker.wait().await;
    }
}

/// Keeps one task scraping each of a job's targets.
async fn follow_targets(scraper: Arc<Scraper>, mut discovery: Discovery, tasks: Tasks) {
    let files = &scraper.job().file_sd_configs;
    let intervals = files.iter().filter_map(|files| files.refresh_interval?.non_zero());
    let refresh = intervals.fold(MAX_REFRESH_INTERVAL, Duration::min);
    let mut running: BTreeMap<Target, CancellationToken> = BTreeMap::new();
    loop {
        let owner = scraper.clone();
        let search =
            tokio::task::spawn_blocking(move || (discovery.targets(owner.job()), discovery));
        let Some(Ok((targets, returned))) = tasks.stopping.run_until_cancelled(search).await else {
            return;
        };
        discovery = returned;
        running
            .extract_if(.., |target, _| !targets.contains(target))
            .for_each(|(_, gone)| gone.cancel());
        for target in targets {
            running.entry(target).or_insert_with_key(|target| {
                let ended = tasks.stopping.child_token();
                let run =
                    scraper.clone().run(target.clone(), ended.clone(), tasks.stopping.clone());
                tasks.tracker.spawn(run);
                ended
            });
        }
        let pause = tasks.stopping.run_until_cancelled(tokio::time::sleep(refresh));
        if files.is_empty() && !discovery.follows_kubernetes() || pause.await.is_none() {
            return;
        }
    }
}
