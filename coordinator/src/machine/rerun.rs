//! Takes an ended job on: decides which steps run again.

use std::collections::BTreeSet;

use phaseline_proto::v1::State;
use phaseline_spec::plan::{Access, Phase};

use super::{Job, JobStatus, Refused, StepStatus, Transition};

impl Transition<'_> {
    pub(super) fn rerun(&mut self, from: Option<&str>, force: bool, key: String) -> Result<(), Refused> {
        if self.job.status.rerun_keys.contains(&key) {
            return Ok(());
        }
        let choice = Choice::make(self.job, from, force).map_err(Refused::Impossible)?;
        let datasets_gone = self.job.status.state() == State::Succeeded;
        let also_after = choice.also_after(self.job);
        for (step, (fate, also_after)) in choice.fates.into_iter().zip(also_after).enumerate() {
            match fate {
                Fate::Resume | Fate::Repeat => {
                    let each_row = self.job.plan.steps[step].action.access() == Some(Access::EachRow);
                    let old = self.step(step);
                    old.store_attempt();
                    let partly_committed = old.partly_committed || old.is_in_doubt();
                    *old = StepStatus {
                        history: std::mem::take(&mut old.history),
                        serial: old.serial,
                        generation: old.generation + u32::from(fate == Fate::Repeat),
                        attempts: old.attempts,
                        // Rows that were committed without a record cannot be resumed after.
                        no_receipt: old
                            .no_receipt
                            .take()
                            .filter(|_| old.partly_committed && fate == Fate::Resume && each_row),
                        // Only a success puts an end to the doubt.
                        partly_committed,
                        took_effect_before: old.took_effect_before || partly_committed || old.success.is_some(),
                        also_after,
                        ..StepStatus::default()
                    };
                }
                Fate::PassOver => {
                    self.log(Some(step), "passed over by a forced rerun".into());
                    let status = self.step(step);
                    status.store_attempt();
                    (status.state, status.blocked_by) = (State::Skipped, None);
                }
                Fate::Keep if datasets_gone && self.job.own_dataset(step).is_some() => {
                    self.step(step).dataset_dropped = true;
                }
                Fate::Keep => {}
            }
        }
        let (now, old) = (self.moment.now, self.status());
        let idle = old.started_at.and(old.ended).map_or(0, |(_, end)| now.since(end).as_micros() as u64);
        let (rerun_at, idle_micros) = (Some(now), old.idle_micros + idle);
        let (created_at, started_at, reruns) = (old.created_at, old.started_at, old.reruns + 1);
        let mut rerun_keys = std::mem::take(&mut old.rerun_keys);
        rerun_keys.extend(Some(key).filter(|key| !key.is_empty()));
        *old = JobStatus { created_at, started_at, reruns, rerun_at, rerun_keys, idle_micros, ..JobStatus::default() };
        self.log(None, from.map_or("rerun from the failed steps".into(), |step| format!("rerun from {step}")));
        Ok(())
    }
}

/// What a rerun does with a step.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Keep,
    /// It runs in the same generation, so a receipt that settling missed still counts.
    Resume,
    /// It runs in a new generation: what it did before, known or not, was for an earlier run of the steps before it.
    Repeat,
    /// It is unfinished, and comes before `--from`.
    PassOver,
}

struct Choice {
    /// By step.
    fates: Vec<Fate>,
}

impl Choice {
    fn make(job: &Job, from: Option<&str>, force: bool) -> Result<Self, String> {
        if job.status.ended.is_none() {
            return Err("the job has not ended; wait for it, or cancel it first".into());
        }
        let unfinished = |status: &StepStatus| status.blocked_by.is_some() || status.state == State::Cancelled;
        let fates = job.steps.iter().map(|status| if unfinished(status) { Fate::Resume } else { Fate::Keep });
        let mut choice = Self { fates: fates.collect() };
        if let Some(name) = from {
            choice.start_from(job, job.position(name)?, force)?;
        }
        if choice.chosen().next().is_none() {
            return Err("no step failed; to repeat steps that succeeded, name the first with --from STEP".into());
        }
        choice.add_failed_inputs(job);
        choice.restart_on_new_input(job);
        choice.add_finally(job);
        choice.check_inputs(job)?;
        if !force {
            choice.check_safe(job)?;
        }
        Ok(choice)
    }

    fn runs(&self, step: usize) -> bool {
        matches!(self.fates[step], Fate::Resume | Fate::Repeat)
    }

    fn chosen(&self) -> impl Iterator<Item = usize> {
        (0..self.fates.len()).filter(|&step| self.runs(step))
    }

