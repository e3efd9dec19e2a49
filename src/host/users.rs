//! The local user and group databases: read directly, and changed only through the system's own tools.

use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::accounts::{Accounts, numeric};
use super::process::Run;
use crate::model::Cancel;

/// Debian gives people the ids from here up.
pub const FIRST_HUMAN_ID: u32 = 1000;
pub const PASSWD: &str = "/etc/passwd";
pub const GROUP: &str = "/etc/group";
pub const SHADOW: &str = "/etc/shadow";
/// The name under which resources take turns with the tools.
pub const LOCK: &str = "accounts";
/// Changing a uid walks the whole home.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub comment: String,
    pub home: PathBuf,
    pub shell: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub gid: u32,
    pub members: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Database {
    users: HashMap<String, User>,
    /// The names of the users with each uid.
    user_names: HashMap<u32, Vec<String>>,
    groups: HashMap<String, Group>,
    group_names: HashMap<u32, String>,
    memberships: HashMap<String, BTreeSet<String>>,
}

impl Database {
    pub fn read() -> Result<Self> {
        Ok(Self::parse(&read(PASSWD)?, &read(GROUP)?))
    }

    /// As for the C library, the first of two entries counts and a line that is no entry is passed over.
    fn parse(passwd: &str, group: &str) -> Self {
        let mut database = Self::default();
        for line in passwd.lines() {
            if let [name, _, uid, gid, comment, home, shell] = line.split(':').collect::<Vec<_>>()[..]
                && let (Ok(uid), Ok(gid)) = (uid.parse(), gid.parse())
            {
                let user = User { uid, gid, comment: comment.into(), home: home.into(), shell: shell.into() };
                database.user_names.entry(uid).or_default().push(name.into());
                database.users.entry(name.into()).or_insert(user);
            }
        }
        for line in group.lines() {
            if let [name, _, gid, members] = line.split(':').collect::<Vec<_>>()[..]
                && let Ok(gid) = gid.parse()
            {
                let members: Vec<_> =
                    members.split(',').filter(|member| !member.is_empty()).map(String::from).collect();
                for member in &members {
                    database.memberships.entry(member.clone()).or_default().insert(name.into());
                }
                database.group_names.entry(gid).or_insert_with(|| name.into());
                database.groups.entry(name.into()).or_insert(Group { gid, members });
            }
        }
        database
    }

    pub fn users(&self) -> impl Iterator<Item = (&String, &User)> {
        self.users.iter()
    }

    pub fn groups(&self) -> impl Iterator<Item = (&String, &Group)> {
        self.groups.iter()
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name)
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.get(name)
    }

    pub fn users_with(&self, uid: u32) -> &[String] {
        self.user_names.get(&uid).map_or(&[], Vec::as_slice)
    }

    pub fn groups_with(&self, gid: u32) -> impl Iterator<Item = &Group> {
        self.groups.values().filter(move |group| group.gid == gid)
    }

    /// The name, or else the number.
    pub fn group_name(&self, gid: u32) -> String {
        self.group_names.get(&gid).cloned().unwrap_or_else(|| gid.to_string())
    }

    /// The gid for a name or a number. A group may come from a directory service too.
    pub fn gid(&self, group: &str) -> Result<Option<u32>> {
        match numeric(group).or(self.group(group).map(|group| group.gid)) {
            Some(gid) => Ok(Some(gid)),
            None => Accounts::default().gid(group),
        }
    }

    /// The groups that list this user as a member.
    pub fn groups_of(&self, user: &str) -> BTreeSet<String> {
        self.memberships.get(user).cloned().unwrap_or_default()
    }

    /// The users whose primary group this is, sorted.
    pub fn users_in(&self, gid: u32) -> Vec<&str> {
        let mut users: Vec<_> =
            self.users.iter().filter(|(_, user)| user.gid == gid).map(|(name, _)| &**name).collect();
        users.sort_unstable();
        users
    }
}

pub(super) fn read(path: &str) -> Result<String> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!("only root can read {path}"),
        read => Ok(String::from_utf8_lossy(&read.with_context(|| format!("cannot read {path}"))?).into_owned()),
    }
}

/// Refuses what the tools would take for an option or a number, or could not store.
pub fn check_name(name: &str) -> Result<String, String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-' | '@');
    let stem = name.strip_suffix('$').unwrap_or(name);
    let starts_well = stem.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    if starts_well && name.len() <= 32 && stem.chars().all(plain) && !name.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(name.to_owned());
    }
    Err(format!(
        "{name:?} cannot name an account; use up to 32 letters, digits, `_`, `.` and `-`, a letter or `_` first"
    ))
}

/// Runs `useradd` and its kin.
pub struct Tools<'a> {
    pub timeout: Option<Duration>,
    pub cancel: &'a Cancel,
}

impl Tools<'_> {
    /// Each option is one argument, such as `--shell=/bin/sh`, so that no value is read as another option.
    pub fn run(&self, tool: &str, options: &[String], name: &str) -> Result<()> {
        self.prepare(tool, options.iter().map(String::as_str).chain(["--", name])).succeed(self.cancel).map(drop)
    }

    /// `tool` is `chpasswd` for a user and `chgpasswd` for a group. The hash goes in on standard input, since anyone
    /// can read a command line.
    pub fn set_password(&self, tool: &str, name: &str, hash: &str) -> Result<()> {
        let mut run = self.prepare(tool, ["--encrypted"].into_iter());
        run.stdin = Some(format!("{name}:{hash}\n").into_bytes());
        run.succeed(self.cancel).map(drop)
    }

    fn prepare<'b>(&self, tool: &str, arguments: impl Iterator<Item = &'b str>) -> Run {
        let argv = std::iter::once(admin_tool(tool)).chain(arguments.map(String::from));
        Run::new(argv, self.timeout.unwrap_or(DEFAULT_TIMEOUT))
    }
}

/// Where a tool for root is. cron and `su` leave its directory out of `PATH`.
pub fn admin_tool(tool: &str) -> String {
    let places = ["/usr/sbin", "/sbin", "/usr/bin"].map(|dir| format!("{dir}/{tool}"));
    places.into_iter().find(|path| std::path::Path::new(path).exists()).unwrap_or_else(|| tool.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_lines_are_passed_over_and_the_first_entry_counts() {
        let database = Database::parse(
            "\n+::::::\n# note\nann:x:7:8:Ann,,,:/home/ann:/bin/sh\nann:x:9:9::/:\n",
            "ops:x:8:\nadm:x:4:bob,ann\nbroken\n",
        );
        assert_eq!(database.user("ann").unwrap().uid, 7);
        assert_eq!(database.user("+"), None);
        assert_eq!(database.groups_of("ann"), BTreeSet::from(["adm".to_owned()]));
        assert_eq!((database.group_name(8), database.group_name(5)), ("ops".into(), "5".into()));
        assert_eq!(database.users_in(8), ["ann"]);
    }

    #[test]
    fn a_name_is_never_an_option_a_number_or_a_second_field() {
        for name in ["www-data", "_apt", "Debian-exim", "a.b", "host$", "3cx"] {
            assert!(check_name(name).is_ok(), "{name}");
        }
        for name in ["", "-r", "1000", "a:b", "a,b", "a\nb", "a b", "a'b", "..", "$", &"a".repeat(33)] {
            assert!(check_name(name).is_err(), "{name:?}");
        }
    }
}
