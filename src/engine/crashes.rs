//! Setting aside work that kills the agent, so that the agent lives long enough to take a fix.
//!
//! The agent notes the name of each piece of work before it starts. Whatever the note names after a death is a
//! *suspect*. A suspect runs alone, and notes its inputs too. If the agent dies then, the work is set aside for those
//! inputs. A note from an earlier boot blames nothing, since a loss of power is not the work's doing.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::host::boot::boot_id;
use crate::model::Digest;
use crate::store::Store;

/// How many sets of inputs are remembered for one piece of work.
const MOST_INPUTS: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error(
    "it is set aside, because the agent died twice while working on it; change it, or try again with `holdfast apply`"
)]
pub struct SetAside;

#[derive(Default, Serialize, Deserialize)]
struct Note {
    /// The boot in which the agent is running. A clean stop takes it out.
    boot: Option<String>,
    version: String,
    /// By the first of its names.
    running: BTreeMap<String, Work>,
    set_aside: BTreeMap<String, Vec<Digest>>,
}

#[derive(Serialize, Deserialize)]
struct Work {
    names: Vec<String>,
    inputs: Option<Digest>,
    /// Some of its inputs were refused.
    #[serde(skip)]
    refused: bool,
}

struct State {
    note: Note,
    suspects: HashSet<String>,
    /// How the agent that ran before this one ended.
    last_end: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It stopped, or the machine did.
    Stopped,
    Died,
    /// It died while a suspect was running.
    KilledBySuspect,
}

pub struct Crashes {
    store: Arc<Store>,
    /// `None` in a one-shot command, which nothing starts again.
    state: Option<Mutex<State>>,
}

/// Work that the note names for as long as this value lives.
pub struct Noted<'a>(&'a Crashes, Option<String>);

impl State {
    fn after(mut note: Note, boot: Option<String>, version: &str) -> Self {
        let has_died = note.boot.is_some() && note.boot == boot;
        let mut last_end = if has_died { End::Died } else { End::Stopped };
        let mut suspects = HashSet::new();
        for (name, work) in std::mem::take(&mut note.running).into_iter().filter(|_| has_died) {
            if let Some(inputs) = work.inputs {
                let known = note.set_aside.entry(name).or_default();
                known.insert(0, inputs);
                known.truncate(MOST_INPUTS);
                last_end = End::KilledBySuspect;
            }
            suspects.extend(work.names);
        }
        suspects.extend(note.set_aside.keys().cloned());
        // Another version may have mended the cause.
        note.set_aside.retain(|_, _| note.version == version);
        Self { note: Note { boot, version: version.to_owned(), ..note }, suspects, last_end }
    }
}

impl Crashes {
    pub(super) fn open(store: Arc<Store>, resident: bool) -> Self {
        let note = || store.read_in_progress().unwrap_or_default();
        let state = resident.then(|| Mutex::new(State::after(note(), boot_id().ok(), env!("CARGO_PKG_VERSION"))));
        let crashes = Self { store, state };
        crashes.update(|_| ());
        crashes
    }

    fn update<T>(&self, update: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.state.as_ref()?.lock();
        let result = update(&mut state);
        self.store.write_in_progress(&state.note);
        Some(result)
    }

    pub(super) fn last_end(&self) -> End {
        self.state.as_ref().map_or(End::Stopped, |state| state.lock().last_end)
    }

    /// As [`Self::last_end`], but a suspect is blamed for one cut transaction only.
    pub(super) fn take_last_end(&self) -> End {
        let end = self.last_end();
        if end == End::KilledBySuspect {
            self.update(|state| state.last_end = End::Died);
        }
        end
    }

    pub(super) fn suspects(&self) -> HashSet<String> {
        self.state.as_ref().map(|state| state.lock().suspects.clone()).unwrap_or_default()
    }

    pub(super) fn is_suspect(&self, name: &str) -> bool {
        self.state.as_ref().is_some_and(|state| state.lock().suspects.contains(name))
    }

    pub(super) fn note<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Noted<'_> {
        let names: Vec<String> = names.into_iter().take_while(|_| self.state.is_some()).map(str::to_owned).collect();
        let first = names.first().cloned();
        if let Some(first) = first.clone() {
            self.update(|state| state.note.running.insert(first, Work { names, inputs: None, refused: false }));
        }
        Noted(self, first)
    }

    /// Notes the inputs with which a running suspect goes on, or refuses them if they have killed the agent.
    pub(super) fn allow(&self, name: &str, inputs: Digest) -> Result<(), SetAside> {
        let refused = self.update(|State { note, .. }| {
            let refused = note.set_aside.get(name).is_some_and(|known| known.contains(&inputs));
            let work = note.running.get_mut(name)?;
            work.inputs = (!refused).then_some(inputs);
            work.refused |= refused;
            Some(refused)
        });
        if refused == Some(Some(true)) { Err(SetAside) } else { Ok(()) }
    }

    /// Notes one piece of work, unless it is set aside. `inputs` is asked only for a suspect.
    pub fn attempt(&self, name: &str, inputs: impl FnOnce() -> Digest) -> Result<Noted<'_>, SetAside> {
        let noted = self.note([name]);
        if self.is_suspect(name) {
            self.allow(name, inputs())?;
        }
        Ok(noted)
    }

    /// Lets everything that is set aside have one more try.
    pub fn retry_all(&self) {
        self.update(|state| state.note.set_aside.clear());
    }

    pub fn stop_cleanly(&self) {
        self.update(|state| state.note.boot = None);
    }
}

impl Drop for Noted<'_> {
    /// Work that has run to its end is no longer a suspect.
    fn drop(&mut self) {
        let Some(name) = &self.1 else { return };
        self.0.update(|state| {
            for name in state.note.running.remove(name).filter(|work| !work.refused).iter().flat_map(|it| &it.names) {
                state.suspects.remove(name);
                state.note.set_aside.remove(name);
            }
        });
    }
}
