//! The database that jobs write to, and the job that most tests run on it.

use super::{Hold, Side, Wire};
use crate::harness::{Database, until};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Server {
    Postgres,
    Mariadb,
}

impl Server {
    pub fn pick<T>(self, postgres: T, mariadb: T) -> T {
        if self == Self::Postgres { postgres } else { mariadb }
    }
}

/// Each step leaves a row in `effects`. A query in `pass_gate` runs for as long as the test keeps the gate shut.
const ON_POSTGRES: &str = "
    CREATE TABLE effects (job text, step text, id bigint GENERATED ALWAYS AS IDENTITY);
    CREATE TABLE gate AS SELECT true AS open;
    CREATE SEQUENCE arrivals;
    CREATE FUNCTION pass_gate() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
      PERFORM nextval('arrivals');
      WHILE NOT (SELECT open FROM gate) LOOP PERFORM pg_sleep(0.05); END LOOP;
      RETURN 1;
    END $$;
    GRANT ALL ON effects, gate, arrivals TO PUBLIC";

/// The gate is a sequence, shut while its next value is even: a waiting query's snapshot would hide a table's change.
const ON_MARIADB: &str = "
    CREATE TABLE effects (job text, step text, id bigint INVISIBLE AUTO_INCREMENT PRIMARY KEY);
    CREATE SEQUENCE gate NOCACHE;
    CREATE SEQUENCE arrivals NOCACHE;
    CREATE FUNCTION pass_gate() RETURNS int NO SQL BEGIN
      DECLARE ignored int DEFAULT NEXTVAL(arrivals);
      WHILE (SELECT next_not_cached_value % 2 = 0 FROM gate) DO SET ignored = SLEEP(0.05); END WHILE;
      RETURN 1;
    END";

pub const RECORD: &str = "INSERT INTO effects VALUES (@executionid, 'work')";

/// The steps `work`, `next` and `last`, which is in `finally` and records the job's status.
pub fn job_with(work: &str, options: &str) -> String {
    // Too long to run ahead to, so that the first report is always that of `work` alone.
    let next = format!("INSERT INTO effects VALUES (@executionid, 'next') /* {} */", "-".repeat(5000));
    let step = |name: &str, sql: &str, options: &str| {
        format!("[{{name: {name}, connection: db, retry_interval: 20ms, sql: \"{sql}\", {options}}}]")
    };
    format!(
        "pre: {}\npost: {}\nfinally: {}\n",
        step("work", work, options),
        step("next", &next, ""),
        step("last", "INSERT INTO effects VALUES (@executionid, @jobstatus)", ""),
    )
}

/// `work` writes its row and then passes the gate.
pub fn job(options: &str) -> String {
    job_with(&format!("{RECORD}; SELECT pass_gate()"), options)
}

pub struct Target {
    /// Jobs come this way.
    pub wire: Wire,
    pub db: Database,
    pub server: Server,
}

impl Target {
    pub fn on(server: Server) -> Self {
        let db = match server {
            Server::Postgres => Database::postgres(ON_POSTGRES),
            Server::Mariadb => Database::mariadb(ON_MARIADB),
        };
        Self { wire: Wire::before(&db.url), db, server }
    }

    /// The job's committed rows, in order: `work next succeeded`.
    pub fn effects(&self, id: &str) -> String {
        self.db.sql(&format!("SELECT step FROM effects WHERE job = '{id}' ORDER BY id")).replace('\n', " ")
    }

    /// Holds the COMMIT of the next step that records an effect, or the reply to it.
    pub fn hold_commit(&self, side: Side) -> Hold {
        self.wire.hold(side, &["INSERT INTO effects", "COMMIT"])
    }

    pub fn shut_gate(&self) {
        self.set_gate(false);
    }

    pub fn open_gate(&self) {
        self.set_gate(true);
    }

    fn set_gate(&self, open: bool) {
        self.db.sql(&self.server.pick(
            format!("UPDATE gate SET open = {open}"),
            format!(
                "SET @open = (SELECT next_not_cached_value % 2 FROM gate); DO IF(@open = {open}, 0, NEXTVAL(gate))"
            ),
        ));
    }

    /// How many queries have come to the gate, whether or not they committed.
    pub fn arrivals(&self) -> u32 {
        let count = self.server.pick("CASE WHEN is_called THEN last_value ELSE 0 END", "next_not_cached_value - 1");
        self.db.sql(&format!("SELECT {count} FROM arrivals")).parse().unwrap()
    }

    #[track_caller]
    pub fn await_arrivals(&self, count: u32) {
        until("a query to come to the gate", || self.arrivals() >= count);
    }

    /// The process ids of the sessions whose query is at the gate.
    pub fn at_gate(&self) -> Vec<String> {
        let sessions = self.server.pick(
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND state = 'active'
             AND query LIKE '%pass_gate()%' AND pid <> pg_backend_pid()",
            "SELECT id FROM information_schema.processlist WHERE db = DATABASE()
             AND info LIKE '%gate%' AND id <> CONNECTION_ID()",
        );
        self.db.sql(sessions).lines().map(Into::into).collect()
    }

    pub fn has_session(&self, pid: &str) -> bool {
        let sessions = self.server.pick("pg_stat_activity WHERE pid", "information_schema.processlist WHERE id");
        self.db.sql(&format!("SELECT count(*) FROM {sessions} = {pid}")) == "1"
    }
}
