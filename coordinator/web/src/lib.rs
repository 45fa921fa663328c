//! What a coordinator serves over HTTP. It is a client of the gRPC services, with its caller's token, and has no other
//! way to the state.

mod api;
mod failure;
mod session;

use axum::Router;
use tonic::service::Routes;

pub fn router(services: Routes) -> Router {
    api::router(services)
}
