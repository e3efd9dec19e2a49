//! Finding and keeping what is in a directory and is not declared.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_bytes::ByteBuf;

use crate::host::fs::{self, Stat, Type, Walk};
use crate::host::packages::pins;
use crate::model::Change;
use crate::resource::path::undo::NAMED_ENTRIES;
use crate::resource::path::was::{Was, to_bytes};
use crate::resource::{Cx, path};

pub type Stray = (PathBuf, Stat);

const DEEPEST: usize = 128;

/// What a directory's declaration says about its entries.
#[derive(Clone, Copy)]
pub struct Policy {
    pub absent: bool,
    pub purge: bool,
}

/// Each directory comes before its entries. Links are not followed, and mounts are not entered.
pub fn strays(cx: &Cx, walk: &mut Walk, top: (&Path, Stat), policy: Policy) -> Result<Vec<Stray>> {
    let mut strays = Vec::new();
    let mut queue = vec![(top.0.to_owned(), top.1, false, 0)];
    while let Some((dir, dir_stat, doomed, depth)) = queue.pop() {
        ensure!(depth < DEEPEST, "it holds directories nested more than {DEEPEST} deep; remove them by hand");
        for name in walk.list(&dir, &dir_stat)? {
            fs::stop_if_cancelled(cx.cancel)?;
            let path = dir.join(&name);
            // A pin belongs to its package, which would write it again.
            if cx.site.is_outgoing(&path) || pins::is_pin(&path) {
                continue;
            }
            let wanted = !doomed && cx.site.provides_at_or_under(&path);
            // Another job may be writing a declared file through that temporary just now.
            if !doomed && !policy.absent && (fs::is_temporary(&name) || wanted && is_declared(cx, &path)) {
                continue;
            }
            let Some(stat) = walk.stat(&path)? else { continue };
            if wanted && policy.absent && (stat.is != Type::Directory || is_declared(cx, &path)) {
                // In a plan it may be one that is itself to be removed first.
                ensure!(cx.planning, "the site declares {} in it, so it cannot be absent", path.display());
                continue;
            }
            let stray = !wanted || policy.absent;
            if stray {
                ensure!(policy.purge || wanted, "it is not empty; add `purge: true` to remove what is in it too");
                ensure!(!stat.mounted, "{} is a mount point; unmount it, or declare it to keep it", path.display());
                strays.push((path.clone(), stat));
            }
            if stat.is == Type::Directory && !stat.mounted {
                queue.push((path, stat, !wanted, depth + 1));
            }
        }
    }
    Ok(strays)
}

/// It is a directory in its own right, whose own `purge` rules what is in it.
fn is_declared(cx: &Cx, path: &Path) -> bool {
    path::declares(cx, Type::Directory, path)
}

/// Adds the strays to what else is to change.
pub fn tell(change: Option<Change>, strays: &[Stray]) -> Option<Change> {
    let purged = match strays.len() {
        0 => return change,
        1 => "purged 1 entry".to_owned(),
        count => format!("purged {count} entries"),
    };
    let mut change = match change {
        Some(change) => Change { summary: format!("{purged} and {}", change.summary), ..change },
        None => Change::new(purged),
    };
    for (path, _) in strays.iter().take(NAMED_ENTRIES) {
        change = change.delta("entry", Some(path.display()), None::<&str>);
    }
    let special = strays.iter().find(|(_, stat)| matches!(stat.is, Type::Fifo | Type::Socket | Type::Device));
    change.irreversible =
        special.map(|(path, stat)| format!("{} is {}, which cannot be kept", path.display(), stat.is));
    Some(change)
}

pub fn keep(cx: &Cx, walk: &mut Walk, strays: &[Stray], change: &mut Change) -> Result<Vec<(ByteBuf, Was)>> {
    let keep = |(path, stat): &Stray| {
        fs::stop_if_cancelled(cx.cancel)?;
        // Nothing says whether a stray holds a secret, so one that is not for everyone to read is taken to.
        let sensitive = stat.mode.bits() & 0o004 == 0 || cx.keeper.was_sensitive(path)?;
        let was = Was::whole(cx, walk, (path, stat), None, sensitive)?;
        change.removed.extend(was.content().map(|content| (path.to_string_lossy().into_owned(), content)));
        Ok((to_bytes(path), was))
    };
    strays.iter().map(keep).collect()
}
