//! `/v4/flows`.

use std::collections::BTreeMap;

use axum::Json;
use axum::response::Response;
use phaseline_proto::json::{set, time, without_nulls};
use phaseline_proto::v1::{Flow, FlowRef, ListFlowsRequest, RunFlowRequest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::OptionalBody;
use super::exception::Answer;
use super::head::{IdempotencyKey, Path, Query};
use super::jobs::{Purpose, started};
use super::shapes::{PathId, params};
use crate::session::Session;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Page {
    limit: u32,
    page_token: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Run {
    #[serde(deserialize_with = "params")]
    params: BTreeMap<String, String>,
    purpose: Purpose,
}

pub async fn list(session: Session, Query(Page { limit, page_token }): Query<Page>) -> Answer {
    let request = ListFlowsRequest { page_size: limit, page_token };
    let page = session.call(request, async |peer, request| peer.flows().list_flows(request).await).await?;
    let flows: Value = page.flows.iter().map(flow).collect();
    Ok(Json(without_nulls(json!({"data": flows, "nextPageToken": set(&page.next_page_token)}))))
}

pub async fn run(
    session: Session,
    Path(PathId(id)): Path<PathId>,
    IdempotencyKey(idempotency_key): IdempotencyKey,
    OptionalBody(Run { params, purpose }): OptionalBody<Run>,
) -> Answer<Response> {
    let flow = Some(FlowRef { id, ..FlowRef::default() });
    let request = RunFlowRequest { flow, params, idempotency_key, purpose: purpose.number() };
    Ok(started(&session.call(request, async |peer, request| peer.flows().run_flow(request).await).await?))
}

fn flow(flow: &Flow) -> Value {
    json!({
        "id": flow.id,
        "name": flow.name,
        "version": flow.version,
        "access": flow.access().name(),
        "warnings": flow.warnings,
        "createdAt": time(flow.created_at),
        "updatedAt": time(flow.updated_at),
    })
}
