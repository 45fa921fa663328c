//! `phaseline settings`.

use clap::Subcommand;

use crate::problem::{Exit, Result};

#[derive(Subcommand)]
pub enum Command {}

pub async fn perform(command: Command) -> Result<Exit> {
    match command {}
}
