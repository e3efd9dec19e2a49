//! What is recorded of a user before a change, and the way back to it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::account::{self, Account, Hash, Keys, Wanted, declares_namesake};
use super::expiry::Expiry;
use crate::host::authorized_keys::{self, KeyFile, Link, Permissions, keys_in};
use crate::host::shadow::{self, Ageing, Grants};
use crate::host::users::{Database, Tools, User};
use crate::host::{home, unit_users};
use crate::model::{Change, Consequence, Content, Login};
use crate::resource::group::Details;
use crate::resource::{Cx, Purpose, Undoing};

/// Each attribute is there only if it is managed, and all are if the user is being removed.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Undo {
    existed: bool,
    /// The gid of a group of the same name, which `userdel` would take along.
    namesake: Option<u32>,
    namesake_details: Details,
    uid: Option<u32>,
    /// Another user had the same uid.
    shares_uid: bool,
    gid: Option<u32>,
    /// The name of that group, which a drop goes by, since the site may have renumbered it.
    group: Option<String>,
    groups: Option<Vec<String>>,
    /// For each of `extra_groups`, whether the user was in it.
    memberships: BTreeMap<String, bool>,
    home: Option<PathBuf>,
    shell: Option<String>,
    /// Only in the record of a whole account, from which a user that is gone can be made again.
    comment: Option<String>,
    /// The comment that a declared one replaces.
    replaced_comment: Option<String>,
    expires: Option<Expiry>,
    password_hash: Option<Content>,
    /// Recorded with the hash, because setting a password sets the date of its last change.
    ageing: Option<Ageing>,
    grants: Option<Grants>,
    manages_keys: bool,
    key_file: Option<Content>,
    /// What was there in place of `key_file`.
    key_link: Option<Link>,
    key_permissions: Option<Permissions>,
    /// The home that those three are from, which a change of `home` makes another than the one above.
    key_home: Option<PathBuf>,
    /// The user's home was not there.
    homeless: bool,
    /// The units that ran as this user, and were stopped so that it could be removed.
    pub stopped_units: Vec<String>,
}

fn seal(cx: &Cx, mut bytes: &[u8]) -> Result<Content> {
    cx.keeper.keep(&mut bytes, true)
}

impl Undo {
    /// A home outlives its user, so there may be a key file in it that the declared keys are about to replace.
    pub fn of_missing(cx: &Cx, name: &str, wanted: Option<&Wanted>) -> Result<Self> {
        let namesake = Database::read()?.group(name).map(|group| group.gid);
        let Some(wanted) = wanted else { return Ok(Self { namesake, ..Self::default() }) };
        let user = User { home: wanted.first_home(name), ..User::default() };
        let read = |_| if cx.planning { Ok(KeyFile::default()) } else { KeyFile::read(&user) };
        let file = wanted.keys.as_ref().map(read).transpose()?;
        Ok(Self { namesake, homeless: !user.home.exists(), ..Self::of_keys(cx, file.as_ref())? })
    }

    /// The attributes that `wanted` manages.
    pub fn of_managed(cx: &Cx, wanted: &Wanted, account: &Account) -> Result<Self> {
        let Account { user, groups, shadow, .. } = account;
        let password = shadow.as_ref().filter(|_| wanted.hash.is_some());
        Ok(Self {
            uid: wanted.uid.map(|_| user.uid),
            gid: wanted.group.as_ref().map(|_| user.gid),
            group: wanted.group.as_ref().map(|_| account.group.clone()),
            groups: wanted.groups.as_ref().map(|_| groups.iter().cloned().collect()),
            memberships: wanted.memberships.keys().map(|group| (group.clone(), groups.contains(group))).collect(),
            home: wanted.home.as_ref().map(|_| user.home.clone()),
            shell: wanted.shell.as_ref().map(|_| user.shell.clone()),
            replaced_comment: wanted.comment.as_ref().map(|_| user.comment.clone()),
            expires: wanted.expires.map(|_| account.expires()),
            password_hash: password.map(|entry| seal(cx, entry.hash.as_bytes())).transpose()?,
            ageing: password.map(|entry| entry.ageing.clone()),
            key_home: wanted.home.clone(),
            ..Self::of_existing(cx, account)?
        })
    }

