//! Spreading work over the machine's cores, on threads that last no longer than the call.

use std::panic::resume_unwind;
use std::thread;

use parking_lot::Mutex;

/// Fewer items than this do not pay for a thread.
const SMALLEST_SHARE: usize = 256;
/// The work is mostly system calls on one filesystem, which stop scaling early.
const MOST_THREADS: usize = 4;

/// Gives each thread a run of `items`, and joins what they give in order.
pub fn in_shares<T: Sync, R: Send>(items: &[T], work: impl Fn(&[T]) -> Vec<R> + Sync) -> Vec<R> {
    if items.len() < 2 * SMALLEST_SHARE {
        return work(items);
    }
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(MOST_THREADS).min(items.len() / SMALLEST_SHARE);
    let (own, others) = items.split_at(items.len().div_ceil(threads));
    let work = &work;
    thread::scope(|scope| {
        let start = |share| (share, thread::Builder::new().spawn_scoped(scope, move || work(share)));
        let started: Vec<_> = others.chunks(own.len()).map(start).collect();
        let mut results = work(own);
        for (share, thread) in started {
            // A host that is out of threads still gets its work done.
            let more = thread.map_or_else(|_| Ok(work(share)), |thread| thread.join());
            results.extend(more.unwrap_or_else(|panic| resume_unwind(panic)));
        }
        results
    })
}

/// Does `other` on a thread of its own, if one is to be had, while this one does `own`.
pub fn beside<A, B: Send>(own: impl FnOnce() -> A, other: impl Fn() -> B + Sync) -> (A, B) {
    thread::scope(|scope| {
        let started = thread::Builder::new().spawn_scoped(scope, &other);
        let own = own();
        (own, started.map_or_else(|_| Ok(other()), |thread| thread.join()).unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

/// Works on each item, on this thread and one other, and gives the results in order.
pub fn two_at_a_time<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    if items.len() < 2 {
        return items.into_iter().map(work).collect();
    }
    let queue = Mutex::new(items.into_iter().enumerate());
    let next = || queue.lock().next();
    let take_turns = || Vec::from_iter(std::iter::from_fn(next).map(|(at, item)| (at, work(item))));
    let (mut results, others) = beside(take_turns, take_turns);
    results.extend(others);
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_worked_on_once_and_keeps_its_place() {
        for count in [0, 1, 511, 512, 513, 1025, 5000] {
            let items: Vec<usize> = (0..count).collect();
            assert_eq!(in_shares(&items, <[usize]>::to_vec), items);
            assert_eq!(two_at_a_time(items.clone(), |item| item), items);
        }
    }
}
