//! `phaseline completions` and `schema`.

use clap::CommandFactory;
use clap_complete::Shell;
use phaseline_proto::json;

use crate::args::Cli;
use crate::display;
use crate::problem::{Exit, Result};

pub fn completions(shell: Shell) -> Result<Exit> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "phaseline", &mut script);
    display::to_stdout(&String::from_utf8(script)?);
    Ok(Exit::Succeeded)
}

pub fn schema() -> Exit {
    display::to_stdout(&json::text(&phaseline_spec::json_schema()));
    Exit::Succeeded
}