    /// All of the account, since a new one would get another uid and none of what was set by hand.
    pub fn of_whole(cx: &Cx, name: &str, account: &Account) -> Result<Self> {
        let Account { user, groups, .. } = account;
        let database = Database::read()?;
        let public = Self {
            namesake: database.group(name).map(|group| group.gid),
            uid: Some(user.uid),
            gid: Some(user.gid),
            groups: Some(groups.iter().cloned().collect()),
            home: Some(user.home.clone()),
            shell: Some(user.shell.clone()),
            comment: Some(user.comment.clone()),
            key_home: Some(account.key_home.clone()),
            ..Self::of_existing(cx, account)?
        };
        // Only root may remove a user, but anyone may plan to.
        if cx.planning {
            return Ok(public);
        }
        let entry = shadow::entries()?.remove(name);
        Ok(Self {
            namesake_details: Details::of(cx, &database, name)?,
            password_hash: entry.as_ref().map(|entry| seal(cx, entry.hash.as_bytes())).transpose()?,
            expires: entry.as_ref().map(|entry| Expiry(entry.ageing.expires)),
            ageing: entry.map(|entry| entry.ageing),
            grants: Some(Grants::of(name)?),
            ..public
        })
    }

    /// What every record of an existing account has.
    fn of_existing(cx: &Cx, account: &Account) -> Result<Self> {
        Ok(Self {
            existed: true,
            shares_uid: account.shares_uid,
            homeless: !account.user.home.exists(),
            ..Self::of_keys(cx, account.key_file.as_ref())?
        })
    }

    fn of_keys(cx: &Cx, file: Option<&KeyFile>) -> Result<Self> {
        Ok(Self {
            manages_keys: file.is_some(),
            key_file: file.and_then(|file| file.bytes.as_deref()).map(|bytes| seal(cx, bytes)).transpose()?,
            key_link: file.and_then(|file| file.link.clone()),
            key_permissions: file.map(|file| file.permissions),
            ..Self::default()
        })
    }

    /// What a drop goes back to: each attribute as it was when the site first managed it.
    pub fn original(first: Option<Self>, now: Self) -> Self {
        let earliest = first.as_ref().unwrap_or(&now);
        let manages_keys = earliest.manages_keys || now.manages_keys;
        if !earliest.existed {
            return Self { namesake: earliest.namesake, manages_keys, ..Self::default() };
        }
        let Some(first) = first else { return Self { password_hash: None, ageing: None, ..now } };
        let keys = if first.manages_keys { &first } else { &now };
        let primary = if first.gid.is_some() { &first } else { &now };
        // Once all the groups are on record, a later look at some of them only shows what the site has done.
        let mut memberships = if first.groups.is_none() { now.memberships.clone() } else { BTreeMap::new() };
        memberships.extend(first.memberships.clone());
        Self {
            key_file: keys.key_file,
            key_link: keys.key_link.clone(),
            key_permissions: keys.key_permissions,
            key_home: keys.key_home.clone(),
            gid: primary.gid,
            group: primary.group.clone(),
            uid: first.uid.or(now.uid),
            groups: first.groups.or(now.groups),
            home: first.home.or(now.home),
            shell: first.shell.or(now.shell),
            replaced_comment: first.replaced_comment.or(now.replaced_comment),
            expires: first.expires.or(now.expires),
            memberships,
            manages_keys,
            ..first
        }
    }

    /// The recorded key file with its path, for the history.
    pub fn key_file_in(&self, home: &Path) -> Option<(String, Content)> {
        self.key_file.map(|content| (authorized_keys::path(home).display().to_string(), content))
    }

    pub fn blobs(&self) -> Vec<Content> {
        [self.password_hash, self.key_file, self.namesake_details.password].into_iter().flatten().collect()
    }

    pub fn sweep(&self, name: &str) -> Result<()> {
        match Database::read()?.user(name).filter(|_| self.manages_keys) {
            Some(user) => crate::host::fs::sweep(&authorized_keys::path(self.key_home.as_ref().unwrap_or(&user.home))),
            None => Ok(()),
        }
    }
}

/// What an account is to be again, and what it is now.
pub struct WayBack<'a> {
    undoing: &'a Undoing<'a, Undo>,
    wanted: Wanted,
    live: Option<Account>,
    /// A drop leaves the keys alone, as the user had some before and would have none.
    keys_stay: bool,
}

