//! Finding the process behind a connection through `/proc`. Without `/proc`, nothing is found.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use deepspan_core::data::{Greeting, Peer};
use deepspan_core::host::{living_thread, process_stat};
use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::addresses::{Addresses, Members};
use super::sockets::{self, Socket, canonical};
use super::{Machine, Origin, Program};

/// Searches may take a twentieth of one core, and five seconds of it at once: a full node
/// connects all at once when deepspan starts.
const SEARCH_SHARE: u64 = 20;
const SEARCH_BURST_NS: u64 = 5_000_000_000;
/// The kernel's `PF_FORKNOEXEC`.
const FORKED_WITHOUT_EXEC: u32 = 0x40;
const MAX_FORK_DEPTH: usize = 4;
const MAX_PROGRAMS: usize = 1024;

#[derive(Default)]
pub(in crate::io_join) struct ThisMachine {
    /// The monotonic time by which the searches so far are paid for.
    paid_until_ns: AtomicU64,
    /// By pid, with the start time that tells a reuse. Relayed spans ask with every request.
    programs: Mutex<HashMap<u32, (u64, Program)>>,
    addresses: Addresses,
}

impl Machine for ThisMachine {
    fn origin(&self, peer: &Peer, now_ns: u64) -> Option<Origin> {
        let greeting = peer.greeting.get().copied().unwrap_or_default();
        if let Some(pid) = peer.unix_pid {
            return Some(held_by([pid], greeting, &[]));
        }
        let (Some(remote), Some(local)) = (peer.remote, peer.local) else {
            return Some(Origin::Hidden);
        };
        if self.paid_until_ns.load(Relaxed) > now_ns + SEARCH_BURST_NS * SEARCH_SHARE {
            return None;
        }
        let started_ns = thread_cpu_ns();
        let origin = search(canonical(remote), canonical(local), greeting, &self.addresses);
        self.paid_until_ns.fetch_max(now_ns, Relaxed);
        self.paid_until_ns.fetch_add((thread_cpu_ns() - started_ns) * SEARCH_SHARE, Relaxed);
        Some(origin)
    }

    fn program(&self, pid: u32) -> Option<Program> {
        let started = process_stat("/proc", pid)?.starttime;
        if let Some((_, known)) = self.programs.lock().get(&pid).filter(|(at, _)| *at == started) {
            return Some(known.clone());
        }
        let program = read_program(pid)?;
        let mut programs = self.programs.lock();
        if programs.len() >= MAX_PROGRAMS {
            programs.clear();
        }
        programs.insert(pid, (started, program.clone()));
        Some(program)
    }

    fn is_alive(&self, pid: u32) -> bool {
        let pid = pid.try_into().ok().and_then(rustix::process::Pid::from_raw);
        pid.is_some_and(|pid| {
            rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH)
        })
    }
}

fn thread_cpu_ns() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Looks for the client's socket in the network namespaces that have its address, and in this one.
fn search(
    client: SocketAddr,
    server: SocketAddr,
    greeting: Greeting,
    addresses: &Addresses,
) -> Origin {
    let mut members = Members::default();
    for pid in all_pids() {
        let member = |id| Some((namespace(id, "net")?, id));
        if let Some((namespace, id)) = member(pid).or_else(|| member(living_thread(pid))) {
            members.entry(namespace).or_default().push(id);
        }
    }
    let own_members =
        namespace("self", "net").and_then(|own| members.remove(&own)).unwrap_or_default();
    let look = |viewpoint: &str, pids: &[u32]| {
        find(&read_sockets(viewpoint), pids, [client, server], greeting)
    };
    let here = || look("self", &own_members);
    if client.ip().is_loopback() {
        return here().unwrap_or(Origin::Hidden);
    }
    let in_owners = || {
        let owners = addresses.owners(client.ip());
        let mut places = owners.iter().filter_map(|owner| members.get(owner));
        places.find_map(|pids| look(&pids.last()?.to_string(), pids))
    };
    let in_new_owners = || {
        addresses.read_again(&members);
        in_owners()
    };
    in_owners().or_else(here).or_else(in_new_owners).unwrap_or(Origin::Elsewhere)
}

/// Who among `pids` holds the client's socket, if it is in `table`.
fn find(
    table: &[Socket],
    pids: &[u32],
    [client, server]: [SocketAddr; 2],
    greeting: Greeting,
) -> Option<Origin> {
    let from_client = || table.iter().filter(|it| it.local == client && !it.is_listening);
    // Address translation changes the server's address on the way, as a Kubernetes service does.
    let translated = || from_client().next().filter(|_| from_client().count() == 1);
    let socket = from_client().find(|it| it.remote == server).or_else(translated)?;
    let dialled_port = greeting.dialled_port.filter(|port| *port != server.port());
    let dialled =
        table.iter().filter(|it| it.is_listening && Some(it.local.port()) == dialled_port);
    let listeners: Vec<u64> = dialled.map(|it| it.inode).collect();
    Some(held_by(holders(socket.inode, pids), greeting, &listeners))
}

