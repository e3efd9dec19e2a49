//! A local user, with a password hash and SSH keys.
//!
//! Hashes and keys appear in no delta and no description, and old ones are only kept sealed. No home is ever moved or
//! removed.

mod account;
mod spec;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::account::{Account, Hash, Keys, Wanted};
use self::spec::Spec;
use super::{Applied, Cx, Item, Kind, Need, Purpose, Relations, Step, Thing, Undoing};
use crate::host::authorized_keys::{self, keys_in};
use crate::host::batch::each;
use crate::host::users::{self, Database, Tools};
use crate::model::{Change, Content, Description, FieldError, Fields, Id, KindSchema, Subject};

/// For keys in a home that the site does not name and that is not in the usual place, so that it is not watched.
const UNWATCHED_KEYS_POLL: Duration = Duration::from_secs(60);

pub struct User;

/// Each attribute is there only if it is managed, and all are if the user is being removed.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Undo {
    existed: bool,
    /// The gid of a group of the same name, which `userdel` would take along.
    namesake: Option<u32>,
    uid: Option<u32>,
    gid: Option<u32>,
    groups: Option<Vec<String>>,
    home: Option<PathBuf>,
    shell: Option<String>,
    comment: Option<String>,
    password_hash: Option<Content>,
    manages_keys: bool,
    key_file: Option<Content>,
}

impl Kind for User {
    type Spec = Spec;
    type Live = Option<Account>;
    type Undo = Undo;

    const SCHEMA: &'static KindSchema = &spec::SCHEMA;

    fn parse(&self, name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        spec::parse(name, fields)
    }

    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        let watches = [users::PASSWD, users::GROUP, users::SHADOW].map(Subject::path).to_vec();
        let mut relations = Relations { watches, locks: vec![users::LOCK.into()], ..Relations::default() };
        if fields.text("state") == Some("absent") {
            relations.provides.push(Thing::removed_users());
            return Ok(relations);
        }
        relations.provides.push(Thing::User(name.into()));
        relations.provides.extend(fields.int("uid").map(|uid| Thing::User(uid.to_string())));
        if !fields.has("group") {
            relations.provides.push(Thing::Group(name.into()));
        }
        let others = fields.list("groups").unwrap_or_default().iter().map(String::as_str);
        let groups = others.chain([fields.text("group").unwrap_or(name)]);
        relations.needs.extend(groups.map(|group| Need::Thing(Thing::Group(group.into()))));
        if fields.has("ssh_keys") {
            let home = fields.text("home").map_or_else(|| usual_home(name), PathBuf::from);
            relations.watches.extend([authorized_keys::path(&home), home.join(".ssh")].map(Subject::path));
        }
        Ok(relations)
    }

    fn observe(&self, _: &Cx, items: &[Item<Spec>]) -> Vec<Result<Self::Live>> {
        let mut hashes = None;
        each(Database::read(), items, |database, item| {
            Account::read(database, &mut hashes, item.name, item.spec.wanted.as_ref())
        })
    }

    fn diff(&self, item: &Item<Spec>, live: &Self::Live) -> Result<Option<Change>> {
        Ok(account::difference(item.spec.wanted.as_ref(), live.as_ref()))
    }

    fn describe(&self, item: &Item<Spec>, live: &Self::Live) -> Description {
        live.as_ref()
            .map_or_else(|| vec![("state".into(), "absent".into())], |live| live.describe(item.spec.wanted.as_ref()))
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Self::Live, change: &mut Change) -> Result<Undo> {
        let keep = |bytes: &[u8]| cx.keeper.keep(&mut &*bytes, true);
        let wanted = item.spec.wanted.as_ref();
        let manages_keys = wanted.is_some_and(|wanted| wanted.keys.is_some());
        let namesake = || Database::read().map(|database| database.group(item.name).map(|group| group.gid));
        let Some(account) = live else { return Ok(Undo { namesake: namesake()?, manages_keys, ..Undo::default() }) };
        let manages = |declared: fn(&Wanted) -> bool| wanted.is_none_or(declared);
        let key_file = account.key_file.as_ref().and_then(|file| file.bytes.as_deref()).map(keep).transpose()?;
        if wanted.is_some_and(|wanted| account.keys_differ(wanted)) {
            let path = authorized_keys::path(&account.key_home).display().to_string();
            change.removed.extend(key_file.map(|content| (path, content)));
        }
        let hash = match wanted {
            Some(_) => account.hash.clone(),
            // Only root may remove a user, but anyone may plan to.
            None if cx.planning => None,
            None => users::password_hashes()?.remove(item.name).map(Hash),
        };
        Ok(Undo {
            existed: true,
            namesake: if wanted.is_none() { namesake()? } else { None },
            uid: manages(|wanted| wanted.uid.is_some()).then_some(account.user.uid),
            gid: manages(|wanted| wanted.group.is_some()).then_some(account.user.gid),
            groups: manages(|wanted| wanted.groups.is_some()).then(|| account.groups.iter().cloned().collect()),
            home: manages(|wanted| wanted.home.is_some()).then(|| account.user.home.clone()),
            shell: manages(|wanted| wanted.shell.is_some()).then(|| account.user.shell.clone()),
            comment: wanted.is_none().then(|| account.user.comment.clone()),
            password_hash: hash.map(|hash| keep(hash.0.as_bytes())).transpose()?,
            manages_keys,
            key_file,
        })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Self::Live>]) -> Vec<Result<Applied>> {
        let apply = |Step { item, live }: &Step<Spec, Self::Live>| {
            let tools = Tools { timeout: item.timeout, cancel: cx.cancel };
            match &item.spec.wanted {
                Some(wanted) => account::converge(&tools, item.name, wanted, live.as_ref()),
                None => account::remove(&tools, item.name, declares_namesake(cx, item.name)),
            }
        };
        steps.iter().map(|step| apply(step).map(|()| Applied::default())).collect()
    }

    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        spec.wanted.as_ref()?;
        let Some(first) = first else { return Some(Undo { password_hash: None, ..now }) };
        let manages_keys = first.manages_keys || now.manages_keys;
        if !first.existed {
            return Some(Undo { manages_keys, ..first });
        }
        Some(Undo {
            uid: first.uid.or(now.uid),
            gid: first.gid.or(now.gid),
            groups: first.groups.or(now.groups),
            home: first.home.or(now.home),
            shell: first.shell.or(now.shell),
            key_file: if first.manages_keys { first.key_file } else { now.key_file },
            manages_keys,
            ..first
        })
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        let Some((wanted, live)) = way_back(cx, undoing)? else { return Ok(None) };
        let mut change = account::difference(undoing.undo.existed.then_some(&wanted), live.as_ref());
        if let (Some(change), Some(account)) = (&mut change, &live)
            && let Some(bytes) = account.key_file.as_ref().and_then(|file| file.bytes.as_deref())
            && account.keys_differ(&wanted)
        {
            let path = authorized_keys::path(&account.key_home).display().to_string();
            change.removed.push((path, cx.keeper.keep(&mut &*bytes, true)?));
        }
        Ok(change)
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        let tools = Tools { timeout: None, cancel: cx.cancel };
        let revert = |undoing: &Undoing<Undo>| {
            let Undoing { name, undo, .. } = undoing;
            let Some((wanted, live)) = way_back(cx, undoing)? else { return Ok(()) };
            if undo.existed {
                if let Some(gid) = undo.namesake.filter(|_| live.is_none()) {
                    account::restore_group(&tools, name, gid)?;
                }
                return account::converge(&tools, name, &wanted, live.as_ref());
            }
            // The home stays, and its keys would let their holders in as the next user of that name.
            account::converge(&tools, name, &wanted, live.as_ref())?;
            account::remove(&tools, name, undo.namesake.is_some() || declares_namesake(cx, name))
        };
        undoings.iter().map(revert).collect()
    }

    fn sweep(&self, _: &Cx, name: &str, undo: &Undo) -> Result<()> {
        match Database::read()?.user(name).filter(|_| undo.manages_keys) {
            Some(user) => crate::host::fs::sweep(&authorized_keys::path(&user.home)),
            None => Ok(()),
        }
    }

    fn blobs(&self, undo: &Undo) -> Vec<Content> {
        undo.password_hash.into_iter().chain(undo.key_file).collect()
    }

    fn poll(&self, spec: &Spec) -> Option<Duration> {
        spec.wanted.as_ref().filter(|wanted| wanted.keys.is_some() && wanted.home.is_none())?;
        (Database::read().ok()?.user(&spec.name)?.home != usual_home(&spec.name)).then_some(UNWATCHED_KEYS_POLL)
    }
}

