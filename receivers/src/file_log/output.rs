//! From entries, through the operators, into the pipeline.

use std::time::Duration;

use deepspan_core::data::fields::{logs_request, resource, resource_logs, scope, scope_logs};
use deepspan_core::data::wire::Put;
use deepspan_core::data::{Batch, Logs, RefusalKind, Signal};
use deepspan_core::engine::{Context, Intake};
use foldhash::HashMap;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::entry::{Entry, Position, put_pairs};
use super::operators::{Chain, Step};

/// The Collector's, since backends and people's queries tell these records by it.
const SCOPE: &str =
    "github.com/open-telemetry/opentelemetry-collector-contrib/receiver/filelogreceiver";
const BATCH_BYTES: usize = 256 << 10;
/// It grows, since an exporter that has room gets the records again at each attempt.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Records that are yet to be sent.
#[derive(Default)]
struct Pending {
    /// Each resource with its encoded records.
    groups: Vec<(Value, Vec<u8>)>,
    bytes: usize,
    /// By file, the offset of the first.
    firsts: HashMap<u64, u64>,
}

impl Pending {
    fn add(&mut self, entry: Entry) {
        let first = self.firsts.entry(entry.position.file).or_insert(u64::MAX);
        *first = entry.position.offset.min(*first);
        // The search is short, and neighbours nearly always share a resource.
        let recent = self
            .groups
            .iter()
            .enumerate()
            .rev()
            .take(8)
            .find(|(_, group)| group.0 == entry.resource);
        let position = recent.map(|(position, _)| position).unwrap_or_else(|| {
            self.groups.push((entry.resource.clone(), Vec::new()));
            self.groups.len() - 1
        });
        let records = &mut self.groups[position].1;
        self.bytes -= records.len();
        records.put_message(scope_logs::LOG_RECORDS, |out| entry.encode(out));
        self.bytes += records.len();
    }

    fn request(&self) -> Vec<u8> {
        let mut request = Vec::with_capacity(self.bytes + 1024);
        for (resource, records) in &self.groups {
            request.put_message(logs_request::RESOURCE_LOGS, |out| {
                out.put_message(resource_logs::RESOURCE, |out| {
                    put_pairs(resource, resource::ATTRIBUTES, 0, out)
                });
                out.put_message(resource_logs::SCOPE_LOGS, |out| {
                    out.put_message(scope_logs::SCOPE, |out| {
                        out.put_bytes_field(scope::NAME, SCOPE.as_bytes())
                    });
                    out.extend_from_slice(records);
                });
            });
        }
        request
    }
}

pub struct Output {
    chain: Chain,
    pending: Pending,
    intake: Intake,
    context: Context,
    stopping: CancellationToken,
    runtime: Handle,
}

impl Output {
    pub fn new(
        intake: Intake,
        context: &Context,
        steps: &[Step],
        stopping: CancellationToken,
    ) -> Self {
        let (chain, pending) = (Chain::new(steps, context), Pending::default());
        Self {
            chain,
            pending,
            intake,
            context: context.clone(),
            stopping,
            runtime: Handle::current(),
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// Returns false if the receiver is stopping.
    pub fn pause(&self, duration: Duration) -> bool {
        let slept = self.stopping.run_until_cancelled(async { tokio::time::sleep(duration).await });
        self.runtime.block_on(slept).is_some() && !self.is_stopping()
    }

    pub fn add(&mut self, entry: Entry) {
        self.chain.run(0, entry, &mut |entry| self.pending.add(entry));
        if self.pending.bytes >= BATCH_BYTES && !self.is_stopping() {
            self.flush();
        }
    }

    /// Takes what operators have held for long enough, or with `all` everything.
    pub fn expire(&mut self, all: bool) {
        self.chain.expire(all, &mut |entry| self.pending.add(entry));
    }

    /// Where the records begin that the pipeline has not taken.
    pub fn unsent(&self) -> Vec<Position> {
        self.pending
            .firsts
            .iter()
            .map(|(&file, &offset)| Position { file, offset })
            .chain(self.chain.held())
            .collect()
    }

    /// Waits for room, since the file keeps what has not been read. At a stop, what is refused stays unsent.
    pub fn flush(&mut self) {
        let Ok(logs) = Logs::parse(self.pending.request().into()) else { return };
        let mut pause = FIRST_PAUSE;
        while !logs.is_empty() {
            // A client is held for as long as a queue with `block_on_overflow` is full.
            let delivery = self.intake.deliver(Batch::new(logs.clone()));
            let given_up = async {
                self.stopping.cancelled().await;
                tokio::time::sleep(Duration::from_secs(5)).await;
            };
            let outcome = self.runtime.block_on(async {
                tokio::select! {
                    outcome = delivery => Some(outcome),
                    () = given_up => None,
                }
            });
            match outcome {
                Some(Ok(())) => break,
                Some(Err(refusal)) if refusal.kind == RefusalKind::Permanent => {
                    self.context.dropped(Signal::Logs, "refused").add(logs.len());
                    break;
                }
                _ if self.pause(pause) => pause = LONGEST_PAUSE.min(pause * 2),
                _ => return,
            }
        }
        self.pending = Pending::default();
    }
}
