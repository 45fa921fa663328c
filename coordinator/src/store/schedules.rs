//! Schedules, and how far each has got.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{Any, Executor, Row};

use super::{AuditEntry, Change, Result, Store, decode, ids, json, keys, optional_time, query};
use crate::access::Person;
use crate::time::Time;

const COLUMNS: &str = "flow_id, (SELECT project FROM flows WHERE id = flow_id), \
                       (SELECT name FROM flows WHERE id = flow_id), cron, timezone, terms, revision, next_tick, \
                       decided, wake_at, last_tick, problem, last_fill";

/// What a person sets.
pub struct Schedule {
    pub cron: String,
    pub timezone: String,
    pub terms: Terms,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub params: BTreeMap<String, String>,
    /// Both as the protocol numbers them.
    pub overlap: i32,
    pub missed: i32,
    pub author: Person,
}

/// A schedule that has been checked, to be written.
pub struct NewSchedule {
    pub schedule: Schedule,
    /// `None` if it is paused.
    pub first_tick: Option<Time>,
}

pub struct StoredSchedule {
    pub flow_id: i64,
    pub project: String,
    pub flow: String,
    pub schedule: Schedule,
    pub revision: i64,
    pub mark: Mark,
    /// The id of the job that a backfill stored last.
    pub last_filled: Option<String>,
}

/// How far a schedule has got.
#[derive(Debug, Clone, Default)]
pub struct Mark {
    /// The earliest tick that has not been dealt with. `None` during a pause.
    pub next_tick: Option<Time>,
    /// It is settled that this tick gets a job, which may have been stored already.
    pub decided: bool,
    /// No coordinator takes the tick up before this.
    pub wake_at: Time,
    /// The tick whose job the schedule stored last.
    pub last_tick: Option<Time>,
    pub problem: String,
}

pub struct TickJob {
    pub id: String,
    /// 0 for the tick's first job.
    pub redo: i64,
}

fn stored(row: &AnyRow) -> Result<StoredSchedule> {
    Ok(StoredSchedule {
        flow_id: row.try_get(0)?,
        project: row.try_get(1)?,
        flow: row.try_get(2)?,
        schedule: Schedule { cron: row.try_get(3)?, timezone: row.try_get(4)?, terms: decode(row.try_get(5)?)? },
        revision: row.try_get(6)?,
        last_filled: row.try_get(12)?,
        mark: Mark {
            next_tick: optional_time(row, 7)?,
            decided: row.try_get::<i64, _>(8)? != 0,
            wake_at: optional_time(row, 9)?.unwrap_or_default(),
            last_tick: optional_time(row, 10)?,
            problem: row.try_get(11)?,
        },
    })
}

/// Random, so that a schedule that was removed and set again does not repeat one.
fn new_revision() -> i64 {
    fastrand::i64(..)
}

/// The idempotency key of a tick's job. No client's key holds a control character.
pub fn tick_key(flow_id: i64, tick: Time) -> String {
    format!("\u{1}tick/{flow_id}/{}", tick.0)
}

/// That of a job which takes the place of a failed one. They are numbered from 1.
pub fn redo_key(flow_id: i64, tick: Time, redo: i64) -> String {
    format!("{}/{}/{redo}", redo_keys(flow_id), tick.0)
}

/// They are few, and lie together in the index.
fn redo_keys(flow_id: i64) -> String {
    format!("\u{1}redo/{flow_id}")
}

impl Store {
    pub async fn schedules(&self, flow_ids: &[i64]) -> Result<Vec<StoredSchedule>> {
        let among = self.dialect.among_ids("$1");
        let read = query(format!("SELECT {COLUMNS} FROM schedules WHERE flow_id {among}")).bind(ids(flow_ids));
        read.fetch_all(&self.pool()).await?.iter().map(stored).collect()
    }

    /// Those to take up by `time`, soonest first. One that cannot be decoded spoils only its own entry.
    pub async fn due_schedules(&self, time: Time, limit: i64) -> Result<Vec<Result<StoredSchedule>>> {
        let read = query(format!("SELECT {COLUMNS} FROM schedules WHERE wake_at <= $1 ORDER BY wake_at LIMIT $2"));
        Ok(read.bind(time.0).bind(limit).fetch_all(&self.pool()).await?.iter().map(stored).collect())
    }

    /// Keeps every coordinator from deciding a tick before `until`. `None` if the flow has no schedule that runs.
    pub async fn hold_schedule(&self, flow_id: i64, until: Time) -> Result<Option<StoredSchedule>> {
        let sql = format!(
            "UPDATE schedules SET revision = $2, wake_at = CASE WHEN wake_at < $3 THEN $3 ELSE wake_at END
             WHERE flow_id = $1 AND next_tick IS NOT NULL RETURNING {COLUMNS}"
        );
        let held = query(sql).bind(flow_id).bind(new_revision()).bind(until.0).fetch_all(&self.pool()).await?;
        held.first().map(stored).transpose()
    }

