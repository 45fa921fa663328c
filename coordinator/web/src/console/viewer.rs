//! Who is looking: the signed-in person behind a request.

use askama::Template;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use jiff::{SignedDuration, Timestamp};
use phaseline_proto::v1::{Caller, Role};
use serde::{Deserialize, Serialize};
use tonic::Status;
use uuid::Uuid;

use super::cookies::{self, Cookies};
use super::page::{self, Page, Problem};
use super::{Console, form, show};
use crate::session::Session;

/// The script sends it when it refreshes a page.
const REFRESH_HEADER: &str = "phaseline-refresh";
const LONGEST_NOTICE: usize = 300;
const SESSION_LIFE: SignedDuration = SignedDuration::from_hours(24);

/// What the session's cookie holds. It is encrypted, so that a copy of it gives away no token, and lapses.
#[derive(Serialize, Deserialize)]
pub struct Credentials {
    token: String,
    project: Option<String>,
    /// Makes each session's forms its own.
    nonce: String,
    until: Timestamp,
}

/// Every page's template has one, as `viewer`.
pub struct Viewer {
    pub session: Session,
    pub caller: Caller,
    /// Goes into every form.
    pub csrf: String,
    /// What the action before this page did.
    pub notice: Option<String>,
    pub cookies: Cookies,
    /// The script is asking, and will use only the page's live parts.
    pub is_refresh: bool,

    uri: Uri,
}

impl Credentials {
    pub fn new(token: &str, project: &str) -> Self {
        let project = Some(project.trim().to_owned()).filter(|project| !project.is_empty());
        Self {
            token: token.trim().into(),
            project,
            nonce: Uuid::new_v4().to_string(),
            until: Timestamp::now() + SESSION_LIFE,
        }
    }

    pub fn sealed(&self, console: &Console) -> String {
        (console.seal)(&serde_json::json!(self).to_string())
    }

    fn unsealed(cookie: &str, console: &Console) -> Option<Self> {
        serde_json::from_str(&(console.open)(cookie)?).ok().filter(|held: &Self| Timestamp::now() < held.until)
    }

    pub async fn open(&self, console: &Console) -> Result<(Session, Caller), Status> {
        let (session, caller) = Session::open(console.services.clone(), &self.token).await?;
        let Some(project) = &self.project else { return Ok((session, caller)) };
        let session = session.in_project(project)?;
        session.caller().await.map(|caller| (session, caller))
    }
}

impl Viewer {
    pub async fn of(headers: &HeaderMap, uri: &Uri, console: &Console) -> Result<Self, Status> {
        let cookies = Cookies::new(headers, console.tls);
        let credentials = cookies.get(cookies::SESSION).and_then(|cookie| Credentials::unsealed(&cookie, console));
        let credentials = credentials.ok_or_else(|| Status::unauthenticated("you are not signed in"))?;
        let (session, caller) = credentials.open(console).await?;
        let is_refresh = headers.contains_key(REFRESH_HEADER);
        let notice = cookies.get(cookies::NOTICE).filter(|_| !is_refresh);
        Ok(Self {
            session,
            caller,
            csrf: form::csrf(&credentials.nonce),
            notice,
            cookies,
            is_refresh,
            uri: uri.clone(),
        })
    }

    pub fn person(&self) -> &str {
        self.caller.person.as_ref().map_or("", |person| &person.name)
    }

    /// Whether the page belongs to this part of the navigation.
    pub fn is_in(&self, section: &str) -> bool {
        self.uri.path().split('/').nth(1).is_some_and(|first| first.eq_ignore_ascii_case(section))
    }

    pub fn may_run(&self) -> bool {
        self.caller.role() >= Role::Runner
    }

    pub fn render(&self, template: &impl Template) -> Page {
        self.render_as(StatusCode::OK, template)
    }

    pub fn render_as(&self, status: StatusCode, template: &impl Template) -> Page {
        let shown = self.notice.as_ref().map(|_| [self.cookies.clear(cookies::NOTICE)]);
        Ok((status, shown, page::html(template)?).into_response())
    }

    /// Ends an action: goes to `path`, which shows `notice` once.
    pub fn redirect(&self, path: &str, notice: &str) -> Response {
        ([self.cookies.set(cookies::NOTICE, &show::cut(notice, LONGEST_NOTICE))], Redirect::to(path)).into_response()
    }
}

impl FromRequestParts<Console> for Viewer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> Result<Self, Problem> {
        Ok(Self::of(&parts.headers, &parts.uri, console).await?)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_session_lapses() {
        let (seal, open) = (Arc::new(str::to_owned), Arc::new(|text: &str| Some(text.to_owned())));
        let console = Console { services: Default::default(), tls: false, seal, open };
        let mut credentials = Credentials::new("token", "");
        assert!(Credentials::unsealed(&credentials.sealed(&console), &console).is_some());
        credentials.until -= SESSION_LIFE;
        assert!(Credentials::unsealed(&credentials.sealed(&console), &console).is_none());
    }
}
