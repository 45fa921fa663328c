//! Reading jobs.

use std::collections::HashMap;
use std::sync::Arc;

use phaseline_spec::plan::PLAN_VERSION;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::{Dialect, Result, Store, decode, keys, query, undecodable};
use crate::machine::Job;
use crate::record::{Record, Submission};

pub struct Loaded {
    pub record: Record,
    /// Rows so far, by running step.
    pub progress: HashMap<usize, u64>,
}

impl Store {
    /// `known` saves reading the plan again.
    pub async fn job(&self, id: &str, known: Option<Arc<Submission>>) -> Result<Option<Loaded>> {
        let mut connection = self.pool().acquire().await?;
        let wanted = HashMap::from([(id, known)]);
        load(&mut connection, self.dialect, &wanted).await?.remove(id).transpose()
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
