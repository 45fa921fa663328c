//! Says what a step has left in its database or storage, and never more than is known. Nothing else may say it.

use phaseline_proto::v1::{Account, ErrorKind, State};
use phaseline_spec::plan::{Access, Action, OnRowError};
use phaseline_spec::sql::StatementKind;

use crate::machine::{Job, StepStatus};

pub fn committed(job: &Job, step: usize) -> String {
    let (action, status) = (&job.plan.steps[step].action, &job.steps[step]);
    let sentence = match (action, action.access()) {
        (Action::WriteFile(_), _) => file(status).into(),
        (_, None) => return "Nothing: the step writes to no database or file.".into(),
        (_, Some(Access::Read)) => return "Nothing: the step only reads.".into(),
        _ => database(action, status),
    };
    if !status.took_effect_before {
        return sentence;
    }
    let sentence = sentence.strip_prefix(NOTHING).map_or(sentence.clone(), |rest| format!("{NOTHING} more{rest}"));
    format!("Whatever it committed before the rerun stays. {sentence}")
}

/// The same, of a step that has not succeeded and may have left changes all the same. Otherwise empty.
pub fn left_behind(job: &Job, step: usize) -> String {
    let status = &job.steps[step];
    let has_tried = status.state.has_ended() && !status.never_ran();
    let is_open = status.success.is_none() && (has_tried || status.partly_committed || status.took_effect_before);
    is_open.then(|| committed(job, step)).filter(|sentence| !sentence.starts_with(NOTHING)).unwrap_or_default()
}

/// Starts every sentence that rules out a change, and no other.
const NOTHING: &str = "Nothing";
const NOT_ENDED: &str = "Not known yet: the step has not ended.";
const NOT_RUN: &str = "Nothing: the step did not run.";

fn file(status: &StepStatus) -> &'static str {
    let is_refused = status.error.as_ref().is_some_and(|error| error.kind() == ErrorKind::Data);
    match status.state {
        State::Succeeded => "The whole file is written.",
        State::Queued | State::Running => NOT_ENDED,
        _ if status.never_ran() && status.attempts == 0 => NOT_RUN,
        _ if is_refused && status.attempts == 1 => "Nothing: the file was not written.",
        _ => "The file is either as it was or written whole, never in part.",
    }
}

fn database(action: &Action, status: &StepStatus) -> String {
    if let Some(success) = &status.success {
        return match (success.row_errors, action) {
            (0, _) => format!("All of its work is committed{}.", own_rollbacks(action, usize::MAX)),
            (failed, Action::WriteTable(_)) => format!("All rows are committed, except the {failed} rejected."),
            (failed, _) => format!("All of its work is committed, except what failed for {}.", rows(failed)),
        };
    }
    if !status.state.has_ended() {
        return NOT_ENDED.into();
    }
    let known = status.account().and_then(|account| known_part(action, account));
    if status.is_in_doubt() {
        return match known {
            Some(known) => format!("{known} What became of the rest is unknown: check the database."),
            None => "Unknown: the step is in doubt, so check the database.".into(),
        };
    }
    let has_run = status.account().is_some_and(|account| !account.timings.is_empty());
    match known {
        Some(known) if status.partly_committed => known + &rest(status),
        _ if status.partly_committed => "Some of its work may be committed: check the database.".into(),
        _ if status.never_ran() => NOT_RUN.into(),
        _ if has_run && action.access() == Some(Access::Transaction) => {
            "Nothing: its transaction was rolled back.".into()
        }
        _ => "Nothing was committed.".into(),
    }
}

/// What a failed attempt saw committed.
fn known_part(action: &Action, account: &Account) -> Option<String> {
    let less = own_rollbacks(action, account.committed as usize);
    match (account.committed, account.committed_rows) {
        (0, 0) => None,
        (0, done) => {
            let rejects = matches!(action, Action::PerRow(plan) if plan.row_errors.on_error != OnRowError::Fail);
            let rejected = if rejects { ", except any that were rejected" } else { "" };
            let (done, less) = (rows(done), own_rollbacks(action, usize::MAX));
            Some(format!("The work for at least the first {done} of its input is committed{rejected}{less}."))
        }
        (1, _) => Some(format!("Statement 1 is committed{less}.")),
        (last, _) => Some(format!("Statements 1 to {last} are committed{less}.")),
    }
}

/// Of the statements after those that are known to be committed.
fn rest(status: &StepStatus) -> String {
    let Some(account) = status.account().filter(|account| account.committed > 0) else { return String::new() };
    let next = account.committed + 1;
    let was_started = account.timings.last().is_some_and(|last| last.statement >= next);
    let rest = match was_started {
        _ if account.finished >= next && account.more_may_stay => {
            format!(" Some of the work from statement {next} on may be committed too: check the database.")
        }
        _ if account.finished >= next => format!(" The transaction from statement {next} on was not seen to commit."),
        true if account.more_may_stay => {
            format!(" Statement {next} did not finish, but may have committed a part: check the database.")
        }
        true => format!(" Statement {next} did not finish, and none ran after it."),
        false => String::new(),
    };
    if status.attempts > 1 { rest + " Earlier attempts may have committed more." } else { rest }
}

/// A caveat, if the first `statements` end a transaction without committing it.
fn own_rollbacks(action: &Action, statements: usize) -> &'static str {
    let is_two_phase = |text: &str| text.starts_with("PREPARE TRANSACTION") || text.starts_with("XA ");
    let caveats = action.scripts().into_iter().flat_map(|script| {
        script.statements.iter().take(statements).enumerate().map(move |(index, statement)| match statement.kind {
            StatementKind::Rollback => ", less what the script rolled back",
            StatementKind::OutsideTransaction if is_two_phase(&script.summary(index).to_uppercase()) => {
                ", less what the script rolled back or only prepared"
            }
            _ => "",
        })
    });
    caveats.max_by_key(|caveat| caveat.len()).unwrap_or_default()
}

fn rows(count: u64) -> String {
    format!("{count} {}", if count == 1 { "row" } else { "rows" })
}
