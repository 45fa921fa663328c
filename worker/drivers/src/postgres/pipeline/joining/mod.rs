//! Runs a statement for many rows at once, joined to arrays of their values, where that is sure to mean the same.
//!
//! The server then sets the statement up once, and meets the keys in the order of its index. If anything goes wrong the
//! rows are rolled back and run one by one, so no error ever comes from here.

mod found;
mod keys;
mod plan;

use std::io;
use std::time::Instant;

use bytes::{BufMut, BytesMut};
use fallible_iterator::FallibleIterator;
use phaseline_spec::sql::Verb;
use phaseline_values::{Failure, Result};
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::{DataRowBody, Message};
use postgres_protocol::message::frontend;
use postgres_protocol::types::{ArrayDimension, array_to_sql};
use tokio_postgres::types::Type;

use self::found::Found;
use self::plan::Plan;
use super::exchange::{Exchange, malformed};
use super::prepared::{BINARY, Prepared, TEXT};
use super::{Running, Values};
use crate::driver::Executed;
use crate::pipeline::{Answer, Call};
use crate::postgres::errors::Report;

/// These run one by one, which lets the server judge the statement and choose its plan.
const FIRST_ROWS: usize = 32;
/// Fewer rows than this would not pay for the question to the server.
const WORTH_ASKING: usize = 1000;
const FEWEST_ROWS: usize = 64;
/// The first joined statement's rows, and the first pause's.
const TRIAL_ROWS: usize = 1024;
const CANCELLED: &str = "57014";

/// How joining has gone for one prepared statement.
pub struct Joining {
    /// Set once the server has been asked.
    plan: Option<Option<Plan>>,
    seen: usize,
    /// The rows that are yet to run one by one.
    resting: usize,
    /// The next failure's rest. It grows while failures follow each other, so that little runs in vain.
    pause: usize,
    most_rows: usize,
}

impl Default for Joining {
    fn default() -> Self {
        Self { plan: None, seen: 0, resting: FIRST_ROWS, pause: TRIAL_ROWS, most_rows: TRIAL_ROWS }
    }
}

/// What becomes of the next so many calls.
pub enum Next {
    Answered(usize),
    OneByOne(usize),
}

impl Running<'_> {
    /// `calls` are of one template, for consecutive rows.
    pub(super) async fn join(&mut self, prepared: &Prepared, calls: &[Call]) -> Result<Next> {
        let joining = &mut *prepared.joining.lock().await;
        let next = self.next_of(joining, prepared, calls).await?;
        let (Next::Answered(rows) | Next::OneByOne(rows)) = next;
        (joining.seen, joining.resting) = (joining.seen + rows, joining.resting.saturating_sub(rows));
        Ok(next)
    }

    async fn next_of(&mut self, joining: &mut Joining, prepared: &Prepared, calls: &[Call]) -> Result<Next> {
        if joining.resting > 0 {
            return Ok(Next::OneByOne(joining.resting.min(calls.len())));
        }
        let is_few = calls.len() < FEWEST_ROWS || joining.seen + calls.len() < WORTH_ASKING;
        if is_few || matches!(joining.plan, Some(None)) {
            return Ok(Next::OneByOne(calls.len()));
        }
        if !self.receive().await? {
            return Ok(Next::Answered(0));
        }
        let Call { template, row: first } = &calls[0];
        if joining.plan.is_none() {
            joining.plan = Some(Plan::of(self.exchange, template, &prepared.description).await?);
        }
        let Some(Some(plan)) = &joining.plan else { return Ok(Next::OneByOne(calls.len())) };

        let rows = calls.len().min(joining.most_rows);
        let values = Values::of(template, prepared, *first..first + rows, &self.pipeline.zone)?;
        let fit = values.iter().all(|it| (0..rows).all(|row| it.get(row).is_ok()));
        let statements = fit.then(|| keys::arrange(&plan.keys, &values, rows, plan.verb != Verb::Select)).flatten();
        let Some(statements) = statements.filter(|it| it.len() * 8 <= rows) else { return Ok(Next::OneByOne(rows)) };

        let (mut found, started) = (Found::new(rows, prepared.result.as_ref()), Instant::now());
        let send = |out: &mut _| encode(plan, prepared, &values, &statements, out);
        self.check()?;
        let refusal = guarded(self.exchange, send, |row| found.push(row)).await?;
        self.check()?;
        let took = started.elapsed();
        // Short of the timeout, someone meant to stop the statement.
        if let Some(refusal) =
            refusal.as_ref().filter(|it| it.code == CANCELLED && plan.timeout.is_none_or(|it| took < it))
        {
            return Err(refusal.failure(&self.exchange.database, "", 0));
        }
        let Some(batches) = refusal.is_none().then(|| found.in_order()).flatten() else {
            if refusal.is_none() && plan.verb != Verb::Select {
                return Err(Failure::internal("the server's count of changed rows cannot be read"));
            }
            (joining.resting, joining.pause) = (joining.pause, joining.pause.saturating_mul(2));
            joining.most_rows = (rows / 4).max(FEWEST_ROWS);
            return Ok(Next::OneByOne(rows.max(joining.resting).min(calls.len())));
        };

        // How many times as many rows would still leave room in memory and in time.
        let room = (found::MOST_BYTES / 3) as f64 / found.bytes.max(1) as f64;
        let room = room.min(plan.timeout.map_or(room, |timeout| timeout.div_duration_f64(took * 4)));
        joining.most_rows = ((rows as f64 * room) as usize).max(FEWEST_ROWS);
        joining.pause = joining.pause.saturating_sub(rows / 4).max(TRIAL_ROWS);
        for batch in batches {
            self.answers.results.push(batch).await?;
        }
        self.answers.each.extend(found.counts.iter().map(|&count| {
            let columns = prepared.result.as_ref().map(|shape| shape.schema.clone());
            let had_result = plan.verb == Verb::Select && (count > 0 || columns.is_some());
            let executed = Executed { rows: if plan.verb == Verb::Insert { 1 } else { count }, had_result };
            Answer { executed, changed: None, columns }
        }));
        Ok(Next::Answered(rows))
    }

    /// A cancel that comes between statements does nothing.
    fn check(&self) -> Result<()> {
        if self.pipeline.stop.is_cancelled() { Err(Failure::stopped()) } else { Ok(()) }
    }
}

