//! Lists of jobs. No column that changes is indexed, so a filter reads rows, and one call reads only so many.

use std::time::Duration;

use phaseline_proto::v1::State;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{Dialect, Result, Store, decode, keys, query};
use crate::access::{Caller, EVERYONE};
use crate::machine::JobStatus;
use crate::paths::first_id_at;
use crate::record::Origin;
use crate::time::Time;

/// The most jobs that one call looks at.
const WINDOW: i64 = 100_000;
/// With no more tasks than this, unended jobs are looked up by their ids.
const FEW_TASKS: usize = 2000;
/// An id has the time of a coordinator's clock, and `created_at` that of the database's.
const CLOCK_SLACK: Duration = Duration::from_secs(30);

pub struct Summary {
    pub id: String,
    pub name: String,
    pub pool: String,
    pub revision: i64,
    pub status: JobStatus,
    pub origin: Origin,
}

/// What is empty or zero lets every job through.
pub struct JobFilter {
    /// Only jobs from before this id.
    pub before: String,
    pub flow_id: i64,
    pub states: Vec<State>,
    pub search: String,
    pub submitted_by: String,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

pub struct Page {
    pub jobs: Vec<Summary>,
    /// The `before` of the next page. A page may be short, or empty, and still have one.
    pub next: Option<String>,
}

impl Store {
    /// Those that `caller` may see, newest first.
    pub async fn list_jobs(&self, caller: &Caller, filter: &JobFilter, size: usize) -> Result<Page> {
        let first = filter.since.map(|since| first_id_at((since - CLOCK_SLACK).min(LAST_ID_TIME))).unwrap_or_default();
        let end = filter.until.map(|until| first_id_at((until + CLOCK_SLACK).min(LAST_ID_TIME)));
        let before = end.as_ref().map_or(&filter.before, |end| end.min(&filter.before));
        let candidates = self.candidates(&caller.project, filter, before).await?;

        let states = filter.states.iter().fold(0_i64, |set, state| set | 1 << *state as i32);
        let list = query(page_sql(self.dialect, filter, candidates.is_some()));
        let list = list.bind(&caller.project).bind(before).bind(size as i64 + 1).bind(filter.flow_id).bind(&first);
        let list = list.bind(i64::from(caller.is_admin())).bind(caller.person.id).bind(states);
        let list = list.bind(filter.search.to_lowercase()).bind(any_case_pattern(self.dialect, &filter.search));
        let list = list.bind(&filter.submitted_by).bind(filter.since.map_or(i64::MIN, |since| since.0));
        let list = list.bind(filter.until.map_or(i64::MAX, |until| until.0));
        let list = list.bind(keys(candidates.iter().flatten().map(String::as_str)));

        let mut page = Page { jobs: Vec::new(), next: None };
        for row in list.fetch_all(&self.pool()).await? {
            let (id, place, matches): (&str, i64, i64) = (row.try_get(0)?, row.try_get(6)?, row.try_get(7)?);
            if id < first.as_str() {
                break;
            }
            if page.jobs.len() == size {
                page.next = page.jobs.last().map(|job| job.id.clone());
                break;
            }
            page.jobs.extend((matches == 1).then(|| summary(&row)).transpose()?);
            page.next = (place == WINDOW).then(|| id.into());
        }
        Ok(page)
    }

    /// The only jobs that can match, where those are few and quick to find.
    async fn candidates(&self, project: &str, filter: &JobFilter, before: &str) -> Result<Option<Vec<String>>> {
        if let Ok(id) = uuid::Uuid::try_parse(&filter.search) {
            let find = sqlx::query("SELECT id FROM jobs WHERE id = $1 AND project = $2").bind(id.to_string());
            if find.bind(project).fetch_optional(&self.pool()).await?.is_some() {
                return Ok(Some(vec![id.into()]));
            }
        }
        if filter.states.is_empty()
            || filter.states.iter().any(|state| !matches!(state, State::Queued | State::Running))
        {
            return Ok(None);
        }
        // Every job that has not ended has a task.
        let sql = format!("SELECT job_id FROM tasks WHERE job_id < $1 AND project = $2 LIMIT {FEW_TASKS}");
        let rows = query(sql).bind(before).bind(project).fetch_all(&self.pool()).await?;
        (rows.len() < FEW_TASKS).then(|| rows.iter().map(|row| row.try_get(0)).collect()).transpose()
    }
}

/// The last that the 48 bits of an id can hold.
const LAST_ID_TIME: Time = Time(((1 << 48) - 1) * 1000);

/// Besides the jobs that match, it gives those that end the search: the last of the window, and any before `$5`.
fn page_sql(dialect: Dialect, filter: &JobFilter, has_candidates: bool) -> String {
    // Only one index fits each range and order, so the plan is right even if it was made while the table was small.
    let (range, order) = match (has_candidates, filter.flow_id) {
        (true, _) => (format!("id {} AND id < $2 AND project || '' = $1", dialect.among_keys("$14")), "id DESC"),
        (_, 0) => ("project >= $1 AND (project, id) < ($1, $2) AND person_id > 0".into(), "project DESC, id DESC"),
        _ => ("flow_id >= $4 AND (flow_id, id) < ($4, $2) AND project || '' = $1".into(), "flow_id DESC, id DESC"),
    };
    let like = if dialect == Dialect::Postgres { "~" } else { "GLOB" };
    let matches = format!(
        "created_at >= $12 AND created_at < $13 AND ($4 = 0 OR flow_id = $4) AND ($8 = 0 OR ($8 >> state) & 1 = 1)
         AND ($9 = '' OR (id >= $9 AND id < $9 || '~') OR name {like} $10)
         AND ($11 = '' OR person_id IN (SELECT id FROM people WHERE name = $11 AND project IN ($1, '')))
         AND ($6 = 1 OR flow_id IS NULL OR person_id = $7
              OR flow_id IN (SELECT flow_id FROM flow_shares WHERE person_id IN ($7, {EVERYONE})))"
    );
    // The rows keep the order of the window. To ask for it again would make SQLite read the whole window first.
    format!(
        "SELECT id, name, pool, revision, status, origin, place, matches FROM (
             SELECT id, name, pool, revision, status, origin,
                 row_number() OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) AS place,
                 CAST(CASE WHEN {matches} THEN 1 ELSE 0 END AS bigint) AS matches
             FROM jobs WHERE {range} ORDER BY {order} LIMIT {WINDOW}) AS looked_at
         WHERE matches = 1 OR place = {WINDOW} OR id < $5 LIMIT $3"
    )
}

/// Finds `text` anywhere, in any case. The cases are spelt out, as a database may know those of ASCII alone.
fn any_case_pattern(dialect: Dialect, text: &str) -> String {
    let one = |c: char| match dialect {
        _ if c.is_lowercase() || c.is_uppercase() => {
            let upper = Some(c.to_uppercase()).filter(|upper| upper.len() == 1).into_iter().flatten();
            format!("[{c}{}]", c.to_lowercase().take(1).chain(upper).collect::<String>())
        }
        Dialect::Postgres if c.is_ascii_punctuation() => format!("\\{c}"),
        Dialect::Sqlite if "*?[".contains(c) => format!("[{c}]"),
        _ => c.into(),
    };
    let pattern: String = text.chars().map(one).collect();
    if dialect == Dialect::Sqlite { format!("*{pattern}*") } else { pattern }
}

pub(super) fn summary(row: &AnyRow) -> Result<Summary> {
    let (id, name, pool, revision) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
    Ok(Summary { id, name, pool, revision, status: decode(row.try_get(4)?)?, origin: decode(row.try_get(5)?)? })
}
