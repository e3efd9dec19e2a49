//! What a provisioned module hands to the program that places its files.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{Digest, Id};

/// A module's unrendered templates and the vars that they use.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct External {
    pub digest: Digest,
    pub templates: Vec<ExternalTemplate>,
    /// The text of the templates that those include or import, by path in the site.
    pub includes: BTreeMap<String, String>,
    /// An object. It has `node` and `facts` too if a template names them; a var that reads the world is unrendered.
    pub vars: serde_json::Value,
}

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct ExternalTemplate {
    pub id: Id,
    /// Where the rendered file goes.
    pub path: String,
    /// The template's path in the site, or that of the YAML file in which it is written.
    pub source: String,
    pub text: String,
    pub mode: Option<String>,
    pub owner: Option<String>,
    pub group: Option<String>,
    /// The `for_each` item that it is rendered with.
    pub item: Option<serde_json::Value>,
}
