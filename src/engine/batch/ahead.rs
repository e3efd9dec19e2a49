//! Observing several resources at once, ahead of their turn, where observing means waiting for a program.
//!
//! Only the answer "nothing to change" is kept, and only until something changes on the host. Any other resource is
//! observed again at its turn, alone, so no change is ever made on an answer from here.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::compile::{Ix, Vertex};
use crate::engine::crashes::End;
use crate::engine::kept::KeptBlobs;
use crate::engine::loaded::Loaded;
use crate::engine::panics::contain;
use crate::engine::parts::Engine;
use crate::resource::{Cx, Item, Opaque};

const MOST_AT_ONCE: usize = 8;
/// How far ahead one round looks, which bounds the age of an answer.
pub const MOST_AHEAD: usize = 64;
/// A program that takes longer may be waiting for something that an earlier resource has yet to do.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Ahead(Mutex<Answers>);

#[derive(Default)]
struct Answers {
    /// `None` for a resource that seems converged, and whose kind wants a second look at it alone.
    converged: HashMap<Ix, Option<Box<Opaque>>>,
    /// The newest event of the history when they were asked for.
    as_of: u64,
    /// Some resource gave no answer. Asking again could cost that wait once for each resource that is left.
    has_given_up: bool,
}

impl Ahead {
    /// Observes those of `next` that it can, unless it has answers left. Outside a plan it stops at the first that has
    /// something to change, since that change would void the answers after it.
    pub fn observe(&self, engine: &Engine, loaded: &Loaded, kept: &KeptBlobs, next: &[Ix], planning: bool) {
        let is_wanted = |ix: &Ix| loaded.nodes[*ix].kind.slow_to_observe() && loaded.nodes[*ix].fixed.is_some();
        let next: Vec<Ix> = next.iter().copied().filter(is_wanted).collect();
        let mut answers = self.0.lock();
        // After a death, each resource must run under its own name, so that the next death is blamed on the right one.
        let may_ask = !answers.has_given_up && engine.crashes.last_end() == End::Stopped;
        if !may_ask || next.len() < 2 || answers.converged.contains_key(&next[0]) {
            return;
        }
        *answers = Answers { as_of: engine.recorder.newest_event(), ..Answers::default() };
        let answers = Mutex::new(&mut *answers);
        let tickets: Vec<_> = next.iter().map(|_| engine.running.start(Some(loaded.digest))).collect();
        let taken = AtomicUsize::new(0);
        let work = || loop {
            let at = taken.fetch_add(1, Relaxed);
            let Some(ticket) = tickets.get(at).filter(|ticket| !ticket.cancel.is_cancelled()) else { return };
            let cx = Cx { planning, ..engine.cx(kept, loaded, &ticket.cancel) };
            match contain(|| if_converged(&cx, &loaded.nodes[next[at]])) {
                Ok(Some(live)) => {
                    let is_sure = !loaded.nodes[next[at]].kind.needs_second_look(&*live);
                    answers.lock().converged.insert(next[at], is_sure.then_some(live));
                }
                Ok(None) if planning => {}
                answer => {
                    answers.lock().has_given_up |= answer.is_err() && !ticket.cancel.is_cancelled();
                    tickets[at + 1..].iter().for_each(|later| later.cancel.cancel());
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..next.len().min(MOST_AT_ONCE) {
                // With fewer threads it only takes longer.
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
    }

    /// How a resource was found, if it was converged and no repair has landed since.
    pub(super) fn take(&self, engine: &Engine, ix: Ix) -> Option<Box<Opaque>> {
        let mut answers = self.0.lock();
        if answers.as_of != engine.recorder.newest_event() {
            answers.converged.clear();
        }
        answers.converged.remove(&ix).flatten()
    }

    /// The host may have changed.
    pub fn forget(&self) {
        self.0.lock().converged.clear();
    }
}

fn if_converged(cx: &Cx, node: &Vertex) -> Result<Option<Box<Opaque>>> {
    let rendered = node.fixed.as_ref().context("it reads the world")?;
    let item = Item {
        name: node.id.name(),
        spec: rendered.resource.opaque(),
        notified: false,
        sensitive: rendered.sensitive,
        timeout: Some(node.options.timeout.map_or(LONGEST_WAIT, |timeout| timeout.min(LONGEST_WAIT))),
        judging: false,
        undo_keeping: Default::default(),
    };
    let live = node.kind.observe(cx, std::slice::from_ref(&item)).pop().context("its kind gave no result for it")??;
    Ok(node.kind.diff(&item, &*live)?.is_none().then_some(live))
}
