//! What the probe reports about waits.

use std::net::{Ipv6Addr, SocketAddr};

use deepspan_core::data::{SpanContext, SpanId, TraceId};

use crate::records::{RawContext, plain};

bitflags::bitflags! {
    /// How a thread waited, and what is known of its connection.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct WaitFlags: u16 {
        /// The record ends with the span that its thread published.
        const CONTEXT = 1 << 0;
        /// It slept until any of several things should happen, as in `epoll_wait`.
        const POLLING = 1 << 1;
        /// It slept uninterruptibly, as an idle thread never does.
        const IN_KERNEL = 1 << 2;
        /// Others had requests in flight on the connection.
        const MULTIPLEXED = 1 << 3;
        /// The thread has read other sockets since this one.
        const INTERLEAVED = 1 << 4;
        /// The peer is certainly on this host.
        const SAME_HOST = 1 << 5;
    }
}

plain! {
    /// A place in one direction of a connection, which both ends name alike.
    pub struct StreamPlace: 16 {
        /// The two initial sequence numbers, or the address of the reading unix socket.
        pub stream: u64,
        /// The TCP sequence number of the byte.
        pub sequence: u32,
        /// Not zero for a unix socket, which has no sequence numbers.
        pub is_unix: u32,
    }

    /// A slow wait for the bytes at `place`.
    pub struct Reception: 32 {
        /// When the wait began, in monotonic time.
        pub from_ns: u64,
        /// Zero if there was none.
        pub until_ns: u64,
        /// The first of the bytes that it waited for.
        pub place: StreamPlace,
    }

    /// A sleep, a call or a reply. Times are monotonic.
    pub struct WaitRecord: 160 {
        kind: u8,
        unused: u8,
        /// How the thread waited, and whether it published a span.
        pub flags: WaitFlags, // u16 in C
        /// The number in a [`ThreadRecord`](crate::records::ThreadRecord), or zero.
        pub thread: u32,
        /// In the initial PID namespace. It only ties records together.
        pub tid: u32,
        /// The remote port of the one connection that the thread was serving, or zero.
        pub serving_port: u16,
        peer_port: u16,
        /// When the sleep or the call began, or when a reply's request arrived.
        pub from_ns: u64,
        /// When the sleep or the call ended, or when the reply was sent.
        pub until_ns: u64,
        /// When the request completed, or when a reply's request was read.
        moment_ns: u64,
        /// The disk, or the tid of the waker.
        subject: u64,
        /// When a sleeper last fell asleep polling.
        pub polled_ns: u64,
        /// For a call or a reply, the reply's first byte.
        pub place: StreamPlace,
        /// For a reply, the receive that it had waited for.
        pub upstream: Reception,
        peer: [u8; 16], // u32 in C
        /// For a reply, the kernel's name for the server's process.
        pub process_name: [u8; 16], // char in C
        context: RawContext,
    }
}

/// What a [`WaitRecord`] reports, with the fields that only that kind has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitKind {
    /// A sleep that the completion of this request ended.
    ForRequest {
        /// The number in a [`DiskRecord`](crate::records::DiskRecord).
        disk: u16,
        /// With `disk`, finds the request's own record.
        complete_ns: u64,
    },
    /// A sleep that a thread ended which had been stalled itself.
    ForThread {
        /// The waker, as [`WaitRecord::tid`] names it.
        tid: u32,
    },
    /// A pause for having dirtied too many pages of this disk, reported as it begins.
    ForThrottle {
        /// The number in a [`DiskRecord`](crate::records::DiskRecord).
        disk: u16,
    },
    /// A client's slow wait for a reply on a socket.
    Call,
    /// A reply that a server was slow to send.
    Reply {
        /// When the thread read the request.
        read_ns: u64,
    },
}

impl WaitRecord {
    /// What it reports, with the fields that only that kind has.
    pub fn kind(&self) -> WaitKind {
        match self.kind {
            0 => WaitKind::ForRequest { disk: self.subject as u16, complete_ns: self.moment_ns },
            1 => WaitKind::ForThread { tid: self.subject as u32 },
            2 => WaitKind::ForThrottle { disk: self.subject as u16 },
            3 => WaitKind::Call,
            _ => WaitKind::Reply { read_ns: self.moment_ns },
        }
    }

    /// The thread's active span. None if it publishes none; empty outside a span.
    pub fn context(&self) -> Option<SpanContext> {
        let RawContext { trace_id, span_id } = self.context;
        let context = SpanContext { trace_id: TraceId(trace_id), span_id: SpanId(span_id) };
        self.flags.contains(WaitFlags::CONTEXT).then_some(context)
    }

    /// The address that a call went to. None for a unix socket.
    pub fn peer(&self) -> Option<SocketAddr> {
        let address = Ipv6Addr::from(self.peer).to_canonical();
        (self.peer_port != 0).then(|| SocketAddr::new(address, self.peer_port))
    }
}

/// What the probe has shed so far, by reason, in the order of [`WaitLosses::REASONS`].
#[derive(Debug, Clone, Copy, Default)]
pub struct WaitLosses(pub [u64; 5]);

impl WaitLosses {
    /// The values of the metric label `reason`.
    pub const REASONS: [&str; 5] =
        ["ring_full", "over_rate", "thread_evicted", "stamp_replaced", "socket_untracked"];
}
