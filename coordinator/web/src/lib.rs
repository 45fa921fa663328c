//! What a coordinator serves over HTTP. It is a client of the gRPC services, with its caller's token, and has no other
//! way to the state.

mod api;
mod console;
mod failure;
mod session;

use std::sync::Arc;

use axum::Router;
use tonic::service::Routes;

/// `tls` says whether the port speaks it. `seal` and `open` encrypt and decrypt the console's sessions.
pub fn router(
    services: Routes,
    tls: bool,
    seal: impl Fn(&str) -> String + Send + Sync + 'static,
    open: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
) -> Router {
    let console = console::Console { services: services.clone(), tls, seal: Arc::new(seal), open: Arc::new(open) };
    api::router(services).merge(console::router(console))
}
