//! `phaseline status`, `watch`, `logs` and `list`.

use phaseline_proto::v1::{ListJobsRequest, ReadLogsRequest};

use super::{conclude, mention_outputs};
use crate::args::{JobRef, List, Report};
use crate::client::{Client, Found, OnInterrupt};
use crate::display;
use crate::home::Home;
use crate::problem::{Exit, Problem, Result};
use crate::roles::embedded::Embedded;

pub async fn status(args: Report) -> Result<Exit> {
    let found = Client::find(&args.job).await?;
    display::report(&found.job, args.json);
    if let Some(remark) = abandoned(&found) {
        display::warn(&remark);
    }
    Ok(Exit::Succeeded)
}

pub async fn watch(args: Report) -> Result<Exit> {
    let found = Client::find(&args.job).await?;
    if let Some(remark) = abandoned(&found) {
        return Err(Problem::new(remark));
    }
    let job = found.client.follow(found.job, args.json, &mut OnInterrupt::Leave).await?;
    let exit = conclude(&job, args.json);
    mention_outputs(&job);
    Ok(exit)
}

/// What to say of a job whose `phaseline run` has died.
pub fn abandoned(Found { job, local, .. }: &Found) -> Option<String> {
    let (home, _) = local.as_ref()?;
    (!job.state().has_ended() && !home.is_locked(&job.pool)).then(|| {
        format!(
            "the process that ran this job is gone; `phaseline rerun {}` settles it and brings it to an end",
            job.id
        )
    })
}

pub async fn logs(job: JobRef) -> Result<Exit> {
    let found = Client::find(&job).await?;
    let request = ReadLogsRequest { id: found.job.id.clone(), ..Default::default() };
    let mut lines = found.client.call(async |peer| peer.jobs().read_logs(request.clone()).await).await?;
    while let Some(line) = lines.message().await.map_err(|status| found.client.problem(&status))? {
        display::log_line(&line);
    }
    Ok(Exit::Succeeded)
}

pub async fn list(args: List) -> Result<Exit> {
    let local = match args.local || args.flow.is_none() && !args.server.is_meant() {
        true => Some(Embedded::onlooker(&Home::find(&args.server.home)?).await?),
        false => None,
    };
    let client = local.as_ref().map_or_else(|| Client::remote(&args.server), |local| Ok(local.client.clone()))?;
    let flow_id = client.flow_id(args.flow.as_deref()).await?;
    let (mut jobs, mut page_token) = (Vec::new(), String::new());
    while jobs.len() < args.limit as usize {
        let request =
            ListJobsRequest { page_size: args.limit - jobs.len() as u32, page_token, flow_id, ..Default::default() };
        let page = client.call(async |peer| peer.jobs().list_jobs(request.clone()).await).await?;
        jobs.extend(page.jobs);
        page_token = page.next_page_token;
        if page_token.is_empty() {
            break;
        }
    }
    display::jobs(&jobs, args.json);
    Ok(Exit::Succeeded)
}
