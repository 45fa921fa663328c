//! A flow's jobs: the latest, and those that still wait when it is deleted.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use phaseline_proto::v1;
use tonic::Status;

use super::SavedFlow;
use crate::access::Caller;
use crate::audit::Action;
use crate::machine::Event;
use crate::service::Service;
use crate::service::report::listed;
use crate::store::Summary;

const CANCELS_AT_ONCE: usize = 100;

/// The last of each flow's. A failure's cause may quote rows, so it is for those who ask for the job itself.
pub fn by_flow(jobs: Vec<Summary>) -> HashMap<i64, v1::Job> {
    let described =
        |job: &Summary| Some((job.origin.flow.as_ref()?.id, v1::Job { cause: String::new(), ..listed(job) }));
    jobs.iter().filter_map(described).collect()
}

impl Service {
    /// Newest first, so that no cancel gives a turn to a job that is about to be cancelled.
    pub(super) async fn cancel_waiting(&self, caller: &Caller, flow: &SavedFlow) -> Result<(), Status> {
        let mut open = self.stored(self.0.store.open_jobs(flow.id)).await?;
        open.retain(|job| job.status.started_at.is_none());
        let cancel = |job: Summary| async move {
            let audit = Some(self.audit(caller, Action::JobCancel, &job.id, job.name.clone()));
            let cancel =
                |force, audit| self.apply(&caller.project, job.id.clone(), Event::Cancel { force }, Vec::new(), audit);
            let status = cancel(false, audit).await?.job.status.clone();
            // Its `finally` has nothing to tidy, unless the job started at the last moment.
            if status.ended.is_none() && status.started_at.is_none() {
                cancel(true, None).await?;
            }
            Ok::<_, Status>(())
        };
        let cancels: Vec<_> = open.into_iter().rev().map(cancel).collect();
        stream::iter(cancels).buffered(CANCELS_AT_ONCE).try_collect().await
    }
}
