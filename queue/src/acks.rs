//! Acknowledges a subscription's messages several at a time, since each acknowledgement is a write to the broker's disk.

use std::collections::BTreeSet;
use std::time::Duration;

use lapin::Channel;
use lapin::options::BasicAckOptions;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

const LONGEST_DELAY: Duration = Duration::from_millis(20);

/// With a delivery's tag.
pub enum Event {
    Delivered(u64),
    Done(u64),
    Unsubscribed,
}

/// Closes the channel at the end: only that hands back the messages that it holds.
pub async fn run(channel: Channel, prefetch: u16, mut events: mpsc::UnboundedReceiver<Event>) {
    let (mut tags, mut due) = (Tags::default(), None);
    loop {
        let event = match due {
            Some(due) => timeout_at(due, events.recv()).await.ok(),
            None => Some(events.recv().await),
        };
        let ends = matches!(event, Some(None | Some(Event::Unsubscribed)));
        match event.flatten() {
            Some(Event::Delivered(tag)) => {
                tags.open.insert(tag);
                continue;
            }
            Some(Event::Done(tag)) => {
                tags.finish(tag);
                // The broker stops delivering when `prefetch` messages are unacknowledged.
                if tags.done.len() < usize::from(prefetch / 2) {
                    due.get_or_insert_with(|| Instant::now() + LONGEST_DELAY);
                    continue;
                }
            }
            Some(Event::Unsubscribed) | None => {}
        }
        due = None;
        for (tag, multiple) in tags.take_acks() {
            let _ = channel.basic_ack(tag, BasicAckOptions { multiple }).await;
        }
        if ends {
            let _ = channel.close(200, "unsubscribed".into()).await;
            return;
        }
    }
}

#[derive(Default)]
struct Tags {
    open: BTreeSet<u64>,
    done: BTreeSet<u64>,
}

impl Tags {
    fn finish(&mut self, tag: u64) {
        self.open.remove(&tag);
        self.done.insert(tag);
    }

    /// Each tag to acknowledge, and whether with all before it. That must not cover one that is still open.
    fn take_acks(&mut self) -> Vec<(u64, bool)> {
        let later = self.done.split_off(self.open.first().unwrap_or(&u64::MAX));
        let earlier = std::mem::take(&mut self.done).pop_last();
        earlier.map(|tag| (tag, true)).into_iter().chain(later.into_iter().map(|tag| (tag, false))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_acknowledgement_covers_an_open_delivery() {
        let mut tags = Tags { open: (1..=6).collect(), ..Tags::default() };
        for (done, acks) in [
            (vec![], vec![]),
            (vec![2, 1, 4, 5], vec![(2, true), (4, false), (5, false)]),
            (vec![6, 3], vec![(6, true)]),
        ] {
            done.into_iter().for_each(|tag| tags.finish(tag));
            assert_eq!(tags.take_acks(), acks);
        }
    }
}
