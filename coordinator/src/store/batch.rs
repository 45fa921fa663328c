//! The transaction in which a batch of events is stored.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use phaseline_spec::plan::Purpose;
use serde::Serialize;
use sqlx::{AnyConnection, AssertSqlSafe, Executor, Row};

use super::admission::{Room, SETTLING, Surveyed, lane, survey, these_tasks};
use super::audit::{self, AuditEntry};
use super::logs::{self, LogRow};
use super::{CHANNEL, Dialect, Loaded, Result, Store, jobs, json, keys, query, turns, webhooks};
use crate::caps::{self, Caps};
use crate::paths::new_id;
use crate::record::{Record, Submission};
use crate::time::Time;

/// A connection of its own. Dropping it rolls back.
pub struct Writer {
    pub(super) connection: AnyConnection,
    pub(super) dialect: Dialect,
    statements: [String; TABLES],
    /// By the tables that they write.
    joined: HashMap<[bool; TABLES], Arc<str>>,
}

/// The rows of one batch.
#[derive(Default)]
pub struct Writes {
    jobs: Rows,
    submissions: Rows,
    steps: Rows,
    tasks: Rows,
    ended_tasks: Rows,
    turns: Rows,
    ended_turns: Rows,
    logs: Rows,
    audit: Rows,
    messages: Rows,
    /// The soonest that a timer in these rows falls due.
    pub next_timer: Option<Time>,
    pub task_rows: u64,
    /// The ready tasks of these pools are stored as dispatched, if the pool is clear.
    pub room: Room,
    /// Reaches every coordinator's [`Store::listen`] at commit.
    pub announcement: String,
}

const TABLES: usize = 10;
/// Those after `stage`.
const TASK_COLUMNS: &str = "job_id, #step, project, #serial, pool, #priority, connection, lane, #due_at, #deadline, \
                            token, #must_stop, traceparent, status, #ready_at";

/// A JSON array under construction.
#[derive(Default)]
struct Rows(Vec<u8>);

impl Rows {
    fn push(&mut self, row: &impl Serialize) {
        self.0.push(if self.0.is_empty() { b'[' } else { b',' });
        serde_json::to_writer(&mut self.0, row).expect("stored types are plain data");
    }

    fn finish(self) -> Option<String> {
        (!self.0.is_empty()).then(|| String::from_utf8(self.0).expect("JSON is text") + "]")
    }
}

impl Writes {
    pub fn submission(&mut self, record: &Record, body: &str) {
        self.submissions.push(&(&record.id, &record.project, body));
    }

    pub fn job(&mut self, record: &Record, idempotency_key: Option<&str>) {
        let Record { id, project, revision, job, .. } = record;
        let finished_at = job.status.ended.map(|(_, at)| at);
        let name = match job.plan.purpose {
            Purpose::Run => &job.plan.name,
            Purpose::Validate => &format!("{} (validate)", job.plan.name),
            Purpose::Preview => &format!("{} (preview)", job.plan.name),
        };
        let pool = &job.plan.pool;
        let origin = &record.submission.origin;
        // Only a new row takes it.
        let (flow, whole) = (origin.flow.as_ref().map(|flow| flow.id), (*revision == 1).then(|| json(origin)));
        let status = json(&job.status);
        self.jobs.push(&(
            id,
            project,
            name,
            pool,
            idempotency_key,
            revision,
            finished_at,
            status,
            origin.by.id,
            flow,
            whole,
            job.status.state() as i32,
            job.status.created_at,
        ));
    }

    /// For a job with a `max_concurrent` of `cap` that has ended or has a held task. Returns its line.
    pub fn turn(&mut self, record: &Record, cap: u32) -> String {
        let Record { id, project, job, .. } = record;
        // Any editor can give a plain job a flow's name, so a flow has a line of its own.
        let line = match &record.submission.origin.flow {
            Some(flow) => format!("{project}#{}", flow.id),
            None => format!("{project}/{}", job.plan.name),
        };
        match job.status.ended {
            Some(_) => self.ended_turns.push(&[id]),
            None => self.turns.push(&(id, &line, job.plan.priority, cap, job.status.reruns)),
        }
        line
    }

