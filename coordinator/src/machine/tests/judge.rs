//! The promises, stated from the job file and the databases, without the machine's own bookkeeping of blockers.

use std::collections::BTreeSet;

use phaseline_proto::v1::Guarantee;
use phaseline_spec::plan::{Access, Execution, Phase, When};

use super::super::history::MOST_ATTEMPTS;
use super::super::status::StopReason;
use super::streams::streamed_rows;
use super::workers::{Databases, Key, makes_dataset};
use super::*;

#[derive(Default)]
pub struct Judge {
    /// The situations that the run has reached.
    pub seen: BTreeSet<&'static str>,
    /// Steps whose failure fails the job.
    fatal: BTreeSet<usize>,
    /// A person has taken the risk of repeating these.
    forced: BTreeSet<Key>,
    dropped_datasets: BTreeSet<String>,
}

fn error_kind(status: &StepStatus) -> Option<ErrorKind> {
    status.error.as_ref().map(Error::kind)
}

/// A worker that has not been heard from may have got this far.
fn may_be_ahead(job: &Job, step: usize) -> bool {
    job.steps[..step].iter().enumerate().filter(|(first, _)| !job.heads_chain(*first)).any(|(first, status)| {
        let attempt = status.settling().map(|settling| &settling.attempt).or(status.claim());
        attempt.and_then(|attempt| attempt.ahead).is_some_and(|ahead| step <= first + ahead)
    })
}

/// The claim of a chain's ingest may still move on to this step.
fn may_stream_into(job: &Job, step: usize) -> bool {
    let chain = job.plan.chain().filter(|chain| chain.contains(&step) && step > *chain.start());
    chain.and_then(|chain| job.steps[*chain.start()].claim()?.ahead).is_some()
}

fn waits_for(plan: &Plan, step: usize, other: usize) -> bool {
    plan.steps[other].phase < plan.steps[step].phase
        || plan.steps[step].after.iter().any(|&before| before == other || waits_for(plan, before, other))
}

impl Judge {
    pub fn saw(&mut self, happened: bool, what: &'static str) {
        self.seen.extend(happened.then_some(what));
    }

    /// What the job says of its steps is true of the databases.
    pub fn report(&mut self, job: &Job, databases: &Databases) {
        for (&(step, generation), commits) in databases.commits.iter().filter(|(_, commits)| commits.len() > 1) {
            let may_repeat = job.plan.steps[step].policy.idempotent || self.forced.contains(&(step, generation));
            assert!(may_repeat, "step {step} took effect twice");
            if job.status.reruns == 0 && job.guarantee(step) == Guarantee::ExactlyOnce {
                let targets: BTreeSet<_> = commits.iter().map(|commit| &commit.target).collect();
                assert_eq!(targets.len(), commits.len(), "step {step} claims to be exactly once");
            }
            self.saw(true, "an allowed second effect");
        }
        for (step, status) in job.steps.iter().enumerate() {
            let commits = databases.commits.get(&(step, status.generation)).map_or(&[][..], Vec::as_slice);
            let writes = matches!(job.plan.steps[step].action.access(), Some(Access::Transaction | Access::Autocommit));
            if status.state == State::Succeeded {
                assert!(!writes || commits.iter().any(|commit| commit.whole), "step {step} succeeded with no commit");
            } else if status.is_in_doubt() {
                assert!(writes, "step {step} is in doubt, and writes nothing");
                self.saw(!commits.is_empty(), "in doubt and committed");
            } else if status.state != State::Running && !status.partly_committed && !may_be_ahead(job, step) {
                assert!(commits.is_empty(), "step {step} has committed, and does not say so");
            }
        }
    }

