//! `phaseline connection`, and the URLs that `run` registers the same way.

use std::path::Path;

use clap::{Args, Subcommand};
use phaseline_proto::v1::{AddConnectionRequest, Connection};

use crate::args::Server;
use crate::client::Client;
use crate::display;
use crate::problem::{Exit, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Register a connection, or replace the one of that name
    Add(AddConnection),
    /// List connections, without their secrets
    List(Server),
}

#[derive(Args)]
pub struct AddConnection {
    name: String,
    /// Or `-`, to read it from standard input and keep it out of the shell's history
    #[arg(value_name = "URL")]
    connection_url: String,
    #[command(flatten)]
    server: Server,
}

pub async fn perform(command: Command) -> Result<Exit> {
    match command {
        Command::Add(args) => add(args).await,
        Command::List(server) => list(server).await,
    }
}

async fn add(args: AddConnection) -> Result<Exit> {
    let client = Client::remote(&args.server)?;
    let url = if args.connection_url == "-" { std::io::read_to_string(std::io::stdin())? } else { args.connection_url };
    let added = register(&client, &args.name, &url, &std::env::current_dir()?).await?;
    show(&[added]);
    Ok(Exit::Succeeded)
}

async fn list(server: Server) -> Result<Exit> {
    show(&Client::remote(&server)?.connections().await?);
    Ok(Exit::Succeeded)
}

fn show(connections: &[Connection]) {
    let row = |connection: &Connection| vec![connection.name.clone(), display::printable(&connection.target)];
    display::table(&["NAME", "TARGET"], connections.iter().map(row), &[]);
}

/// The relative path of a SQLite database or a folder starts from `folder`.
pub async fn register(client: &Client, name: &str, url: &str, folder: &Path) -> Result<Connection> {
    let is_relative = |(scheme, path): &(&str, &str)| {
        matches!(*scheme, "sqlite" | "file") && !path.is_empty() && !path.starts_with(['/', ':'])
    };
    let url = match (url.trim().split_once(':').filter(is_relative), url::Url::from_directory_path(folder)) {
        (Some((scheme, path)), Ok(folder)) => format!("{scheme}://{}{path}", folder.path()),
        _ => url.into(),
    };
    let request = AddConnectionRequest { name: name.into(), url, max_concurrent: None };
    client.call(async |peer| peer.connections().add_connection(request.clone()).await).await
}
