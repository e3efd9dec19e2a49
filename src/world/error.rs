//! Why a read or a write of the world failed.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WorldError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("the key is not at the expected version")]
    Conflict { current: Option<u64> },
    /// From a shared world, [`Update::Missed`] follows when it is worth trying again.
    #[error("{0}")]
    Unavailable(String),
}

impl WorldError {
    pub(super) fn database(error: anyhow::Error) -> Self {
        Self::Unavailable(format!("{error:#}"))
    }
}
