//! The span of an HTTP request, after OpenTelemetry's conventions.

use std::sync::LazyLock;

use axum::extract::Request;
use axum::http::Method;
use axum::http::uri::Scheme;
use axum::middleware::Next;
use axum::response::Response;
use phaseline_proto::trace::{self, Scope};
use tracing::Instrument;

const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];

/// As the API's document writes it.
fn route(path: &str) -> Option<&'static str> {
    static DOCUMENT: LazyLock<serde_json::Value> =
        LazyLock::new(|| serde_json::from_str(super::OPENAPI).expect("the document is JSON"));
    let fits = |route: &&str| {
        let mut parts = path.split('/');
        route.split('/').all(|wanted| parts.next().is_some_and(|part| part == wanted || wanted.starts_with('{')))
            && parts.next().is_none()
    };
    DOCUMENT["paths"].as_object()?.keys().map(String::as_str).find(fits)
}

/// Continues the caller's trace. A request that only looks starts none of its own, since clients poll.
pub async fn traced(request: Request, next: Next) -> Response {
    let scope = Scope::of_caller(request.headers().get(trace::HEADER).and_then(|parent| parent.to_str().ok()));
    if scope.traceparent.is_none() && [Method::GET, Method::HEAD].contains(request.method()) {
        return next.run(request).await;
    }
    let method = METHODS.into_iter().find(|known| *known == request.method().as_str());
    let route = route(request.uri().path());
    // The query, and a path that no handler knows, may hold anything.
    let span = tracing::info_span!(
        "http",
        otel.name = format!("{} {}", method.unwrap_or("HTTP"), route.unwrap_or_default()).trim_end(),
        otel.kind = "server",
        http.request.method = method.unwrap_or("_OTHER"),
        http.route = route,
        http.response.status_code = tracing::field::Empty,
        url.path = route.map_or("REDACTED", |_| request.uri().path()),
        url.scheme = request.extensions().get().map(Scheme::as_str),
    );
    let span = trace::child_of(scope.traceparent.as_deref(), span);
    let response = scope.around(next.run(request)).instrument(span.clone()).await;
    span.record("http.response.status_code", i64::from(response.status().as_u16()));
    if response.status().is_server_error() {
        trace::fail(&span, response.status().as_str());
    }
    response
}
