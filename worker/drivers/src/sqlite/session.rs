//! One SQLite connection, for one piece of work. Closing it is what leaves nothing behind.

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use phaseline_spec::plan::Access;
use phaseline_values::offload::offload;
use phaseline_values::{BatchSink, BatchSource, BatchStream, Effect, Failure, Result};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Statement};
use tokio::sync::mpsc;

use super::connect::Controls;
use super::errors::failure;
use super::read::{Deliver, Reader};
use super::{declared, errors, pipeline, write};
use crate::driver::{Ending, Executed, Health, Interrupter, Mark, Opening, Session, Table};
use crate::pipeline::{Answers, Pipeline, Template};
use crate::pool::lock;
use crate::spool::Spool;
use crate::statement::Sql;

pub struct SqliteSession {
    shared: Arc<Shared>,
}

struct Shared {
    /// Empty once closed.
    connection: Mutex<Option<Connection>>,
    controls: Arc<Controls>,
    /// Never locked for long, unlike the connection.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The work whose transaction has yet to be opened.
    pending: Option<Access>,
    read_only: bool,
    in_transaction: bool,
}

impl Shared {
    fn call<T>(&self, call: impl FnOnce(&Connection, &Controls) -> Result<T>) -> Result<T> {
        let connection = lock(&self.connection);
        let connection = connection.as_ref().ok_or_else(|| Failure::internal("the connection is closed"))?;
        self.controls.check()?;
        let pending = lock(&self.state).pending.take();
        match pending {
            // Taking the write lock later could fail at once, without waiting for it.
            Some(Access::Transaction) => connection.execute_batch("BEGIN IMMEDIATE").map_err(failure)?,
            Some(Access::Read) => {
                self.controls.set_read_only(connection, true).map_err(failure)?;
                connection.execute_batch("BEGIN").map_err(failure)?;
            }
            Some(Access::Autocommit | Access::EachRow) | None => {}
        }
        let result = call(connection, &self.controls);
        lock(&self.state).in_transaction = !connection.is_autocommit();
        result
    }
}

impl SqliteSession {
    pub fn new(connection: Connection, controls: Arc<Controls>) -> Self {
        Self {
            shared: Arc::new(Shared { connection: Mutex::new(Some(connection)), controls, state: Mutex::default() }),
        }
    }

    fn call<T, F>(&self, call: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Connection, &Controls) -> Result<T> + Send + 'static,
    {
        let shared = self.shared.clone();
        offload(move || shared.call(call))
    }

    /// Waits for the running call, if there is one. Closing rolls back, and cannot be interrupted.
    async fn close(&self) -> Result<()> {
        let shared = self.shared.clone();
        offload(move || {
            *lock(&shared.connection) = None;
            Ok(())
        })
        .await
    }
}

impl Drop for SqliteSession {
    fn drop(&mut self) {
        self.shared.controls.stop();
    }
}

fn sending(batches: &mpsc::Sender<RecordBatch>) -> impl FnMut(RecordBatch) -> Result<()> {
    |batch| batches.blocking_send(batch).map_err(|_| Failure::stopped())
}

/// Runs one statement to its end. Its result goes to `batches`, as at least one, or is dropped.
fn run(connection: &Connection, sql: &str, batches: Option<&mpsc::Sender<RecordBatch>>) -> Result<Executed> {
    let mut statement = connection.prepare(sql).map_err(failure)?;
    let Some(batches) = batches.filter(|_| statement.column_count() > 0) else {
        return counted(connection, &mut statement, None);
    };
    let (mut reader, mut deliver) = (Reader::new(&statement), sending(batches));
    let executed = counted(connection, &mut statement, Some((&mut reader, &mut deliver)))?;
    if reader.count == 0 { deliver(reader.take()?) } else { reader.finish(&mut deliver) }.map(|()| executed)
}

