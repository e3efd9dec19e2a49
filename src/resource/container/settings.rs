//! A container's fields, checked. One that is deferred counts as empty.

use std::net::IpAddr;

use super::reference::Reference;
use crate::host::podman::is_anonymous_volume;
use crate::model::{FieldError, Fields, Value};
use crate::resource::unit_text::is_variable_name;

/// podman reads no longer line from a file of variables.
const LONGEST_VARIABLE: usize = 65_000;
/// The networks that podman has without their being made.
const BUILT_IN_NETWORKS: [&str; 4] = ["host", "none", "bridge", "podman"];

pub struct Settings<'a> {
    /// The field `image` or `archive`.
    pub source: (&'static str, Value),
    pub command: Vec<String>,
    pub env: &'a [(String, String)],
    ports: Vec<String>,
    volumes: Vec<String>,
    network: Option<String>,
    user: Option<String>,
}

/// Gathers the objections to all fields.
struct Checker<'a> {
    fields: &'a Fields,
    errors: Vec<FieldError>,
}

impl Checker<'_> {
    fn check<T>(&mut self, field: &'static str, result: Result<T, impl Into<String>>) -> Option<T> {
        result.map_err(|cause| self.errors.push(FieldError::at(field, cause))).ok()
    }

    fn text(&mut self, field: &'static str, parse: fn(&str) -> Result<String, &'static str>) -> Option<String> {
        self.check(field, parse(self.fields.text(field)?.trim()))
    }

    fn list(&mut self, field: &'static str, parse: fn(&str) -> Result<String, &'static str>) -> Vec<String> {
        let items = self.fields.list(field).unwrap_or_default().iter();
        self.check(field, items.map(|item| parse(item.trim())).collect()).unwrap_or_default()
    }
}

impl<'a> Settings<'a> {
    pub fn parse(fields: &'a Fields) -> Result<Self, Vec<FieldError>> {
        let source = match (fields.get("image"), fields.get("archive")) {
            (Some(image), None) => ("image", image.clone()),
            (None, Some(archive)) => ("archive", archive.clone()),
            _ => return Err(vec![FieldError::whole("a container needs either `image` or `archive`")]),
        };
        let mut checker = Checker { fields, errors: Vec::new() };
        checker.check("image", fields.text("image").map(Reference::parse).transpose());
        let env = fields.map("env").unwrap_or_default();
        checker.check("env", env.iter().try_for_each(|(name, value)| variable(name, value)));
        let settings = Self {
            source,
            command: checker.check("command", command(fields)).unwrap_or_default(),
            env,
            ports: checker.list("ports", port),
            volumes: checker.list("volumes", volume),
            network: checker.text("network", network),
            user: checker.text("user", user),
        };
        if !settings.ports.is_empty() && matches!(settings.network.as_deref(), Some("host" | "none")) {
            let cause = "ports cannot be published with `network: host` or `network: none`; leave them out";
            checker.errors.push(FieldError::at("ports", cause));
        }
        if checker.errors.is_empty() { Ok(settings) } else { Err(checker.errors) }
    }

    /// The options of `podman run` that the site decides.
    pub fn arguments(&self) -> Vec<String> {
        let ports = self.ports.iter().map(|port| format!("--publish={port}"));
        let volumes = self.volumes.iter().map(|volume| format!("--volume={volume}"));
        let network = self.network.iter().map(|network| format!("--network={network}"));
        let user = self.user.iter().map(|user| format!("--user={user}"));
        ports.chain(volumes).chain(network).chain(user).collect()
    }

    pub fn host_paths(&self) -> impl Iterator<Item = &str> {
        self.volumes.iter().filter_map(|volume| volume.split(':').next()).filter(|source| source.starts_with('/'))
    }

    pub fn named_network(&self) -> Option<&str> {
        self.network.as_deref().filter(|network| !BUILT_IN_NETWORKS.contains(network))
    }
}

/// An image may have no shell, so a line is only split into words.
fn command(fields: &Fields) -> Result<Vec<String>, &'static str> {
    let words = match fields.get("command") {
        Some(Value::Text(line)) => split(line)?,
        Some(Value::List(words)) => words.clone(),
        _ => Vec::new(),
    };
    if words.iter().any(|word| word.contains('\0')) { Err("a command cannot hold a NUL character") } else { Ok(words) }
}

/// shlex leaves out all from a word that starts with `#`, which a shell would take for a comment.
fn split(line: &str) -> Result<Vec<String>, &'static str> {
    let words = shlex::split(line).ok_or("`command` has a quote that is not closed")?;
    let has_no_comment = words.iter().map(|word| word.matches('#').count()).sum::<usize>() == line.matches('#').count();
    has_no_comment.then_some(words).ok_or("`command` has a word that starts with #; put it in quotes, or give a list")
}

/// A file of variables for podman cannot hold such a value.
pub fn is_multiline(value: &str) -> bool {
    value.contains(['\n', '\r'])
}

