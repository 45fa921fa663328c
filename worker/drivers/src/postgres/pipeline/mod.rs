//! Many statements before one Sync message.
//!
//! tokio-postgres ends every statement with a Sync, so the server answers each by itself and carries on after an error.
//! With one Sync it answers in bulk and skips all that follows an error, which makes it safe to send a COMMIT ahead.

pub mod exchange;
mod joining;
mod prepared;
pub mod typing;
mod values;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::datatypes::SchemaRef;
use bytes::{BufMut, BytesMut};
use fallible_iterator::FallibleIterator;
use phaseline_spec::sql::StatementKind;
use phaseline_values::{Failure, Result};
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;

pub use self::exchange::Exchange;
use self::exchange::{Description, malformed};
use self::joining::Next;
pub use self::prepared::Statements;
use self::prepared::{Prepared, ResultShape};
pub use self::values::Values;
use super::data::Decoder;
use super::errors::Report;
use crate::driver::Executed;
use crate::pipeline::{Answer, Answers, Call, Pipeline, Template};

/// More than this is not left waiting to be sent.
const SEGMENT_BYTES: usize = 1 << 20;
/// Values are turned into text for this many rows at a time.
const VALUE_ROWS: usize = 256;
const COPY_CHUNK: usize = 64 << 10;
/// The server's source files that find errors in a statement's text alone.
const GRAMMAR: [&str; 3] = ["scan.l", "gram.y", "parser.c"];

/// A template that is ready for calls.
struct Ready {
    prepared: Arc<Prepared>,
    outdates: bool,
    rows: Range<usize>,
    values: Vec<Values>,
}

struct Sent {
    prepared: Arc<Prepared>,
    /// Its Parse message went with it.
    parsed: bool,
}

pub struct Running<'a> {
    exchange: &'a mut Exchange,
    statements: &'a mut Statements,
    pipeline: &'a Pipeline,
    /// The calls that have yet to be answered.
    sent: Vec<Sent>,
    answers: Answers,
}

impl<'a> Running<'a> {
    pub fn new(exchange: &'a mut Exchange, statements: &'a mut Statements, pipeline: &'a Pipeline) -> Self {
        Self { exchange, statements, pipeline, sent: Vec::new(), answers: Answers::default() }
    }

    pub async fn finish(mut self) -> Result<Answers> {
        let unsent = self.send_all().await?;
        self.receive().await?;
        self.answers.refusal = self.answers.refusal.take().or(unsent);
        if self.answers.refusal.is_some() && self.statements.created {
            self.statements.clear();
        }
        Ok(self.answers)
    }

    /// Returns why a call could not be sent.
    async fn send_all(&mut self) -> Result<Option<Failure>> {
        let Pipeline { calls, stepwise, alone, zone, .. } = self.pipeline;
        let end = calls.iter().map(|call| call.row + 1).max().unwrap_or(0);
        let mut templates = HashMap::<usize, Ready>::new();
        // The next call, and the next at which rows may be joined.
        let (mut at, mut may_join) = (0, alone.start);
        while let Some(call) = calls.get(at) {
            let template = &*call.template;
            if !templates.contains_key(&call.template_id()) {
                if self.statements.is_full() {
                    self.statements.clear();
                    templates.clear();
                }
                let prepared = match self.prepare(template).await? {
                    Ok(prepared) => prepared,
                    Err(refusal) => return Ok(Some(refusal)),
                };
                self.statements.created |= template.sql().is(&["CREATE", "ALTER", "DROP"]);
                let ready = Ready { prepared, outdates: template.outdates_prepared(), rows: 0..0, values: Vec::new() };
                templates.insert(call.template_id(), ready);
            }
            let ready = templates.get_mut(&call.template_id()).expect("it was just put there");
            if at == may_join && at < alone.end {
                match self.join(&ready.prepared, &calls[at..alone.end]).await? {
                    Next::OneByOne(rows) => may_join += rows,
                    Next::Answered(0) => break,
                    Next::Answered(rows) => {
                        (at, may_join) = (at + rows, at + rows);
                        self.answers.joined = true;
                        continue;
                    }
                }
            }
            at += 1;
            if !ready.rows.contains(&call.row) {
                ready.rows = call.row..end.min(call.row + VALUE_ROWS);
                ready.values = Values::of(template, &ready.prepared, ready.rows.clone(), zone)?;
            }
            if let Some(misfit) = ready.values.iter().find_map(|it| it.get(call.row - ready.rows.start).err()) {
                return Ok(Some(misfit.clone()));
            }
            let parsed = encode(call, ready, &mut self.exchange.outbox).map_err(malformed)?;
            self.sent.push(Sent { prepared: ready.prepared.clone(), parsed });
            if ready.outdates {
                self.statements.clear();
                self.statements.created = true;
                templates.clear();
            }
            if (*stepwise || self.exchange.outbox.len() >= SEGMENT_BYTES) && !self.receive().await? {
                break;
            }
        }
        Ok(None)
    }

