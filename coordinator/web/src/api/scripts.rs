//! `/v4/sqlScripts`.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use phaseline_proto::json::{time, word};
use phaseline_proto::v1::{
    self, CreateScriptRequest, DeleteScriptRequest, GetScriptRequest, ListScriptsRequest, ScriptFields, SqlScript,
    UpdateScriptRequest,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::Body;
use super::exception::Answer;
use super::head::{IdempotencyKey, Path, Query};
use super::shapes::{Id, Maybe, Object, PathId};
use crate::failure::Failure;
use crate::session::Session;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Fields {
    sql_script: Maybe<String>,
    r#type: Maybe<Type>,
    vendor: Maybe<String>,
    runs_on: Maybe<RunsOn>,
    output_object_id: Maybe<Id>,
    output_object: Maybe<Object<Nested>>,
    connection_id: Maybe<Id>,
    connection: Maybe<Object<Nested>>,
    // The server sets the rest. They are taken so that a script can be sent back as it came.
    #[serde(rename = "id")]
    _id: Maybe<Id>,
    #[serde(rename = "createdAt")]
    _created_at: Maybe<String>,
    #[serde(rename = "updatedAt")]
    _updated_at: Maybe<String>,
    #[serde(rename = "creator")]
    _creator: Maybe<Object<Nested>>,
    #[serde(rename = "updater")]
    _updater: Maybe<Object<Nested>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nested {
    id: Id,
}

#[derive(Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
enum Type {
    Pre,
    Post,
}

#[derive(Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
enum RunsOn {
    All,
    Manual,
    Scheduled,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Page {
    output_object_id: Option<Id>,
    limit: Option<u32>,
    #[serde(default)]
    offset: u32,
}

pub async fn create(
    session: Session,
    IdempotencyKey(idempotency_key): IdempotencyKey,
    Body(fields): Body<Fields>,
) -> Answer<impl IntoResponse> {
    let request = CreateScriptRequest { script: Some(fields.whole()?), idempotency_key };
    let made = session.call(request, async |peer, request| peer.scripts().create_script(request).await).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/v4/sqlScripts/{}", made.id))], Json(script(&made))))
}

pub async fn list(session: Session, Query(Page { output_object_id, limit, offset }): Query<Page>) -> Answer {
    let request = ListScriptsRequest { flow_id: output_object_id.map_or(0, |Id(id)| id), limit, offset };
    let page = session.call(request, async |peer, request| peer.scripts().list_scripts(request).await).await?;
    Ok(Json(json!({"data": page.scripts.iter().map(script).collect::<Value>(), "count": page.count})))
}

pub async fn get(session: Session, Path(PathId(id)): Path<PathId>) -> Answer {
    let request = GetScriptRequest { id };
    Ok(Json(script(&session.call(request, async |peer, request| peer.scripts().get_script(request).await).await?)))
}

pub async fn update(session: Session, Path(PathId(id)): Path<PathId>, Body(fields): Body<Fields>) -> Answer {
    let request = UpdateScriptRequest { id, script: Some(fields.given()?) };
    Ok(Json(script(&session.call(request, async |peer, request| peer.scripts().update_script(request).await).await?)))
}

pub async fn delete(session: Session, Path(PathId(id)): Path<PathId>) -> Answer<StatusCode> {
    session.call(DeleteScriptRequest { id }, async |peer, request| peer.scripts().delete_script(request).await).await?;
    Ok(StatusCode::NO_CONTENT)
}

impl Fields {
    fn given(self) -> Result<ScriptFields, Failure> {
        let r#type = self.r#type.0.map(|r#type| match r#type {
            Type::Pre => v1::ScriptType::Pre,
            Type::Post => v1::ScriptType::Post,
        });
        let runs_on = self.runs_on.0.map(|runs_on| match runs_on {
            RunsOn::All => v1::RunsOn::All,
            RunsOn::Manual => v1::RunsOn::Manual,
            RunsOn::Scheduled => v1::RunsOn::Scheduled,
        });
        Ok(ScriptFields {
            flow_id: either("outputObject", self.output_object_id, self.output_object)?,
            sql: self.sql_script.0,
            r#type: r#type.map(Into::into),
            vendor: self.vendor.0,
            connection_id: either("connection", self.connection_id, self.connection)?,
            runs_on: runs_on.map(Into::into),
        })
    }

    /// The service would name a missing field by its gRPC name.
    fn whole(self) -> Result<ScriptFields, Failure> {
        let fields = self.given()?;
        let needed = [
            ("sqlScript", fields.sql.is_some()),
            ("type", fields.r#type.is_some()),
            ("outputObjectId", fields.flow_id.is_some()),
            ("connectionId", fields.connection_id.is_some()),
        ];
        match needed.iter().find(|(_, is_given)| !is_given) {
            Some((name, _)) => Err(Failure::invalid(format!("missing field `{name}`"))),
            None => Ok(fields),
        }
    }
}

fn either(name: &str, flat: Maybe<Id>, nested: Maybe<Object<Nested>>) -> Result<Option<i64>, Failure> {
    match (flat.0.map(|Id(id)| id), nested.0.map(|Object(Nested { id: Id(id) })| id)) {
        (Some(flat), Some(nested)) if flat != nested => {
            Err(Failure::refused(format!("`{name}Id` is {flat} but `{name}.id` is {nested}; send only one of them")))
        }
        (flat, nested) => Ok(flat.or(nested)),
    }
}

fn script(script: &SqlScript) -> Value {
    json!({
        "id": script.id,
        "sqlScript": script.sql,
        "type": word(script.r#type().as_str_name(), "SCRIPT_TYPE_"),
        "vendor": script.vendor,
        "runsOn": word(script.runs_on().as_str_name(), "RUNS_ON_"),
        "createdAt": time(script.created_at),
        "updatedAt": time(script.updated_at),
        "creator": {"id": script.creator.as_ref().map(|person| person.id)},
        "updater": {"id": script.updater.as_ref().map(|person| person.id)},
        "outputObject": {"id": script.flow_id},
        "connection": {"id": script.connection_id},
    })
}
