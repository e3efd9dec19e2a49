//! What files, directories and links share: their names, their owner and mode, and the way back ([`undo`]).

pub mod made;
#[cfg(test)]
mod tests;
pub mod undo;
pub mod was;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};

use super::{Applied, Cacheable, Cx, Need, Occupant, Ownership, Purpose, Raced, Relations, Thing};
use crate::host::accounts::{Accounts, numeric};
use crate::host::fs::{self, Attributes, Cancellable, Edit, Landed, Stat, Type, Walk, Writing};
use crate::model::{Change, Content, Description, Digest, Field, FieldError, Fields, Id, Mode, Shape, Subject, Value};

pub const STATE: Field = Field::presence("Whether it exists. The default is `present`.");
pub const MODE: Field = Field::new("mode", Shape::Mode, "The permission bits, in octal.");
pub const OWNER: Field = Field::new("owner", Shape::Text, "The user who owns it, by name or number.");
pub const GROUP: Field = Field::new("group", Shape::Text, "The group that owns it, by name or number.");

/// Stands in a plan for an account that does not exist yet. Nothing is owned by it.
const UNKNOWN: u32 = u32::MAX;

/// An absolute path with no `.` and no doubled or final slash.
pub fn canonical(name: &str) -> Result<String, String> {
    let parts = || name.split('/').filter(|part| !matches!(*part, "" | "."));
    if !name.starts_with('/') {
        Err("this is not an absolute path; start it with /".into())
    } else if name.contains('\0') {
        Err("a path cannot hold a NUL character".into())
    } else if parts().any(|part| part == "..") {
        Err("`..` in a path has no one meaning where there are links; write the path without it".into())
    } else if name.len() > 4095 || parts().any(|part| part.len() > 255) {
        Err("this path is too long; Linux allows 255 bytes for a name and 4095 in all".into())
    } else {
        let path = parts().fold(String::with_capacity(name.len()), |path, part| path + "/" + part);
        Ok(if path.is_empty() { "/".into() } else { path })
    }
}

pub fn is_absent(fields: &Fields) -> bool {
    fields.text("state") == Some("absent")
}

/// `if_present`, unless the resource is absent or may become so.
pub fn occupant(fields: &Fields, if_present: Occupant) -> Option<Occupant> {
    (!fields.has("state") || fields.text("state") == Some("present")).then_some(if_present)
}

