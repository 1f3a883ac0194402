//! Waits: a thread, an interval, and what it waited for, followed down to block requests.
//!
//! These travel beside a pipeline's batches, straight from the probe to the join.

use std::net::SocketAddr;
use std::sync::Arc;

use super::attributes::put_on_span;
use super::fields::array_value;
use super::io::{IoRow, Task, keys};
use super::wire::Put;
use super::{Interval, SpanContext, Value};

/// The most servers that one wait is followed through, as from a pooler to a primary to a standby.
pub const MAX_SERVERS: usize = 4;
/// The most requests that one wait or reply carries.
pub const MAX_STALLS: usize = 16;

bitflags::bitflags! {
    /// How a wait reached a request: `block.join.via`. Empty for a thread's own request.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Via: u8 {
        /// Through a call to a server.
        const SOCKET = 1 << 0;
        /// That server is on another host.
        const REMOTE = 1 << 1;
        /// Through a thread that had waited for the request, and then woke the sleeper.
        const WAKE = 1 << 2;
        /// The request's completion woke a thread that had not submitted it.
        const COMPLETION = 1 << 3;
    }
}

impl Via {
    /// Appends the attribute to the encoded fields of a span, unless this is empty.
    pub fn put_on_span(self, span: &mut Vec<u8>) {
        let mut array = Vec::new();
        for (name, _) in self.iter_names() {
            let name = name.to_ascii_lowercase();
            array.put_message(array_value::VALUES, |element| {
                Value::from(name.as_str()).encode(element)
            });
        }
        if !array.is_empty() {
            put_on_span(span, keys::JOIN_VIA, Value::Array(&array));
        }
    }
}

/// A request at the root of a wait.
#[derive(Debug, Clone, PartialEq)]
pub struct Stall {
    /// A copy under its submitter, without the time before the wait began.
    pub row: IoRow,
    /// How the wait reached it.
    pub via: Via,
}

/// Names the bytes with which a server ended a call over TCP. Both ends work out the same value,
/// whatever translates addresses between them, and it reveals no sequence number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplyId(pub [u8; 16]);

/// The process that sent a reply.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Server {
    /// The name that it was started under, such as `postgres`.
    pub name: String,
    /// As the deepspan on its host sees it.
    pub pid: u32,
    /// The name of its host.
    pub host: String,
    /// The container that it runs in.
    pub container_id: Option<String>,
}

/// A server's slow answer, and what held it up. It may have waited for nothing that was traced.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reply {
    /// Who sent it.
    pub server: Server,
    /// From when the request arrived until the reply was sent.
    pub during: Interval,
    /// At most [`MAX_STALLS`].
    pub stalls: Vec<Stall>,
    /// A call that the server waited for in turn.
    pub upstream: Option<Box<Call>>,
}

/// A slow wait for the peer of a connection.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Call {
    /// Until the reply's first bytes were read.
    pub during: Interval,
    /// The address that was dialled. None for a unix socket.
    pub peer: Option<SocketAddr>,
    /// None for a unix socket.
    pub id: Option<ReplyId>,
    /// None until the server's side of it is known.
    pub reply: Option<Reply>,
}

/// What a thread waited for.
#[derive(Debug, Clone, PartialEq)]
pub enum Awaited {
    /// It slept until these requests had completed.
    Io(Vec<Stall>),
    /// It waited for a server.
    Call(Box<Call>),
}

/// One wait of a thread that may have been running a span.
#[derive(Debug, Clone, PartialEq)]
pub struct Wait {
    /// The thread that waited.
    pub task: Arc<Task>,
    /// As in [`IoSource::context`](super::io::IoSource::context).
    pub context: Option<SpanContext>,
    /// The remote port of the connection whose request the thread was handling, where it handles
    /// one at a time.
    pub serving_port: Option<u16>,
    /// Other threads or spans had requests in flight on the same connection.
    pub is_multiplexed: bool,
    /// It slept as a thread does that has no work, so time alone cannot tie it to a span.
    pub may_be_idle: bool,
    /// The part of the wait that `awaited` accounts for.
    pub during: Interval,
    /// What it waited for.
    pub awaited: Awaited,
}

/// A reply that no call on this host has claimed, so its client may be on another.
#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    /// What its client will ask for.
    pub id: ReplyId,
    /// The reply.
    pub reply: Reply,
}

/// One round of the probe's findings. They precede the watermark that covers them.
#[derive(Debug, Clone, Default)]
pub struct Waits {
    /// For spans on this host.
    pub waits: Vec<Wait>,
    /// For spans on other hosts.
    pub reports: Vec<Report>,
}

impl Call {
    /// The replies of the servers behind this call, nearest first.
    pub fn replies(&self) -> impl Iterator<Item = &Reply> {
        std::iter::successors(self.reply.as_ref(), |reply| reply.upstream.as_ref()?.reply.as_ref())
    }

    /// The requests at the root of this call, whichever server waited for them.
    pub fn stalls(&self) -> impl Iterator<Item = &Stall> {
        self.replies().flat_map(|reply| &reply.stalls)
    }
}
