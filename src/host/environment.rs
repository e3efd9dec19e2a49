//! The environment that programs get. It is the same under the agent, from a shell, under sudo and from cron.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use super::accounts::Login;

const SYSTEM_PATH: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
/// What systemd tells the agent. A child that saw these would speak for the agent's unit.
const OF_THE_UNIT: [&str; 6] =
    ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "LISTEN_FDS", "LISTEN_FDNAMES", "LISTEN_PID"];
/// These change what a line of shell does.
const OF_THE_SHELL: [&str; 4] = ["BASH_ENV", "CDPATH", "OLDPWD", "POSIXLY_CORRECT"];
/// These lead to the caller's own directories and sockets, which another user cannot use.
const OF_THE_CALLER: [&str; 5] = ["MAIL", "SSH_AUTH_SOCK", "TMP", "TMPDIR", "XAUTHORITY"];
/// So do the names that start with one of these.
const STARTS_OF_THE_CALLER: [&str; 3] = ["DBUS_SESSION_", "SUDO_", "XDG_"];
/// Where systemd looks for the locale that it gives to services.
const LOCALE_FILES: [&str; 2] = ["/etc/locale.conf", "/etc/default/locale"];

fn is_locale(name: &str) -> bool {
    matches!(name, "LANG" | "LANGUAGE") || name.starts_with("LC_")
}

fn is_personal(name: &str) -> bool {
    OF_THE_CALLER.contains(&name) || STARTS_OF_THE_CALLER.iter().any(|start| name.starts_with(start))
}

/// `login` is whom the program runs as, if that user has an account.
pub(super) fn prepare(command: &mut Command, login: Option<&Login>, changes_user: bool) {
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let personal = changes_user && is_personal(&name);
        if personal || is_locale(&name) || OF_THE_UNIT.contains(&&*name) || OF_THE_SHELL.contains(&&*name) {
            command.env_remove(name);
        }
    }
    command.env("PATH", path()).env("LANG", "C.UTF-8").envs(system_locale());
    if let Some(login) = login {
        command.env("HOME", &login.home).env("USER", &login.name).env("LOGNAME", &login.name);
    }
}

/// The system's directories, and then any others that the caller has.
fn path() -> OsString {
    let mut directories = SYSTEM_PATH.map(PathBuf::from).to_vec();
    for directory in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
        if directory.is_absolute() && !directories.contains(&directory) {
            directories.push(directory);
        }
    }
    env::join_paths(directories).expect("a directory that came from PATH has no colon")
}

fn system_locale() -> Vec<(String, String)> {
    let text = LOCALE_FILES.iter().find_map(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
    let words = text.lines().filter_map(shlex::split).flatten();
    let settings =
        words.filter_map(|word| word.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())));
    settings.filter(|(name, _)| is_locale(name)).collect()
}
