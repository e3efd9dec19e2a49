//! A node's vars, each with its value and the places that gave it.

use serde::Serialize;

use super::document::Var;
use crate::model::{ModuleName, Origin};
use crate::render::{Scope, value};

#[derive(Clone, Debug, Serialize)]
pub struct VarValue {
    pub name: String,
    /// The instance whose own var or param it is; `None` for one of the site's, which every module sees.
    pub module: Option<ModuleName>,
    /// Templates that read the world are as they are written.
    pub value: serde_json::Value,
    /// Why it has no value here.
    pub error: Option<String>,
    pub from: Origin,
    /// The earlier values that `!merge` added it to.
    pub merges: Vec<Origin>,
    /// The earlier values that it took the place of.
    pub replaces: Vec<Origin>,
}

impl VarValue {
    /// `layers` are all that give the name a value, the last word last. There must be one.
    pub(super) fn of(scope: &mut Scope, module: Option<&ModuleName>, layers: &[&Var]) -> Option<Self> {
        let (last, earlier) = layers.split_last()?;
        let (replaced, merged) = earlier.split_at(layers.iter().rposition(|var| !var.merges).unwrap_or(0));
        let origins = |vars: &[&Var]| vars.iter().map(|var| var.place.clone().into()).collect();
        let found = scope.value_of(&last.name);
        Some(Self {
            name: last.name.to_string(),
            module: module.cloned(),
            value: found.as_ref().ok().and_then(Option::as_ref).map(value::json).unwrap_or_default(),
            error: found.err().map(|fault| fault.message.clone()),
            from: last.place.clone().into(),
            merges: origins(merged),
            replaces: origins(replaced),
        })
    }
}
