//! A streamed chain: an ingest's claim moves on to the publish, and the steps in between learn their fate from that one.
//!
//! The claim moves as in running ahead, but the steps that it passes are still at work. Only a first attempt may do so.

use phaseline_proto::v1::{Chain, Effect, Error, ErrorKind, State, Success};

use crate::machine::{Claim, Job, StepStatus, Task, Transition};

impl Job {
    /// The step's rows went straight on, so it has no dataset.
    pub(in crate::machine) fn was_streamed(&self, step: usize) -> bool {
        self.steps[step].success.as_ref().is_some_and(Success::is_streamed)
    }

    /// While `step` is at work under the claim of its chain's publish: that step.
    pub fn streams_into(&self, step: usize) -> Option<usize> {
        self.streaming_to(step).and_then(|_| self.plan.chain()).map(|chain| *chain.end())
    }

    /// While `step` is at work in a chain: the database that its worker was given for the publish, or `""`.
    pub(in crate::machine) fn streaming_to(&self, step: usize) -> Option<&String> {
        self.steps[step].success.as_ref()?.chain.as_ref()?.streaming_to.as_ref()
    }

    pub fn heads_chain(&self, step: usize) -> bool {
        self.plan.chain().is_some_and(|chain| *chain.start() == step)
    }
}

impl Transition<'_> {
    pub(super) fn follow_chain(&mut self) {
        let Some((first, last)) = self.job.plan.chain().map(|chain| chain.into_inner()) else { return };
        if self.job.streaming_to(first).is_some() && self.job.steps[last].state.has_ended() {
            self.end_stream(first, last);
        }
        let is_retried = |&step: &usize| {
            let task = self.job.steps[step].task.as_ref();
            task.is_some_and(|task| task.claim.is_none() && task.settling.is_none()) && self.job.was_streamed(step - 1)
        };
        if let Some(step) = (first + 1..=last).find(is_retried) {
            self.retry_from(first, step);
        }
    }

    fn end_stream(&mut self, first: usize, last: usize) {
        let publish = self.job.steps[last].clone();
        if let Some(success) = &mut self.step(last).success {
            let chain = success.chain.take().unwrap_or_default();
            self.share_out(first, last, *chain);
        } else {
            // Nothing was heard of the others, so what ended the attempt ended them all.
            let cause = |error: Error| match error.kind() {
                ErrorKind::InDoubt => {
                    let name = &self.job.plan.steps[last].name;
                    Error::new(ErrorKind::Connection, format!("it ran together with {name}, which is in doubt"))
                }
                _ => error,
            };
            let error = publish.error.clone().map(cause);
            for step in first..last {
                let status = self.end(step, publish.state, error.clone());
                (status.success, status.blocked_by) = (None, publish.blocked_by);
            }
        }
    }

    /// Gives each step its own outcome.
    fn share_out(&mut self, first: usize, last: usize, Chain { earlier, undone, failure, .. }: Chain) {
        let mut earlier = earlier.into_iter();
        let mut next = if undone { last.min(first + earlier.len()) } else { last };
        for step in first..next {
            self.succeed(step, earlier.next().unwrap_or_else(|| Success::default().streamed(0)));
        }
        if !undone {
            return;
        }
        if let Some(failure) = failure {
            self.reopen(next, State::Running);
            let attempt =
                Claim { token: self.moment.now.0.to_string(), at: self.moment.now, target: None, ahead: None };
            self.attempt_failed(next, attempt, failure.into(), Effect::None);
            next += 1;
        }
        // These would not have started by themselves.
        for step in next..=last {
            let status = self.step(step);
            *status = StepStatus { serial: status.serial, generation: status.generation, ..StepStatus::default() };
        }
    }

    /// `step` is to be tried again and its input is gone, so the ingest takes over its task.
    fn retry_from(&mut self, first: usize, step: usize) {
        let not_before = self.step(step).task.take().and_then(|task| task.not_before);
        let (name, now) = (&self.job.plan.steps[step].name, self.moment.now);
        let cut_short = Error::new(ErrorKind::Upstream, format!("it ran together with {name}, whose attempt failed"));
        for earlier in first..step {
            match self.job.streaming_to(earlier) {
                Some(_) => self.step(earlier).store_failed_attempt(&cut_short, now),
                None => self.step(earlier).store_attempt(),
            }
        }
        (first + 1..=step).for_each(|waiting| self.reopen(waiting, State::Queued));
        self.reopen(first, State::Running);
        self.give_task(first, Task { not_before, ..Task::default() });
    }

    fn reopen(&mut self, step: usize, state: State) {
        let status = self.step(step);
        (status.state, status.success, status.finished_at) = (state, None, None);
    }
}
