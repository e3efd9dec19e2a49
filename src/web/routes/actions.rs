//! Routes that make the node do something.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;

use super::posted::Posted;
use crate::agent::OnProgress;
use crate::api::{
    Access, Api, ApplyRequest, ConfirmRequest, DeliveryView, PauseRequest, Paused, Result, ResumeRequest, Resumed,
    RollbackRequest, Step,
};
use crate::inventory::ModuleReport;
use crate::model::Report;
use crate::web::stream::{NDJSON, lines};
use crate::web::viewer::Viewer;

/// Progress is sent no more often than this.
const PACE: Duration = Duration::from_millis(50);

/// Answers with the report. A client that accepts JSON lines first gets the progress as it comes.
async fn long(
    viewer: Viewer,
    headers: HeaderMap,
    work: impl FnOnce(&Api, Access, OnProgress) -> Result<Report> + Send + 'static,
) -> Result<Response> {
    if !headers.get_all(header::ACCEPT).iter().any(|accept| accept.to_str().is_ok_and(|text| text.contains(NDJSON))) {
        let report = viewer.start(|api, access| work(api, access, Arc::new(drop)))?.await?;
        return Ok(Json(report).into_response());
    }
    let (tell, mut progress) = watch::channel(None);
    let on_progress: OnProgress = Arc::new(move |now| drop(tell.send(Some(now))));
    let report = viewer.start(|api, access| work(api, access, on_progress))?;
    let (steps, stream) = mpsc::channel(1);
    tokio::spawn(async move {
        let relay = async {
            while progress.changed().await.is_ok() {
                let Some(now) = progress.borrow_and_update().clone() else { continue };
                let _ = steps.send(Step::Progress(now)).await;
                tokio::time::sleep(PACE).await;
            }
            std::future::pending().await
        };
        let ended = tokio::select! { ended = report => ended, ended = relay => ended };
        let _ = steps.send(ended.map_or_else(Step::Error, Step::Report)).await;
    });
    Ok(lines(ReceiverStream::new(stream)))
}

/// What applying would change
#[utoipa::path(
    post, path = "/v1/plan", request_body = Option<ApplyRequest>, security(("token" = ["full"])),
    responses((status = 200, description = "The plan", content((Report = "application/json"), (Step = "application/x-ndjson")))),
)]
pub async fn plan(viewer: Viewer, headers: HeaderMap, Posted(request): Posted<ApplyRequest>) -> Result<Response> {
    viewer.access.require(request.needs())?;
    long(viewer, headers, |api, access, progress| api.plan(access, request, progress)).await
}

/// Converge now
///
/// It goes on if the client leaves. A revision that fails or is rolled back is a report too; read its `outcome`.
#[utoipa::path(
    post, path = "/v1/apply", request_body = Option<ApplyRequest>, security(("token" = ["full"])),
    responses((status = 200, description = "What happened", content((Report = "application/json"), (Step = "application/x-ndjson")))),
)]
pub async fn apply(viewer: Viewer, headers: HeaderMap, Posted(request): Posted<ApplyRequest>) -> Result<Response> {
    viewer.access.require(request.needs())?;
    long(viewer, headers, |api, access, progress| api.apply(access, request, progress)).await
}

/// Keep the revision that awaits confirmation
#[utoipa::path(
    post, path = "/v1/confirm", request_body = Option<ConfirmRequest>, security(("token" = ["full"])),
    responses((status = 200, description = "The revision's final report", body = Report)),
)]
pub async fn confirm(viewer: Viewer, Posted(request): Posted<ConfirmRequest>) -> Result<Json<Report>> {
    viewer.start(|api, access| api.confirm(access, request))?.await.map(Json)
}

/// Return to an earlier revision, and stay there until the site changes
#[utoipa::path(
    post, path = "/v1/rollback", request_body = Option<RollbackRequest>, security(("token" = ["full"])),
    responses((status = 200, description = "What happened", content((Report = "application/json"), (Step = "application/x-ndjson")))),
)]
pub async fn rollback(
    viewer: Viewer,
    headers: HeaderMap,
    Posted(request): Posted<RollbackRequest>,
) -> Result<Response> {
    long(viewer, headers, |api, access, progress| api.rollback(access, request, progress)).await
}

/// What a rollback would change
#[utoipa::path(
    post, path = "/v1/rollback/plan", request_body = Option<RollbackRequest>, security(("token" = ["full"])),
    responses((status = 200, description = "The plan", content((Report = "application/json"), (Step = "application/x-ndjson")))),
)]
pub async fn plan_rollback(
    viewer: Viewer,
    headers: HeaderMap,
    Posted(request): Posted<RollbackRequest>,
) -> Result<Response> {
    long(viewer, headers, |api, access, progress| api.plan_rollback(access, request, progress)).await
}

/// Stop repairing one resource, or all, for a time
#[utoipa::path(
    post, path = "/v1/pause", request_body = PauseRequest, security(("token" = ["full"])),
    responses((status = 200, description = "The pause that is in force", body = Paused)),
)]
pub async fn pause(viewer: Viewer, Posted(request): Posted<PauseRequest>) -> Result<Json<Paused>> {
    viewer.ask(|api, access| api.pause(access, request)).await.map(Json)
}

/// End one pause, or all
#[utoipa::path(
    post, path = "/v1/resume", request_body = Option<ResumeRequest>, security(("token" = ["full"])),
    responses((status = 200, description = "The pauses that ended", body = Resumed)),
)]
pub async fn resume(viewer: Viewer, Posted(request): Posted<ResumeRequest>) -> Result<Json<Resumed>> {
    viewer.ask(|api, access| api.resume(access, request)).await.map(Json)
}

/// Look at the site's source now
///
/// The body is ignored, so that a git server's push hook can call this as it is.
#[utoipa::path(
    post, path = "/v1/fetch", security(("token" = ["full"])),
    responses((status = 202, description = "The agent will look")),
)]
pub async fn fetch(viewer: Viewer, _: Bytes) -> Result<StatusCode> {
    viewer.ask(|api, access| api.fetch(access)).await.map(|()| StatusCode::ACCEPTED)
}

/// An external provisioner's report
#[utoipa::path(
    post, path = "/v1/reports", request_body = ModuleReport, security(("token" = ["full"])),
    responses((status = 200, description = "The verdict on this node's delivery, with the report counted", body = DeliveryView)),
)]
pub async fn report(viewer: Viewer, json: Bytes) -> Result<Json<DeliveryView>> {
    viewer.ask(move |api, access| api.report(access, &json)).await.map(Json)
}

/// Retire a node from the fleet
#[utoipa::path(
    delete, path = "/v1/fleet/{node}", params(("node" = String, Path, description = "The node's name")),
    security(("token" = ["full"])), responses((status = 204, description = "Its branch is deleted")),
)]
pub async fn forget(viewer: Viewer, Path(node): Path<String>) -> Result<StatusCode> {
    viewer.start(move |api, access| api.forget(access, &node))?.await.map(|()| StatusCode::NO_CONTENT)
}
