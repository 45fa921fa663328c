//! `phaseline flow`.

mod transfer;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand, ValueEnum};
use phaseline_proto::v1::{DeleteFlowRequest, ListFlowsRequest, Purpose, Role, RunFlowRequest, ShareFlowRequest};

use super::{new_key, report_start};
use crate::args::{self, Server, pairs};
use crate::client::Client;
use crate::client::flows::named;
use crate::client::job_file::JobFile;
use crate::display;
use crate::problem::{Exit, Result};

const FILES_NAMED: usize = 10;

#[derive(Subcommand)]
pub enum Command {
    /// Save a job file, with the files that it names, as a flow or as its next version
    Apply(Apply),
    /// List the flows that are shared with you
    List(List),
    /// Show a flow
    Show(Show),
    /// Start a job of a flow, and print its id
    Run(Run),
    /// Delete a flow, with its versions, scripts and schedule. Its jobs stay; those that have not started are cancelled
    Delete(Target),
    /// Let a person see, run or change a flow
    Share(Share),
    /// Take a person's share away
    Unshare(Sharer),
    /// Write a flow to standard output, without secrets
    Export(Target),
    /// Make a flow from an export
    Import(transfer::Import),
}

#[derive(Args)]
pub struct Target {
    /// The flow's name
    pub flow: String,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    job: args::JobFile,
    /// The flow's name [default: the job's]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
pub struct List {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    target: Target,
    /// [default: the latest]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    version: Option<u32>,
    /// Print its job file alone
    #[arg(long, conflicts_with = "json")]
    file: bool,
    /// Print the flow as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    target: Target,
    /// Set a parameter; this beats the saved value
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
    /// Follow the job until it ends. Ctrl-C cancels the job
    #[arg(long)]
    wait: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Runs with one key make one job
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    idempotency_key: Option<String>,
}

#[derive(Args)]
pub struct Sharer {
    #[command(flatten)]
    target: Target,
    /// Or `*`, for everyone in the project
    person: String,
}

#[derive(Args)]
pub struct Share {
    #[command(flatten)]
    with: Sharer,
    /// [default: the one that they have, or else viewer]
    #[arg(long, value_enum)]
    role: Option<SharedRole>,
}

#[derive(Clone, Copy, ValueEnum)]
enum SharedRole {
    Viewer,
    Runner,
    Editor,
}

pub async fn perform(command: Command) -> Result<Exit> {
    match command {
        Command::Apply(args) => apply(args).await,
        Command::List(args) => list(args).await,
        Command::Show(args) => show(args).await,
        Command::Run(args) => run(args).await,
        Command::Delete(target) => delete(target).await,
        Command::Share(Share { with, role: None }) => share(with, None).await,
        Command::Share(Share { with, role: Some(SharedRole::Viewer) }) => share(with, Some(Role::Viewer)).await,
        Command::Share(Share { with, role: Some(SharedRole::Runner) }) => share(with, Some(Role::Runner)).await,
        Command::Share(Share { with, role: Some(SharedRole::Editor) }) => share(with, Some(Role::Editor)).await,
        Command::Unshare(with) => share(with, Some(Role::Unspecified)).await,
        Command::Export(target) => transfer::export(target).await,
        Command::Import(args) => transfer::import(args).await,
    }
}

async fn apply(args: Apply) -> Result<Exit> {
    let file = JobFile::read_flow(&args.job)?;
    let flow = file.apply(&Client::remote(&args.server)?, args.name.unwrap_or_default()).await?;
    let is_input = |name: &&str| !file.outline.scripts.iter().any(|script| script.path == *name);
    let inputs: Vec<_> = flow.files.iter().map(String::as_str).filter(is_input).collect();
    if !inputs.is_empty() {
        let (listed, rest) = inputs.split_at(inputs.len().min(FILES_NAMED));
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        display::warn(&format!(
            "saved with the flow, so every run reads today's content: {}{more}; for data that changes, use a storage \
             connection",
            listed.join(", ")
        ));
    }
    display::flows::saved(&flow, args.job.json);
    Ok(Exit::Succeeded)
}

async fn list(args: List) -> Result<Exit> {
    let (client, mut flows) = (Client::remote(&args.server)?, Vec::new());
    let mut request = ListFlowsRequest { page_size: 1000, page_token: String::new() };
    loop {
        let page = client.call(async |peer| peer.flows().list_flows(request.clone()).await).await?;
        flows.extend(page.flows);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            display::flows::list(&flows, args.json);
            return Ok(Exit::Succeeded);
        }
    }
}

async fn show(args: Show) -> Result<Exit> {
    let flow = Client::remote(&args.target.server)?.flow(&args.target.flow, args.version.unwrap_or(0)).await?;
    match args.file {
        true => display::flows::source(&flow.document),
        false => display::flows::show(&flow, args.json),
    }
    Ok(Exit::Succeeded)
}

async fn run(Run { target, params, wait, json, idempotency_key }: Run) -> Result<Exit> {
    let request = RunFlowRequest {
        flow: named(&target.flow),
        params: pairs("-p NAME=VALUE", &params)?,
        idempotency_key: idempotency_key.clone().unwrap_or_else(new_key),
        purpose: Purpose::Run.into(),
    };
    let client = Client::remote(&target.server)?;
    let started = client.try_call(async |peer| peer.flows().run_flow(request.clone()).await).await;
    let job = client.about_flow(&target.flow, started).await?;
    if job.submitted_before && idempotency_key.is_some() {
        display::warn("this key has made a job before, so nothing new was started");
    }
    report_start(&client, job, wait, json).await
}

async fn delete(target: Target) -> Result<Exit> {
    let (client, request) = (Client::remote(&target.server)?, DeleteFlowRequest { flow: named(&target.flow) });
    client.call(async |peer| peer.flows().delete_flow(request.clone()).await).await?;
    Ok(Exit::Succeeded)
}

async fn share(Sharer { target, person }: Sharer, role: Option<Role>) -> Result<Exit> {
    let client = Client::remote(&target.server)?;
    let role = match role {
        Some(role) => role,
        None => {
            let shares = client.flow(&target.flow, 0).await?.shares;
            shares.iter().find(|share| share.person == person).map_or(Role::Viewer, |share| share.role())
        }
    };
    let request = ShareFlowRequest { flow: named(&target.flow), person, role: role.into() };
    let flow = client.call(async |peer| peer.flows().share_flow(request.clone()).await).await?;
    let rows = flow.shares.iter().map(|share| vec![display::printable(&share.person), share.role().name().into()]);
    display::table(&["PERSON", "ROLE"], rows, &[]);
    Ok(Exit::Succeeded)
}
