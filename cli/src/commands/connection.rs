//! `phaseline connection`, and the URLs that `run` registers the same way.

use std::path::Path;

use clap::{Args, Subcommand};
use phaseline_proto::json;
use phaseline_proto::v1::{
    AddConnectionRequest, Connection, GrantConnectionRequest, RemoveConnectionRequest, State, TestConnectionRequest,
    UpdateConnectionRequest,
};

use crate::args::{Listing, Named};
use crate::client::Client;
use crate::client::input::given_or_piped;
use crate::display;
use crate::problem::{Exit, Problem, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Register a connection, or replace the URL of the one of that name
    Add(AddConnection),
    /// Change a connection's URL or its cap
    Change(ChangeConnection),
    /// Have a worker connect
    Test(TestConnection),
    /// Remove a connection and its grants. Steps that still wait to use it fail
    Remove(Named),
    /// List connections, without their secrets
    List(Listing),
    /// Let a person use a connection
    Grant(Grant),
    /// Take a grant away
    Revoke(Grant),
}

#[derive(Args)]
pub struct AddConnection {
    #[command(flatten)]
    it: Named,
    /// Or `-`, to read it from standard input and keep it out of the shell's history
    #[arg(value_name = "URL")]
    connection_url: String,
    /// Steps that may use it at once; 0 is no limit
    #[arg(long, value_name = "N")]
    max_concurrent: Option<u32>,
}

#[derive(Args)]
pub struct ChangeConnection {
    #[command(flatten)]
    it: Named,
    /// The connection's new URL, or `-` to read it from standard input
    #[arg(value_name = "URL", required_unless_present = "max_concurrent")]
    connection_url: Option<String>,
    /// Steps that may use it at once; 0 is no limit
    #[arg(long, value_name = "N")]
    max_concurrent: Option<u32>,
}

#[derive(Args)]
pub struct TestConnection {
    #[command(flatten)]
    it: Named,
    /// Whose worker connects
    #[arg(long, default_value = "default")]
    pool: String,
}

#[derive(Args)]
pub struct Grant {
    #[command(flatten)]
    it: Named,
    /// Or `*` for everyone in the project
    person: String,
}

pub async fn perform(command: Command) -> Result<Exit> {
    match command {
        Command::Add(AddConnection { it, connection_url, max_concurrent }) => {
            let request = AddConnectionRequest { name: it.name, url: typed_url(connection_url)?, max_concurrent };
            show(&[add(&Client::remote(&it.server)?, request).await?]);
        }
        Command::Change(ChangeConnection { it, connection_url, max_concurrent }) => {
            let (client, url) = (Client::remote(&it.server)?, connection_url.map(typed_url).transpose()?);
            let request = UpdateConnectionRequest { name: it.name, url, max_concurrent };
            show(&[client.call(async |peer| peer.connections().update_connection(request.clone()).await).await?]);
        }
        Command::Test(args) => test(args).await?,
        Command::Remove(Named { name, server }) => {
            let (client, request) = (Client::remote(&server)?, RemoveConnectionRequest { name });
            client.call(async |peer| peer.connections().remove_connection(request.clone()).await).await?;
        }
        Command::List(Listing { json, server }) => match Client::remote(&server)?.connections().await? {
            all if json => display::to_stdout(&json::text(&all.iter().map(as_json).collect())),
            all => show(&all),
        },
        Command::Grant(args) => grant(args, false).await?,
        Command::Revoke(args) => grant(args, true).await?,
    }
    Ok(Exit::Succeeded)
}

async fn test(TestConnection { it: Named { name, server }, pool }: TestConnection) -> Result<()> {
    let (client, request) = (Client::remote(&server)?, TestConnectionRequest { name: name.clone(), pool });
    let job = client.call(async |peer| peer.connections().test_connection(request.clone()).await).await?;
    let step = job.steps().next().cloned().unwrap_or_default();
    if step.state() != State::Succeeded {
        let why = step.error.map_or("the test was cancelled".into(), |error| error.message);
        return Err(Problem::new(format!("the connection `{name}` failed its test: {why}")).after_start());
    }
    step.notes.iter().filter(|note| !note.starts_with("not checked")).for_each(|note| display::warn(note));
    display::to_stdout(&display::printable(&format!("{name} works from the worker {}\n", step.worker)));
    Ok(())
}

async fn grant(Grant { it, person }: Grant, revoke: bool) -> Result<()> {
    let (client, request) = (Client::remote(&it.server)?, GrantConnectionRequest { name: it.name, person, revoke });
    let connection = client.call(async |peer| peer.connections().grant_connection(request.clone()).await).await?;
    if revoke && connection.granted_to.iter().any(|person| person == "*") {
        display::warn("everyone in the project may still use it, until `*` is revoked too");
    }
    show(&[connection]);
    Ok(())
}

fn show(connections: &[Connection]) {
    let row = |it: &Connection| {
        let cap = json::set(&it.max_concurrent).map(u32::to_string).unwrap_or_default();
        [&it.id.to_string(), &it.name, &it.target, &cap, &it.granted_to.join(", ")]
            .map(|it| display::printable(it))
            .into()
    };
    display::table(&["ID", "NAME", "TARGET", "AT ONCE", "GRANTED TO"], connections.iter().map(row), &[0, 3]);
}

fn as_json(connection: &Connection) -> serde_json::Value {
    let Connection { name, target, id, max_concurrent, granted_to, usable, is_storage } = connection;
    serde_json::json!({
        "id": id, "name": name, "target": target, "max_concurrent": max_concurrent, "granted_to": granted_to,
        "usable": usable, "is_storage": is_storage,
    })
}

fn typed_url(argument: String) -> Result<String> {
    Ok(absolute(&given_or_piped(argument)?, &std::env::current_dir()?))
}

/// The relative path of a SQLite database or a folder starts from `folder`.
fn absolute(url: &str, folder: &Path) -> String {
    let is_relative = |(scheme, path): &(&str, &str)| {
        matches!(*scheme, "sqlite" | "file") && !path.is_empty() && !path.starts_with(['/', ':'])
    };
    match (url.trim().split_once(':').filter(is_relative), url::Url::from_directory_path(folder)) {
        (Some((scheme, path)), Ok(folder)) => format!("{scheme}://{}{path}", folder.path()),
        _ => url.into(),
    }
}

async fn add(client: &Client, request: AddConnectionRequest) -> Result<Connection> {
    client.call(async |peer| peer.connections().add_connection(request.clone()).await).await
}

pub async fn register(client: &Client, name: &str, url: &str, folder: &Path) -> Result<Connection> {
    add(client, AddConnectionRequest { name: name.into(), url: absolute(url, folder), max_concurrent: None }).await
}
