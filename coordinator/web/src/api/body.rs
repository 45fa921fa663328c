//! Reads a request's JSON object, within limits of size and time.

use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use phaseline_proto::MAX_REQUEST_BYTES;
use phaseline_proto::v1::Diagnostic;
use serde::de::DeserializeOwned;
use tonic::service::Routes;

use super::exception::{Answer, Exception};
use super::shapes::Object;
use crate::failure::Failure;

const TIME_TO_ARRIVE: Duration = Duration::from_secs(30);
/// A parser's message repeats the value that it met, which can be the whole body.
const LONGEST_MESSAGE: usize = 600;

pub struct Body<T>(pub T);

/// No body stands for `{}`.
pub struct OptionalBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Routes> for Body<T> {
    type Rejection = Exception;

    async fn from_request(request: Request, _: &Routes) -> Answer<Self> {
        let missing = || Failure::invalid("the request has no body; send a JSON object");
        Ok(Self(read(request).await?.ok_or_else(missing)?))
    }
}

impl<T: DeserializeOwned + Default> FromRequest<Routes> for OptionalBody<T> {
    type Rejection = Exception;

    async fn from_request(request: Request, _: &Routes) -> Answer<Self> {
        Ok(Self(read(request).await?.unwrap_or_default()))
    }
}

async fn read<T: DeserializeOwned>(request: Request) -> Result<Option<T>, Failure> {
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
    let is_json = media_type.trim().eq_ignore_ascii_case("application/json");
    let bytes = receive(request).await?;
    if bytes.is_empty() {
        return Ok(None);
    }
    if !is_json {
        let message = "the body must be JSON, sent with `Content-Type: application/json`";
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message));
    }
    let text =
        str::from_utf8(&bytes).map_err(|_| Failure::invalid("the body is not UTF-8; send it in that encoding"))?;
    parse(text.trim_start_matches('\u{feff}')).map(Some)
}

async fn receive(request: Request) -> Result<Bytes, Failure> {
    let too_large = || Failure::too_large(format!("a body is at most {} MiB", MAX_REQUEST_BYTES >> 20));
    if request.body().size_hint().lower() > MAX_REQUEST_BYTES as u64 {
        return Err(too_large());
    }
    let arrived = tokio::time::timeout(TIME_TO_ARRIVE, Bytes::from_request(request, &())).await.map_err(|_| {
        let message = format!("the body did not arrive within {} seconds", TIME_TO_ARRIVE.as_secs());
        Failure::new(StatusCode::REQUEST_TIMEOUT, "RequestTimeout", message)
    })?;
    arrived.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => too_large(),
        _ => Failure::invalid(rejection.body_text()),
    })
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Failure> {
    let mut json = serde_json::Deserializer::from_str(text);
    let Object(value) = serde_path_to_error::deserialize(&mut json).map_err(|error| misread(&error, error.inner()))?;
    json.end().map_err(|error| misread(&error, &error))?;
    Ok(value)
}

fn misread(described: &impl ToString, error: &serde_json::Error) -> Failure {
    let mut message = described.to_string();
    if !error.is_data() {
        message = format!("the body is not JSON: {error}");
    }
    message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
    let (line, column) = (error.line() as u32, error.column().max(1) as u32);
    let diagnostics = vec![Diagnostic { line, column, message: message.clone(), ..Diagnostic::default() }];
    Failure { diagnostics, ..Failure::invalid(message) }
}
