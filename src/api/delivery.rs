//! The two ends of an external provisioner: its inputs, and its reports.

use super::{Access, Api, DeliveryView, Error, ModuleInputs, Result};
use crate::inventory::{self, BadReport, ModuleReport};

impl Api {
    pub fn module(&self, access: Access, name: &str) -> Result<ModuleInputs> {
        access.require(Access::ReadOnly)?;
        let inputs = self.agent.graph()?.and_then(|graph| graph.external(name)).ok_or_else(|| {
            Error::not_found(format!(
                "the revision in force has no module {name:?} with templates for an external provisioner"
            ))
        })?;
        Ok(ModuleInputs { node: self.node().to_owned(), module: name.to_owned(), inputs })
    }

    /// Stores a report, given as JSON, and answers with the verdict that now stands.
    pub fn report(&self, access: Access, json: &[u8]) -> Result<DeliveryView> {
        access.require(Access::Full)?;
        let report = ModuleReport::parse(json).map_err(|error| Error::bad_request(error.to_string()))?;
        self.require_expected(&report)?;
        self.store().write(|writer| inventory::report_module(writer, report)).map_err(|error| {
            if error.is::<BadReport>() { Error::bad_request(error.to_string()) } else { error.into() }
        })?;
        self.agent.delivery_changed();
        Ok(self.status(access)?.delivery)
    }

    /// A report under a mistyped name would count for nothing, and its provisioner would never know.
    fn require_expected(&self, report: &ModuleReport) -> Result<()> {
        let (node, name) = (self.node(), &report.module);
        if report.node != node {
            return Err(Error::not_found(format!("the report's `node` is {:?}, but this node is {node}", report.node)));
        }
        let sent = self.store().read(|view| inventory::modules(view, node))?;
        // A module that has left the site has a report and no digest, and its provisioner may report its removal.
        let is_sent = sent.iter().any(|it| it.module == *name && (it.external || it.wanted.is_none()));
        // After a rollback, the revision in force is not the one that was sent.
        if is_sent || self.agent.graph()?.is_some_and(|graph| graph.external(name).is_some()) {
            return Ok(());
        }
        let external: Vec<_> = sent.iter().filter(|it| it.external).map(|it| it.module.as_str()).collect();
        let known = if external.is_empty() { "none".to_owned() } else { external.join(", ") };
        Err(Error::not_found(format!("the node has no module {name:?} for an external provisioner; it has {known}")))
    }
}
