//! Takes a message from the queue whenever a slot is free.

use std::sync::Arc;
use std::time::Duration;

use phaseline_proto::outage::Outage;
use phaseline_queue::{Error, Subscription};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::{Worker, task};

/// A worker that stays full this long hands back the messages that it holds, so that others can take them.
const LONGEST_HOLD: Duration = Duration::from_millis(100);
/// The hold starts once the last claim is answered, or this late. Before that, its own message would go back too.
const SLOWEST_CLAIM: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

pub async fn run(worker: &Arc<Worker>) {
    let settings = &worker.settings;
    let slots = Arc::new(Semaphore::new(settings.slots.into()));
    let outage = Outage::new("cannot receive tasks");
    loop {
        let slot = free_slot(&slots).await;
        let subscription = outage.watch(settings.queue.subscribe(&settings.pool, settings.slots).await);
        worker.roster.set_broker_answers(subscription.is_some());
        let lasted = match subscription {
            Some(subscription) => outage.watch(until_full(worker, subscription, &slots, slot).await),
            None => None,
        };
        worker.roster.set_listening(false);
        if lasted.is_none() {
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }
}

async fn until_full(
    worker: &Arc<Worker>,
    mut subscription: Subscription,
    slots: &Arc<Semaphore>,
    mut slot: OwnedSemaphorePermit,
) -> Result<(), Error> {
    loop {
        worker.roster.set_listening(true);
        let delivery = subscription.next().await?;
        let (claiming, claimed) = oneshot::channel();
        worker.tasks.spawn(task::run(worker.clone(), delivery, claiming, slot));
        if slots.available_permits() == 0 {
            worker.roster.set_listening(false);
        }
        let held_too_long = async {
            let _ = tokio::time::timeout(SLOWEST_CLAIM, claimed).await;
            tokio::time::sleep(LONGEST_HOLD).await;
        };
        tokio::select! {
            biased;
            next = free_slot(slots) => slot = next,
            () = held_too_long => return Ok(()),
        }
    }
}

async fn free_slot(slots: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    slots.clone().acquire_owned().await.expect("the semaphore is never closed")
}
