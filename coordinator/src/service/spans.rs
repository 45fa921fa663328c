//! The span of a gRPC call, after OpenTelemetry's conventions.

use axum::response::Response;
use phaseline_proto::trace;
use phaseline_proto::v1::Role;
use tonic::Code;
use tracing::Span;

use super::roles::Needs;

/// By number.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// A call that only looks starts no trace of its own, since consoles and scripts poll.
pub fn open(method: &str, needs: Needs, traceparent: Option<&str>) -> Span {
    if traceparent.is_none() && needs == Needs::Role(Role::Viewer) {
        return Span::none();
    }
    let span = tracing::info_span!(
        "rpc",
        otel.name = method,
        otel.kind = "server",
        rpc.system.name = "grpc",
        rpc.method = method,
        rpc.status_code = tracing::field::Empty,
    );
    trace::child_of(traceparent, span)
}

/// A call that fails before its first reply has its status among the headers.
pub fn close(span: &Span, response: &Response) {
    let code = response.headers().get("grpc-status").map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
    span.record("rpc.status_code", CODES[code as usize]);
    use Code::{DataLoss, DeadlineExceeded, Internal, Unavailable, Unimplemented, Unknown};
    if matches!(code, Unknown | DeadlineExceeded | Unimplemented | Internal | Unavailable | DataLoss) {
        trace::fail(span, CODES[code as usize]);
    }
}
