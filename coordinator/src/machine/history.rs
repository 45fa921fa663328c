//! A step's attempts, and the cause of a job's failure.
//!
//! The latest attempt is read off the step's status. It is stored only once that status no longer tells of it.

use phaseline_proto::v1::{Account, Error, ErrorKind, State};
use phaseline_proto::{WORKER_LOST, is_default};
use serde::{Deserialize, Serialize};

use super::{Job, StepStatus};
use crate::time::Time;

/// Of more stored attempts than this, the first few and the latest stay.
pub(super) const MOST_ATTEMPTS: usize = 20;
const FIRST_ATTEMPTS: usize = 5;
const LONGEST_PROBLEM: usize = 300;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub number: u32,
    pub worker: String,
    pub started_at: Time,
    pub finished_at: Option<Time>,
    pub state: State,
    /// With one line of its message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Error>,
}

fn brief(error: &Error) -> Error {
    let line = error.message.lines().next().unwrap_or_default();
    let end = line.floor_char_boundary(LONGEST_PROBLEM);
    let message = [&line[..end], if end < line.len() { "…" } else { "" }].concat();
    Error { message, code: error.code.clone(), source: None, hint: String::new(), ..*error }
}

impl StepStatus {
    /// The attempt that the status itself tells of.
    pub fn latest_attempt(&self) -> Option<Attempt> {
        let is_stored = self.history.last().map_or(0, |last| last.number) == self.attempts;
        let started_at = self.retried_at.or(self.started_at).filter(|_| !is_stored)?;
        // While it runs, the error is still that of the attempt before.
        let error = self.error.as_ref().filter(|_| self.state.has_ended() || self.settling().is_some());
        Some(Attempt {
            number: self.attempts,
            worker: self.worker.clone(),
            started_at,
            finished_at: self.finished_at,
            state: self.state,
            error: error.map(brief),
        })
    }

    /// Oldest first.
    pub fn all_attempts(&self) -> impl Iterator<Item = Attempt> {
        self.history.iter().cloned().chain(self.latest_attempt())
    }

    /// Of the latest attempt that has ended.
    pub fn account(&self) -> Option<&Account> {
        self.success.as_ref().map_or(&self.failed_account, |success| &success.account).as_deref()
    }

    /// Where the workbook of rejected rows lies in the dataset store.
    pub fn rejected_file(&self) -> Option<&str> {
        self.account().map(|account| account.rejected_file.as_str()).filter(|path| !path.is_empty())
    }

    /// Stores the latest attempt as it has ended.
    pub(super) fn store_attempt(&mut self) {
        self.remember(self.latest_attempt());
    }

    /// Stores the latest attempt as failed, although the step goes on.
    pub(super) fn store_failed_attempt(&mut self, error: &Error, now: Time) {
        let failed =
            |attempt| Attempt { finished_at: Some(now), state: State::Failed, error: Some(brief(error)), ..attempt };
        self.remember(self.latest_attempt().map(failed));
    }

    fn remember(&mut self, attempt: Option<Attempt>) {
        self.history.extend(attempt);
        if self.history.len() > MOST_ATTEMPTS {
            self.history.remove(FIRST_ATTEMPTS);
        }
    }
}

impl Job {
    /// The name and error of the first step that failed of itself.
    pub fn failed_step(&self) -> Option<(&str, &Error)> {
        let failed = self.steps.iter().enumerate().filter_map(|(step, status)| {
            let error = status.error.as_ref().filter(|_| self.is_failed_by(status))?;
            let is_brought_down = error.kind() == ErrorKind::Upstream || status.blocked_by.is_some_and(|by| by != step);
            Some(((is_brought_down, status.finished_at.unwrap_or(Time(i64::MAX))), step, error))
        });
        failed.min_by_key(|(order, ..)| *order).map(|(_, step, error)| (self.plan.steps[step].name.as_str(), error))
    }

    /// Empty if no step failed.
    pub(super) fn cause(&self) -> String {
        self.failed_step().map(|(name, error)| format!("{name}: {}", outline(error))).unwrap_or_default()
    }
}

/// An error in words that quote no value, and so can be shown to anyone who sees the job.
pub fn outline(error: &Error) -> String {
    let is_lost = error.code == WORKER_LOST;
    let mut words = match error.kind() {
        ErrorKind::InDoubt => "in doubt",
        _ if is_lost => "its worker was lost",
        ErrorKind::Sql => "SQL error",
        ErrorKind::Data => "data error",
        ErrorKind::Check => "the check found rows",
        ErrorKind::Connection => "connection error",
        ErrorKind::Timeout => "timed out",
        ErrorKind::Upstream => "not run, as an earlier step failed",
        ErrorKind::Internal | ErrorKind::Unspecified => "internal error",
    }
    .to_owned();
    if !error.code.is_empty() && !is_lost {
        words += &format!(" {}", error.code);
    }
    if error.statement > 0 {
        words += &format!(" in statement {}, line {}", error.statement, error.line);
    }
    words
}
