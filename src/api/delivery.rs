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
        self.store().write(|writer| inventory::report_module(writer, report)).map_err(|error| {
            if error.is::<BadReport>() { Error::bad_request(error.to_string()) } else { error.into() }
        })?;
        self.agent.delivery_changed();
        Ok(self.status(access)?.delivery)
    }
}
