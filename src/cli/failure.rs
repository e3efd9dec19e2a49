//! How a command ends: its exit code, and the error that it prints, in the API's one shape.

use std::fmt::Display;

use crate::api::{self, Code};

pub type Result<T = Exit, E = Failure> = std::result::Result<T, E>;

/// The ends of a command that has printed its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    /// Another host's answer, or a site that `diff` finds invalid. Any other refusal is a [`Failure`].
    Refused = 2,
    NotConverged = 3,
}

#[derive(Debug)]
pub struct Failure(pub api::Error);

impl Failure {
    pub fn usage(message: impl Display) -> Self {
        Self(api::Error::bad_request(message.to_string()))
    }

    pub fn refused(message: impl Display) -> Self {
        Self(api::Error::new(Code::Refused, message.to_string()))
    }

    pub fn failed(message: impl Display) -> Self {
        Self(api::Error::new(Code::Failed, message.to_string()))
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self(api::Error::new(Code::Unavailable, message.to_string()))
    }
}

impl From<api::Error> for Failure {
    fn from(error: api::Error) -> Self {
        Self(error)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self(error.into())
    }
}

impl From<crate::site::Diagnostics> for Failure {
    fn from(errors: crate::site::Diagnostics) -> Self {
        Self(crate::agent::Error::Invalid(errors).into())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::failed(error)
    }
}
