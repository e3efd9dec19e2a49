//! The users and groups that people made, as opposed to the base system and packages.

use std::collections::HashSet;
use std::fs;
use std::ops::Range;

use anyhow::Result;

use super::document::Document;
use super::unowned::DPKG_INFO;
use crate::host::authorized_keys;
use crate::host::users::{Database, FIRST_HUMAN_ID};
use crate::model::Id;

/// Debian keeps the ids from 60000 up for packages, and those below 100 for the base system.
const HUMAN_IDS: Range<u32> = FIRST_HUMAN_ID..60_000;
const SYSTEM_IDS: Range<u32> = 100..FIRST_HUMAN_ID;
/// Where packages name the accounts that they make, besides their scripts.
const ACCOUNT_LISTS: [&str; 2] = ["/usr/lib/sysusers.d", "/usr/share/base-passwd"];

pub fn adopt(document: &mut Document) -> Result<()> {
    let database = Database::read()?;
    let named = named_by_packages();
    let is_by_hand =
        |name: &str, id: u32| HUMAN_IDS.contains(&id) || (SYSTEM_IDS.contains(&id) && !named.contains(name));
    for (name, user) in database.users() {
        let has_keys =
            || authorized_keys::keys_at(&authorized_keys::path(&user.home)).is_ok_and(|keys| !keys.is_empty());
        document.found.others.extend((is_by_hand(name, user.uid) || has_keys()).then(|| Id::new("user", name)));
    }
    let groups = database.groups().filter(|(name, group)| is_by_hand(name, group.gid));
    document.found.others.extend(groups.map(|(name, _)| Id::new("group", name)));
    Ok(())
}

/// Each word of the scripts that make accounts, and of the lists of accounts.
fn named_by_packages() -> HashSet<String> {
    let files_in = |directory| fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let scripts =
        files_in(DPKG_INFO).filter(|path| path.extension().is_some_and(|it| it == "postinst" || it == "preinst"));
    let makes_accounts =
        |text: &String| ["adduser", "addgroup", "useradd", "groupadd", "sysuser"].iter().any(|it| text.contains(it));
    let scripts = scripts.filter_map(|path| fs::read_to_string(path).ok()).filter(makes_accounts);
    let lists = ACCOUNT_LISTS.into_iter().flat_map(files_in).filter_map(|path| fs::read_to_string(path).ok());
    let mut words = HashSet::new();
    for text in scripts.chain(lists) {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let in_line =
            lines.flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter)));
        // A default value in a script follows `:-`.
        words.extend(in_line.map(|word| word.trim_start_matches('-').to_owned()));
    }
    words
}
