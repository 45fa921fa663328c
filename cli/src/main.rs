//! The `phaseline` command: arguments, wiring and display. Job logic lives in the coordinator and the worker.

mod allocator;
mod args;
mod client;
mod commands;
mod display;
mod home;
mod problem;
mod roles;
mod signals;
mod slips;
mod telemetry;

use std::process::ExitCode;

use clap::Parser;
use phaseline_proto::v1::Purpose;

use crate::args::Command;
use crate::problem::{Exit, Result};

fn main() -> ExitCode {
    allocator::keep_little();
    let command = args::Cli::try_parse().unwrap_or_else(|error| slips::unquoted(error).exit()).command;
    rustls::crypto::aws_lc_rs::default_provider().install_default().expect("nothing has used TLS yet");
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if matches!(command, Command::Coordinator(_) | Command::Worker(_)) {
        // These threads only pass messages, and fewer of them spend less on waking each other.
        runtime.worker_threads(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)));
    }
    let runtime = runtime.enable_all().build().expect("the system has room for a few threads");
    runtime.spawn(allocator::trim_now_and_then());
    runtime.spawn(signals::end_process_one());
    let exit = runtime.block_on(async {
        let telemetry = telemetry::start(&command);
        let exit =
            telemetry::traced(command, async |command| perform(command).await.unwrap_or_else(problem::Problem::report))
                .await;
        telemetry.flush().await;
        exit
    });
    // A blocked thread, such as one in a query that was given up, must not hold the exit.
    runtime.shutdown_background();
    ExitCode::from(exit as u8)
}

async fn perform(command: Command) -> Result<Exit> {
    match command {
        Command::Run(args) => commands::run::run(args).await,
        Command::Validate(args) => commands::look::look(args, Purpose::Validate).await,
        Command::Preview(args) => commands::look::look(args, Purpose::Preview).await,
        Command::Init { dir } => commands::init::init(&dir),
        Command::Submit(args) => commands::submit::submit(args).await,
        Command::Status(args) => commands::inspect::status(args).await,
        Command::Watch(args) => commands::inspect::watch(args).await,
        Command::Logs(args) => commands::logs::logs(args).await,
        Command::List(args) => commands::list::list(args).await,
        Command::Workers(args) => commands::workers::workers(args).await,
        Command::Download(args) => commands::submit::download(args).await,
        Command::Cancel(args) => commands::control::cancel(args).await,
        Command::Rerun(args) => commands::control::rerun(args).await,
        Command::Flow(command) => commands::flow::perform(command).await,
        Command::Schedule(command) => commands::schedule::perform(command).await,
        Command::Script(command) => commands::script::perform(command).await,
        Command::Connection(command) => commands::connection::perform(command).await,
        Command::Token(command) => commands::token::perform(command).await,
        Command::Project(command) => commands::project::perform(command).await,
        Command::Env(command) => commands::env::perform(command).await,
        Command::Settings(command) => commands::settings::perform(command).await,
        Command::Webhook(command) => commands::webhook::perform(command).await,
        Command::Key(command) => commands::key::perform(command).await,
        Command::Audit(args) => commands::audit::audit(args).await,
        Command::Whoami(args) => commands::token::whoami(args).await,
        Command::Completions { shell } => commands::editors::completions(shell),
        Command::Schema => Ok(commands::editors::schema()),
        Command::Dev(args) => roles::dev::serve(args).await,
        Command::Coordinator(args) => roles::coordinator::serve(args).await,
        Command::Worker(args) => roles::worker::serve(args).await,
        Command::Probe { url } => commands::probe::probe(url).await,
    }
}
