//! `@pipelinedata()`: datasets as temporary tables, which end with the work's transaction or its session.

use std::sync::Arc;

use phaseline_spec::sql::{Bindings, Script, StatementKind};
use phaseline_values::{BatchSource, Failure, Result, View};

use crate::run::Run;
use crate::spans::{in_span, span};
use crate::statement::Sql;
use crate::stop::Lease;
use crate::tables::{matched_columns, unplaced};

/// Datasets, each with the name of its table.
pub type Temporary = [(String, Arc<dyn BatchSource>)];

/// How many statements open the script's transaction, and would be refused or misled after any query.
pub fn opening_statements(script: &Script, bindings: &Bindings<'_>, tables: &Temporary) -> usize {
    let mut opening = 0;
    for (index, statement) in script.statements.iter().enumerate() {
        let Ok(text) = script.render(index, bindings) else { break };
        let sql = Sql::new(&text, statement.kind);
        if sql.kind == StatementKind::SetTransaction
            || sql.is(&["LOCK"]) && !tables.iter().any(|(name, _)| sql.mentions(name))
        {
            opening = index + 1;
        } else if !sql.is(&["SET", "RESET"]) {
            break;
        }
    }
    opening
}

impl Run {
    /// None of this counts as the step's writing.
    pub async fn load_temporary(&mut self, tables: &Temporary) -> Result<()> {
        if tables.is_empty() {
            return Ok(());
        }
        while let Err(failure) = self.allow_temporary(true).await {
            self.reconnect(failure).await?;
        }
        for (name, source) in tables {
            let span = span(self.database.facts(), "INSERT", 0);
            in_span(span, self.load_one(name, &**source)).await.map_err(|failure| Failure {
                message: format!("cannot load @pipelinedata(): {failure}"),
                ..unplaced(failure)
            })?;
        }
        self.allow_temporary(false).await
    }

    /// Resetting the session would drop them too, but only after the step has ended.
    pub async fn drop_temporary(&mut self) {
        for dropping in std::mem::take(&mut self.lasting_tables) {
            if let Err(failure) = self.own(&dropping).await {
                tracing::debug!(%failure, "a temporary table stays until its session is reset");
            }
        }
    }

    async fn allow_temporary(&mut self, allow: bool) -> Result<()> {
        self.check()?;
        let Lease { session, stopper } = &mut self.lease;
        stopper.watch(session.allow_temporary(allow)).await.map_err(unplaced)
    }

    async fn load_one(&mut self, name: &str, source: &dyn BatchSource) -> Result<()> {
        let facts = self.database.facts();
        let table = (facts.temporary.table)(name);
        let (columns, notes) = self.column_definitions(&table, source, false).await?;
        notes.into_iter().for_each(|note| self.attempt.observer.log(note));
        self.own(&(facts.temporary.create)(&table, &columns, self.lease.session.in_transaction())).await?;
        if !self.lease.session.in_transaction() {
            self.lasting_tables.push((facts.temporary.drop)(&table));
        }
        let described = self.describe_created(&table).await?;
        let columns = matched_columns(facts, &table, &described, &source.schema(View::Spelled), true)?;
        self.load(&table, columns, source.read(View::Spelled)).await?;
        match facts.temporary.after_load {
            Some(statements) => self.own(&statements(&table)).await,
            None => Ok(()),
        }
    }
}
