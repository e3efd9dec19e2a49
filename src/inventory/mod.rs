//! Sends, reports and the verdict on a delivery.
//!
//! A send is judged only on the modules that it carries. The verdict is never stored: [`delivery`] works it out from
//! the reports each time, so it cannot disagree with them.

mod ledger;
mod report;
mod standing;
#[cfg(test)]
mod tests;
mod verdict;

pub use ledger::{delivery, fail, is_recorded, modules, record, report_module, send, wait};
pub use report::{BadReport, ModuleDelivery, ModuleReport};
pub use standing::{Standing, derive};
pub use verdict::{Delivery, DeliveryState};
