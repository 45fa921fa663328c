//! The web console: pages rendered here, whose actions are plain forms. See `docs/console.md`.

mod assets;
mod connections;
mod cookies;
mod fleet;
mod flows;
mod form;
mod job;
mod jobs;
mod page;
mod show;
mod sign_in;
mod viewer;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{Redirect, Response};
use axum::routing::get;
use tonic::service::Routes;

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
     connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

type Cipher<T> = Arc<dyn Fn(&str) -> T + Send + Sync>;

#[derive(Clone)]
pub struct Console {
    pub services: Routes,
    /// The port itself speaks TLS.
    pub tls: bool,
    pub seal: Cipher<String>,
    pub open: Cipher<Option<String>>,
}

pub fn router(console: Console) -> Router {
    Router::new()
        .route("/", get(Redirect::to("/jobs")))
        .merge(assets::routes())
        .merge(sign_in::routes())
        .merge(jobs::routes())
        .merge(job::routes())
        .merge(flows::routes())
        .merge(connections::routes())
        .merge(fleet::routes())
        .method_not_allowed_fallback(page::wrong_method)
        .fallback(page::unknown_path)
        .layer(from_fn_with_state(console.clone(), page::explain))
        .layer(map_response(protect))
        .with_state(console)
}

async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", CONTENT_POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("x-frame-options", "DENY"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}
