//! Signing in with a token, and out.

use askama::Template;
use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use serde::Deserialize;
use uuid::Uuid;

use super::cookies::{self, Cookies};
use super::form::{self, NoFields, Posted};
use super::page::{self, Page};
use super::viewer::Credentials;
use super::{Console, show};
use crate::failure::Failure;

const LARGEST_FORM: usize = 16 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    token: String,
    project: String,
    next: String,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    csrf: String,
    fields: &'a Fields,
    refusal: Option<String>,
}

pub fn routes() -> Router<Console> {
    Router::new().route("/sign-in", get(ask).post(sign_in)).route("/sign-out", post(sign_out))
}

async fn ask(State(console): State<Console>, headers: HeaderMap, Query(fields): Query<Fields>) -> Page {
    let cookies = Cookies::new(&headers, console.tls);
    let visit = cookies.get(cookies::VISIT).unwrap_or_else(|| Uuid::new_v4().to_string());
    let page = page::html(&SignIn { csrf: form::csrf(&visit), fields: &fields, refusal: None })?;
    Ok(([cookies.set(cookies::VISIT, &visit)], page).into_response())
}

async fn sign_in(State(console): State<Console>, request: Request) -> Page {
    let cookies = Cookies::new(request.headers(), console.tls);
    let csrf = form::csrf(&cookies.get(cookies::VISIT).ok_or_else(form::forged)?);
    let fields: Fields = form::read(request, &csrf, LARGEST_FORM).await?;
    let credentials = Credentials::new(&fields.token, &fields.project);
    if let Err(status) = credentials.open(&console).await {
        let failure = Failure::from(status);
        let status = if failure.status.is_server_error() { failure.status } else { StatusCode::FORBIDDEN };
        let page = SignIn { csrf, fields: &fields, refusal: Some(show::sentence(failure.message)) };
        return Ok((status, page::html(&page)?).into_response());
    }
    let session = cookies.set(cookies::SESSION, &credentials.sealed(&console));
    Ok(([session], Redirect::to(page::local_path(&fields.next))).into_response())
}

async fn sign_out(Posted(viewer, NoFields {}): Posted<NoFields>) -> impl IntoResponse {
    ([viewer.cookies.clear(cookies::SESSION)], Redirect::to("/sign-in"))
}
