//! `phaseline settings`.

use clap::{Subcommand, ValueEnum};
use phaseline_proto::json;
use phaseline_proto::v1::Settings;

use crate::args::{Listing, Server};
use crate::client::Client;
use crate::display;
use crate::problem::{Exit, Problem, Result};

#[derive(Subcommand)]
pub enum Command {
    /// Show the project's settings
    Show(Listing),
    /// Change one
    Set {
        setting: Setting,
        value: String,
        #[command(flatten)]
        server: Server,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Setting {
    /// `on` or `off`: whether jobs may run SQL scripts on databases
    SqlScripts,
    /// Steps of the project at once; 0 is no limit. Needs the owner's token
    MaxRunningSteps,
    /// Jobs of the project that have not ended; 0 is no limit. Needs the owner's token
    MaxQueuedJobs,
}

pub async fn perform(command: Command) -> Result<Exit> {
    let (server, request, as_json) = match command {
        Command::Show(Listing { json, server }) => (server, None, json),
        Command::Set { setting, value, server } => (server, Some(change(setting, value.trim())?), false),
    };
    let client = Client::remote(&server)?;
    let project = client.call(async |peer| peer.access().get_caller(()).await).await?.project;
    let settings = match request {
        Some(request) => client.call(async |peer| peer.settings().update_settings(request).await).await?,
        None => client.call(async |peer| peer.settings().get_settings(()).await).await?,
    };
    show(&project, settings, as_json);
    Ok(Exit::Succeeded)
}

fn change(setting: Setting, value: &str) -> Result<Settings> {
    let no_limit = |_| Problem::new(format!("a limit is a whole number up to {}, or 0 for none", u32::MAX));
    let (limit, mut change) = (value.parse().map_err(no_limit), Settings::default());
    match (setting, value) {
        (Setting::SqlScripts, "on" | "off") => change.sql_scripts = Some(value == "on"),
        (Setting::SqlScripts, _) => return Err(Problem::new("sql-scripts is `on` or `off`")),
        (Setting::MaxRunningSteps, _) => change.max_running_steps = Some(limit?),
        (Setting::MaxQueuedJobs, _) => change.max_queued_jobs = Some(limit?),
    }
    Ok(change)
}

fn show(project: &str, settings: Settings, as_json: bool) {
    let (scripts, steps, jobs) = (settings.sql_scripts(), settings.max_running_steps(), settings.max_queued_jobs());
    if as_json {
        let all = serde_json::json!({
            "project": project, "sql_scripts": scripts, "max_running_steps": steps, "max_queued_jobs": jobs,
        });
        return display::to_stdout(&json::text(&all));
    }
    let limit = |most: u32| if most == 0 { "no limit".into() } else { most.to_string() };
    let rows = [
        ("sql-scripts", if scripts { "on" } else { "off" }.into()),
        ("max-running-steps", limit(steps)),
        ("max-queued-jobs", limit(jobs)),
    ];
    display::table(
        &["PROJECT", "SETTING", "VALUE"],
        rows.map(|(name, value)| vec![project.into(), name.into(), value]),
        &[],
    );
}
