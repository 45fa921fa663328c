//! `phaseline key`.

use clap::Subcommand;
use phaseline_proto::v1::RotateKeyResponse;

use crate::args::Server;
use crate::client::Client;
use crate::display;
use crate::problem::{Exit, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Encrypt every secret with the first key of PHASELINE_SECRET_KEY, once every coordinator has it
    Rotate(Server),
}

pub async fn perform(Command::Rotate(server): Command) -> Result<Exit> {
    let client = Client::remote(&server)?;
    let RotateKeyResponse { key_id, secrets } = client.call(async |peer| peer.settings().rotate_key(()).await).await?;
    display::to_stdout(&format!(
        "every secret is encrypted with the key {key_id} ({secrets} moved to it now). Keep that key, which is the \
         first in PHASELINE_SECRET_KEY; only backups need the keys that it has replaced\n"
    ));
    Ok(Exit::Succeeded)
}
