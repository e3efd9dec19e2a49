//! The names of what a repository puts on the host, beside its source.

pub const KIND: &str = "repository";

pub fn key_path(name: &str, extension: &str) -> String {
    format!("/etc/apt/keyrings/holdfast-{name}.{extension}")
}

pub fn preference_path(name: &str) -> String {
    format!("/etc/apt/preferences.d/holdfast-{name}.pref")
}
