//! Posts the messages that are due, and gives up those that are too old or too many.
//!
//! Every coordinator does so. A message is leased for each try, and deleted only once its receiver has taken it. Each
//! webhook has a task of its own, so that none waits for another.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use phaseline_proto::outage::Outage;
use tokio::time::MissedTickBehavior;
use tokio_util::task::AbortOnDropHandle;

use super::{Endpoint, post};
use crate::store::webhooks::{Message, StoredWebhook};
use crate::time::Time;
use crate::{Context, store};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const TRIM_EVERY: Duration = Duration::from_secs(30);
const LEASE: Duration = post::TIMEOUT.saturating_add(Duration::from_secs(10));
/// After this, a busy webhook makes room for any that wait for a task.
const LONGEST_TURN: Duration = Duration::from_secs(30);
const WEBHOOKS_AT_ONCE: usize = 256;
const MESSAGES_AT_ONCE: u32 = 16;
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);
const LARGEST_BACKLOG: u32 = 100_000;

pub async fn run(context: Arc<Context>) {
    tokio::join!(send(context.clone()), keep_trimming(&context));
}

async fn send(context: Arc<Context>) {
    let (unread, unsent) = (Outage::new("cannot read webhooks"), Outage::new("cannot send a webhook's messages"));
    let (mut tasks, mut tended) = (FuturesUnordered::new(), HashSet::new());
    let mut looks = tokio::time::interval(LOOK_EVERY);
    looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            Some((id, turn)) = tasks.next() => {
                tended.remove(&id);
                unsent.watch::<()>(turn);
            }
            _ = looks.tick() => {
                let due = context.store.unless_silent(context.store.webhooks_due(context.clock.now())).await;
                for webhook in unread.watch(due).unwrap_or_default() {
                    let id = webhook.id;
                    if tended.len() < WEBHOOKS_AT_ONCE && tended.insert(id) {
                        let task = AbortOnDropHandle::new(tokio::spawn(take_turn(context.clone(), webhook)));
                        tasks.push(async move { (id, task.await.unwrap_or_else(|panic| Err(panic.into()))) });
                    }
                }
            }
        }
    }
}

/// Starts with one message, so a receiver that is down or overloaded gets one request at a time, whatever its backlog.
async fn take_turn(context: Arc<Context>, webhook: StoredWebhook) -> anyhow::Result<()> {
    let (endpoint, started, mut most) = (Endpoint::open(&context.vault, &webhook)?, Instant::now(), 1);
    while started.elapsed() < LONGEST_TURN
        && !context.closing.is_cancelled()
        && context.store.unless_silent(send_some(&context, webhook.id, &endpoint, most)).await?
    {
        most = MESSAGES_AT_ONCE;
    }
    Ok(())
}

/// Returns whether to go on: there were messages, and the receiver is well.
async fn send_some(context: &Context, webhook_id: i64, endpoint: &Endpoint, most: u32) -> store::Result<bool> {
    let (store, now) = (&context.store, context.clock.now());
    let messages = store.lease_messages(webhook_id, most, now, now + LEASE).await?;
    if messages.is_empty() {
        return Ok(false);
    }
    let outcomes = join_all(messages.iter().map(|Message { id, body, .. }| endpoint.post(id, body, now))).await;
    let (mut taken, mut postponed, mut problem, now) = (Vec::new(), Vec::new(), "", context.clock.now());
    for (message, outcome) in messages.iter().zip(&outcomes) {
        match outcome {
            Ok(()) => taken.push(message.id.as_str()),
            Err(failure) => {
                problem = &failure.problem;
                postponed.push((message, now + pause(message.tries).mul_f64(0.75 + fastrand::f64() / 2.0)));
            }
        }
    }
    if !taken.is_empty() {
        store.delete_messages(webhook_id, &taken).await?;
    }
    if !postponed.is_empty() {
        store.postpone_messages(webhook_id, &postponed).await?;
    }
    store.note_try(webhook_id, now, problem).await?;
    Ok(outcomes.iter().any(|outcome| outcome.as_ref().err().is_none_or(|failure| failure.is_refusal)))
}

fn pause(tries: i64) -> Duration {
    FIRST_PAUSE.saturating_mul(3u32.saturating_pow(tries as u32 - 1)).min(LONGEST_PAUSE)
}

async fn keep_trimming(context: &Context) {
    let outage = Outage::new("cannot give up webhooks' old messages");
    loop {
        outage.watch(context.store.unless_silent(trim(context)).await);
        tokio::time::sleep(TRIM_EVERY).await;
    }
}

async fn trim(context: &Context) -> store::Result<()> {
    for StoredWebhook { id, project, name, .. } in context.store.webhooks_due(Time(i64::MAX)).await? {
        let (now, mut count) = (context.clock.now(), 0);
        while let some @ 1.. = context.store.give_up_messages(id, LARGEST_BACKLOG, now - GIVE_UP_AFTER, now).await? {
            count += some;
        }
        if count > 0 {
            tracing::warn!("gave up {count} of the messages for the webhook `{name}` of the project `{project}`");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_triple_up_to_an_hour() {
        assert_eq!([1, 2, 3, 7, 8, 1000].map(|tries| pause(tries).as_secs()), [2, 6, 18, 1458, 3600, 3600]);
    }
}
