//! What a statement that failed may have committed.

use phaseline_spec::plan::Access;
use phaseline_spec::sql::StatementKind;
use phaseline_values::{Effect, Failure, FailureKind};

use super::MysqlSession;
use crate::driver::has_code;
use crate::mysql::errors;
use crate::mysql::facts::{self, is_call};
use crate::statement::Sql;

impl MysqlSession {
    /// Completes a failure with what the statement may have committed.
    pub(super) async fn failed(&mut self, sql: &Sql<'_>, was_open: bool, mut failure: Failure) -> Failure {
        if failure.kind != FailureKind::Sql || self.link.out_of_step {
            return failure;
        }
        self.link.after_error().await;
        let (ended, has_begun) = (was_open && !self.link.in_transaction, self.link.last.completed > 0);
        let is_unread = !has_begun && has_code(&failure, &errors::SYNTAX) && !sql.is(&["CALL", "EXECUTE"]);
        let is_missing = has_code(&failure, &["1305"]) && !has_begun && {
            let name = failure.message.split(' ').nth(1).and_then(|name| name.rsplit('.').next());
            sql.is(&["CALL"]) && name.is_some_and(|name| facts::words(sql.text).take(3).any(|word| word == name))
        };
        let commits_first =
            was_open && sql.kind == StatementKind::OutsideTransaction && !has_code(&failure, &[errors::DEADLOCK]);
        if self.access() != Some(Access::Autocommit) {
            self.work.rolled_back |= ended;
        } else if (is_call(sql) || has_begun && sql.writes() || ended && commits_first) && !is_unread && !is_missing {
            failure.effect = Effect::Partial;
        }
        if sql.kind == StatementKind::Commit { self.without_verdict(failure) } else { failure }
    }

    /// Only a deadlock, which is how a cluster reports a conflict, proves that a COMMIT which failed did not commit.
    pub(super) fn without_verdict(&self, failure: Failure) -> Failure {
        let is_refusal = failure.kind != FailureKind::Sql || has_code(&failure, &[errors::DEADLOCK, errors::SYNTAX[0]]);
        if is_refusal { failure } else { errors::lost(&self.link.server.name, failure) }
    }
}
