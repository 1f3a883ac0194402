//! Running one component by itself.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::config::{KeyPath, Loader, Problems, Section};
use crate::data::{Batch, Data, Payload, Refusal, Signal, Spans};
use crate::engine::{
    Consumer, Context, Environment, Factory, Kind, Next, Now, Processor, ProcessorFactory,
};

/// A context with its own metrics and budget.
pub fn context(kind: Kind, id: &str) -> Context {
    Environment::default().context(kind, id.parse().expect("a valid id"))
}

/// Reads a component's settings from YAML, with the errors and warnings that it gave.
pub fn read_settings<C: ?Sized, S>(factory: &Factory<C, S>, yaml: &str) -> (Box<C>, Problems) {
    let mut problems = Problems::default();
    let document = Loader::default().load(&[format!("yaml:{yaml}")], &[], &mut problems);
    let mut section = Section::new(&document.root, KeyPath::default());
    let settings = (factory.read)(&mut section);
    problems.append(section.finish().0);
    (settings, problems)
}

/// The end of a pipeline. It keeps batches whole, with their acknowledgements unfinished.
#[derive(Default)]
pub struct Sink {
    batches: Mutex<Vec<Batch>>,
    refusal: Mutex<Option<Refusal>>,
}

impl Sink {
    /// A sink, and the [`Next`] that leads to it.
    pub fn new() -> (Arc<Self>, Next) {
        let sink = Arc::new(Self::default());
        (sink.clone(), Next::new(sink))
    }

    /// Makes the sink refuse batches that are not promised, or take them again.
    pub fn refuse(&self, refusal: Option<Refusal>) {
        *self.refusal.lock() = refusal;
    }

    /// Takes the batches that have arrived, leaving it to the test to acknowledge them.
    pub fn take(&self) -> Vec<Batch> {
        std::mem::take(&mut self.batches.lock())
    }

    /// Takes what arrived as an exporter would see it, and acknowledges it.
    pub fn take_payloads(&self) -> Vec<Payload> {
        let export = |batch: Batch| {
            batch.ack.succeed();
            batch.data.into_payload()
        };
        self.take().into_iter().map(export).collect()
    }

    /// Takes all the spans that arrived as one request, and acknowledges them.
    pub fn take_spans(&self) -> Spans {
        match Payload::concat(Signal::Traces, &self.take_payloads()) {
            Payload::Traces(spans) => spans,
            _ => Spans::default(),
        }
    }
}

impl Consumer for Sink {
    fn consume(&self, batch: Batch) -> Result<(), Refusal> {
        if !batch.promised {
            self.ready()?;
        }
        self.batches.lock().push(batch);
        Ok(())
    }

    fn ready(&self) -> Result<(), Refusal> {
        self.refusal.lock().clone().map_or(Ok(()), Err)
    }
}

/// A processor between a test and a [`Sink`], on a clock that the test moves.
pub struct ProcessorHarness {
    /// The processor under test.
    pub processor: Arc<dyn Processor>,
    /// What it was built with, including its metrics and budget.
    pub context: Context,
    /// Holds what it has passed on.
    pub sink: Arc<Sink>,
    /// Leads to `sink`.
    pub next: Next,
    /// The time that the processor is told. [`advance`](Self::advance) moves it.
    pub now: Now,
}

impl ProcessorHarness {
    /// The wall time at which every harness starts.
    pub const START_NS: u64 = 1_800_000_000_000_000_000;

    /// Builds a processor from its settings in YAML, without starting it. Panics if they are wrong.
    pub fn new(factory: &ProcessorFactory, signal: Signal, yaml: &str) -> Self {
        let (settings, problems) = read_settings(factory, yaml);
        assert!(!problems.has_errors(), "{problems}");
        let context = context(Kind::Processor, factory.name);
        Self::around(settings.build(&context, signal).expect("the processor builds"), context)
    }

    /// For a processor that the test has built itself, with `context`.
    pub fn around(processor: Arc<dyn Processor>, context: Context) -> Self {
        let (sink, next) = Sink::new();
        Self {
            processor,
            context,
            sink,
            next,
            now: Now { monotonic_ns: 0, wall_ns: Self::START_NS },
        }
    }

    /// Gives the processor a batch at the current time, and returns its answer.
    pub fn process(&self, batch: Batch) -> Result<(), Refusal> {
        self.processor.process(batch, self.now, &self.next)
    }

    /// Gives the processor data that has no sender. Panics if it is refused.
    pub fn send(&self, data: impl Into<Data>) {
        self.process(Batch::new(data)).expect("the processor takes the batch");
    }

    /// Moves the clock on, ticking at the processor's interval.
    pub fn advance(&mut self, mut duration: Duration) {
        let interval = self.processor.tick_interval().unwrap_or(duration);
        while !duration.is_zero() {
            let step = interval.min(duration);
            duration -= step;
            self.now = self.now.after(step);
            self.processor.tick(self.now, &self.next);
        }
    }

    /// Makes the processor release all that it holds, as at shutdown.
    pub fn flush(&self) {
        self.processor.flush(self.now, &self.next);
    }
}
