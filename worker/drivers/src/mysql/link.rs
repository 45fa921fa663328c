//! One connection: sends a statement, and reads every result that it has, since an unread one can hide an error.

use std::sync::Arc;

use mysql_async::consts::StatusFlags;
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{Conn, DriverError, Error, QueryResult, Statement, Value};
use phaseline_values::{Failure, Result};

use super::connect::Files;
use super::read::{Reader, write_value};
use super::{Server, errors, facts};
use crate::driver::Executed;

pub struct Link {
    pub server: Arc<Server>,
    pub connection: Conn,
    pub files: Files,
    /// A call failed or was dropped before the server had finished answering it.
    pub out_of_step: bool,
    /// As of the last statement that succeeded.
    pub in_transaction: bool,
    pub takes_local_files: bool,
    /// The server prepares each new session in a way that a reset undoes.
    pub is_initialized: bool,
    pub is_mariadb: bool,
    pub last: Last,
}

/// How the last statement went.
#[derive(Default)]
pub struct Last {
    /// The results that came in full: one for each statement that the server saw.
    pub completed: usize,
    pub changed: u64,
    pub warnings: u16,
}

/// Where a statement's rows go.
pub enum Rows<'a, 's> {
    Dropped,
    /// NULL as empty.
    Texts(&'a mut Vec<Vec<String>>),
    Read(&'a mut Reader<'s>),
}

pub enum Fault {
    Connection(Error),
    Reader(Failure),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Connection(error)
    }
}

async fn drain<P: Protocol>(
    mut results: QueryResult<'_, '_, P>,
    mut rows: Rows<'_, '_>,
    last: &mut Last,
) -> Result<Executed, Fault> {
    let mut executed = Executed::default();
    while let Some(columns) = results.columns() {
        if columns.is_empty() {
            last.changed += results.affected_rows();
        } else {
            executed = Executed { rows: 0, had_result: true };
            if let Rows::Read(reader) = &mut rows {
                reader.start(&columns).await.map_err(Fault::Reader)?;
            }
        }
        while let Some(row) = results.next().await? {
            executed.rows += 1;
            match &mut rows {
                Rows::Dropped => {}
                Rows::Texts(texts) => texts.push(row.unwrap().iter().map(text_of).collect()),
                Rows::Read(reader) => reader.push(&row).await.map_err(Fault::Reader)?,
            }
        }
        if let Rows::Read(reader) = &mut rows {
            reader.flush().await.map_err(Fault::Reader)?;
        }
        last.completed += 1;
    }
    // An error in place of a later result.
    results.next().await?;
    last.warnings = results.warnings();
    Ok(if executed.had_result { executed } else { Executed { rows: last.changed, had_result: false } })
}