    /// Returns whether the step has a task that is ready now, or would be if it were not held.
    pub fn step(&mut self, record: &Record, step: usize, caps: &Caps, now: Time, lease: Duration) -> bool {
        let Record { id, project, job, .. } = record;
        let status = &job.steps[step];
        self.task_rows += 1;
        let Some(task) = &status.task else {
            self.ended_tasks.push(&(id, step));
            self.steps.push(&(id, step, project, json(status)));
            return false;
        };
        let (stage, due_at, token) = match (&task.claim, task.not_before) {
            (Some(claim), _) => ("claimed", now + lease, claim.token.as_str()),
            (None, Some(time)) if now < time => ("delayed", time, ""),
            (None, _) if caps.of_name(&job.plan).is_some() => ("held", now + lease, ""),
            (None, _) => ("ready", now + lease, ""),
        };
        let (deadline, connection) = (job.task_deadline(step), caps::connection(&job.plan.steps[step]));
        let lane = match task.settling {
            Some(_) => SETTLING.into(),
            None => lane(project, caps.of_connection(connection).map_or("", |_| connection)),
        };
        self.next_timer =
            [self.next_timer, deadline, (stage == "delayed").then_some(due_at)].into_iter().flatten().min();
        self.tasks.push(&(
            stage,
            id,
            step,
            project,
            status.serial,
            &job.plan.pool,
            job.plan.priority,
            connection,
            lane,
            due_at,
            deadline,
            token,
            u8::from(job.must_stop(step)),
            record.traceparent(),
            json(status),
            if stage == "delayed" { due_at } else { now },
        ));
        matches!(stage, "ready" | "held")
    }

    pub fn audit(&mut self, entry: &AuditEntry) {
        self.audit.push(&entry.columns());
    }

    pub fn message(&mut self, webhook_id: i64, body: &str, now: Time) {
        self.messages.push(&(webhook_id, new_id(), body, now, now));
    }

    pub fn log(&mut self, row: &LogRow) {
        self.logs.push(&row.columns());
    }
}

/// In the order of [`Writer::write`].
fn statements(dialect: Dialect) -> [String; TABLES] {
    let fresh = if dialect == Dialect::Postgres { "(SELECT holds FROM fresh)" } else { "true" };
    [
        dialect.insert(
            "jobs",
            "id, project, name, pool, idempotency_key, #revision, #finished_at, status, #person_id, #flow_id, origin, \
             #state, #created_at",
            fresh,
            "ON CONFLICT (id, project) DO UPDATE SET \
             revision = excluded.revision, finished_at = excluded.finished_at, status = excluded.status, \
             state = excluded.state",
        ),
        dialect.insert("submissions", "job_id, project, body", fresh, ""),
        dialect.insert(
            "steps",
            "job_id, #step, project, status",
            fresh,
            "ON CONFLICT (job_id, step, project) DO UPDATE SET status = excluded.status",
        ),
        store_tasks(dialect, fresh),
        format!("DELETE FROM tasks WHERE {fresh} AND {}", these_tasks(dialect)),
        turns::insert(dialect, fresh),
        format!("DELETE FROM turns WHERE {fresh} AND job_id {}", dialect.among_keys("$1")),
        logs::insert(dialect, fresh),
        audit::insert(dialect, fresh),
        webhooks::insert_messages(dialect, fresh),
    ]
}

/// The statements for these `tables` as one, whose rows are the parameters from `$5` on. For PostgreSQL.
fn joined(dialect: Dialect, statements: &[String], tables: [bool; TABLES]) -> String {
    let used = statements.iter().zip(tables).filter_map(|(sql, is_used)| is_used.then_some(sql));
    let parts = used.zip(5..).map(|(sql, n)| format!(", part{n} AS ({})", sql.replace("$1", &format!("${n}"))));
    format!(
        "WITH locked AS (SELECT id, revision FROM jobs WHERE id {} ORDER BY id FOR UPDATE), \
         fresh AS (SELECT coalesce(string_agg(revision || ' ', '' ORDER BY id), '') = $2 AS holds FROM locked), \
         surveyed AS MATERIALIZED ({}){} \
         SELECT pool, first, last, is_clear FROM fresh LEFT JOIN surveyed ON true \
         WHERE holds AND ($3 = '' OR CAST(pg_notify('{CHANNEL}', $3) AS text) = '')",
        dialect.among_keys("$1"),
        survey(dialect, "$4"),
        parts.collect::<String>(),
    )
}

