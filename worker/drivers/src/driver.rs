//! What each kind of database provides. Everything else in this crate is written once, above these traits.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use phaseline_spec::plan::Access;
use phaseline_spec::sql::{Bindings, Dialect, Script, StatementKind};
use phaseline_values::{BatchSink, BatchSource, BatchStream, Failure, Result};
use sha2::{Digest, Sha256};

use crate::Observer;
use crate::pipeline::{Answers, Pipeline, Template};
use crate::statement::Sql;

/// One database, as a URL names it.
#[async_trait]
pub trait Driver: Send + Sync {
    fn facts(&self) -> &'static Facts;

    /// Names the database in messages. Holds no secret.
    fn name(&self) -> &str;

    /// Where receipts are, whichever database a script has turned to.
    fn receipt_table(&self) -> &str {
        self.facts().receipts.table
    }

    /// `create` allows making a database that is only a file.
    async fn connect(&self, create: bool) -> Result<Box<dyn Session>>;

    /// An empty database in place of a missing one, if a writing step would create that.
    async fn stand_in(&self) -> Option<Box<dyn Session>> {
        None
    }
}

/// One connection.
///
/// A failure's kind tells what is known. `Sql`: the database refused the statement, and `effect` says whether some of it
/// may have been committed. Any other kind: the database gave no verdict, and the statement may still be running.
#[async_trait]
pub trait Session: Send + Sync {
    /// Starts an attempt's work. A driver may hold this back and send it with what comes next.
    fn begin(&mut self, opening: Opening);

