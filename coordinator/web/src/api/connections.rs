//! `/v4/connections`.

use axum::Json;
use phaseline_proto::v1::{Connection, ListConnectionsRequest};
use serde_json::{Value, json};

use super::exception::Answer;
use crate::session::Session;

pub async fn list(session: Session) -> Answer {
    let request = ListConnectionsRequest {};
    let all = session.call(request, async |peer, request| peer.connections().list_connections(request).await).await?;
    Ok(Json(json!({"data": all.connections.iter().map(connection).collect::<Value>(), "count": all.connections.len()})))
}

fn connection(connection: &Connection) -> Value {
    json!({
        "id": connection.id,
        "name": connection.name,
        "target": connection.target,
        "isStorage": connection.is_storage,
        "usable": connection.usable,
    })
}