/// Runs a prepared statement to its end, and counts the rows that it returns or changes.
pub fn counted(
    connection: &Connection,
    statement: &mut Statement<'_>,
    mut reading: Option<(&mut Reader, Deliver<'_>)>,
) -> Result<Executed> {
    let (had_result, changes_before) = (statement.column_count() > 0, connection.total_changes());
    let read =
        |row: &rusqlite::Row<'_>| Ok(reading.as_mut().map_or(Ok(()), |(reader, deliver)| reader.push(row, deliver)));
    let returned = statement.raw_query().mapped(read).try_fold(0, |rows, row| row.map_err(failure)?.map(|()| rows + 1));
    // `changes` is left over from an earlier statement unless this one has changed rows.
    let changed = if connection.total_changes() == changes_before { 0 } else { connection.changes() };
    match returned {
        Ok(returned) => Ok(Executed { rows: if had_result { returned } else { changed }, had_result }),
        // OR FAIL keeps the rows before the one that failed.
        Err(failure) if changed > 0 && connection.is_autocommit() => {
            Err(Failure { effect: Effect::Partial, ..failure })
        }
        Err(failure) => Err(failure),
    }
}

fn text_rows(connection: &Connection, statements: &[String]) -> rusqlite::Result<Vec<Vec<String>>> {
    let mut all = Vec::new();
    for sql in statements {
        let mut statement = connection.prepare(sql)?;
        let (columns, mut rows) = (statement.column_count(), statement.raw_query());
        while let Some(row) = rows.next()? {
            let text = |index| match row.get_ref(index)? {
                ValueRef::Null => Ok(String::new()),
                ValueRef::Integer(integer) => Ok(integer.to_string()),
                ValueRef::Real(real) => Ok(real.to_string()),
                ValueRef::Blob(bytes) => Ok(format!("\\x{}", hex::encode(bytes))),
                ValueRef::Text(_) => row.get(index),
            };
            all.push((0..columns).map(text).collect::<rusqlite::Result<_>>()?);
        }
    }
    Ok(all)
}

#[async_trait]
impl Session for SqliteSession {
    fn begin(&mut self, Opening { access, .. }: Opening) {
        let (read_only, in_transaction) = (access == Access::Read, access != Access::Autocommit);
        *lock(&self.shared.state) = State { pending: Some(access), read_only, in_transaction };
    }

    async fn execute(&mut self, sql: &Sql<'_>) -> Result<Executed> {
        let sql = sql.text.to_owned();
        self.call(move |connection, _| run(connection, &sql, None)).await
    }

    fn execute_all(&mut self, statements: Vec<String>) -> BoxStream<'_, Result<u64>> {
        let (counts, mut receiver) = mpsc::unbounded_channel();
        let running = self.call(move |connection, controls| {
            statements.iter().try_for_each(|sql| {
                controls.check()?;
                counts.send(run(connection, sql, None)?.rows).map_err(|_| Failure::stopped())
            })
        });
        let failure = stream::once(running).filter_map(|outcome| async { outcome.err().map(Err) });
        stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure).boxed()
    }

    async fn query(&mut self, sql: &Sql<'_>, sink: &mut dyn BatchSink) -> Result<Executed> {
        let (sql, (batches, mut receiver)) = (sql.text.to_owned(), mpsc::channel(1));
        let running = self.call(move |connection, _| run(connection, &sql, Some(&batches)));
        let mut started = false;
        while let Some(batch) = receiver.recv().await {
            if !std::mem::replace(&mut started, true) {
                sink.start(batch.schema()).await?;
            }
            if batch.num_rows() > 0 {
                sink.write(batch).await?;
            }
        }
        running.await
    }

    async fn pipeline(&mut self, Pipeline { calls, .. }: Pipeline) -> Result<Answers> {
        let ((batches, mut receiver), mut results) = (mpsc::channel(1), Spool::default());
        let running =
            self.call(move |connection, controls| pipeline::run(connection, controls, &calls, sending(&batches)));
        while let Some(batch) = receiver.recv().await {
            results.push(batch).await?;
        }
        running.await.map(|(each, refusal)| Answers { each, refusal, results, joined: false })
    }

    async fn examine(&mut self, template: &Arc<Template>) -> Result<Result<Option<SchemaRef>>> {
        let template = template.clone();
        self.call(move |connection, _| {
            Ok(connection.prepare(&template.text).map_err(failure).and_then(|it| Reader::columns(&it)))
        })
        .await
    }

    async fn first_syntax_error(&mut self, statements: Vec<String>) -> Result<Option<(usize, Failure)>> {
        self.call(move |connection, controls| {
            // Fails if the file is no database.
            connection.prepare("SELECT 1 FROM sqlite_schema").map_err(failure)?;
            controls.ignore_pragmas(true);
            let refusals = statements.iter().map(|sql| connection.prepare(sql).map_err(failure).err()).enumerate();
            let first =
                refusals.filter_map(|(index, refusal)| Some((index, refusal?))).find(|it| errors::is_syntax(&it.1));
            controls.ignore_pragmas(false);
            Ok(first)
        })
        .await
    }

    async fn allow_temporary(&mut self, allow: bool) -> Result<()> {
        if !lock(&self.shared.state).read_only {
            return Ok(());
        }
        self.call(move |connection, controls| controls.set_read_only(connection, !allow).map_err(failure)).await
    }

    async fn describe(&mut self, table: &Table) -> Result<Option<SchemaRef>> {
        let (name, schema) = match &table.parts[..] {
            [name] => (name.clone(), None),
            [schema, name] => (name.clone(), Some(schema.clone())),
            _ => return Err(Failure::sql(format!("{} has more parts than a SQLite name can", table.quoted))),
        };
        let fields: Vec<_> = (self.call(move |connection, _| {
            // 1 marks a virtual table's hidden columns, and 2 and 3 generated ones.
            let columns = "SELECT name, type, hidden > 1 FROM pragma_table_xinfo(?, ?) WHERE hidden <> 1";
            let mut statement = connection.prepare(columns).map_err(failure)?;
            let field = |row: &rusqlite::Row<'_>| {
                let field = declared::described(&row.get::<_, String>(0)?, &row.get::<_, String>(1)?);
                Ok(if row.get(2)? { phaseline_values::column::generated(field) } else { field })
            };
            statement.query_map((name, schema), field).and_then(Iterator::collect).map_err(failure)
        }))
        .await?;
        Ok((!fields.is_empty()).then(|| Arc::new(Schema::new(fields))))
    }

    async fn column_types(&mut self, source: &dyn BatchSource) -> Result<Vec<String>> {
        declared::column_types(source).await
    }

    async fn load(&mut self, table: &Table, columns: SchemaRef, mut batches: BatchStream) -> Result<u64> {
        let (table, (sender, mut receiver)) = (table.quoted.clone(), mpsc::channel(1));
        let inserting = self.call(move |connection, controls| {
            write::rows(connection, controls, &table, &columns, std::iter::from_fn(|| receiver.blocking_recv()))
        });
        let feeding = async move {
            while let Some(batch) = batches.try_next().await?
                && sender.send(batch).await.is_ok()
            {}
            Ok(())
        };
        tokio::try_join!(inserting, feeding).map(|(rows, ())| rows)
    }

    fn in_transaction(&self) -> bool {
        lock(&self.shared.state).in_transaction
    }

    async fn commit(&mut self, receipt: Option<&str>) -> Result<Ending> {
        if lock(&self.shared.state).read_only {
            return self.close().await.map(|()| Ending::Committed);
        }
        let receipt = receipt.map(str::to_owned);
        self.call(move |connection, _| {
            if connection.is_autocommit() {
                return Err(Failure::internal("the transaction has ended before its commit"));
            }
            if let Some(receipt) = receipt
                && let Err(error) = connection.execute_batch(&format!("PRAGMA query_only = OFF; {receipt}"))
            {
                return Ok(Ending::ReceiptRefused(failure(error)));
            }
            connection.execute_batch("COMMIT").map(|()| Ending::Committed).map_err(failure)
        })
        .await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.close().await
    }

    async fn ask(&mut self, statements: &[&str]) -> Result<Vec<Vec<String>>> {
        let statements: Vec<_> = statements.iter().map(|&sql| sql.to_owned()).collect();
        self.call(move |connection, _| {
            let was_outside = connection.is_autocommit();
            let rows = text_rows(connection, &statements);
            if rows.is_err() && was_outside && !connection.is_autocommit() {
                connection.execute_batch("ROLLBACK").map_err(failure)?;
            }
            rows.map_err(failure)
        })
        .await
    }

    /// Nothing can end another process's connection. A dead one's has ended with it.
    async fn end_holders(&mut self, _mark: Mark) -> Result<()> {
        Ok(())
    }

    fn interrupter(&self) -> Arc<dyn Interrupter> {
        self.shared.controls.clone()
    }

    fn health(&self) -> Health {
        Health::Open
    }

    async fn reset(&mut self) -> bool {
        let _ = self.close().await;
        false
    }
}
