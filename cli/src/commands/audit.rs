//! `phaseline audit`.

use clap::Args;

use crate::problem::{Exit, Result};

#[derive(Args)]
pub struct Audit {}

pub async fn audit(_args: Audit) -> Result<Exit> {
    Ok(Exit::Refused)
}
