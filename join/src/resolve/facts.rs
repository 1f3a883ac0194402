//! What the probe has seen, in wall time and with its threads and requests named.

use std::net::SocketAddr;
use std::sync::Arc;

use deepspan_core::data::io::{IoRow, Task};
use deepspan_core::data::wait::{ReplyId, Server};
use deepspan_core::data::{Interval, SpanContext};
use ring::digest::{SHA256, digest};

/// Any number that is one thread's own while it lives.
pub type ThreadId = u32;

/// A thread as it was when it waited.
#[derive(Debug, Clone, Default)]
pub struct Waiter {
    /// Ties this thread's facts together.
    pub id: ThreadId,
    /// None for a thread that may not be reported. Waits still pass through it.
    pub task: Option<Arc<Task>>,
    /// The span that it published as active. Empty ids mean that it was outside any span.
    pub context: Option<SpanContext>,
    /// The remote port of the connection that it was serving, if there was just one.
    pub serving_port: Option<u16>,
}

/// How a thread slept, which says whether it may just have been idle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SleepStyle {
    /// Uninterruptibly, as an idle thread never sleeps.
    InKernel,
    /// Until one thing should happen, which may be new work.
    Blocked,
    /// Until any of several things should happen.
    Polling,
}

/// What ended a sleep.
#[derive(Debug, Clone)]
pub enum Waker {
    /// The completion of this request, or the end of this pause by the dirty-page throttle.
    Request(IoRow),
    /// A thread that had been stalled itself.
    Thread(ThreadId),
}

/// A thread's sleep that slow I/O ended, directly or through another thread.
#[derive(Debug, Clone)]
pub struct Sleep {
    /// The thread that slept.
    pub waiter: Waiter,
    /// From falling asleep to being woken.
    pub during: Interval,
    /// When the thread last fell asleep polling, as an event loop does between its turns.
    pub polled_ns: u64,
    /// Whether it may just have been idle.
    pub style: SleepStyle,
    /// What ended it.
    pub waker: Waker,
}

/// The first byte of a reply, as both ends of its connection name it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    /// A byte in one direction of a TCP connection.
    Tcp {
        /// Both initial sequence numbers, which no translation of addresses changes.
        first_sequences: u64,
        /// The sequence number of that byte.
        sequence: u32,
    },
    /// Has no sequence numbers, so its replies are told apart by time.
    Unix {
        /// The kernel's address of the reading socket.
        reader: u64,
    },
}

impl Place {
    /// Sequence numbers help an attacker to inject into a connection, so only a hash leaves the host.
    pub fn id(self) -> Option<ReplyId> {
        let Self::Tcp { first_sequences, sequence } = self else { return None };
        let name = [&first_sequences.to_be_bytes()[..], &sequence.to_be_bytes()].concat();
        digest(&SHA256, &name).as_ref().first_chunk().copied().map(ReplyId)
    }
}

/// A slow wait for the bytes at `place`.
#[derive(Debug, Clone, Copy)]
pub struct Reception {
    /// From the start of the wait until the bytes were read.
    pub during: Interval,
    /// Matches the wait to the server's [`SlowReply`].
    pub place: Place,
}

/// A client's long wait for a reply on a socket.
#[derive(Debug, Clone)]
pub struct SlowCall {
    /// The thread that read the reply.
    pub waiter: Waiter,
    /// When it waited, and for which bytes.
    pub reception: Reception,
    /// The address that the call went to. None for a unix socket.
    pub peer: Option<SocketAddr>,
    /// Others had requests in flight on the connection, so the reply may be to any of them.
    pub is_multiplexed: bool,
    /// The server is certainly on this host.
    pub is_local: bool,
}

/// A reply that a server on this host took long to send.
#[derive(Debug, Clone)]
pub struct SlowReply {
    /// The thread that sent it.
    pub thread: ThreadId,
    /// The process that sent it.
    pub server: Server,
    /// From the request's arrival.
    pub during: Interval,
    /// When the request was read, if the thread has read other sockets since.
    pub interleaved_since_ns: Option<u64>,
    /// Matches the reply to the client's [`Reception`].
    pub place: Place,
    /// What the thread had itself waited to receive.
    pub upstream: Option<Reception>,
    /// The client is certainly on this host.
    pub is_local: bool,
}

/// One step that the probe reported, for [`Resolver::take`](super::Resolver::take).
#[derive(Debug, Clone)]
pub enum Fact {
    /// A thread slept until slow I/O ended.
    Sleep(Sleep),
    /// A client waited long for a reply.
    Call(SlowCall),
    /// A server took long to reply.
    Reply(SlowReply),
}