/// Refuses those of `names` that read the world.
pub fn fixed(fields: &Fields, names: &[&'static str]) -> Result<(), Vec<FieldError>> {
    let deferred = names.iter().filter(|name| fields.get(name) == Some(&Value::Deferred));
    let refusal = |name| FieldError::at(name, format!("`{name}` may use only vars and facts here, not the world"));
    verdict(deferred.copied().map(refusal).collect())
}

pub fn verdict(errors: Vec<FieldError>) -> Result<(), Vec<FieldError>> {
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

/// Applies a rule about which fields go together where `parse` cannot yet, because some field reads the world.
pub fn check_early(fields: &Fields, rule: fn(&Fields) -> Vec<FieldError>) -> Result<(), Vec<FieldError>> {
    if fields.0.iter().any(|(_, value)| *value == Value::Deferred) { verdict(rule(fields)) } else { Ok(()) }
}

/// The relations of a resource that is the object at `name`.
pub fn relations(name: &str, fields: &Fields) -> Relations {
    let mut needs = vec![Need::Parent(name.into())];
    let named = |field| fields.text(field).filter(|name| numeric(name).is_none()).map(str::to_owned);
    needs.extend(named("owner").map(|name| Need::Thing(Thing::User(name))));
    needs.extend(named("group").map(|name| Need::Thing(Thing::Group(name))));
    Relations {
        watches: vec![Subject::path(name)],
        provides: vec![Thing::Path(name.into())],
        occupant: occupant(fields, Occupant::Other),
        needs,
        claims: vec![Ownership { thing: Thing::Path(name.into()), aspect: "path", shared: None }],
        ..Relations::default()
    }
}

/// A claim on the bytes at a path, apart from the object that holds them.
pub fn content_claim(name: &str, shared: Option<&'static str>) -> Ownership {
    Ownership { thing: Thing::Path(name.into()), aspect: "content", shared }
}

/// Provided by a resource that decides what is mounted at `name`.
pub fn mount_at(name: &str) -> Thing {
    Thing::Named(format!("the mount at {name}"))
}

/// Provided by a resource that makes the object at `name` and leaves its content to others.
pub fn holder(name: &str) -> Thing {
    Thing::Named(format!("holder of {name}"))
}

/// The declared `mode`, `owner` and `group`.
#[derive(Debug, Default)]
pub struct Access {
    pub mode: Option<Mode>,
    owner: Option<Box<str>>,
    group: Option<Box<str>>,
}

impl Access {
    pub fn parse(fields: &Fields, errors: &mut Vec<FieldError>) -> Self {
        let mut account = |field| {
            let name = fields.text(field)?;
            if name.is_empty() || name.contains(|c: char| c == ':' || c.is_control()) {
                errors.push(FieldError::at(field, format!("`{field}` takes one name or number, such as www-data")));
            }
            Some(name.into())
        };
        let access = Self { mode: fields.mode("mode"), owner: account("owner"), group: account("group") };
        if is_absent(fields) { Self::default() } else { access }
    }

    pub fn cacheable(&self, name: &str) -> Cacheable {
        let names_accounts = self.owner.iter().chain(&self.group).any(|name| numeric(name).is_none());
        Cacheable { path: name.into(), names_accounts }
    }
}

/// What is at a path.
#[derive(Debug)]
pub struct Found {
    pub stat: Option<Stat>,
    pub missing_parents: usize,
    /// Of a link.
    pub target: Option<PathBuf>,
    /// The declared [`Access`], in numbers.
    pub wanted: Attributes,
    /// Owner and group, for people.
    names: Option<(Arc<str>, Arc<str>)>,
}

/// Looks at the paths of one batch.
#[derive(Default)]
pub struct Survey {
    pub walk: Walk,
    accounts: Accounts,
}

impl Survey {
    pub fn look(&mut self, cx: &Cx, path: &Path, access: &Access) -> Result<Found> {
        let known = |id: Option<u32>, what: &str, name: &str| {
            let id = id.or(cx.planning.then_some(UNKNOWN));
            id.with_context(|| format!("there is no {what} {name}; declare it under `{what}s`, or give a number"))
        };
        let uid = access.owner.as_deref().map(|name| known(self.accounts.uid(name)?, "user", name)).transpose()?;
        let gid = access.group.as_deref().map(|name| known(self.accounts.gid(name)?, "group", name)).transpose()?;
        let stat = self.walk.stat(path)?;
        Ok(Found {
            stat,
            missing_parents: if stat.is_some() { 0 } else { self.walk.missing_parents(path)? },
            target: stat.filter(|stat| stat.is == Type::Link).map(|_| self.walk.target(path)).transpose()?,
            wanted: Attributes { mode: access.mode, uid, gid },
            names: stat.map(|stat| (self.accounts.user_name(stat.uid), self.accounts.group_name(stat.gid))),
        })
    }
}

impl Found {
    pub fn is(&self) -> Option<Type> {
        self.stat.map(|stat| stat.is)
    }

    /// Adds to `change` each declared attribute that differs. A new object has none to compare with.
    pub fn compare(&self, access: &Access, own: Type, mut change: Change) -> Change {
        let stat = self.stat.filter(|stat| stat.is == own);
        let wanted = self.wanted;
        let has = stat.as_ref().map(Attributes::of).unwrap_or_default();
        let (owner, group) = stat.and(self.names.as_ref()).map(|(owner, group)| (owner, group)).unzip();
        if wanted.mode.is_some() && wanted.mode != has.mode {
            change = change.delta("mode", has.mode, wanted.mode);
        }
        if wanted.uid.is_some() && wanted.uid != has.uid {
            change = change.delta("owner", owner, access.owner.as_ref());
        }
        if wanted.gid.is_some() && wanted.gid != has.gid {
            change = change.delta("group", group, access.group.as_ref());
        }
        change
    }

    pub fn describe(&self, sensitive: bool) -> Description {
        let (Some(stat), Some((owner, group))) = (self.stat, &self.names) else {
            return vec![("state".into(), "absent".into())];
        };
        let mut description: Description = vec![("type".into(), stat.is.word().into())];
        match &self.target {
            Some(_) if sensitive => {}
            Some(target) => description.push(("target".into(), target.to_string_lossy().into())),
            None => description.push(("mode".into(), stat.mode.to_string())),
        }
        description.extend([("owner".into(), owner.to_string()), ("group".into(), group.to_string())]);
        description
    }
}

/// The failure of a resource whose path is taken by something that it will not destroy.
pub fn obstacle(there: Type, declared: Type) -> anyhow::Error {
    anyhow!("{there} is there, not {declared}; move it out of the way, or change the site")
}

/// Refuses new content for what only looks like a file. It cannot be replaced, and seldom reads as it was written.
pub fn refuse_kernel_file(path: &Path, stat: Option<Stat>) -> Result<()> {
    let shown = path.display();
    if stat.is_some_and(|stat| stat.mounted) {
        Ok(())
    } else if let Ok(key) = path.strip_prefix("/proc/sys") {
        let swap = |c| match c {
            '/' => '.',
            '.' => '/',
            other => other,
        };
        let key: String = key.to_string_lossy().chars().map(swap).collect();
        bail!("{shown} is a setting of the kernel, not a file on a disk; declare {key} under `sysctl`")
    } else if path.starts_with("/proc") || path.starts_with("/sys") {
        bail!("{shown} belongs to the kernel and is not a file on a disk; write to it from a command with `unless`")
    } else {
        Ok(())
    }
}

/// Warns of those of `fields` that are declared together with `state: absent`, which wins over them.
pub fn ignored_when_absent(fields: &Fields, names: &[&str]) -> Option<String> {
    let ignored: Vec<String> = names.iter().filter(|name| fields.has(name)).map(|name| format!("`{name}`")).collect();
    (is_absent(fields) && !ignored.is_empty())
        .then(|| format!("it has `state: absent`, so it is removed, and nothing comes of its {}", ignored.join(", ")))
}

/// The site declares this sort of object at `path`. The kinds are named as [`Type::word`] names their objects.
pub fn declares(cx: &Cx, is: Type, path: &Path) -> bool {
    path.to_str().is_some_and(|name| cx.site.declares(&Id::new(is.word(), name)))
}

/// Names a change to an object that stays: "changed content, mode and owner". `None` if nothing differs.
pub fn summarise(mut change: Change) -> Option<Change> {
    let content = change.after.as_ref().map(|_| "content");
    let fields: Vec<&str> = content.into_iter().chain(change.deltas.iter().map(|delta| &*delta.field)).collect();
    change.summary = match fields.split_last()? {
        (only, []) => format!("changed {only}"),
        (last, others) => format!("changed {} and {last}", others.join(", ")),
    };
    Some(change)
}

pub fn digest(cx: &Cx, walk: &mut Walk, path: &Path, stat: &Stat) -> Result<Digest> {
    let file = Cancellable(walk.open(path, stat)?, cx.cancel);
    // Most files are small, and clearing a large buffer for each would take longer than reading it.
    let mut file = io::BufReader::with_capacity(stat.size.clamp(1, 64 << 10) as usize, file);
    let mut hasher = blake3::Hasher::new();
    io::copy(&mut file, &mut hasher).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(hasher.finalize().into())
}

/// The digest of a blob's bytes, which a sealed one's name does not give away.
pub fn clear_digest(cx: &Cx, content: &Content) -> Result<Digest> {
    if !content.sealed {
        return Ok(content.digest);
    }
    Ok(blake3::Hasher::new().update_reader(Cancellable(cx.blobs.open(content)?, cx.cancel))?.finalize().into())
}

pub fn applied(landed: Landed) -> Applied {
    let note = landed.in_place.then(|| "it is a mount point, so it was written in place, which is not atomic".into());
    Applied { note, output: None }
}

pub fn writing<'a>(cx: &Cx<'a>) -> Writing<'a> {
    Writing { blobs: cx.blobs, cancel: cx.cancel, may_overwrite: false }
}

/// A rollback has to work on a full disk, even if that costs the atomic replacement of a file.
pub fn reverting<'a>(cx: &Cx<'a>, purpose: Purpose) -> Writing<'a> {
    Writing { may_overwrite: purpose == Purpose::Rollback, ..writing(cx) }
}

/// One error for each of several resources that failed together.
pub fn shared(error: &anyhow::Error) -> anyhow::Error {
    if error.is::<Raced>() { Raced.into() } else { anyhow!("{error:#}") }
}

/// Commits several edits for each resource as one batch, and gives each resource's first error.
pub fn commit_each(writing: Writing, plans: Vec<Result<Vec<Edit>>>) -> Vec<Result<Landed>> {
    let mut edits = Vec::new();
    let counts: Vec<Result<usize>> =
        plans.into_iter().map(|plan| plan.map(|plan| plan.into_iter().map(|edit| edits.push(edit)).count())).collect();
    let mut results = fs::commit(&edits, writing).into_iter();
    let outcome = |count: Result<usize>| {
        let own: Vec<_> = results.by_ref().take(count?).collect();
        own.into_iter().try_fold(Landed::default(), |all, one| Ok(Landed { in_place: all.in_place | one?.in_place }))
    };
    counts.into_iter().map(outcome).collect()
}