    /// Not before its first call, since an earlier call may make its tables.
    async fn prepare(&mut self, template: &Template) -> Result<Result<Arc<Prepared>>> {
        if let Some(prepared) = self.statements.get(template) {
            return Ok(Ok(prepared));
        }
        if template.text.contains('\0') {
            return Ok(Err(Failure::sql("the statement holds a NUL character")));
        }
        let mut description = Description::default();
        if template.wants_result || !template.parameters.is_empty() {
            self.receive().await?;
            if let Some(refusal) = &self.answers.refusal {
                return Ok(Err(refusal.clone()));
            }
            description = match describe(self.exchange, template).await? {
                Ok(description) => description,
                Err(refusal) => return Ok(Err(refusal)),
            };
        }
        Ok(Ok(self.statements.add(template, description)))
    }

    /// Sends what is waiting, and takes its answers. False if a call was refused.
    async fn receive(&mut self) -> Result<bool> {
        let (sent, first) = (std::mem::take(&mut self.sent), self.answers.each.len());
        if !sent.is_empty() {
            self.exchange.sync();
        }
        let Self { exchange, answers, pipeline, .. } = self;
        let (mut decoding, mut ranges, mut returned) = (None::<(&ResultShape, Decoder)>, Vec::new(), 0);
        while let Some(message) = exchange.next().await? {
            // A statement outside a transaction commits at the Sync, and so can fail after it has been answered.
            let at = (answers.each.len() - first).min(sent.len() - 1);
            let prepared = &*sent[at].prepared;
            match message {
                Message::RowDescription(body) if prepared.description.columns != Some(exchange::columns(&body)?) => {
                    return Err(Failure::sql("the statement's columns changed while the step ran").transient());
                }
                Message::DataRow(row) => {
                    returned += 1;
                    let Some(shape) = &prepared.result else { continue };
                    if let Some((_, mut other)) = decoding.take_if(|(current, _)| !std::ptr::eq(*current, shape))
                        && let Some(batch) = other.take()?
                    {
                        answers.results.push(batch).await?;
                    }
                    let new = || (shape, Decoder::new(shape.schema.clone(), shape.sent_as.iter()));
                    ranges.clear();
                    for range in row.ranges().iterator() {
                        ranges.push(range.map_err(malformed)?);
                    }
                    let value = |index: usize| Ok(ranges.get(index).cloned().flatten().map(|at| &row.buffer()[at]));
                    if let Some(batch) = decoding.get_or_insert_with(new).1.push(value).map_err(unreadable)? {
                        answers.results.push(batch).await?;
                    }
                }
                Message::CopyData(_) => returned += 1,
                Message::EmptyQueryResponse => {
                    answers.each.push(Answer { changed: None, executed: Executed::default(), columns: None })
                }
                Message::CommandComplete(done) => {
                    let columns = prepared.result.as_ref().map(|shape| shape.schema.clone());
                    let count = done.tag().map_err(malformed)?.rsplit(' ').next().and_then(|last| last.parse().ok());
                    let had_result = returned > 0 || columns.is_some();
                    let rows = if had_result { std::mem::take(&mut returned) } else { count.unwrap_or(0) };
                    let executed = Executed { rows, had_result };
                    answers.each.push(Answer { executed, changed: None, columns });
                }
                Message::ErrorResponse(error) => {
                    answers.each.truncate(first + at);
                    let (report, sql) = (Report::read(error.fields()), &pipeline.calls[first + at].template.text);
                    answers.refusal = Some(report.map_err(malformed)?.failure(&exchange.database, sql, 0));
                    sent[at..].iter().filter(|it| it.parsed).for_each(|it| it.prepared.parsed.store(false, Relaxed));
                }
                _ => {}
            }
        }
        if let Some(batch) = decoding.map(|(_, mut decoder)| decoder.take()).transpose()?.flatten() {
            answers.results.push(batch).await?;
        }
        Ok(answers.refusal.is_none())
    }
}

