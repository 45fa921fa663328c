//! The one form in which the API reports errors.

use axum::Json;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use phaseline_proto::json::{set, without_nulls};
use phaseline_proto::v1::Diagnostic;
use serde_json::{Value, json};

use crate::failure::Failure;

pub type Answer<T = Json<Value>> = Result<T, Exception>;

pub struct Exception(Failure);

impl<T: Into<Failure>> From<T> for Exception {
    fn from(failure: T) -> Self {
        Self(failure.into())
    }
}

impl IntoResponse for Exception {
    fn into_response(self) -> Response {
        let Failure { status, name, message, diagnostics } = self.0;
        let diagnostics: Vec<_> = diagnostics.iter().map(diagnostic).collect();
        let exception = without_nulls(json!({"name": name, "message": message, "diagnostics": set(&diagnostics)}));
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, r#"Bearer realm="phaseline""#)),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            // The rest of the body is never read.
            StatusCode::REQUEST_TIMEOUT | StatusCode::PAYLOAD_TOO_LARGE => Some((header::CONNECTION, "close")),
            _ => None,
        };
        let advice = advice.map(|(name, value)| [(name, HeaderValue::from_static(value))]);
        (status, advice, Json(json!({"exception": exception}))).into_response()
    }
}

fn diagnostic(Diagnostic { file, line, column, message, hint }: &Diagnostic) -> Value {
    without_nulls(json!({
        "file": set(file),
        "line": set(line),
        "column": set(column),
        "message": message,
        "hint": set(hint),
    }))
}

pub async fn unknown_path() -> Exception {
    tonic::Status::not_found("the API has no such path; /v4/openapi.json lists those that it has").into()
}

/// The router adds `Allow`.
pub async fn wrong_method(method: Method) -> Exception {
    let message = format!("this path does not take {method}; the header `Allow` lists the methods that it takes");
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message).into()
}
