//! What handlers take from a request's path, query and headers. Each takes its `Session` first, so that a bad token
//! is answered before anything else is judged.

use axum::extract::{self, FromRequestParts};
use axum::http::header;
use axum::http::request::Parts;
use phaseline_proto::PROJECT_HEADER;
use serde::de::DeserializeOwned;
use tonic::Status;
use tonic::service::Routes;

use super::exception::{Answer, Exception};
use crate::failure::Failure;
use crate::session::Session;

pub struct Path<T>(pub T);

pub struct Query<T>(pub T);

/// Empty if there is none.
pub struct IdempotencyKey(pub String);

impl FromRequestParts<Routes> for Session {
    type Rejection = Exception;

    async fn from_request_parts(parts: &mut Parts, services: &Routes) -> Answer<Self> {
        let credentials =
            parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let fault = match parts.headers.contains_key(header::AUTHORIZATION) {
            true => "the request's token does not follow the word `Bearer`",
            false => "the request has no token",
        };
        let (_, token) = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| Status::unauthenticated(format!("{fault}; send `Authorization: Bearer <token>`")))?;
        let project = parts.headers.get(PROJECT_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()));
        let (session, _) = Self::open(services.clone(), token).await?;
        Ok(match project {
            Some(project) => session.in_project(&project)?,
            None => session,
        })
    }
}

impl<T: DeserializeOwned + Send> FromRequestParts<Routes> for Path<T> {
    type Rejection = Exception;

    async fn from_request_parts(parts: &mut Parts, services: &Routes) -> Answer<Self> {
        let path = extract::Path::from_request_parts(parts, services).await;
        Ok(Self(path.map_err(|rejection| Failure::invalid(rejection.body_text()))?.0))
    }
}

impl<T: DeserializeOwned> FromRequestParts<Routes> for Query<T> {
    type Rejection = Exception;

    async fn from_request_parts(parts: &mut Parts, _: &Routes) -> Answer<Self> {
        let query = extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|rejection| Failure::invalid(rejection.body_text()))?.0))
    }
}

impl FromRequestParts<Routes> for IdempotencyKey {
    type Rejection = Exception;

    async fn from_request_parts(parts: &mut Parts, _: &Routes) -> Answer<Self> {
        let key = parts.headers.get("idempotency-key").map_or(Ok(""), |key| key.to_str());
        Ok(Self(key.map_err(|_| Failure::invalid("the header `Idempotency-Key` must be printable ASCII"))?.into()))
    }
}
