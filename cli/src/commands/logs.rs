//! `phaseline logs`.

use std::collections::VecDeque;
use std::ops::ControlFlow::Continue;

use clap::Args;
use phaseline_proto::v1::{Job, LogLine, ReadLogsRequest};

use super::inspect::abandoned;
use crate::args::JobRef;
use crate::client::{Client, SeenLines};
use crate::display;
use crate::problem::{Exit, Problem, Result};

#[derive(Args)]
pub struct Logs {
    /// Go on printing lines until the job has ended
    #[arg(short, long)]
    follow: bool,
    /// Start with the last N lines
    #[arg(long, value_name = "N")]
    tail: Option<u32>,
    /// Only the lines of this step
    #[arg(long)]
    step: Option<String>,
    #[command(flatten)]
    job: JobRef,
}

pub async fn logs(args: Logs) -> Result<Exit> {
    let found = Client::find(&args.job).await?;
    let step = args.step.map(|name| step_named(&found.job, &name)).transpose()?;
    let is_wanted = |line: &LogLine| step.is_none_or(|step| step == line.step);
    let gone = abandoned(&found).filter(|_| args.follow);
    let follow = args.follow && gone.is_none();
    let (id, mut seen) = (found.job.id.clone(), SeenLines::default());

    if let Some(count) = args.tail {
        // A follower reads from the start after an outage, so it must know the lines that it passes over.
        let tail = if follow || step.is_some() { 0 } else { count };
        let mut last = VecDeque::new();
        let keep = |line| {
            last.extend(Some(line).filter(is_wanted));
            last.drain(..last.len().saturating_sub(count as usize));
            Continue(())
        };
        found.client.read_logs(&ReadLogsRequest { id: id.clone(), follow: false, tail }, &mut seen, keep).await?;
        let _ = last.iter().try_for_each(display::log_line);
    }
    if follow || args.tail.is_none() {
        let print = |line| if is_wanted(&line) { display::log_line(&line) } else { Continue(()) };
        found.client.read_logs(&ReadLogsRequest { id, follow, tail: 0 }, &mut seen, print).await?;
    }
    gone.map_or(Ok(Exit::Succeeded), |remark| Err(Problem::new(remark)))
}

fn step_named<'a>(job: &'a Job, name: &str) -> Result<&'a str> {
    let names = || job.steps().map(|step| step.name.as_str());
    let lower = name.trim().to_lowercase();
    names().find(|step| step.to_lowercase() == lower).ok_or_else(|| {
        Problem::new(format!("the job has no step `{name}`; `phaseline status {}` shows its steps", job.id))
    })
}
