//! Publishes admitted tasks, after their commit. A message that is lost here is sent again by the sweeper.

use std::collections::HashSet;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use phaseline_proto::outage::Outage;
use phaseline_proto::trace;
use phaseline_queue::{Message, Operation, Queue};
use tokio::sync::mpsc;
use tracing::Instrument;

use crate::store::Dispatched;

const PAUSE: Duration = Duration::from_millis(250);
const TRIES: u32 = 240;

pub async fn run(queue: Queue, mut admitted: mpsc::UnboundedReceiver<Dispatched>) {
    let outage = Outage::new("cannot publish tasks");
    // While the broker is down or blocks publishers, a task that is sent again must not queue up behind itself.
    let mut unconfirmed = HashSet::new();
    let mut publishing = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(task) = admitted.recv() => {
                if unconfirmed.insert(task.message.clone()) {
                    publishing.push(publish(&queue, task, &outage));
                }
            }
            Some(message) = publishing.next() => drop(unconfirmed.remove(&message)),
            else => return,
        }
    }
}

async fn publish(queue: &Queue, Dispatched { pool, message, .. }: Dispatched, outage: &Outage) -> Message {
    let span = queue.span(Operation::Send, &pool, &message);
    let traceparent = trace::traceparent(&span).or_else(|| message.traceparent.clone());
    let traced = Message { traceparent, ..message.clone() };
    let tries = async {
        for _ in 0..TRIES {
            if outage.watch(queue.publish(&pool, &traced).await).is_some() {
                return;
            }
            tokio::time::sleep(PAUSE).await;
        }
        trace::fail(&span, "connection");
    };
    tries.instrument(span.clone()).await;
    message
}
