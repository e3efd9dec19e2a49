//! A host as the user names it to `ssh`.

use std::fmt;
use std::str::FromStr;

/// `[USER@]HOST` or `ssh://[USER@]HOST[:PORT]`, where `HOST` may be an alias in `~/.ssh/config`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination(String);

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let in_url = text.strip_prefix("ssh://");
        let rest = in_url.unwrap_or(text);
        let (user, host) = rest.rsplit_once('@').map_or((None, rest), |(user, host)| (Some(user), host));
        // ssh puts both names into the shell command of a ProxyCommand, and older versions check neither.
        let is_plain = |name: &str| {
            let is_allowed = |c: char| c.is_alphanumeric() || "._-+:@%[]".contains(c);
            !name.is_empty() && !name.starts_with('-') && name.chars().all(is_allowed)
        };
        if !is_plain(host) || !user.is_none_or(is_plain) {
            return Err(format!("{text:?} is not a host; write HOST, USER@HOST or ssh://USER@HOST:PORT"));
        }
        if in_url.is_none() && host.matches(':').count() == 1 {
            return Err(format!("ssh would take the port in {text:?} for a part of the name; write ssh://{text}"));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_be_neither_an_option_nor_shell_code_is_a_host() {
        for text in ["web-1", "op@10.0.0.7", "me@corp@web", "fe80::1%eth0", "ssh://op@[::1]:2222", "web\r"] {
            assert_eq!(text.parse::<Destination>().unwrap().to_string(), text.trim());
        }
        for text in ["", "-v", "op@-v", "-op@web", "ssh://-v", "@web", "op@", "a b", "a;b", "$(a)", "a\nb", "web:22"] {
            assert!(text.parse::<Destination>().is_err(), "{text:?}");
        }
    }
}
