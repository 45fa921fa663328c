//! The JSON API under `/v4`: each handler turns JSON into one gRPC call, and its answer back.

mod body;
mod connections;
mod exception;
mod flows;
mod head;
mod jobs;
mod scripts;
mod shapes;
mod spans;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn, map_response};
use axum::response::Response;
use axum::routing::{any, get, post};
use phaseline_proto::MAX_REQUEST_BYTES;
use tonic::service::Routes;

const OPENAPI: &str = include_str!("openapi.json");

pub fn router(services: Routes) -> Router {
    Router::new()
        .route("/v4/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], OPENAPI)))
        .route("/v4/sqlScripts", get(scripts::list).post(scripts::create))
        .route("/v4/sqlScripts/{id}", get(scripts::get).patch(scripts::update).delete(scripts::delete))
        .route("/v4/jobs", post(jobs::submit))
        .route("/v4/jobs/{id}", get(jobs::get))
        .route("/v4/jobs/{id}/cancel", post(jobs::cancel))
        .route("/v4/flows", get(flows::list))
        .route("/v4/flows/{id}/run", post(flows::run))
        .route("/v4/connections", get(connections::list))
        .method_not_allowed_fallback(exception::wrong_method)
        .route("/v4", any(exception::unknown_path))
        .route("/v4/", any(exception::unknown_path))
        .route("/v4/{*unknown}", any(exception::unknown_path))
        .route_layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .route_layer(map_response(keep_out_of_caches))
        .route_layer(from_fn(spans::traced))
        .with_state(services)
}

async fn keep_out_of_caches(mut response: Response) -> Response {
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
