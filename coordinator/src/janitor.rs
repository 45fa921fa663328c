//! Retention: removes the datasets of jobs that succeeded, everything of jobs that ended long ago, and old audit entries.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use phaseline_proto::outage::Outage;
use phaseline_spec::plan::Phase;

use crate::Context;
use crate::paths::{first_id_at, time_of};
use crate::record::Record;

/// How long after its upload a file can be named in a submit.
pub const UPLOAD_LIFE: Duration = Duration::from_secs(24 * 3600);
/// Also of tokens that have ended.
const AUDIT_RETENTION: Duration = Duration::from_secs(400 * 24 * 3600);
const HOUR: Duration = Duration::from_secs(3600);

pub async fn run(context: Arc<Context>) {
    let outage = Outage::new("cannot delete old jobs");
    let pause = (context.settings.retention / 10).clamp(Duration::from_secs(1), HOUR);
    loop {
        outage.watch(context.chores.track_future(context.store.unless_silent(tidy(&context))).await);
        tokio::time::sleep(pause).await;
    }
}

async fn tidy(context: &Context) -> anyhow::Result<()> {
    let (store, now) = (&context.store, context.clock.now());
    let cutoff = now - context.settings.retention;
    let cutoff_id = first_id_at(cutoff);
    while store.delete_old_jobs(cutoff, &cutoff_id).await? {}
    store.delete_leftovers(cutoff, now - HOUR).await?;
    let oldest_job =
        store.oldest_job().await?.filter(|oldest| *oldest < cutoff_id).unwrap_or_else(|| cutoff_id.clone());
    context.oldest_job.send_replace(oldest_job.clone());

    let audit_cutoff = now - AUDIT_RETENTION;
    store.delete_old_tokens(audit_cutoff).await?;
    // Nobody reads the log of `phaseline run`, so it goes with the jobs.
    let oldest_entry =
        if context.settings.role.local().is_some() { cutoff_id.clone() } else { first_id_at(audit_cutoff) };
    for project in store.project_names().await? {
        while store.delete_old_audit(&project, &oldest_entry).await? {}
        tidy_files(context, &project, &cutoff_id, &oldest_job).await?;
    }
    Ok(())
}

/// Going by the store's own listing also finds what a crash or a paused worker left behind.
async fn tidy_files(context: &Context, project: &str, cutoff_id: &str, oldest_job: &str) -> anyhow::Result<()> {
    let (store, data) = (&context.store, &context.settings.data);
    let jobs = context.paths.jobs(project);
    let folders = data.list_with_delimiter(Some(&jobs)).await?.common_prefixes;
    let old: Vec<String> =
        folders.iter().filter_map(Path::filename).filter(|id| **id < *cutoff_id).map(Into::into).collect();
    for ids in old.chunks(1000) {
        let kept = store.existing_jobs(ids).await?;
        for id in ids.iter().filter(|id| !kept.contains(*id)) {
            context.remove_folder(jobs.clone().join(id.as_str())).await?;
        }
    }

    // No job that is still kept can name an upload this much older than itself.
    let oldest_upload = first_id_at(time_of(oldest_job).unwrap_or_default() - UPLOAD_LIFE - HOUR);
    let mut uploads = data.list(Some(&context.paths.uploads(project)));
    while let Some(upload) = uploads.try_next().await? {
        if upload.location.filename().is_some_and(|id| *id < *oldest_upload) {
            ignore_missing(data.delete(&upload.location).await)?;
        }
    }
    Ok(())
}

impl Context {
    /// In the background. What a crash leaves of them goes with the job.
    pub fn drop_datasets(self: &Arc<Self>, record: &Record) {
        if !record.job.plan.steps.iter().any(|step| matches!(step.phase, Phase::Ingest | Phase::Transform)) {
            return;
        }
        for run in 0..=record.job.status.reruns {
            let (context, folder) = (self.clone(), self.paths.datasets(record, run));
            self.chores.spawn(async move {
                if let Err(error) = context.remove_folder(folder).await {
                    tracing::warn!("cannot remove a job's datasets yet: {error}");
                }
            });
        }
    }

    async fn remove_folder(&self, folder: Path) -> object_store::Result<()> {
        let data = &self.settings.data;
        let mut deleted = data.delete_stream(data.list(Some(&folder)).map_ok(|object| object.location).boxed());
        while let Some(outcome) = deleted.next().await {
            ignore_missing(outcome.map(drop))?;
        }
        Ok(())
    }
}

/// Another coordinator may have been first.
fn ignore_missing(outcome: object_store::Result<()>) -> object_store::Result<()> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(()),
        outcome => outcome,
    }
}
