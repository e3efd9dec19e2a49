//! The settings of sshd that decide whether it uses a user's key file or password.
//!
//! `sshd -T` fails on a host where sshd has not run yet, so the files are read here. `Match` blocks are not looked at,
//! and what cannot be read counts as empty.

use std::fs;
use std::path::{Path, PathBuf};

use super::users::User;

const CONFIG: &str = "/etc/ssh/sshd_config";
/// Debian's file includes these before its own settings.
const INCLUDED: &str = "/etc/ssh/sshd_config.d";

#[derive(Debug)]
pub struct Settings {
    /// It ignores a key file that somebody other than the user could have changed.
    pub strict_modes: bool,
    key_files: Vec<String>,
    takes_passwords: bool,
    /// `PermitRootLogin`, in lower case.
    root_login: String,
}

impl Settings {
    pub fn read() -> Self {
        let mut files: Vec<_> = fs::read_dir(INCLUDED).into_iter().flatten().flatten().map(|it| it.path()).collect();
        files.retain(|path| path.extension().is_some_and(|ending| ending == "conf"));
        files.sort();
        files.push(CONFIG.into());
        Self::parse(&files.iter().filter_map(|path| fs::read_to_string(path).ok()).collect::<Vec<_>>())
    }

    fn parse(files: &[String]) -> Self {
        let lines = files.iter().flat_map(|text| {
            let lines = text.lines().map(words).filter(|words| !words.is_empty());
            lines.take_while(|words| !words[0].eq_ignore_ascii_case("Match"))
        });
        // The first value of a keyword counts.
        let value =
            |keyword| lines.clone().find(|words| words[0].eq_ignore_ascii_case(keyword)).map(|it| it[1..].to_vec());
        let key_files = value("AuthorizedKeysFile").unwrap_or(vec![".ssh/authorized_keys", ".ssh/authorized_keys2"]);
        let word = |keyword| value(keyword).unwrap_or_default().concat().to_ascii_lowercase();
        Self {
            strict_modes: word("StrictModes") != "no",
            takes_passwords: word("PasswordAuthentication") != "no",
            root_login: word("PermitRootLogin"),
            key_files: key_files.into_iter().filter(|file| *file != "none").map(String::from).collect(),
        }
    }

    pub fn takes_keys_of(&self, user: &User) -> bool {
        user.uid != 0 || !matches!(&*self.root_login, "no" | "forced-commands-only")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_setting_outside_a_match_block_counts() {
        let user = User { home: "/home/ann".into(), ..User::default() };
        let files = [
            "#StrictModes no\r\nauthorizedkeysfile=\"/etc/keys/%u\" %h/.keys # two\r\nMatch User x\nStrictModes no\n",
            "AuthorizedKeysFile none\n",
        ];
        let settings = Settings::parse(&files.map(String::from));
        assert!(settings.strict_modes);
        assert_eq!(settings.key_files("ann", &user), ["/etc/keys/ann", "/home/ann/.keys"].map(PathBuf::from));

        let settings = Settings::parse(&["  StrictModes No\n".to_owned()]);
        assert!(!settings.strict_modes);
        assert_eq!(settings.key_files("ann", &user)[1], Path::new("/home/ann/.ssh/authorized_keys2"));
    }
}
