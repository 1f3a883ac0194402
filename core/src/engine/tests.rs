//! The engine around small components made for the purpose, on tokio's paused clock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::*;
use crate::config::{Loader, Problems};
use crate::data::{Batch, Payload, Refusal, RefusalKind, Sender, Signal};
use crate::telemetry::Registry;
use crate::testing::{TestSpan, spans};

/// A destination that fails as scripted, and then while it is down.
#[derive(Default)]
struct Destination {
    script: Mutex<VecDeque<ExportError>>,
    down: Mutex<bool>,
    gathers: bool,
    /// It never takes a request with this many items or more, nor says that it never will.
    chokes_on: Mutex<Option<usize>>,
    answers_after: Mutex<Duration>,
    attempts: Mutex<Vec<Instant>>,
    received: Mutex<Vec<usize>>,
}

impl Destination {
    fn items(&self) -> usize {
        self.received.lock().iter().sum()
    }
}

#[async_trait]
impl Exporter for Destination {
    async fn export(&self, payload: &Payload, _: &Sender) -> Result<(), ExportError> {
        self.attempts.lock().push(Instant::now());
        let delay = *self.answers_after.lock();
        if !delay.is_zero() {
            sleep(delay).await;
        }
        if let Some(error) = self.script.lock().pop_front() {
            return Err(error);
        }
        if *self.down.lock() || self.chokes_on.lock().is_some_and(|it| payload.items() >= it) {
            return Err(ExportError::retryable("down"));
        }
        self.received.lock().push(payload.items());
        Ok(())
    }

    fn gains_from_gathering(&self) -> bool {
        self.gathers
    }
}

/// How a test reaches the components that the engine built.
#[derive(Default)]
struct Handles {
    destinations: Mutex<BTreeMap<String, Arc<Destination>>>,
    intake: Mutex<Option<Intake>>,
    receiver_calls: Mutex<Vec<&'static str>>,
}

fn handles(context: &Context) -> Arc<Handles> {
    context.extension(&"handles".parse().unwrap(), "the test's handles").unwrap()
}

struct Source;

impl ReceiverConfig for Source {
    fn build(&self, context: &Context, outputs: Outputs) -> Result<Box<dyn Receiver>> {
        *handles(context).intake.lock() = outputs.intake(context, Signal::Traces, "test");
        Ok(Box::new(handles(context)))
    }
}

#[async_trait]
impl Receiver for Arc<Handles> {
    fn announce(&mut self) {
        self.receiver_calls.lock().push("announce");
    }

    async fn start(&mut self) -> Result<()> {
        self.receiver_calls.lock().push("start");
        Ok(())
    }

    async fn stop(&mut self) {}
}

impl ExporterConfig for Delivery {
    fn build(&self, context: &Context) -> Result<Arc<dyn Exporter>> {
        let id = context.id.to_string();
        let new = Destination { gathers: id == "out/gathering", ..Destination::default() };
        Ok(handles(context).destinations.lock().entry(id).or_insert(new.into()).clone())
    }

    fn delivery(&self) -> Delivery {
        self.clone()
    }
}

/// Holds everything until it is flushed.
#[derive(Default)]
struct Hold(Mutex<Vec<Batch>>);

impl ProcessorConfig for Hold {
    fn build(&self, _: &Context, _: Signal) -> Result<Arc<dyn Processor>> {
        Ok(Arc::new(Hold::default()))
    }
}

impl ConnectorConfig for Hold {
    fn build(&self, _: &Context, _: Signal, _: Signal) -> Result<Arc<dyn Processor>> {
        Ok(Arc::new(Hold::default()))
    }
}

impl Processor for Hold {
    fn process(&self, batch: Batch, _: Now, _: &Next) -> Result<(), Refusal> {
        self.0.lock().push(batch);
        Ok(())
    }

    fn holding(&self) -> Holding {
        Holding::Window
    }

    fn flush(&self, _: Now, next: &Next) {
        self.0.lock().drain(..).for_each(|batch| next.release(batch));
    }
}

fn factories() -> Factories {
    let (aliases, signals) = (&[][..], &[Signal::Traces][..]);
    Factories {
        receivers: vec![Factory { name: "source", aliases, signals, read: |_| Box::new(Source) }],
        processors: vec![Factory {
            name: "hold",
            aliases: &["batch"],
            signals,
            read: |_| Box::new(Hold::default()),
        }],
        exporters: vec![Factory {
            name: "out",
            aliases,
            signals,
            read: |section| Box::new(Delivery::queued(Duration::from_secs(5)).read(section)),
        }],
        connectors: vec![Factory {
            name: "link",
            aliases,
            signals: &[(Signal::Traces, Signal::Traces)],
            read: |_| Box::new(Hold::default()),
        }],
        extensions: Vec::new(),
    }
}

