//! Giving stored waits to the requests that are about to leave.

use deepspan_core::data::Interval;
use deepspan_core::data::wait::{Awaited, Wait};
use deepspan_join::decide::wait::{Candidate, Candidates, Decision, Surroundings, decide};
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{Placed, Target, WaitStore};
use crate::io_join::held::Held;
use crate::io_join::identity::Identity;

/// Marks the parts of `held` whose process has waited within their time.
pub(in crate::io_join) fn find_waiters(
    store: &mut WaitStore,
    held: &mut Held,
    tolerance_ns: u64,
    now_ns: u64,
) {
    let locate = |identity: &Identity| match identity {
        Identity::Local(locator) => store.locate(locator),
        _ => None,
    };
    let mut pids: SmallVec<[_; 1]> = held.parts.iter().map(|part| locate(&part.identity)).collect();
    if store.names_spans() && pids.contains(&None) {
        for (_, part, span) in held.timed_spans() {
            pids[part] = pids[part].or_else(|| store.process_of(span));
        }
    }
    for (part, pid) in held.parts.iter_mut().zip(pids) {
        let Some(pid) = pid else {
            if let Identity::Local(locator) = &part.identity {
                store.note_unlocated_sender(locator, now_ns);
            }
            continue;
        };
        store.note_sender(pid, &part.service, now_ns);
        let range = part.allow_for_clock(part.stated, tolerance_ns);
        part.waiter = store.has_waits_within(pid, range).then_some(pid);
    }
}

/// Where a candidate is.
#[derive(Clone, Copy)]
struct Seat {
    /// An index into the requests that are due. None for one that stays.
    due: Option<usize>,
    part: usize,
    position: usize,
}

/// Returns the waits of each of `due`. The spans in `staying` take part as children and as rivals.
pub(in crate::io_join) fn place(
    store: &mut WaitStore,
    due: &[Held],
    staying: &[Held],
    tolerance_ns: u64,
) -> Vec<Vec<Placed>> {
    let mut placed: Vec<Vec<Placed>> = due.iter().map(|_| Vec::new()).collect();
    let pids: HashSet<u32> =
        due.iter().flat_map(|held| &held.parts).filter_map(|it| it.waiter).collect();
    for pid in pids {
        let (seats, spans) = candidates(pid, due, staying, tolerance_ns);
        let leaving = seats.iter().zip(&spans).filter(|(seat, _)| seat.due.is_some());
        let range = leaving.fold(Interval::EMPTY, |range, (_, span)| range.hull(span.open));
        let (spans, waits) = (Candidates::new(spans), store.take(pid, range));
        let threads = Threads::new(waits.iter().map(|stored| &stored.wait));
        for mut stored in waits {
            let surroundings = Surroundings {
                has_company: stored.has_company,
                thread_straddles: &|span| threads.straddles(stored.wait.task.tid, span),
            };
            let (seat, target) = match decide(&stored.wait, &spans, surroundings) {
                Decision::Parent(span, method) => {
                    (Some(seats[span]), Target::Parent(seats[span].position, method))
                }
                Decision::Links(rivals) => (
                    rivals.iter().map(|span| seats[*span]).find(|seat| seat.due.is_some()),
                    Target::Links(rivals.iter().map(|span| spans[*span].context).collect()),
                ),
                Decision::Nobody => (None, Target::Links(Vec::new())),
            };
            match seat {
                Some(Seat { due: Some(index), part, .. }) => {
                    store.placed.add(1);
                    if let Awaited::Call(call) = &mut stored.wait.awaited {
                        call.reply.iter_mut().for_each(|reply| store.leave_to_own_spans(reply));
                    }
                    placed[index].push(Placed { wait: stored.wait, part, target, miss: None });
                }
                _ => store.put_back(stored),
            }
        }
    }
    placed
}

fn candidates(
    pid: u32,
    due: &[Held],
    staying: &[Held],
    tolerance_ns: u64,
) -> (Vec<Seat>, Vec<Candidate>) {
    let requests = due.iter().zip((0..).map(Some)).chain(staying.iter().map(|held| (held, None)));
    let of_process =
        requests.filter(|(held, _)| held.parts.iter().any(|it| it.waiter == Some(pid)));
    let seated = of_process.flat_map(|(held, due)| {
        held.timed_spans().filter(move |(_, part, _)| held.parts[*part].waiter == Some(pid)).map(
            move |(position, index, span)| {
                let part = &held.parts[index];
                let open =
                    part.allow_for_clock(Interval::new(span.start_ns, span.end_ns), tolerance_ns);
                (Seat { due, part: index, position }, Candidate::of(span, part.language, open))
            },
        )
    });
    seated.unzip()
}

/// When each thread waited for I/O, in order of time.
struct Threads(HashMap<u32, Vec<Interval>>);

impl Threads {
    fn new<'a>(waits: impl Iterator<Item = &'a Wait>) -> Self {
        let mut threads: HashMap<u32, Vec<Interval>> = HashMap::default();
        // An event loop's calls overlap each other's spans.
        for wait in waits.filter(|wait| super::call_of(wait).is_none()) {
            threads.entry(wait.task.tid).or_default().push(wait.during);
        }
        threads.values_mut().for_each(|waits| waits.sort_unstable_by_key(|it| it.start_ns));
        Self(threads)
    }

    fn straddles(&self, tid: u32, span: Interval) -> bool {
        let waits = self.0.get(&tid).map_or(&[][..], Vec::as_slice);
        [span.start_ns, span.end_ns].into_iter().any(|edge_ns| {
            let before = &waits[..waits.partition_point(|wait| wait.start_ns < edge_ns)];
            before.last().is_some_and(|wait| wait.end_ns > edge_ns)
        })
    }
}
