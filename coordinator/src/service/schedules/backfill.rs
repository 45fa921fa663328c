//! Jobs for the past ticks of a range.

use std::collections::HashMap;
use std::time::Duration;

use phaseline_proto::instant;
use phaseline_proto::v1::{self, Role, State};
use phaseline_spec::plan::{Access, Action};
use tonic::{Code, Status};
use tracing::Span;

use super::tick_run;
use crate::access::Caller;
use crate::record::Record;
use crate::service::flows::{FlowRun, SavedFlow};
use crate::service::names::check_key;
use crate::service::report::report;
use crate::service::{Call, Service};
use crate::store::Loaded;
use crate::store::schedules::{TickJob, redo_key};
use crate::time::Time;

const MOST_TICKS: usize = 1000;
const MOST_STEPS_NAMED: usize = 5;

impl Service {
    pub(super) async fn fill(&self, call: Call<v1::BackfillRequest>) -> Result<Vec<v1::Job>, Status> {
        let Call { caller, message, span } = call;
        check_key(&message.idempotency_key)?;
        let flow = self.find_flow(&caller, message.flow, Role::Runner).await?;
        let stored = self.stored_schedule(&flow).await?;
        let end = |stamp| {
            let unusable = || Status::invalid_argument("a backfill needs `from` and `to`, as times from 1970 on");
            instant(stamp).and(stamp).map(Time::from).filter(|time| time.0 >= 0).ok_or_else(unusable)
        };
        let (from, to, calendar) = (end(message.from)?, end(message.to)?, stored.calendar()?);
        if from > to {
            return Err(Status::invalid_argument("the backfill's `from` is after its `to`; swap them"));
        }
        let last = to.min(self.0.clock.now());
        let in_range = calendar.after(from - Duration::from_micros(1)).take_while(|tick| *tick <= last);
        let ticks: Vec<_> = in_range.take(MOST_TICKS + 1).collect();
        if let Some(beyond) = ticks.get(MOST_TICKS) {
            return Err(Status::resource_exhausted(format!(
                "a backfill covers {MOST_TICKS} ticks at most; end it before {}, and start another there",
                calendar.local(*beyond)
            )));
        }
        let Some(first) = ticks.first() else { return Ok(Vec::new()) };
        self.check_ticks(&caller, &flow, &stored.schedule, *first).await?;

        let call = Some(message.idempotency_key).filter(|key| message.redo_failed && !key.is_empty());
        let (mut earlier, mut needs) = (self.stored(self.0.store.tick_jobs(flow.id, &ticks)).await?, Vec::new());
        for tick in &ticks {
            let jobs = earlier.remove(tick).unwrap_or_default();
            let need = self.need(&jobs, message.redo_failed, &call).await?;
            if let (Need::Redo { committed: Some(committed), .. }, false) = (&need, message.force) {
                return Err(Status::failed_precondition(format!(
                    "for the tick of {}, {committed}, and a new job runs every step again; check the database, then \
                     add --force. No job was made",
                    calendar.local(*tick)
                )));
            }
            needs.push(need);
        }

        let mut jobs = Vec::new();
        for (&tick, need) in ticks.iter().zip(needs) {
            let mut run = tick_run(&caller.person, flow.id, &stored.schedule, tick)?;
            run.tick.iter_mut().for_each(|tick| tick.call.clone_from(&call));
            let warning = match need {
                Need::Nothing(job) => {
                    jobs.push(*job);
                    continue;
                }
                Need::First => None,
                Need::Redo { number, committed } => {
                    run.key = redo_key(flow.id, tick, number);
                    committed.map(|committed| format!("{committed}, and the new job runs every step again"))
                }
            };
            let job = self.start_tick(&caller, &flow, run, &span).await;
            let job = job.map_err(|status| cut_short(status, jobs.len(), &calendar.local(tick)))?;
            jobs.push(v1::Job { warnings: warning.into_iter().collect(), ..job });
        }
        Ok(jobs)
    }

    /// `call` is the backfill's key. A job that it made itself is not redone.
    async fn need(&self, jobs: &[TickJob], redo_failed: bool, call: &Option<String>) -> Result<Need, Status> {
        let (mut latest, mut committed) = (None, None);
        for job in jobs {
            let Some(Loaded { record, .. }) = self.stored(self.0.store.job(&job.id, None)).await? else { continue };
            let is_own = call.is_some() && record.submission.fingerprint == *call;
            // An earlier job counts too, as a rerun may have taken it on.
            if is_own || !matches!(record.job.status.state(), State::Failed | State::Cancelled) {
                return Ok(Need::Nothing(Box::new(had(&record))));
            }
            committed = what_committed(&record).or(committed);
            latest = Some((job.redo, record));
        }
        Ok(match latest {
            None => Need::First,
            Some((redo, _)) if redo_failed => Need::Redo { number: redo + 1, committed },
            Some((_, record)) => Need::Nothing(Box::new(had(&record))),
        })
    }

    async fn start_tick(
        &self,
        caller: &Caller,
        flow: &SavedFlow,
        run: FlowRun,
        span: &Span,
    ) -> Result<v1::Job, Status> {
        let (store, key) = (&self.0.store, run.key.clone());
        let job = match self.run_saved(caller, flow, run, span).await {
            // The schedule, or another backfill, came first.
            Err(taken) if taken.code() == Code::AlreadyExists => {
                let id = self.stored(store.flow_job_by_key(flow, &key)).await?.unwrap_or_default();
                had(&self.stored(store.job(&id, None)).await?.ok_or(taken)?.record)
            }
            started => bare(started?),
        };
        if !job.submitted_before {
            self.stored(store.note_filled(flow.id, &job.id)).await?;
        }
        Ok(job)
    }
}

/// What a backfill does for a tick.
enum Need {
    Nothing(Box<v1::Job>),
    First,
    Redo { number: i64, committed: Option<String> },
}

/// Messages may quote rows, which are for those who ask for the job itself.
fn bare(job: v1::Job) -> v1::Job {
    v1::Job { phases: Vec::new(), warnings: Vec::new(), cause: String::new(), ..job }
}

fn had(record: &Record) -> v1::Job {
    v1::Job { submitted_before: true, ..bare(report(record, &HashMap::new())) }
}

/// Names the steps that have left something in a database or a storage, or may have.
fn what_committed(Record { id, job, .. }: &Record) -> Option<String> {
    let steps = job.plan.steps.iter().zip(&job.steps).filter(|(planned, status)| {
        let writes = match &planned.action {
            action @ Action::WriteFile(_) => action.storage().is_some(),
            action => action.access().is_some_and(|access| access != Access::Read),
        };
        // A rerun forgets the success of a step that it repeats.
        let succeeded = status.success.is_some() || (status.generation > 0 && status.attempts > 0);
        (writes && succeeded) || status.partly_committed || status.is_in_doubt()
    });
    let names: Vec<_> = steps.map(|(planned, _)| planned.name.as_str()).collect();
    let (shown, rest) = names.split_at(names.len().min(MOST_STEPS_NAMED));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    (!names.is_empty()).then(|| format!("job {id} committed, or may have, in {}{more}", shown.join(", ")))
}

fn cut_short(status: Status, done: usize, tick: &str) -> Status {
    if done == 0 {
        return status;
    }
    let note = format!("the backfill stopped at {tick}, and the ticks before it have their jobs; repeat it to go on");
    Status::new(status.code(), format!("{note}: {}", status.message()))
}
