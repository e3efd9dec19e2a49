//! A container's name, and that of its unit.

use std::sync::LazyLock;

use regex::Regex;

use super::reference::COMPONENT;
use crate::host::podman::UNIT_PREFIX;

pub const KIND: &str = "container";

/// The name is also part of an image's name, which has the narrowest rules.
pub fn canonical(name: &str) -> Result<String, String> {
    static FORM: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("^{COMPONENT}$")).expect("the pattern is fixed"));
    if name.len() > 128 || !FORM.is_match(name) {
        return Err(
            "a container's name is at most 128 lower-case letters and digits, with `-`, `_` or `.` between them".into(),
        );
    }
    Ok(name.to_owned())
}

pub fn unit_name(name: &str) -> String {
    format!("{UNIT_PREFIX}{name}.service")
}

pub fn variables_path(name: &str) -> String {
    format!("/etc/default/holdfast-container-{name}")
}

/// No container has a `+` in its name.
pub fn multiline_path(name: &str) -> String {
    format!("{}+multiline", variables_path(name))
}
