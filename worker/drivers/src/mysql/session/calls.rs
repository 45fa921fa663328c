//! Statements with a row's values, prepared once.

use async_trait::async_trait;
use jiff::tz::TimeZone;
use phaseline_spec::plan::Access;
use phaseline_values::{BatchSink, Failure, Result};

use super::{MOST_PREPARED, MOST_WARNINGS, MysqlSession};
use crate::driver::{Executed, Session};
use crate::mysql::together::Together;
use crate::mysql::values;
use crate::mysql::zone::Zone;
use crate::pipeline::{Answers, Call};
use crate::stepwise::Calls;

impl MysqlSession {
    pub(super) async fn close_prepared(&mut self) -> Result<()> {
        self.work.together = Together::default();
        for (_, statement) in std::mem::take(&mut self.work.prepared) {
            self.link.close(statement).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Calls for MysqlSession {
    async fn call(&mut self, call: &Call, zone: &TimeZone, sink: Option<&mut dyn BatchSink>) -> Result<Executed> {
        let sql = call.template.sql();
        if sql.text.is_empty() {
            return Ok(Executed::default());
        } else if call.template.parameters.is_empty() {
            return if let Some(sink) = sink { self.query(&sql, sink).await } else { self.execute(&sql).await };
        }
        self.admit(&sql).await?;
        let session_zone = if values::has_instants(call) { self.zone().await? } else { Zone::utc() };
        let (text, values) = values::bind(call, zone, &session_zone)?;
        let statement = match self.work.prepared.get(&*text) {
            Some(statement) => statement.clone(),
            None => {
                if self.work.prepared.len() >= MOST_PREPARED {
                    self.close_prepared().await?;
                }
                let statement = self.link.prepare(&text).await;
                let is_as_written = text == sql.text;
                let statement = statement.map_err(|it| Failure { place: it.place.filter(|_| is_as_written), ..it })?;
                self.work.prepared.insert(text.into_owned(), statement.clone());
                statement
            }
        };
        self.run(&sql, Some((&statement, values)), sink).await
    }

    async fn call_together(&mut self, calls: &[Call], zone: &TimeZone) -> Result<Option<Answers>> {
        let in_step = matches!(self.access(), Some(Access::Read | Access::Transaction)) && self.link.in_transaction;
        if !in_step || self.work.calls_ask || !Together::may_take(calls) {
            return Ok(None);
        }
        let session_zone = self.zone().await?;
        let Self { link, work, .. } = self;
        let bundle = work.together.bundle(link, &work.prepared, calls, (zone, &session_zone)).await?;
        let (Some(bundle), mut warnings) = (bundle, Vec::new()) else { return Ok(None) };
        let mut answers =
            bundle.run(link, session_zone, (work.warnings < MOST_WARNINGS).then_some(&mut warnings)).await?;
        for warning in warnings.iter().take(MOST_WARNINGS.saturating_sub(work.warnings)) {
            if let (Some(opening), [level, code, text]) = (&work.opening, &warning[..]) {
                opening.observer.log(format!("{level} {code}: {text}"));
            }
        }
        work.warnings += warnings.len();
        if let Some(refusal) = answers.refusal.take() {
            answers.refusal = Some(self.failed(&calls[answers.each.len()].template.sql(), true, refusal).await);
        }
        Ok(Some(answers))
    }
}
