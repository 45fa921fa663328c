//! The command line. Each setting is a flag and a `PHASELINE_` variable.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use crate::commands;

#[derive(Parser)]
#[command(name = "phaseline", version, about, max_term_width = 110)]
#[command(after_help = "Exit codes: 0 succeeded, 1 failed, 2 refused before anything ran, 130 cancelled.")]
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
    Logs(JobRef),
    /// List jobs, newest first
    List(List),
    /// Fetch the files that a job on a cluster has written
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
    /// Rotate the encryption key
    #[command(subcommand)]
    Key(commands::key::Command),
    /// Show who changed or ran what, newest first
    Audit(commands::audit::Audit),
    /// Show the project, person and role of the token in use
    Whoami(Server),
    /// Serve as coordinator and worker in one process, with no other server
    Dev(Dev),
    /// Serve as a coordinator of a cluster
    Coordinator(Coordinator),
    /// Serve as a worker of a cluster
    Worker(Worker),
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
pub struct List {
    /// How many jobs to show
    #[arg(long, default_value_t = 20)]
    pub limit: u32,
    /// List the jobs of `phaseline run`; the default where no cluster is set and `phaseline dev` is not running
    #[arg(long)]
    pub local: bool,
    /// Print the list as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Download {
    #[command(flatten)]
    pub job: JobRef,
    /// The folder to write them under
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub to: PathBuf,
}

