//! Who may see and do what.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Code, Error, Result};

/// Each level may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    /// No token, on a listener that other machines reach: liveness and the sign-in page.
    None,
    /// No token, on a loopback listener: names, states and times.
    Public,
    /// A read-only token: also contents, diffs, output, values and backups.
    ReadOnly,
    /// A full token: also every write.
    Full,
    /// The control socket: also naming a site, tokens, and the overwritten bytes of sensitive files.
    Control,
}

impl Access {
    pub fn sees_contents(self) -> bool {
        self >= Self::ReadOnly
    }

    pub fn may_write(self) -> bool {
        self >= Self::Full
    }

    pub fn require(self, needed: Self) -> Result<()> {
        if self >= needed {
            return Ok(());
        }
        Err(match (self, needed) {
            (Self::None | Self::Public, _) => Error::new(
                Code::Unauthorized,
                "this needs a token; make one with `holdfast token create NAME` and send `Authorization: Bearer TOKEN`",
            ),
            (_, Self::Control) => {
                Error::new(Code::Forbidden, "this can only be done on the node itself, with the `holdfast` command")
            }
            _ => Error::new(Code::Forbidden, "this token is read-only"),
        })
    }

    /// A reason as this viewer may see it: only its first line is free of contents, values and output.
    pub fn reason(self, reason: Option<&str>) -> Option<String> {
        let mut reason = reason?.to_owned();
        if !self.sees_contents() {
            keep_first_line(&mut reason);
        }
        Some(reason)
    }
}

impl Error {
    /// As much of the error as this viewer may see.
    pub fn shown_to(mut self, access: Access) -> Self {
        if !access.sees_contents() {
            keep_first_line(&mut self.message);
            self.diagnostics.clear();
        }
        self
    }
}

fn keep_first_line(text: &mut String) {
    text.truncate(text.find('\n').unwrap_or(text.len()));
}