fn read(yaml: &str) -> (Blueprint, Problems) {
    let mut problems = Problems::default();
    let document = Loader::default().load(&[format!("yaml:{yaml}")], &[], &mut problems);
    (Blueprint::read(&document.root, &factories(), &mut problems), problems)
}

#[derive(Default)]
struct Rig {
    handles: Arc<Handles>,
    metrics: Registry,
    budget: MemoryBudget,
}

const DIRECT: &str = "traces: {receivers: [source], exporters: [out]}";
const HELD: &str = "traces: {receivers: [source], processors: [hold], exporters: [out]}";
const STOP_TIMEOUT: Duration = Duration::from_secs(25);

impl Rig {
    fn build(&self, out: &str, pipelines: &str) -> Service {
        let (blueprint, problems) = read(&format!(
            "{{receivers: {{source: , source/2: }}, processors: {{hold: , batch: }}, connectors: {{link: }},
              exporters: {{out: {{{out}}}, out/2: , out/gathering: {{{out}}}}},
              service: {{pipelines: {{{pipelines}}}}}}}"
        ));
        assert!(!problems.has_errors(), "{problems}");
        let mut environment = Environment::new(self.metrics.clone(), BTreeMap::new());
        environment.budget = self.budget.clone();
        let mut capabilities = Capabilities::default();
        capabilities.add(self.handles.clone());
        environment.add_extension("handles".parse().unwrap(), capabilities);
        Service::build(&blueprint, &environment).unwrap()
    }

    async fn start(out: &str, pipelines: &str) -> (Self, Service) {
        let rig = Self::default();
        let mut service = rig.build(out, pipelines);
        service.start().await.unwrap();
        (rig, service)
    }

    fn destination(&self, id: &str) -> Arc<Destination> {
        self.handles.destinations.lock()[id].clone()
    }

    async fn send(&self, count: u64) -> Result<(), Refusal> {
        let intake = self.handles.intake.lock().clone().unwrap();
        intake.deliver(Batch::new(spans((1..=count).map(|id| TestSpan::new(1, id))))).await
    }

    fn dropped(&self, reason: &str) -> f64 {
        self.metrics.total("deepspan_dropped_items", &[("reason", reason)])
    }
}

#[test]
fn graph_mistakes_are_all_listed() {
    let (_, problems) = read(
        "receivers: {source: , kafkametrics: }
exporters: {logging: , out: }
connectors: {link: , link/half: }
service:
  extensions: [ghost]
  pipelines:
    traces: {receivers: [source, link], processors: [hold], exporters: [link, link/half]}
    logs: {receivers: [source]}
    events: {}",
    );
    let errors: Vec<_> = problems.errors().map(ToString::to_string).collect();
    let expected = [
        "receivers::kafkametrics: unsupported receiver type `kafkametrics`",
        "exporters::logging: the `logging` exporter was removed from the Collector: use the `debug`",
        "service::pipelines::events: a pipeline's type must be",
        "service::extensions: `ghost` is not defined",
        "service::pipelines::traces::processors: `hold` is not defined",
        "service::pipelines::logs::exporters: at least one exporter",
        "service::pipelines::logs::receivers: receiver `source` does not support logs",
        "connectors::link/half: is an exporter of `traces`, but no pipeline",
        "service::pipelines::traces: connectors lead from here into a cycle",
    ];
    assert_eq!(errors.len(), expected.len(), "{problems}");
    errors
        .iter()
        .zip(expected)
        .for_each(|(error, start)| assert!(error.starts_with(start), "{error}"));
}

