//! Which process on this host a span came from.

mod addresses;
mod procfs;
mod program;
mod sockets;

use std::sync::{Arc, Weak};

use deepspan_core::data::io::Process;
use deepspan_core::data::{Peer, Resource, Sender};
use deepspan_core::host;
use foldhash::HashMap;
use parking_lot::Mutex;

pub(super) use self::procfs::ThisMachine;
pub(super) use self::program::Program;
use super::metrics::Advice;
use deepspan_join::decide::claim::{Language, integer};

const SHARDS: usize = 16;
/// A connection whose owner was not found is looked at again after this long.
const RETRY_NS: u64 = 10_000_000_000;
/// Docker's short form.
const MIN_CONTAINER_ID: usize = 12;

/// What a resource says about its process.
#[derive(Debug, Default)]
pub(super) struct Statement<'a> {
    pub service: &'a str,
    pid: Option<u32>,
    host_name: Option<&'a str>,
    container_id: Option<&'a str>,
    language: Option<&'a str>,
    executable: Option<&'a str>,
}

impl<'a> Statement<'a> {
    pub fn of(resource: &'a Resource) -> Self {
        let mut statement = Self::default();
        let mut inner_pid = None;
        for (key, value) in resource.attributes() {
            let text = || value.as_str().filter(|text| !text.is_empty());
            let pid = || integer(value)?.try_into().ok().filter(|pid| *pid != 0);
            match key {
                b"service.name" => statement.service = text().unwrap_or_default(),
                b"process.pid" => statement.pid = pid(),
                b"process.vpid" => inner_pid = pid(),
                b"host.name" => statement.host_name = text(),
                // Kubernetes puts the runtime in front, as in `containerd://`.
                b"container.id" => {
                    statement.container_id = text().and_then(|id| id.rsplit('/').next())
                }
                b"telemetry.sdk.language" => statement.language = text(),
                b"process.executable.name" => statement.executable = text(),
                _ => {}
            }
        }
        statement.pid = inner_pid.or(statement.pid);
        statement.container_id.take_if(|id| id.len() < MIN_CONTAINER_ID);
        statement
    }

    pub fn language(&self) -> Language {
        Language::from_name(self.language)
    }
}

/// How to find a process among those that did I/O.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Locator {
    /// In deepspan's PID namespace.
    Pid(u32),
    InNamespace {
        namespace: u64,
        inner_pid: u32,
    },
    InContainer {
        id: String,
        pid: u32,
    },
}