impl<'a> WayBack<'a> {
    /// `None` if there is no account and none is to come back.
    pub fn of(cx: &Cx, undoing: &'a Undoing<'a, Undo>) -> Result<Option<Self>> {
        let Undoing { name, undo, purpose, .. } = undoing;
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
        let group = match (purpose, &undo.group) {
            (Purpose::Drop, Some(group)) => database.gid(group)?,
            _ => undo.gid,
        };
        let mut memberships = undo.memberships.clone();
        memberships.retain(|group, _| exists(&group));
        let mut wanted = Wanted {
            uid: undo.uid,
            shares_uid: undo.shares_uid,
            group: group.map(|gid| gid.to_string()),
            groups: undo.groups.as_ref().map(|groups| groups.iter().filter(exists).cloned().collect()),
            memberships,
            home: undo.home.clone(),
            shell: undo.shell.clone(),
            comment: undo.comment.clone().or(undo.replaced_comment.clone()),
            expires: undo.expires,
            hash: hash.map(String::from_utf8).transpose()?.map(Hash),
            keys: undo.manages_keys.then_some(Keys(old_keys)),
            key_home: undo.key_home.clone(),
            homeless: undo.homeless,
            has_own_grants: undo.grants.is_some(),
            system: false,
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
        Ok(Some(Self { undoing, wanted, live, keys_stay }))
    }

    pub fn plan(&self, cx: &Cx) -> Result<Option<Change>> {
        let mut change = account::difference(self.undoing.undo.existed.then_some(&self.wanted), self.live.as_ref());
        if let (Some(change), Some(account)) = (&mut change, &self.live)
            && let Some(bytes) = account.key_file.as_ref().and_then(|file| file.bytes.as_deref())
            && account.keys_differ(&self.wanted)
        {
            let path = authorized_keys::path(&account.key_home).display().to_string();
            change.removed.push((path, seal(cx, bytes)?));
        }
        if self.keys_stay {
            let warning = "its keys stay, since it would have none; declare `ssh_keys: []` to remove them";
            change.get_or_insert_with(|| Change::new("left with its keys")).warnings.push(warning.into());
        }
        if let Some(change) = &mut change {
            let login = Login { is_removed: !self.undoing.undo.existed, ..self.wanted.login(self.undoing.name) };
            change.consequences.push(Consequence::Login(login));
        }
        Ok(change)
    }

    /// Records the account as it is before a drop.
    pub fn capture(self, cx: &Cx) -> Result<Option<Undo>> {
        let Some(mut account) = self.live else { return Ok(None) };
        account.key_file.take_if(|_| self.keys_stay);
        Undo::of_whole(cx, self.undoing.name, &account).map(Some)
    }

    pub fn go(&self, cx: &Cx) -> Result<()> {
        let Undoing { name, undo, purpose, .. } = self.undoing;
        let tools = Tools { timeout: None, cancel: cx.cancel };
        if let Some(gid) = undo.namesake.filter(|_| undo.existed && self.live.is_none()) {
            undo.namesake_details.make_group(&tools, name, gid)?;
        }
        account::converge(&tools, name, &self.wanted, self.live.as_ref())?;
        // The home of a user that goes stays, and its keys would let their holders in as the next user of that name.
        self.restore_key_file()?;
        if !undo.existed {
            account::remove(cx, &tools, name, undo.namesake.is_some() || declares_namesake(cx, name))?;
            let made_home = self.live.as_ref().filter(|_| undo.homeless && *purpose == Purpose::Rollback);
            return made_home.map_or(Ok(()), |account| home::remove_if_unused(&account.user));
        }
        if let Some(ageing) = &undo.ageing {
            ageing.restore(&tools, name)?;
        }
        if let Some(grants) = &undo.grants {
            grants.restore(&tools, name)?;
            undo.namesake_details.restore(cx, &tools, name)?;
        }
        unit_users::start(&undo.stopped_units, cx.cancel)
    }

    /// The set of keys is right by now. A rollback also brings back the comments, the permissions or the link.
    fn restore_key_file(&self) -> Result<()> {
        let Undoing { name, undo, purpose, .. } = self.undoing;
        let database = Database::read()?;
        let (Some(Keys(bytes)), Some(user)) = (&self.wanted.keys, database.user(name)) else { return Ok(()) };
        let home = self.wanted.key_home_of(user);
        let is_rollback = *purpose == Purpose::Rollback;
        let earlier = undo.key_permissions.or((!undo.existed).then(Permissions::default));
        if let Some(earlier) = earlier.filter(|earlier| is_rollback || (bytes.is_none() && earlier.had_no_directory()))
        {
            earlier.restore(&home, bytes.as_deref())?;
        }
        undo.key_link.as_ref().filter(|_| is_rollback).map_or(Ok(()), |link| link.restore(&home))
    }
}
