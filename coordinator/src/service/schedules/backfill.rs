//! Jobs for the past ticks of a range.

use std::time::Duration;

use phaseline_proto::instant;
use phaseline_proto::v1::{self, Role};
use tonic::Status;

use super::tick_run;
use crate::service::report::report;
use crate::service::{Call, Service};
use crate::store::schedules::tick_key;
use crate::time::Time;

const MOST_TICKS: usize = 1000;

impl Service {
    pub(super) async fn fill(&self, call: Call<v1::BackfillRequest>) -> Result<Vec<v1::Job>, Status> {
        let Call { caller, message, span, .. } = call;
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
        self.check_ticks(&caller, &flow, &stored.schedule, *first, &span).await?;

        let (store, mut jobs) = (&self.0.store, Vec::new());
        let earlier = self.stored(store.tick_jobs(flow.id, &ticks)).await?;
        for &tick in &ticks {
            let job = match earlier.get(&tick_key(flow.id, tick)) {
                Some(job) => self.stored(store.job(&job.id, None)).await?,
                None => None,
            };
            let job = match job {
                Some(job) => v1::Job { submitted_before: true, ..report(&job.record, &job.progress) },
                None => {
                    let run = tick_run(&caller, flow.id, &stored.schedule, tick);
                    let started = self.run_saved(&caller, &flow, run, &span).await;
                    started.map_err(|status| cut_short(status, jobs.len(), &calendar.local(tick)))?
                }
            };
            // Warnings may quote rows, which are for those who ask for the job itself.
            jobs.push(v1::Job { phases: Vec::new(), warnings: Vec::new(), ..job });
        }
        if let Some(tick) = jobs.iter().rfind(|job| !job.submitted_before).and_then(|job| job.scheduled_for) {
            self.stored(store.note_last_tick(flow.id, tick.into())).await?;
        }
        Ok(jobs)
    }
}

fn cut_short(status: Status, done: usize, tick: &str) -> Status {
    if done == 0 {
        return status;
    }
    let note = format!("the backfill stopped at {tick}, and the ticks before it have their jobs; repeat it to go on");
    Status::new(status.code(), format!("{note}: {}", status.message()))
}
