//! Many calls in three round trips: their values are bound to variables, and one message executes them all.
//!
//! The server runs each by itself, in order, and skips those after an error.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use jiff::tz::TimeZone;
use mysql_async::consts::ColumnFlags;
use mysql_async::consts::ColumnType::*;
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, Statement, Value};
use phaseline_values::{BatchSink, Failure, FailureKind, Result};

use super::link::{Fault, Link, Rows, text_of};
use super::read::Reader;
use super::zone::Zone;
use super::{errors, types, values};
use crate::driver::{Executed, has_code};
use crate::pipeline::{Answer, Answers, Call, Template};
use crate::spool::Spool;

const FEWEST_CALLS: usize = 6;
const MOST_CALLS: usize = 512;
const MOST_VALUES: usize = 4096;
/// Well below any server's `max_allowed_packet`.
const MOST_BYTES: usize = 512 << 10;
/// What a column of doubles has for decimals unless it is rounded for show.
const NOT_FIXED: u8 = 31;

/// The statements that have been given names on the server.
#[derive(Default)]
pub struct Together {
    numbers: HashMap<String, usize>,
    /// The server would not name a statement or set a variable.
    refused: bool,
}

/// Calls that are ready to go.
pub struct Bundle<'c> {
    calls: &'c [Call],
    /// One for each call.
    executes: Vec<String>,
}

struct Spooled<'a>(&'a mut Spool);

#[async_trait]
impl BatchSink for Spooled<'_> {
    async fn start(&mut self, _: SchemaRef) -> Result<()> {
        Ok(())
    }

    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.0.push(batch).await
    }
}

/// It has one result, and leaves the session as it is.
fn suits(template: &Template) -> bool {
    let sql = template.sql();
    let is_plain = (sql.is_query() || sql.is_plain_change()) && !sql.text.contains(';');
    is_plain && !template.parameters.is_empty() && !sql.mentions("release_all_locks")
}

/// Results come as text here, in which the server rounds or pads some types.
fn is_exact_as_text(column: &Column) -> bool {
    match column.column_type() {
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_TIME | MYSQL_TYPE_TIME2 => false,
        MYSQL_TYPE_DOUBLE => column.decimals() >= NOT_FIXED,
        _ => !column.flags().contains(ColumnFlags::ZEROFILL_FLAG),
    }
}

async fn set_variables(link: &mut Link, values: Vec<Value>) -> Result<()> {
    let assignments: Vec<_> = (0..values.len()).map(|at| format!("@phaseline_{at}=?")).collect();
    // Anew each time, since MySQL would convert these values to the types of the last.
    let statement = link.prepare(&format!("SET {}", assignments.join(","))).await?;
    let outcome = link.run(&statement, values, Rows::Dropped).await;
    link.close(statement).await.and(outcome.map(drop))
}

impl Together {
    pub fn may_take(calls: &[Call]) -> bool {
        calls.get(..FEWEST_CALLS).is_some_and(|first| first.iter().all(|call| suits(&call.template)))
    }