fn unreadable(error: super::data::Error) -> Failure {
    Failure::data(format!("in a row's result, {error}"))
}

/// Returns whether the statement's text went along.
fn encode(call: &Call, Ready { prepared, rows, values, .. }: &Ready, out: &mut BytesMut) -> std::io::Result<bool> {
    let (template, name) = (&*call.template, &*prepared.name);
    let parses = name.is_empty() || !prepared.parsed.swap(true, Relaxed);
    if parses {
        if !name.is_empty() {
            frontend::close(b'S', name, out)?;
        }
        frontend::parse(name, &template.text, prepared.description.parameters.iter().copied(), out)?;
        if prepared.result.is_some() {
            frontend::describe(b'S', name, out)?;
        }
    }
    let write = |values: &Values, out: &mut BytesMut| match values.get(call.row - rows.start) {
        Ok(Some(text)) => {
            out.put_slice(text);
            Ok(IsNull::No)
        }
        _ => Ok(IsNull::Yes),
    };
    let formats = prepared.result.iter().flat_map(|shape| &shape.formats).copied();
    frontend::bind("", name, [], values, write, formats, out).map_err(|_| std::io::ErrorKind::FileTooLarge)?;
    frontend::execute("", 0, out)?;
    if template.kind == StatementKind::CopyIn {
        for chunk in template.copy_data.as_deref().unwrap_or_default().as_bytes().chunks(COPY_CHUNK) {
            frontend::CopyData::new(chunk)?.write(out);
        }
        frontend::copy_done(out);
    }
    Ok(parses)
}

async fn describe(exchange: &mut Exchange, template: &Template) -> Result<Result<Description>> {
    let described = typing::describe(exchange, template).await?;
    Ok(described.map_err(|refusal| refusal.failure(&exchange.database, &template.text, 0)))
}

/// The columns of a statement's result, or the server's objection.
pub async fn examine(exchange: &mut Exchange, template: &Template) -> Result<Result<Option<SchemaRef>>> {
    Ok(describe(exchange, template).await?.map(|it| it.columns.map(|columns| ResultShape::of(&columns).schema)))
}

pub async fn first_syntax_error(exchange: &mut Exchange, statements: &[String]) -> Result<Option<(usize, Failure)>> {
    let Some((refusal, position, failure)) = parse_together(exchange, statements).await? else { return Ok(None) };
    if GRAMMAR.contains(&&*refusal.file) {
        return Ok(Some((position, failure)));
    }
    if refusal.code == "42601" { Ok(None) } else { Err(Failure { place: None, ..failure }) }
}

/// The server reads all of a text's grammar, and then refuses to prepare several statements, before it takes any lock.
/// Gives its refusal, the position of the statement that it points to, and the same as a failure placed in that one.
pub async fn parse_together(
    exchange: &mut Exchange,
    statements: &[String],
) -> Result<Option<(Report, usize, Failure)>> {
    const BETWEEN: &str = "\n;";
    let text = format!("{}{BETWEEN}SELECT 1;SELECT 1", statements.join(BETWEEN));
    let Err(refusal) = exchange.describe(&text, &[]).await? else { return Ok(None) };
    let failure = refusal.failure(&exchange.database, "", 0);
    let mut offset = refusal.offset(&text, 0).unwrap_or(0);
    for (index, statement) in statements.iter().enumerate() {
        if offset < statement.len() + BETWEEN.len() || index + 1 == statements.len() {
            return Ok(Some((refusal, index, failure.at(0, Some(offset.min(statement.len()))))));
        }
        offset -= statement.len() + BETWEEN.len();
    }
    Ok(None)
}
