//! The API's routes. One table makes both the router and the OpenAPI description.

mod actions;
mod database;
mod events;
mod kv;
mod metrics;
mod node;
mod openapi;
mod posted;
mod tokens;

use axum::{Extension, Router, routing};
use utoipa::OpenApi;

macro_rules! routes {
    ($($method:ident $path:literal $module:ident::$handler:ident,)*) => {
        pub fn router() -> Router {
            let router = Router::new()$(.route($path, routing::$method($module::$handler)))*;
            router.layer(Extension(openapi::DescribeRoutes(Described::openapi)))
        }

        #[derive(OpenApi)]
        #[openapi(paths($($module::$handler),*))]
        struct Described;
    };
}

routes! {
    get "/healthz" node::health,
    get "/metrics" metrics::metrics,
    get "/openapi.json" openapi::description,
    get "/v1/status" node::status,
    get "/v1/resources" node::resources,
    get "/v1/resources/{*id}" node::resource,
    get "/v1/why" node::why,
    get "/v1/history" node::history,
    get "/v1/history/{seq}" node::change,
    get "/v1/history/{seq}/content" database::content,
    get "/v1/revisions" node::revisions,
    get "/v1/revisions/{revision}/diff" node::difference,
    get "/v1/events" events::events,
    get "/v1/key" node::public_key,
    get "/v1/fleet" node::fleet,
    delete "/v1/fleet/{node}" actions::forget,
    post "/v1/plan" actions::plan,
    post "/v1/apply" actions::apply,
    post "/v1/confirm" actions::confirm,
    post "/v1/rollback" actions::rollback,
    post "/v1/rollback/plan" actions::plan_rollback,
    post "/v1/pause" actions::pause,
    post "/v1/resume" actions::resume,
    post "/v1/fetch" actions::fetch,
    get "/v1/kv" kv::list_keys,
    get "/v1/kv/{*key}" kv::get_key,
    put "/v1/kv/{*key}" kv::set_key,
    delete "/v1/kv/{*key}" kv::delete_key,
    get "/v1/modules/{name}" node::module,
    post "/v1/reports" actions::report,
    get "/v1/backup" database::backup,
    post "/v1/verify" database::verify,
    post "/v1/compact" database::compact,
    get "/v1/tokens" tokens::list_tokens,
    post "/v1/tokens" tokens::create_token,
    delete "/v1/tokens/{name}" tokens::revoke_token,
}