    /// Takes as many of `calls` as it can, if those are enough. `prepared` are the statements that have run by themselves.
    pub async fn bundle<'c>(
        &mut self,
        link: &mut Link,
        prepared: &HashMap<String, Statement>,
        calls: &'c [Call],
        (zone, session_zone): (&TimeZone, &Zone),
    ) -> Result<Option<Bundle<'c>>> {
        let (mut executes, mut all, mut bytes, mut new) = (Vec::new(), Vec::new(), 0, Vec::new());
        for call in calls.iter().take(MOST_CALLS).take_while(|call| !self.refused && suits(&call.template)) {
            let Ok((text, values)) = values::bind(call, zone, session_zone) else { break };
            let Some(statement) = prepared.get(&*text) else { break };
            bytes += values.iter().map(|it| if let Value::Bytes(bytes) = it { bytes.len() } else { 0 }).sum::<usize>();
            let is_exact = !call.template.wants_result || statement.columns().iter().all(is_exact_as_text);
            if !is_exact || bytes > MOST_BYTES || all.len() + values.len() > MOST_VALUES {
                break;
            }
            let number = self.numbers.get(&*text).copied().unwrap_or_else(|| {
                let place = new.iter().position(|it| *it == text).unwrap_or(new.len());
                new.extend((place == new.len()).then_some(text));
                self.numbers.len() + place
            });
            let mut execute = format!("EXECUTE phaseline_{number} USING ");
            for at in all.len()..all.len() + values.len() {
                let _ = write!(execute, "@phaseline_{at},");
            }
            execute.pop();
            executes.push(execute);
            all.extend(values);
        }
        if executes.len() < FEWEST_CALLS {
            return Ok(None);
        }
        let sending = async {
            for text in new {
                set_variables(link, vec![Value::Bytes(text.as_bytes().into())]).await?;
                link.own(&format!("PREPARE phaseline_{} FROM @phaseline_0", self.numbers.len())).await?;
                self.numbers.insert(text.into_owned(), self.numbers.len());
            }
            set_variables(link, all).await
        };
        match sending.await {
            Ok(()) => Ok(Some(Bundle { calls: &calls[..executes.len()], executes })),
            Err(failure) if failure.transient || link.out_of_step || has_code(&failure, &[errors::INTERRUPTED]) => {
                Err(failure)
            }
            Err(_) => {
                self.refused = true;
                Ok(None)
            }
        }
    }
}

impl Bundle<'_> {
    /// Adds the level, number and text of each warning to `warnings`, if there is one.
    pub async fn run(
        &self,
        link: &mut Link,
        zone: Arc<Zone>,
        warnings: Option<&mut Vec<Vec<String>>>,
    ) -> Result<Answers> {
        let (mut answers, after) = (Answers::default(), if warnings.is_some() { ";SHOW WARNINGS;" } else { ";" });
        let sql: String = self.executes.iter().flat_map(|execute| [execute, after]).collect();
        let mut sink = Spooled(&mut answers.results);
        let mut reader = Reader::new(&mut sink, zone);
        link.start()?;
        let outcome = self.read(&mut link.connection, &sql, &mut reader, &mut answers.each, warnings).await;
        match link.end(outcome, "") {
            Err(failure) if link.out_of_step || failure.kind != FailureKind::Sql => return Err(failure),
            // No call is left whose refusal it could be.
            Err(failure) if answers.each.len() == self.calls.len() => return Err(failure),
            outcome => answers.refusal = outcome.err(),
        }
        reader.flush().await?;
        Ok(answers)
    }

    async fn read(
        &self,
        connection: &mut Conn,
        sql: &str,
        reader: &mut Reader<'_>,
        answers: &mut Vec<Answer>,
        mut warnings: Option<&mut Vec<Vec<String>>>,
    ) -> Result<(), Fault> {
        let mut results = connection.query_iter(sql.trim_end_matches(';')).await?;
        let mut reading = None::<(usize, Arc<[Column]>, SchemaRef)>;
        for call in self.calls {
            let Some(columns) = results.columns() else {
                // An error stands in the result's place.
                results.next().await?;
                return Err(Fault::Reader(Failure::internal("a call got no answer")));
            };
            let (had_result, is_read) = (!columns.is_empty(), !columns.is_empty() && call.template.wants_result);
            let changed = if had_result { 0 } else { results.affected_rows() };
            if is_read && reading.as_ref().is_none_or(|(id, last, _)| *id != call.template_id() || *last != columns) {
                reader.flush().await.map_err(Fault::Reader)?;
                reader.start(&columns).await.map_err(Fault::Reader)?;
                reading = Some((call.template_id(), columns.clone(), types::result_schema(&columns)));
            }
            let mut rows = changed;
            while let Some(row) = results.next().await? {
                rows += 1;
                if is_read {
                    reader.push(&row).await.map_err(Fault::Reader)?;
                }
            }
            let columns = reading.as_ref().filter(|_| is_read).map(|(.., schema)| schema.clone());
            answers.push(Answer { executed: Executed { rows, had_result }, changed: None, columns });
            if let Some(warnings) = &mut warnings {
                // A statement that has none may leave an earlier one's standing.
                let are_new = results.warnings() > 0;
                while let Some(row) = results.next().await? {
                    warnings.extend(are_new.then(|| row.unwrap().iter().map(text_of).collect()));
                }
            }
        }
        Ok(())
    }
}
