//! Simulated workers, and the databases that they write to.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use phaseline_proto::v1::Guarantee;
use phaseline_spec::plan::{Access, Action, Phase};

use super::streams::{Stage, Stream};
use super::*;

/// A step and its generation.
pub type Key = (usize, u32);

#[derive(Default)]
pub struct Databases {
    /// By target.
    receipts: BTreeMap<(String, Key), Outcome>,
    /// By target, token and step.
    voids: BTreeSet<(String, String, usize)>,
    pub commits: BTreeMap<Key, Vec<Commit>>,
}

pub struct Commit {
    pub target: String,
    /// Otherwise only the first statements.
    pub whole: bool,
}

/// What a worker knows of its claim.
pub struct Attempt {
    pub token: String,
    key: Key,
    target: String,
    access: Option<Access>,
    success: Outcome,
    /// The token of the attempt to settle, and whether that has a receipt.
    settles: Option<(String, bool)>,
    pub waiver: Waiver,
    /// Its worker has lost the connection and said so, but its COMMIT is still on the way.
    cut_off: bool,
    /// The steps that it may still run ahead through, last first.
    ahead: Vec<Key>,
    passed: Vec<Passed>,
    stream: Option<Stream>,
}

#[derive(PartialEq)]
pub enum Waiver {
    None,
    Asked,
    Granted,
}

pub enum Move {
    RunAhead,
    CatchUp,
    AskWaiver,
    Report(Outcome),
    /// The attempt may yet commit.
    ReportAndLinger(Outcome),
    Vanish,
}

/// Some scripts end without a query.
pub fn makes_dataset(plan: &Plan, step: usize) -> bool {
    match &plan.steps[step].action {
        Action::Sql(sql) => sql.makes_dataset && !step.is_multiple_of(3),
        _ => matches!(plan.steps[step].phase, Phase::Ingest | Phase::Transform),
    }
}

fn stopped(effect: Effect) -> Outcome {
    Outcome::Failure(Failure { error: None, transient: false, account: None }, effect)
}

impl Attempt {
    /// As the service would assign it, if `token` holds a task and the connection points at `target`.
    pub fn assigned(job: &Job, token: &str, target: &str) -> Option<Self> {
        let (step, claim) = job.held_by(token)?;
        let stream = Stream::offered(job, step, claim.ahead, target);
        let has_receipt = job.guarantee(step) == Guarantee::ExactlyOnce;
        Some(Self {
            token: token.into(),
            key: (step, job.steps[step].generation),
            target: claim.target.clone().unwrap_or_default(),
            access: job.plan.steps[step].action.access(),
            success: made(if makes_dataset(&job.plan, step) { token } else { "" }),
            settles: job.steps[step].settling().map(|settling| (settling.attempt.token.clone(), has_receipt)),
            waiver: Waiver::None,
            cut_off: false,
            ahead: (step + 1..step + 1 + claim.ahead.filter(|_| stream.is_none()).unwrap_or(0))
                .rev()
                .map(|next| (next, job.steps[next].generation))
                .collect(),
            passed: Vec::new(),
            stream,
        })
    }

    /// `trouble` is the chance in a hundred that something goes wrong.
    pub fn act(&mut self, databases: &mut Databases, rng: &mut Rng, trouble: u8, told_to_stop: bool) -> Move {
        let Some(stream) = &mut self.stream else { return self.act_on_step(databases, rng, trouble, told_to_stop) };
        let moved = match stream.stage {
            Stage::Holding if rng.u8(..5) == 0 => {
                self.stream = None;
                self.act_on_step(databases, rng, trouble, told_to_stop)
            }
            Stage::Holding => {
                (self.passed, stream.stage) = (stream.passed(), Stage::Asked);
                Move::CatchUp
            }
            Stage::Asked if told_to_stop => Move::Report(stopped(Effect::None)),
            Stage::Asked if rng.u8(..100) >= trouble / 2 => Move::CatchUp,
            Stage::Asked if rng.bool() => Move::Vanish,
            // As after a panic.
            Stage::Asked => Move::Report(failure(ErrorKind::Connection, Effect::Unknown)),
            Stage::Flowing if !self.cut_off && rng.u8(..8) == 0 => Move::Report(Stream::fallen_back(&self.token)),
            Stage::Flowing => self.act_on_step(databases, rng, trouble, told_to_stop),
        };
        match (moved, &self.stream) {
            (Move::Report(outcome), Some(stream)) => Move::Report(stream.told(outcome, rng)),
            (moved, _) => moved,
        }
    }

