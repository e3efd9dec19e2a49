//! The API's description, which is built only when it is asked for.

use axum::Json;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{self, Content, Info, Ref, ResponseBuilder};
use utoipa::{OpenApi, ToSchema};

use super::Described;
use crate::api::{Access, Failure, Result};
use crate::web::viewer::Viewer;

const ABOUT: &str = "The same routes are served on the control socket and on TCP. Each operation names the least that \
                     it needs: a `read-only` token, a `full` one, or the `control` socket. One that needs none is \
                     open on a loopback listener, and then leaves out contents, values and output.";

#[derive(OpenApi)]
#[openapi(components(schemas(Failure)))]
struct Errors;

fn describe() -> openapi::OpenApi {
    let mut api = Described::openapi().merge_from(Errors::openapi());
    api.info = Info::new("Holdfast", env!("CARGO_PKG_VERSION"));
    api.info.description = Some(ABOUT.to_owned());
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", bearer);
    api.security = Some(vec![SecurityRequirement::default(), SecurityRequirement::new("token", ["read-only"])]);
    let failure = Content::new(Some(Ref::from_schema_name(Failure::name())));
    let failure = ResponseBuilder::new().description("An error").content("application/json", failure).build();
    for item in api.paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.put, &mut item.post, &mut item.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".to_owned(), failure.clone().into());
        }
    }
    api
}

/// This description
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
pub async fn description(viewer: Viewer) -> Result<Json<openapi::OpenApi>> {
    viewer.ask(|_, access| access.require(Access::Public).map(|()| Json(describe()))).await
}
