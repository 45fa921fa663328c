//! `phaseline status` and `watch`.

use super::conclude_without_files;
use crate::args::Report;
use crate::client::{Client, Found, OnInterrupt};
use crate::display;
use crate::problem::{Exit, Problem, Result};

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
    Ok(conclude_without_files(&job, args.json))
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
