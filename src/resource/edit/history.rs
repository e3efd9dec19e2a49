//! What the site's edits have done to a file before now.
//!
//! A key that leaves an edit's `set` goes back to what it was, as if it had been dropped. A key that moves to another
//! edit takes its original along, and a section that several edits share goes with the last of them.

use std::path::Path;

use anyhow::Result;

use super::record::{Record, Records};
use super::spec::{KIND, Spec};
use super::undo::Undo;
use crate::model::Id;
use crate::resource::Cx;

/// The keys that one edit has been in charge of.
struct Held {
    records: Records,
    sensitive: bool,
}

fn held_by(cx: &Cx, label: &str, spec: &Spec) -> Result<Held> {
    let Some(stored) = cx.keeper.original(&Id::new(KIND, label))? else {
        return Ok(Held { records: Records::default(), sensitive: false });
    };
    let undo: Undo = rmp_serde::from_slice(&stored.bytes)?;
    let edited = undo.files.into_iter().find(|edited| edited.is_of(&spec.path, spec.format));
    Ok(Held { records: edited.map(|edited| edited.held).unwrap_or_default(), sensitive: stored.sensitive })
}

/// An edit whose record cannot be read, as while the node's key is missing, must not hold up the others.
fn held_by_others(cx: &Cx, label: &str, spec: &Spec) -> Vec<Held> {
    let others = cx.site.of_kind(KIND).into_iter().filter(|(other, resource)| {
        let path: Option<&Path> = resource.and_then(|it| it.spec::<Spec>()).map(|other| &*other.path);
        *other != label && path.is_none_or(|path| path == spec.path)
    });
    others.filter_map(|(other, _)| held_by(cx, other, spec).ok()).collect()
}

/// The keys that this edit has set and no longer does, unless another has taken them over.
pub fn abandoned(cx: &Cx, label: &str, spec: &Spec) -> Result<Records> {
    let mut records = held_by(cx, label, spec)?.records;
    records.0.retain(|key, _| !spec.action.sets(key));
    if !records.0.is_empty() {
        let others = held_by_others(cx, label, spec);
        records.0.retain(|key, record| record.is_map() || others.iter().all(|it| !it.records.0.contains_key(key)));
    }
    Ok(records)
}

/// Puts what other edits know of this edit's keys before `own`, which is how it finds them now.
pub fn inherit(cx: &Cx, label: &str, spec: &Spec, sensitive: bool, own: &mut Records) {
    for other in held_by_others(cx, label, spec) {
        for (key, mut earlier) in other.records.0.into_iter().filter(|(key, _)| spec.action.sets(key)) {
            if other.sensitive && !sensitive {
                if earlier.was.is_some() {
                    continue;
                }
                earlier = Record::of_made_map();
            }
            own.0.remove(&key).into_iter().for_each(|later| earlier.extend(later));
            own.0.insert(key, earlier);
        }
    }
}
