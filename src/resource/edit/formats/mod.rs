//! The formats that can be edited.
//!
//! JSON, TOML and YAML are read by crates that tell where each key and value is. Their own writers are not used, since
//! those change line ends or layout. INI and environment files have no standard, and are read here.

pub mod braces;
mod env;
mod ini;
mod json;
mod scalars;
mod toml;
mod yaml;

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::tree::Syntax;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Ini,
    Env,
    Json,
    Toml,
    Yaml,
}

impl Format {
    pub const ALL: [Self; 5] = [Self::Ini, Self::Env, Self::Json, Self::Toml, Self::Yaml];
    pub const NAMES: &[&str] = &["ini", "env", "json", "toml", "yaml"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.name() == name)
    }

    /// The format that a file's extension stands for.
    pub fn of(path: &Path) -> Option<Self> {
        match &*path.file_name()?.to_str()?.rsplit_once('.')?.1.to_ascii_lowercase() {
            "cnf" => Some(Self::Ini),
            "jsonc" => Some(Self::Json),
            "yml" => Some(Self::Yaml),
            extension => Self::named(extension),
        }
    }

    pub fn syntax(self) -> &'static dyn Syntax {
        match self {
            Self::Ini => &ini::Ini,
            Self::Env => &env::Env,
            Self::Json => &json::Json,
            Self::Toml => &toml::Toml,
            Self::Yaml => &yaml::Yaml,
        }
    }
}
