//! Looking up users and groups, by name or by number.

use std::collections::HashMap;
use std::ffi::CString;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};

/// Remembers its answers, so it should live for one batch and no longer.
#[derive(Default)]
pub struct Accounts {
    uids: HashMap<String, Option<u32>>,
    gids: HashMap<String, Option<u32>>,
    users: HashMap<u32, Arc<str>>,
    groups: HashMap<u32, Arc<str>>,
}

/// The id that `name` spells, if it is a number. The largest one means "no change" to the kernel.
pub fn numeric(name: &str) -> Option<u32> {
    name.parse().ok().filter(|id| *id != u32::MAX)
}

impl Accounts {
    /// `None` if there is no such user. A number stands for itself, whether or not an account has it.
    pub fn uid(&mut self, name: &str) -> Result<Option<u32>> {
        id_of(&mut self.uids, name, || Ok(User::from_name(name)?.map(|user| user.uid.as_raw())))
            .with_context(|| format!("cannot look up the user {name}"))
    }

    /// As [`Self::uid`], for a group.
    pub fn gid(&mut self, name: &str) -> Result<Option<u32>> {
        id_of(&mut self.gids, name, || Ok(Group::from_name(name)?.map(|group| group.gid.as_raw())))
            .with_context(|| format!("cannot look up the group {name}"))
    }

    /// For people: the name, or else the number.
    pub fn user_name(&mut self, uid: u32) -> Arc<str> {
        let look_up = || User::from_uid(Uid::from_raw(uid)).ok().flatten().map(|user| user.name);
        self.users.entry(uid).or_insert_with(|| look_up().unwrap_or_else(|| uid.to_string()).into()).clone()
    }

    /// As [`Self::user_name`], for a group.
    pub fn group_name(&mut self, gid: u32) -> Arc<str> {
        let look_up = || Group::from_gid(Gid::from_raw(gid)).ok().flatten().map(|group| group.name);
        self.groups.entry(gid).or_insert_with(|| look_up().unwrap_or_else(|| gid.to_string()).into()).clone()
    }
}

fn id_of(
    known: &mut HashMap<String, Option<u32>>,
    name: &str,
    look_up: impl FnOnce() -> nix::Result<Option<u32>>,
) -> nix::Result<Option<u32>> {
    if let Some(id) = numeric(name).map(Some).or_else(|| known.get(name).copied()) {
        return Ok(id);
    }
    let id = look_up()?;
    known.insert(name.to_owned(), id);
    Ok(id)
}

/// What a process needs in order to run as a user.
pub(super) struct Login {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

impl Login {
    pub fn of(name: &str) -> Result<Self> {
        let user = numeric(name)
            .map_or_else(|| User::from_name(name), |uid| User::from_uid(Uid::from_raw(uid)))
            .with_context(|| format!("cannot look up the user {name}"))?
            .with_context(|| format!("there is no user {name}; declare it under `users`"))?;
        let groups = getgrouplist(&CString::new(user.name.as_str())?, user.gid)?.into_iter().map(Gid::as_raw).collect();
        Ok(Self { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw(), groups, home: user.dir })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_are_both_accounts() {
        let mut accounts = Accounts::default();
        assert_eq!(accounts.uid("root").unwrap(), Some(0));
        assert_eq!(accounts.gid("54321").unwrap(), Some(54321));
        assert_eq!(accounts.uid("no-such-user").unwrap(), None);
        assert_eq!(accounts.uid("4294967295").unwrap(), None);
        assert_eq!((&*accounts.user_name(0), &*accounts.group_name(54321)), ("root", "54321"));
    }
}
