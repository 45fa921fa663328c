//! `ScheduleService`.

mod backfill;
mod calendar;
mod decision;
mod fit;
mod turn;

use std::collections::HashMap;

use phaseline_proto::v1::schedule_service_server::ScheduleService;
use phaseline_proto::v1::{self, Role};
use tonic::{Request, Response, Status};

use self::calendar::Calendar;
use super::flows::check::check_parameter_bytes;
use super::flows::{FlowRun, SavedFlow, Tick, jobs};
use super::permits::check_grant;
use super::{Call, Reply, Service};
use crate::access::{Caller, Person};
use crate::audit::Action;
use crate::store::schedules::{Mark, NewSchedule, Schedule, StoredSchedule, Terms, tick_key};
use crate::time::Time;

const RUNS_SHOWN: usize = 5;

impl StoredSchedule {
    fn calendar(&self) -> Result<Calendar, Status> {
        Calendar::new(&self.schedule.cron, &self.schedule.timezone)
    }
}

/// `by` starts the job, and whoever set the schedule answers for its parameters.
fn tick_run(by: &Person, flow_id: i64, schedule: &Schedule, at: Time) -> Result<FlowRun, Status> {
    let terms = &schedule.terms;
    Ok(FlowRun {
        by: by.clone(),
        params: terms.params.clone(),
        tick: Some(Tick { at, zone: calendar::zone(&schedule.timezone)?, call: None }),
        key: tick_key(flow_id, at),
        purpose: v1::Purpose::Run,
        one_at_a_time: terms.overlap != i32::from(v1::Overlap::Allow),
        other_authors: (terms.author != *by).then(|| terms.author.clone()).into_iter().collect(),
    })
}

impl Service {
    pub(super) async fn schedule_of(&self, flow_id: i64) -> Result<Option<v1::Schedule>, Status> {
        Ok(self.schedules_of(&[flow_id]).await?.remove(&flow_id))
    }

    /// By flow id.
    pub(super) async fn schedules_of(&self, flow_ids: &[i64]) -> Result<HashMap<i64, v1::Schedule>, Status> {
        let (all, now) = (self.stored(self.0.store.schedules(flow_ids)).await?, self.0.clock.now());
        if all.is_empty() {
            return Ok(HashMap::new());
        }
        let mut latest = jobs::by_flow(self.stored(self.0.store.latest_tick_jobs(&all)).await?);
        Ok(all.into_iter().map(|it| (it.flow_id, described(latest.remove(&it.flow_id), it, now))).collect())
    }

    /// Checks all that does not depend on the flow, for `Change::put_schedule`. An empty time zone is UTC.
    fn new_schedule(&self, caller: &Caller, asked: v1::Schedule) -> Result<NewSchedule, Status> {
        let v1::Schedule { cron, timezone, params, overlap, missed, paused, .. } = asked;
        if v1::Overlap::try_from(overlap).is_err() || v1::Missed::try_from(missed).is_err() {
            return Err(Status::invalid_argument("this release does not know the schedule's `overlap` or `missed`"));
        }
        check_parameter_bytes("a schedule's parameters", &params)?;
        let cron = cron.split_whitespace().collect::<Vec<_>>().join(" ");
        let calendar = Calendar::new(&cron, Some(timezone.trim()).filter(|zone| !zone.is_empty()).unwrap_or("UTC"))?;
        let first_tick = self.first_tick(&calendar)?;
        let terms = Terms { params, overlap, missed, author: caller.person.clone() };
        let schedule = Schedule { cron, timezone: calendar.zone_name().into(), terms };
        Ok(NewSchedule { schedule, first_tick: (!paused).then_some(first_tick) })
    }

    fn first_tick(&self, calendar: &Calendar) -> Result<Time, Status> {
        // Finding that there is none takes a search of many years.
        tokio::task::block_in_place(|| calendar.next(self.0.clock.now())).ok_or_else(|| {
            Status::invalid_argument("the cron pattern never fires; check that its months have such a day and time")
        })
    }

    async fn find_schedule(&self, flow_id: i64) -> Result<Option<StoredSchedule>, Status> {
        Ok(self.stored(self.0.store.schedules(&[flow_id])).await?.pop())
    }

    async fn stored_schedule(&self, flow: &SavedFlow) -> Result<StoredSchedule, Status> {
        self.find_schedule(flow.id).await?.ok_or_else(|| no_schedule(flow))
    }

    async fn schedule_reply(&self, flow: &SavedFlow) -> Reply<v1::Schedule> {
        self.schedule_of(flow.id).await?.map(Response::new).ok_or_else(|| no_schedule(flow))
    }

    /// Whether `caller` may set ticks going, and the job of this one would be accepted.
    async fn check_ticks(
        &self,
        caller: &Caller,
        flow: &SavedFlow,
        schedule: &Schedule,
        tick: Time,
    ) -> Result<(), Status> {
        self.check_saved(flow, &self.all_blobs(flow).await?, tick_run(&caller.person, flow.id, schedule, tick)?)
            .await?;
        // A tick asks only a script's author for its grant, since scripts may be attached later.
        let project = self.project(&flow.project).await?;
        let mut scripts = flow.content.scripts.iter().filter(|script| script.work.runs_on.includes(true));
        scripts.try_for_each(|script| check_grant(&project, &script.work.connection, &caller.person))
    }

