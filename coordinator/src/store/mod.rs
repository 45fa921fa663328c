//! The state database. One set of SQL serves PostgreSQL and SQLite; [`Dialect`] holds the differences.

mod admission;
mod audit;
mod batch;
mod connections;
mod dialect;
pub mod fleet;
pub mod flows;
mod jobs;
mod listing;
mod logs;
mod places;
mod project;
mod retention;
mod rotation;
pub mod schedules;
mod settings;
mod timers;
mod tokens;
mod turns;
pub mod webhooks;
mod workers;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use admission::{Dispatched, Head, Room, SETTLING, Surveyed, lane};
pub use audit::{AuditEntry, Change};
pub use batch::{Writer, Writes};
use dialect::{CHANNEL, Dialect};
pub use jobs::Loaded;
pub use listing::{JobFilter, Summary};
pub use logs::{LogKey, LogRow, StoredLine};
pub use places::UnderWay;
pub use project::ProjectSettings;
pub use rotation::{HOLDERS, StoredKey};
use serde::Serialize;
use sqlx::any::{AnyArguments, AnyConnectOptions, AnyPoolOptions, AnyRow};
use sqlx::postgres::PgListener;
use sqlx::query::Query;
use sqlx::{Any, AnyPool, AssertSqlSafe, ConnectOptions, Connection, Executor, Row};
pub use tokens::{Credential, NewToken};
use tokio::sync::watch;
pub use workers::{Beat, Pool};

use crate::time::Time;

pub type Result<T, E = sqlx::Error> = std::result::Result<T, E>;

const POOL_SIZE: u32 = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub enum Database {
    Postgres(url::Url),
    Sqlite(PathBuf),
}

impl std::fmt::Display for Database {
    /// Without the password.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Postgres(url) => f.write_str(&crate::connections::target(url.as_str())),
            Self::Sqlite(path) => path.display().fmt(f),
        }
    }
}

pub struct Store {
    dialect: Dialect,
    options: AnyConnectOptions,
    pool: watch::Sender<AnyPool>,
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn open(database: &Database) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        let (dialect, url, _migrating) = match database {
            Database::Postgres(url) => (Dialect::Postgres, url.to_string(), None),
            Database::Sqlite(path) => (Dialect::Sqlite, sqlite_url(path)?, Some(lock_beside(path).await?)),
        };
        let options = url.parse::<AnyConnectOptions>()?.disable_statement_logging();
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, options.connect()).await;
        let mut connection = connecting.map_err(std::io::Error::from)??;
        if dialect == Dialect::Sqlite {
            sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut connection).await?;
        }
        let migrator = dialect.migrator();
        match migrator.run(&mut connection).await {
            Err(sqlx::migrate::MigrateError::VersionMismatch(_)) => anyhow::bail!(
                "a build that was never released made it, with other tables; move it aside, or use another database"
            ),
            migrated => migrated?,
        }
        check_readable(&mut connection, migrator.iter().count()).await?;
        let pool = new_pool(dialect, &options);
        // Closing SQLite's last connection would checkpoint, so the pool gets one first.
        drop(pool.acquire().await?);
        connection.close().await?;
        Ok(Self { dialect, options, pool: watch::Sender::new(pool) })
    }

    fn pool(&self) -> AnyPool {
        self.pool.borrow().clone()
    }

    /// Gives up every connection. After a failover they may stay silent for a quarter of an hour instead of closing.
    pub fn start_afresh(&self) {
        self.pool.send_replace(new_pool(self.dialect, &self.options));
    }

    /// Fails `work` if the connections that it may be waiting on are given up.
    pub async fn unless_silent<T, E: From<sqlx::Error>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let mut pools = self.pool.subscribe();
        tokio::select! {
            // Work that is answered from memory then never waits on the pool.
            biased;
            done = work => done,
            _ = pools.changed() => Err(silence().into()),
        }
    }

    pub async fn now(&self) -> Result<Time> {
        Ok(Time(query(format!("SELECT {}", self.dialect.now())).fetch_one(&self.pool()).await?.try_get(0)?))
    }

    /// A value that the first coordinator to start fixes for all.
    pub async fn fixed_setting(&self, name: &str, proposal: &str) -> Result<String> {
        loop {
            let read = sqlx::query("SELECT value FROM settings WHERE name = $1");
            if let Some(row) = read.bind(name).fetch_optional(&self.pool()).await? {
                return row.try_get(0);
            }
            let propose = sqlx::query("INSERT INTO settings VALUES ($1, $2) ON CONFLICT DO NOTHING");
            propose.bind(name).bind(proposal).execute(&self.pool()).await?;
        }
    }

    /// Passes on what other coordinators announce, until the connection is lost. SQLite announces nothing.
    pub async fn listen(&self, mut hear: impl FnMut(&str)) -> Result<()> {
        if self.dialect == Dialect::Sqlite {
            return std::future::pending().await;
        }
        let mut listener = PgListener::connect(self.options.database_url.as_str()).await?;
        listener.listen(CHANNEL).await?;
        loop {
            hear(listener.recv().await?.payload());
        }
    }
}

