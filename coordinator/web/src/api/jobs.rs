//! `/v4/jobs`.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use phaseline_proto::json;
use phaseline_proto::v1::file::Source;
use phaseline_proto::v1::{self, CancelJobRequest, File, GetJobRequest, Job, SubmitJobRequest};
use serde::{Deserialize, Deserializer};

use super::body::{Body, OptionalBody};
use super::exception::Answer;
use super::head::{IdempotencyKey, Path};
use super::shapes::{params, spelled};
use crate::session::Session;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Submit {
    #[serde(deserialize_with = "document")]
    document: String,
    #[serde(default)]
    file_name: String,
    #[serde(default, deserialize_with = "params")]
    params: BTreeMap<String, String>,
    #[serde(default)]
    files: BTreeMap<String, String>,
    #[serde(default)]
    purpose: Purpose,
}

#[derive(Default, Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum Purpose {
    #[default]
    Run,
    Validate,
    Preview,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cancel {
    force: bool,
}

pub async fn submit(
    session: Session,
    IdempotencyKey(idempotency_key): IdempotencyKey,
    Body(Submit { document, file_name, params, files, purpose }): Body<Submit>,
) -> Answer<Response> {
    let files = files.into_iter().map(|(path, text)| (path, File { source: Some(Source::Content(text.into())) }));
    let (files, purpose) = (files.collect(), purpose.number());
    let request = SubmitJobRequest { document, file_name, params, files, idempotency_key, purpose };
    Ok(started(&session.call(request, async |peer, request| peer.jobs().submit_job(request).await).await?))
}

pub async fn get(session: Session, Path(id): Path<String>) -> Answer {
    let request = GetJobRequest { id };
    Ok(Json(json::job(&session.call(request, async |peer, request| peer.jobs().get_job(request).await).await?)))
}

pub async fn cancel(session: Session, Path(id): Path<String>, OptionalBody(cancel): OptionalBody<Cancel>) -> Answer {
    let request = CancelJobRequest { id, force: cancel.force };
    Ok(Json(json::job(&session.call(request, async |peer, request| peer.jobs().cancel_job(request).await).await?)))
}

pub fn started(job: &Job) -> Response {
    let status = if job.submitted_before { StatusCode::OK } else { StatusCode::CREATED };
    (status, [(header::LOCATION, format!("/v4/jobs/{}", job.id))], Json(json::job(job))).into_response()
}

impl Purpose {
    pub fn number(self) -> i32 {
        i32::from(match self {
            Self::Run => v1::Purpose::Run,
            Self::Validate => v1::Purpose::Validate,
            Self::Preview => v1::Purpose::Preview,
        })
    }
}

/// JSON is YAML, so an object is a job file as it stands.
fn document<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    spelled(deserializer, "{", "the job file, as a string or an object")
}
