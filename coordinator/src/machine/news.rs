//! What an event came to, for metrics, logs and traces. It compares before with after, so whatever a transition tries
//! and takes back is no news.

use std::sync::Arc;

use super::{Effects, JobStatus, StepStatus, Transition};

#[derive(Debug)]
pub enum News {
    /// Submitted, or rerun.
    JobAccepted,
    JobEnded(Box<JobStatus>),
    Step(usize, Turn, Arc<StepStatus>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Turn {
    AttemptLost,
    Retried,
    Ended,
}

/// Enough of a step to tell what has happened to it since.
#[derive(Debug)]
pub struct Mark {
    is_final: bool,
    retries_used: u32,
    workers_lost: u32,
}

impl Mark {
    pub(super) fn of(status: &StepStatus) -> Self {
        let chain = status.success.as_ref().and_then(|success| success.chain.as_ref());
        let is_streaming = chain.is_some_and(|chain| chain.streaming_to.is_some());
        let (retries_used, workers_lost) = (status.retries_used, status.workers_lost);
        Self { is_final: status.state.has_ended() && !is_streaming, retries_used, workers_lost }
    }
}

impl Transition<'_> {
    /// `was_open`: before the event, the job had begun and not ended. `reruns` is from then too, and `None` for a new job.
    pub(super) fn finish(self, was_open: bool, reruns: Option<u32>) -> Effects {
        let (mut effects, status) = (self.effects, &self.job.status);
        let is_accepted = reruns != Some(status.reruns);
        effects.news.extend(is_accepted.then_some(News::JobAccepted));
        for (step, before) in effects.marks.drain(..) {
            let (status, after) = (&self.job.steps[step], Mark::of(&self.job.steps[step]));
            let turns = [
                (Turn::AttemptLost, after.workers_lost > before.workers_lost),
                (Turn::Retried, after.retries_used > before.retries_used),
                (Turn::Ended, after.is_final && !before.is_final),
            ];
            let taken = turns.into_iter().filter(|(_, is_taken)| *is_taken);
            effects.news.extend(taken.map(|(turn, _)| News::Step(step, turn, status.clone())));
        }
        if status.ended.is_some() && (was_open || is_accepted) {
            effects.news.push(News::JobEnded(status.clone().into()));
        }
        effects
    }
}
