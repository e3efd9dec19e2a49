//! A wait of the whole node that ends at a known time.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::RevisionNo;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Wait {
    #[serde(rename = "for")]
    pub cause: WaitCause,
    /// `null` for a revision that has not been started, and so has no number.
    pub revision: Option<RevisionNo>,
    pub commit: Option<String>,
    /// When the revision is rolled back, or the window opens.
    #[schema(value_type = String)]
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WaitCause {
    /// A revision is on the host, and waits for `holdfast confirm`.
    Confirmation,
    /// A revision is on the host, and waits until the node reaches its source again.
    Lifeline,
    /// A new revision waits for the window.
    Window,
    /// A reboot waits for the window.
    RebootWindow,
}

/// For a message that may be read in another time zone.
pub fn time_with_zone(at: Timestamp) -> String {
    at.to_zoned_datetime(TimeZone::system()).strftime("%a %Y-%m-%d %H:%M:%S %Z").to_string()
}