fn encode(
    plan: &Plan,
    prepared: &Prepared,
    values: &[Values],
    statements: &[Vec<u32>],
    out: &mut BytesMut,
) -> io::Result<()> {
    let formats: Vec<_> = values.iter().map(|_| TEXT).chain([BINARY]).collect();
    let columns = 0..prepared.description.columns.as_ref().map_or(0, Vec::len);
    let results = columns.map(|at| prepared.result.as_ref().map_or(TEXT, |shape| shape.formats[at]));
    let results: Vec<_> = [BINARY].into_iter().chain(results).collect();
    frontend::parse("", &plan.text, plan.types.iter().copied(), out)?;
    for rows in statements {
        let array = |values: &Values| array_of(rows.iter().map(|&row| values.get(row as usize).ok().flatten()));
        let (mut numbers, size) = (BytesMut::new(), ArrayDimension { len: rows.len() as i32, lower_bound: 1 });
        let write = |row: &u32, out: &mut BytesMut| {
            out.put_u32(*row);
            Ok(IsNull::No)
        };
        array_to_sql([size], Type::INT4.oid(), rows, write, &mut numbers).map_err(io::Error::other)?;
        bind(&values.iter().map(array).chain([numbers.into()]).collect::<Vec<_>>(), &formats, &results, out)?;
    }
    Ok(())
}

/// An array's text. The server reads each element as it would read a parameter of that type.
fn array_of<'v>(values: impl Iterator<Item = Option<&'v [u8]>>) -> Vec<u8> {
    let mut text = vec![b'{'];
    for value in values {
        let Some(value) = value else {
            text.extend(b"NULL,");
            continue;
        };
        text.push(b'"');
        let mut from = 0;
        for at in memchr::memchr2_iter(b'"', b'\\', value) {
            text.extend(&value[std::mem::replace(&mut from, at)..at]);
            text.push(b'\\');
        }
        text.extend(&value[from..]);
        text.extend(b"\",");
    }
    text.pop_if(|last| *last == b',');
    text.push(b'}');
    text
}

/// Runs the statement that was parsed last.
fn bind(values: &[Vec<u8>], formats: &[i16], results: &[i16], out: &mut BytesMut) -> io::Result<()> {
    let write = |value: &Vec<u8>, out: &mut BytesMut| {
        out.put_slice(value);
        Ok(IsNull::No)
    };
    frontend::bind("", "", formats.iter().copied(), values, write, results.iter().copied(), out)
        .map_err(|_| io::ErrorKind::FileTooLarge)?;
    frontend::execute("", 0, out)
}

fn first_value(row: &DataRowBody) -> Option<&[u8]> {
    row.buffer().get(row.ranges().next().ok()???)
}

/// Runs what `send` writes under a savepoint, and undoes it if the server refuses. Nothing else may be waiting.
async fn guarded(
    exchange: &mut Exchange,
    send: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    mut take: impl FnMut(&DataRowBody),
) -> Result<Option<Report>> {
    let own = |sql, out: &mut _| frontend::parse("", sql, [], out).and_then(|()| bind(&[], &[], &[], out));
    let out = &mut exchange.outbox;
    let sent = own("SAVEPOINT phaseline_joined", out).and_then(|()| send(out));
    sent.and_then(|()| own("RELEASE phaseline_joined", out)).map_err(malformed)?;
    exchange.sync();
    let mut refusal = None;
    while let Some(message) = exchange.next().await? {
        match message {
            Message::DataRow(row) => take(&row),
            Message::ErrorResponse(error) => {
                let report = Report::read(error.fields()).map_err(malformed)?;
                if refusal.is_some() {
                    return Err(report.failure(&exchange.database, "", 0));
                }
                refusal = Some(report);
                exchange.query("ROLLBACK TO phaseline_joined;RELEASE phaseline_joined")?;
            }
            _ => {}
        }
    }
    Ok(refusal)
}
