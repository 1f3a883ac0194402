//! An agent's side: putting reports in the gateways' directories, and asking for them.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use deepspan_core::data::wait::ReplyId;
use futures_util::future::join_all;
use parking_lot::Mutex;
use prost::Message;

use super::{GET_PATH, MAX_GET_IDS, MAX_PUT_REPORTS, PUT_PATH, messages};
use crate::{Code, GrpcClient};

/// Each report goes to this many gateways, so that one may fail, come or go.
const COPIES: usize = 2;
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a gateway is left alone, so that spans are not held for it again and again.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(5);
const REST_IF_UNSUPPORTED: Duration = Duration::from_secs(60);

/// A backend that may keep a directory of replies.
#[derive(Clone)]
pub struct Gateway {
    /// Its endpoint, which all agents must spell alike.
    pub name: String,
    /// The connection that also carries OTLP to it.
    pub client: Arc<GrpcClient>,
}

/// What an exporter offers whose backends may be gateways.
pub trait Gateways: Send + Sync {
    /// The backends as they are now. It is asked for each call, as they may change.
    fn current(&self) -> Vec<Gateway>;
}

impl Gateways for Vec<Gateway> {
    fn current(&self) -> Vec<Gateway> {
        self.clone()
    }
}

/// Why a report was not had, the most definite answer first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Miss {
    /// The gateway remembers that time, and has no report of the reply.
    NotReported,
    /// The gateway has restarted since the reply, or has had to shed reports of that age.
    GatewayForgot,
    /// It gave an error or no answer in time, or there is no gateway.
    GatewayFailed,
    /// It is of an earlier release, or is not deepspan.
    GatewayUnsupported,
}

/// Puts reports in the gateways' directories and gets them, leaving a failed gateway alone a while.
pub struct Client {
    gateways: Arc<dyn Gateways>,
    resting: Mutex<HashMap<String, (Instant, Miss)>>,
}

impl Client {
    /// A client of whichever backends `gateways` lists at each call.
    pub fn new(gateways: Arc<dyn Gateways>) -> Self {
        Self { gateways, resting: Mutex::default() }
    }

    /// Why no gateway can be asked now, if none can.
    pub fn outage(&self) -> Option<Miss> {
        let misses: Option<Vec<Miss>> =
            self.gateways.current().iter().map(|it| self.rest(it)).collect();
        Some(misses?.into_iter().min().unwrap_or(Miss::GatewayFailed))
    }

    /// Returns for each encoded report whether some gateway took it.
    pub async fn put(&self, reports: &[(ReplyId, Bytes)]) -> Vec<Result<(), Miss>> {
        let calls = self.route(reports.iter().map(|(id, _)| *id), MAX_PUT_REPORTS);
        let answers = calls.iter().map(|(gateway, indexes)| {
            let entry = |index: &usize| {
                let (id, report) = &reports[*index];
                messages::Entry { id: Bytes::copy_from_slice(&id.0), report: report.clone() }
            };
            let entries =
                messages::Entries { entries: indexes.iter().map(entry).collect(), memory_ms: 0 };
            self.call(gateway, PUT_PATH, entries.encode_to_vec())
        });
        let answers = join_all(answers).await;
        let outcomes = calls.iter().zip(&answers).flat_map(|((_, indexes), answer)| {
            indexes
                .iter()
                .map(move |index| (*index, answer.as_ref().map(drop).map_err(|miss| *miss)))
        });
        best(reports.len(), outcomes)
    }