fn usual_home(name: &str) -> PathBuf {
    Path::new(if name == "root" { "/" } else { "/home" }).join(name)
}

fn declares_namesake(cx: &Cx, name: &str) -> bool {
    cx.site.declares(&Id::new("group", name))
}

/// What the account is to be again, and what it is now; `None` if there is no account and none is to come back.
fn way_back(cx: &Cx, Undoing { name, undo, purpose, .. }: &Undoing<Undo>) -> Result<Option<(Wanted, Option<Account>)>> {
    let database = Database::read()?;
    if database.user(name).is_none() && undo.comment.is_none() {
        return Ok(None);
    }
    let open = |content: &Content| -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        cx.blobs.open(content)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let hash = undo.password_hash.as_ref().filter(|_| *purpose == Purpose::Rollback).map(open).transpose()?;
    let old_keys = undo.key_file.as_ref().map(open).transpose()?;
    let exists = |group: &&String| database.group(group).is_some();
    let mut wanted = Wanted {
        uid: undo.uid,
        group: undo.gid.map(|gid| gid.to_string()),
        groups: undo.groups.as_ref().map(|groups| groups.iter().filter(exists).cloned().collect()),
        home: undo.home.clone(),
        shell: undo.shell.clone(),
        comment: undo.comment.clone(),
        hash: hash.map(String::from_utf8).transpose()?.map(Hash),
        keys: undo.manages_keys.then_some(Keys(old_keys)),
        ..Wanted::default()
    };
    let live = Account::read(&database, &mut None, name, Some(&wanted))?;
    if let (Purpose::Drop, Some(Keys(Some(old))), Some(account)) = (purpose, &wanted.keys, &live) {
        // A key that the site took away stays away.
        let now = account.key_file.as_ref().map(|file| file.keys()).unwrap_or_default();
        let lasting = keys_in(&String::from_utf8_lossy(old)).intersection(&now).cloned().collect();
        wanted.keys = Some(Keys(Some(authorized_keys::text_of(&lasting))));
    }
    Ok(Some((wanted, live)))
}
