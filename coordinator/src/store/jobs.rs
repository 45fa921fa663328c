//! Reading jobs.

use std::collections::HashMap;
use std::sync::Arc;

use phaseline_spec::plan::PLAN_VERSION;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::{Dialect, Result, Store, keys, query};
use crate::access::{Caller, EVERYONE};
use crate::machine::{Job, JobStatus};
use crate::record::{Origin, Record, Submission};

pub struct Loaded {
    pub record: Record,
    /// Rows so far, by running step.
    pub progress: HashMap<usize, u64>,
}

pub struct Summary {
    pub id: String,
    pub name: String,
    pub pool: String,
    pub revision: i64,
    pub status: JobStatus,
    pub origin: Origin,
}

pub struct JobFilter {
    /// Only jobs from before this id.
    pub before: String,
    pub flow_id: Option<i64>,
}

impl Store {
    /// `known` saves reading the plan again.
    pub async fn job(&self, id: &str, known: Option<Arc<Submission>>) -> Result<Option<Loaded>> {
        let mut connection = self.pool().acquire().await?;
        let wanted = HashMap::from([(id, known)]);
        load(&mut connection, self.dialect, &wanted).await?.remove(id).transpose()
    }

    /// Those that `caller` may see, newest first.
    pub async fn list_jobs(&self, caller: &Caller, filter: &JobFilter, limit: u32) -> Result<Vec<Summary>> {
        // Only one index fits each range and order, so the plan is right even if it was made while the table was small.
        let (range, first) = match filter.flow_id {
            Some(_) => ("flow_id >= $4 AND (flow_id, id) < ($4, $2) AND project || '' = $1", "flow_id"),
            None => ("project >= $1 AND (project, id) < ($1, $2) AND person_id > 0 AND $4 = 0", "project"),
        };
        let sql = format!(
            "SELECT id, name, pool, revision, status, origin FROM jobs WHERE {range}
             AND ($5 = 1 OR flow_id IS NULL OR person_id = $6
                  OR flow_id IN (SELECT flow_id FROM flow_shares WHERE person_id IN ($6, {EVERYONE})))
             ORDER BY {first} DESC, id DESC LIMIT $3"
        );
        let list = query(sql).bind(&caller.project).bind(&filter.before).bind(i64::from(limit));
        let list = list.bind(filter.flow_id.unwrap_or(0)).bind(i64::from(caller.is_admin())).bind(caller.person.id);
        let rows = list.fetch_all(&self.pool()).await?;
        let summary = |row: &AnyRow| {
            let (id, name, pool, revision) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
            Ok(Summary { id, name, pool, revision, status: decode(row.try_get(4)?)?, origin: decode(row.try_get(5)?)? })
        };
        rows.iter().map(summary).collect()
    }
}

/// One statement, so one snapshot. A job that cannot be decoded spoils only its own entry.
pub(super) async fn load(
    connection: &mut AnyConnection,
    dialect: Dialect,
    wanted: &HashMap<&str, Option<Arc<Submission>>>,
) -> Result<HashMap<String, Result<Loaded>>> {
    let (all, unknown) = (dialect.among_keys("$1"), dialect.among_keys("$2"));
    let none = "CAST(0 AS bigint)";
    let sql = format!(
        "SELECT id, 'job', project, status, revision, {none} FROM jobs WHERE id {all}
         UNION ALL SELECT job_id, 'submission', project, body, {none}, {none} FROM submissions WHERE job_id {unknown}
         UNION ALL SELECT job_id, 'step', project, status, step, {none} FROM steps WHERE job_id {all}
         UNION ALL SELECT job_id, 'task', project, status, step, progress FROM tasks WHERE job_id {all}"
    );
    let unknown = wanted.iter().filter(|(_, known)| known.is_none()).map(|(id, _)| *id);
    let rows = query(sql).bind(keys(wanted.keys().copied())).bind(keys(unknown)).fetch_all(connection).await?;
    let mut by_job: HashMap<&str, Vec<&AnyRow>> = HashMap::new();
    for row in &rows {
        by_job.entry(row.try_get(0)?).or_default().push(row);
    }
    Ok(by_job.into_iter().map(|(id, rows)| (id.to_owned(), assemble(id, &rows, wanted[id].clone()))).collect())
}

fn assemble(id: &str, rows: &[&AnyRow], known: Option<Arc<Submission>>) -> Result<Loaded> {
    let part = |name: &'static str| rows.iter().filter(move |row| row.try_get::<&str, _>(1).is_ok_and(|is| is == name));
    let only = |name| part(name).next().ok_or_else(|| undecodable(format!("job {id} has lost its {name} row")));
    let submission = match known {
        Some(submission) => submission,
        None => {
            let body: &str = only("submission")?.try_get(3)?;
            Arc::new(Submission { bytes: body.len(), ..decode(body)? })
        }
    };
    if submission.plan.version > PLAN_VERSION {
        return Err(undecodable(format!("job {id} was submitted to a newer release")));
    }
    let head = only("job")?;
    let mut job = Job::new(submission.plan.clone(), decode(head.try_get(3)?)?);
    let mut progress = HashMap::new();
    // A task's row is newer than its step's.
    for row in part("step").chain(part("task")) {
        let step = row.try_get::<i64, _>(4)? as usize;
        let status = job.steps.get_mut(step).ok_or_else(|| undecodable(format!("job {id} has no step {step}")))?;
        *status = Arc::new(decode(row.try_get(3)?)?);
        progress.insert(step, row.try_get::<i64, _>(5)? as u64);
    }
    let record = Record { id: id.into(), project: head.try_get(2)?, revision: head.try_get(4)?, submission, job };
    Ok(Loaded { record, progress })
}

pub(super) fn decode<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| sqlx::Error::Decode(error.into()))
}

fn undecodable(problem: String) -> sqlx::Error {
    sqlx::Error::Decode(problem.into())
}
