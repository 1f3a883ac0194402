//! The processors that change or drop items one at a time. All work on the view of
//! [`deepspan_ottl::view`], and pass on a batch that they did not change as it is.

mod actions;
pub mod attributes;
pub mod filter;
pub mod group_by_attributes;
mod groups;
pub mod matching;
pub mod probabilistic;
pub mod redaction;
pub mod resource_detection;
#[cfg(test)]
mod tests;
pub mod transform;

use std::sync::Arc;

use async_trait::async_trait;
use deepspan_core::data::{Batch, Data, Payload, Refusal, Sender, Signal, Spans, Traces};
use deepspan_core::engine::{Context, Next, Now, Processor};
use deepspan_core::telemetry::{Counter, LogThrottle};
use deepspan_ottl::view::{self, Item, Map, Rewritten, Verdict};
use deepspan_ottl::{self as ottl, Failures};

/// What one processor does to a request.
#[async_trait]
trait Edit: Send + Sync + 'static {
    /// Finds out what the edit needs, before any data arrives.
    async fn start(&self) -> anyhow::Result<()> {
        Ok(())
    }

    /// An error refuses the batch.
    fn apply(&self, request: &mut Request<'_>) -> ottl::Result<()>;

    /// Told how many spans, data points or records a request lost.
    fn removed(&self, _count: usize) {}

    fn reads_peer(&self) -> bool {
        false
    }
}

/// A request on its way through one or more passes.
struct Request<'r> {
    signal: Signal,
    sender: &'r Sender,
    version: Version<'r>,
    /// The OTTL cache that a pass starts with and leaves behind.
    cache: Map<'static>,
    failures: Failures,
}

/// The request as the passes so far have left it.
enum Version<'r> {
    Unchanged(&'r Payload),
    /// Only spans were changed, which keeps the index.
    Indexed(Spans),
    /// Not yet validated.
    Encoded(Vec<u8>),
}

impl Version<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Unchanged(payload) => payload.bytes(),
            Self::Indexed(spans) => spans.bytes(),
            Self::Encoded(bytes) => bytes,
        }
    }

    fn spans(&self) -> Option<&Spans> {
        match self {
            Self::Unchanged(Payload::Traces(spans)) | Self::Indexed(spans) => Some(spans),
            _ => None,
        }
    }
}

impl Request<'_> {
    /// Visits each item of `context`. Items may borrow from `rules`.
    fn each<R: ?Sized>(
        &mut self,
        context: ottl::Context,
        rules: &R,
        mut visit: impl for<'a> FnMut(&'a R, &mut Item<'a>, &mut Failures) -> ottl::Result<Verdict>,
    ) -> ottl::Result<()> {
        if let (ottl::Context::Span, Some(spans)) = (context, self.version.spans()) {
            let mut item = Item::new(self.signal, Some(self.sender));
            item.cache = self.cache.clone();
            let mut failures = Failures::default();
            let rewritten =
                view::rewrite_spans(&mut item, spans, |item| visit(rules, item, &mut failures))?;
            if !matches!(rewritten, Rewritten::NeedsWalk) {
                self.cache = item.cache.into_owned();
                self.failures.count += failures.count;
                self.failures.first = self.failures.first.take().or(failures.first);
                if let Rewritten::Changed(spans) = rewritten {
                    self.version = Version::Indexed(spans);
                }
                return Ok(());
            }
        }
        let mut item = Item::new(self.signal, Some(self.sender));
        item.cache = std::mem::take(&mut self.cache);
        let (bytes, failures) = (self.version.bytes(), &mut self.failures);
        let edited =
            view::rewrite(&mut item, bytes, context, &mut |item| visit(rules, item, failures))?;
        self.cache = item.cache.into_owned();
        if let Some(bytes) = edited {
            self.version = Version::Encoded(bytes);
        }
        Ok(())
    }
}

/// The context of a signal's spans, metrics or log records.
fn record_context(signal: Signal) -> ottl::Context {
    match signal {
        Signal::Traces => ottl::Context::Span,
        Signal::Metrics => ottl::Context::Metric,
        Signal::Logs => ottl::Context::Log,
    }
}

struct Editor<E> {
    edit: E,
    id: String,
    failures: Counter,
    log: LogThrottle,
}

fn editor(context: &Context, edit: impl Edit) -> Arc<dyn Processor> {
    let help = "Statements and conditions that failed on an item under `error_mode: ignore`.";
    Arc::new(Editor {
        edit,
        id: context.id.to_string(),
        failures: context.counter("deepspan_ottl_failures", help),
        log: LogThrottle::default(),
    })
}

impl<E: Edit> Editor<E> {
    /// None if nothing changed.
    fn edited(&self, payload: &Payload, sender: &Sender) -> ottl::Result<Option<Payload>> {
        let mut request = Request {
            signal: payload.signal(),
            sender,
            version: Version::Unchanged(payload),
            cache: Map::default(),
            failures: Failures::default(),
        };
        self.edit.apply(&mut request)?;
        if let Failures { count, first: Some(error) } = request.failures {
            self.failures.add(count as usize);
            if self.log.allow() {
                tracing::warn!(processor = self.id, count, %error, "skipped OTTL that failed");
            }
        }
        let edited = match request.version {
            Version::Encoded(bytes) => Payload::parse(payload.signal(), bytes.into())
                .map_err(|error| format!("the edits made invalid OTLP: {error}"))?,
            Version::Indexed(spans) => Payload::Traces(spans),
            Version::Unchanged(_) => return Ok(None),
        };
        self.edit.removed(payload.items().saturating_sub(edited.items()));
        Ok(Some(edited))
    }

    fn change(&self, data: &mut Data, sender: &Sender, join_follows: bool) -> ottl::Result<()> {
        let Data::Traces(traces) = data else {
            if let Some(edited) = self.edited(&data.clone().into_payload(), sender)? {
                *data = edited.into();
            }
            return Ok(());
        };
        let for_join = if join_follows { std::mem::take(&mut traces.rows) } else { Vec::new() };
        let spans = Payload::Traces(traces.clone().into_spans());
        if let Some(Payload::Traces(spans)) = self.edited(&spans, sender)? {
            *traces =
                Traces { rows_complete_until_ns: traces.rows_complete_until_ns, ..spans.into() };
        }
        if join_follows {
            traces.rows = for_join;
        }
        Ok(())
    }
}

#[async_trait]
impl<E: Edit> Processor for Editor<E> {
    async fn start(&self, _: &Next) -> anyhow::Result<()> {
        self.edit.start().await
    }

    fn process(&self, mut batch: Batch, _: Now, next: &Next) -> Result<(), Refusal> {
        let Err(error) = self.change(&mut batch.data, &batch.sender, next.needs().rows) else {
            return next.send(batch);
        };
        if self.log.allow() {
            tracing::error!(processor = self.id, %error, "refused a batch");
        }
        // The statement stays out of the answer: it is config, which senders should not see.
        let refusal = Refusal::permanent(format!("processor {} failed on this data", self.id));
        batch.ack.fail(&refusal);
        Err(refusal)
    }

    fn reads_peer(&self) -> bool {
        self.edit.reads_peer()
    }
}
