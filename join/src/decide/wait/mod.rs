//! Which span was waiting. Each rule either decides or leaves the wait to the next.

mod candidates;

use deepspan_core::data::Interval;
use deepspan_core::data::io::{IoFlags, IoRow, JoinMethod};
use deepspan_core::data::wait::{Awaited, Wait};

pub use self::candidates::{Candidate, Candidates};
use super::claim::Lane;

const MAX_LINKS: usize = 32;
/// What a span may still have to do once the wait that held it has ended, beside a share of the wait.
const WRAP_UP_NS: u64 = 20_000_000;
/// Java reads two clocks as a trace begins. If it is preempted between them, all the trace is shifted.
const CLOCK_SLIP_NS: u64 = 25_000_000;

/// `block.join.method`, best evidence first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// The thread published the span as its active one.
    Context,
    /// The span named the thread.
    Thread,
    /// The span named the connection that the thread was serving.
    Connection,
    /// Only the process and the times match.
    Process,
}

impl Method {
    /// In the order of the variants, so that `method as usize` indexes it.
    pub const ALL: [Self; 4] = [Self::Context, Self::Thread, Self::Connection, Self::Process];

    /// The attribute value.
    pub fn name(self) -> &'static str {
        ["context", "thread", "connection", "process"][self as usize]
    }

    /// How `row` was joined, if it was.
    pub fn of(row: &IoRow) -> Option<Self> {
        Some(match row.join_method? {
            _ if row.flags.contains(IoFlags::BY_CONNECTION) => Self::Connection,
            JoinMethod::Context => Self::Context,
            JoinMethod::Thread => Self::Thread,
            JoinMethod::Process => Self::Process,
        })
    }

    /// Records on `row` that it was joined in this way. [`of`](Self::of) reads that back.
    pub fn mark(self, row: &mut IoRow) {
        row.flags.set(IoFlags::BY_CONNECTION, self == Self::Connection);
        row.join_method = Some(match self {
            Self::Context => JoinMethod::Context,
            Self::Thread | Self::Connection => JoinMethod::Thread,
            Self::Process => JoinMethod::Process,
        });
    }
}

/// Spans are indexes into the [`Candidates`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    /// This span was waiting, as told by this method.
    Parent(usize, Method),
    /// Any of these may have been the one, the likeliest first.
    Links(Vec<usize>),
    /// None of these spans, though one that is still to come may be.
    Nobody,
}

/// What else the waiter's process was doing.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// Other calls were under way during most of this one.
    pub has_company: bool,
    /// Whether another wait of the same thread runs over an edge of a span.
    pub thread_straddles: &'a dyn Fn(Interval) -> bool,
}

struct Case<'a> {
    wait: &'a Wait,
    spans: &'a Candidates,
    /// The spans that were open all through the wait, but for those of other threads.
    open: Vec<usize>,
    surroundings: Surroundings<'a>,
}

