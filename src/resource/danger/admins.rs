//! Who could log in over ssh and become root, before and after a revision's drops.
//!
//! It only feeds a warning, so what cannot be read counts as not there.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::host::users::{Database, User};
use crate::host::{authorized_keys, shadow, sshd};
use crate::model::{Blobs, Body, Consequence, Id, Login};
use crate::resource::{Cx, file, user};

const SUDOERS: &str = "/etc/sudoers";
const SUDOERS_PARTS: &str = "/etc/sudoers.d";
const SIZE_LIMIT: u64 = 1 << 20;

/// If the drops leave nobody, each that takes somebody's way in, with the users whose it takes.
pub fn lockouts<'d>(cx: &Cx, drops: &'d [(Id, Vec<Consequence>)]) -> Vec<(&'d Id, String)> {
    let Some(mut host) = (!drops.is_empty()).then(Host::read).flatten() else { return Vec::new() };
    // Where nobody is known to be an admin, any login may be the one from which somebody runs `su`.
    let only_admins = !host.ways_in(true).is_empty();
    // sshd's files and the accounts decide which other files hold keys, so they come first.
    let (sshd_files, other_files): (Vec<_>, Vec<_>) = file::declared_contents(cx).into_iter().partition(is_about_sshd);
    for consequence in sshd_files.iter().chain(&user::declared_logins(cx)).chain(&other_files) {
        host.undergo(consequence, cx.blobs);
    }
    let mut left = host.ways_in(only_admins);
    let mut lockouts = Vec::new();
    for (id, consequences) in drops {
        if consequences.iter().filter(|consequence| host.undergo(consequence, cx.blobs)).count() > 0 {
            let before = std::mem::replace(&mut left, host.ways_in(only_admins));
            let lost: Vec<_> = before.difference(&left).map(String::as_str).collect();
            lockouts.extend((!lost.is_empty()).then(|| (id, lost.join(", "))));
        }
    }
    if left.is_empty() { lockouts } else { Vec::new() }
}

fn is_about_sshd(consequence: &Consequence) -> bool {
    matches!(consequence, Consequence::Content { path, .. } if sshd::Config::has_place_for(path))
}

#[derive(Default)]
struct Account {
    user: User,
    own_group: String,
    groups: BTreeSet<String>,
    has_password: bool,
    has_expired: bool,
    /// As they are for this account.
    sshd: sshd::Settings,
}

struct Host {
    sshd: sshd::Config,
    accounts: BTreeMap<String, Account>,
    /// For each file in which sshd looks for keys, whether it has any that open a shell.
    key_files: BTreeMap<PathBuf, bool>,
    /// For each of sudo's files, the users and the `%groups` whom it lets run anything.
    sudoers: BTreeMap<PathBuf, BTreeSet<String>>,
    loses_sudo: bool,
}

impl Host {
    fn read() -> Option<Self> {
        let database = Database::read().ok()?;
        let passwords = shadow::entries().unwrap_or_default();
        let parts = std::fs::read_dir(SUDOERS_PARTS).into_iter().flatten().flatten().map(|entry| entry.path());
        let sudoers = parts.chain([SUDOERS.into()]).filter(|path| is_sudoers(path));
        let sudoers = sudoers.filter_map(|path| Some((path.clone(), grantees(&std::fs::read_to_string(path).ok()?))));
        let mut host = Self {
            sshd: sshd::Config::read(),
            accounts: BTreeMap::new(),
            key_files: BTreeMap::new(),
            sudoers: sudoers.collect(),
            loses_sudo: false,
        };
        let today = jiff::Timestamp::now().as_second() / (24 * 60 * 60);
        for (name, user) in database.users() {
            let entry = passwords.get(name);
            let account = Account {
                user: user.clone(),
                own_group: database.group_name(user.gid),
                groups: database.groups_of(name),
                has_password: entry.is_some_and(|entry| entry.hash.starts_with('$')),
                has_expired: entry.and_then(|entry| entry.ageing.expires).is_some_and(|day| day <= today),
                ..Account::default()
            };
            host.add(name, account);
        }
        Some(host)
    }

    fn add(&mut self, name: &str, mut account: Account) {
        let groups: Vec<_> = account.groups.iter().chain([&account.own_group]).map(String::as_str).collect();
        account.sshd = self.sshd.settings(Some(sshd::Client { user: name, groups: &groups }));
        for path in account.sshd.key_files(name, &account.user) {
            let has_keys = authorized_keys::keys_at(&path).is_ok_and(|keys| authorized_keys::open_a_shell(&keys));
            self.key_files.entry(path).or_insert(has_keys);
        }
        self.accounts.insert(name.to_owned(), account);
    }

