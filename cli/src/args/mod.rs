//! The command line. Each setting is a flag and a `PHASELINE_` variable.

mod roles;
mod shared;
pub mod times;
mod tls;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

pub use self::roles::{Capacity, Cluster, Coordinator, Dev, Keeping, Listen, LogFormat, Worker};
pub use self::shared::{Listing, Named};
use self::tls::CallingTls;
use crate::commands;

#[derive(Parser)]
#[command(name = "phaseline", version, about, max_term_width = 110)]
#[command(
    after_help = "Exit codes: 0 succeeded, 1 failed, 2 refused before anything ran, 3 lost sight of the job, 130 cancelled."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job in this process
    Run(Run),
    /// Check a job file, and each statement's syntax on its database, running nothing
    Validate(Look),
    /// Show each dataset's first rows, leaving out the steps that write
    Preview(Look),
    /// Write a working example job into a folder
    Init { dir: PathBuf },
    /// Send a job to a cluster, and print its id
    Submit(Submit),
    /// Show a job's report
    Status(Report),
    /// Follow a job until it ends
    Watch(Report),
    /// Show a job's log
    Logs(commands::logs::Logs),
    /// List jobs, newest first
    List(commands::list::List),
    /// Show the workers, and the steps that wait for them
    Workers(Listing),
    /// Fetch the files that a job on a cluster has written, or a step's rejected rows
    Download(Download),
    /// Stop a job's queries, and run its `finally` steps
    Cancel(Cancel),
    /// Take a job on from its failed steps, with its first parameters and clock
    Rerun(Rerun),
    /// Save, run, share and move flows
    #[command(subcommand)]
    Flow(commands::flow::Command),
    /// Set, pause and backfill a flow's schedule
    #[command(subcommand)]
    Schedule(commands::schedule::Command),
    /// Manage the SQL scripts that are attached to a flow
    #[command(subcommand)]
    Script(commands::script::Command),
    /// Manage a project's connections, and who may use them
    #[command(subcommand)]
    Connection(commands::connection::Command),
    /// Make, list and revoke tokens
    #[command(subcommand)]
    Token(commands::token::Command),
    /// Make and list projects
    #[command(subcommand)]
    Project(commands::project::Command),
    /// Manage the values of ${env.NAME}
    #[command(subcommand)]
    Env(commands::env::Command),
    /// Show or change a project's limits and its switch for SQL scripts
    #[command(subcommand)]
    Settings(commands::settings::Command),
    /// Manage the addresses that are told when a job ends
    #[command(subcommand)]
    Webhook(commands::webhook::Command),
    /// Rotate the encryption key
    #[command(subcommand)]
    Key(commands::key::Command),
    /// Show who changed or ran what, newest first
    Audit(commands::audit::Audit),
    /// Show the project, person and role of the token in use
    Whoami(Listing),
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
    /// Print a JSON Schema of the job file, for editors
    Schema,
    /// Serve as coordinator and worker in one process, with no other server
    Dev(Dev),
    /// Serve as a coordinator of a cluster
    Coordinator(Coordinator),
    /// Serve as a worker of a cluster
    Worker(Worker),
    /// Exit with 0 if a health address answers well, and otherwise with 1
    Probe {
        #[arg(default_value = "http://127.0.0.1:7451/readyz")]
        url: url::Url,
    },
}

impl Command {
    /// The name of a role that runs until it is stopped.
    pub fn server_role(&self) -> Option<&'static str> {
        match self {
            Self::Dev(_) => Some("dev"),
            Self::Coordinator(_) => Some("coordinator"),
            Self::Worker(_) => Some("worker"),
            _ => None,
        }
    }
}

#[derive(Args)]
pub struct JobFile {
    /// The job file, YAML or JSON
    pub file: PathBuf,
    /// Set a parameter
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    pub params: Vec<String>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub job: JobFile,
    #[command(flatten)]
    pub local: Local,
    #[command(flatten)]
    pub home: Home,
}

#[derive(Args)]
pub struct Look {
    #[command(flatten)]
    pub job: JobFile,
    #[command(flatten)]
    pub local: Local,
    /// Ask the cluster, with its registered connections
    #[arg(long, conflicts_with = "connections")]
    pub remote: bool,
    #[command(flatten)]
    pub server: Server,
}

/// For a job that runs in this process.
#[derive(Args)]
pub struct Local {
    /// Give a connection; this beats PHASELINE_CONNECTION_<NAME> and the job file's own
    #[arg(long = "connection", value_name = "NAME=URL")]
    pub connections: Vec<String>,
    #[command(flatten)]
    pub capacity: Capacity,
    #[command(flatten)]
    pub keeping: Keeping,
}

#[derive(Args)]
pub struct Home {
    /// Where `run` and `dev` keep their state [default: ~/.phaseline]
    #[arg(long, env = "PHASELINE_HOME", value_name = "DIR")]
    pub home: Option<PathBuf>,
}

#[derive(Args)]
pub struct Server {
    /// Coordinators, comma-separated [default: http://127.0.0.1:7450]
    #[arg(long, env = "PHASELINE_URL")]
    pub url: Option<String>,
    /// Your token [default: that of `phaseline dev` on this machine]
    #[arg(long, env = "PHASELINE_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The project in which the owner's token acts [default: default]
    #[arg(long, env = "PHASELINE_PROJECT")]
    pub project: Option<String>,
    #[command(flatten)]
    pub tls: CallingTls,
    #[command(flatten)]
    pub home: Home,
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    pub job: JobFile,
    /// Follow the job until it ends, and fetch its output files. Ctrl-C cancels the job
    #[arg(long)]
    pub wait: bool,
    /// Submits with one key make one job
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct JobRef {
    /// The job's id
    pub id: String,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    pub job: JobRef,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Download {
    #[command(flatten)]
    pub job: JobRef,
    /// The folder to write them under
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub to: PathBuf,
    /// Fetch the rows that this step rejected instead, as STEP-rejected.xlsx
    #[arg(long, value_name = "STEP")]
    pub rejected: Option<String>,
}

#[derive(Args)]
pub struct Cancel {
    #[command(flatten)]
    pub job: JobRef,
    /// Those of further jobs
    #[arg(value_name = "ID")]
    pub more: Vec<String>,
    /// Also stop the `finally` steps
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Rerun {
    #[command(flatten)]
    pub report: Report,
    /// Repeat this step and all after it, even if they succeeded
    #[arg(long, value_name = "STEP")]
    pub from: Option<String>,
    /// Repeat steps that are in doubt or partly committed; with --from, pass over failed steps before it
    #[arg(long)]
    pub force: bool,
    /// Follow a job on a cluster until it ends. Ctrl-C cancels the job
    #[arg(long)]
    pub wait: bool,
    #[command(flatten, next_help_heading = "For a job of `phaseline run`")]
    pub local: Local,
}

/// Splits each `NAME=VALUE`. Not a clap parser, whose message would repeat a value that may be a password.
pub fn pairs(flag: &str, arguments: &[String]) -> anyhow::Result<std::collections::BTreeMap<String, String>> {
    let mut pairs = std::collections::BTreeMap::new();
    for argument in arguments {
        let pair = argument.split_once('=').filter(|(name, _)| !name.is_empty() && !name.contains(':'));
        let (name, value) = pair.ok_or_else(|| anyhow::anyhow!("write `{flag}`, with a name and an equals sign"))?;
        anyhow::ensure!(pairs.insert(name.into(), value.into()).is_none(), "`{flag}` gives `{name}` twice; keep one");
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }
}
