//! An account as it is and as it is wanted, and the way from one to the other, whether forward or back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::expiry::Expiry;
use crate::host::accounts::Accounts;
use crate::host::authorized_keys::{self, KeyFile, keys_in};
use crate::host::shadow;
use crate::host::users::{self, Database, Tools};
use crate::model::{Change, Description, Id, Login};
use crate::resource::group::{Details, Group};
use crate::resource::{Cx, Kind};

#[derive(Clone, PartialEq, Eq)]
pub struct Hash(pub String);

/// The bytes of the key file, or no file.
pub struct Keys(pub Option<Vec<u8>>);

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a hash")
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("keys")
    }
}

impl Keys {
    pub fn set(&self) -> BTreeSet<String> {
        keys_in(&String::from_utf8_lossy(self.0.as_deref().unwrap_or_default()))
    }
}

/// What is `None` is not managed.
#[derive(Debug, Default)]
pub struct Wanted {
    pub uid: Option<u32>,
    /// The uid may be another user's too.
    pub shares_uid: bool,
    pub group: Option<String>,
    pub groups: Option<BTreeSet<String>>,
    /// Groups to be in, or not to be in, whatever `groups` says.
    pub memberships: BTreeMap<String, bool>,
    pub home: Option<PathBuf>,
    pub shell: Option<String>,
    pub comment: Option<String>,
    pub expires: Option<Expiry>,
    pub system: bool,
    pub hash: Option<Hash>,
    pub keys: Option<Keys>,
    /// Where `keys` belong, if not in the home that the user is to have.
    pub key_home: Option<PathBuf>,
    /// A user that is made again had no home.
    pub homeless: bool,
    /// A user that is made again gets the subordinate ids that it had, and no new ones.
    pub has_own_grants: bool,
}

impl Wanted {
    /// The other groups of a user that is in `present` now.
    fn groups_from(&self, present: Option<&BTreeSet<String>>) -> Option<BTreeSet<String>> {
        if self.groups.is_none() && self.memberships.is_empty() {
            return None;
        }
        let mut groups = self.groups.as_ref().or(present).cloned().unwrap_or_default();
        groups.extend(self.memberships.keys().cloned());
        groups.retain(|group| self.memberships.get(group) != Some(&false));
        Some(groups)
    }

    pub fn login(&self, name: &str) -> Login {
        Login {
            user: name.to_owned(),
            is_removed: false,
            has_keys: self.keys.as_ref().map(|keys| authorized_keys::open_a_shell(&keys.set())),
            shell: self.shell.clone(),
            groups: self.groups.clone(),
            memberships: self.memberships.clone(),
        }
    }

    /// Where a new user's home is expected.
    pub fn first_home(&self, name: &str) -> PathBuf {
        self.home.clone().unwrap_or_else(|| usual_home(name))
    }

    pub fn key_home_of(&self, user: &users::User) -> PathBuf {
        self.key_home.as_ref().or(self.home.as_ref()).unwrap_or(&user.home).clone()
    }
}

/// What keeps an account that is as declared from working as declared.
#[derive(Debug, Default)]
pub struct Review {
    /// Why none of its keys lets anybody in.
    pub failure: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct Account {
    pub user: users::User,
    pub group: String,
    /// The primary group is the wanted one, or none is wanted.
    in_wanted_group: bool,
    pub groups: BTreeSet<String>,
    pub shares_uid: bool,
    /// Read only if the password or the expiry is managed.
    pub shadow: Option<shadow::Entry>,
    /// Read only if the keys are managed.
    pub key_file: Option<KeyFile>,
    /// The home that `key_file` is from.
    pub key_home: PathBuf,
    pub review: Review,
}

impl Account {
    /// `entries` is filled on first need, so that a batch reads `/etc/shadow` once or not at all.
    pub fn read(
        database: &Database,
        entries: &mut Option<HashMap<String, shadow::Entry>>,
        name: &str,
        wanted: Option<&Wanted>,
    ) -> Result<Option<Self>> {
        let Some(user) = database.user(name).cloned() else { return Ok(None) };
        let nothing = Wanted::default();
        let wanted = wanted.unwrap_or(&nothing);
        let needs_shadow = wanted.hash.is_some() || wanted.expires.is_some();
        if needs_shadow && entries.is_none() {
            *entries = Some(shadow::entries()?);
        }
        let key_home = wanted.key_home_of(&user);
        let at_key_home = users::User { home: key_home.clone(), ..user.clone() };
        let wanted_gid = wanted.group.as_deref().map(|group| database.gid(group)).transpose()?;
        Ok(Some(Self {
            group: database.group_name(user.gid),
            in_wanted_group: wanted_gid.is_none_or(|gid| gid == Some(user.gid)),
            groups: database.groups_of(name),
            shares_uid: database.users_with(user.uid).len() > 1,
            shadow: entries.as_ref().filter(|_| needs_shadow).and_then(|entries| entries.get(name)).cloned(),
            review: Review::default(),
            key_file: wanted.keys.as_ref().map(|_| KeyFile::read(&at_key_home)).transpose()?,
            key_home,
            user,
        }))
    }

