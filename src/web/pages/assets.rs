//! The embedded style sheet, script and icon.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::model::Digest;

const ASSETS: [(&str, &str, &str); 3] = [
    ("style.css", "text/css; charset=utf-8", include_str!("../../../static/style.css")),
    ("live.js", "text/javascript; charset=utf-8", include_str!("../../../static/live.js")),
    ("icon.svg", "image/svg+xml", include_str!("../../../static/icon.svg")),
];

/// Pages put it in each asset's address, so a browser can keep an asset for as long as it likes.
pub fn version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| Digest::of_parts(ASSETS.map(|(_, _, text)| text)).short());
    &VERSION
}

pub async fn asset(Path(name): Path<String>) -> Response {
    let found = ASSETS.into_iter().find(|(known, ..)| *known == name).ok_or(StatusCode::NOT_FOUND);
    let answer = |(_, kind, text)| ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000")], text);
    found.map(answer).into_response()
}
