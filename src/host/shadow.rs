//! What the shadow tools keep about an account beside `/etc/passwd` and `/etc/group`. `userdel` and `groupdel` forget
//! it, and `useradd` makes up defaults, so an account that comes back needs it from a record.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::users::{SHADOW, Tools, read};

const GSHADOW: &str = "/etc/gshadow";
/// Each file of subordinate ids, with the word for it in the options of `usermod`.
const SUBORDINATE: [(&str, &str); 2] = [("/etc/subuid", "subuids"), ("/etc/subgid", "subgids")];

/// The fields of each line. A host need not have the file.
fn rows(path: &str) -> Result<Vec<Vec<String>>> {
    let text = if Path::new(path).exists() { read(path)? } else { String::new() };
    Ok(text.lines().map(|line| line.split(':').map(String::from).collect()).collect())
}

/// A user's line in `/etc/shadow`.
#[derive(Clone)]
pub struct Entry {
    pub hash: String,
    pub ageing: Ageing,
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a hash, with {:?}", self.ageing)
    }
}

/// By user; the first of two lines counts. Only root can read them.
pub fn entries() -> Result<HashMap<String, Entry>> {
    let entry = |row: Vec<String>| {
        let days = |index: usize| row.get(index).and_then(|field| field.parse().ok()).filter(|days| *days >= 0);
        let ageing =
            Ageing { changed: days(2), min: days(3), max: days(4), warn: days(5), inactive: days(6), expires: days(7) };
        Some((row.first()?.clone(), Entry { hash: row.get(1)?.clone(), ageing }))
    };
    Ok(rows(SHADOW)?.into_iter().rev().filter_map(entry).collect())
}

/// In days, or days since 1970. `None` is an empty field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ageing {
    /// 0 makes the user choose a new password at the next login.
    changed: Option<i64>,
    min: Option<i64>,
    max: Option<i64>,
    warn: Option<i64>,
    inactive: Option<i64>,
    pub expires: Option<i64>,
}

impl Ageing {
    pub fn restore(&self, tools: &Tools, user: &str) -> Result<()> {
        if entries()?.get(user).is_some_and(|entry| entry.ageing == *self) {
            return Ok(());
        }
        let fields = [
            ("lastday", self.changed),
            ("mindays", self.min),
            ("maxdays", self.max),
            ("warndays", self.warn),
            ("inactive", self.inactive),
            ("expiredate", self.expires),
        ];
        tools.run("chage", &fields.map(|(option, days)| format!("--{option}={}", days.unwrap_or(-1))), user)
    }
}

/// What a user has been granted, and loses with its account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grants {
    /// Ranges of subordinate ids, each as the word for its file and `FIRST-LAST`.
    subordinate: Vec<(String, String)>,
    /// The groups that it administers.
    administers: Vec<String>,
}

impl Grants {
    pub fn of(user: &str) -> Result<Self> {
        let mut grants = Self::default();
        for (path, word) in SUBORDINATE {
            for row in rows(path)? {
                if let [name, first, count] = &row[..]
                    && name == user
                    && let (Ok(first), Ok(count @ 1..)) = (first.parse::<u32>(), count.parse::<u32>())
                {
                    let last = u64::from(first) + u64::from(count) - 1;
                    grants.subordinate.push((word.to_owned(), format!("{first}-{last}")));
                }
            }
        }
        let administered =
            group_entries()?.into_iter().filter(|(_, entry)| entry.administrators.iter().any(|it| it == user));
        grants.administers = administered.map(|(group, _)| group).collect();
        grants.administers.sort();
        Ok(grants)
    }

    /// Adds what the user lacks.
    pub fn restore(&self, tools: &Tools, user: &str) -> Result<()> {
        let now = Self::of(user)?;
        for (word, range) in self.subordinate.iter().filter(|range| !now.subordinate.contains(range)) {
            tools.run("usermod", &[format!("--add-{word}={range}")], user)?;
        }
        for group in self.administers.iter().filter(|group| !now.administers.contains(group)) {
            let Some(mut entry) = group_entries()?.remove(group) else { continue };
            entry.administrators.push(user.to_owned());
            set_administrators(tools, group, &entry.administrators)?;
        }
        Ok(())
    }
}

/// A group's line in `/etc/gshadow`, less its members.
pub struct GroupEntry {
    pub hash: String,
    pub administrators: Vec<String>,
}

/// By group. Only root can read them.
pub fn group_entries() -> Result<HashMap<String, GroupEntry>> {
    let entry = |row: Vec<String>| {
        let administrators = row.get(2)?.split(',').filter(|name| !name.is_empty()).map(String::from).collect();
        Some((row.first()?.clone(), GroupEntry { hash: row.get(1)?.clone(), administrators }))
    };
    Ok(rows(GSHADOW)?.into_iter().rev().filter_map(entry).collect())
}

pub fn set_administrators(tools: &Tools, group: &str, users: &[String]) -> Result<()> {
    tools.run("gpasswd", &[format!("--administrators={}", users.join(","))], group)
}
