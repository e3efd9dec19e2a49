//! The one shape of every error that an operation answers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::site::Diagnostic;
use crate::world::WorldError;
use crate::{agent, store};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// On the wire it is wrapped in a [`Failure`].
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    /// The first line names the thing and the cause. Later lines may quote the site or a command's output.
    pub message: String,
    /// Every error in the site, with `invalid-site`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diagnostics: Vec<Diagnostic>,
}

/// The body of every answer with a status of 400 or more.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub error: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    /// A parameter, a header or the body is malformed.
    BadRequest,
    /// The site has errors. Nothing was touched.
    InvalidSite,
    /// The request cannot be met as things stand. Nothing was touched.
    Refused,
    /// It needs a running agent. Nothing was touched.
    NoAgent,
    /// A token is needed, or the one given is not known.
    Unauthorized,
    /// This token, host name or origin may not do this.
    Forbidden,
    NotFound,
    MethodNotAllowed,
    /// The key is not at the version that the request expects.
    VersionMismatch,
    TooLarge,
    /// It may work later: the shared world is out of reach, the disk is full, or the node is busy.
    Unavailable,
    Failed,
}

impl Code {
    /// What the command line exits with.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::BadRequest | Self::InvalidSite | Self::Refused | Self::NoAgent | Self::TooLarge => 2,
            _ => 1,
        }
    }
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), diagnostics: Vec::new() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(Code::BadRequest, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(Code::NotFound, message)
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::new(if store::is_full(&error) { Code::Unavailable } else { Code::Failed }, format!("{error:#}"))
    }
}

impl From<agent::Error> for Error {
    fn from(error: agent::Error) -> Self {
        match error {
            agent::Error::Invalid(diagnostics) => {
                Self { code: Code::InvalidSite, message: diagnostics.to_string(), diagnostics: diagnostics.0 }
            }
            agent::Error::Refused(message) => Self::new(Code::Refused, message),
            agent::Error::Failed(error) => error.into(),
        }
    }
}

impl From<WorldError> for Error {
    fn from(error: WorldError) -> Self {
        match error {
            WorldError::Invalid(message) => Self::bad_request(message),
            WorldError::TooLarge(message) => Self::new(Code::TooLarge, message),
            WorldError::Unavailable(message) => Self::new(Code::Unavailable, message),
            WorldError::Conflict { current: Some(version) } => {
                Self::new(Code::VersionMismatch, format!("the key is at version {version}, which was not expected"))
            }
            WorldError::Conflict { current: None } => {
                Self::new(Code::VersionMismatch, "the key is not set, so it is not at the expected version")
            }
        }
    }
}
