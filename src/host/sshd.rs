//! The settings of sshd that decide whether it lets a user in, and with which key file or password.
//!
//! `sshd -T` fails on a host where sshd has not run yet, so the files are read here. A `Match` block counts only if it
//! goes by user and group alone, and what cannot be read counts as empty.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::users::User;

const CONFIG: &str = "/etc/ssh/sshd_config";
/// Debian's file includes these before its own settings.
const INCLUDED: &str = "/etc/ssh/sshd_config.d";

/// The text of each of sshd's files.
pub struct Config(BTreeMap<PathBuf, String>);

/// Whom settings are for.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub user: &'a str,
    pub groups: &'a [&'a str],
}

#[derive(Debug, Default)]
pub struct Settings {
    /// It ignores a key file that somebody other than the user could have changed.
    pub strict_modes: bool,
    /// The client is refused, or is given no shell of the host.
    pub shuts_out: bool,
    key_files: Vec<String>,
    takes_keys: bool,
    takes_passwords: bool,
    /// `PermitRootLogin`, in lower case.
    root_login: String,
}

impl Config {
    pub fn read() -> Self {
        let included = fs::read_dir(INCLUDED).into_iter().flatten().flatten().map(|it| it.path());
        let paths = included.chain([CONFIG.into()]).filter(|path| Self::has_place_for(path));
        Self(paths.filter_map(|path| Some((path.clone(), fs::read_to_string(path).ok()?))).collect())
    }

    pub fn has_place_for(path: &Path) -> bool {
        let is_included = path.parent() == Some(Path::new(INCLUDED)) && path.extension().is_some_and(|it| it == "conf");
        is_included || path == Path::new(CONFIG)
    }

    /// Supposes that a file held this text.
    pub fn suppose(&mut self, path: &Path, text: String) {
        self.0.insert(path.to_owned(), text);
    }

    /// With no client, no `Match` block counts.
    pub fn settings(&self, client: Option<Client>) -> Settings {
        let included = self.0.iter().filter(|(path, _)| path.starts_with(INCLUDED)).map(|(_, text)| text);
        Settings::parse(included.chain(self.0.get(Path::new(CONFIG))).map(String::as_str), client)
    }
}

impl Client<'_> {
    /// Whether a `Match` line with these criteria holds for the client, from whatever address.
    fn meets(&self, criteria: &[&str]) -> bool {
        criteria.chunks(2).all(|criterion| match criterion {
            [all] => all.eq_ignore_ascii_case("all"),
            [what, list] if what.eq_ignore_ascii_case("User") => is_listed(&[self.user], list.split(',')),
            [what, list] if what.eq_ignore_ascii_case("Group") => is_listed(self.groups, list.split(',')),
            _ => false,
        })
    }

    /// A user who is let in only from some addresses, or kept out only from some, is not refused.
    fn is_refused<'a>(&self, list: impl Fn(&str) -> Vec<&'a str>) -> bool {
        let lacks = |names: &[&str], allowed: Vec<&str>| {
            !allowed.is_empty() && !is_listed(names, allowed.iter().filter_map(|it| it.split('@').next()))
        };
        is_listed(&[self.user], list("DenyUsers"))
            || is_listed(self.groups, list("DenyGroups"))
            || lacks(&[self.user], list("AllowUsers"))
            || lacks(self.groups, list("AllowGroups"))
    }
}

impl Settings {
    /// Those outside `Match` blocks.
    pub fn read() -> Self {
        Config::read().settings(None)
    }

