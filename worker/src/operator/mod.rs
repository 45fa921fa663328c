//! Runs one step: joins its sources and its sinks to a driver or to the engine, under its timeout.

mod account;
mod chain;
mod database;
mod files;
mod head;
mod inputs;
mod output;
mod pipe;
mod scripts;

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use jiff::tz::TimeZone;
use phaseline_drivers::{Observer, Ran};
use phaseline_engine::Intake;
use phaseline_proto::v1::{self, ErrorKind, Success};
use phaseline_spec::ConnectionInfo;
use phaseline_spec::plan::{Action, Convert, PerRow, RowWork, Rows, Step};
use phaseline_spec::sql::{Bindings, Script};
use phaseline_values::column::{self, Spelling};
use phaseline_values::notation::Stated;
use phaseline_values::{BatchSink, Failure, FailureKind, Result};
use tracing::Instrument;

use self::account::Tally;
use self::chain::Links;
use self::output::{Outputs, Sample};
use crate::outcome;
use crate::task::Claimed;

/// How many of the rows that a check finds are shown.
const CHECK_ROWS: usize = 5;

struct Operator<'a> {
    task: &'a Claimed<'a>,
    given: &'a v1::Operator,
    step: &'a Step,
    bindings: Bindings<'a>,
    links: Links,
    tally: Arc<Tally>,
}

impl Claimed<'_> {
    pub async fn run_operator(&self, given: &v1::Operator) -> Result<Success, v1::Failure> {
        match given.followers.is_empty() {
            true => self.run_step(given, Links::default()).await,
            false => Box::pin(self.run_chain(given)).await,
        }
    }

    async fn run_step(&self, given: &v1::Operator, links: Links) -> Result<Success, v1::Failure> {
        let step: Step = serde_json::from_slice(&given.step).map_err(|error| self.too_new(&error.to_string()))?;
        let (attempt, assignment) = (self.attempt, self.assignment);
        attempt.enter_step(&step.name, given.secrets.values());
        attempt.say(format!("attempt {} started on {}", assignment.attempt_number, self.worker.settings.name));
        let span = self.step_span(&step);
        let step_values = self.step_values(given, &step).await.map_err(|failure| outcome::failure(attempt, failure));
        let step_values = step_values.inspect_err(|failure| self.step_failed(&step, &span, failure))?;
        let bindings = Bindings {
            execution_id: &attempt.id.job_id,
            job_name: &assignment.job_name,
            job_status: &assignment.job_status,
            secrets: &given.secrets,
            step_values: &step_values,
        };
        let operator =
            Operator { task: self, given, step: &step, bindings, links, tally: Arc::new(Tally::new(attempt.clone())) };
        let outcome = phaseline_drivers::with_few_spans(operator.run_in_time()).instrument(span.clone()).await;
        self.step_ended(&step, &span, &outcome);
        if let Ok(success) = &outcome {
            // In a chain, another step has the log by now.
            attempt.enter_step(&step.name, given.secrets.values());
            attempt.say(format!("succeeded, rows: {}", success.rows));
        }
        outcome
    }
}