    fn start_from(&mut self, job: &Job, from: usize, force: bool) -> Result<(), String> {
        let (steps, waiters) = (&job.plan.steps, job.waiters());
        let earlier = reachable(steps.len(), vec![from], |step| &steps[step].after);
        let later = reachable(steps.len(), vec![from], |step| &waiters[step]);
        for (step, planned) in steps.iter().enumerate() {
            if step == from && job.steps[step].state != State::Succeeded {
                self.fates[step] = Fate::Resume;
            } else if later[step] || planned.phase > steps[from].phase {
                self.fates[step] = Fate::Repeat;
            } else if self.runs(step) && (earlier[step] || planned.phase < steps[from].phase) {
                if !force {
                    let (name, from) = (&planned.name, &steps[from].name);
                    return Err(format!(
                        "{name} did not succeed, and comes before {from}; leave out --from to run it, \
                         or add --force to pass over it"
                    ));
                }
                self.fates[step] = Fate::PassOver;
            }
        }
        Ok(())
    }

    /// Steps that were streamed, or allowed to fail, run again if that left a chosen step with nothing to read.
    fn add_failed_inputs(&mut self, job: &Job) {
        let mut pending: Vec<usize> = self.chosen().collect();
        while let Some(step) = pending.pop() {
            let missing = job.plan.steps[step].reads.iter().filter(|read| job.dataset(read).is_none());
            for source in missing.flat_map(|read| job.dataset_line(read)) {
                let is_gone = job.was_streamed(source) && job.status.state() != State::Succeeded;
                if (is_gone || job.steps[source].state == State::Failed) && self.fates[source] == Fate::Keep {
                    self.fates[source] = Fate::Resume;
                    pending.push(source);
                }
            }
        }
    }

    /// Rows are resumed by their number, which means nothing in a dataset that is made anew.
    fn restart_on_new_input(&mut self, job: &Job) {
        for (step, planned) in job.plan.steps.iter().enumerate() {
            let mut sources = planned.input.iter().flat_map(|input| job.dataset_line(input));
            if self.fates[step] == Fate::Resume && job.resumes(step) && sources.any(|source| self.runs(source)) {
                self.fates[step] = Fate::Repeat;
            }
        }
    }

    /// `finally` follows every run of the five phases, and every change in how they ended.
    fn add_finally(&mut self, job: &Job) {
        let (phases, finally) =
            self.fates.split_at_mut(job.plan.steps.partition_point(|step| step.phase != Phase::Finally));
        if phases.iter().any(|&fate| fate != Fate::Keep) {
            finally.iter_mut().filter(|fate| **fate != Fate::PassOver).for_each(|fate| *fate = Fate::Repeat);
        }
    }

    /// By step, its [`StepStatus::also_after`]: a step that has ended holds back none of those that wait for it.
    fn also_after(&self, job: &Job) -> Vec<Vec<usize>> {
        let (steps, waiters) = (&job.plan.steps, job.waiters());
        let later = reachable(steps.len(), self.chosen().collect(), |step| &waiters[step]);
        let lies_between = |step: &usize| later[*step] && !self.runs(*step);
        let mut also_after = vec![vec![]; steps.len()];
        for step in self.chosen() {
            let mut pending: Vec<usize> = steps[step].after.iter().copied().filter(lies_between).collect();
            let mut seen = BTreeSet::new();
            while let Some(kept) = pending.pop() {
                pending.extend(
                    steps[kept].after.iter().copied().filter(|&before| seen.insert(before)).filter(lies_between),
                );
            }
            also_after[step].extend(seen.into_iter().filter(|&before| self.runs(before)));
        }
        also_after
    }

    fn check_inputs(&self, job: &Job) -> Result<(), String> {
        let datasets_gone = job.status.state() == State::Succeeded;
        for step in self.chosen() {
            for read in &job.plan.steps[step].reads {
                let maker = job.dataset_maker(read);
                let remakes = |source| self.runs(source) && (source == maker || job.may_make_dataset(source));
                if (datasets_gone || job.dataset(read).is_none()) && !job.dataset_line(read).any(remakes) {
                    let (reader, maker) = (&job.plan.steps[step].name, &job.plan.steps[maker].name);
                    return Err(format!(
                        "{reader} reads the dataset of {maker}, which is not kept; rerun from {maker} or an earlier step"
                    ));
                }
            }
        }
        Ok(())
    }

    fn check_safe(&self, job: &Job) -> Result<(), String> {
        for step in self.chosen().filter(|&step| !job.plan.steps[step].policy.idempotent) {
            let status = &job.steps[step];
            let goes_on = self.fates[step] == Fate::Resume && job.resumes(step);
            if !goes_on && (status.is_in_doubt() || status.partly_committed) {
                let what = if status.is_in_doubt() { "is in doubt" } else { "is partly committed" };
                let name = &job.plan.steps[step].name;
                return Err(format!("{name} {what}; check its database, then add --force to run it again"));
            }
        }
        Ok(())
    }
}

/// By step: whether it is among `from`, or `next` leads to it from there.
fn reachable<'a>(steps: usize, from: Vec<usize>, next: impl Fn(usize) -> &'a Vec<usize>) -> Vec<bool> {
    let (mut reached, mut pending) = (vec![false; steps], from);
    while let Some(step) = pending.pop() {
        if !std::mem::replace(&mut reached[step], true) {
            pending.extend(next(step));
        }
    }
    reached
}