    /// Compare-and-set: false, with nothing written, if the schedule has changed since it was read.
    pub async fn move_mark(&self, read: &mut StoredSchedule, mark: Mark, entry: Option<AuditEntry>) -> Result<bool> {
        let Some(entry) = entry else {
            // The commit of a tick's job makes the decision before it durable, and a forgotten advance is made again.
            return set_mark(&self.pool(), self.dialect.not_worth_a_sync(), read, mark).await;
        };
        let mut change = self.change().await?;
        let moved = set_mark(&mut *change.transaction, "true", read, mark).await?;
        if moved {
            change.commit(&entry).await?;
        }
        Ok(moved)
    }

    pub async fn note_filled(&self, flow_id: i64, job_id: &str) -> Result<()> {
        let note = sqlx::query("UPDATE schedules SET last_fill = $2 WHERE flow_id = $1");
        note.bind(flow_id).bind(job_id).execute(&self.pool()).await.map(drop)
    }

    /// The jobs that these ticks have, in the order in which they were made.
    pub async fn tick_jobs(&self, flow_id: i64, ticks: &[Time]) -> Result<BTreeMap<Time, Vec<TickJob>>> {
        let wanted: Vec<_> = ticks.iter().map(|tick| tick_key(flow_id, *tick)).collect();
        let select = "SELECT idempotency_key, id FROM jobs WHERE idempotency_key IS NOT NULL AND idempotency_key";
        let sql = format!(
            "{select} {} UNION ALL {select} > $2 || '/' AND idempotency_key < $2 || '0'",
            self.dialect.among_keys("$1")
        );
        let read = query(sql).bind(keys(wanted.iter().map(String::as_str))).bind(redo_keys(flow_id));
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        for row in read.fetch_all(&self.pool()).await? {
            let mut numbers = row.try_get::<&str, _>(0)?.split('/').skip(2).flat_map(str::parse);
            if let Some(tick) = numbers.next().map(Time).filter(|tick| ticks.contains(tick)) {
                jobs.entry(tick).or_default().push(TickJob { id: row.try_get(1)?, redo: numbers.next().unwrap_or(0) });
            }
        }
        jobs.values_mut().for_each(|jobs| jobs.sort_by_key(|job| job.redo));
        Ok(jobs)
    }
}

async fn set_mark(
    executor: impl Executor<'_, Database = Any>,
    condition: &str,
    read: &mut StoredSchedule,
    mark: Mark,
) -> Result<bool> {
    let sql = format!(
        "UPDATE schedules SET revision = $3, next_tick = $4, decided = $5, wake_at = $6, last_tick = $7, problem = $8
         WHERE flow_id = $1 AND revision = $2 AND {condition}"
    );
    let (revision, micros) = (new_revision(), |time: Option<Time>| time.map(|time| time.0));
    let set = query(sql).bind(read.flow_id).bind(read.revision).bind(revision).bind(micros(mark.next_tick));
    let set = set.bind(i64::from(mark.decided)).bind(mark.next_tick.map(|_| mark.wake_at.0));
    let moved = set.bind(micros(mark.last_tick)).bind(&mark.problem).execute(executor).await?.rows_affected() > 0;
    if moved {
        (read.revision, read.mark) = (revision, mark);
    }
    Ok(moved)
}

impl Change {
    /// A running schedule whose times stay the same keeps its place, so setting it again loses no tick.
    pub async fn put_schedule(&mut self, flow_id: i64, new: &NewSchedule) -> Result<()> {
        let goes_on = "schedules.cron = excluded.cron AND schedules.timezone = excluded.timezone
                       AND schedules.next_tick IS NOT NULL AND excluded.next_tick IS NOT NULL";
        let next_tick = format!("CASE WHEN {goes_on} THEN schedules.next_tick ELSE excluded.next_tick END");
        let sql = format!(
            "INSERT INTO schedules (flow_id, cron, timezone, terms, revision, next_tick, wake_at)
             VALUES ($1, $2, $3, $4, $5, $6, $6)
             ON CONFLICT (flow_id) DO UPDATE SET cron = excluded.cron, timezone = excluded.timezone,
                 terms = excluded.terms, revision = excluded.revision, next_tick = {next_tick}, wake_at = {next_tick},
                 decided = CASE WHEN {goes_on} THEN schedules.decided ELSE 0 END, problem = ''"
        );
        let Schedule { cron, timezone, terms } = &new.schedule;
        let put = query(sql).bind(flow_id).bind(cron).bind(timezone).bind(json(terms)).bind(new_revision());
        put.bind(new.first_tick.map(|tick| tick.0)).execute(&mut *self.transaction).await.map(drop)
    }

    /// False if there is no schedule that runs.
    pub async fn pause_schedule(&mut self, flow_id: i64) -> Result<bool> {
        let sql = "UPDATE schedules SET revision = $2, next_tick = NULL, wake_at = NULL, decided = 0
                   WHERE flow_id = $1 AND next_tick IS NOT NULL";
        let pause = sqlx::query(sql).bind(flow_id).bind(new_revision());
        Ok(pause.execute(&mut *self.transaction).await?.rows_affected() > 0)
    }

    /// False if there was none.
    pub async fn remove_schedule(&mut self, flow_id: i64) -> Result<bool> {
        let remove = sqlx::query("DELETE FROM schedules WHERE flow_id = $1").bind(flow_id);
        Ok(remove.execute(&mut *self.transaction).await?.rows_affected() > 0)
    }
}
