//! What a failed publish has defined, on a database where no rollback undoes that.

use phaseline_values::{Failure, FailureKind, Result};

use super::dialects::Publishing;
use crate::driver::Table;
use crate::run::Run;

#[derive(Default)]
pub struct Made {
    pub table: bool,
    pub columns: Vec<String>,
}

impl Run {
    /// Drops a table that was made for nothing, and adds to `failure` whatever stays.
    pub(super) async fn clear_up(&mut self, table: &Table, made: Made, mut failure: Failure) -> Failure {
        let Publishing { defines_first, seize, .. } = self.publishing();
        if !defines_first {
            return failure;
        }
        let has_verdict = matches!(failure.kind, FailureKind::Sql | FailureKind::Data) && !failure.transient;
        if made.table && !(has_verdict && self.drop_if_empty(table).await.unwrap_or(false)) {
            failure.message += &format!("\nThis step created {}, which stays.", table.shown());
        }
        for name in made.columns {
            failure.message += &format!("\nThis step added the column {name} to {}, and it stays.", table.shown());
        }
        // Another publish may have dropped it in this way, and the next attempt will create it.
        let missing = (self.database.facts().missing_name)(&failure).and_then(|name| name.split_once('.'));
        failure.transient |= seize.is_some() && missing.map(|(_, name)| name) == table.parts.last().map(String::as_str);
        failure
    }

    /// Others may have put rows into it since it was made.
    async fn drop_if_empty(&mut self, table: &Table) -> Result<bool> {
        let Some(seize) = self.publishing().seize else { return Ok(false) };
        self.own(&seize(table)).await?;
        let is_empty = self.look_up(&format!("SELECT 1 FROM {} LIMIT 1", table.quoted)).await?.is_empty();
        if is_empty {
            self.own(&format!("DROP TABLE {}", table.quoted)).await?;
        }
        Ok(is_empty)
    }
}
