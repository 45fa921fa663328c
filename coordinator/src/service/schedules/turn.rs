//! One tick, from due to dealt with.
//!
//! A coordinator decides the tick by compare-and-set, stores its job under the tick's idempotency key, and only then
//! moves the mark on. Anyone who finds a decided tick may finish it, so a crash or a race still gives one job.

use std::time::Duration;

use phaseline_proto::trace;
use phaseline_proto::v1::{self, Overlap, Role};
use tonic::{Code, Status};

use super::calendar::Calendar;
use super::decision::{self, MOST_CAUGHT_UP, Reason, Skip};
use super::tick_run;
use crate::access::Caller;
use crate::audit::Action;
use crate::service::Service;
use crate::store::AuditEntry;
use crate::store::schedules::{Mark, StoredSchedule};
use crate::time::Time;

/// How long others leave a decided tick to its coordinator. It only saves work.
const HEAD_START: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// How long no tick is decided, for a change to commit in. If the change fails, the ticks are only late.
const HOLD: Duration = Duration::from_secs(4);

impl Service {
    /// Deals with the earliest tick, which is due. False if someone else has changed the schedule since it was read.
    pub async fn take_turn(&self, read: &mut StoredSchedule) -> Result<bool, Status> {
        let (Some(tick), now) = (read.mark.next_tick, self.0.clock.now()) else { return Ok(false) };
        let calendar = read.calendar()?;
        if !read.mark.decided {
            let missed = v1::Missed::try_from(read.schedule.terms.missed).unwrap_or_default();
            if let Some(skip) = decision::skip(&calendar, missed, self.is_blocked(read).await?, tick, now) {
                let problem = skipped(&calendar, tick, &skip);
                let entry = self.audit(&ticker(read), Action::ScheduleSkip, &read.flow, problem.clone());
                return self.move_mark(read, moved_on(&read.mark, skip.resume_at, problem), Some(entry)).await;
            }
        }
        let decided = Mark { decided: true, wake_at: now + HEAD_START, ..read.mark.clone() };
        if !self.move_mark(read, decided, None).await? {
            return Ok(false);
        }
        let (mark, entry) = self.fire(read, &calendar, tick).await?;
        self.move_mark(read, mark, entry).await
    }

    /// Call before the change that deletes a flow, or pauses or replaces its schedule, so that no tick follows it.
    pub(in crate::service) async fn quiet_schedule(&self, flow_id: i64) -> Result<(), Status> {
        let held = self.stored(self.0.store.hold_schedule(flow_id, self.0.clock.now() + HOLD)).await?;
        let Some(mut read) = held else { return Ok(()) };
        let Some(tick) = read.mark.next_tick.filter(|_| read.mark.decided) else { return Ok(()) };
        // Another coordinator may be about to store this job. Once it is there, that one's changes nothing.
        let (mark, entry) = self.fire(&read, &read.calendar()?, tick).await?;
        let mark = Mark { wake_at: mark.wake_at.max(self.0.clock.now() + HOLD), ..mark };
        self.move_mark(&mut read, mark, entry).await.map(drop)
    }

    async fn move_mark(
        &self,
        read: &mut StoredSchedule,
        mark: Mark,
        entry: Option<AuditEntry>,
    ) -> Result<bool, Status> {
        let told = entry.as_ref().map(|entry| (entry.action, entry.detail.clone()));
        let has_moved = self.stored(self.0.store.move_mark(read, mark, entry)).await?;
        match told.filter(|_| has_moved) {
            Some((Action::ScheduleRefuse, detail)) => {
                self.0.metrics.ticks_refused.inc();
                tracing::warn!(project = read.project, flow = read.flow, "{detail}");
            }
            Some(_) => _ = self.0.metrics.tick_skips.inc(),
            None => {}
        }
        Ok(has_moved)
    }

