//! A throwaway database for each test, with a connection of the test's own to look into it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use phaseline_drivers::{Attempt, AttemptKey, Commit, Databases, Observer, Options, TableWritten, Work};
use phaseline_spec::plan::{Access, NamePart, TableName, WriteMode, WriteTable};
use phaseline_spec::sql::{Bindings, Dialect, Origin, Script};
use phaseline_values::row_errors::{Policy, RowErrors};
use phaseline_values::{BatchSink, BatchSource, Result};
use rusqlite::types::Value;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::mysql;
use crate::rows::Collected;
use crate::spelling::spelled;

/// Runs each of these functions once on each of those databases. `others` are SQL Server and Oracle.
macro_rules! on_databases {
    ($databases:tt: $($test:ident),* $(,)?) => {$($crate::harness::on_databases!(@each $test $databases);)*};
    (@each $test:ident [$($database:ident),*]) => {
        mod $test { $($crate::harness::on_databases!(@one $test $database);)* }
    };
    (@one $test:ident others) => {
        #[cfg(feature = "test-sqlserver")]
        $crate::tds::shared_test!($test);
        #[cfg(feature = "test-oracle")]
        $crate::oracle::server::shared_test!($test);
    };
    (@one $test:ident $database:ident) => {
        #[tokio::test]
        async fn $database() {
            super::$test(&$crate::harness::Db::named(stringify!($database)).await).await;
        }
    };
}
pub(crate) use on_databases;

macro_rules! on_every_database {
    ($($test:ident),* $(,)?) => { $crate::harness::on_databases!([postgres, sqlite, mysql, others]: $($test),*); };
}
pub(crate) use on_every_database;

pub const BINDINGS: Bindings<'static> = Bindings {
    execution_id: "id",
    job_name: "job",
    job_status: "running",
    secrets: &BTreeMap::new(),
    step_values: &BTreeMap::new(),
};

pub struct Db {
    /// What the steps connect to.
    pub url: String,
    pub databases: Databases,
    pub dialect: Dialect,
    home: Home,
}

enum Home {
    Postgres {
        name: String,
        client: Client,
    },
    Sqlite(tempfile::TempDir),
    Mysql {
        name: String,
        client: tokio::sync::Mutex<mysql_async::Conn>,
    },
    /// The test makes and drops it, and looks into it through the driver.
    #[cfg(any(feature = "test-oracle", feature = "test-redshift", feature = "test-sqlserver"))]
    Other,
}

#[derive(Default)]
pub struct Log {
    pub lines: Mutex<Vec<String>>,
    pub rows: AtomicU64,
}

impl Observer for Log {
    fn log(&self, text: String) {
        self.lines.lock().unwrap().push(text);
    }

    fn add_rows(&self, rows: u64) {
        self.rows.fetch_add(rows, Relaxed);
    }
}

/// One attempt at a step.
#[derive(Clone)]
pub struct Try {
    pub key: AttemptKey,
    pub stop: CancellationToken,
    pub log: Arc<Log>,
}

impl Try {
    pub fn new() -> Self {
        let key = AttemptKey {
            installation: "here".into(),
            project: "default".into(),
            job: Uuid::now_v7().to_string(),
            step: "it's \\ 100% é".into(),
            generation: 0,
            token: Uuid::new_v4().to_string(),
        };
        Self { key, stop: CancellationToken::new(), log: Arc::default() }
    }

    pub fn for_driver(&self) -> Attempt {
        let Self { key, stop, log } = self.clone();
        Attempt { key, stop, observer: log, zone: jiff::tz::TimeZone::UTC }
    }

    /// The next attempt at the same step.
    pub fn again(&self) -> Self {
        let mut next = Self::new();
        next.key = AttemptKey { token: next.key.token, ..self.key.clone() };
        next
    }
}

pub fn server_url() -> url::Url {
    let url = std::env::var("PHASELINE_TEST_POSTGRES_URL").expect("tests/run sets PHASELINE_TEST_POSTGRES_URL");
    url.parse().unwrap()
}

pub async fn client(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

pub fn databases(local_files: bool) -> Databases {
    Databases::new(Options { local_files, idle_connections: 4 })
}

pub fn table(name: &str) -> TableName {
    let part = |text: &str| NamePart { text: text.trim_matches('"').into(), quoted: text.starts_with('"') };
    TableName { parts: name.split('.').map(part).collect() }
}

pub fn target(name: &str, mode: WriteMode) -> WriteTable {
    WriteTable {
        connection: "main".into(),
        table: table(name),
        mode,
        allow_empty: false,
        quote_names: false,
        slice: None,
        key: Vec::new(),
        keeps_last: false,
        add_columns: false,
        row_errors: Default::default(),
    }
}

/// Any row that fails ends the work.
pub async fn write(work: &mut Work, target: &WriteTable, source: &dyn BatchSource) -> Result<TableWritten> {
    work.write_table(target, source, &BINDINGS, &mut RowErrors::new(Policy::Fail, None)).await
}

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}

