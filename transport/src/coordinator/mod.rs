//! What `retroactive_sampling` agents and the `sampling_coordinator` say to each other: one unary
//! gRPC call, made over and over. Sending anything twice is harmless.

mod breadcrumbs;

use deepspan_core::data::TraceId;

pub use self::breadcrumbs::{Breadcrumb, MAX_BREADCRUMBS, trace_hash};

/// Takes a [`Report`] and gives a [`Reply`]. A change of meaning needs a new version here.
pub const EXCHANGE_PATH: &str = "/deepspan.sampling.v1.Coordinator/Exchange";
/// The most trace ids that either side puts in one message.
pub const MAX_TRIGGERS: usize = 10_000;
/// The longest name of a policy that [`Triggers`] may carry.
pub const MAX_NAME_BYTES: usize = 255;

/// What an agent sends: the traces that it holds, and those that it wants kept.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Report {
    /// Random, and new each time that the agent starts.
    #[prost(fixed64, tag = "1")]
    pub agent: u64,
    /// From the last reply that the agent saw, or zero.
    #[prost(fixed64, tag = "2")]
    pub session: u64,
    /// `next` of that reply, which acknowledges it.
    #[prost(uint64, tag = "3")]
    pub next: u64,
    /// The traces that the agent has begun to hold, from [`Breadcrumb::encode`].
    #[prost(bytes = "vec", tag = "4")]
    pub breadcrumbs: Vec<u8>,
    /// The traces that fired on the agent.
    #[prost(message, repeated, tag = "5")]
    pub triggers: Vec<Triggers>,
}

/// What the coordinator answers: the traces that the agent should release.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Reply {
    /// If this changes, the coordinator has forgotten the agent, which must report everything again.
    #[prost(fixed64, tag = "1")]
    pub session: u64,
    /// The agent returns it in its next report, to acknowledge `collect`.
    #[prost(uint64, tag = "2")]
    pub next: u64,
    /// Traces that fired elsewhere, of which the agent probably holds a part.
    #[prost(message, repeated, tag = "3")]
    pub collect: Vec<Triggers>,
}

/// Traces that fired for one reason.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Triggers {
    /// The name of the policy.
    #[prost(string, tag = "1")]
    pub policy: String,
    /// 16 bytes each.
    #[prost(bytes = "vec", tag = "2")]
    pub trace_ids: Vec<u8>,
    /// The sampling threshold of each trace. Missing ones are zero.
    #[prost(uint64, repeated, tag = "3")]
    pub thresholds: Vec<u64>,
}

impl Triggers {
    /// Adds a trace to the entry for `policy` in `list`.
    pub fn push(list: &mut Vec<Self>, policy: &str, id: TraceId, threshold: u64) {
        let position = list.iter().rposition(|entry| entry.policy == policy).unwrap_or_else(|| {
            list.push(Self { policy: policy.to_owned(), ..Self::default() });
            list.len() - 1
        });
        let entry = &mut list[position];
        if threshold != 0 {
            entry.thresholds.resize(entry.len(), 0);
            entry.thresholds.push(threshold);
        }
        entry.trace_ids.extend_from_slice(&id.0);
    }

    fn len(&self) -> usize {
        self.trace_ids.len() / 16
    }

    /// The number of traces in all entries of `list`.
    pub fn count(list: &[Self]) -> usize {
        list.iter().map(Self::len).sum()
    }

    /// Each trace with its threshold.
    pub fn iter(&self) -> impl Iterator<Item = (TraceId, u64)> {
        let thresholds = self.thresholds.iter().copied().chain(std::iter::repeat(0));
        self.trace_ids.as_chunks().0.iter().copied().map(TraceId).zip(thresholds)
    }

    /// Fails if a list from the network is over the limits, or has part of an id.
    pub fn check(list: &[Self]) -> Result<(), &'static str> {
        if Self::count(list) > MAX_TRIGGERS {
            Err("there are too many triggers in one message")
        } else if list.iter().any(|entry| entry.policy.len() > MAX_NAME_BYTES) {
            Err("a policy's name is too long")
        } else if list.iter().any(|entry| !entry.trace_ids.len().is_multiple_of(16)) {
            Err("a trace id is cut short")
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    /// Agents and coordinators of different releases must go on agreeing on these bytes.
    #[test]
    fn version_1_is_stable() {
        let mut crumbs = [1, 2].map(|id| Breadcrumb::of(id.into()));
        let breadcrumbs = Breadcrumb::encode(&mut crumbs);
        let mut report =
            Report { agent: 1, session: 2, next: 3, breadcrumbs, triggers: Vec::new() };
        Triggers::push(&mut report.triggers, "e", 1.into(), 0);
        Triggers::push(&mut report.triggers, "e", 2.into(), 9);
        let hex: String = report.encode_to_vec().iter().map(|byte| format!("{byte:02x}")).collect();
        let expected = "0901000000000000001102000000000000001803220902cb0b16a0a50e202a2a290a016512200000\
                        0000000000000000000000000001000000000000000000000000000000021a020009";
        assert_eq!(hex, expected);
        assert!(report.triggers[0].iter().eq([(1.into(), 0), (2.into(), 9)]));
    }
}