    pub(super) async fn put_schedule(
        &self,
        caller: &Caller,
        flow: &SavedFlow,
        new: &NewSchedule,
    ) -> Result<(), Status> {
        self.quiet_schedule(flow.id).await?;
        self.stored(async {
            let mut change = self.0.store.change().await?;
            if change.hold_flow(flow.id).await? {
                change.put_schedule(flow.id, new).await?;
                let detail = format!("{} ({})", new.schedule.cron, new.schedule.timezone);
                change.commit(&self.audit(caller, Action::ScheduleSet, &flow.name, detail)).await?;
            }
            Ok(())
        })
        .await
    }

    async fn resume(&self, caller: &Caller, flow: &SavedFlow) -> Result<(), Status> {
        loop {
            let mut read = self.stored_schedule(flow).await?;
            if read.mark.next_tick.is_some() {
                return Ok(());
            }
            let first_tick = self.first_tick(&read.calendar()?)?;
            self.check_ticks(caller, flow, &read.schedule, first_tick).await?;
            let mark = Mark {
                next_tick: Some(first_tick),
                wake_at: first_tick,
                last_tick: read.mark.last_tick,
                ..Mark::default()
            };
            let entry = self.audit(caller, Action::ScheduleResume, &flow.name, String::new());
            if self.stored(self.0.store.move_mark(&mut read, mark, Some(entry))).await? {
                return Ok(());
            }
        }
    }
}

fn no_schedule(flow: &SavedFlow) -> Status {
    Status::not_found(format!("the flow `{}` has no schedule; `phaseline schedule set` gives it one", flow.name))
}

fn described(
    latest_job: Option<v1::Job>,
    StoredSchedule { schedule, mark, .. }: StoredSchedule,
    now: Time,
) -> v1::Schedule {
    let Schedule { cron, timezone, terms } = schedule;
    let paused = mark.next_tick.is_none();
    let calendar = Calendar::new(&cron, &timezone).ok().filter(|_| !paused);
    v1::Schedule {
        next_runs: calendar.iter().flat_map(|it| it.after(now)).take(RUNS_SHOWN).map(Into::into).collect(),
        updater: Some((&terms.author).into()),
        params: terms.params,
        overlap: terms.overlap,
        missed: terms.missed,
        problem: mark.problem,
        latest_job,
        cron,
        timezone,
        paused,
    }
}

#[tonic::async_trait]
impl ScheduleService for Service {
    async fn set_schedule(&self, request: Request<v1::SetScheduleRequest>) -> Reply<v1::Schedule> {
        let Call { caller, message, .. } = Call::new(request)?;
        let flow = self.find_flow(&caller, message.flow, Role::Editor).await?;
        let mut asked = message.schedule.unwrap_or_default();
        if asked.timezone.trim().is_empty() {
            asked.timezone = flow.timezone().into();
        }
        let new = self.new_schedule(&caller, asked)?;
        let tick = new.first_tick.unwrap_or_else(|| self.0.clock.now());
        self.check_ticks(&caller, &flow, &new.schedule, tick).await?;
        self.put_schedule(&caller, &flow, &new).await?;
        self.schedule_reply(&flow).await
    }

    async fn remove_schedule(&self, request: Request<v1::RemoveScheduleRequest>) -> Reply<()> {
        let Call { caller, message, .. } = Call::new(request)?;
        let flow = self.find_flow(&caller, message.flow, Role::Editor).await?;
        self.quiet_schedule(flow.id).await?;
        let remove = async {
            let mut change = self.0.store.change().await?;
            if change.remove_schedule(flow.id).await? {
                change.commit(&self.audit(&caller, Action::ScheduleRemove, &flow.name, String::new())).await?;
            }
            Ok(())
        };
        self.stored(remove).await.map(Response::new)
    }

    async fn pause_schedule(&self, request: Request<v1::PauseScheduleRequest>) -> Reply<v1::Schedule> {
        let Call { caller, message, .. } = Call::new(request)?;
        let flow = self.find_flow(&caller, message.flow, Role::Runner).await?;
        if !message.paused {
            self.resume(&caller, &flow).await?;
            return self.schedule_reply(&flow).await;
        }
        self.quiet_schedule(flow.id).await?;
        let pause = async {
            let mut change = self.0.store.change().await?;
            if change.pause_schedule(flow.id).await? {
                change.commit(&self.audit(&caller, Action::SchedulePause, &flow.name, String::new())).await?;
            }
            Ok(())
        };
        self.stored(pause).await?;
        self.schedule_reply(&flow).await
    }

    async fn backfill(&self, request: Request<v1::BackfillRequest>) -> Reply<v1::BackfillResponse> {
        Ok(Response::new(v1::BackfillResponse { jobs: self.fill(Call::new(request)?).await? }))
    }
}
