//! `module:NAME`: the point at which all of a module's instance is converged. It manages nothing on the host.
//!
//! A site cannot declare one. The graph has one for each instance that something waits for, so that a thousand
//! resources waiting for a thousand others take two thousand edges and not a million.

use anyhow::Result;

use super::{Applied, Cx, Item, Kind, Relations, Step, Undoing};
use crate::model::{Capabilities, Change, Description, FieldError, Fields, KindSchema, MODULE_KIND};

pub struct Module;

impl Kind for Module {
    type Spec = ();
    type Live = ();
    type Undo = ();

    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: MODULE_KIND,
        section: "",
        about: "All the resources of a module's instance.",
        name_is: "the name of a module, or what `as` calls it",
        shorthand: None,
        capabilities: Capabilities::NONE,
        canonical: |name| Ok(name.to_owned()),
        fields: &[],
    };

    fn parse(&self, _: &str, _: &Fields) -> Result<(), Vec<FieldError>> {
        Ok(())
    }

    fn relations(&self, _: &str, _: &Fields) -> Result<Relations, Vec<FieldError>> {
        Ok(Relations::default())
    }

    fn observe(&self, _: &Cx, items: &[Item<()>]) -> Vec<Result<()>> {
        items.iter().map(|_| Ok(())).collect()
    }

    fn diff(&self, _: &Item<()>, (): &()) -> Result<Option<Change>> {
        Ok(None)
    }

    fn describe(&self, _: &Item<()>, (): &()) -> Description {
        vec![("state".into(), "applied".into())]
    }

    fn capture(&self, _: &Cx, _: &Item<()>, (): &(), _: &mut Change) -> Result<()> {
        Ok(())
    }

    fn apply(&self, _: &Cx, steps: &[Step<(), ()>]) -> Vec<Result<Applied>> {
        steps.iter().map(|_| Ok(Applied::default())).collect()
    }

    fn original(&self, (): &(), _: Option<()>, (): ()) -> Option<()> {
        None
    }

    fn plan_revert(&self, _: &Cx, _: &Undoing<()>) -> Result<Option<Change>> {
        Ok(None)
    }

    fn revert(&self, _: &Cx, undoings: &[Undoing<()>]) -> Vec<Result<()>> {
        undoings.iter().map(|_| Ok(())).collect()
    }

    fn slow(&self, (): &()) -> bool {
        false
    }
}