/// A holder of one of `listeners`, the sockets that the client believes it reached, is a proxy.
fn held_by(pids: impl IntoIterator<Item = u32>, greeting: Greeting, listeners: &[u64]) -> Origin {
    let mut programs: Vec<Program> = pids.into_iter().filter_map(read_program).collect();
    for program in &mut programs {
        let holds = |inode: &u64| descriptor_of(program.pid, *inode).is_some();
        program.is_relay |= greeting.is_forwarded || listeners.iter().any(holds);
    }
    if programs.is_empty() { Origin::Hidden } else { Origin::Held(programs.into()) }
}

/// Newest first, as a new connection is likelier to be from a new process.
fn all_pids() -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut pids: Vec<u32> =
        entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    pids.sort_unstable_by(|a, b| b.cmp(a));
    pids
}

fn read_sockets(viewpoint: &str) -> Vec<Socket> {
    let read =
        |file| fs::read_to_string(format!("/proc/{viewpoint}/net/{file}")).unwrap_or_default();
    sockets::parse(&(read("tcp") + &read("tcp6"))).collect()
}

fn holders(inode: u64, pids: &[u32]) -> Vec<u32> {
    let Some(descriptor) = pids.iter().find_map(|pid| descriptor_of(*pid, inode)) else {
        return Vec::new();
    };
    // A fork has the socket under the same number.
    let holds = |pid: &u32| {
        link_inode(&Path::new(&format!("/proc/{pid}/fd")).join(&descriptor), "socket")
            == Some(inode)
    };
    pids.iter().copied().filter(holds).collect()
}

fn descriptor_of(pid: u32, inode: u64) -> Option<PathBuf> {
    let mut entries = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    let entry = entries.find(|entry| link_inode(&entry.path(), "socket") == Some(inode))?;
    Some(entry.file_name().into())
}

fn namespace(process: impl std::fmt::Display, kind: &str) -> Option<u64> {
    link_inode(Path::new(&format!("/proc/{process}/ns/{kind}")), kind)
}

/// The number in a link to `kind:[number]`.
fn link_inode(link: &Path, kind: &str) -> Option<u64> {
    let target = fs::read_link(link).ok()?;
    target.to_str()?.strip_prefix(kind)?.strip_prefix(":[")?.strip_suffix(']')?.parse().ok()
}

fn read_text(pid: u32, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned())
}

/// Its pid in each namespace, from ours inwards.
fn nested_pids(pid: u32) -> Option<Vec<u32>> {
    let status = read_text(pid, "status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("NStgid:"))?;
    line.split_ascii_whitespace().map(|pid| pid.parse().ok()).collect()
}

/// `id` is the process, or one of its threads.
fn read_program(id: u32) -> Option<Program> {
    let pids = nested_pids(id)?;
    let pid = *pids.first()?;
    let thread = living_thread(pid);
    let executable = fs::read_link(format!("/proc/{thread}/exe"))
        .ok()
        .and_then(|path| {
            Some(path.file_name()?.to_str()?.trim_end_matches(" (deleted)").to_owned())
        })
        .unwrap_or_default();
    let comm = read_text(pid, "comm").unwrap_or_default();
    let runtimes = read_text(thread, "maps").filter(|maps| !maps.is_empty()).map(|maps| {
        let mut names: Vec<&str> =
            maps.lines().filter_map(|it| Some(it.rsplit_once('/')?.1)).collect();
        names.dedup();
        Program::runtimes_among(&names)
    });
    let fork_parent = |child: &u32| {
        let stat = process_stat("/proc", *child)?;
        (stat.flags & FORKED_WITHOUT_EXEC != 0).then_some(stat.ppid as u32)
    };
    let forked_from = std::iter::successors(fork_parent(&pid), fork_parent)
        .take(MAX_FORK_DEPTH)
        .filter_map(|ancestor| nested_pids(ancestor)?.last().copied());
    let cgroups = read_text(thread, "cgroup").unwrap_or_default();
    let containers = cgroups.split(|c: char| !c.is_ascii_hexdigit()).filter(|id| id.len() == 64);
    Some(Program {
        pid,
        parent: process_stat("/proc", pid)?.ppid as u32,
        inner_pid: *pids.last()?,
        pid_namespace: namespace(thread, "pid").unwrap_or(0),
        is_in_child_namespace: pids.len() > 1,
        shares_host_name: namespace(thread, "uts")
            .is_none_or(|it| Some(it) == namespace("self", "uts")),
        forked_from: forked_from.collect(),
        is_relay: Program::is_known_relay(&executable) || Program::is_known_relay(comm.trim_end()),
        executable,
        runtimes,
        containers: containers.map(str::to_owned).collect(),
    })
}
