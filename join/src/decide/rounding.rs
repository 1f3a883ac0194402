//! Recovering when spans ran whose clock only counts milliseconds.
//!
//! Node's SDK rounds a span's start down and measures its length exactly, so the span really ran up
//! to a millisecond later, and quick requests seem to overlap. If they ran one at a time, and each
//! I/O within one of them, few placements are possible. A span is narrowed to cover all of those.

use foldhash::HashMap;

use super::claim::Claim;
use deepspan_core::data::Interval;

/// How much later than it says a rounded span may have begun.
pub const ROUNDING_NS: u64 = 1_000_000;
/// With more I/O than this within a millisecond of one edge of a span, it is left as it is.
const MAX_CHOICES: usize = 16;

/// This many spans that could all have done some number of I/Os are taken to have done it.
const MIN_ALIKE: usize = 20;

/// What the possible placements of a span allow.
#[derive(Clone, Copy)]
struct Fit {
    open: Interval,
    most_io: usize,
}

/// One way for a span to hold the I/O from `first` up to `next`, and the starts that allow it.
struct Placement {
    first: usize,
    next: usize,
    starts: Interval,
}

/// Narrows the rounded `claims`, given the submission and completion of each I/O in order of
/// submission. Returns false, and leaves them wide, if they cannot have run one at a time.
pub fn narrow(claims: &mut [Claim], io: &[Interval]) -> bool {
    let index_of: HashMap<_, _> =
        claims.iter().enumerate().map(|(index, claim)| (claim.context.span_id, index)).collect();
    let parent = |index: &usize| index_of.get(&claims[*index].parent).copied();
    let root_of =
        |index| std::iter::successors(Some(index), parent).take(64).last().unwrap_or(index);
    let root_of: Vec<usize> = (0..claims.len()).map(root_of).collect();

    let mut roots: Vec<(usize, Interval)> = Vec::new();
    for (index, claim) in claims.iter_mut().enumerate() {
        let Some(stated) = claim.rounded else { return false };
        claim.open = Interval { end_ns: stated.end_ns.saturating_add(ROUNDING_NS), ..stated };
        roots.extend((root_of[index] == index).then_some((index, stated)));
    }
    // Within one millisecond, they are in the order of their export.
    roots.sort_by_key(|(index, it)| (it.start_ns, claims[*index].ticket, claims[*index].position));
    let stated: Vec<Interval> = roots.iter().map(|(_, stated)| *stated).collect();
    if !could_be_serial(&stated) {
        return false;
    }
    for ((index, _), fit) in roots.iter().zip(best_fits(&stated, io)) {
        claims[*index].open = fit.map_or(claims[*index].open, |fit| fit.open);
    }
    for (index, root) in root_of.into_iter().enumerate() {
        let (own, root) = (claims[index].open, claims[root].open);
        if own.overlaps(root) {
            claims[index].open = own.intersection(root);
        }
    }
    true
}

/// One in a hundred may not fit: a thread can be preempted between reading its two clocks.
fn could_be_serial(spans: &[Interval]) -> bool {
    let (mut free_ns, mut misfits) = (0, 0);
    for span in spans {
        let delay_ns = u64::saturating_sub(free_ns, span.start_ns);
        misfits += usize::from(delay_ns >= ROUNDING_NS);
        free_ns = span.end_ns + if delay_ns < ROUNDING_NS { delay_ns } else { 0 };
    }
    misfits * 100 <= spans.len()
}

/// A long span could often hold the I/O of a short neighbour as well. But if requests did go without
/// their share of I/O, some of them would show it.
fn best_fits(spans: &[Interval], io: &[Interval]) -> Vec<Option<Fit>> {
    let fits = place(spans, io, 0);
    let possible = fits.iter().flatten().map(|fit| fit.most_io);
    let share = possible.clone().min().unwrap_or(0).min(io.len() / spans.len().max(1));
    if share == 0 || possible.count() < MIN_ALIKE {
        return fits;
    }
    place(spans, io, share).into_iter().zip(fits).map(|(tight, loose)| tight.or(loose)).collect()
}

