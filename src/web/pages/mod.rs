//! The status pages.

use axum::Router;

pub fn router() -> Router {
    Router::new()
}
