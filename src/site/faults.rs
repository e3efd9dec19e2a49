//! Collects a site's errors, so that one run shows them all.

use crate::source::{Blame, Fault, Note, Place};

/// More errors than this are not looked for.
pub(super) const MAX_FAULTS: usize = 200;

/// The faults found so far, each once.
#[derive(Debug, Default)]
pub struct Faults {
    found: Vec<Fault>,
    pushed: usize,
    /// Where the instance that is being worked on is used. It is shown with each fault that has no other note.
    pub(super) usage: Option<Note>,
}

impl Faults {
    pub fn push(&mut self, fault: Fault) {
        self.pushed += 1;
        let same = |other: &Fault| other.place == fault.place && other.message == fault.message;
        if !self.is_full() && !self.found.iter().any(same) {
            let usage = self.usage.clone().filter(|_| fault.notes.is_empty());
            self.found.push(fault.note(usage));
        }
    }

    /// Keeps the fault, if there is one.
    pub fn check<T>(&mut self, result: Result<T, Fault>) -> Option<T> {
        result.map_err(|fault| self.push(fault)).ok()
    }

    /// Grows with every push, repeats included.
    pub fn count(&self) -> usize {
        self.pushed
    }

    /// Another fault at this place would add nothing.
    pub fn has(&self, place: &Place) -> bool {
        self.is_full() || self.found.iter().any(|fault| fault.place == *place)
    }

    pub fn is_full(&self) -> bool {
        self.found.len() >= MAX_FAULTS
    }

    pub fn blames(&self) -> Vec<Blame> {
        self.found.iter().map(|fault| fault.blame).collect()
    }

    pub fn into_vec(self) -> Vec<Fault> {
        self.found
    }
}
