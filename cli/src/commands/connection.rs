//! `phaseline connection`, and the URLs that `run` registers the same way.

use std::path::Path;

use phaseline_proto::v1::{AddConnectionRequest, Connection};

use crate::args::{AddConnection, Server};
use crate::client::Client;
use crate::display;
use crate::problem::{Exit, Result};

pub async fn add(args: AddConnection) -> Result<Exit> {
    let client = Client::remote(&args.server)?;
    let url = if args.connection_url == "-" { std::io::read_to_string(std::io::stdin())? } else { args.connection_url };
    let added = register(&client, &args.name, &url, &std::env::current_dir()?).await?;
    display::connections(&[added]);
    Ok(Exit::Succeeded)
}

pub async fn list(server: Server) -> Result<Exit> {
    display::connections(&Client::remote(&server)?.connections().await?);
    Ok(Exit::Succeeded)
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
    let request = AddConnectionRequest { name: name.into(), url };
    client.call(async |peer| peer.connections().add_connection(request.clone()).await).await
}