/// A migration that earlier releases cannot work with sets `least_schema` to the last migration that one must know.
async fn check_readable(connection: &mut sqlx::AnyConnection, known: usize) -> anyhow::Result<()> {
    let read = sqlx::query_scalar("SELECT CAST(value AS bigint) FROM settings WHERE name = 'least_schema'");
    let least: i64 = read.fetch_optional(connection).await?.unwrap_or_default();
    anyhow::ensure!(
        least <= known as i64,
        "a newer release has changed it, so it needs schema {least} and this release knows {known}; upgrade Phaseline"
    );
    Ok(())
}

fn new_pool(dialect: Dialect, options: &AnyConnectOptions) -> AnyPool {
    AnyPoolOptions::new()
        .max_connections(POOL_SIZE)
        .acquire_timeout(CONNECT_TIMEOUT)
        .test_before_acquire(false)
        .after_connect(move |connection, _| {
            Box::pin(async move { connection.execute(dialect.session_settings()).await.map(drop) })
        })
        .connect_lazy_with(options.clone())
}

fn sqlite_url(path: &Path) -> Result<String> {
    let url = url::Url::from_file_path(std::path::absolute(path)?).expect("the path is absolute");
    Ok(format!("sqlite://{}?mode=rwc", url.path()))
}

/// sqlx locks PostgreSQL while it migrates, but not SQLite, whose file several processes may open at once.
async fn lock_beside(path: &Path) -> Result<File> {
    let file = File::create(path.with_extension("migrating"))?;
    let locking = tokio::task::spawn_blocking(move || file.lock().map(|()| file));
    Ok(locking.await.map_err(std::io::Error::other)??)
}

/// For SQL that was put together from this module's own fragments. Values always travel as parameters.
fn query(sql: String) -> Query<'static, Any, AnyArguments> {
    sqlx::query(AssertSqlSafe(sql))
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored types are plain data")
}

fn decode<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| undecodable(format!("a newer release wrote it, or it is damaged: {error}")))
}

fn undecodable(problem: String) -> sqlx::Error {
    sqlx::Error::Decode(problem.into())
}

fn optional_time(row: &AnyRow, column: usize) -> Result<Option<Time>> {
    Ok(row.try_get::<Option<i64>, _>(column)?.map(Time))
}

/// The parameter for [`Dialect::among_ids`].
fn ids(ids: &[i64]) -> String {
    json(&ids.iter().map(|id| [id]).collect::<Vec<_>>())
}

/// The parameter for [`Dialect::among_keys`].
fn keys<'a>(keys: impl IntoIterator<Item = &'a str>) -> String {
    json(&keys.into_iter().map(|key| [key]).collect::<Vec<_>>())
}

pub fn silence() -> sqlx::Error {
    std::io::Error::new(std::io::ErrorKind::TimedOut, "no answer in time").into()
}

/// The database is down, busy or unreachable, as opposed to having refused what it was sent.
pub fn is_outage(error: &sqlx::Error) -> bool {
    match error {
        // A secret came with a key that has just been retired. Sent again, it gets the new one.
        sqlx::Error::Database(error) if error.constraint().is_some_and(|name| name.ends_with("_key_id_fkey")) => true,
        sqlx::Error::Database(error) => error.code().is_some_and(|code| {
            const SQLITE_BUSY: &str = "5";
            code == SQLITE_BUSY || (code.len() == 5 && ["08", "25", "40", "53", "57", "58"].contains(&&code[..2]))
        }),
        sqlx::Error::Configuration(_) | sqlx::Error::Decode(_) | sqlx::Error::Migrate(_) => false,
        _ => true,
    }
}
