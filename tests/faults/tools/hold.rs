//! One message that a proxy keeps back until the test decides its fate.

use tokio::sync::watch;

use crate::harness::until;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Side {
    /// The server has not seen it.
    Request,
    /// The server has acted, and the client does not know.
    Reply,
}

#[derive(Clone, Copy, PartialEq, Default)]
enum Stage {
    #[default]
    Armed,
    Caught,
    Passed,
    Cut,
}

/// A message that is neither passed nor cut has fallen into a black hole.
#[derive(Clone, Default)]
pub struct Hold(watch::Sender<Stage>);

impl Hold {
    /// Waits for the message, and so proves that the fault has reached its point.
    #[track_caller]
    pub fn caught(&self) -> &Self {
        until("a proxy to catch its message", || self.has_sprung());
        self
    }

    pub fn has_sprung(&self) -> bool {
        *self.0.borrow() != Stage::Armed
    }

    #[track_caller]
    pub fn pass(&self) {
        self.caught().0.send_replace(Stage::Passed);
    }

    /// Loses the message, and fails its connection or call.
    #[track_caller]
    pub fn cut(&self) {
        self.caught().0.send_replace(Stage::Cut);
    }

    /// The proxy's side. True if the message may go on.
    pub(super) async fn keep(&self) -> bool {
        self.0.send_replace(Stage::Caught);
        *self.0.subscribe().wait_for(|stage| *stage != Stage::Caught).await.unwrap() == Stage::Passed
    }
}