    async fn is_blocked(&self, read: &StoredSchedule) -> Result<bool, Status> {
        if read.schedule.terms.overlap != i32::from(Overlap::Skip) {
            return Ok(false);
        }
        let mut open = self.stored(self.0.store.latest_tick_jobs(std::slice::from_ref(read))).await?;
        open.retain(|job| job.status.ended.is_none());
        // Ticks queue behind a backfill, however long it takes.
        Ok(!open.is_empty() && open.iter().all(|job| Some(&job.id) != read.last_filled.as_ref()))
    }

    /// Stores the job of a decided tick. Returns the mark that follows, and the record of a refusal.
    async fn fire(
        &self,
        read: &StoredSchedule,
        calendar: &Calendar,
        tick: Time,
    ) -> Result<(Mark, Option<AuditEntry>), Status> {
        let (caller, next, when) = (ticker(read), calendar.next(tick), calendar.local(tick));
        let start = async {
            let flow = self.flow_by_id(read.flow_id).await?.ok_or_else(|| Status::not_found("the flow was deleted"))?;
            let span = tracing::info_span!(parent: None, "tick", phaseline.flow.name = read.flow);
            let run = tick_run(&caller.person, flow.id, &read.schedule, tick)?;
            self.run_saved(&caller, &flow, run, &span).await.inspect_err(|_| trace::fail(&span, "refused"))
        };
        let refusal = match start.await {
            Ok(_) => None,
            // The job may be there from before a crash, and before whatever refuses it now.
            Err(status) => {
                self.stored(self.0.store.tick_jobs(read.flow_id, &[tick])).await?.is_empty().then_some(status)
            }
        };
        let Some(status) = refusal else {
            return Ok((Mark { last_tick: Some(tick), ..moved_on(&read.mark, next, String::new()) }, None));
        };
        let (project, flow, why) = (&read.project, &read.flow, status.message().replace('\0', "\u{fffd}"));
        if !is_lasting(&status) {
            let problem = format!("the tick of {when} is waiting, and will be tried again: {why}");
            if problem != read.mark.problem {
                tracing::warn!(project, flow, "{problem}");
            }
            return Ok((Mark { wake_at: self.0.clock.now() + RETRY_PAUSE, problem, ..read.mark.clone() }, None));
        }
        let problem = format!("the tick of {when} was refused: {why}");
        let detail = match status.code() {
            // A fault in the job file may quote SQL or a parameter's value.
            Code::InvalidArgument => format!("the tick of {when} was refused: its job does not compile"),
            _ => problem.clone(),
        };
        Ok((moved_on(&read.mark, next, problem), Some(self.audit(&caller, Action::ScheduleRefuse, flow, detail))))
    }
}

/// Trying again soon would give the same answer.
pub(super) fn is_lasting(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::PermissionDenied | Code::FailedPrecondition | Code::NotFound)
}

fn moved_on(mark: &Mark, next_tick: Option<Time>, problem: String) -> Mark {
    Mark { next_tick, decided: false, wake_at: next_tick.unwrap_or_default(), last_tick: mark.last_tick, problem }
}

/// A tick acts for whoever set the schedule.
fn ticker(read: &StoredSchedule) -> Caller {
    let person = read.schedule.terms.author.clone();
    Caller { project: read.project.clone(), person, token: "(schedule)".into(), role: Role::Runner }
}

fn skipped(calendar: &Calendar, first: Time, skip: &Skip) -> String {
    let last = skip.resume_at.and_then(|next| calendar.back_from(next).nth(1)).filter(|last| *last > first);
    let ticks = match last {
        Some(last) => format!("the ticks from {} to {} were", calendar.local(first), calendar.local(last)),
        None => format!("the tick of {} was", calendar.local(first)),
    };
    match skip.reason {
        Reason::Overlap => format!("{ticks} skipped: an earlier tick's job had not ended"),
        Reason::Missed => format!("{ticks} skipped: missed, as no coordinator could make a job in time"),
        Reason::TooMany => format!("{ticks} skipped: only the latest {MOST_CAUGHT_UP} missed ticks are made up for"),
    }
}
