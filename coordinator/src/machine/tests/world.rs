//! A job's surroundings: the store, the sweeper, people, and a network that repeats, delays and loses events.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::judge::Judge;
use super::workers::{Attempt, Databases, Move, Waiver};
use super::*;

const LEASE: Duration = Duration::from_secs(5);

pub struct World {
    pub rng: Rng,
    pub judge: Judge,
    /// The chance in a hundred that a worker or a delivery goes wrong.
    pub trouble: u8,
    /// Every event so far, for the message of a failed test.
    pub history: Vec<(Time, Event)>,
    pub job: Job,
    /// What the store holds: only what effects have named. Everything outside the machine goes by this.
    stored: Job,
    /// By step, the `deadline` and `must_stop` of its task's row.
    rows: Vec<Option<(Option<Time>, bool)>>,
    now: Time,
    /// Each with whether the machine has taken it before.
    network: Vec<(Event, bool)>,
    attempts: Vec<Attempt>,
    assigned: BTreeSet<String>,
    databases: Databases,
    /// Where the connection points.
    target: &'static str,
}

fn through_json<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

fn task_row(job: &Job, step: usize) -> Option<(Option<Time>, bool)> {
    job.steps[step].task.as_ref().map(|_| (job.task_deadline(step), job.must_stop(step)))
}

fn same(a: &Job, b: &Job) -> bool {
    a.status == b.status && a.steps.iter().zip(&b.steps).all(|(a, b)| Arc::ptr_eq(a, b) || a == b)
}

fn is_empty(effects: &Effects) -> bool {
    !effects.job_changed && effects.changed_steps.is_empty() && effects.log.is_empty()
}

impl World {
    pub fn new(plan: Arc<Plan>, rng: Rng) -> Self {
        let job = Job::new(plan, JobStatus::default());
        Self {
            rng,
            judge: Judge::default(),
            trouble: 0,
            history: Vec::new(),
            stored: job.clone(),
            rows: vec![None; job.steps.len()],
            job,
            now: Time(0),
            network: Vec::new(),
            attempts: Vec::new(),
            assigned: BTreeSet::new(),
            databases: Databases::default(),
            target: "first",
        }
    }

    pub fn submit(&mut self) {
        let before = self.job.clone();
        let effects = self.job.start(at(self.now));
        self.store(&effects);
        self.judge.transition(&before, None, &self.job);
    }

    /// One thing happens.
    pub fn stir(&mut self) {
        match self.rng.u32(..1000) {
            0..5 => {
                let force = self.rng.u8(..3) == 0;
                self.send(Event::Cancel { force });
            }
            5..10 => self.target = if self.target == "first" { "second" } else { "first" },
            10..15 => self.now = self.now + Duration::from_secs(self.rng.u64(..100)),
            15..17 => self.now = self.now + Duration::from_secs(3600),
            17..22 => self.ask_for_rerun(),
            22..120 => {
                self.now = self.now + Duration::from_millis(self.rng.u64(..4000));
                self.sweep();
            }
            120..280 => self.dispatch(),
            280..500 => self.work(),
            _ => self.deliver_one(),
        }
    }

    /// A round in which every part does its work once.
    pub fn run_in_order(&mut self) {
        self.dispatch();
        self.work();
        self.now = self.now + Duration::from_secs(1);
        self.sweep();
        self.deliver_all();
    }

    /// The clock goes to the next timer, and no worker is heard. Returns false if there is no timer.
    pub fn run_without_workers(&mut self) -> bool {
        self.network.clear();
        let leases = self.stored.steps.iter().filter_map(|status| Some(status.claim()?.at + LEASE));
        let Some(timer) = self.deadlines().chain(leases).min() else { return false };
        self.now = self.now.max(timer);
        self.sweep();
        self.deliver_all();
        true
    }

    /// Workers that were paused all along do what they can.
    pub fn wake_workers(&mut self) {
        while !self.attempts.is_empty() {
            self.attempts.retain(|attempt| attempt.waiver != Waiver::Asked);
            self.work();
            self.deliver_all();
        }
    }

    pub fn ask_for_rerun(&mut self) {
        let steps = &self.job.plan.steps;
        let from = self.rng.choice(steps).filter(|_| self.rng.bool()).map(|step| step.name.clone());
        let rerun = Event::Rerun { from, force: self.rng.bool(), key: self.token() };
        self.send(rerun);
    }

    fn token(&mut self) -> String {
        self.rng.u32(..).to_string()
    }

    fn troubled(&mut self) -> bool {
        self.rng.u8(..100) < self.trouble
    }

    fn send(&mut self, event: Event) {
        self.network.push((event, false));
    }

    fn deadlines(&self) -> impl Iterator<Item = Time> {
        self.rows.iter().filter_map(|row| row.and_then(|(deadline, _)| deadline))
    }

    fn sweep(&mut self) {
        let claims = self.stored.steps.iter().filter_map(|status| status.claim());
        let old: Vec<_> =
            claims.filter(|claim| claim.at + LEASE <= self.now).map(|claim| claim.token.clone()).collect();
        for token in old {
            if !self.attempts.iter().any(|attempt| attempt.token == token) || self.troubled() {
                self.send(Event::LeaseExpired { token });
            }
        }
        if self.deadlines().any(|deadline| deadline <= self.now) {
            self.send(Event::Tick { may_give_up: true });
        }
    }

