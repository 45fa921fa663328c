//! Turns the ticks of flows' schedules into jobs.
//!
//! Every coordinator looks for due schedules, and gives each a task of its own, so that none waits for another.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use phaseline_proto::link::within;
use phaseline_proto::outage::Outage;
use tokio::sync::Semaphore;
use tokio::time::MissedTickBehavior;
use tokio_util::task::AbortOnDropHandle;

use crate::Context;
use crate::service::Service;
use crate::store::schedules::StoredSchedule;

/// Each look finds the ticks that fall before the next, so that they are taken up on time.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const MOST_PER_LOOK: i64 = 10_000;
/// Enough to fill group commits, and few enough to leave the state database's connections to calls.
const TURNS_AT_ONCE: usize = 32;
const LONGEST_TURN: Duration = Duration::from_secs(120);

struct Scheduler {
    service: Service,
    turns: Semaphore,
    outage: Outage,
}

pub async fn run(context: Arc<Context>) {
    let (service, outage) = (Service(context.clone()), Outage::new("cannot take up schedules' ticks"));
    let scheduler = Arc::new(Scheduler { service, turns: Semaphore::new(TURNS_AT_ONCE), outage });
    let (unread, undecodable) = (Outage::new("cannot read schedules"), Outage::new("cannot decode a schedule"));
    let (mut tasks, mut tended) = (FuturesUnordered::new(), HashSet::new());
    let mut looks = tokio::time::interval(LOOK_EVERY);
    looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            Some(flow_id) = tasks.next() => drop(tended.remove(&flow_id)),
            _ = looks.tick() => {
                let due = context.store.due_schedules(context.clock.now() + LOOK_EVERY, MOST_PER_LOOK);
                let due = unread.watch(context.store.unless_silent(due).await).unwrap_or_default();
                undecodable.watch(due.iter().find_map(|read| read.as_ref().err()).map_or(Ok(()), Err));
                for schedule in due.into_iter().flatten().filter(|schedule| tended.insert(schedule.flow_id)) {
                    let flow_id = schedule.flow_id;
                    let task = AbortOnDropHandle::new(tokio::spawn(scheduler.clone().tend(schedule)));
                    tasks.push(async move { task.await.map_or(flow_id, |()| flow_id) });
                }
            }
        }
    }
}

impl Scheduler {
    /// Takes turns while the schedule has a tick before the next look, and no one else has changed it.
    async fn tend(self: Arc<Self>, mut schedule: StoredSchedule) {
        let context = &self.service.0;
        while schedule.mark.next_tick.is_some() && schedule.mark.wake_at <= context.clock.now() + LOOK_EVERY {
            while context.clock.now() < schedule.mark.wake_at {
                tokio::time::sleep(schedule.mark.wake_at.since(context.clock.now())).await;
            }
            let _turn = self.turns.acquire().await;
            if context.closing.is_cancelled() {
                return;
            }
            let turn = within(LONGEST_TURN, self.service.take_turn(&mut schedule)).await;
            if self.outage.watch(turn.map_err(|status| status.message().to_owned())) != Some(true) {
                return;
            }
        }
    }
}
