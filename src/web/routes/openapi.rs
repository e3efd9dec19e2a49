//! The API's description, which is built only when it is asked for.

use axum::{Extension, Json};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{self, Content, Info, Ref, ResponseBuilder};
use utoipa::{OpenApi, ToSchema};

use crate::api::{Access, Failure, Result};
use crate::web::viewer::Viewer;

const ABOUT: &str = "The same routes are served on the control socket and on TCP. Each operation names the least that \
                     it needs: a `read-only` token, a `full` one, or the `control` socket. One that needs none is \
                     open on a loopback listener, and then leaves out contents, values and output.";

#[derive(OpenApi)]
#[openapi(components(schemas(Failure)))]
struct Errors;

/// Describes every route. The router hands it in, since this file's own route is one of them.
#[derive(Clone, Copy)]
pub struct DescribeRoutes(pub fn() -> openapi::OpenApi);

fn describe(DescribeRoutes(routes): DescribeRoutes) -> openapi::OpenApi {
    let mut api = routes().merge_from(Errors::openapi());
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
pub async fn description(
    viewer: Viewer,
    Extension(routes): Extension<DescribeRoutes>,
) -> Result<Json<openapi::OpenApi>> {
    viewer.ask(move |_, access| access.require(Access::Public).map(|()| Json(describe(routes)))).await
}
