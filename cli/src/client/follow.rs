//! Follows a job to its end, through outages, and turns Ctrl-C into a cancel.

use std::time::Duration;

use phaseline_proto::link::{Peer, is_outage};
use phaseline_proto::v1::{CancelJobRequest, Job, WatchJobRequest};
use tokio::sync::watch;
use tonic::Status;

use super::Client;
use crate::display::Live;
use crate::problem::{Problem, Result};
use crate::signals::Signals;

/// The job goes on without its coordinators, so they are waited for.
pub const OUTAGE_PATIENCE: Duration = Duration::from_secs(600);
const FRAME: Duration = Duration::from_millis(100);
pub const RESUME_PAUSE: Duration = Duration::from_millis(100);

pub enum OnInterrupt {
    /// The process just ends.
    Leave,
    Cancel(Signals),
}

impl Client {
    /// Returns the job's last report. It has not ended only if the user insisted on leaving.
    pub async fn follow(&self, job: Job, quiet: bool, on_interrupt: &mut OnInterrupt) -> Result<Job> {
        let id = job.id.clone();
        let (reports, mut latest) = watch::channel(job);
        let (remarks, mut to_say) = tokio::sync::mpsc::unbounded_channel();
        let mut live = Live::new(quiet);
        let show = async {
            loop {
                live.show(&latest.borrow_and_update());
                tokio::select! {
                    _ = latest.changed(), if !live.is_animated() => {}
                    () = tokio::time::sleep(FRAME), if live.is_animated() => {}
                    Some(remark) = to_say.recv() => live.say(remark),
                }
            }
        };
        let interrupted = async {
            let OnInterrupt::Cancel(signals) = on_interrupt else { return std::future::pending().await };
            let steps = [
                (false, "cancelling; Ctrl-C again also stops the `finally` steps"),
                (true, "cancelling everything; Ctrl-C again leaves without waiting"),
            ];
            for (force, remark) in steps {
                signals.next().await;
                let _ = remarks.send(remark);
                let (link, request) = (self.link.clone(), CancelJobRequest { id: id.clone(), force });
                tokio::spawn(async move {
                    link.call(OUTAGE_PATIENCE, async |peer| peer.jobs().cancel_job(request.clone()).await).await
                });
            }
            signals.next().await;
        };
        let ended = tokio::select! {
            ended = self.watch(&reports) => ended,
            () = interrupted => Ok(()),
            () = show => unreachable!("showing never ends"),
        };
        live.clear();
        ended.map(|()| reports.borrow().clone()).map_err(|status| {
            let message = status.message();
            Problem::new(format!("lost sight of job {id}: {message}; `phaseline watch {id}` looks again"))
                .with_no_outcome()
        })
    }

    /// [`follow`](Self::follow), where Ctrl-C cancels the job.
    pub async fn attend(&self, job: Job, quiet: bool) -> Result<Job> {
        self.follow(job, quiet, &mut OnInterrupt::Cancel(Signals::interrupt()?)).await
    }

    async fn watch(&self, reports: &watch::Sender<Job>) -> Result<(), Status> {
        while !reports.borrow().state().has_ended() {
            let request = {
                let last = reports.borrow();
                WatchJobRequest { id: last.id.clone(), after_revision: last.revision }
            };
            let open = async |peer: Peer| peer.jobs().watch_job(request.clone()).await;
            let mut stream = self.link.call(OUTAGE_PATIENCE, open).await?;
            loop {
                match stream.message().await {
                    Ok(Some(job)) => drop(reports.send_replace(job)),
                    Ok(None) if reports.borrow().state().has_ended() => break,
                    Err(status) if !is_outage(&status) => return Err(status),
                    _ => break tokio::time::sleep(RESUME_PAUSE).await,
                }
            }
        }
        Ok(())
    }
}
