//! Routes for API tokens. Only the control socket may use them, so a token can never make or keep another.

use axum::Json;
use axum::extract::Path;

use super::posted::Posted;
use crate::api::{NewToken, Result, TokenRequest, TokenView, Tokens};
use crate::web::viewer::Viewer;

/// The tokens, on the control socket only
#[utoipa::path(
    get, path = "/v1/tokens", security(("token" = ["control"])),
    responses((status = 200, description = "By name", body = Tokens)),
)]
pub async fn list_tokens(viewer: Viewer) -> Result<Json<Tokens>> {
    viewer.ask(|api, access| api.tokens(access)).await.map(Json)
}

/// Make a token, on the control socket only
#[utoipa::path(
    post, path = "/v1/tokens", request_body = TokenRequest, security(("token" = ["control"])),
    responses((status = 200, description = "The token, this once", body = NewToken)),
)]
pub async fn create_token(viewer: Viewer, Posted(request): Posted<TokenRequest>) -> Result<Json<NewToken>> {
    viewer.ask(|api, access| api.create_token(access, request)).await.map(Json)
}

/// Revoke a token, on the control socket only
#[utoipa::path(
    delete, path = "/v1/tokens/{name}", params(("name" = String, Path, description = "The token's name")),
    security(("token" = ["control"])), responses((status = 200, description = "What was revoked", body = TokenView)),
)]
pub async fn revoke_token(viewer: Viewer, Path(name): Path<String>) -> Result<Json<TokenView>> {
    viewer.ask(move |api, access| api.revoke_token(access, &name)).await.map(Json)
}
