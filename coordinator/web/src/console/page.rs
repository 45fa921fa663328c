//! What a handler answers with: a page, or a problem that becomes one.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use tonic::Status;

use super::viewer::Viewer;
use super::{Console, show};
use crate::failure::Failure;

/// A message can repeat what was sent.
const LONGEST_MESSAGE: usize = 2000;

pub type Page = Result<Response, Problem>;

pub struct Problem(pub Failure);

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    viewer: Option<Viewer>,
    failure: &'a Failure,
    message: String,
    /// The page whose form failed.
    back: Option<&'a str>,
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self(failure)
    }
}

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        Self(status.into())
    }
}

/// [`explain`] gives it its body.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0.status, axum::Extension(Arc::new(self.0))).into_response()
    }
}

impl ProblemPage<'_> {
    fn title(&self) -> &'static str {
        match self.failure.status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::SERVICE_UNAVAILABLE => "Not available just now",
            status if status.is_server_error() => "Something went wrong",
            _ => "That could not be done",
        }
    }
}

pub fn html(template: &impl Template) -> Result<Html<String>, Status> {
    template.render().map(Html).map_err(|error| Status::internal(format!("the page could not be drawn: {error}")))
}

pub async fn unknown_path() -> Problem {
    Status::not_found("there is no page at this address").into()
}

pub async fn wrong_method() -> Problem {
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", "this address does not take that request").into()
}

/// Turns a problem, or a path or query that axum refused, into a page; and sends strangers to sign in.
pub async fn explain(State(console): State<Console>, request: Request, next: Next) -> Response {
    let (headers, uri, is_read) = (request.headers().clone(), request.uri().clone(), request.method() == Method::GET);
    let mut response = next.run(request).await;
    let is_page =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/html"));
    let failure = match response.extensions_mut().remove::<Arc<Failure>>() {
        Some(failure) => failure,
        None if response.status() == StatusCode::BAD_REQUEST && !is_page => {
            Arc::new(Failure::invalid("a part of this address cannot be read; check the link"))
        }
        None => return response,
    };
    let referrer = headers.get(header::REFERER).and_then(|value| value.to_str().ok()?.parse::<axum::http::Uri>().ok());
    let back = referrer.as_ref().filter(|_| !is_read).and_then(|uri| uri.path_and_query());
    let back = back.map(|path| local_path(path.as_str()));
    if failure.status == StatusCode::UNAUTHORIZED {
        let next = if is_read { uri.path_and_query().map(|path| path.as_str()) } else { back };
        return Redirect::to(&show::link("/sign-in", &[("next", next.unwrap_or_default())])).into_response();
    }
    let message = show::sentence(show::cut(&failure.message, LONGEST_MESSAGE));
    let page =
        ProblemPage { viewer: Viewer::of(&headers, &uri, &console).await.ok(), failure: &failure, message, back };
    (failure.status, html(&page).unwrap_or(Html(String::new()))).into_response()
}

/// Browsers read `//host` and `/\host` as another site, also with a tab between.
pub fn local_path(path: &str) -> &str {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/jobs" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_of_this_site_is_returned_to() {
        for path in ["/flows/3", "/jobs?q=a%20b&state=failed"] {
            assert_eq!(local_path(path), path);
        }
        for path in ["", "flows", "//a.example", "/\\a.example", "/\t/a.example", "https://a.example", "/a\r\nb: c"] {
            assert_eq!(local_path(path), "/jobs", "{path:?}");
        }
    }
}