    /// The coordinator has taken its `CatchUp`.
    pub fn caught_up(&mut self) {
        if let Some(stream) = self.stream.as_mut().filter(|stream| stream.stage == Stage::Asked) {
            (self.key, self.access, self.target) = (stream.publish, stream.access, stream.target.clone());
            (self.success, stream.stage) = (stream.success(), Stage::Flowing);
        }
    }

    fn act_on_step(&mut self, databases: &mut Databases, rng: &mut Rng, trouble: u8, told_to_stop: bool) -> Move {
        if self.cut_off {
            self.commit(databases);
            return Move::Vanish;
        }
        if self.waiver == Waiver::Asked && !told_to_stop {
            return Move::AskWaiver;
        }
        if self.waiver == Waiver::Asked || (told_to_stop && rng.bool()) {
            let effect = if rng.bool() { self.start(databases, rng) } else { Effect::Unknown };
            return Move::Report(stopped(effect));
        }
        if !self.ahead.is_empty() && rng.u8(..10) == 0 {
            return Move::CatchUp;
        }
        if rng.u8(..100) >= trouble {
            return match (self.finish(databases), self.ahead.pop()) {
                (Outcome::Success(success), Some(next)) => {
                    self.passed.push(Passed { success, took: Duration::from_millis(1) });
                    self.key = next;
                    Move::RunAhead
                }
                (outcome, _) => Move::Report(outcome),
            };
        }
        let cut = failure(ErrorKind::Connection, Effect::Unknown);
        let runs = self.settles.is_none();
        match rng.u8(..10) {
            0 => Move::Vanish,
            1 => {
                self.finish(databases);
                Move::Vanish
            }
            2 => {
                self.finish(databases);
                Move::Report(cut)
            }
            3 if runs => {
                self.cut_off = true;
                Move::ReportAndLinger(cut)
            }
            4 | 5 if runs && self.access == Some(Access::Transaction) && self.waiver == Waiver::None => {
                self.waiver = Waiver::Asked;
                Move::AskWaiver
            }
            _ => {
                let kinds = [ErrorKind::Connection, ErrorKind::Connection, ErrorKind::Sql, ErrorKind::Timeout];
                Move::Report(failure(kinds[rng.usize(..kinds.len())], self.start(databases, rng)))
            }
        }
    }

    pub fn stop_running_ahead(&mut self) -> Vec<Passed> {
        self.ahead.clear();
        self.passed.clone()
    }

    /// Runs some of the statements.
    fn start(&self, databases: &mut Databases, rng: &mut Rng) -> Effect {
        if self.settles.is_none() && self.access == Some(Access::Autocommit) && rng.bool() {
            self.write(databases, false);
            return Effect::Partial;
        }
        Effect::None
    }

    fn finish(&self, databases: &mut Databases) -> Outcome {
        match &self.settles {
            None => self.commit(databases),
            Some((_, false)) => settled(false),
            Some((token, true)) => {
                databases.voids.insert((self.target.clone(), token.clone(), self.key.0));
                databases.receipts.get(&(self.target.clone(), self.key)).cloned().unwrap_or(settled(true))
            }
        }
    }

    fn commit(&self, databases: &mut Databases) -> Outcome {
        if self.access == Some(Access::Transaction) && self.waiver == Waiver::None {
            let key = (self.target.clone(), self.key);
            if databases.voids.contains(&(self.target.clone(), self.token.clone(), self.key.0)) {
                return failure(ErrorKind::Connection, Effect::None);
            }
            if let Some(earlier) = databases.receipts.get(&key) {
                return earlier.clone();
            }
            databases.receipts.insert(key, self.success.clone());
        }
        if matches!(self.access, Some(Access::Transaction | Access::Autocommit)) {
            self.write(databases, true);
        }
        self.success.clone()
    }

    fn write(&self, databases: &mut Databases, whole: bool) {
        databases.commits.entry(self.key).or_default().push(Commit { target: self.target.clone(), whole });
    }
}
