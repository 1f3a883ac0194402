//! A processor in its place in a pipeline.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::link::{Link, Wire};
use super::{Confirmation, Consumer, Context, Holding, Needs, Next, Now, Processor};
use crate::data::wait::Waits;
use crate::data::{Batch, Refusal, Signal};
use crate::telemetry::{Counter, LogThrottle};
use crate::text::printable;

pub(super) struct Stage {
    pub context: Context,
    signal: Signal,
    pub processor: Arc<dyn Processor>,
    holding: Holding,
    pub link: Arc<Link>,
    next: Next,
    incoming: Counter,
    log: LogThrottle,
    stopping: CancellationToken,
    ticker: TaskTracker,
    arrival: Notify,
}

impl Stage {
    pub fn new(
        context: Context,
        signal: Signal,
        processor: Arc<dyn Processor>,
        wire: Wire,
    ) -> Arc<Self> {
        let counter = |direction: &str, help: &'static str| {
            let name = format!("otelcol_{}_{direction}_items", context.kind.name());
            context.metrics.counter(&name, help, &[context.label(), ("otel_signal", signal.name())])
        };
        let link = Link::new(&context, wire, counter("outgoing", "Items emitted."));
        Arc::new(Self {
            incoming: counter("incoming", "Items passed in."),
            next: link.next(),
            link,
            holding: processor.holding(),
            context,
            signal,
            processor,
            log: LogThrottle::default(),
            stopping: CancellationToken::new(),
            ticker: TaskTracker::new(),
            arrival: Notify::new(),
        })
    }

    pub async fn start(self: &Arc<Self>) -> anyhow::Result<()> {
        self.processor.start(&self.next).await?;
        if let Some(period) = self.processor.tick_interval() {
            let stage = self.clone();
            self.ticker.spawn(async move {
                let mut ticks = tokio::time::interval(period.max(Duration::from_millis(1)));
                ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                while stage.stopping.run_until_cancelled(ticks.tick()).await.is_some() {
                    // A panic is logged by its hook. Ending the ticks would strand all held data.
                    let _ = catch_unwind(AssertUnwindSafe(|| {
                        stage.processor.tick(Now::read(), &stage.next)
                    }));
                    if stage.processor.is_idle() {
                        stage.stopping.run_until_cancelled(stage.arrival.notified()).await;
                    }
                }
            });
        }
        Ok(())
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.ticker.close();
        self.ticker.wait().await;
        self.processor.flush(Now::read(), &self.next);
        self.processor.stop().await;
    }

    /// The way in, for when the way out is `onward`.
    pub fn entrance(self: &Arc<Self>, onward: &Wire) -> Wire {
        Wire {
            next: Next::needing(self.needs_before(onward.next.needs()), self.clone()),
            ends: vec![Arc::as_ptr(self).addr()],
            follows_waits: self.processor.joins_rows() || onward.follows_waits,
            pipelines: Vec::new(),
        }
    }

    fn needs_before(&self, onward: Needs) -> Needs {
        Needs {
            confirmation: match self.waives_confirmation(|| onward) {
                _ if self.processor.storage().is_some() => Confirmation::Stored,
                true => Confirmation::None,
                false => onward.confirmation,
            },
            peer: onward.peer || self.processor.reads_peer(),
            rows: onward.rows || self.processor.joins_rows(),
            ..onward
        }
    }

    /// Whether clients are answered before the processor gets their data.
    fn waives_confirmation(&self, onward: impl FnOnce() -> Needs) -> bool {
        match self.holding {
            Holding::Nothing => false,
            Holding::Briefly => onward().confirmation != Confirmation::Stored,
            Holding::Window => self.processor.storage().is_none(),
        }
    }

    fn count_loss(&self, items: usize, refusal: Refusal) -> Refusal {
        self.context.dropped(self.signal, "refused").add(items);
        if self.log.allow() {
            let (component, error) = (&self.context.id, printable(&refusal.message));
            tracing::error!(%component, %error, dropped_items = items, "processing failed");
        }
        Refusal { counted: true, ..refusal }
    }
}

impl Consumer for Stage {
    fn consume(&self, mut batch: Batch) -> Result<(), Refusal> {
        let (items, promised) = (batch.data.items(), batch.promised);
        // A batch without items is a watermark, which takes no room.
        if self.holding != Holding::Nothing && !promised && items > 0 {
            self.ready()?;
        }
        if self.waives_confirmation(|| self.next.needs()) {
            batch.ack.accept();
        }
        self.incoming.add(items);
        let result = self.processor.process(batch, Now::read(), &self.next);
        self.arrival.notify_one();
        result.map_err(|refusal| {
            if promised && !refusal.counted { self.count_loss(items, refusal) } else { refusal }
        })
    }

    fn ready(&self) -> Result<(), Refusal> {
        self.processor.ready().and_then(|()| self.next.ready())
    }

    fn needs(&self) -> Needs {
        self.needs_before(self.next.needs())
    }

    fn follows_waits(&self) -> bool {
        self.processor.joins_rows() || self.next.follows_waits()
    }

    fn unclaimed_below(&self, pid: u32) -> Duration {
        if self.processor.joins_rows() {
            self.processor.unclaimed_below(pid)
        } else {
            self.next.unclaimed_below(pid)
        }
    }

    fn offer_waits(&self, waits: &Waits) {
        if self.processor.joins_rows() {
            self.processor.take_waits(waits, Now::read());
        } else {
            self.next.offer_waits(waits);
        }
    }
}
