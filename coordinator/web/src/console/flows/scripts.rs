//! Adding, changing, validating and deleting a flow's SQL scripts.

use std::time::Duration;

use askama::Template;
use axum::extract::Path;
use axum::http::StatusCode;
use phaseline_proto::v1::{
    CancelJobRequest, Connection, CreateScriptRequest, DeleteScriptRequest, Flow, Role, RunsOn, ScriptFields,
    ScriptType, SqlScript, State, UpdateScriptRequest, WaitJobRequest,
};
use serde::Deserialize;
use tonic::{Code, Status};
use uuid::Uuid;

use super::refusal::{Fault, Refusal};
use super::{get_flow, with_line_feeds};
use crate::console::form::Posted;
use crate::console::page::Page;
use crate::console::viewer::Viewer;
use crate::console::{connections, show};

/// Each with its title, and what it means.
pub const TYPES: [(ScriptType, &str, &str); 2] = [
    (ScriptType::Pre, "Before ingest", "After the job file's own pre steps"),
    (ScriptType::Post, "After publish", "Once everything is published"),
];
const RUNS_ON: [RunsOn; 3] = [RunsOn::All, RunsOn::Manual, RunsOn::Scheduled];
/// What the services' messages call a script that is not saved.
const UNSAVED: &str = "script";
const TIME_TO_VALIDATE: Duration = Duration::from_secs(20);

pub fn runs_on(runs_on: RunsOn) -> &'static str {
    match runs_on {
        RunsOn::All => "Every run",
        RunsOn::Manual => "Manual runs only",
        RunsOn::Scheduled => "Scheduled runs only",
    }
}

/// What the viewer may do with a flow's scripts. It picks the buttons; the services decide.
pub struct Rights {
    pub is_editor: bool,
    pub are_scripts_on: bool,
    connections: Vec<Connection>,
}

impl Rights {
    pub async fn of(viewer: &Viewer, flow: &Flow) -> Result<Self, Status> {
        let settings = viewer.session.call((), async |peer, nothing| peer.settings().get_settings(nothing).await);
        let (settings, connections) = tokio::try_join!(settings, connections::all(viewer))?;
        Ok(Self { is_editor: flow.access() >= Role::Editor, are_scripts_on: settings.sql_scripts(), connections })
    }

    pub fn may_add(&self) -> bool {
        self.is_editor && self.are_scripts_on
    }

    pub fn may_delete(&self, script: &SqlScript) -> bool {
        self.is_editor && self.connections.iter().all(|it| it.usable || it.name != script.connection)
    }

    pub fn may_change(&self, script: &SqlScript) -> bool {
        self.are_scripts_on && self.may_delete(script)
    }

    fn databases(&self) -> Vec<&Connection> {
        self.connections.iter().filter(|it| it.usable && !it.is_storage).collect()
    }
}

#[derive(Deserialize)]
pub struct Place {
    flow: i64,
    /// Absent for a new one.
    script: Option<i64>,
}

#[derive(Default, Deserialize)]
pub struct Draft {
    sql: String,
    connection: i64,
    phase: i32,
    runs_on: i32,
    /// For a new script, its idempotency key. For a saved one, the edit that the draft started from.
    base: String,
    #[serde(default)]
    validate: bool,
}

enum Outcome {
    Untried,
    /// With what could not be checked.
    Valid(Vec<String>),
    Refused(Refusal),
}

#[derive(Template)]
#[template(path = "flows/script.html")]
struct Editor<'a> {
    viewer: &'a Viewer,
    flow: &'a Flow,
    saved: Option<&'a SqlScript>,
    rights: Rights,
    draft: Draft,
    outcome: Outcome,
}

impl Editor<'_> {
    fn title(&self) -> String {
        self.saved.map_or("New script".into(), step_name)
    }

    fn may_write(&self) -> bool {
        self.saved.map_or(self.rights.may_add(), |script| self.rights.may_change(script))
    }
}

fn step_name(script: &SqlScript) -> String {
    format!("script_{}", script.id)
}

fn new_key() -> String {
    Uuid::new_v4().to_string()
}

fn edit_of(script: &SqlScript) -> String {
    show::time(script.updated_at).unwrap_or_default().to_string()
}

impl Place {
    fn find<'a>(&self, flow: &'a Flow) -> Result<Option<&'a SqlScript>, Status> {
        let absent =
            || Status::not_found(format!("the flow `{}` has no such script; it may have been deleted", flow.name));
        self.script.map(|id| flow.scripts.iter().find(|script| script.id == id).ok_or_else(absent)).transpose()
    }
}

impl Draft {
    fn of(script: &SqlScript) -> Self {
        Self {
            sql: with_line_feeds(&script.sql),
            connection: script.connection_id,
            phase: script.r#type,
            runs_on: script.runs_on,
            base: edit_of(script),
            validate: false,
        }
    }

    fn matches(&self, script: &SqlScript) -> bool {
        let Self { sql, connection, phase, runs_on, .. } = Self::of(script);
        (&self.sql, self.connection, self.phase, self.runs_on) == (&sql, connection, phase, runs_on)
    }

    fn fields(&self, flow: &Flow, saved: Option<&SqlScript>) -> ScriptFields {
        // Text that was not touched keeps the line ends that it was saved with.
        let untouched = saved.map(|script| &script.sql).filter(|sql| with_line_feeds(sql) == self.sql);
        ScriptFields {
            flow_id: Some(flow.id),
            sql: Some(untouched.unwrap_or(&self.sql).clone()),
            r#type: Some(self.phase),
            vendor: None,
            connection_id: Some(self.connection),
            runs_on: Some(self.runs_on),
        }
    }
}

