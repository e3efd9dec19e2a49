//! The two ends of an external provisioner: its inputs, and its reports.

use super::{Access, Api, DeliveryView, Error, Result};
use crate::inventory::{self, BadReport, ModuleReport};

impl Api {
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