/// Places spans that hold `least_io` each. Where no placement fits, as after I/O outside any span,
/// the search starts afresh.
fn place(spans: &[Interval], io: &[Interval], least_io: usize) -> Vec<Option<Fit>> {
    let mut result = vec![None; spans.len()];
    let mut run: Vec<Vec<Placement>> = Vec::new();
    for (index, span) in spans.iter().enumerate() {
        let mut options = Vec::new();
        if let Some(earlier) = run.last() {
            let length_ns = spans[index - 1].length_ns();
            let mut entries: Vec<_> =
                earlier.iter().map(|it| (it.next, it.starts.start_ns + length_ns)).collect();
            entries.sort_unstable();
            entries.dedup_by_key(|(next, _)| *next);
            options = placements(*span, io, least_io, entries);
        }
        if options.is_empty() {
            let start = index - run.len();
            finish(&std::mem::take(&mut run), &spans[start..index], &mut result[start..index]);
            let after_earlier =
                |first: usize| first.checked_sub(1).map_or(0, |it| io[it].start_ns + 1);
            options = placements(
                *span,
                io,
                least_io,
                choices(io, span.start_ns).map(|it| (it, after_earlier(it))),
            );
        }
        if !options.is_empty() {
            run.push(options);
        }
    }
    let start = spans.len() - run.len();
    finish(&run, &spans[start..], &mut result[start..]);
    result
}

/// The I/O that may be the first after an edge that is stated to be at `edge_ns`.
fn choices(io: &[Interval], edge_ns: u64) -> std::ops::Range<usize> {
    let first_from = |time_ns: u64| io.partition_point(|it| it.start_ns < time_ns);
    let choices = first_from(edge_ns)..first_from(edge_ns + ROUNDING_NS) + 1;
    if choices.len() > MAX_CHOICES { 0..0 } else { choices }
}

/// `entries` are the first I/O that earlier spans leave, and the earliest time that they end.
fn placements(
    span: Interval,
    io: &[Interval],
    least_io: usize,
    entries: impl IntoIterator<Item = (usize, u64)>,
) -> Vec<Placement> {
    let (length_ns, nexts) = (span.length_ns(), choices(io, span.end_ns));
    let mut placements = Vec::new();
    for (first, free_ns) in entries {
        for next in nexts.clone().filter(|next| *next >= first + least_io) {
            let mut earliest_ns = span.start_ns.max(free_ns);
            let mut latest_ns = span.start_ns + ROUNDING_NS - 1;
            if next > first {
                earliest_ns = earliest_ns.max(io[next - 1].end_ns.saturating_sub(length_ns));
                latest_ns = latest_ns.min(io[first].start_ns);
            }
            if let Some(following) = io.get(next) {
                latest_ns = latest_ns.min(following.start_ns.saturating_sub(length_ns + 1));
            }
            if earliest_ns <= latest_ns {
                let starts = Interval { start_ns: earliest_ns, end_ns: latest_ns };
                placements.push(Placement { first, next, starts });
            }
        }
    }
    placements
}

/// Goes backwards through a run, keeping the placements that the later spans can follow.
fn finish(run: &[Vec<Placement>], spans: &[Interval], result: &mut [Option<Fit>]) {
    // For each first I/O of the following span, the latest time that it can start.
    let mut following: Option<Vec<(usize, u64)>> = None;
    for ((options, span), result) in run.iter().zip(spans).zip(result).rev() {
        let (length_ns, mut viable, mut open) = (span.length_ns(), Vec::new(), Interval::EMPTY);
        let mut most_io = 0;
        for Placement { first, next, starts } in options {
            let deadline_ns = following.as_ref().map_or(Some(u64::MAX), |following| {
                following.iter().filter(|(its_first, _)| its_first == next).map(|it| it.1).max()
            });
            let latest_ns = starts.end_ns.min(deadline_ns.unwrap_or(0).saturating_sub(length_ns));
            if starts.start_ns <= latest_ns {
                viable.push((*first, latest_ns));
                most_io = most_io.max(next - first);
                open = open
                    .hull(Interval { start_ns: starts.start_ns, end_ns: latest_ns + length_ns });
            }
        }
        *result = (!viable.is_empty()).then_some(Fit { open, most_io });
        following = Some(viable);
    }
}
