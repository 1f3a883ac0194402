//! Which span of a set owns each moment.

use std::cell::Cell;

use smallvec::SmallVec;

use super::claim::Claim;

/// With more spans of one trace open at once, none is chosen.
const MAX_OPEN: usize = 64;

/// Whose I/O a request at some moment would be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// No span was open.
    Nobody,
    /// The innermost of the open spans, as an index into the claims.
    Innermost(usize),
    /// The span above several of its descendants that were open side by side.
    Fork(usize),
    /// Several traces were open, or spans of one that cannot be told apart.
    Contested,
}

/// The [`Owner`] of each moment, worked out once for a set of claims.
#[derive(Debug, Default)]
pub struct Timeline {
    /// Each owner holds from its start until the next.
    starts: Vec<u64>,
    owners: Vec<Owner>,
    /// The stretch last asked about, and its owner. Rows come nearly in order of time.
    latest: Cell<Option<(u64, u64, Owner)>>,
}

impl Timeline {
    /// `members` are indexes into `claims`.
    pub fn new(claims: &[Claim], members: &[usize]) -> Self {
        let mut edges: Vec<(u64, bool, usize)> = Vec::with_capacity(2 * members.len());
        for (member, index) in members.iter().enumerate() {
            let open = claims[*index].open;
            edges.push((open.start_ns, false, member));
            edges.push((open.end_ns.saturating_add(1), true, member));
        }
        edges.sort_unstable();

        let mut timeline = Self::default();
        timeline.starts.reserve(edges.len());
        timeline.owners.reserve(edges.len());
        // The open spans as claims and as members, and each member's place among them.
        let (mut open, mut open_members) = (Vec::new(), Vec::new());
        let mut slots = vec![None; members.len()];
        for simultaneous in edges.chunk_by(|a, b| a.0 == b.0) {
            for &(_, closes, member) in simultaneous {
                if !closes {
                    slots[member] = Some(open.len());
                    open.push(members[member]);
                    open_members.push(member);
                } else if let Some(slot) = slots[member].take() {
                    open.swap_remove(slot);
                    open_members.swap_remove(slot);
                    if let Some(&moved) = open_members.get(slot) {
                        slots[moved] = Some(slot);
                    }
                }
            }
            timeline.starts.push(simultaneous[0].0);
            timeline.owners.push(choose(claims, &open));
        }
        timeline
    }

    /// The owner at a wall time. Asking in order of time is quickest.
    #[inline]
    pub fn at(&self, time_ns: u64) -> Owner {
        if let Some((start_ns, end_ns, owner)) = self.latest.get()
            && (start_ns..end_ns).contains(&time_ns)
        {
            return owner;
        }
        let after = self.starts.partition_point(|start| *start <= time_ns);
        let Some(segment) = after.checked_sub(1) else { return Owner::Nobody };
        let (owner, end_ns) = (self.owners[segment], self.starts.get(after).copied());
        self.latest.set(Some((self.starts[segment], end_ns.unwrap_or(u64::MAX), owner)));
        owner
    }

    /// When each contested stretch ended.
    pub fn contests(&self) -> impl Iterator<Item = u64> {
        let ends = self.owners.iter().zip(self.starts.iter().skip(1));
        ends.filter(|(owner, _)| **owner == Owner::Contested).map(|(_, end)| *end)
    }
}

fn choose(claims: &[Claim], open: &[usize]) -> Owner {
    let first = match *open {
        [] => return Owner::Nobody,
        [only] => return Owner::Innermost(only),
        [first, ..] => &claims[first],
    };
    let of_another_trace =
        |index: &usize| claims[*index].context.trace_id != first.context.trace_id;
    if open.len() > MAX_OPEN || open.iter().any(of_another_trace) {
        return Owner::Contested;
    }
    let id = |index: usize| claims[index].context.span_id;
    let mut leaves: SmallVec<[usize; 4]> = SmallVec::new();
    for &index in open {
        // A retried export can bring the same span twice.
        let is_repeat = leaves.iter().any(|leaf| id(*leaf) == id(index));
        if !is_repeat && !open.iter().any(|other| claims[*other].parent == id(index)) {
            leaves.push(index);
        }
    }
    match *leaves {
        [] => Owner::Contested,
        [leaf] => Owner::Innermost(leaf),
        _ => common_ancestor(claims, open, &leaves)
            .map(Owner::Fork)
            .or_else(|| nested_innermost(claims, &mut leaves).map(Owner::Innermost))
            .unwrap_or(Owner::Contested),
    }
}

fn common_ancestor(claims: &[Claim], open: &[usize], leaves: &[usize]) -> Option<usize> {
    let parent = |child: &usize| {
        open.iter().copied().find(|index| claims[*index].context.span_id == claims[*child].parent)
    };
    // Bounded, because parent ids can form a cycle.
    let ancestors = |leaf: usize| std::iter::successors(parent(&leaf), parent).take(open.len());
    ancestors(leaves[0])
        .find(|shared| leaves[1..].iter().all(|leaf| ancestors(*leaf).any(|it| it == *shared)))
}

/// Spans look unrelated when those between them are missing. Their times still show the nesting.
fn nested_innermost(claims: &[Claim], leaves: &mut [usize]) -> Option<usize> {
    leaves.sort_unstable_by_key(|leaf| claims[*leaf].open.length_ns());
    let nests = |pair: &[usize]| {
        let (inner, outer) = (&claims[pair[0]], &claims[pair[1]]);
        let are_siblings = inner.parent == outer.parent && !inner.parent.is_empty();
        !are_siblings && inner.open != outer.open && inner.open.hull(outer.open) == outer.open
    };
    leaves.windows(2).all(nests).then_some(leaves[0])
}