/// Tries the rules on `wait`, best evidence first. `spans` are those of the waiter's process.
pub fn decide(wait: &Wait, spans: &Candidates, surroundings: Surroundings<'_>) -> Decision {
    let mut open = spans.around(wait.during);
    open.retain(|span| wait.is_multiplexed || spans[*span].lane.is_of(&wait.task) != Some(false));
    let case = Case { wait, spans, open, surroundings };
    let rules: &[fn(&Case<'_>) -> Option<Decision>] = match &wait.awaited {
        // Its row takes the other methods.
        Awaited::Io(stalls)
            if stalls
                .iter()
                .all(|it| it.via.is_empty() && !it.row.flags.contains(IoFlags::THROTTLE)) =>
        {
            &[by_own_row, by_connection]
        }
        _ => &[shared_connection, by_context, by_thread, by_connection, by_process],
    };
    rules.iter().find_map(|rule| rule(&case)).unwrap_or(Decision::Nobody)
}

/// A span that names the thread gets the thread's own request without any wait.
fn by_own_row(case: &Case<'_>) -> Option<Decision> {
    by_thread(case).map(|_| Decision::Nobody)
}

/// With several requests in flight on a connection, a reply may be to any of them.
fn shared_connection(case: &Case<'_>) -> Option<Decision> {
    case.wait.is_multiplexed.then(|| case.links(case.open.clone()))
}

/// The thread named its span. A goroutine may have inherited one that has since ended.
fn by_context(case: &Case<'_>) -> Option<Decision> {
    let named = case.spans.named(case.wait.context?);
    let during = case.wait.during;
    let was_open = |span: &usize| {
        2 * case.spans[*span].open.intersection(during).length_ns() > during.length_ns()
    };
    let Some(named) = named.filter(was_open) else { return Some(Decision::Nobody) };
    // Instrumentation often makes a span for a call without making it the active one.
    let mut calls = case.open.clone();
    let is_call = matches!(case.wait.awaited, Awaited::Call(_));
    calls.retain(|span| is_call && case.spans[*span].is_client && case.released(*span));
    Some(Decision::Parent(case.spans.descend(named, &calls), Method::Context))
}

/// The span named its thread, which ran no other trace meanwhile.
fn by_thread(case: &Case<'_>) -> Option<Decision> {
    let mut own = case.open.clone();
    own.retain(|span| case.spans[*span].lane.is_of(&case.wait.task) == Some(true));
    Some(Decision::Parent(case.spans.innermost(&own)?, Method::Thread))
}

/// The thread was serving the connection that a server span names.
fn by_connection(case: &Case<'_>) -> Option<Decision> {
    let port = case.wait.serving_port.filter(|_| case.spans.name_ports)?;
    let names_port = |span: &usize| case.spans[*span].peer_port == Some(port);
    let open = if case.open.iter().any(names_port) {
        case.open.clone()
    } else {
        case.open_if_clock_slipped()
    };
    let serving: Vec<usize> = open.iter().copied().filter(names_port).collect();
    Some(match case.spans.innermost(&serving) {
        Some(top) => Decision::Parent(case.spans.descend(top, &open), Method::Connection),
        // Clients at two addresses can have one port. With none, its span is still to come.
        None => case.links(serving),
    })
}

/// Only time is left: a span that was held by a wait ends soon after it.
fn by_process(case: &Case<'_>) -> Option<Decision> {
    let Case { wait, spans, surroundings, .. } = case;
    let is_throttle = matches!(&wait.awaited, Awaited::Io(stalls)
        if stalls.iter().all(|stall| stall.row.flags.contains(IoFlags::THROTTLE)));
    let mut held = case.open.clone();
    // A thread whose waits run across a span's edges was not working for that span.
    held.retain(|span| {
        let open = spans[*span].open;
        (is_throttle || case.released(*span)) && !(surroundings.thread_straddles)(open)
    });
    // A span that names a cut name is on one of the threads that have it.
    held.retain(|span| !matches!(spans[*span].lane, Lane::Name(name) if name.may_be_cut() && !name.is_of(&wait.task)));
    if wait.may_be_idle {
        return None;
    }
    Some(match spans.innermost(&held).filter(|_| !surroundings.has_company) {
        Some(span) => Decision::Parent(span, Method::Process),
        None => case.links(held),
    })
}

impl Case<'_> {
    /// As `open`, but a span may miss an eighth of the wait at each end, up to [`CLOCK_SLIP_NS`].
    fn open_if_clock_slipped(&self) -> Vec<usize> {
        let during = self.wait.during;
        let slip_ns = CLOCK_SLIP_NS.min(during.length_ns() / 8);
        let middle = Interval::new(during.start_ns + slip_ns, during.end_ns - slip_ns);
        let mut open = self.spans.around(middle);
        open.retain(|span| self.spans[*span].lane.is_of(&self.wait.task) != Some(false));
        open
    }

    /// Whether `span` ended soon after the wait did.
    fn released(&self, span: usize) -> bool {
        let during = self.wait.during;
        self.spans[span].open.end_ns <= during.end_ns + WRAP_UP_NS + during.length_ns() / 4
    }

    /// The shortest of `spans` in each trace.
    fn links(&self, mut spans: Vec<usize>) -> Decision {
        let length_ns = |span: &usize| self.spans[*span].open.length_ns();
        spans.sort_unstable_by_key(|span| (self.spans[*span].context.trace_id, length_ns(span)));
        spans.dedup_by_key(|span| self.spans[*span].context.trace_id);
        spans.sort_by_key(length_ns);
        spans.truncate(MAX_LINKS);
        if spans.is_empty() { Decision::Nobody } else { Decision::Links(spans) }
    }
}

#[cfg(test)]
mod tests;
