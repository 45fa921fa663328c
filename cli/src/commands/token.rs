//! `phaseline token`.

use clap::Subcommand;

use crate::problem::{Exit, Result};

#[derive(Subcommand)]
pub enum Command {}

pub async fn perform(command: Command) -> Result<Exit> {
    match command {}
}

pub async fn whoami(_server: crate::args::Server) -> Result<Exit> {
    Ok(Exit::Refused)
}
