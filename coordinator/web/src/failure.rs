//! Why a request failed, in HTTP's terms.

use axum::http::StatusCode;
use phaseline_proto::refusal;
use phaseline_proto::v1::Diagnostic;
use tonic::{Code, Status};

pub struct Failure {
    pub status: StatusCode,
    /// For programs to branch on.
    pub name: &'static str,
    pub message: String,
    pub diagnostics: Vec<Diagnostic>,
}

impl Failure {
    pub fn new(status: StatusCode, name: &'static str, message: impl Into<String>) -> Self {
        Self { status, name, message: message.into(), diagnostics: Vec::new() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "ValidationFailed", message)
    }

    /// The request has the right shape, but what it says cannot be done.
    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Refused", message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "TooLarge", message)
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let message = status.message();
        if let Some(diagnostics) = refusal::from_status(&status) {
            return Self { diagnostics, ..Self::refused(message) };
        }
        let (code, name) = match status.code() {
            Code::InvalidArgument => return Self::invalid(message),
            // How tonic refuses a message that is too large.
            Code::OutOfRange => return Self::too_large(message),
            Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "Unauthenticated"),
            Code::PermissionDenied => (StatusCode::FORBIDDEN, "PermissionDenied"),
            Code::NotFound => (StatusCode::NOT_FOUND, "NotFound"),
            Code::AlreadyExists => (StatusCode::CONFLICT, "AlreadyExists"),
            Code::FailedPrecondition | Code::Aborted => (StatusCode::CONFLICT, "Conflict"),
            Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "LimitReached"),
            Code::Unavailable | Code::DeadlineExceeded => (StatusCode::SERVICE_UNAVAILABLE, "Unavailable"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "Internal"),
        };
        Self::new(code, name, message)
    }
}
