//! `phaseline cancel` and `rerun`.

use phaseline_coordinator::Local;
use phaseline_proto::WORKER_LOST;
use phaseline_proto::v1::{CancelJobRequest, ErrorKind, Job, RerunJobRequest, State};

use super::inspect::abandoned;
use super::run::{Runner, given_connections};
use super::{new_key, report_start};
use crate::args::{Cancel, Rerun};
use crate::client::{Client, Found};
use crate::display;
use crate::home::Home;
use crate::problem::{Exit, Problem, Result};

pub async fn cancel(mut args: Cancel) -> Result<Exit> {
    cancel_one(&args).await?;
    for id in std::mem::take(&mut args.more) {
        args.job.id = id;
        cancel_one(&args).await?;
    }
    Ok(Exit::Succeeded)
}

async fn cancel_one(args: &Cancel) -> Result<Exit> {
    let mut found = Client::find(&args.job).await?;
    if found.job.state().has_ended() {
        display::warn(&format!("the job has ended already: it {}", past_tense(found.job.state())));
        return Ok(Exit::Succeeded);
    }
    let request = CancelJobRequest { id: found.job.id.clone(), force: args.force };
    found.job = found.client.call(async |peer| peer.jobs().cancel_job(request.clone()).await).await?;
    let id = &found.job.id;
    let follow = || format!("`phaseline watch {id}` follows it to its end");
    display::to_stderr(&format!("cancelling; {}\n", abandoned(&found).unwrap_or_else(follow)));
    Ok(Exit::Succeeded)
}

fn past_tense(state: State) -> String {
    format!("{}{}", if state == State::Cancelled { "was " } else { "" }, state.name())
}

pub async fn rerun(args: Rerun) -> Result<Exit> {
    let Found { client, job, local } = Client::find(&args.report.job).await?;
    let json = args.report.json;
    if let Some((home, onlooker)) = local {
        drop(onlooker);
        return rerun_here(&home, job, &args).await;
    }
    if !args.local.connections.is_empty() {
        return Err(Problem::new(
            "a job on a cluster uses registered connections; change one with `phaseline connection add`",
        ));
    }
    super::schedule::mention_redo(&job);
    let job = request_rerun(&client, &job, &args).await?;
    report_start(&client, job, args.wait, json).await
}

async fn request_rerun(client: &Client, job: &Job, args: &Rerun) -> Result<Job> {
    let from_step = args.from.clone().unwrap_or_default();
    let request = RerunJobRequest { id: job.id.clone(), from_step, force: args.force, idempotency_key: new_key() };
    client.call(async |peer| peer.jobs().rerun_job(request.clone()).await).await
}

/// A job of `phaseline run` goes on in this process, with the connections that it had unless others are given.
async fn rerun_here(home: &Home, mut job: Job, args: &Rerun) -> Result<Exit> {
    let json = args.report.json;
    let local = Local { pool: job.pool.clone(), folder: String::new(), env: Default::default() };
    let mut runner = Runner::start(home, local, &args.local).await?;
    let used: Vec<_> = runner.client().connections().await?.into_iter().map(|used| used.name).collect();
    runner.register(&given_connections(&args.local, &used, false)?).await?;
    if !job.state().has_ended() {
        // Its process died. What was running is settled and goes on as on a cluster, where its retries allow.
        job = runner.follow(job, json).await?;
        let cut_off = job
            .steps()
            .filter_map(|step| step.error.as_ref())
            .any(|error| error.code == WORKER_LOST && (args.force || error.kind() != ErrorKind::InDoubt));
        if !(job.state() == State::Failed && cut_off || args.from.is_some() && job.state().has_ended()) {
            return Ok(runner.finish(&job, json).await);
        }
    }
    job = request_rerun(runner.client(), &job, args).await?;
    job = runner.follow(job, json).await?;
    Ok(runner.finish(&job, json).await)
}
