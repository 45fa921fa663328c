//! Finding an attempt's session by its lock, and stopping its query.

use std::sync::Arc;

use async_trait::async_trait;
use mysql_async::prelude::Queryable;

use super::Server;
use super::connect::Files;
use crate::driver::{Interrupter, Mark};

/// Names are shared by the whole server, and one attempt can work in several of its databases.
pub fn lock_name(server: &Server, Mark(key): Mark) -> String {
    format!("'phaseline_{key:x}_{:x}'", Mark::of(&server.address.url.database).0)
}

/// Kills by the lock, since behind a proxy a connection's id means nothing, and the session may have moved on.
pub struct Killer(pub Arc<Server>, pub Option<Mark>);

#[async_trait]
impl Interrupter for Killer {
    async fn interrupt(&self) {
        let Self(server, Some(mark)) = self else { return };
        if let Ok(mut connection) = server.address.connect(Files::default()).await
            && connection.query_drop(format!("KILL QUERY IS_USED_LOCK({})", lock_name(server, *mark))).await.is_err()
        {
            tracing::debug!("found no query to kill");
        }
    }
}