    /// Returns the encoded report of each reply, given with how long ago it was received.
    pub async fn get(&self, wanted: &[(ReplyId, Duration)]) -> Vec<Result<Bytes, Miss>> {
        let calls = self.route(wanted.iter().map(|(id, _)| *id), MAX_GET_IDS);
        let answers = calls.iter().map(|(gateway, indexes)| async {
            let ids = indexes.iter().flat_map(|index| wanted[*index].0.0).collect();
            let answer =
                self.call(gateway, GET_PATH, messages::Ids { ids }.encode_to_vec()).await?;
            messages::Entries::decode(answer).map_err(|_| Miss::GatewayFailed)
        });
        let answers = join_all(answers).await;
        let find = |answer: &Result<messages::Entries, Miss>, index: usize| {
            let (answer, (id, age)) = (answer.as_ref().map_err(|miss| *miss)?, wanted[index]);
            let entry = answer.entries.iter().find(|entry| entry.id == id.0[..]);
            let remembers = Duration::from_millis(answer.memory_ms) >= age;
            let miss = if remembers { Miss::NotReported } else { Miss::GatewayForgot };
            entry.map(|entry| entry.report.clone()).ok_or(miss)
        };
        let outcomes = calls.iter().zip(&answers).flat_map(|((_, indexes), answer)| {
            indexes.iter().map(move |index| (*index, find(answer, *index)))
        });
        best(wanted.len(), outcomes)
    }

    /// The calls to make, each with the indexes of at most `per_call` of the ids.
    fn route(
        &self,
        ids: impl Iterator<Item = ReplyId>,
        per_call: usize,
    ) -> Vec<(Gateway, Vec<usize>)> {
        let gateways = self.gateways.current();
        let mut shares = vec![Vec::new(); gateways.len()];
        let mut ranking: Vec<(u64, usize)> =
            gateways.iter().map(|it| hash(it.name.as_bytes(), 0)).zip(0..).collect();
        for (index, id) in ids.enumerate() {
            ranking.sort_by_cached_key(|(seed, _)| Reverse(hash(&id.0, *seed)));
            ranking.iter().take(COPIES).for_each(|(_, gateway)| shares[*gateway].push(index));
        }
        let calls = gateways.iter().zip(&shares).flat_map(|(gateway, share)| {
            share.chunks(per_call).map(|indexes| (gateway.clone(), indexes.to_vec()))
        });
        calls.collect()
    }

    fn rest(&self, gateway: &Gateway) -> Option<Miss> {
        let (until, miss) = *self.resting.lock().get(&gateway.name)?;
        (Instant::now() < until).then_some(miss)
    }

    async fn call(
        &self,
        gateway: &Gateway,
        path: &'static str,
        message: Vec<u8>,
    ) -> Result<Bytes, Miss> {
        if let Some(miss) = self.rest(gateway) {
            return Err(miss);
        }
        let answer =
            tokio::time::timeout(PATIENCE, gateway.client.call(path, message.into())).await;
        let (miss, rest) = match answer {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(status)) if status.code() == Code::Unimplemented => {
                (Miss::GatewayUnsupported, REST_IF_UNSUPPORTED)
            }
            failure => {
                tracing::debug!(
                    gateway = gateway.name,
                    ?failure,
                    "the reply directory did not answer"
                );
                (Miss::GatewayFailed, REST_AFTER_FAILURE)
            }
        };
        let (mut resting, now) = (self.resting.lock(), Instant::now());
        resting.retain(|_, (until, _)| now < *until);
        resting.insert(gateway.name.clone(), (now + rest, miss));
        Err(miss)
    }
}

/// For each index up to `count`, a success or else the most definite miss.
fn best<T>(
    count: usize,
    outcomes: impl Iterator<Item = (usize, Result<T, Miss>)>,
) -> Vec<Result<T, Miss>> {
    let mut best: Vec<Option<Result<T, Miss>>> = (0..count).map(|_| None).collect();
    for (index, outcome) in outcomes {
        if best[index].as_ref().is_none_or(|known| outcome.as_ref().err() < known.as_ref().err()) {
            best[index] = Some(outcome);
        }
    }
    best.into_iter().map(|outcome| outcome.unwrap_or(Err(Miss::GatewayFailed))).collect()
}

/// FNV-1a with SplitMix64's finish. Agents of every release must agree on it.
pub(super) fn hash(bytes: &[u8], seed: u64) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    let hash = bytes.iter().fold(0xcbf2_9ce4_8422_2325 ^ seed, step);
    let hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ hash >> 31
}