    /// Shows the script that is about to run.
    fn expect(&mut self, _script: &Script, _bindings: &Bindings<'_>) {}

    /// The rows that the last statement changed, where it can both change rows and return others.
    fn last_changed(&self) -> Option<u64> {
        None
    }

    /// Runs one statement, and drops any rows that it returns.
    async fn execute(&mut self, sql: &Sql<'_>) -> Result<Executed>;

    /// Runs plain changes inside the open transaction without waiting for each, and yields each one's count.
    fn execute_all(&mut self, statements: Vec<String>) -> BoxStream<'_, Result<u64>> {
        let rest = (self, statements.into_iter());
        let counts = stream::try_unfold(rest, |(session, mut rest)| async move {
            let Some(text) = rest.next() else { return Ok(None) };
            let executed = session.execute(&Sql::new(&text, StatementKind::Write)).await?;
            Ok(Some((executed.rows, (session, rest))))
        });
        counts.boxed()
    }

    /// Runs one statement, and streams its result set if it has one.
    async fn query(&mut self, sql: &Sql<'_>, sink: &mut dyn BatchSink) -> Result<Executed>;

    /// Runs calls in order up to the first that fails, without waiting for each. An error gives no verdict on any of them.
    async fn pipeline(&mut self, pipeline: Pipeline) -> Result<Answers>;

    /// Prepares a query or a plain change, and runs nothing. Gives its result's columns, or the database's objection,
    /// which leaves the transaction as it was.
    async fn examine(&mut self, template: &Arc<Template>) -> Result<Result<Option<SchemaRef>>>;

    /// The position of the first statement that could run on no database of this kind, and why. Runs nothing.
    async fn first_syntax_error(&mut self, statements: Vec<String>) -> Result<Option<(usize, Failure)>>;

    /// Lets temporary tables be made even in a read-only transaction, before its first query; or ends that.
    async fn allow_temporary(&mut self, _allow: bool) -> Result<()> {
        Ok(())
    }

    /// The statement can leave changes that neither a rollback undoes nor a receipt in its transaction shows.
    async fn cannot_undo(&mut self, _sql: &str) -> Result<bool> {
        Ok(false)
    }

    /// The last rollback left some changes in place.
    fn kept_changes(&self) -> bool {
        false
    }

    /// The columns of a table, or `None` if it is missing.
    async fn describe(&mut self, table: &Table) -> Result<Option<SchemaRef>>;

    /// The types of a new table's columns that hold the source's typed view exactly.
    async fn column_types(&mut self, source: &dyn BatchSource) -> Result<Vec<String>>;

    /// Inserts batches whose schema is `columns`, and returns the number of rows.
    async fn load(&mut self, table: &Table, columns: SchemaRef, batches: BatchStream) -> Result<u64>;

    fn in_transaction(&self) -> bool;

    /// Runs the `receipt` statement, whatever the script has set, and commits only if that worked.
    async fn commit(&mut self, receipt: Option<&str>) -> Result<Ending>;

    /// Ends the work and keeps nothing that is uncommitted. Returns once nothing more runs in this session.
    async fn rollback(&mut self) -> Result<()>;

    /// Runs Phaseline's own statements and returns all their rows as text, NULL as empty. A failure in a transaction
    /// that they opened rolls it back.
    async fn ask(&mut self, statements: &[&str]) -> Result<Vec<Vec<String>>>;

    /// Ends the other sessions that hold `mark`, and waits until they are gone.
    async fn end_holders(&mut self, mark: Mark) -> Result<()>;

    fn interrupter(&self) -> Arc<dyn Interrupter>;

    fn health(&self) -> Health;

    /// Removes every trace of the work that has ended. False if the session cannot serve again.
    async fn reset(&mut self) -> bool;
}

#[async_trait]
pub trait Interrupter: Send + Sync {
    /// Asks the database to stop what the session runs now. The request can miss, so callers repeat it.
    async fn interrupt(&self);
}

pub struct Opening {
    /// Never `EachRow`, whose transactions are opened above the driver.
    pub access: Access,
    pub mark: Mark,
    /// Takes the database's notices.
    pub observer: Arc<dyn Observer>,
    /// The job's, for times without a zone.
    pub zone: jiff::tz::TimeZone,
}

/// What an attempt's session holds in the database, so that others can find it.
#[derive(Debug, Clone, Copy)]
pub struct Mark(pub i64);

impl Mark {
    pub fn of(text: &str) -> Self {
        let bits = Sha256::digest(text).iter().take(8).fold(0, |bits, &byte| bits << 8 | i64::from(byte));
        Self(bits & i64::MAX)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Executed {
    /// Rows returned or changed.
    pub rows: u64,
    pub had_result: bool,
}

pub enum Ending {
    Committed,
    /// The receipt could not be written, so nothing was committed.
    ReceiptRefused(Failure),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Open,
    Closed,
    /// It turned out to have died while it lay in the pool, so the work can start over on another.
    DiedIdle,
}

/// What a session keeps in mind from one piece of work to the next.
#[derive(Default)]
pub struct Wear {
    /// It has lain in the pool and not answered since.
    pub unheard: bool,
    pub died_idle: bool,
    /// It holds something that no reset removes.
    pub spent: bool,
}

pub struct Table {
    /// Each part of the name as the database knows it, outermost first.
    pub parts: Vec<String>,
    /// The name in SQL.
    pub quoted: String,
}

/// What differs between dialects, apart from the wire.
pub struct Facts {
    pub dialect: Dialect,
    /// OpenTelemetry's `db.system.name`.
    pub system: &'static str,
    /// The name that the database gives to a word written without quotes. `None` if it would need quotes.
    pub unquoted: fn(&str) -> Option<String>,
    pub quote: fn(&str) -> String,
    pub max_name_bytes: usize,
    /// The code of a failure to connect to a database that does not exist.
    pub missing_database: &'static str,
    /// The statement failed only because it was in a transaction.
    pub needs_autocommit: fn(&Failure) -> bool,
    /// A query can call a function that writes.
    pub functions_write: bool,
    /// The statement may commit or roll back although its kind does not say so, as a procedure can.
    pub commits_unseen: fn(&Sql<'_>) -> bool,
    /// Opens a transaction that will write.
    pub begin: &'static str,
    pub savepoints: Option<Savepoints>,
    /// The failure would meet any row, such as a full disk, or was asked for from outside.
    pub is_server_fault: fn(&Failure) -> bool,
    /// The name of the table or column that a statement did not find.
    pub missing_name: fn(&Failure) -> Option<&str>,
    /// Makes the open transaction give up soon on a lock.
    pub short_lock_wait: Option<&'static str>,
    pub temporary: TemporaryTables,
    pub receipts: Receipts,
}

/// The statements for the savepoint `phaseline_rows`.
pub struct Savepoints {
    pub set: &'static str,
    pub undo: &'static str,
    pub release: Option<&'static str>,
}

impl Savepoints {
    pub const STANDARD: Self = Self {
        set: "SAVEPOINT phaseline_rows",
        undo: "ROLLBACK TO phaseline_rows",
        release: Some("RELEASE phaseline_rows"),
    };
}

pub struct TemporaryTables {
    /// The one that scripts know by this plain name.
    pub table: fn(&str) -> Table,
    pub create: fn(&Table, columns: &str, in_transaction: bool) -> String,
    /// For one that was made outside a transaction.
    pub drop: fn(&Table) -> String,
    /// Readies a loaded one for the script.
    pub after_load: Option<fn(&Table) -> String>,
}

pub struct Receipts {
    /// What receipts are written to and read from, fully qualified.
    pub table: &'static str,
    /// Opens a durable transaction of Phaseline's own that sees the latest commits.
    pub begin: &'static str,
    /// Answers `ready`, `missing`, `denied` or `read_only`.
    pub probe: &'static str,
    /// Safe to run from many sessions at once.
    pub create: &'static [&'static str],
    /// Returns the open transaction to the user that logged in, to whom receipts belong.
    pub own_user: Option<&'static str>,
    pub is_duplicate: fn(&Failure) -> bool,
    pub is_missing: fn(&Failure) -> bool,
    /// Makes a string literal fit for the column `report`, however long it is.
    pub long_text: fn(&str) -> String,
}

impl Receipts {
    /// For a database that does not enforce keys.
    pub const NONE: Self = Self {
        table: "",
        begin: "",
        probe: "",
        create: &[],
        own_user: None,
        is_duplicate: |_| false,
        is_missing: |_| false,
        long_text: str::to_owned,
    };
}

impl Table {
    /// `schema` needs no quotes.
    pub fn in_schema(schema: &str, name: &str) -> Self {
        Self { parts: vec![schema.to_owned(), name.to_owned()], quoted: format!("{schema}.{}", double_quoted(name)) }
    }
}

pub fn double_quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn has_code(failure: &Failure, codes: &[&str]) -> bool {
    failure.code.as_deref().is_some_and(|code| codes.contains(&code))
}
