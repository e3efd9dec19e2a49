//! Routes that tell how the node stands.

use axum::Json;
use axum::extract::{Path, Query};

use crate::api::{
    Api, ChangeQuery, ChangeView, DiffQuery, History, HistoryQuery, ModuleInputs, NodeKey, ResourceDetail, Resources,
    ResourcesQuery, Result, Revisions, RevisionsQuery, Status, Why, WhyQuery,
};
use crate::model::RevisionNo;
use crate::preview::Difference;
use crate::source::fleet::Survey;
use crate::web::viewer::Viewer;

/// Whether the process is alive
///
/// It says nothing of convergence; `ready` in the status does.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "Alive", body = String)))]
pub async fn health() -> &'static str {
    "ok\n"
}

/// How the node stands
#[utoipa::path(get, path = "/v1/status", responses((status = 200, description = "The status", body = Status)))]
pub async fn status(viewer: Viewer) -> Result<Json<Status>> {
    viewer.ask(|api, access| api.status(access)).await.map(Json)
}

/// The resources of the revision in force
#[utoipa::path(
    get, path = "/v1/resources", params(ResourcesQuery),
    responses((status = 200, description = "One page", body = Resources)),
)]
pub async fn resources(viewer: Viewer, Query(query): Query<ResourcesQuery>) -> Result<Json<Resources>> {
    viewer.ask(move |api, access| api.resources(access, &query)).await.map(Json)
}

/// One resource, with its edges and its last events
#[utoipa::path(
    get, path = "/v1/resources/{id}", params(("id" = String, Path, description = "Such as `file:/etc/motd`")),
    responses((status = 200, description = "The resource", body = ResourceDetail)),
)]
pub async fn resource(viewer: Viewer, Path(id): Path<String>) -> Result<Json<ResourceDetail>> {
    viewer.ask(move |api, access| api.resource(access, &id)).await.map(Json)
}

/// What declares a path or an id
#[utoipa::path(
    get, path = "/v1/why", params(WhyQuery),
    responses((status = 200, description = "What was found, which may be nothing", body = Why)),
)]
pub async fn why(viewer: Viewer, Query(query): Query<WhyQuery>) -> Result<Json<Why>> {
    viewer.ask(move |api, access| api.why(access, &query.of)).await.map(Json)
}

/// What changed, when and why
#[utoipa::path(
    get, path = "/v1/history", params(HistoryQuery),
    responses((status = 200, description = "One page", body = History)),
)]
pub async fn history(viewer: Viewer, Query(query): Query<HistoryQuery>) -> Result<Json<History>> {
    viewer.ask(move |api, access| api.history(access, &query)).await.map(Json)
}

/// One change, with its diff
#[utoipa::path(
    get, path = "/v1/history/{seq}", params(("seq" = u64, Path, description = "The change's number"), ChangeQuery),
    responses((status = 200, description = "The change", body = ChangeView)),
)]
pub async fn change(
    viewer: Viewer,
    Path(seq): Path<u64>,
    Query(query): Query<ChangeQuery>,
) -> Result<Json<ChangeView>> {
    let answer = if query.reveal { Api::reveal } else { Api::change };
    viewer.ask(move |api, access| answer(api, access, seq)).await.map(Json)
}

/// The stored revisions
#[utoipa::path(
    get, path = "/v1/revisions", params(RevisionsQuery),
    responses((status = 200, description = "One page", body = Revisions)),
)]
pub async fn revisions(viewer: Viewer, Query(query): Query<RevisionsQuery>) -> Result<Json<Revisions>> {
    viewer.ask(move |api, access| api.revisions(access, &query)).await.map(Json)
}

/// What a revision declares differently from another
#[utoipa::path(
    get, path = "/v1/revisions/{revision}/diff",
    params(("revision" = u64, Path, description = "The revision's number"), DiffQuery),
    responses((status = 200, description = "The settings and resources that differ", body = Difference)),
)]
pub async fn difference(
    viewer: Viewer,
    Path(to): Path<u64>,
    Query(query): Query<DiffQuery>,
) -> Result<Json<Difference>> {
    viewer.start(move |api, access| api.difference(access, RevisionNo(to), &query))?.await.map(Json)
}

/// The public key that secrets are encrypted to
#[utoipa::path(
    get, path = "/v1/key", security(("token" = ["read-only"])),
    responses((status = 200, description = "The key", body = NodeKey)),
)]
pub async fn public_key(viewer: Viewer) -> Result<Json<NodeKey>> {
    viewer.ask(|api, access| api.node_key(access)).await.map(Json)
}

/// Every node's delivery of the site's newest commit
#[utoipa::path(get, path = "/v1/fleet", responses((status = 200, description = "The fleet", body = Survey)))]
pub async fn fleet(viewer: Viewer) -> Result<Json<Survey>> {
    viewer.start(|api, access| api.fleet(access))?.await.map(Json)
}

/// An external provisioner's inputs
#[utoipa::path(
    get, path = "/v1/modules/{name}", params(("name" = String, Path, description = "The module")),
    security(("token" = ["read-only"])),
    responses((status = 200, description = "The digest, templates and vars", body = ModuleInputs)),
)]
pub async fn module(viewer: Viewer, Path(name): Path<String>) -> Result<Json<ModuleInputs>> {
    viewer.ask(move |api, access| api.module(access, &name)).await.map(Json)
}
