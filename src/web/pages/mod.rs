//! The status pages: HTML made from what the operations answer, so a page never shows more than the API would.
//!
//! Every page reads and every form works without JavaScript. The script only fetches the page again when the event
//! stream says that something happened.

mod actions;
mod assets;
mod chart;
mod diff;
mod history;
mod lists;
mod overview;
mod resources;
mod revision;
mod sign_in;
mod visit;
mod words;

use axum::Router;
use axum::routing::{get, post};
pub use visit::Visit;

pub fn router() -> Router {
    Router::new()
        .route("/", get(overview::page))
        .route("/resources", get(resources::list))
        .route("/resource", get(resources::one))
        .route("/history", get(history::list))
        .route("/history/{seq}", get(history::change))
        .route("/revisions", get(lists::revisions))
        .route("/revisions/{number}", get(revision::page))
        .route("/keys", get(lists::keys))
        .route("/fleet", get(lists::fleet))
        .route("/actions/{action}", get(actions::confirm).post(actions::perform))
        .route("/sign-in", get(sign_in::form).post(sign_in::submit))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/static/{name}", get(assets::asset))
}