pub async fn open(viewer: Viewer, Path(place): Path<Place>) -> Page {
    let flow = get_flow(&viewer, place.flow, 0).await?;
    let (saved, rights) = (place.find(&flow)?, Rights::of(&viewer, &flow).await?);
    let blank = || Draft { phase: ScriptType::Pre.into(), base: new_key(), ..Draft::default() };
    let draft = saved.map_or_else(blank, Draft::of);
    viewer.render(&Editor { viewer: &viewer, flow: &flow, saved, rights, draft, outcome: Outcome::Untried })
}

pub async fn send(Path(place): Path<Place>, Posted(viewer, mut draft): Posted<Draft>) -> Page {
    draft.sql = with_line_feeds(&draft.sql);
    let flow = get_flow(&viewer, place.flow, 0).await?;
    let saved = place.find(&flow).unwrap_or(None);
    let fields = draft.fields(&flow, saved);
    let refused = |status, name: &str| Outcome::Refused(Refusal::from_status(status, Some((name, &draft.sql))));
    // Only an editor hears of a clash with another edit; others get the refusal of the service.
    let (edited, is_editor) = (saved.filter(|script| !draft.matches(script)), flow.access() >= Role::Editor);
    let outcome = if is_editor && place.script.is_some() && saved.is_none() {
        draft.base = new_key();
        Outcome::Refused(Refusal::of(Fault::new("this script has been deleted", "save again to add it as a new one")))
    } else if draft.validate {
        validate(&viewer, fields).await.unwrap_or_else(|status| refused(status, UNSAVED))
    } else if let Some(newer) = edited.filter(|script| is_editor && edit_of(script) != draft.base) {
        draft.base = edit_of(newer);
        let who = newer.updater.as_ref().map_or("someone", |person| &person.name);
        let message = format!("this script was changed by {who} after you opened it");
        Outcome::Refused(Refusal::of(Fault::new(&message, "save again to replace their text with yours")))
    } else {
        match save(&viewer, place.script, fields, &draft.base).await {
            Ok(script) => {
                return Ok(viewer.redirect(&format!("/flows/{}", flow.id), &format!("Saved {}.", step_name(&script))));
            }
            Err(status) if status.code() == Code::AlreadyExists => {
                draft.base = new_key();
                Outcome::Refused(Refusal::of(Fault::new(
                    "this form has added a script already",
                    "save again to add another",
                )))
            }
            Err(status) => refused(status, &saved.map_or(UNSAVED.into(), step_name)),
        }
    };
    let status = if let Outcome::Refused(refusal) = &outcome { refusal.status } else { StatusCode::OK };
    let rights = Rights::of(&viewer, &flow).await?;
    viewer.render_as(status, &Editor { viewer: &viewer, flow: &flow, saved, rights, draft, outcome })
}

async fn save(viewer: &Viewer, id: Option<i64>, fields: ScriptFields, key: &str) -> Result<SqlScript, Status> {
    if let Some(id) = id {
        let request = UpdateScriptRequest { id, script: Some(fields) };
        return viewer.session.call(request, async |peer, request| peer.scripts().update_script(request).await).await;
    }
    let request = CreateScriptRequest { script: Some(fields), idempotency_key: key.into() };
    viewer.session.call(request, async |peer, request| peer.scripts().create_script(request).await).await
}

async fn validate(viewer: &Viewer, fields: ScriptFields) -> Result<Outcome, Status> {
    let (session, sql) = (&viewer.session, fields.sql().to_owned());
    let id = session.call(fields, async |peer, fields| peer.scripts().validate_script(fields).await).await?.id;
    let ended = session.call(WaitJobRequest { id: id.clone() }, async |peer, it| peer.jobs().wait_job(it).await);
    let Ok(job) = tokio::time::timeout(TIME_TO_VALIDATE, ended).await else {
        session.call(CancelJobRequest { id, force: true }, async |peer, it| peer.jobs().cancel_job(it).await).await?;
        return Err(Status::deadline_exceeded(
            "no worker checked the script in time; see Workers, or save it unchecked",
        ));
    };
    let job = job?;
    if job.state() == State::Succeeded {
        return Ok(Outcome::Valid(job.steps().flat_map(|step| &step.notes).map(show::sentence).collect()));
    }
    let error =
        job.steps().find_map(|step| step.error.as_ref()).ok_or_else(|| Status::aborted("the check was cancelled"))?;
    Ok(Outcome::Refused(Refusal::of(Fault::new(&error.message, "").in_script(&sql, error.line))))
}

#[derive(Deserialize)]
pub struct Deletion {
    /// The browser has not asked whether it is meant.
    #[serde(default)]
    ask: bool,
}

#[derive(Template)]
#[template(path = "flows/delete_script.html")]
struct Question<'a> {
    viewer: &'a Viewer,
    flow: i64,
    id: i64,
}

pub async fn delete(Path((flow, id)): Path<(i64, i64)>, Posted(viewer, Deletion { ask }): Posted<Deletion>) -> Page {
    if ask {
        return viewer.render(&Question { viewer: &viewer, flow, id });
    }
    viewer.session.call(DeleteScriptRequest { id }, async |peer, it| peer.scripts().delete_script(it).await).await?;
    Ok(viewer.redirect(
        &format!("/flows/{flow}"),
        &format!("Deleted script_{id}. Earlier versions of the flow keep its text."),
    ))
}
