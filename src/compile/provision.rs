//! What a provisioned module hands to the program that places its files.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::model::{Digest, Fields, Id, Placement};
use crate::render::{Datum, Inputs, Template, value};
use crate::resource::schemas;
use crate::site::Declaration;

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

/// The same as it is kept, sharing the texts that many files have.
#[derive(Default)]
pub(super) struct Provision {
    files: Vec<File>,
    inputs: Inputs,
}

struct File {
    id: Id,
    template: Arc<Template>,
    placement: Placement,
    item: Option<Datum>,
}

impl Provision {
    /// `fields` are those of all the declarations of the resource.
    pub fn add(&mut self, declaration: &Declaration, fields: &Fields) {
        let Some(templated) = &declaration.templated else { return };
        let live = declaration.live.iter().flat_map(|live| live.expressions());
        templated.content.iter().chain(live).for_each(|expr| expr.gather(&mut self.inputs));
        let template = templated.content.as_ref().and_then(|content| content.template());
        let Some((template, placement)) = template.zip(schemas()[declaration.kind].capabilities.placement) else {
            return;
        };
        self.files.push(File {
            id: declaration.id.clone(),
            template: template.clone(),
            placement: placement(declaration.id.name(), fields),
            item: templated.item.clone(),
        });
    }

    pub fn external(&self, digest: Digest) -> External {
        let template = |file: &File| ExternalTemplate {
            id: file.id.clone(),
            path: file.placement.path.clone(),
            source: file.template.file().to_owned(),
            text: file.template.text.to_string(),
            mode: file.placement.mode.map(|mode| mode.to_string()),
            owner: file.placement.owner.clone(),
            group: file.placement.group.clone(),
            item: file.item.as_ref().map(value::json),
        };
        External {
            digest,
            templates: self.files.iter().map(template).collect(),
            includes: self.inputs.includes.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect(),
            vars: self.inputs.vars.iter().map(|(name, value)| (name.to_string(), value.clone())).collect(),
        }
    }
}