    /// Tells whether it bears on who can log in.
    fn undergo(&mut self, consequence: &Consequence, blobs: &dyn Blobs) -> bool {
        match consequence {
            Consequence::Ends { program, .. } if program == "sudo" => self.loses_sudo = true,
            Consequence::Login(login) => self.change(login),
            Consequence::Content { path, left } if is_sudoers(path) => {
                self.sudoers.insert(path.clone(), grantees(&text(left.as_ref(), blobs)));
            }
            Consequence::Content { path, left } if is_about_sshd(consequence) => {
                self.sshd.suppose(path, text(left.as_ref(), blobs));
                std::mem::take(&mut self.accounts).into_iter().for_each(|(name, account)| self.add(&name, account));
            }
            Consequence::Content { path, left } if self.key_files.contains_key(path) => {
                let keys = authorized_keys::keys_in(&text(left.as_ref(), blobs));
                self.key_files.insert(path.clone(), authorized_keys::open_a_shell(&keys));
            }
            _ => return false,
        }
        true
    }

    fn change(&mut self, Login { user: name, is_removed, has_keys, shell, groups, memberships }: &Login) {
        let found = self.accounts.remove(name);
        if *is_removed {
            return;
        }
        let mut account = found.unwrap_or_else(|| {
            let user = User { uid: u32::MAX, home: Path::new("/home").join(name), ..User::default() };
            Account { user, own_group: name.clone(), ..Account::default() }
        });
        account.user.shell = shell.as_ref().unwrap_or(&account.user.shell).clone();
        account.groups = groups.as_ref().unwrap_or(&account.groups).clone();
        account.groups.extend(memberships.keys().cloned());
        account.groups.retain(|group| memberships.get(group) != Some(&false));
        self.key_files.extend(has_keys.map(|has_keys| (authorized_keys::path(&account.user.home), has_keys)));
        self.add(name, account);
    }

    fn ways_in(&self, only_admins: bool) -> BTreeSet<String> {
        let is_way_in = |(name, account): &(&String, &Account)| {
            self.can_log_in(name, account) && (!only_admins || self.is_admin(name, account))
        };
        self.accounts.iter().filter(is_way_in).map(|(name, _)| name.clone()).collect()
    }

    fn can_log_in(&self, name: &str, Account { user, has_password, has_expired, sshd, .. }: &Account) -> bool {
        let has_shell = !user.shell.ends_with("/nologin") && !user.shell.ends_with("/false");
        let has_keys = sshd.key_files(name, user).iter().any(|path| self.key_files.get(path) == Some(&true));
        let has_proof = has_keys && sshd.takes_keys_of(user) || *has_password && sshd.takes_password_of(user);
        has_shell && has_proof && !has_expired && !sshd.shuts_out
    }

    fn is_admin(&self, name: &str, account: &Account) -> bool {
        let is_meant = |grantee: &String| match grantee.strip_prefix('%') {
            Some(group) => account.own_group == group || account.groups.contains(group),
            None => grantee == name,
        };
        account.user.uid == 0 || (!self.loses_sudo && self.sudoers.values().flatten().any(is_meant))
    }
}

/// sudo passes over a file with a dot in its name, or a final `~`.
fn is_sudoers(path: &Path) -> bool {
    let is_part = |name: &str| !name.contains(['.', '/']) && !name.ends_with('~');
    path == Path::new(SUDOERS) || path.strip_prefix(SUDOERS_PARTS).is_ok_and(|name| is_part(&name.to_string_lossy()))
}

/// Those whose rule ends in the command `ALL`. Aliases are not followed.
fn grantees(sudoers: &str) -> BTreeSet<String> {
    let rules = sudoers.lines().filter_map(|line| line.split('#').next()?.split_once('='));
    let to_all = rules.filter(|(_, commands)| commands.trim_end().rsplit([' ', '\t', ':', ')']).next() == Some("ALL"));
    let names = to_all.filter_map(|(who, _)| Some(who.trim().rsplit_once([' ', '\t'])?.0));
    names.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect()
}

fn text(body: Option<&Body>, blobs: &dyn Blobs) -> String {
    let mut bytes = Vec::new();
    if let Some(Ok(reader)) = body.map(|body| body.open(blobs)) {
        let _ = reader.take(SIZE_LIMIT).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_admin_is_whoever_may_run_all_commands() {
        let sudoers = "%sudo\tALL=(ALL:ALL) ALL\r\nann, bob ALL = (root) NOPASSWD:ALL # both\n#eve ALL=(ALL) ALL\n\
                       backup ALL=(ALL) /usr/bin/rsync\nDefaults env_reset\n@includedir /etc/sudoers.d\n";
        assert_eq!(Vec::from_iter(grantees(sudoers)), ["%sudo", "ann", "bob"]);
    }
}
