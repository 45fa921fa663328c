//! `phaseline flow export` and `import`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use phaseline_proto::v1::{ExportFlowRequest, ImportFlowRequest};

use super::Target;
use crate::args::{Server, pairs};
use crate::client::Client;
use crate::client::flows::named;
use crate::client::input::Input;
use crate::display;
use crate::problem::{Exit, Result};

#[derive(Args)]
pub struct Import {
    /// What `flow export` wrote, or `-` for standard input
    file: PathBuf,
    /// The flow's name here [default: the exported one]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Use the connection NEW where the export names OLD
    #[arg(long, value_name = "OLD=NEW")]
    map_connection: Vec<String>,
    /// Leave out the attached scripts that run on this connection
    #[arg(long, value_name = "CONNECTION")]
    drop_scripts_of: Vec<String>,
    /// Make it the next version of a flow of that name, if anything differs
    #[arg(long)]
    replace: bool,
    /// Print the flow as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

pub async fn export(target: Target) -> Result<Exit> {
    let (client, request) = (Client::remote(&target.server)?, ExportFlowRequest { flow: named(&target.flow) });
    let export = client.call(async |peer| peer.flows().export_flow(request.clone()).await).await?;
    // An export that a full disk cut short must not pass for a whole one.
    std::io::Write::write_all(&mut std::io::stdout(), format!("{}\n", export.text.trim_end()).as_bytes())?;
    Ok(Exit::Succeeded)
}

pub async fn import(args: Import) -> Result<Exit> {
    let request = ImportFlowRequest {
        map_connections: pairs("--map-connection OLD=NEW", &args.map_connection)?,
        text: Input::read(&args.file)?.text,
        name: args.name.unwrap_or_default(),
        drop_scripts_of: args.drop_scripts_of,
        replace: args.replace,
    };
    let client = Client::remote(&args.server)?;
    let imported = client.try_call(async |peer| peer.flows().import_flow(request.clone()).await).await;
    let flow = imported.map_err(|status| client.refused(&status, |_| None))?;
    display::flows::saved(&flow, args.json);
    if flow.schedule.is_some_and(|schedule| schedule.paused) {
        display::warn(&format!("its schedule is paused; `phaseline schedule resume {}` starts it", flow.name));
    }
    Ok(Exit::Succeeded)
}
