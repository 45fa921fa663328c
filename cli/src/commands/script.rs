//! `phaseline script`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use phaseline_proto::json;
use phaseline_proto::v1::{
    self, CreateScriptRequest, DeleteScriptRequest, Flow, GetScriptRequest, ListScriptsRequest, ScriptFields,
    ScriptType, SqlScript, UpdateScriptRequest,
};
use tonic::Status;

use super::flow::Target;
use super::{conclude, new_key};
use crate::args::Server;
use crate::client::Client;
use crate::client::input::Input;
use crate::display;
use crate::problem::{Exit, Problem, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Attach a script to a flow, and print its id
    Add(Draft),
    /// List scripts
    List(List),
    /// Print a script's SQL
    Show(Show),
    /// Change a script
    Change(Change),
    /// Take a script off its flow
    Remove(Script),
    /// Check a script's syntax on its database, saving and running nothing
    Validate(Draft),
}

#[derive(Args)]
pub struct Draft {
    #[command(flatten)]
    target: Target,
    /// The SQL, or `-` for standard input
    file: PathBuf,
    #[arg(long = "type", value_name = "TYPE")]
    kind: Kind,
    /// The connection to run it on
    #[arg(long, value_name = "NAME")]
    connection: String,
    /// Which of the flow's jobs run it
    #[arg(long, default_value = "all")]
    runs_on: RunsOn,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct List {
    /// The flow's name [default: every flow that is shared with you]
    flow: Option<String>,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
pub struct Script {
    /// The script's id
    id: i64,
    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    script: Script,
    /// Print the whole script as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true)))]
pub struct Change {
    #[command(flatten)]
    script: Script,
    /// The new SQL, or `-` for standard input
    #[arg(group = "what")]
    file: Option<PathBuf>,
    #[arg(long = "type", value_name = "TYPE", group = "what")]
    kind: Option<Kind>,
    /// The connection to run it on
    #[arg(long, value_name = "NAME", group = "what")]
    connection: Option<String>,
    /// Which of the flow's jobs run it
    #[arg(long, group = "what")]
    runs_on: Option<RunsOn>,
}

#[derive(Clone, Copy, ValueEnum)]
#[repr(i32)]
enum Kind {
    /// Before ingest
    Pre = ScriptType::Pre as i32,
    /// After publish
    Post = ScriptType::Post as i32,
}

#[derive(Clone, Copy, ValueEnum)]
#[repr(i32)]
enum RunsOn {
    All = v1::RunsOn::All as i32,
    Manual = v1::RunsOn::Manual as i32,
    Scheduled = v1::RunsOn::Scheduled as i32,
}

pub async fn perform(command: Command) -> Result<Exit> {
    match command {
        Command::Add(draft) => add(draft).await,
        Command::List(args) => list(args).await,
        Command::Show(args) => show(args).await,
        Command::Change(args) => change(args).await,
        Command::Remove(script) => remove(script).await,
        Command::Validate(draft) => validate(draft).await,
    }
}

/// A draft, with its names looked up.
struct Prepared {
    client: Client,
    flow: Flow,
    sql: Input,
    fields: ScriptFields,
}

impl Prepared {
    async fn new(draft: &Draft) -> Result<Self> {
        let (sql, client) = (Input::read(&draft.file)?, Client::remote(&draft.target.server)?);
        let flow = client.flow(&draft.target.flow, 0).await?;
        let fields = ScriptFields {
            flow_id: Some(flow.id),
            sql: Some(sql.text.clone()),
            r#type: Some(draft.kind as i32),
            connection_id: Some(connection_id(&client, &draft.connection).await?),
            runs_on: Some(draft.runs_on as i32),
            ..ScriptFields::default()
        };
        Ok(Self { client, flow, sql, fields })
    }

    /// A script of the flow that does the same, in some of the same jobs.
    fn twin(&self) -> Option<&SqlScript> {
        let fields = &self.fields;
        self.flow.scripts.iter().find(|script| {
            let runs_on = [script.runs_on(), fields.runs_on()];
            (script.r#type(), script.connection_id) == (fields.r#type(), fields.connection_id())
                && (runs_on[0] == runs_on[1] || runs_on.contains(&v1::RunsOn::All))
                && script.sql.trim().lines().eq(fields.sql().trim().lines())
        })
    }

    fn refused(&self, status: &Status) -> Problem {
        refused(&self.client, status, &self.flow, Some(&self.sql))
    }
}

/// A fault is in the flow's job file, in one of its files, or else in the script that was sent.
fn refused(client: &Client, status: &Status, flow: &Flow, sql: Option<&Input>) -> Problem {
    client.refused(status, |file| match sql {
        _ if file == flow.file_name => Some((&*flow.file_name, &*flow.document)),
        Some(sql) if !flow.files.iter().any(|saved| saved == file) => Some((&*sql.name, &*sql.text)),
        _ => None,
    })
}

async fn connection_id(client: &Client, name: &str) -> Result<i64> {
    let found = client.connections().await?.into_iter().find(|connection| connection.name == name);
    // The name is not repeated: other commands take a URL after `--connection`.
    let absent = || Problem::new("the project has no connection of that name; `phaseline connection list` shows them");
    found.map(|connection| connection.id).ok_or_else(absent)
}

async fn add(draft: Draft) -> Result<Exit> {
    let prepared = Prepared::new(&draft).await?;
    let script = match prepared.twin() {
        Some(twin) if twin.runs_on == draft.runs_on as i32 => {
            display::warn(&format!("the flow has this script already, as {}, so nothing was added", twin.id));
            twin.clone()
        }
        Some(SqlScript { id, .. }) => {
            return Err(Problem::new(format!(
                "the flow has this script already, as {id}, and some jobs would run it twice; use \
                 `phaseline script change {id} --runs-on`"
            )));
        }
        None => {
            let request = CreateScriptRequest { script: Some(prepared.fields.clone()), idempotency_key: new_key() };
            let added = prepared.client.try_call(async |peer| peer.scripts().create_script(request.clone()).await);
            added.await.map_err(|status| prepared.refused(&status))?
        }
    };
    display::to_stdout(&if draft.json { as_json(&script) } else { format!("{}\n", script.id) });
    Ok(Exit::Succeeded)
}

async fn validate(draft: Draft) -> Result<Exit> {
    let prepared = Prepared::new(&draft).await?;
    let Prepared { client, flow, sql, fields } = &prepared;
    let started = client.try_call(async |peer| peer.scripts().validate_script(fields.clone()).await).await;
    let job = started.map_err(|status| prepared.refused(&status))?;
    let mut job = client.attend(job, true).await?;
    // The cluster knows the script only as a part of the flow's job.
    job.name = format!("{} for the flow {}", sql.name, flow.name);
    let errors = job.phases.iter_mut().flat_map(|phase| &mut phase.steps).filter_map(|step| step.error.as_mut());
    errors.filter_map(|error| error.source.as_mut()).for_each(|source| source.file.clone_from(&sql.name));
    Ok(conclude(&job, draft.json))
}

async fn list(args: List) -> Result<Exit> {
    let (client, mut scripts) = (Client::remote(&args.server)?, Vec::new());
    let flow_id = client.flow_id(args.flow.as_deref()).await?;
    loop {
        let request = ListScriptsRequest { flow_id, limit: Some(100), offset: scripts.len() as u32 };
        let page = client.call(async |peer| peer.scripts().list_scripts(request).await).await?;
        let is_last = page.scripts.is_empty();
        scripts.extend(page.scripts);
        if is_last || scripts.len() as u64 >= page.count {
            display::flows::scripts(&scripts, args.json);
            return Ok(Exit::Succeeded);
        }
    }
}

async fn fetch(client: &Client, id: i64) -> Result<SqlScript> {
    client.call(async |peer| peer.scripts().get_script(GetScriptRequest { id }).await).await
}

fn as_json(script: &SqlScript) -> String {
    json::text(&display::flows::script_json(script))
}

async fn show(Show { script, json }: Show) -> Result<Exit> {
    let script = fetch(&Client::remote(&script.server)?, script.id).await?;
    match json {
        true => display::to_stdout(&as_json(&script)),
        false => display::flows::source(&script.sql),
    }
    Ok(Exit::Succeeded)
}

async fn change(args: Change) -> Result<Exit> {
    let (sql, client) = (args.file.as_deref().map(Input::read).transpose()?, Client::remote(&args.script.server)?);
    let mut fields = ScriptFields {
        sql: sql.as_ref().map(|sql| sql.text.clone()),
        r#type: args.kind.map(|kind| kind as i32),
        runs_on: args.runs_on.map(|runs_on| runs_on as i32),
        ..ScriptFields::default()
    };
    if let Some(name) = &args.connection {
        fields.connection_id = Some(connection_id(&client, name).await?);
    }
    let flow = client.flow_with_id(fetch(&client, args.script.id).await?.flow_id).await?;
    let request = UpdateScriptRequest { id: args.script.id, script: Some(fields) };
    let changed = client.try_call(async |peer| peer.scripts().update_script(request.clone()).await).await;
    display::flows::scripts(&[changed.map_err(|status| refused(&client, &status, &flow, sql.as_ref()))?], false);
    Ok(Exit::Succeeded)
}

async fn remove(Script { id, server }: Script) -> Result<Exit> {
    Client::remote(&server)?.call(async |peer| peer.scripts().delete_script(DeleteScriptRequest { id }).await).await?;
    Ok(Exit::Succeeded)
}
