//! Verdicts on single I/Os, gathered into findings.

use std::collections::{BTreeMap, BTreeSet};

use deepspan_core::data::{SpanRef, TraceId};
use serde::Serialize;

use super::Tally;
use crate::io::Io;
use crate::trace::{as_text, clip};
use crate::verdict::{Facts, Reason, Verdict};

/// Past this many findings, new ones are told apart by their cause alone.
const MAX_FINDINGS: usize = 1000;
const MAX_QUEUES: usize = 256;

/// The slow I/Os of one device that have the same explanation.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    /// That of the slowest of them.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// Empty if the finding covers several devices.
    pub device: String,
    /// The hardware queues that they were on, up to 256.
    pub queues: BTreeSet<u64>,
    /// How many they were, and how long they took.
    #[serde(flatten)]
    pub slow: Tally,
    /// The part of `total_ns` that was spent before issue.
    pub queue_ns: u64,
    /// How many of them were under an application's span.
    pub in_traces: u64,
    /// The trace with the slowest of them, as an example.
    #[serde(serialize_with = "as_text")]
    pub slowest_trace_id: TraceId,
}

/// By reason, device, the neighbour's name and the server's.
#[derive(Default)]
pub(super) struct Findings(BTreeMap<(Reason, String, String, String), Finding>);

impl Findings {
    pub fn add(&mut self, span: SpanRef<'_>, io: &Io<'_>, facts: &Facts<'_>) {
        let culprit = facts.culprit().map(|top| top.comm.clone()).unwrap_or_default();
        let mut key =
            (facts.reason(), clip(io.device), culprit, clip(io.server.unwrap_or_default()));
        if self.0.len() >= MAX_FINDINGS && !self.0.contains_key(&key) {
            key = (key.0, String::new(), String::new(), String::new());
        }
        let finding = self.0.entry(key).or_insert_with_key(|(_, device, ..)| Finding {
            verdict: facts.verdict(),
            device: device.clone(),
            queues: BTreeSet::new(),
            slow: Tally::default(),
            queue_ns: 0,
            in_traces: 0,
            slowest_trace_id: span.trace_id,
        });
        if finding.slow.count > 0 && io.total_ns > finding.slow.max_ns {
            (finding.verdict, finding.slowest_trace_id) = (facts.verdict(), span.trace_id);
        }
        finding.slow.add(io.total_ns);
        finding.queue_ns = finding.queue_ns.saturating_add(io.queue_ns.unwrap_or(0));
        finding.in_traces += u64::from(!span.parent_span_id.is_empty());
        if finding.queues.len() < MAX_QUEUES {
            finding.queues.extend(io.queue);
        }
    }

    /// By the time that traced requests lost, reckoned from the mean; then by all the time lost.
    pub fn finish(self) -> Vec<Finding> {
        let mut findings: Vec<_> = self.0.into_values().collect();
        let traced_ns = |it: &Finding| it.slow.total_ns / it.slow.count.max(1) * it.in_traces;
        findings.sort_by_key(|finding| (!traced_ns(finding), !finding.slow.total_ns));
        findings
    }
}
