//! A local user, with a password hash and SSH keys.
//!
//! Hashes and keys appear in no delta and no description, and old ones are only kept sealed. No home is ever moved or
//! removed.

mod account;
mod spec;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use self::account::{Account, Hash, Keys, Wanted};
use self::spec::Spec;
use super::{Applied, Cx, Item, Kind, Need, Purpose, Relations, Step, Thing, Undoing};
use crate::host::authorized_keys::{self, Link, keys_in};
use crate::host::batch::each;
use crate::host::unit_users;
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
    /// What was there in place of `key_file`.
    key_link: Option<Link>,
    /// The home that those two are from, which a change of `home` makes another than the one above.
    key_home: Option<PathBuf>,
    homeless: bool,
    /// The units that ran as this user, and were stopped so that it could be removed.
    stopped_units: Vec<String>,
}

/// What an account is to be again, and what it is now.
struct WayBack {
    wanted: Wanted,
    live: Option<Account>,
    /// A drop leaves the keys alone, as the user had some before and would have none.
    keys_stay: bool,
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
        let change = account::difference(item.spec.wanted.as_ref(), live.as_ref());
        if let (None, Some(Account { key_file: Some(file), key_home, .. })) = (&change, live) {
            ensure!(
                !file.home_exposed || file.keys().is_empty(),
                "sshd ignores the keys while {} is another user's or anybody can write it; mend its owner and mode",
                key_home.display()
            );
        }
        Ok(change)
    }

    fn describe(&self, item: &Item<Spec>, live: &Self::Live) -> Description {
        live.as_ref()
            .map_or_else(|| vec![("state".into(), "absent".into())], |live| live.describe(item.spec.wanted.as_ref()))
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Self::Live, change: &mut Change) -> Result<Undo> {
        let keep = |bytes: &[u8]| cx.keeper.keep(&mut &*bytes, true);
        let wanted = item.spec.wanted.as_ref();
        if let Some(shell) = wanted.and_then(|wanted| wanted.shell.as_deref())
            && live.as_ref().is_none_or(|account| account.user.shell != shell)
        {
            change.warnings.extend(missing_shell(cx, Path::new(shell))?);
        }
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
            key_link: account.key_file.as_ref().and_then(|file| file.link.clone()),
            key_home: wanted.and_then(|wanted| wanted.home.clone()),
            homeless: !account.user.home.exists(),
            stopped_units: if wanted.is_none() { units_in_the_way(cx, account)? } else { Vec::new() },
        })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Self::Live>]) -> Vec<Result<Applied>> {
        let apply = |Step { item, live }: &Step<Spec, Self::Live>| {
            let tools = Tools { timeout: item.timeout, cancel: cx.cancel };
            match &item.spec.wanted {
                Some(wanted) => account::converge(&tools, item.name, wanted, live.as_ref()),
                None => {
                    if let Some(account) = live {
                        unit_users::stop(&units_in_the_way(cx, account)?, cx.cancel)?;
                    }
                    account::remove(&tools, item.name, declares_namesake(cx, item.name))
                }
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
        let (key_file, key_link, key_home) = match first.manages_keys {
            true => (first.key_file, first.key_link, first.key_home),
            false => (now.key_file, now.key_link, now.key_home),
        };
        Some(Undo {
            uid: first.uid.or(now.uid),
            gid: first.gid.or(now.gid),
            groups: first.groups.or(now.groups),
            home: first.home.or(now.home),
            shell: first.shell.or(now.shell),
            key_file,
            key_link,
            key_home,
            manages_keys,
            ..first
        })
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        let Some(WayBack { wanted, live, keys_stay }) = way_back(cx, undoing)? else { return Ok(None) };
        let mut change = account::difference(undoing.undo.existed.then_some(&wanted), live.as_ref());
        if let (Some(change), Some(account)) = (&mut change, &live)
            && let Some(bytes) = account.key_file.as_ref().and_then(|file| file.bytes.as_deref())
            && account.keys_differ(&wanted)
        {
            let path = authorized_keys::path(&account.key_home).display().to_string();
            change.removed.push((path, cx.keeper.keep(&mut &*bytes, true)?));
        }
        if keys_stay {
            let warning = "its keys stay, since it would have none; declare `ssh_keys: []` to remove them";
            change.get_or_insert_with(|| Change::new("left with its keys")).warnings.push(warning.into());
        }
        Ok(change)
    }

    /// All of the account, since a new one would get another uid and none of what was set by hand.
    fn capture_drop(&self, cx: &Cx, undoing: &Undoing<Undo>, _: &Change) -> Result<Option<Undo>> {
        let Some(WayBack { live: Some(account), keys_stay, .. }) = way_back(cx, undoing)? else { return Ok(None) };
        let keep = |bytes: &[u8]| cx.keeper.keep(&mut &*bytes, true);
        let Account { user, groups, key_file, key_home, .. } = account;
        let key_file = key_file.filter(|_| !keys_stay);
        Ok(Some(Undo {
            existed: true,
            namesake: Database::read()?.group(undoing.name).map(|group| group.gid),
            uid: Some(user.uid),
            gid: Some(user.gid),
            groups: Some(groups.into_iter().collect()),
            homeless: !user.home.exists(),
            home: Some(user.home),
            shell: Some(user.shell),
            comment: Some(user.comment),
            password_hash: users::password_hashes()?.get(undoing.name).map(|hash| keep(hash.as_bytes())).transpose()?,
            manages_keys: key_file.is_some(),
            key_file: key_file.as_ref().and_then(|file| file.bytes.as_deref()).map(keep).transpose()?,
            key_link: key_file.and_then(|file| file.link),
            key_home: Some(key_home),
            stopped_units: Vec::new(),
        }))
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        let tools = Tools { timeout: None, cancel: cx.cancel };
        let revert = |undoing: &Undoing<Undo>| {
            let Undoing { name, undo, purpose, .. } = undoing;
            let Some(WayBack { wanted, live, .. }) = way_back(cx, undoing)? else { return Ok(()) };
            if undo.existed {
                if let Some(gid) = undo.namesake.filter(|_| live.is_none()) {
                    account::restore_group(&tools, name, gid)?;
                }
                account::converge(&tools, name, &wanted, live.as_ref())?;
                if let (Purpose::Rollback, Some(link)) = (purpose, &undo.key_link)
                    && let Some(user) = Database::read()?.user(name)
                {
                    link.restore(&wanted.key_home_of(user))?;
                }
                return unit_users::start(&undo.stopped_units, cx.cancel);
            }
            // The home stays, and its keys would let their holders in as the next user of that name.
            account::converge(&tools, name, &wanted, live.as_ref())?;
            account::remove(&tools, name, undo.namesake.is_some() || declares_namesake(cx, name))
        };
        undoings.iter().map(revert).collect()
    }

    fn sweep(&self, _: &Cx, name: &str, undo: &Undo) -> Result<()> {
        match Database::read()?.user(name).filter(|_| undo.manages_keys) {
            Some(user) => crate::host::fs::sweep(&authorized_keys::path(undo.key_home.as_ref().unwrap_or(&user.home))),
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

/// The units that run as this user and that the site declares stopped. Users are applied before services, so removing
/// the user has to stop them.
fn units_in_the_way(cx: &Cx, account: &Account) -> Result<Vec<String>> {
    unit_users::run_by(account.user.uid, &cx.stopped_units())
}

fn declares_namesake(cx: &Cx, name: &str) -> bool {
    cx.site.declares(&Id::new("group", name))
}

/// A warning if the site may yet bring the shell, and an error if not: nobody can log in without it.
fn missing_shell(cx: &Cx, shell: &Path) -> Result<Option<String>> {
    if shell.is_file() {
        return Ok(None);
    }
    ensure!(
        cx.site.provides_at_or_under(shell) || cx.site_installs_software(),
        "its shell does not exist and nothing in the site brings it, so nobody could log in; declare its package"
    );
    Ok(Some("its shell does not exist yet, and nobody can log in as this user until it does".into()))
}

/// `None` if there is no account and none is to come back.
fn way_back(cx: &Cx, Undoing { name, undo, purpose, .. }: &Undoing<Undo>) -> Result<Option<WayBack>> {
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
        key_home: undo.key_home.clone(),
        homeless: undo.homeless,
        ..Wanted::default()
    };
    let live = Account::read(&database, &mut None, name, Some(&wanted))?;
    let mut keys_stay = false;
    if let (Purpose::Drop, Some(Keys(old)), Some(account)) = (purpose, &wanted.keys, &live)
        && (old.is_some() || undo.key_link.is_some())
    {
        // A key that the site took away stays away.
        let now = account.key_file.as_ref().map(|file| file.keys()).unwrap_or_default();
        let old = keys_in(&String::from_utf8_lossy(old.as_deref().unwrap_or_default()));
        let lasting = &old & &now;
        keys_stay = lasting.is_empty() && !now.is_empty() && (!old.is_empty() || undo.key_link.is_some());
        let leaves_link = account.key_file.as_ref().is_some_and(|file| file.link.is_some());
        wanted.keys = (!keys_stay && !leaves_link).then(|| Keys(Some(authorized_keys::text_of(&lasting))));
    }
    Ok(Some(WayBack { wanted, live, keys_stay }))
}