impl Locator {
    pub fn fits(&self, process: &Process) -> bool {
        match self {
            Self::Pid(pid) => process.pid == *pid,
            Self::InNamespace { namespace, inner_pid } => {
                process.pid_namespace == *namespace && process.inner_pid == *inner_pid
            }
            Self::InContainer { id, pid } => {
                (process.inner_pid == *pid || process.pid == *pid)
                    && process.container_id.as_ref().is_some_and(|own| own.starts_with(id))
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Identity {
    Local(Locator),
    /// Perhaps on this host, with the change that would tell.
    Unknown(Advice),
    Remote,
}

/// The other end of a connection.
#[derive(Debug, Clone)]
pub(super) enum Origin {
    /// The processes that hold the socket. There are several after a fork.
    Held(Arc<[Program]>),
    /// It is on this host, but its process has gone or may not be inspected.
    Hidden,
    Elsewhere,
}

/// What the join asks of the operating system.
pub(super) trait Machine: Send + Sync {
    /// None if the search has used up its share of time.
    fn origin(&self, peer: &Peer, now_ns: u64) -> Option<Origin>;

    fn program(&self, pid: u32) -> Option<Program>;

    fn is_alive(&self, pid: u32) -> bool;
}

struct Connection {
    /// Also keeps the address, which is the key, from being reused.
    peer: Weak<Peer>,
    origin: Origin,
    checked_ns: u64,
    /// It has carried the spans of a process other than its owner.
    relays: bool,
}

pub(super) struct Identifier {
    machine: Box<dyn Machine>,
    host_names: Vec<String>,
    connections: [Mutex<HashMap<usize, Connection>>; SHARDS],
}

impl Identifier {
    pub fn new(machine: Box<dyn Machine>, aliases: &[String]) -> Self {
        let host_names = aliases.iter().cloned().chain([host::name().into()]).collect();
        Self { machine, host_names, connections: Default::default() }
    }

    pub fn is_alive(&self, pid: u32) -> bool {
        self.machine.is_alive(pid)
    }

    pub fn forget_closed_connections(&self) {
        for shard in &self.connections {
            shard.lock().retain(|_, connection| connection.peer.strong_count() > 0);
        }
    }

    /// Call this before the sender is answered, as it may exit straight afterwards.
    pub fn identify(&self, statement: &Statement<'_>, sender: &Sender, now_ns: u64) -> Identity {
        let Some(peer) = &sender.peer else {
            return self.identify_relayed(statement, &Origin::Elsewhere);
        };
        let (origin, relays) = self.connection(peer, now_ns);
        let Origin::Held(holders) = &origin else {
            return self.identify_relayed(statement, &origin);
        };
        let possible = || holders.iter().filter(|holder| holder.could_have_made(statement, relays));
        // A child holds the socket because it inherited it. The parent opened it, and writes to it.
        let mut authors =
            possible().filter(|holder| possible().all(|other| other.pid != holder.parent));
        let author = match (authors.next(), authors.next()) {
            (Some(author), None) => Some(author),
            // The forks of a parent that has closed it, of which any may be using the socket.
            (Some(_), Some(_)) if statement.pid.is_none() => {
                return Identity::Unknown(Advice::SendProcessId);
            }
            (Some(_), Some(_)) => return Identity::Unknown(Advice::SendDirectly),
            (None, _) => None,
        };
        match author {
            // A container has a host name of its own.
            Some(author) if author.shares_host_name && self.names_another_host(statement) => {
                Identity::Remote
            }
            Some(author) => Identity::Local(Locator::Pid(author.pid)),
            None => {
                if !relays && statement.pid.is_some() {
                    let (mut shard, key) = self.shard(peer);
                    shard.entry(key).and_modify(|connection| connection.relays = true);
                }
                self.identify_relayed(statement, &origin)
            }
        }
    }

    /// For spans whose connection does not lead to their process, so that they must name it.
    fn identify_relayed(&self, statement: &Statement<'_>, origin: &Origin) -> Identity {
        if let (Some(id), Some(pid)) = (statement.container_id, statement.pid) {
            return Identity::Local(Locator::InContainer { id: id.into(), pid });
        }
        let names_this_host = statement.host_name.is_some() && !self.names_another_host(statement);
        let relay = match origin {
            Origin::Elsewhere if !self.names_this_host_exactly(statement) => {
                return Identity::Remote;
            }
            Origin::Held(holders) => holders.first(),
            _ => None,
        };
        if self.names_another_host(statement) {
            return Identity::Remote;
        }
        let Some(pid) = statement.pid else {
            let is_hidden = matches!(origin, Origin::Hidden);
            return Identity::Unknown(if is_hidden {
                Advice::AllowProcAccess
            } else {
                Advice::SendProcessId
            });
        };
        // An agent may be forwarding for any host, and every container has a process 1.
        if pid == 1 || !names_this_host && relay.is_some_and(|relay| relay.is_relay) {
            return Identity::Unknown(Advice::SendDirectly);
        }
        match relay.filter(|relay| relay.is_in_child_namespace && !relay.is_relay) {
            Some(relay) => Identity::Local(Locator::InNamespace {
                namespace: relay.pid_namespace,
                inner_pid: pid,
            }),
            None if self.machine.program(pid).is_some_and(|named| !named.resembles(statement)) => {
                Identity::Unknown(Advice::SendDirectly)
            }
            None => Identity::Local(Locator::Pid(pid)),
        }
    }

    /// Other hosts may share this one's short name, and any may call itself `localhost`.
    fn names_this_host_exactly(&self, statement: &Statement<'_>) -> bool {
        let stated = statement.host_name.filter(|name| !name.starts_with("localhost"));
        stated.is_some_and(|stated| {
            self.host_names.iter().any(|own| own.eq_ignore_ascii_case(stated))
        })
    }

    fn names_another_host(&self, statement: &Statement<'_>) -> bool {
        // A name without a domain is the same host as that name with one.
        let is_short_for = |short: &str, long: &str| {
            long.split_once('.').is_some_and(|(label, _)| label.eq_ignore_ascii_case(short))
        };
        statement.host_name.is_some_and(|stated| {
            !self.host_names.iter().any(|own| {
                own.eq_ignore_ascii_case(stated)
                    || is_short_for(own, stated)
                    || is_short_for(stated, own)
            })
        })
    }

    fn shard(
        &self,
        peer: &Arc<Peer>,
    ) -> (parking_lot::MutexGuard<'_, HashMap<usize, Connection>>, usize) {
        let key = Arc::as_ptr(peer).addr();
        (self.connections[key / size_of::<Peer>() % SHARDS].lock(), key)
    }

    fn connection(&self, peer: &Arc<Peer>, now_ns: u64) -> (Origin, bool) {
        let (shard, key) = self.shard(peer);
        let known = shard.get(&key).map(|it| (it.origin.clone(), it.relays, it.checked_ns));
        drop(shard);
        let relays = known.as_ref().is_some_and(|(_, relays, _)| *relays);
        if let Some((origin, _, checked_ns)) = known {
            let is_settled = match &origin {
                Origin::Held(holders) => holders.len() == 1,
                Origin::Hidden => false,
                Origin::Elsewhere => true,
            };
            if is_settled || now_ns < checked_ns + RETRY_NS {
                return (origin, relays);
            }
        }
        let Some(origin) = self.machine.origin(peer, now_ns) else {
            let is_loopback = peer.remote.is_some_and(|address| address.ip().is_loopback());
            return (if is_loopback { Origin::Hidden } else { Origin::Elsewhere }, relays);
        };
        let connection = Connection {
            peer: Arc::downgrade(peer),
            origin: origin.clone(),
            checked_ns: now_ns,
            relays,
        };
        self.shard(peer).0.insert(key, connection);
        (origin, relays)
    }
}
