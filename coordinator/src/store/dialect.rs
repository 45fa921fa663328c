//! All that differs between the two state databases: DDL, locking, clock and notification.

use sqlx::SqlSafeStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Sqlite,
}

pub const CHANNEL: &str = "phaseline_jobs";
/// Keeps our advisory locks apart from those of others in the database.
const LOCK_CLASS: i32 = i32::from_be_bytes(*b"caps");

impl Dialect {
    pub fn migrator(self) -> Migrator {
        macro_rules! scripts {
            ($($name:literal),*) => {
                match self {
                    Self::Postgres => [$(($name, include_str!(concat!("../../migrations/postgres/", $name, ".sql")))),*],
                    Self::Sqlite => [$(($name, include_str!(concat!("../../migrations/sqlite/", $name, ".sql")))),*],
                }
            };
        }
        let scripts =
            scripts!("0001_jobs", "0002_access", "0003_connections", "0004_flows", "0005_schedules", "0006_webhooks");
        let migrations = scripts.into_iter().zip(1..).map(|((name, sql), version)| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        let mut migrator = Migrator::with_migrations(migrations.collect());
        // During a rollout the next release has already expanded the schema.
        migrator.set_ignore_missing(true).dangerous_set_table_name("phaseline_migrations");
        migrator
    }

    pub fn session_settings(self) -> &'static str {
        match self {
            // Every statement here has one good plan, on an index, however small its table was when it was planned.
            // The idle timeout frees the locks of a coordinator that is paused or cut off.
            Self::Postgres => {
                "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
                 SET plan_cache_mode = force_generic_plan; SET default_transaction_isolation = 'read committed';
                 SET idle_in_transaction_session_timeout = '5s';
                 SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
            }
            Self::Sqlite => "PRAGMA busy_timeout = 20000; PRAGMA synchronous = FULL",
        }
    }

    pub fn begin(self) -> &'static str {
        match self {
            Self::Postgres => "BEGIN",
            Self::Sqlite => "BEGIN IMMEDIATE",
        }
    }

    /// Ends a SELECT whose rows must stay as they are. A SQLite transaction has locked everything already.
    pub fn for_update(self) -> &'static str {
        match self {
            Self::Postgres => "FOR UPDATE",
            Self::Sqlite => "",
        }
    }

    /// A condition for the rows that `from` (`FROM … WHERE … LIMIT …`) finds, less those that others have locked.
    pub fn unlocked(self, from: &str) -> String {
        match self {
            Self::Postgres => format!("ctid = ANY (ARRAY(SELECT ctid {from} FOR UPDATE SKIP LOCKED))"),
            Self::Sqlite => format!("rowid IN (SELECT rowid {from})"),
        }
    }

    pub fn now(self) -> &'static str {
        match self {
            Self::Postgres => "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS bigint)",
            Self::Sqlite => "CAST(unixepoch('subsec') * 1000000 AS integer)",
        }
    }

    /// A text parameter as JSON.
    pub fn json(self, parameter: &str) -> String {
        match self {
            Self::Postgres => format!("CAST({parameter} AS jsonb)"),
            Self::Sqlite => parameter.into(),
        }
    }

    /// A table whose column `value` holds each element of a JSON array. Any number of rows fit one parameter so.
    pub fn rows(self, parameter: &str) -> String {
        match self {
            Self::Postgres => format!("jsonb_array_elements({})", self.json(parameter)),
            Self::Sqlite => format!("json_each({parameter})"),
        }
    }

    /// Follows a column: it equals `expression` for one of the [`rows`](Self::rows).
    pub fn among(self, expression: &str, parameter: &str) -> String {
        let select = format!("SELECT {expression} FROM {}", self.rows(parameter));
        match self {
            Self::Postgres => format!("= ANY (ARRAY({select}))"),
            Self::Sqlite => format!("IN ({select})"),
        }
    }

    /// Follows a column: it is one of the [`keys`](super::keys) in the parameter.
    pub fn among_keys(self, parameter: &str) -> String {
        self.among("value->>0", parameter)
    }

    /// Follows a column: it is one of the [`ids`](super::ids) in the parameter.
    pub fn among_ids(self, parameter: &str) -> String {
        self.among("CAST(value->>0 AS bigint)", parameter)
    }

    /// A condition that always holds, and lets its statement commit without a wait for the disk.
    pub fn not_worth_a_sync(self) -> &'static str {
        match self {
            Self::Postgres => "(SELECT set_config('synchronous_commit', 'off', true)) = 'off'",
            Self::Sqlite => "true",
        }
    }

    /// A statement that waits for, and holds until commit, a lock on each of the [`keys`](super::keys) in `$1`.
    pub fn lock_names(self) -> Option<String> {
        (self == Self::Postgres).then(|| {
            let hashes = format!("SELECT DISTINCT hashtext(value->>0) AS hash FROM {} ORDER BY 1", self.rows("$1"));
            format!("SELECT count(pg_advisory_xact_lock({LOCK_CLASS}, hash)) FROM ({hashes}) AS names")
        })
    }

    /// Follows a table in FROM: for each of its rows, as `t`, the rows of `table` that `rest` (`WHERE … LIMIT …`) finds.
    pub fn join_each(self, table: &str, rest: &str) -> String {
        match self {
            Self::Postgres => format!("CROSS JOIN LATERAL (SELECT * FROM {table} {rest}) AS t"),
            Self::Sqlite => format!("CROSS JOIN {table} t ON t.rowid IN (SELECT rowid FROM {table} {rest})"),
        }
    }

    /// The [`rows`](Self::rows) of `$1`, each an array, as a table. A `#` marks a column of integers.
    pub fn table(self, columns: &str) -> String {
        let values = columns.split(',').map(str::trim).enumerate().map(|(at, column)| match column.strip_prefix('#') {
            Some(column) => format!("CAST(value->>{at} AS bigint) AS {column}"),
            None => format!("value->>{at} AS {column}"),
        });
        format!("(SELECT {} FROM {}) AS given", values.collect::<Vec<_>>().join(", "), self.rows("$1"))
    }

    /// Inserts a [`table`](Self::table).
    pub fn insert(self, table: &str, columns: &str, condition: &str, on_conflict: &str) -> String {
        let (names, given) = (columns.replace('#', ""), self.table(columns));
        format!("INSERT INTO {table} ({names}) SELECT * FROM {given} WHERE {condition} {on_conflict}")
    }
}
