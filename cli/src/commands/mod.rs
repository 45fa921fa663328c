//! The commands that users type.

pub mod audit;
pub mod connection;
pub mod control;
pub mod editors;
pub mod env;
pub mod flow;
pub mod init;
pub mod inspect;
pub mod key;
pub mod list;
pub mod logs;
pub mod look;
pub mod probe;
pub mod project;
pub mod run;
pub mod schedule;
pub mod script;
pub mod settings;
pub mod submit;
pub mod token;
pub mod webhook;
pub mod workers;

use phaseline_proto::v1::{Job, Purpose, State};

use crate::client::Client;
use crate::display;
use crate::problem::{Exit, Result};

/// Prints the report of a job that was followed.
fn conclude(job: &Job, json: bool) -> Exit {
    display::report(job, json);
    match job.state() {
        State::Failed if job.purpose() == Purpose::Validate => Exit::Refused,
        state if state.has_ended() => state.into(),
        _ => Exit::Cancelled,
    }
}

/// For commands that know no folder to put a job's files in.
fn conclude_without_files(job: &Job, json: bool) -> Exit {
    let (exit, id) = (conclude(job, json), &job.id);
    if !job.outputs.is_empty() {
        display::warn(&format!("the job's files are still on the cluster; `phaseline download {id}` fetches them"));
    }
    exit
}

/// Prints the id of a job that was just started, or follows it to its end.
async fn report_start(client: &Client, job: Job, wait: bool, json: bool) -> Result<Exit> {
    if !wait {
        display::accepted(&job, json);
        return Ok(Exit::Succeeded);
    }
    Ok(conclude_without_files(&client.attend(job, json).await?, json))
}

/// Lets a call be repeated after a lost reply.
fn new_key() -> String {
    uuid::Uuid::now_v7().to_string()
}