fn store_tasks(dialect: Dialect, condition: &str) -> String {
    let stage = match dialect {
        Dialect::Postgres => {
            "CASE WHEN stage = 'ready' AND pool IN (SELECT pool FROM surveyed WHERE is_clear) THEN 'dispatched' ELSE stage END"
        }
        Dialect::Sqlite => "stage",
    };
    // Where the task is the same one, admission and heartbeats own these columns.
    let kept = ["stage", "due_at", "ready_at", "progress"].map(|column| {
        let same_task = "tasks.serial = excluded.serial AND tasks.token = excluded.token";
        format!("{column} = CASE WHEN {same_task} THEN tasks.{column} ELSE excluded.{column} END")
    });
    let (names, given) = (TASK_COLUMNS.replace('#', ""), dialect.table(&format!("stage, {TASK_COLUMNS}")));
    format!(
        "INSERT INTO tasks (stage, {names}) SELECT {stage}, {names} FROM {given} WHERE {condition}
         ON CONFLICT (job_id, step, project) DO UPDATE SET serial = excluded.serial, token = excluded.token,
             lane = excluded.lane, deadline = excluded.deadline, must_stop = excluded.must_stop,
             status = excluded.status, {}",
        kept.join(", ")
    )
}

impl Store {
    pub async fn writer(&self) -> Result<Writer> {
        let connection = self.pool().acquire().await?.detach();
        Ok(Writer { connection, dialect: self.dialect, statements: statements(self.dialect), joined: HashMap::new() })
    }
}

impl Writer {
    /// [`write`](Self::write) is one statement that checks revisions, so it needs no transaction and no locks before it.
    pub fn writes_at_once(&self) -> bool {
        self.dialect == Dialect::Postgres
    }

    pub async fn begin(&mut self) -> Result<()> {
        self.connection.execute(self.dialect.begin()).await.map(drop)
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.connection.execute("COMMIT").await.map(drop)
    }

    /// Job ids by project and idempotency key.
    pub async fn jobs_with_keys(&mut self, wanted: Vec<&str>) -> Result<HashMap<(String, String), String>> {
        let among = self.dialect.among_keys("$1");
        let sql = format!(
            "SELECT project, idempotency_key, id FROM jobs WHERE idempotency_key IS NOT NULL AND idempotency_key {among}"
        );
        let rows = query(sql).bind(keys(wanted)).fetch_all(&mut self.connection).await?;
        rows.iter().map(|row| Ok(((row.try_get(0)?, row.try_get(1)?), row.try_get(2)?))).collect()
    }

    /// Locks jobs, in an order that all coordinators share, and returns their revisions.
    pub async fn lock(&mut self, ids: Vec<&str>) -> Result<Vec<(String, i64)>> {
        let (among, lock) = (self.dialect.among_keys("$1"), self.dialect.for_update());
        let sql = format!("SELECT id, revision FROM jobs WHERE id {among} ORDER BY id {lock}");
        let rows = query(sql).bind(keys(ids)).fetch_all(&mut self.connection).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    pub async fn load(
        &mut self,
        wanted: &HashMap<&str, Option<Arc<Submission>>>,
    ) -> Result<HashMap<String, Result<Loaded>>> {
        jobs::load(&mut self.connection, self.dialect, wanted).await
    }

    /// Returns the pools of the [`Room`], if the database can tell. Writes nothing, and returns `None`, unless the jobs
    /// in `revisions`, which the caller has not locked, are at those.
    pub async fn write(&mut self, writes: Writes, revisions: &BTreeMap<String, i64>) -> Result<Option<Vec<Surveyed>>> {
        let rows = [
            writes.jobs,
            writes.submissions,
            writes.steps,
            writes.tasks,
            writes.ended_tasks,
            writes.turns,
            writes.ended_turns,
            writes.logs,
            writes.audit,
            writes.messages,
        ];
        let tables = rows.each_ref().map(|rows| !rows.0.is_empty());
        let rows = rows.map(Rows::finish);
        if !self.writes_at_once() {
            for (sql, rows) in self.statements.iter().zip(rows).filter_map(|(sql, rows)| Some((sql, rows?))) {
                query(sql.clone()).bind(rows).execute(&mut self.connection).await?;
            }
            return Ok(revisions.is_empty().then(Vec::new));
        }
        let sql = self.joined.entry(tables).or_insert_with(|| joined(self.dialect, &self.statements, tables).into());
        let expected: String = revisions.values().map(|revision| format!("{revision} ")).collect();
        let query = sqlx::query(AssertSqlSafe(sql.clone()));
        let query = query.bind(keys(revisions.keys().map(String::as_str))).bind(expected);
        let query = query.bind(writes.announcement).bind(json(&writes.room));
        let query = rows.into_iter().flatten().fold(query, |query, rows| query.bind(rows));
        let rows = query.fetch_all(&mut self.connection).await?;
        let mut pools = Vec::new();
        for row in &rows {
            if let Some(pool) = row.try_get(0)? {
                pools.push(Surveyed { pool, lanes: [row.try_get(1)?, row.try_get(2)?], is_clear: row.try_get(3)? });
            }
        }
        Ok((!rows.is_empty()).then_some(pools))
    }
}
