//! A gateway's memory of slow replies.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use bytes::Bytes;
use deepspan_core::data::wait::ReplyId;
use deepspan_core::data::{Sender, wire};
use deepspan_core::engine::{Context, MemoryBudget, Reservation};
use deepspan_core::telemetry::{Counter, Gauge};
use parking_lot::Mutex;
use prost::Message;

use super::{GET_PATH, MAX_GET_IDS, MAX_PUT_REPORTS, PUT_PATH, decode, messages};
use crate::{GrpcRequest, Status};

/// An agent asks when the span arrives, which may be at the end of its join's window.
const MEMORY: Duration = Duration::from_secs(90);
const DEFAULT_LIMIT: usize = 64 << 20;
/// A report's place in the map and the queue, which are at worst half full.
const ENTRY_BYTES: usize = 2 * (size_of::<(Key, Box<[u8]>)>() + size_of::<(Key, Instant)>());

/// The hash of a tenant, and a reply.
type Key = (u64, ReplyId);

struct Reports {
    by_key: HashMap<Key, Box<[u8]>>,
    /// Oldest first.
    order: VecDeque<(Key, Instant)>,
    /// Nothing that arrived since is missing.
    complete_since: Instant,
    reservation: Reservation,
}

/// Keeps reports of slow replies for 90 seconds, each tenant's apart, for agents to ask for.
pub struct Directory {
    reports: Mutex<Reports>,
    tenants: RandomState,
    budget: MemoryBudget,
    limit: Option<usize>,
    stored: Counter,
    refused: Counter,
    shed: Counter,
    held_bytes: Gauge,
}

impl Directory {
    /// Without a `limit` in bytes it takes an eighth of the soft memory limit, up to 64 MiB.
    pub fn new(context: &Context, limit: Option<usize>) -> Self {
        let outcome = |outcome| {
            let help =
                "Reports of slow replies: stored, shed for lack of memory, or in a refused call.";
            let labels = [context.label(), ("outcome", outcome)];
            context.metrics.counter("deepspan_reply_directory_reports", help, &labels)
        };
        Self {
            reports: Mutex::new(Reports {
                by_key: HashMap::new(),
                order: VecDeque::new(),
                complete_since: Instant::now(),
                reservation: context.budget.reserve(0),
            }),
            tenants: RandomState::new(),
            budget: context.budget.clone(),
            limit,
            stored: outcome("stored"),
            refused: outcome("refused"),
            shed: outcome("shed"),
            held_bytes: context.metrics.gauge(
                "deepspan_reply_directory_held_bytes",
                "Memory of reports that wait to be asked for.",
                &[context.label()],
            ),
        }
    }

    /// Whether `path` is one of the directory's two gRPC methods.
    pub fn serves(path: &str) -> bool {
        path == PUT_PATH || path == GET_PATH
    }

    /// Answers a call that it [`serves`](Self::serves). A bad one gets `INVALID_ARGUMENT`.
    pub fn call(&self, request: &GrpcRequest<'_>) -> Result<Bytes, Status> {
        let (tenant, message) = (self.tenant(&request.sender), request.message.clone());
        let answer = match request.path {
            PUT_PATH => self.put(tenant, message).inspect_err(|_| self.refused.add(1)),
            _ => self.get(tenant, message),
        };
        answer.map_err(Status::invalid_argument)
    }

    /// Leaves out the headers in which the agents of one tenant differ.
    fn tenant(&self, sender: &Sender) -> u64 {
        let says_who = |(name, _): &(&str, &str)| {
            !name.starts_with("grpc-") && !matches!(*name, "user-agent" | "host" | ":authority")
        };
        let headers: Vec<_> = sender.metadata.iter().filter(says_who).collect();
        self.tenants.hash_one((headers, &sender.auth))
    }

    /// Stores all of the reports or none.
    fn put(&self, tenant: u64, message: Bytes) -> Result<Bytes, String> {
        // Counted first, as an empty entry takes far more memory decoded than encoded.
        if wire::repeated(&message, messages::ENTRIES).nth(MAX_PUT_REPORTS).is_some() {
            return Err(format!("one call may put at most {MAX_PUT_REPORTS} reports"));
        }
        let entries = messages::Entries::decode(message).map_err(|error| error.to_string())?;
        let check = |entry: &messages::Entry| {
            let id = entry.id[..].try_into().map_err(|_| "an id does not have 16 bytes")?;
            decode(&entry.report, u64::MAX).map_err(|error| error.to_string())?;
            Ok::<_, String>(((tenant, ReplyId(id)), Box::<[u8]>::from(&entry.report[..])))
        };
        let checked: Vec<_> = entries.entries.iter().map(check).collect::<Result<_, _>>()?;
        self.stored.add(checked.len());
        let (mut reports, now) = (self.reports.lock(), Instant::now());
        for (key, report) in checked {
            let bytes = reports.reservation.bytes() + ENTRY_BYTES + report.len();
            // The first report stands.
            if let Entry::Vacant(place) = reports.by_key.entry(key) {
                place.insert(report);
                reports.order.push_back((key, now));
                reports.reservation.resize(bytes);
            }
        }
        self.trim(&mut reports);
        Ok(Bytes::new())
    }

    fn get(&self, tenant: u64, message: Bytes) -> Result<Bytes, String> {
        let asked = messages::Ids::decode(message).map_err(|error| error.to_string())?;
        let (ids, rest) = asked.ids.as_chunks();
        if !rest.is_empty() || ids.len() > MAX_GET_IDS {
            return Err(format!(
                "one call may ask for at most {MAX_GET_IDS} ids, of 16 bytes each"
            ));
        }
        let reports = self.reports.lock();
        let find = |id: &[u8; 16]| {
            let report = Bytes::copy_from_slice(reports.by_key.get(&(tenant, ReplyId(*id)))?);
            Some(messages::Entry { id: Bytes::copy_from_slice(id), report })
        };
        let memory_ms = reports.complete_since.elapsed().min(MEMORY).as_millis() as u64;
        let entries =
            messages::Entries { entries: ids.iter().filter_map(find).collect(), memory_ms };
        Ok(entries.encode_to_vec().into())
    }

    /// Frees old reports. Call it now and then.
    pub fn expire(&self) {
        self.trim(&mut self.reports.lock());
    }

    fn trim(&self, reports: &mut Reports) {
        // Reports give way to spans when the process is short of memory.
        let soft_limit = self.budget.soft_limit();
        let others = self.budget.used().saturating_sub(reports.reservation.bytes());
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT.min(soft_limit / 8));
        let limit = limit.min(soft_limit.saturating_sub(others) / 2);
        let mut bytes = reports.reservation.bytes();
        while let Some(&(key, arrived)) = reports.order.front() {
            let is_old = arrived.elapsed() > MEMORY;
            if !is_old && bytes <= limit {
                break;
            }
            reports.order.pop_front();
            bytes -= reports.by_key.remove(&key).map_or(0, |report| ENTRY_BYTES + report.len());
            reports.complete_since = arrived;
            self.shed.add(usize::from(!is_old));
        }
        if reports.order.len() < reports.order.capacity() / 4 {
            reports.order.shrink_to_fit();
            reports.by_key.shrink_to_fit();
        }
        reports.reservation.resize(bytes);
        self.held_bytes.set(bytes as i64);
    }
}
