//! Breaks cycles, and puts resources in their order of application. Both are pure, and know resources only by rank.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::edges::Edge;

/// How a resource stands in the default order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rank {
    /// Its kind's position in the list of kinds.
    pub kind: usize,
    /// Later kinds count on it without saying so. What it waits for moves ahead; it does not fall behind.
    pub foundation: bool,
    pub judge: bool,
}

/// Resources that each wait for the next, with the edge that makes them; the last waits for the first.
pub(super) type Cycle = Vec<(usize, Edge)>;

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    New,
    /// At this depth of the path that is being followed.
    Open(usize),
    Done,
}

/// Takes out an edge of every cycle: an automatic one if there is one, and otherwise the cycle is reported.
/// Gives the resources in an order that respects the edges that are left.
pub(super) fn break_cycles(into: &mut [Vec<Edge>], ranks: &[Rank], mut report: impl FnMut(Cycle)) -> Vec<usize> {
    let mut visits = vec![Visit::New; into.len()];
    // The edges before a resource's cursor lead to resources that are done.
    let mut cursors = vec![0; into.len()];
    let mut sorted = Vec::with_capacity(into.len());
    let mut path: Vec<usize> = Vec::new();
    for start in 0..into.len() {
        if visits[start] == Visit::New {
            visits[start] = Visit::Open(0);
            path.push(start);
        }
        while let Some(&at) = path.last() {
            let Some(from) = into[at].get(cursors[at]).map(|edge| edge.from) else {
                visits[at] = Visit::Done;
                sorted.extend(path.pop());
                continue;
            };
            match visits[from] {
                Visit::Done => cursors[at] += 1,
                Visit::New => {
                    visits[from] = Visit::Open(path.len());
                    path.push(from);
                }
                Visit::Open(depth) => {
                    let edge = |depth: usize| &into[path[depth]][cursors[path[depth]]];
                    // An edge between modules gives way first, and then one that goes against the default order.
                    let weakness = |depth: &usize| {
                        let Edge { from, between_modules, .. } = *edge(*depth);
                        (between_modules, (ranks[from].kind, from) > (ranks[path[*depth]].kind, path[*depth]))
                    };
                    let automatic =
                        (depth..path.len()).filter(|depth| edge(*depth).place.is_none()).max_by_key(weakness);
                    if automatic.is_none() {
                        report((depth..path.len()).map(|depth| (path[depth], edge(depth).clone())).collect());
                    }
                    let cut = automatic.unwrap_or(path.len() - 1);
                    into[path[cut]].swap_remove(cursors[path[cut]]);
                    path.drain(cut + 1..).for_each(|undone| visits[undone] = Visit::New);
                }
            }
        }
    }
    sorted
}

/// By kind, then by position, as far as the edges allow. `sorted` is any order that respects them.
pub(super) fn order(into: &[Vec<Edge>], ranks: &[Rank], sorted: &[usize]) -> Vec<usize> {
    let mut stages: Vec<usize> = ranks.iter().map(|rank| if rank.judge { usize::MAX } else { rank.kind }).collect();
    let mut pulls: Vec<bool> = ranks.iter().map(|rank| rank.foundation).collect();
    // The most foundations on one chain that starts with the resource.
    let mut depths: Vec<usize> = ranks.iter().map(|rank| usize::from(rank.foundation)).collect();
    let mut followers = vec![Vec::new(); into.len()];
    for &later in sorted.iter().rev() {
        for &Edge { from, .. } in &into[later] {
            followers[from].push(later);
            depths[from] = depths[from].max(depths[later] + usize::from(ranks[from].foundation));
            if pulls[later] {
                (stages[from], pulls[from]) = (stages[from].min(stages[later]), true);
            } else if ranks[from].judge && stages[later] < usize::MAX {
                // A judge that something else waits for goes ahead of those that judge the finished host.
                stages[from] = stages[from].min(usize::MAX - 1);
            }
        }
    }
    // When a whole module moves ahead, what its packages wait for still comes first, so its other files follow them.
    let last_foundation = ranks.iter().filter(|rank| rank.foundation).map(|rank| rank.kind).max().unwrap_or(0);
    let run_of = |index: usize| {
        let kind = ranks[index].kind;
        (stages[index], Reverse(if kind <= last_foundation { usize::MAX } else { depths[index] }), kind)
    };
    let mut waits: Vec<usize> = into.iter().map(Vec::len).collect();
    let mut ready: BTreeMap<_, BinaryHeap<Reverse<usize>>> = BTreeMap::new();
    for index in (0..into.len()).filter(|index| waits[*index] == 0) {
        ready.entry(run_of(index)).or_default().push(Reverse(index));
    }
    let mut order = Vec::with_capacity(into.len());
    // A run of one kind goes on for as long as it can, which makes for large batches.
    while let Some((run, mut heap)) = ready.pop_first() {
        while let Some(Reverse(next)) = heap.pop() {
            order.push(next);
            for &follower in &followers[next] {
                waits[follower] -= 1;
                if waits[follower] == 0 {
                    let own = run_of(follower);
                    (if own == run { &mut heap } else { ready.entry(own).or_default() }).push(Reverse(follower));
                }
            }
        }
    }
    order
}