pub fn text_of(value: &Value) -> String {
    let mut text = Vec::new();
    write_value(value, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

impl Link {
    pub async fn open(server: Arc<Server>) -> Result<Self> {
        let files = Files::default();
        let connection = server.address.connect(files.clone()).await?;
        let (out_of_step, in_transaction, takes_local_files, is_initialized, is_mariadb, last) = Default::default();
        let mut link = Self {
            server,
            connection,
            files,
            out_of_step,
            in_transaction,
            takes_local_files,
            is_initialized,
            is_mariadb,
            last,
        };
        let questions = "SELECT @@local_infile, length(@@init_connect), @@version";
        let answers = link.texts(&format!("{};{questions}", link.settings())).await?.concat();
        let [local_files, initializer, version] = &answers[..] else {
            return Err(Failure::connection(format!("{} did not tell its settings", link.server.name)));
        };
        link.takes_local_files = local_files == "1";
        link.is_initialized = !["", "0"].contains(&&**initializer);
        link.is_mariadb = version.contains("MariaDB");
        Ok(link)
    }

    /// What a session starts with. By default the server would hang up on a reader that is held back for a minute.
    fn settings(&self) -> String {
        let zone = self.server.address.url.parameter("time_zone").map(|zone| format!(",time_zone='{zone}'"));
        format!("SET NAMES utf8mb4,autocommit=1,net_write_timeout=86400{}", zone.unwrap_or_default())
    }

    /// Returns to the state of a new connection, apart from its role.
    pub async fn reset(&mut self) -> bool {
        let mut settings = self.settings();
        if !self.server.address.url.database.is_empty() {
            settings += &format!(";USE {}", facts::quote(&self.server.address.url.database));
        }
        !self.out_of_step && matches!(self.connection.reset().await, Ok(true)) && self.own(&settings).await.is_ok()
    }

    pub fn start(&mut self) -> Result<()> {
        self.last = Last::default();
        match std::mem::replace(&mut self.out_of_step, true) {
            true => Err(errors::lost(&self.server.name, Failure::connection("an earlier statement did not end"))),
            false => Ok(()),
        }
    }

    pub fn end<T>(&mut self, outcome: Result<T, Fault>, sql: &str) -> Result<T> {
        let error = match outcome {
            Ok(value) => {
                self.out_of_step = false;
                if let Some(status) = self.connection.last_ok_packet().map(|ok| ok.status_flags()) {
                    self.in_transaction = status.contains(StatusFlags::SERVER_STATUS_IN_TRANS);
                }
                return Ok(value);
            }
            Err(Fault::Reader(failure)) => return Err(failure),
            Err(Fault::Connection(Error::Driver(DriverError::LocalInfile(refusal)))) => {
                let why = std::error::Error::source(&refusal).map_or_else(|| refusal.to_string(), ToString::to_string);
                Error::Other(why.into())
            }
            Err(Fault::Connection(error)) => error,
        };
        self.out_of_step = errors::ends_session(&error);
        Err(errors::in_statement(&error, &self.server.name, sql))
    }

    /// `sql` may hold several statements, which run up to the first that fails.
    pub async fn send(&mut self, sql: &[u8], rows: Rows<'_, '_>) -> Result<Executed> {
        self.start()?;
        let outcome = async { drain(self.connection.query_iter(sql).await?, rows, &mut self.last).await }.await;
        let shown = if outcome.is_err() { str::from_utf8(sql).unwrap_or_default() } else { "" };
        self.end(outcome, shown)
    }

    pub async fn own(&mut self, sql: &str) -> Result<Executed> {
        self.send(sql.as_bytes(), Rows::Dropped).await.map_err(|failure| Failure { place: None, ..failure })
    }

    pub async fn texts(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let mut texts = Vec::new();
        let outcome = self.send(sql.as_bytes(), Rows::Texts(&mut texts)).await;
        outcome.map(|_| texts).map_err(|failure| Failure { place: None, ..failure })
    }

    pub async fn value(&mut self, sql: &str) -> Result<String> {
        Ok(self.texts(sql).await?.into_iter().flatten().next().unwrap_or_default())
    }

    /// An error does not tell whether a transaction is still open, so this asks.
    pub async fn after_error(&mut self) {
        let last = std::mem::take(&mut self.last);
        self.in_transaction &= self.own("DO 0").await.is_ok();
        self.last = last;
    }

    /// The level, the number and the text of each.
    pub async fn warnings(&mut self) -> Result<Vec<[String; 3]>> {
        let last = std::mem::take(&mut self.last);
        let shown = if last.warnings == 0 { Vec::new() } else { self.texts("SHOW WARNINGS").await? };
        self.last = last;
        Ok(shown.into_iter().filter_map(|row| row.try_into().ok()).collect())
    }

    pub async fn prepare(&mut self, sql: &str) -> Result<Statement> {
        self.start()?;
        let prepared = match self.connection.prep(sql).await {
            // mysql_async looks for `:name` before it sends anything.
            Err(Error::Driver(DriverError::MixedParams)) => {
                self.out_of_step = false;
                return Err(Failure::sql("in a statement with bound values, write a blank after a label's colon"));
            }
            prepared => prepared,
        };
        self.end(prepared.map_err(Fault::from), sql)
    }

    pub async fn close(&mut self, statement: Statement) -> Result<()> {
        if self.out_of_step {
            return Ok(());
        }
        let closed = self.connection.close(statement).await;
        self.end(closed.map_err(Fault::from), "")
    }

    pub async fn run(&mut self, statement: &Statement, values: Vec<Value>, rows: Rows<'_, '_>) -> Result<Executed> {
        if values.len() != usize::from(statement.num_params()) {
            return Err(Failure::sql(
                "the statement has a `?` or a `:name` that stands for no column; write `?column?`",
            ));
        }
        self.start()?;
        let running = async { drain(self.connection.exec_iter(statement, values).await?, rows, &mut self.last).await };
        let outcome = running.await;
        self.end(outcome, "")
    }
}
