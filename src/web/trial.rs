//! No write is acknowledged while a new version of Holdfast is on trial, since a backup may yet replace the database.

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use hyper::service::Service;

use super::failure;
use super::shared::Shared;
use crate::api::{Code, Error};

/// They are posted to, and store nothing.
const NOT_WRITES: [&str; 4] = ["/v1/plan", "/v1/verify", "/sign-in", "/sign-out"];
/// One of these may be what starts the trial, and says so in its own answer.
const MAY_UPGRADE: [&str; 6] =
    ["/v1/apply", "/v1/rollback", "/v1/confirm", "/actions/apply", "/actions/rollback", "/actions/confirm"];

/// Hands an admitted request to its route.
pub(super) async fn route(shared: &Shared, request: Request) -> Response {
    let path = request.uri().path();
    let writes = !request.method().is_safe() && !NOT_WRITES.contains(&path);
    let may_upgrade = MAY_UPGRADE.contains(&path);
    if writes && shared.api.is_on_trial() {
        return refusal("nothing was changed");
    }
    let response = failure::reshape(shared.router.call(request).await.into_response()).await;
    // The backup may have been taken while the request was under way.
    if writes && !may_upgrade && shared.api.is_on_trial() { refusal("this change may be lost") } else { response }
}

fn refusal(consequence: &str) -> Response {
    let message = format!(
        "a new version of Holdfast is on trial, so {consequence}\n\
         Try again after the verdict; `systemctl status holdfast-upgrade` shows the judge."
    );
    Error::new(Code::Unavailable, message).into_response()
}
