//! `index`: the part of a repository that fetches its list of packages, to prove that the address and the key work.
//!
//! The proof is needed once for each declaration, so a repair or a rollback needs no network.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::host::notes::Notes;
use crate::host::packages;
use crate::host::packages::repository::Candidate;
use crate::model::{Capabilities, Change, Description, Digest, Field, FieldError, Fields, KindSchema, Shape};
use crate::resource::{Applied, Cx, Item, Kind, Need, Relations, Step, Thing, Undoing};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// How many declarations of one repository are remembered to have worked.
const REMEMBERED: usize = 8;
/// What apt reads in order to reach a repository: proxies, logins and certificates.
const SETTINGS: [&str; 5] = [
    "/etc/apt/apt.conf",
    "/etc/apt/apt.conf.d",
    "/etc/apt/auth.conf",
    "/etc/apt/auth.conf.d",
    "/usr/local/share/ca-certificates",
];

pub struct Index;

#[derive(Debug)]
pub struct Spec {
    stanza: String,
    /// Of the stanza and the key.
    digest: String,
}

/// The digests of declarations that have been fetched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proven {
    current: Option<String>,
    /// Newest first, the current one included.
    all: Vec<String>,
}

/// apt passes over a file with any other character in its name.
pub fn canonical(name: &str) -> Result<String, String> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    if name.len() > 200
        || !name.starts_with(|first: char| first.is_ascii_alphanumeric())
        || !name.chars().all(is_allowed)
    {
        return Err("a repository's name is at most 200 letters, digits, `-`, `_` and `.`, such as grafana".into());
    }
    Ok(name.to_owned())
}

impl Kind for Index {
    type Spec = Spec;
    type Live = Proven;
    /// The digest that was current.
    type Undo = Option<String>;

    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "index",
        section: "",
        about: "A repository's list of packages, fetched and checked against its key.",
        name_is: "the name of a repository",
        shorthand: None,
        capabilities: Capabilities::NONE,
        canonical,
        fields: &[
            Field::new("stanza", Shape::Inline, "The repository, as a `.sources` file has it."),
            Field::new("key", Shape::Text, "The digest of its key."),
        ],
    };

    fn parse(&self, _: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let stanza = fields.body("stanza").and_then(|body| body.bytes.as_deref()).unwrap_or_default();
        let digest = Digest::of_parts([stanza, fields.text("key").unwrap_or_default().as_bytes()]);
        Ok(Spec { stanza: String::from_utf8_lossy(stanza).into_owned(), digest: digest.to_string() })
    }

    fn relations(&self, _: &str, _: &Fields) -> Result<Relations, Vec<FieldError>> {
        let mut needs: Vec<_> = SETTINGS.iter().map(|place| Need::Under(place.into())).collect();
        needs.push(Need::Thing(Thing::package("ca-certificates")));
        Ok(Relations { needs, locks: vec!["packages".into()], ..Relations::default() })
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Proven>> {
        items.iter().map(|item| notes(cx).read(item.name)).collect()
    }

    fn diff(&self, item: &Item<Spec>, live: &Proven) -> Result<Option<Change>> {
        let is_due = item.notified || live.current.as_ref() != Some(&item.spec.digest);
        Ok(is_due.then(|| Change::new("fetched and verified")))
    }

    fn describe(&self, item: &Item<Spec>, live: &Proven) -> Description {
        vec![("verified".into(), (live.current.as_ref() == Some(&item.spec.digest)).to_string())]
    }

    fn capture(&self, _: &Cx, _: &Item<Spec>, live: &Proven, _: &mut Change) -> Result<Option<String>> {
        Ok(live.current.clone())
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Proven>]) -> Vec<Result<Applied>> {
        let apply = |Step { item, live }: &Step<Spec, Proven>| {
            let Spec { stanza, digest } = item.spec;
            let candidate = Candidate::new(item.name, stanza, item.timeout.unwrap_or(DEFAULT_TIMEOUT), cx.cancel)?;
            candidate.check_against_other_sources()?;
            let note = match candidate.fetch() {
                // This is how `rollback` finds an earlier revision's repository on a host with no network.
                Err(_) if live.all.contains(digest) && !item.notified && !cx.cancel.is_cancelled() => {
                    Some("it cannot be fetched now, but the same address and key have worked before".to_owned())
                }
                fetched => fetched.map(|()| None)?,
            };
            let earlier = live.all.iter().filter(|other| *other != digest);
            let all = [digest].into_iter().chain(earlier).take(REMEMBERED).cloned().collect();
            notes(cx).write(item.name, &Proven { current: Some(digest.clone()), all })?;
            Ok(Applied { note, output: None })
        };
        steps.iter().map(apply).collect()
    }

    fn original(&self, _: &Spec, _: Option<Option<String>>, _: Option<String>) -> Option<Option<String>> {
        Some(None)
    }

    /// apt ignores the lists of a source that it no longer has, so nothing on the host changes.
    fn plan_revert(&self, _: &Cx, _: &Undoing<Option<String>>) -> Result<Option<Change>> {
        Ok(None)
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Option<String>>]) -> Vec<Result<()>> {
        let revert = |Undoing { name, undo, .. }: &Undoing<Option<String>>| {
            let proven: Proven = notes(cx).read(name)?;
            if proven.current == *undo {
                return Ok(());
            }
            notes(cx).write(name, &Proven { current: undo.clone(), ..proven })
        };
        undoings.iter().map(revert).collect()
    }

    fn supported(&self) -> Result<()> {
        packages::manager().map(drop)
    }
}

fn notes(cx: &Cx) -> Notes {
    Notes::new(cx.state_dir, "repositories")
}