    fn dispatch(&mut self) {
        let is_due = |status: &StepStatus| {
            status.task.as_ref().is_some_and(|task| task.claim.is_none() && task.not_before <= Some(self.now))
        };
        let due: Vec<_> = (0..self.rows.len()).filter(|&step| is_due(&self.stored.steps[step])).collect();
        if let Some(step) = self.rng.choice(due) {
            let by = claimant(self.token(), self.target);
            self.send(Event::Claim { step, serial: self.stored.steps[step].serial, by });
        }
    }

    fn work(&mut self) {
        let Some(index) = self.rng.choice(0..self.attempts.len()) else { return };
        let mut attempt = self.attempts.swap_remove(index);
        let token = attempt.token.clone();
        let told_to_stop = self.stored.held_by(&token).is_none_or(|(step, _)| self.rows[step].unwrap().1);
        let next = self.rng.bool().then(|| claimant(self.token(), self.target));
        let moved = attempt.act(&mut self.databases, &mut self.rng, self.trouble, told_to_stop);
        let passed = if matches!(moved, Move::RunAhead) { Vec::new() } else { attempt.stop_running_ahead() };
        let lives_on = !matches!(moved, Move::Report(_) | Move::Vanish);
        match moved {
            Move::CatchUp => self.send(Event::CatchUp { token, passed }),
            Move::AskWaiver => self.send(Event::WaiveReceipt { token, passed, reason: "no right".into() }),
            Move::Report(outcome) | Move::ReportAndLinger(outcome) => {
                self.send(Event::Report { token, passed, outcome, next });
            }
            Move::RunAhead | Move::Vanish => {}
        }
        self.attempts.extend(lives_on.then_some(attempt));
        self.judge.report(&self.job, &self.databases);
    }

    fn deliver_one(&mut self) {
        let Some(index) = self.rng.choice(0..self.network.len()) else { return };
        let (event, was_taken) = self.network.swap_remove(index);
        if self.troubled() && self.rng.u8(..4) == 0 {
            return;
        }
        let taken = self.deliver(&event, was_taken);
        if self.troubled() {
            self.network.push((event, taken || was_taken));
        }
    }

    fn deliver_all(&mut self) {
        for (event, was_taken) in std::mem::take(&mut self.network) {
            self.deliver(&event, was_taken);
        }
    }

    /// Returns whether the machine took the event.
    pub fn deliver(&mut self, event: &Event, was_taken: bool) -> bool {
        self.history.push((self.now, event.clone()));
        let before = self.job.clone();
        let answer = self.job.apply(event.clone(), at(self.now));
        // A tick or a cancel names nothing, so a late one is as good as a new one.
        let is_repeat = was_taken && !matches!(event, Event::Tick { .. } | Event::Cancel { .. });
        if is_repeat || answer.as_ref().is_ok_and(is_empty) || answer.is_err() {
            assert!(same(&before, &self.job), "a refused, repeated or idle event changed the job");
            assert!(answer.as_ref().map_or(true, is_empty), "a repeated event has effects");
            self.judge.saw(is_repeat, "a late repeat");
            self.judge.saw(answer.is_err(), "a refusal");
        } else if let Ok(effects) = &answer {
            self.store(effects);
            self.judge.transition(&before, Some(event), &self.job);
            self.judge.report(&self.job, &self.databases);
            let mut copy = self.stored.clone();
            let again = copy.apply(event.clone(), at(self.now));
            assert!(again.as_ref().map_or(true, is_empty) && same(&copy, &self.stored), "the event works twice");
        }
        if matches!(event, Event::Tick { .. }) {
            assert!(self.deadlines().all(|deadline| self.now < deadline), "the sweeper would tick for ever");
        }
        if !(self.troubled() && self.rng.u8(..4) == 0) {
            self.reply(event, answer.is_ok());
        }
        answer.is_ok()
    }

    fn reply(&mut self, event: &Event, accepted: bool) {
        match event {
            Event::Claim { by, .. } | Event::Report { next: Some(by), .. } => {
                let attempt = Attempt::assigned(&self.job, &by.token, &by.targets["db"]);
                self.attempts.extend(attempt.filter(|_| self.assigned.insert(by.token.clone())));
            }
            Event::CatchUp { token, .. } if accepted => {
                self.attempts.iter_mut().filter(|attempt| attempt.token == *token).for_each(Attempt::caught_up);
            }
            Event::WaiveReceipt { token, .. } if accepted => {
                let asker = self.attempts.iter_mut().filter(|attempt| attempt.token == *token);
                asker.for_each(|attempt| attempt.waiver = Waiver::Granted);
            }
            _ => {}
        }
    }

    fn store(&mut self, effects: &Effects) {
        assert!(effects.job_changed, "effects that would not be stored");
        self.stored.status = through_json(&self.job.status);
        for &step in &effects.changed_steps {
            self.stored.steps[step] = through_json(&self.job.steps[step]);
            self.rows[step] = task_row(&self.job, step);
        }
        assert!(same(&self.stored, &self.job), "a change is missing from the effects");
        for (step, row) in self.rows.iter().enumerate() {
            assert_eq!(*row, task_row(&self.job, step), "the task row of step {step} is out of date");
        }
    }
}