#[tokio::test(start_paused = true)]
async fn stopping_flushes_upstream_first_through_connectors() {
    let pipelines =
        "traces/last: {receivers: [link, source], processors: [hold], exporters: [out]},
        traces: {receivers: [source], processors: [hold], exporters: [link, out/2]}";
    let (rig, service) = Rig::start("", pipelines).await;
    rig.send(3).await.unwrap();
    service.stop(STOP_TIMEOUT).await;
    assert_eq!((rig.destination("out").items(), rig.destination("out/2").items()), (6, 3));
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_and_honour_the_backends_delay() {
    let (rig, _service) = Rig::start("retry_on_failure: {randomization_factor: 0}", DIRECT).await;
    let out = rig.destination("out");
    let throttled = ExportError::Retryable {
        message: "busy".into(),
        after: Some(Duration::from_secs(60)),
        remaining: None,
    };
    out.script.lock().extend([ExportError::retryable("a"), ExportError::retryable("b"), throttled]);
    rig.send(2).await.unwrap();
    sleep(Duration::from_secs(100)).await;
    let pauses: Vec<_> =
        out.attempts.lock().windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect();
    assert_eq!((pauses, out.items()), (vec![5000, 7500, 60_000], 2));
}

#[tokio::test(start_paused = true)]
async fn every_loss_is_counted_with_its_reason() {
    let (rig, service) = Rig::start("sending_queue: {num_consumers: 1}", DIRECT).await;
    let out = rig.destination("out");
    let partial = ExportError::Rejected { count: 1, message: "one is bad".into() };
    out.script.lock().extend([ExportError::permanent("bad"), partial]);
    *out.down.lock() = true;
    for count in [2, 4, 8] {
        rig.send(count).await.unwrap();
    }
    sleep(Duration::from_secs(400)).await;
    rig.send(16).await.unwrap();
    service.stop(STOP_TIMEOUT).await;
    assert_eq!(
        ["rejected", "retries_exhausted", "shutdown"].map(|reason| rig.dropped(reason)),
        [3.0, 8.0, 16.0]
    );
    assert_eq!(rig.metrics.total("otelcol_exporter_sent_spans", &[]), 3.0);
    assert_eq!(rig.metrics.total("otelcol_exporter_send_failed_spans", &[]), 27.0);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_senders_but_not_the_other_exporter() {
    let pipelines = "traces: {receivers: [source], exporters: [out, out/2]}";
    let (rig, _service) = Rig::start("sending_queue: {queue_size: 2}", pipelines).await;
    *rig.destination("out").down.lock() = true;
    rig.send(1).await.unwrap();
    rig.send(1).await.unwrap();
    assert_eq!(rig.send(1).await.unwrap_err().kind, RefusalKind::Retryable);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(rig.destination("out/2").items(), 3);
    *rig.destination("out").down.lock() = false;
    sleep(Duration::from_secs(30)).await;
    rig.send(1).await.unwrap();
    assert_eq!(rig.metrics.total("otelcol_receiver_refused_spans", &[]), 1.0);
    assert_eq!(rig.metrics.total("deepspan_dropped_items", &[]), 0.0);
}

#[tokio::test(start_paused = true)]
async fn held_data_is_queued_beyond_the_queues_size() {
    let (rig, service) = Rig::start("sending_queue: {queue_size: 1}", HELD).await;
    for _ in 0..5 {
        rig.send(1).await.unwrap();
    }
    service.stop(STOP_TIMEOUT).await;
    assert_eq!(rig.destination("out").items(), 5);
}

#[tokio::test(start_paused = true)]
async fn without_a_queue_the_client_gets_the_backends_answer() {
    let out = "sending_queue: {enabled: false}, retry_on_failure: {enabled: false}";
    let (rig, _service) = Rig::start(out, DIRECT).await;
    rig.destination("out")
        .script
        .lock()
        .extend([ExportError::retryable("a"), ExportError::permanent("b")]);
    assert_eq!(rig.send(1).await.unwrap_err().kind, RefusalKind::Retryable);
    assert_eq!(rig.send(1).await.unwrap_err().kind, RefusalKind::Permanent);
    rig.send(1).await.unwrap();
    assert_eq!((rig.destination("out").items(), rig.dropped("retries_exhausted")), (1, 0.0));
}

#[tokio::test(start_paused = true)]
async fn block_on_overflow_keeps_the_client_waiting() {
    let out = "sending_queue: {queue_size: 1, block_on_overflow: true}, retry_on_failure: {randomization_factor: 0}";
    let (rig, _service) = Rig::start(out, DIRECT).await;
    rig.destination("out").script.lock().push_back(ExportError::retryable("a"));
    let began = Instant::now();
    rig.send(1).await.unwrap();
    assert_eq!(began.elapsed(), Duration::ZERO);
    rig.send(1).await.unwrap();
    assert_eq!(began.elapsed(), Duration::from_secs(5));
}

#[tokio::test(start_paused = true)]
async fn the_queue_batches_by_size_and_time() {
    let (rig, _service) =
        Rig::start("sending_queue: {batch: {min_size: 6, max_size: 6}}", DIRECT).await;
    for count in [3, 3, 8] {
        rig.send(count).await.unwrap();
    }
    sleep(Duration::from_millis(100)).await;
    assert_eq!(*rig.destination("out").received.lock(), [6, 6]);
    sleep(Duration::from_millis(101)).await;
    assert_eq!(*rig.destination("out").received.lock(), [6, 6, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_reload_during_an_outage_carries_the_backlog_over() {
    let (rig, old) = Rig::start("", HELD).await;
    *rig.destination("out").down.lock() = true;
    rig.send(7).await.unwrap();
    let mut new = rig.build("timeout: 1s", DIRECT);
    let mut backlog = old.stop_for(&new, STOP_TIMEOUT).await;
    new.adopt(&mut backlog);
    *rig.destination("out").down.lock() = false;
    new.start().await.unwrap();
    new.stop(STOP_TIMEOUT).await;
    assert_eq!(rig.destination("out").items(), 7);
    assert_eq!(rig.metrics.total("deepspan_dropped_items", &[]), 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_flush_may_exceed_each_exporters_share_of_memory() {
    let pipelines = "traces: {receivers: [source], processors: [hold], exporters: [out, out/2]}";
    let rig = Rig { budget: MemoryBudget::new(4000, 5000), ..Rig::default() };
    let mut service = rig.build("", pipelines);
    service.start().await.unwrap();
    for _ in 0..10 {
        rig.send(20).await.unwrap();
    }
    service.stop(STOP_TIMEOUT).await;
    assert_eq!((rig.destination("out").items(), rig.destination("out/2").items()), (200, 200));
}

#[tokio::test(start_paused = true)]
async fn every_receiver_announces_itself_before_any_starts() {
    let rig = Rig::default();
    let mut service = rig.build("", "traces: {receivers: [source, source/2], exporters: [out]}");
    service.start().await.unwrap();
    assert_eq!(*rig.handles.receiver_calls.lock(), ["announce", "announce", "start", "start"]);
}

const GATHERED: &str = "traces: {receivers: [source], exporters: [out/gathering]}";

/// Sends requests of one span, `gap_ms` apart, and returns the sizes of those that arrive.
async fn trickle(rig: &Rig, count: usize, gap_ms: u64) -> Vec<usize> {
    for _ in 0..count {
        rig.send(1).await.unwrap();
        sleep(Duration::from_millis(gap_ms)).await;
    }
    sleep(Duration::from_millis(5)).await;
    std::mem::take(&mut rig.destination("out/gathering").received.lock())
}

#[tokio::test(start_paused = true)]
async fn small_requests_in_quick_succession_leave_together_within_5_ms() {
    let (rig, _service) = Rig::start("", GATHERED).await;
    assert_eq!(trickle(&rig, 5, 3).await, [1; 5]);
    let sizes = trickle(&rig, 101, 1).await;
    assert_eq!((sizes[0], sizes.iter().sum()), (1, 101));
    assert!((17..=22).contains(&sizes.len()), "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_gathered_against_a_config_or_into_a_full_queue() {
    let batched = format!(
        "{GATHERED}, traces/2: {{receivers: [source], processors: [batch], exporters: [out]}}"
    );
    for (out, pipelines) in [
        ("sending_queue: {batch: {min_size: 0}}", GATHERED),
        ("sending_queue: {enabled: false}", GATHERED),
        ("sending_queue: {queue_size: 2}", GATHERED),
        ("", &batched),
    ] {
        let (rig, _service) = Rig::start(out, pipelines).await;
        assert_eq!(trickle(&rig, 20, 1).await, [1; 20], "{out} {pipelines}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejected_gathering_is_sent_again_apart_and_a_stop_sends_what_waits() {
    let (rig, service) = Rig::start("", GATHERED).await;
    let out = rig.destination("out/gathering");
    rig.send(1).await.unwrap();
    sleep(Duration::from_millis(1)).await;
    out.script.lock().extend(["all three", "the first"].map(ExportError::permanent));
    for count in [2, 3, 4] {
        rig.send(count).await.unwrap();
    }
    sleep(Duration::from_millis(6)).await;
    assert_eq!((out.received.lock().clone(), rig.dropped("rejected")), (vec![1, 3, 4], 2.0));
    for _ in 0..3 {
        rig.send(10).await.unwrap();
    }
    service.stop(STOP_TIMEOUT).await;
    assert_eq!(out.items(), 38);
}

#[tokio::test(start_paused = true)]
async fn a_part_that_always_fails_for_now_takes_no_other_with_it() {
    let (rig, _service) = Rig::start("", GATHERED).await;
    let out = rig.destination("out/gathering");
    *out.chokes_on.lock() = Some(20);
    for count in [1, 2, 20, 3] {
        rig.send(count).await.unwrap();
        sleep(Duration::from_millis(1)).await;
    }
    sleep(Duration::from_secs(1)).await;
    assert_eq!(out.attempts.lock().len(), 2, "the parts wait for the pause");
    sleep(Duration::from_secs(600)).await;
    assert_eq!((out.items(), rig.dropped("retries_exhausted")), (6, 20.0));
}

#[tokio::test(start_paused = true)]
async fn every_worker_helps_with_a_gathering_that_is_rejected_during_a_stop() {
    let (rig, service) = Rig::start("", GATHERED).await;
    let out = rig.destination("out/gathering");
    rig.send(1).await.unwrap();
    sleep(Duration::from_millis(1)).await;
    out.script.lock().push_back(ExportError::permanent("all"));
    *out.answers_after.lock() = STOP_TIMEOUT / 20;
    for _ in 0..50 {
        rig.send(1).await.unwrap();
    }
    service.stop(STOP_TIMEOUT).await;
    assert_eq!(out.items(), 51);
}
