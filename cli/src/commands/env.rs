//! `phaseline env`.

use clap::Subcommand;
use phaseline_proto::json;
use phaseline_proto::v1::{RemoveEnvRequest, SetEnvRequest};

use crate::args::{Listing, Named};
use crate::client::Client;
use crate::client::input::given_or_piped;
use crate::display;
use crate::problem::{Exit, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Store the value of ${env.NAME}
    Set {
        #[command(flatten)]
        it: Named,
        /// Or `-`, to read it from standard input and keep it out of the shell's history
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Remove an environment parameter
    Remove(Named),
    /// List the names; values are never shown
    List(Listing),
}

pub async fn perform(command: Command) -> Result<Exit> {
    match command {
        Command::Set { it, value } => {
            let client = Client::remote(&it.server)?;
            let request = SetEnvRequest { name: it.name, value: given_or_piped(value)? };
            client.call(async |peer| peer.settings().set_env(request.clone()).await).await?;
        }
        Command::Remove(Named { name, server }) => {
            let (client, request) = (Client::remote(&server)?, RemoveEnvRequest { name });
            client.call(async |peer| peer.settings().remove_env(request.clone()).await).await?;
        }
        Command::List(Listing { json, server }) => {
            let names = Client::remote(&server)?.call(async |peer| peer.settings().list_env(()).await).await?.names;
            match json {
                true => display::to_stdout(&json::text(&names.into())),
                false => display::table(&["NAME"], names.iter().map(|name| vec![display::printable(name)]), &[]),
            }
        }
    }
    Ok(Exit::Succeeded)
}
