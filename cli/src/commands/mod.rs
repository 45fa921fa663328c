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

use crate::display;
use crate::problem::Exit;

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
fn mention_outputs(job: &Job) {
    if !job.outputs.is_empty() {
        display::warn(&format!(
            "the job's files are still on the cluster; `phaseline download {}` fetches them",
            job.id
        ));
    }
}

/// Lets a call be repeated after a lost reply.
fn new_key() -> String {
    uuid::Uuid::now_v7().to_string()
}