    pub fn transition(&mut self, before: &Job, event: Option<&Event>, job: &Job) {
        let is_rerun = matches!(event, Some(Event::Rerun { .. }));
        let changed: Vec<_> = (0..job.steps.len()).filter(|&step| before.steps[step] != job.steps[step]).collect();
        for &step in &changed {
            let (old, new) = (&before.steps[step], &job.steps[step]);
            if let Some(Event::Rerun { from, force, .. }) = event {
                self.step_rerun(before, job, step, from.is_some(), *force);
            } else {
                assert!(
                    !old.state.has_ended() || before.streams_into(step).is_some(),
                    "step {step} changed after its end"
                );
                assert_eq!(old.generation, new.generation);
            }
            assert!(new.retries_used <= job.plan.steps[step].policy.retries);
            assert!(new.task.is_none() || !new.state.has_ended(), "step {step} has ended, and has a task");
            self.fatal.remove(&step);
            if new.state == State::Failed && self.is_fatal(job, step) {
                self.fatal.insert(step);
            }
            self.saw(new.is_in_doubt() && old.state == State::Queued, "a step ahead in doubt");
            self.note_step(old, new, event);
            self.history(old, new, before.streams_into(step).is_some() || job.streams_into(step).is_some());
        }
        for step in changed {
            if job.steps[step].attempts > before.steps[step].attempts && !may_stream_into(before, step) {
                let ran_ahead = may_be_ahead(before, step);
                assert!(ran_ahead || job.stop_of(step).is_none(), "step {step} started after a stop");
                self.saw(ran_ahead, "running ahead");
                self.saw(ran_ahead && job.steps[step].settling().is_some(), "settling a step ahead");
                self.attempt_began(job, step);
            }
        }

        if let Some(chain) = job.plan.chain().filter(|_| !is_rerun) {
            self.chain(before, job, chain.into_inner());
        }

        assert_eq!(job.status.cause.is_empty(), job.status.state() != State::Failed, "only a failed job has a cause");
        if let Some((name, _)) = job.status.cause.split_once(':') {
            assert!(self.fatal.contains(&job.position(name).unwrap()), "the cause {name} did not fail the job");
        }

        let has_task = job.steps.iter().any(|status| status.task.is_some());
        assert_eq!(has_task, job.status.ended.is_none(), "a job has tasks until it ends, and no longer");
        if let Some(outcome) = job.status.outcome.filter(|_| is_rerun || before.status.outcome.is_none()) {
            let steps = job.plan.steps.partition_point(|step| step.phase != Phase::Finally);
            assert_eq!(outcome, self.verdict(job, steps), "the status that `finally` gets");
            self.saw(outcome == State::Cancelled, "finally after a cancel");
        }
        if job.status.ended.is_some() {
            self.job_ended(job);
        }
    }

    /// Every attempt is listed once, in order, and stays as it ended.
    fn history(&mut self, old: &StepStatus, new: &StepStatus, is_streaming: bool) {
        let attempts: Vec<_> = new.all_attempts().collect();
        assert_eq!(attempts.last().map_or(0, |last| last.number), new.attempts);
        assert!((new.attempts as usize).min(MOST_ATTEMPTS) <= attempts.len() && attempts.len() <= MOST_ATTEMPTS + 1);
        for pair in attempts.windows(2) {
            assert!(pair[0].number < pair[1].number && pair[0].started_at <= pair[1].started_at, "{attempts:?}");
            assert!(pair[0].state.has_ended(), "{attempts:?}");
        }
        for attempt in &attempts {
            assert_eq!(attempt.state.has_ended(), attempt.finished_at.is_some(), "{attempt:?}");
            assert!(attempt.finished_at.is_none_or(|end| attempt.started_at <= end), "{attempt:?}");
            assert!(attempt.state != State::Failed || attempt.error.is_some(), "{attempt:?}");
            assert!(!matches!(attempt.state, State::Queued | State::Skipped), "{attempt:?}");
        }
        let is_at_work = new.claim().is_some() || new.settling().is_some();
        assert_eq!(attempts.last().is_some_and(|last| last.state == State::Running), is_at_work, "{attempts:?}");
        for ended in old.all_attempts().filter(|attempt| attempt.state.has_ended() && !is_streaming) {
            assert!(attempts.contains(&ended) || attempts.len() >= MOST_ATTEMPTS, "{ended:?} has changed");
        }
        if new.state == State::Succeeded && new.attempts == 1 {
            assert!(new.history.is_empty() && new.retried_at.is_none(), "a first success stores its history");
        }
        self.saw(new.history.iter().any(|attempt| attempt.state == State::Succeeded), "a success in the history");
    }