    fn parse<'a>(files: impl IntoIterator<Item = &'a str>, client: Option<Client>) -> Self {
        let (mut matched, mut global) = (Vec::new(), Vec::new());
        for text in files {
            let mut block_holds = None;
            for words in text.lines().map(words).filter(|words| !words.is_empty()) {
                match block_holds {
                    _ if words[0].eq_ignore_ascii_case("Match") => {
                        block_holds = Some(client.is_some_and(|client| client.meets(&words[1..])));
                    }
                    None => global.push(words),
                    Some(true) => matched.push(words),
                    Some(false) => {}
                }
            }
        }
        // The values of each line with this keyword. What a `Match` block says takes the place of the rest.
        let values = |keyword: &str| {
            let among = |lines: &[Vec<&'a str>]| -> Vec<Vec<&'a str>> {
                lines.iter().filter(|words| words[0].eq_ignore_ascii_case(keyword)).map(|it| it[1..].to_vec()).collect()
            };
            Some(among(&matched)).filter(|found| !found.is_empty()).unwrap_or_else(|| among(&global))
        };
        // Lists of users and groups add up. Of any other keyword, the first value counts.
        let first = |keyword: &str| values(keyword).into_iter().next();
        let word = |keyword: &str| first(keyword).unwrap_or_default().concat().to_ascii_lowercase();
        let key_files = first("AuthorizedKeysFile").unwrap_or(vec![".ssh/authorized_keys", ".ssh/authorized_keys2"]);
        let is_confined = ["ForceCommand", "ChrootDirectory"].iter().any(|it| !matches!(&*word(it), "" | "none"));
        Self {
            strict_modes: word("StrictModes") != "no",
            shuts_out: is_confined || client.is_some_and(|it| it.is_refused(|keyword| values(keyword).concat())),
            takes_keys: word("PubkeyAuthentication") != "no",
            takes_passwords: word("PasswordAuthentication") != "no",
            root_login: word("PermitRootLogin"),
            key_files: key_files.into_iter().filter(|file| *file != "none").map(String::from).collect(),
        }
    }

    pub fn takes_keys_of(&self, user: &User) -> bool {
        self.takes_keys && (user.uid != 0 || !matches!(&*self.root_login, "no" | "forced-commands-only"))
    }

    pub fn takes_password_of(&self, user: &User) -> bool {
        self.takes_passwords && (user.uid != 0 || self.root_login == "yes")
    }

    /// The files from which sshd takes this user's keys.
    pub fn key_files(&self, name: &str, user: &User) -> Vec<PathBuf> {
        let expand = |piece: &str| {
            piece.replace("%u", name).replace("%U", &user.uid.to_string()).replace("%h", &user.home.to_string_lossy())
        };
        let path = |pattern: &String| {
            let path = pattern.split("%%").map(expand).collect::<Vec<_>>().join("%");
            Path::new(&user.home).join(path.strip_prefix("~/").unwrap_or(&path))
        };
        self.key_files.iter().map(path).collect()
    }
}

fn words(line: &str) -> Vec<&str> {
    let words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
    words.take_while(|word| !word.starts_with('#')).collect()
}

/// Some name matches a pattern, and none matches one that starts with `!`.
fn is_listed<'a>(names: &[&str], patterns: impl IntoIterator<Item = &'a str>) -> bool {
    let (negated, plain): (Vec<_>, Vec<_>) = patterns.into_iter().partition(|pattern| pattern.starts_with('!'));
    let is_met = |pattern: &str| names.iter().any(|name| is_match(pattern.as_bytes(), name.as_bytes()));
    plain.into_iter().any(is_met) && !negated.iter().any(|pattern| is_met(&pattern[1..]))
}

/// sshd's patterns have `*` and `?`.
fn is_match(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skipped| is_match(rest, &name[skipped..])),
        ([wanted, pattern @ ..], [found, name @ ..]) => (*wanted == b'?' || wanted == found) && is_match(pattern, name),
        _ => pattern.is_empty() && name.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANN: Client = Client { user: "ann", groups: &["ann", "sudo"] };

    #[test]
    fn a_user_is_shut_out_by_the_lists_and_by_the_blocks_that_name_them() {
        for (config, shuts_out) in [
            ("", false),
            ("AllowUsers bob", true),
            ("AllowUsers bob\nAllowUsers a?n@192.0.2.*", false),
            ("AllowGroups staff", true),
            ("AllowGroups staff su*", false),
            ("AllowUsers ann\nDenyGroups sudo", true),
            ("DenyUsers ann@192.0.2.1", false),
            ("Match Group sudo\nForceCommand internal-sftp", true),
            ("Match User *,!ann\nChrootDirectory /srv", false),
            ("Match User ann Address 192.0.2.1\nDenyUsers ann", false),
            ("Match User bob\nMatch all\nDenyUsers *", true),
        ] {
            assert_eq!(Settings::parse([config], Some(ANN)).shuts_out, shuts_out, "{config}");
        }
    }

    #[test]
    fn a_block_wins_over_the_rest_and_ends_with_its_file() {
        let files = ["AuthorizedKeysFile /all\nMatch User bob,ann\nAuthorizedKeysFile /keys/%u", "StrictModes no"];
        let user = User::default();
        assert_eq!(Settings::parse(files, Some(ANN)).key_files("ann", &user), [Path::new("/keys/ann")]);
        let settings = Settings::parse(files, Some(Client { user: "cat", groups: &[] }));
        assert_eq!((settings.key_files("cat", &user), settings.strict_modes), (vec!["/all".into()], false));
    }

    #[test]
    fn the_first_setting_outside_a_match_block_counts() {
        let user = User { home: "/home/ann".into(), ..User::default() };
        let files = [
            "#StrictModes no\r\nauthorizedkeysfile=\"/etc/keys/%u\" %h/.keys # two\r\nMatch User x\nStrictModes no\n",
            "AuthorizedKeysFile none\n",
        ];
        let settings = Settings::parse(files, None);
        assert!(settings.strict_modes);
        assert_eq!(settings.key_files("ann", &user), ["/etc/keys/ann", "/home/ann/.keys"].map(PathBuf::from));

        let settings = Settings::parse(["  StrictModes No\n"], None);
        assert!(!settings.strict_modes);
        assert_eq!(settings.key_files("ann", &user)[1], Path::new("/home/ann/.ssh/authorized_keys2"));
    }
}
