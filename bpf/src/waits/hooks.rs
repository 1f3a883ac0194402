//! The groups of programs that follow waits. Each can be missing without harm to the others.

use crate::btf::Types;

pub(crate) const PROGRAM_PREFIX: &str = "wait_";

/// A group of programs that follows one kind of wait, if the kernel has what it needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    /// Sleeps and wake-ups, which lead from one thread to another's I/O.
    Scheduler,
    /// Reads and sends, which pair calls with their replies.
    Sockets,
    /// Keeps a wait whole when a signal interrupts it.
    Signals,
    /// Follows waits through the kernel's work queues.
    WorkItems,
    /// Follows waits for POSIX file locks, such as SQLite's.
    FileLocks,
    /// Pauses of writers that have dirtied too many pages.
    DirtyThrottle,
}

/// A program, and the tracepoint that it needs.
type OnTracepoint = (&'static str, &'static str);

/// A program, the function that it needs, and how many parameters it expects that to have.
const SOCKET_FUNCTIONS: [(&str, &str, usize); 4] = [
    ("wait_tcp_read", "tcp_recvmsg", 5),
    ("wait_tcp_sent", "tcp_sendmsg", 3),
    ("wait_unix_read", "unix_stream_recvmsg", 4),
    ("wait_unix_sent", "unix_stream_sendmsg", 3),
];

impl Hook {
    /// In the order in which they are attached.
    pub const ALL: [Self; 6] = [
        Self::Scheduler,
        Self::Sockets,
        Self::Signals,
        Self::WorkItems,
        Self::FileLocks,
        Self::DirtyThrottle,
    ];

    /// What goes unseen without it.
    pub fn loss(self) -> &'static str {
        match self {
            Self::Scheduler => "no wait is followed to another thread's I/O, a server's included",
            Self::Sockets => "calls to servers are not followed",
            Self::Signals => "a wait that a signal interrupts keeps only its last part",
            Self::WorkItems => "waits for writeback of new blocks and for the XFS log are missed",
            Self::FileLocks => "waits for SQLite's locks are missed",
            Self::DirtyThrottle => "dirty-page throttling is not shown",
        }
    }

    /// What a kernel must have for it.
    pub fn need(self) -> &'static str {
        match self {
            Self::Scheduler => "the tracepoints sched_switch and sched_waking",
            Self::Sockets => "Linux 6.3, or 5.19 with tracing of functions allowed",
            Self::Signals => "the tracepoint signal_deliver",
            Self::WorkItems => "the workqueue tracepoints",
            Self::FileLocks => "the tracepoint posix_lock_inode",
            Self::DirtyThrottle => "the tracepoint balance_dirty_pages",
        }
    }

    fn tracepoints(self) -> &'static [OnTracepoint] {
        match self {
            Self::Scheduler => &[("wait_switched", "sched_switch"), ("wait_woken", "sched_waking")],
            Self::Sockets => {
                &[("wait_read", "sock_recv_length"), ("wait_sent", "sock_send_length")]
            }
            Self::Signals => &[("wait_signalled", "signal_deliver")],
            Self::WorkItems => &[
                ("wait_work_started", "workqueue_execute_start"),
                ("wait_work_queued", "workqueue_queue_work"),
            ],
            Self::FileLocks => &[("wait_file_locked", "posix_lock_inode")],
            Self::DirtyThrottle => &[("wait_throttled", "balance_dirty_pages")],
        }
    }

    /// Its programs for this kernel, in the order to attach them. Empty if it cannot work.
    pub(crate) fn programs(self, types: &Types<'_>, traces_functions: bool) -> Vec<&'static str> {
        let tracepoints = self.tracepoints();
        if tracepoints.iter().all(|(_, name)| types.argument_count(name).is_some()) {
            return tracepoints.iter().map(|(program, _)| *program).collect();
        }
        let fits = |(_, function, count): &&(_, &str, usize)| {
            self == Self::Sockets
                && traces_functions
                && types.parameter_count(function) == Some(*count)
        };
        // Unix sockets may be in a module, and TCP is worth having without them.
        SOCKET_FUNCTIONS.iter().take_while(fits).map(|(program, ..)| *program).collect()
    }
}

/// The index of the length of the pause among the arguments of `balance_dirty_pages`.
pub(crate) fn pause_argument(types: &Types<'_>) -> u64 {
    types.argument_count("balance_dirty_pages").map_or(0, |count| count.saturating_sub(2) as u64)
}