    fn chain(&mut self, before: &Job, job: &Job, (first, last): (usize, usize)) {
        let (ingest, publish, was) = (&job.steps[first], &job.steps[last], &before.steps[last]);
        let was_offered = may_stream_into(before, last);
        self.saw(was_offered && ingest.workers_lost > 0, "a stream lost before its claim moved");
        if job.streams_into(first).is_some() {
            let attempt = publish.settling().map(|settling| &settling.attempt).or(publish.claim());
            let attempt = attempt.expect("rows flow with nobody to take them");
            assert_eq!(attempt.target.is_some(), job.plan.steps[last].action.connection().is_some());
            assert!(attempt.ahead.is_none() && (first..last).all(|step| job.streams_into(step) == Some(last)));
            return;
        }
        for step in first..last {
            let status = &job.steps[step];
            assert!(job.streams_into(step).is_none() && !status.is_in_doubt(), "step {step}");
            if let Some(success) = status.success.as_ref().filter(|success| success.is_streamed()) {
                assert_eq!(success.rows, streamed_rows(step), "step {step} has a report that is not its own");
            }
            let is_needed =
                job.steps[step + 1].state == State::Succeeded && before.steps[step + 1] != job.steps[step + 1];
            assert!(!is_needed || status.state == State::Succeeded, "step {step} fed a step that succeeded");
        }
        if before.streams_into(first).is_none() {
            return;
        }
        let is_over = publish.state.has_ended() || (first..last).any(|step| job.steps[step].task.is_some());
        let has_dataset = job.own_dataset(first).is_some();
        assert!(is_over || has_dataset, "the publish waits for rows that are gone");
        self.saw(publish.state == State::Succeeded, "a stream that succeeds");
        self.saw(publish.state == State::Succeeded && was.settling().is_some(), "a stream's receipt found");
        self.saw(has_dataset, "a stream that falls back");
        self.saw(ingest.state == State::Failed && publish.attempts == 0, "a stream whose source fails");
        self.saw(ingest.state == State::Succeeded && publish.state == State::Failed, "a stream whose target fails");
        self.saw(ingest.task.is_some(), "a stream read again");
        self.saw(publish.is_in_doubt(), "a stream in doubt");
        self.saw(publish.state == State::Cancelled, "a stream cancelled");
        self.saw(job.status.stop.is_some_and(|stop| stop.reason == StopReason::TimedOut), "a stream out of time");
    }

    fn is_fatal(&self, job: &Job, step: usize) -> bool {
        let (status, stopped) = (&job.steps[step], job.stop_of(step).is_some());
        let out_of_time =
            |error: &Error| ["the job passed", "`finally` ran out"].iter().any(|s| error.message.starts_with(s));
        !job.plan.steps[step].policy.continue_on_error
            || (stopped && (status.is_in_doubt() || status.error.as_ref().is_some_and(out_of_time)))
    }

    fn step_rerun(&mut self, before: &Job, job: &Job, step: usize, has_from: bool, force: bool) {
        let (planned, old, new) = (&job.plan.steps[step], &before.steps[step], &job.steps[step]);
        let (repeats, may_repeat) = (new.generation > old.generation, has_from || planned.phase == Phase::Finally);
        assert!(may_repeat || !repeats, "step {step} has a new generation that nobody asked for");
        assert!(repeats || old.state != State::Succeeded || new.state == State::Succeeded || before.was_streamed(step));
        self.saw(before.was_streamed(step), "a streamed step in a rerun");
        let risky = (old.is_in_doubt() || old.partly_committed) && !planned.policy.idempotent;
        assert!(force || !risky, "step {step} was taken on without force");
        if risky {
            self.forced.insert((step, new.generation));
        }
        self.saw(risky, "a forced repeat");
        self.saw(old.state == State::Succeeded && repeats, "a new generation");
        self.saw(old.state == State::Failed && new.state == State::Skipped, "a step passed over");
    }

    fn attempt_began(&mut self, job: &Job, step: usize) {
        let planned = &job.plan.steps[step];
        assert_ne!(planned.policy.execution, Execution::Disabled);
        for other in (0..job.steps.len()).filter(|&other| waits_for(&job.plan, step, other)) {
            let status = &job.steps[other];
            assert!(status.state.has_ended(), "step {step} started before step {other} ended");
            let blocks = self.fatal.contains(&other) || status.state == State::Cancelled;
            assert!(!blocks || planned.phase == Phase::Finally, "step {step} follows the failed step {other}");
            self.saw(status.state == State::Failed && !blocks, "going on after an error");
        }
        for read in &planned.reads {
            let dataset = self.expected_dataset(job, read.step);
            assert_eq!(job.dataset(read), Some(dataset), "step {step} gets the wrong dataset");
            assert!(!self.dropped_datasets.contains(dataset), "step {step} reads a dataset that is gone");
        }
    }

