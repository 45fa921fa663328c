//! What a coordinator serves over HTTP. It is a client of the gRPC services, with its caller's token, and has no other
//! way to the state.

mod api;
mod console;
mod failure;
mod session;

use axum::Router;
use tonic::service::Routes;

/// `tls` says whether the port speaks it.
pub fn router(services: Routes, tls: bool) -> Router {
    api::router(services.clone()).merge(console::router(console::Console { services, tls }))
}
