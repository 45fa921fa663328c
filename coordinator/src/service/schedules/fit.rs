//! Whether a schedule can run a version of its flow that is about to be saved.

use phaseline_proto::v1;
use tonic::Status;

use super::tick_run;
use super::turn::is_lasting;
use crate::access::Caller;
use crate::service::Service;
use crate::service::flows::SavedFlow;
use crate::store::flows::Blobs;
use crate::store::schedules::{NewSchedule, Schedule};
use crate::time::Time;

impl Service {
    /// Refuses a version that would stop a running schedule. A paused one is checked when it is resumed.
    pub(in crate::service) async fn check_schedule_goes_on(
        &self,
        next: &SavedFlow,
        blobs: &Blobs,
    ) -> Result<(), Status> {
        let Some(stored) = self.find_schedule(next.id).await? else { return Ok(()) };
        let Some(tick) = stored.mark.next_tick else { return Ok(()) };
        let Some(refusal) = self.tick_refusal(next, blobs, &stored.schedule, tick).await? else { return Ok(()) };
        let Some(saved) = self.flow_by_id(next.id).await? else { return Ok(()) };
        // Mending a flow whose ticks are refused already may take several changes.
        if self.tick_refusal(&saved, &self.all_blobs(&saved).await?, &stored.schedule, tick).await?.is_some() {
            return Ok(());
        }
        Err(Status::failed_precondition(format!(
            "the flow's schedule could not run this version: {}; run `phaseline schedule pause {1}`, make this change \
             again, then give it a schedule that fits with `phaseline schedule set {1}`",
            refusal.message(),
            next.name
        )))
    }

    /// What an export's schedule becomes: it runs if it replaces one that does. `None` if the flow has it already.
    pub(in crate::service) async fn imported_schedule(
        &self,
        caller: &Caller,
        next: &SavedFlow,
        blobs: &Blobs,
        asked: v1::Schedule,
    ) -> Result<Option<NewSchedule>, Status> {
        let stored = self.find_schedule(next.id).await?;
        let paused = stored.as_ref().is_none_or(|stored| stored.mark.next_tick.is_none());
        let new = self.new_schedule(caller, v1::Schedule { paused, ..asked })?;
        let tick = new.first_tick.unwrap_or_else(|| self.0.clock.now());
        // The same schedule keeps its author, unless it can only run with a new one.
        if let Some(stored) = stored.filter(|stored| is_same(&stored.schedule, &new.schedule))
            && self.tick_refusal(next, blobs, &stored.schedule, tick).await?.is_none()
        {
            return Ok(None);
        }
        let Some(refusal) = self.tick_refusal(next, blobs, &new.schedule, tick).await? else { return Ok(Some(new)) };
        let why = refusal.message();
        let message = format!("the export's schedule could not run its flow: {why}; mend or remove its `schedule`");
        Err(Status::new(refusal.code(), message))
    }

    async fn tick_refusal(
        &self,
        flow: &SavedFlow,
        blobs: &Blobs,
        schedule: &Schedule,
        tick: Time,
    ) -> Result<Option<Status>, Status> {
        // New scripts have no id yet, and their steps need names of their own.
        let mut flow = flow.clone();
        let highest = flow.content.scripts.iter().map(|script| script.id).max().unwrap_or(0);
        let new = flow.content.scripts.iter_mut().filter(|script| script.id == 0);
        new.zip(highest + 1..).for_each(|(script, id)| script.id = id);
        match self.check_saved(&flow, blobs, tick_run(&schedule.terms.author, flow.id, schedule, tick)?).await {
            Err(status) if !is_lasting(&status) => Err(status),
            checked => Ok(checked.err()),
        }
    }
}

fn is_same(a: &Schedule, b: &Schedule) -> bool {
    (&a.cron, &a.timezone, &a.terms.params, a.terms.overlap, a.terms.missed)
        == (&b.cron, &b.timezone, &b.terms.params, b.terms.overlap, b.terms.missed)
}
