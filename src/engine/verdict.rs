//! How one resource came out of a batch.

use std::collections::BTreeSet;

use crate::model::{AwaitedKey, Id, State, Subject, Trouble};
use crate::resource::{Raced, Unavailable};
use crate::store::{NoKey, Vault};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Converged,
    /// With the reason.
    Suspended(String),
    /// It waits for these values, of which those are keys, and an event will tell when they come.
    Waiting(Vec<String>, Vec<AwaitedKey>),
    /// It waits for these, and no event will tell when they come.
    Unreachable(Vec<String>),
    Drifted(&'static str),
    Failed(String),
    /// The store would not take its records.
    Unrecorded(String),
    Skipped(String),
    /// It changed under the batch, and must be observed again.
    Raced,
}

impl Verdict {
    pub fn of_error(vault: &Vault, error: &anyhow::Error, sensitive: bool) -> Self {
        if let Some(Unavailable(what)) = error.downcast_ref() {
            Self::Unreachable(vec![what.clone()])
        } else if error.is::<NoKey>() {
            Self::Unreachable(vec![Subject::NodeKey.to_string()])
        } else if error.is::<Raced>() {
            Self::Raced
        } else {
            Self::Failed(explain(vault, error, sensitive))
        }
    }

    /// What follows for a resource from the troubles of its prerequisites. A failure outweighs a wait.
    pub fn following<'a>(before: impl Iterator<Item = (&'a Id, &'a Trouble)>) -> Option<Self> {
        let (mut waits_for, mut keys) = (BTreeSet::new(), BTreeSet::new());
        for (id, trouble) in before {
            match trouble.state {
                State::Failed => return Some(Self::Skipped(format!("{id} failed"))),
                State::Skipped => return Some(Self::Skipped(trouble.reason.clone().unwrap_or_default())),
                State::Waiting => {
                    waits_for.extend(&trouble.waits_for);
                    keys.extend(&trouble.waits_for_keys);
                }
                _ => {}
            }
        }
        (!waits_for.is_empty())
            .then(|| Self::Waiting(waits_for.into_iter().cloned().collect(), keys.into_iter().cloned().collect()))
    }

    pub fn failure(&self) -> Option<&String> {
        if let Self::Failed(reason) | Self::Unrecorded(reason) = self { Some(reason) } else { None }
    }

    pub fn trouble(&self) -> Option<Trouble> {
        Some(match self {
            Self::Converged | Self::Raced => return None,
            Self::Suspended(reason) => Trouble::new(State::Suspended, reason),
            Self::Waiting(what, keys) => Trouble { waits_for_keys: keys.clone(), ..waiting(what) },
            Self::Unreachable(what) => waiting(what),
            Self::Drifted(why) => Trouble::new(State::Drifted, &format!("it differs from the site, but {why}")),
            Self::Failed(reason) | Self::Unrecorded(reason) => Trouble::new(State::Failed, reason),
            Self::Skipped(reason) => Trouble::new(State::Skipped, reason),
        })
    }
}

fn waiting(what: &[String]) -> Trouble {
    Trouble { waits_for: what.to_vec(), ..Trouble::new(State::Waiting, &format!("waits for {}", what.join(", "))) }
}

/// An error as text that may be stored and shown.
///
/// A tool can print a secret in a form that no search would find, so a sensitive resource keeps only the first line,
/// which never quotes a tool.
pub fn explain(vault: &Vault, error: &anyhow::Error, sensitive: bool) -> String {
    let text = vault.redact(&format!("{error:#}"));
    match text.split_once('\n') {
        Some((first, _)) if sensitive => {
            format!(
                "{first}\n(the output is withheld, because the resource is sensitive; see `holdfast show CHANGE --reveal`)"
            )
        }
        _ => text,
    }
}
