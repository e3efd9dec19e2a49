//! Which revision the agent leaves alone after a rollback by hand.

use anyhow::Result;

use super::records::{Head, Rejected};
use super::revisions::Revisions;
use crate::model::{Revision, RevisionNo};

/// What the agent's own site last held stays rejected, with its reason, through any number of rollbacks by hand.
/// `head` is as it was before this one, which goes from `left` to `to`.
pub fn after_rollback_by_hand(
    revisions: &Revisions,
    head: &Head,
    left: Option<&Revision>,
    to: RevisionNo,
) -> Result<Option<Rejected>> {
    let Some(left) = left else { return Ok(None) };
    let earlier = head.rejected.as_ref().map(|rejected| revisions.get(rejected.revision)).transpose()?.flatten();
    let is_of_another_site = earlier.is_some_and(|earlier| Some(earlier.site) != head.site);
    let (revision, digest, reason) = match head.rejected.clone().filter(|_| !is_of_another_site) {
        Some(earlier) => (earlier.revision, earlier.digest, earlier.reason),
        None => (left.number, left.digest, None),
    };
    let rejected = Rejected {
        revision,
        digest,
        reason,
        retry_with_free_space: None,
        retry_after_outage: None,
        left_by_hand: Some(left.number),
    };
    Ok(Some(rejected).filter(|rejected| rejected.revision != to))
}