impl Db {
    pub async fn postgres() -> Self {
        let (name, mut url) = (format!("drivers_{}", Uuid::new_v4().simple()), server_url());
        client(url.as_str()).await.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
        url.set_path(&name);
        let home = Home::Postgres { name, client: client(url.as_str()).await };
        Self { url: url.into(), databases: databases(false), dialect: Dialect::Postgres, home }
    }

    pub fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite://{}/a%20b.db", folder.path().display());
        Self { url, databases: databases(false), dialect: Dialect::Sqlite, home: Home::Sqlite(folder) }
    }

    pub async fn mysql() -> Self {
        // Users are named after it, in at most 32 characters.
        let (name, mut url) = (format!("drivers_{:x}", Uuid::new_v4().as_u64_pair().1), mysql::server_url());
        mysql::rows(&mut mysql::client(&url).await, &format!("CREATE DATABASE {name} CHARACTER SET utf8mb4")).await;
        url.set_path(&name);
        let home = Home::Mysql { name, client: mysql::client(&url).await.into() };
        Self { url: url.into(), databases: databases(false), dialect: Dialect::Mysql, home }
    }

    #[cfg(any(feature = "test-oracle", feature = "test-redshift", feature = "test-sqlserver"))]
    pub fn other(url: String, dialect: Dialect) -> Self {
        Self { url, databases: databases(false), dialect, home: Home::Other }
    }

    pub async fn named(kind: &str) -> Self {
        match kind {
            "postgres" => Self::postgres().await,
            "mysql" => Self::mysql().await,
            "sqlite" => Self::sqlite(),
            _ => panic!("the tests know no database `{kind}`"),
        }
    }

    pub fn is_mysql(&self) -> bool {
        self.dialect == Dialect::Mysql
    }

    pub fn is_tsql(&self) -> bool {
        matches!(self.dialect, Dialect::SqlServer | Dialect::Synapse)
    }

    /// For what SQL Server and Oracle do in ways of their own.
    pub fn pick_other<T>(&self, usual: T, sql_server: T, oracle: T) -> T {
        match self.dialect {
            Dialect::SqlServer | Dialect::Synapse => sql_server,
            Dialect::Oracle => oracle,
            _ => usual,
        }
    }

    /// Fewer where each attempt costs a login.
    pub fn rounds(&self, usual: usize) -> usize {
        self.pick_other(usual, usual.div_ceil(4), usual.div_ceil(4))
    }

    pub fn pick3<T>(&self, postgres: T, sqlite: T, mysql: T) -> T {
        if self.is_mysql() { mysql } else { self.pick(postgres, sqlite) }
    }

    pub fn pick<T>(&self, postgres: T, sqlite: T) -> T {
        if matches!(self.dialect, Dialect::Postgres | Dialect::Redshift) { postgres } else { sqlite }
    }

    /// The code of the error for a primary key that is already there.
    pub fn repeated_key(&self) -> &'static str {
        self.pick_other(self.pick3("23505", "SQLITE_CONSTRAINT_PRIMARYKEY", "1062"), "2627", "ORA-00001")
    }

    /// The database's name, or its folder.
    pub fn name(&self) -> String {
        match &self.home {
            Home::Postgres { name, .. } | Home::Mysql { name, .. } => name.clone(),
            #[cfg(any(feature = "test-oracle", feature = "test-redshift", feature = "test-sqlserver"))]
            Home::Other => self.url.rsplit('/').next().unwrap().into(),
            Home::Sqlite(folder) => folder.path().display().to_string(),
        }
    }

    /// A new role with no rights, and the URL that logs in as it.
    pub async fn role(&self, suffix: &str) -> (String, String) {
        let (role, mut url) = (format!("{}_{suffix}", self.name()), url::Url::parse(&self.url).unwrap());
        let (kind, with) = if self.is_mysql() { ("USER", "IDENTIFIED BY") } else { ("ROLE", "LOGIN PASSWORD") };
        self.sql(&format!("CREATE {kind} {role} {with} 'secret'")).await;
        url.set_username(&role).and(url.set_password(Some("secret"))).unwrap();
        (role, url.into())
    }

    /// Runs SQL outside Phaseline. Rows are joined by commas, and their values by bars.
    pub async fn sql(&self, sql: &str) -> String {
        let mut rows: Vec<Vec<String>> = Vec::new();
        match &self.home {
            Home::Mysql { client, .. } => rows = mysql::rows(&mut *client.lock().await, sql).await,
            #[cfg(any(feature = "test-oracle", feature = "test-redshift", feature = "test-sqlserver"))]
            Home::Other => return self.result(Access::Autocommit, sql).await.expect(sql).text(),
            Home::Postgres { client, .. } => {
                for message in client.simple_query(sql).await.unwrap() {
                    if let SimpleQueryMessage::Row(row) = message {
                        rows.push((0..row.len()).map(|index| row.get(index).unwrap_or("NULL").into()).collect());
                    }
                }
            }
            Home::Sqlite(folder) => {
                let connection = rusqlite::Connection::open(folder.path().join("a b.db")).unwrap();
                if !sql.starts_with("SELECT") {
                    connection.execute_batch(sql).unwrap();
                    return String::new();
                }
                let mut statement = connection.prepare(sql).unwrap();
                let columns = statement.column_count();
                let text = |value| match value {
                    Value::Integer(integer) => integer.to_string(),
                    Value::Real(real) => real.to_string(),
                    Value::Text(text) => text,
                    Value::Blob(bytes) => format!("{bytes:?}"),
                    Value::Null => "NULL".into(),
                };
                let found = statement.query_map([], |row| (0..columns).map(|at| row.get(at).map(text)).collect());
                rows.extend(found.unwrap().map(|row| row.unwrap()));
            }
        }
        rows.iter().map(|row| row.join("|")).collect::<Vec<_>>().join(",")
    }

    /// A reading step does not make a SQLite file.
    pub async fn create(&self) {
        self.sql("SELECT 1").await;
    }

    pub async fn until(&self, sql: &str, expected: &str) {
        let started = Instant::now();
        while self.sql(sql).await != expected {
            assert!(started.elapsed() < Duration::from_secs(20), "{sql} never gave {expected}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub async fn open(&self, access: Access, attempt: &Try) -> Result<Work> {
        self.databases.open(&self.url, access, attempt.for_driver()).await
    }

    pub async fn script(&self, work: &mut Work, sql: &str, sink: Option<&mut dyn BatchSink>) -> Result<u64> {
        let origin = Origin { file: "test.sql".into(), line: 1, line_for_line: true };
        let script = Script::parse(&spelled(sql, self.dialect), self.dialect, origin, None).unwrap();
        work.run_script(&script, &BINDINGS, sink).await
    }

    /// A writing attempt that has run `sql` and not yet committed.
    pub async fn started(&self, attempt: &Try, sql: &str) -> Work {
        let mut work = self.open(Access::Transaction, attempt).await.unwrap();
        self.script(&mut work, sql, None).await.unwrap();
        work
    }

    /// A whole attempt. Its report is the number of rows changed.
    pub async fn attempt(&self, access: Access, attempt: &Try, sql: &str) -> Result<Commit> {
        let mut work = self.open(access, attempt).await?;
        let changed = self.script(&mut work, sql, None).await?;
        work.commit(&changed.to_string()).await
    }

    pub async fn step(&self, access: Access, sql: &str) -> Result<Commit> {
        self.attempt(access, &Try::new(), sql).await
    }

    pub async fn result(&self, access: Access, sql: &str) -> Result<Collected> {
        let (mut work, mut sink) = (self.open(access, &Try::new()).await?, Collected::default());
        self.script(&mut work, sql, Some(&mut sink)).await?;
        work.commit("").await.map(|_| sink)
    }

    /// Returns whether the table was created.
    pub async fn publish(&self, target: &WriteTable, source: &dyn BatchSource) -> Result<bool> {
        let mut work = self.open(Access::Transaction, &Try::new()).await?;
        let written = write(&mut work, target, source).await?;
        work.commit("").await.map(|_| written.created)
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        let (Home::Postgres { name, .. } | Home::Mysql { name, .. }) = &self.home else { return };
        let clean = async {
            if self.is_mysql() {
                return mysql::clean(name).await;
            }
            let server = client(server_url().as_str()).await;
            server.batch_execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await.unwrap();
            for role in
                server.query("SELECT rolname FROM pg_roles WHERE starts_with(rolname, $1)", &[name]).await.unwrap()
            {
                server.batch_execute(&format!("DROP ROLE {}", role.get::<_, &str>(0))).await.unwrap();
            }
        };
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::scope(|scope| drop(scope.spawn(|| runtime().block_on(clean)).join()));
    }
}