impl Operator<'_> {
    /// The work is told to stop and then awaited, not dropped: it must stop its query, and may have committed.
    async fn run_in_time(&self) -> Result<Success, v1::Failure> {
        let (attempt, mut work, mut expired) = (self.task.attempt, pin!(self.run()), None);
        let in_time = match self.step.policy.timeout {
            Some(limit) => tokio::time::timeout(limit, &mut work).await.ok(),
            None => Some((&mut work).await),
        };
        let result = match in_time {
            Some(result) => result,
            None => {
                expired = self.step.policy.timeout.filter(|_| !attempt.stop.is_cancelled());
                attempt.stop.cancel();
                work.await
            }
        };
        let outcome = result.map_err(|mut failure| {
            let (place, stopped) = (failure.place.take(), failure.kind == FailureKind::Stopped);
            let mut failure = outcome::failure(attempt, failure);
            if let Some(limit) = expired.filter(|_| stopped) {
                failure.error =
                    Some(v1::Error::new(ErrorKind::Timeout, format!("stopped at its timeout of {limit:?}")));
                failure.transient = false;
            }
            if let (Some(error), Some(place), Some(script)) =
                (&mut failure.error, place, self.step.action.scripts().first())
            {
                outcome::locate(error, &place, script, &self.bindings);
            }
            failure
        });
        match outcome {
            Ok(success) => Ok(self.account_for_success(success)),
            Err(failure) => Err(self.account_for_failure(failure).await),
        }
    }

    /// The larger futures are boxed, so that a plain script does not pay for their size.
    async fn run(&self) -> Result<Success> {
        self.check_connections()?;
        let mut outputs = Outputs::new(self);
        let mut success = Success::default();
        match &self.step.action {
            Action::Sql(_) | Action::ReadTable(_) if self.step.conversion.is_some() => {
                return Box::pin(self.ingest_converted(outputs)).await;
            }
            Action::Sql(sql) => {
                let (work, rows) = self.run_script(sql, sql.makes_dataset.then_some(&mut outputs.rows)).await?;
                return self.commit(work, outputs, Success { rows, ..success }).await;
            }
            Action::ReadTable(read) => {
                let work = Box::pin(self.read_table(read, &mut outputs.rows)).await?;
                return self.commit(work, outputs, success).await;
            }
            Action::WriteTable(target) => return Box::pin(self.write_table(target, outputs)).await,
            Action::PerRow(per_row) => return Box::pin(self.for_each_row(per_row, outputs)).await,
            Action::WriteFile(file) => return Box::pin(self.write_file(file, outputs)).await,
            Action::Query(script) => Box::pin(self.query(script, &mut outputs.rows)).await?,
            Action::ReadFile(file) => success = Box::pin(self.read_file(file, &mut outputs)).await?,
            Action::Rows(_) => return Box::pin(self.ingest_converted(outputs)).await,
            Action::Convert(convert) => success = Box::pin(self.convert(convert, &mut outputs)).await?,
            Action::Check(query) => Box::pin(self.check(query)).await?,
            Action::Inspect(action) => {
                let storage = self.task.attempt.unless_stopped(Box::pin(self.inspect_storage(action))).await?;
                let notes = Box::pin(self.inspect(action)).await?.into_iter().chain(storage);
                success.notes = notes.map(|note| self.task.attempt.presentable(note)).collect();
            }
        }
        outputs.finish(success).await
    }

    /// A connection may be removed, or pointed at another kind of database, while its jobs wait.
    fn check_connections(&self) -> Result<()> {
        let (action, url) = (&self.step.action, &self.given.connection_url);
        let gone = |name| format!("the connection `{name}` was removed after the job was submitted; add it, and rerun");
        let is_suited = || match ConnectionInfo::from_url(url) {
            // Its values would be quoted by another database's rules.
            Ok(ConnectionInfo::Database { dialect, .. }) => action.scripts().iter().all(|it| it.dialect == dialect),
            other => other.is_err(),
        };
        Err(Failure::connection(match (action.connection(), action.storage(), &self.given.file) {
            (Some(name), ..) if url.is_empty() => gone(name),
            (_, Some(name), Some(v1::operator::File::StorageUrl(url))) if url.is_empty() => gone(name),
            (Some(name), ..) if !is_suited() => {
                format!("the connection `{name}` is of another kind than when the job was submitted; submit it again")
            }
            _ => return Ok(()),
        }))
    }

    fn zone(&self) -> Result<TimeZone> {
        TimeZone::get(&self.task.assignment.timezone).map_err(|error| Failure::internal(error.to_string()))
    }

    async fn query(&self, script: &Script, sink: &mut dyn BatchSink) -> Result<()> {
        let sql = script.render(0, &self.bindings).map_err(|problem| Failure::sql(problem).at(0, None))?;
        let query = self.task.worker.engine.query(&sql, self.tables().await?, &self.task.assignment.timezone, sink);
        let (started, outcome) = (Instant::now(), self.task.attempt.unless_stopped(query).await);
        self.tally.statement_ran(Ran { index: 0, took: started.elapsed(), rows: None, succeeded: outcome.is_ok() });
        outcome
    }

    /// An ingest of `rows`, or from a database with `schema` or `on_row_error`.
    async fn ingest_converted(&self, mut outputs: Outputs<'_>) -> Result<Success> {
        let Convert { columns, row_errors } = self.step.conversion.clone().unwrap_or_default();
        let mut errors = outputs.errors.under(row_errors);
        let mut intake = Intake::new(&columns, self.zone()?, &mut errors, &mut outputs.rows);
        let work = match &self.step.action {
            Action::Sql(sql) => Some(self.run_script(sql, Some(&mut intake)).await?.0),
            Action::ReadTable(read) => Some(self.read_table(read, &mut intake).await?),
            Action::Rows(rows) => {
                intake = intake.with_notations(Stated::default());
                self.task.attempt.unless_stopped(write_rows(rows, &mut intake)).await.map(|()| None)?
            }
            _ => return Err(Failure::internal("only an ingest takes a `schema` of its own")),
        };
        let notes = intake.finish().map_err(|failure| match &work {
            Some(work) => Failure { effect: work.effect_so_far(), ..failure },
            None => failure,
        })?;
        let success = Success { notes, ..self.success_with(&errors) };
        match work {
            Some(work) => self.commit(work, outputs, success).await,
            None => outputs.finish(success).await,
        }
    }

    async fn convert(&self, convert: &Convert, outputs: &mut Outputs<'_>) -> Result<Success> {
        let (input, mut errors) = (self.input().await?, outputs.errors.under(convert.row_errors));
        let converting =
            phaseline_engine::apply_schema(input, &convert.columns, self.zone()?, &mut errors, &mut outputs.rows);
        self.task.attempt.unless_stopped(converting).await?;
        Ok(self.success_with(&errors))
    }

    async fn check(&self, query: &Action) -> Result<()> {
        let mut found = Sample::new(CHECK_ROWS);
        match query {
            Action::Sql(sql) => drop(self.run_script(sql, Some(&mut found)).await?.0.commit("").await?),
            Action::Query(script) => self.query(script, &mut found).await?,
            _ => return Err(Failure::internal("a check must be a query")),
        }
        if found.rows == 0 {
            return Ok(());
        }
        let mut message = format!("the check found {} {}:", found.rows, if found.rows == 1 { "row" } else { "rows" });
        for row in &found.shown.rows {
            let values = found.shown.columns.iter().zip(&row.values);
            let values = values.map(|(name, value)| format!("{name} = {}", value.text.as_deref().unwrap_or("NULL")));
            message += &format!("\n{}", values.collect::<Vec<_>>().join(", "));
        }
        Err(Failure::new(FailureKind::Check, message))
    }

    /// Returns what could not be checked.
    async fn inspect(&self, action: &Action) -> Result<Vec<String>> {
        let worker = self.task.worker;
        if action.connection().is_some() {
            return worker
                .databases
                .inspect(&self.given.connection_url, action, &self.bindings, self.driver_attempt()?)
                .await;
        }
        let unchecked = match (action, action.scripts().first()) {
            (Action::PerRow(PerRow { work: RowWork::Files(_), .. }), _) => "its scripts, which the rows name",
            (Action::PerRow(_), _) => "its SQL, since each row names the database",
            (_, Some(script)) => match script.render_for_check(0, &self.bindings) {
                Some(sql) => worker.engine.check_syntax(&sql).await.map(|()| "the names of columns and functions")?,
                None => "its SQL, which depends on the data",
            },
            (Action::ReadFile(_), _) => "what is in the file",
            (Action::WriteFile(_), _) => "that the file can be written",
            (Action::Convert(_), _) => "that its columns exist and their values fit",
            _ => return Ok(Vec::new()),
        };
        Ok(vec![format!("not checked: {unchecked}")])
    }
}

async fn write_rows(rows: &Rows, sink: &mut dyn BatchSink) -> Result<()> {
    let fields = rows.columns.iter().map(|column| match column.quoted {
        true => Field::new(&column.name, DataType::Utf8, true),
        false => column::spelled(&column.name, Spelling::Any),
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    sink.start(schema.clone()).await?;
    if rows.columns.is_empty() {
        return Ok(());
    }
    let arrays = rows.columns.iter().map(|column| Arc::new(column.values.iter().collect::<StringArray>()) as ArrayRef);
    let batch = RecordBatch::try_new(schema, arrays.collect()).map_err(|error| Failure::internal(error.to_string()))?;
    sink.write(batch).await
}