    pub fn expires(&self) -> Expiry {
        Expiry(self.shadow.as_ref().and_then(|entry| entry.ageing.expires))
    }

    pub fn keys_differ(&self, wanted: &Wanted) -> bool {
        wanted
            .keys
            .as_ref()
            .zip(self.key_file.as_ref())
            .is_some_and(|(keys, file)| file.exposed || keys.set() != file.keys())
    }

    pub fn describe(&self, wanted: Option<&Wanted>) -> Description {
        let mut description: Description = vec![
            ("state".into(), "present".into()),
            ("uid".into(), self.user.uid.to_string()),
            ("group".into(), self.group.clone()),
            ("groups".into(), list(&self.groups)),
            ("home".into(), self.user.home.display().to_string()),
            ("shell".into(), self.user.shell.clone()),
        ];
        if wanted.is_some_and(|wanted| wanted.comment.is_some()) {
            description.push(("comment".into(), self.user.comment.clone()));
        }
        if wanted.is_some_and(|wanted| wanted.expires.is_some()) {
            description.push(("expires".into(), self.expires().to_string()));
        }
        if let Some(wanted) = wanted.filter(|wanted| wanted.hash.is_some()) {
            let agrees = if hash_differs(wanted, Some(self)) { "other" } else { "as declared" };
            description.push(("password_hash".into(), agrees.into()));
        }
        description.extend(self.key_file.as_ref().map(|file| ("ssh_keys".into(), count(file.keys().len()))));
        description
    }
}

pub fn usual_home(name: &str) -> PathBuf {
    Path::new(if name == "root" { "/" } else { "/home" }).join(name)
}

pub fn declares_namesake(cx: &Cx, name: &str) -> bool {
    cx.site.declares(&Id::new(Group::SCHEMA.kind, name))
}

fn list(groups: &BTreeSet<String>) -> String {
    groups.iter().map(String::as_str).collect::<Vec<_>>().join(",")
}

fn count(keys: usize) -> String {
    format!("{keys} {}", if keys == 1 { "key" } else { "keys" })
}

/// An attribute that `useradd` and `usermod` set.
struct Edit {
    field: &'static str,
    from: Option<String>,
    to: String,
}

impl Edit {
    fn option(&self, wanted: &Wanted, creating: bool) -> String {
        let option = match self.field {
            "expires" => return format!("--expiredate={}", wanted.expires.map(Expiry::argument).unwrap_or_default()),
            "group" => "gid",
            "home" if creating => "home-dir",
            field => field,
        };
        format!("--{option}={}", self.to)
    }
}

fn edits(wanted: &Wanted, live: Option<&Account>) -> Vec<Edit> {
    let home = |home: &PathBuf| home.components().collect::<PathBuf>().display().to_string();
    let group = wanted.group.clone().filter(|_| live.is_none_or(|live| !live.in_wanted_group));
    let all = [
        ("uid", live.map(|live| live.user.uid.to_string()), wanted.uid.map(|uid| uid.to_string())),
        ("group", live.map(|live| live.group.clone()), group),
        (
            "groups",
            live.map(|live| list(&live.groups)),
            wanted.groups_from(live.map(|live| &live.groups)).as_ref().map(list),
        ),
        ("home", live.map(|live| home(&live.user.home)), wanted.home.as_ref().map(home)),
        ("shell", live.map(|live| live.user.shell.clone()), wanted.shell.clone()),
        ("comment", live.map(|live| live.user.comment.clone()), wanted.comment.clone()),
        ("expires", live.map(|live| live.expires().to_string()), wanted.expires.map(|day| day.to_string())),
    ];
    let edits = all.into_iter().filter_map(|(field, from, to)| Some(Edit { field, from, to: to? }));
    edits.filter(|edit| edit.from.as_ref() != Some(&edit.to)).collect()
}

fn hash_differs(wanted: &Wanted, live: Option<&Account>) -> bool {
    let now = live.and_then(|live| live.shadow.as_ref()).map(|entry| &entry.hash);
    wanted.hash.as_ref().is_some_and(|Hash(hash)| Some(hash) != now)
}

pub fn difference(wanted: Option<&Wanted>, live: Option<&Account>) -> Option<Change> {
    let Some(wanted) = wanted else { return live.map(|_| Change::removal()) };
    let mut change = Change::default();
    for Edit { field, from, to } in edits(wanted, live) {
        change = change.delta(field, from, Some(to));
    }
    if hash_differs(wanted, live) {
        change = change.delta("password_hash", live.map(|_| "(hidden)"), Some("(another, hidden)"));
    }
    if let Some(keys) = wanted.keys.as_ref().filter(|_| live.is_none_or(|live| live.keys_differ(wanted))) {
        let old = live.and_then(|live| live.key_file.as_ref()).map(KeyFile::keys);
        let new = keys.set();
        let to = match &old {
            Some(old) if *old == new => format!("{}, in a file that is the user's alone", count(new.len())),
            Some(old) if new.is_subset(old) => count(new.len()),
            Some(old) => format!("{}, {} of them new", count(new.len()), new.difference(old).count()),
            None => count(new.len()),
        };
        change = change.delta("ssh_keys", old.map(|old| count(old.len())), Some(to));
    }
    let fields: Vec<_> = change.deltas.iter().map(|delta| delta.field.as_str()).collect();
    change.summary = match live {
        None => "created".to_owned(),
        Some(_) if fields.is_empty() => return None,
        Some(_) => format!("changed {}", fields.join(" and ")),
    };
    Some(change)
}

pub fn converge(tools: &Tools, name: &str, wanted: &Wanted, live: Option<&Account>) -> Result<()> {
    let mut options: Vec<_> = edits(wanted, live).iter().map(|edit| edit.option(wanted, live.is_none())).collect();
    if wanted.shares_uid && options.iter().any(|option| option.starts_with("--uid=")) {
        options.push("--non-unique".into());
    }
    if live.is_none() {
        options.extend(creation_options(name, wanted)?);
        tools.run("useradd", &options, name)?;
    } else if !options.is_empty() {
        tools.run("usermod", &options, name)?;
    }
    if let Some(hash) = wanted.hash.as_ref().filter(|_| hash_differs(wanted, live)) {
        tools.set_password("chpasswd", name, &hash.0)?;
    }
    let Some(keys) = &wanted.keys else { return Ok(()) };
    let database = Database::read()?;
    let user = database.user(name).context("the user is not in /etc/passwd")?;
    let user = &users::User { home: wanted.key_home_of(user), ..user.clone() };
    let file = KeyFile::read(user)?;
    if file.exposed || file.keys() != keys.set() { authorized_keys::write(user, keys.0.as_deref()) } else { Ok(()) }
}

fn creation_options(name: &str, wanted: &Wanted) -> Result<Vec<String>> {
    let homeless = match &wanted.home {
        Some(home) => wanted.homeless || home.starts_with("/nonexistent") || home.starts_with("/dev"),
        None => wanted.system && wanted.keys.is_none(),
    };
    let mut options = vec![if homeless { "--no-create-home" } else { "--create-home" }.to_owned()];
    options.extend(wanted.system.then(|| "--system".to_owned()));
    if wanted.has_own_grants {
        options.extend(["--no-log-init", "--key=SUB_UID_COUNT=0", "--key=SUB_GID_COUNT=0"].map(String::from));
    }
    if wanted.uid.is_none() && !homeless {
        options.extend(uid_of_left_home(name, wanted).map(|uid| format!("--uid={uid}")));
    }
    if wanted.system && wanted.shell.is_none() {
        options.push(format!("--shell={}", users::admin_tool("nologin")));
    }
    if wanted.group.is_none() {
        let has_namesake = Database::read()?.group(name).is_some();
        options.push(if has_namesake { format!("--gid={name}") } else { "--user-group".to_owned() });
    }
    Ok(options)
}

/// A home outlives its user, and `useradd` does not hand an existing home over. So a user that is declared again takes
/// the uid that owns its home, if that is free and in the usual range for its sort of account.
fn uid_of_left_home(name: &str, wanted: &Wanted) -> Option<u32> {
    let uid = wanted.first_home(name).symlink_metadata().ok()?.uid();
    let range = if wanted.system { 100..1000 } else { 1000..60_000 };
    let is_free = *Accounts::default().user_name(uid) == uid.to_string();
    (range.contains(&uid) && is_free).then_some(uid)
}

/// `userdel` also removes the group of the same name, so that is made again if it is to stay.
pub fn remove(cx: &Cx, tools: &Tools, name: &str, keep_namesake: bool) -> Result<()> {
    let database = Database::read()?;
    let Some(namesake) = database.group(name).filter(|_| keep_namesake) else { return tools.run("userdel", &[], name) };
    let details = Details::of(cx, &database, name)?;
    tools.run("userdel", &[], name)?;
    details.make_group(tools, name, namesake.gid)?;
    details.restore(cx, tools, name)
}
