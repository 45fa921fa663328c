//! Claims and reports. Those that arise while one call is under way go into the next, together.

use std::time::Duration;

use phaseline_proto::link::{Link, Peer, within};
use phaseline_proto::outage::Outage;
use phaseline_proto::v1::item::Kind;
use phaseline_proto::v1::{Answer, ExchangeRequest, Item};
use tokio::sync::{mpsc, oneshot};

use crate::attempt::Attempt;

/// With a full log each, this many still fit in a request.
const MOST_ITEMS: usize = 48;
/// Long enough for the largest plan to travel. Dead coordinators are found sooner, by pings.
const CALL_TIMEOUT: Duration = Duration::from_secs(90);
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

type Question = (Item, oneshot::Sender<Answer>);

/// Unbounded, since each slot has at most two items under way.
pub struct Exchange(mpsc::UnboundedSender<Question>);

impl Exchange {
    pub fn start(coordinators: Link, worker: String) -> Self {
        let (questions, inbox) = mpsc::unbounded_channel();
        tokio::spawn(carry(coordinators, worker, inbox));
        Self(questions)
    }

    /// Waits for as long as it takes some coordinator to answer.
    pub async fn ask(&self, attempt: &Attempt, kind: Kind) -> Answer {
        self.send(attempt, kind).await.unwrap_or_default()
    }

    /// The item goes out whether or not its answer is awaited.
    pub fn send(&self, attempt: &Attempt, kind: Kind) -> oneshot::Receiver<Answer> {
        let (reply, answer) = oneshot::channel();
        let passed = if matches!(kind, Kind::Claim(_)) { Vec::new() } else { attempt.stop_running_ahead() };
        let _ = self.0.send((Item { attempt: Some(attempt.id.clone()), kind: Some(kind), passed }, reply));
        answer
    }
}

async fn carry(coordinators: Link, worker: String, mut inbox: mpsc::UnboundedReceiver<Question>) {
    let (mut questions, refusal) = (Vec::new(), Outage::new("the coordinator refuses claims and reports"));
    while inbox.recv_many(&mut questions, MOST_ITEMS).await > 0 {
        let (items, replies): (Vec<_>, Vec<_>) = questions.drain(..).unzip();
        let request = ExchangeRequest { worker: worker.clone(), items };
        let call = |peer: Peer| within(CALL_TIMEOUT, async { peer.workers().exchange(request.clone()).await });
        let response = loop {
            let response = coordinators.call(Duration::MAX, call).await.map_err(|status| status.message().to_owned());
            match refusal.watch(response) {
                Some(response) => break response,
                None => tokio::time::sleep(REFUSAL_PAUSE).await,
            }
        };
        for (reply, answer) in replies.into_iter().zip(response.answers) {
            let _ = reply.send(answer);
        }
    }
}