#[derive(Args)]
pub struct Cancel {
    #[command(flatten)]
    pub job: JobRef,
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

#[derive(Args)]
pub struct Capacity {
    /// Steps at once
    #[arg(long, env = "PHASELINE_SLOTS", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub slots: u16,
    /// Memory for the built-in engine, shared by the slots: 512MiB, 4GiB [default: half of the container's or machine's]
    #[arg(long, env = "PHASELINE_MEMORY_LIMIT", value_name = "SIZE", value_parser = size)]
    memory_limit: Option<usize>,
}

impl Capacity {
    /// The other half is for what the engine does not count: files being read and written, and drivers.
    pub fn memory_limit(&self) -> usize {
        self.memory_limit.unwrap_or_else(|| {
            let total = sysinfo::System::new().ok().map(|mut system| {
                system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
                system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
            });
            // Nothing is known where /proc is hidden.
            total.filter(|total| *total > 0).map_or(1 << 30, |total| usize::try_from(total / 2).unwrap_or(usize::MAX))
        })
    }
}

#[derive(Args)]
pub struct Keeping {
    /// How long an ended job is kept, with its logs, files, idempotency key and receipts
    #[arg(long, env = "PHASELINE_RETENTION", default_value = "14d", value_name = "TIME", value_parser = at_least_a_second)]
    pub retention: Duration,
    /// How long to try to settle a lost attempt before it is in doubt
    #[arg(long, env = "PHASELINE_SETTLE_TIMEOUT", default_value = "15m", value_name = "TIME", value_parser = at_least_a_second)]
    pub settle_timeout: Duration,
}

#[derive(Args)]
pub struct Listen {
    /// The address for gRPC
    #[arg(long, env = "PHASELINE_LISTEN", default_value = "127.0.0.1:7450", value_name = "ADDRESS", value_parser = address)]
    pub listen: SocketAddr,
    /// The address for /healthz and /readyz
    #[arg(long, env = "PHASELINE_HTTP_LISTEN", default_value = "127.0.0.1:7451", value_name = "ADDRESS", value_parser = address)]
    pub http_listen: SocketAddr,
    /// Serve gRPC beyond loopback, though tokens and connection secrets then travel unencrypted
    #[arg(long, env = "PHASELINE_ALLOW_PLAINTEXT", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_plaintext: bool,
}

#[derive(Args)]
pub struct Cluster {
    /// RabbitMQ: amqp://USER:PASSWORD@HOST:5672/%2f
    #[arg(long, env = "PHASELINE_AMQP_URL", hide_env_values = true, value_name = "URL")]
    pub amqp_url: String,
    /// The dataset store, which all coordinators and workers share: file:///PATH, or an s3, gs or az URL
    #[arg(long, env = "PHASELINE_DATA_URL", hide_env_values = true, value_name = "URL")]
    pub data_url: String,
    /// The token that workers use
    #[arg(long, env = "PHASELINE_WORKER_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub worker_token: String,
    /// The prefix of the queues, so that installations can share a broker
    #[arg(long, env = "PHASELINE_NAMESPACE", default_value = "phaseline")]
    pub namespace: String,
}

#[derive(Args)]
pub struct Coordinator {
    /// The state database: postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long, env = "PHASELINE_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: String,
    /// Encrypts secrets: 64 hex digits. During a rotation, the new key, a comma and the old one
    #[arg(long, env = "PHASELINE_SECRET_KEY", hide_env_values = true, value_name = "KEY")]
    pub secret_key: String,
    /// The owner's token, which makes projects and their first tokens
    #[arg(long, env = "PHASELINE_ADMIN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub admin_token: String,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub listen: Listen,
    /// How long a worker may be silent before its attempts count as lost
    #[arg(long, env = "PHASELINE_LEASE", default_value = "30s", value_name = "TIME", value_parser = at_least_a_second)]
    pub lease: Duration,
    #[command(flatten)]
    pub keeping: Keeping,
}

#[derive(Args)]
pub struct Worker {
    /// Coordinators, comma-separated
    #[arg(long, env = "PHASELINE_URL", default_value = crate::client::DEFAULT_URL)]
    pub url: String,
    #[command(flatten)]
    pub cluster: Cluster,
    /// Run the jobs of this pool
    #[arg(long, env = "PHASELINE_POOL", default_value = "default")]
    pub pool: String,
    #[command(flatten)]
    pub capacity: Capacity,
    /// An address for /healthz and /readyz [default: none]
    #[arg(long, env = "PHASELINE_HTTP_LISTEN", value_name = "ADDRESS", value_parser = address)]
    pub http_listen: Option<SocketAddr>,
}

#[derive(Args)]
pub struct Dev {
    /// The token that clients use [default: one kept in the home folder, where the command finds it]
    #[arg(long, env = "PHASELINE_ADMIN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub admin_token: Option<String>,
    #[command(flatten)]
    pub listen: Listen,
    #[command(flatten)]
    pub capacity: Capacity,
    #[command(flatten)]
    pub keeping: Keeping,
    #[command(flatten)]
    pub home: Home,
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

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    let duration = phaseline_spec::parse_duration(text)?;
    if duration < Duration::from_secs(1) { Err("it must be a second or more".into()) } else { Ok(duration) }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = std::net::ToSocketAddrs::to_socket_addrs(text).ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "write it as HOST:PORT, such as 127.0.0.1:7450".into())
}

fn size(text: &str) -> Result<usize, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = match unit.trim().trim_end_matches('b') {
        "" => 1.0,
        "k" => 1e3,
        "m" => 1e6,
        "g" => 1e9,
        "ki" => 1024.0,
        "mi" => 1024.0 * 1024.0,
        "gi" => 1024.0 * 1024.0 * 1024.0,
        _ => 0.0,
    };
    let bytes = number.parse::<f64>().map_or(0, |number| (number * unit) as usize);
    if bytes < 1 << 20 { Err("write a size of 1MiB or more, such as 512MiB or 4GiB".into()) } else { Ok(bytes) }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn sizes_are_read_as_people_and_kubernetes_write_them() {
        for (text, bytes) in [("512MiB", 512 << 20), ("1.5Gi", 3 << 29), ("2 GB", 2_000_000_000), ("4194304", 4 << 20)]
        {
            assert_eq!(size(text), Ok(bytes));
        }
        assert!(["512", "lots", "1TiBB", ""].into_iter().all(|text| size(text).is_err()));
    }
}