/// An error names the variable and never its value.
fn variable(name: &str, value: &str) -> Result<(), String> {
    if !is_name(name.trim_start_matches('_')) {
        Err(format!("{name:?} is not a variable's name; use letters, digits, `_`, `.` and `-`"))
    } else if value.contains('\0') || name.len() + value.len() > LONGEST_VARIABLE {
        Err(format!("the value of {name} may have {LONGEST_VARIABLE} bytes and no NUL; pass a file in `volumes`"))
    } else if is_multiline(value) && !is_variable_name(name) {
        Err(format!("{name} has several lines, so its name can only be letters, digits and `_`, with no digit first"))
    } else {
        Ok(())
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.-".contains(letter))
}

/// A bare port would be published on another port of the host at each start.
fn port(text: &str) -> Result<String, &'static str> {
    let text = text.to_ascii_lowercase();
    let (mapping, protocol) = text.split_once('/').unwrap_or((&text, "tcp"));
    let is_range = |range: &str| {
        range.splitn(2, '-').all(|port| !port.starts_with('+') && port.parse::<u16>().is_ok_and(|port| port > 0))
    };
    let is_address = |address: &str| match address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => matches!(inner.parse(), Ok(IpAddr::V6(_))),
        None => matches!(address.parse(), Ok(IpAddr::V4(_))),
    };
    let mut from_right = mapping.rsplitn(3, ':');
    let is_valid = from_right.next().is_some_and(is_range)
        && from_right.next().is_some_and(is_range)
        && from_right.next().is_none_or(is_address)
        && ["tcp", "udp", "sctp"].contains(&protocol);
    if is_valid {
        Ok(text)
    } else {
        Err("write a port as HOST_PORT:PORT, such as 8080:80, 127.0.0.1:8080:80 or 53:53/udp")
    }
}

fn volume(text: &str) -> Result<String, &'static str> {
    match text.split(':').collect::<Vec<_>>()[..] {
        _ if text.contains(char::is_control) => Err("a volume cannot hold a line break or a control character"),
        [source, _, ..] if source.split('/').any(|part| part == "..") => Err("write a volume's source without `..`"),
        [source, _, ..] if is_anonymous_volume(source) => {
            Err("podman would delete this anonymous volume at each restart; copy its data to a path or a named volume")
        }
        [source, path] | [source, path, _] if path.starts_with('/') && (source.starts_with('/') || is_name(source)) => {
            Ok(text.to_owned())
        }
        _ => Err(
            "write a volume as SOURCE:PATH[:OPTIONS], with an absolute path or a name as SOURCE, such as /srv/www:/www:ro",
        ),
    }
}

fn network(text: &str) -> Result<String, &'static str> {
    match BUILT_IN_NETWORKS.iter().find(|known| text.eq_ignore_ascii_case(known)) {
        Some(known) => Ok((*known).to_owned()),
        None if is_name(text) => Ok(text.to_owned()),
        None => Err("`network` takes host, none, or a name of letters, digits, `_`, `.` and `-`"),
    }
}

fn user(text: &str) -> Result<String, &'static str> {
    let is_valid = text.splitn(2, ':').all(|name| is_name(name.trim_start_matches('_')));
    if is_valid { Ok(text.to_owned()) } else { Err("`user` takes USER or USER:GROUP, by name or number") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_word_of_a_command_is_lost_as_a_comment() {
        assert_eq!(split(r"serve '#fff' a#b \#c").unwrap(), ["serve", "#fff", "a#b", "#c"]);
        assert!(split("serve --colour #fff --read-only").unwrap_err().contains("starts with #"));
    }

    #[test]
    fn a_port_names_both_of_its_ends() {
        for good in ["8080:80", "127.0.0.1:53:53/UDP", "[::1]:80:80", "7000-7010:8000-8010/tcp"] {
            assert_eq!(port(good), Ok(good.to_lowercase()));
        }
        for bad in ["80", "0:80", "80:65536", ":80", "host:80:80", "::1:80:80", "80:80/icmp", "80:80 --privileged"] {
            assert!(port(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_volume_has_a_source_that_outlasts_the_container() {
        for good in ["/srv/a b:/www", "data:/var/lib/db:ro,U"] {
            assert!(volume(good).is_ok(), "{good}");
        }
        for bad in ["/www", "./www:/www", "/srv:www", "/a/../b:/b", "/a:/b:ro:z", "/a\n:/b"] {
            assert!(volume(bad).is_err(), "{bad}");
        }
        assert!(volume(&format!("{}:/data", "3f".repeat(32))).unwrap_err().contains("anonymous"));
    }

    #[test]
    fn a_variable_takes_nothing_from_the_host_and_its_value_is_in_no_error() {
        assert_eq!(variable("discovery.type", " \"a\" #=\\"), Ok(()));
        for (name, value) in
            [("A*", ""), ("#A", ""), ("A=B", ""), ("", ""), ("a.b", "hunter2\nB=1"), ("A", "hunter2\0")]
        {
            assert!(!variable(name, value).unwrap_err().contains("hunter2"));
        }
    }
}