    fn expected_dataset<'a>(&mut self, job: &'a Job, step: usize) -> &'a str {
        let planned = &job.plan.steps[step];
        let makes = makes_dataset(&job.plan, step);
        if let Some(success) = job.steps[step].success.as_ref().filter(|_| makes) {
            return &success.dataset;
        }
        assert!(!makes || planned.policy.continue_on_error, "the input of step {step} stands in for its result");
        self.saw(true, "an input passed on");
        self.expected_dataset(job, planned.input.as_ref().unwrap().step)
    }

    /// How the first `steps` steps have ended.
    fn verdict(&self, job: &Job, steps: usize) -> State {
        assert!(job.steps[..steps].iter().all(|status| status.state.has_ended()));
        if self.fatal.range(..steps).next().is_some() {
            State::Failed
        } else if job.steps[..steps].iter().any(|status| status.state == State::Cancelled) {
            State::Cancelled
        } else {
            State::Succeeded
        }
    }

    fn job_ended(&mut self, job: &Job) {
        let state = job.status.state();
        assert_eq!(state, self.verdict(job, job.steps.len()), "the job's state");
        for (step, (planned, status)) in job.plan.steps.iter().zip(&job.steps).enumerate() {
            let unwanted = if job.status.outcome == Some(State::Succeeded) { When::Failure } else { When::Success };
            if planned.policy.when == unwanted || planned.policy.execution == Execution::Disabled {
                assert_eq!(status.state, State::Skipped, "step {step}");
            } else if job.status.reruns == 0 {
                assert_ne!(status.state, State::Skipped, "step {step}");
                let must_run = planned.phase == Phase::Finally && job.status.finally_stop.is_none();
                assert!(!must_run || status.attempts > 0, "step {step} of `finally` did not run");
            }
            assert!(status.state != State::Cancelled || job.stop_of(step).is_some());
            if state == State::Succeeded {
                self.dropped_datasets.extend(status.success.as_ref().map(|success| success.dataset.clone()));
            }
        }
        let timed_out = |stop: Option<_>| stop == Some(StopReason::TimedOut);
        self.saw(true, state.name());
        self.saw(state == State::Succeeded && job.status.reruns > 0, "success at a rerun");
        self.saw(timed_out(job.status.stop.map(|stop| stop.reason)), "the job's timeout");
        self.saw(timed_out(job.status.finally_stop.map(|stop| stop.reason)), "the timeout of finally");
    }

    fn note_step(&mut self, old: &StepStatus, new: &StepStatus, event: Option<&Event>) {
        let (was_settling, succeeded) = (old.settling().is_some(), new.state == State::Succeeded);
        let by_attempt = |token: &str| old.settling().is_some_and(|settling| settling.attempt.token == token);
        let is_late = matches!(event, Some(Event::Report { token, .. }) if by_attempt(token));
        let is_tick = matches!(event, Some(Event::Tick { .. }));
        self.saw(succeeded && is_late, "a lost attempt's own success");
        self.saw(succeeded && was_settling && !is_late, "a receipt found");
        self.saw(was_settling && new.retries_used > old.retries_used, "a retry after settling");
        self.saw(was_settling && new.state == State::Cancelled, "cancelled after settling");
        self.saw(new.settling().is_some_and(|settling| settling.tries > 0), "settling again");
        self.saw(is_tick && new.is_in_doubt(), "settling out of time");
        self.saw(is_tick && !was_settling && new.settling().is_some(), "a worker that does not stop");
        self.saw(matches!(event, Some(Event::Claim { .. })) && new.is_in_doubt(), "a connection that moved");
        self.saw(matches!(event, Some(Event::Report { .. })) && new.attempts > old.attempts, "a claim by report");
        self.saw(new.is_in_doubt() && new.no_receipt.is_some(), "in doubt after a waiver");
        self.saw(new.partly_committed && new.state.has_ended(), "partly committed");
        self.saw(error_kind(new) == Some(ErrorKind::Upstream), "an upstream failure");
    }
}
