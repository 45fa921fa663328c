//! The worker's side of receipts: their content, settling a lost attempt, and pruning old ones.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use phaseline_drivers::Settlement;
use phaseline_proto::v1::report::Outcome;
use phaseline_proto::v1::{Settle, Settled, Success};
use phaseline_values::{Failure, Result};
use tokio::time::Instant;

use crate::outcome;
use crate::task::Claimed;

const LONGEST_PRUNE_PAUSE: Duration = Duration::from_secs(3600);
const PRUNE_TIMEOUT: Duration = Duration::from_secs(10);

pub fn to_receipt(success: &Success) -> String {
    let json = |success: &Success| serde_json::to_string(success).expect("a report is plain data");
    if success.chain.is_none() {
        return json(success);
    }
    // The step's own timings are added after its commit, but the earlier steps of a chain have theirs.
    let mut success = success.clone();
    let earlier = success.chain.iter_mut().flat_map(|chain| &mut chain.earlier);
    earlier.flat_map(|earlier| &mut earlier.account).for_each(|account| account.timings.clear());
    json(&success)
}

/// It always has an account, so that no statement's time is derived from when the receipt was found.
pub fn from_receipt(report: &str) -> Result<Success> {
    let mut success: Success = serde_json::from_str(report)
        .map_err(|error| Failure::internal(format!("the step's receipt is damaged: {error}")))?;
    success.account.get_or_insert_default();
    for earlier in success.chain.iter_mut().flat_map(|chain| &mut chain.earlier) {
        earlier.account.get_or_insert_default();
    }
    Ok(success)
}

/// When each database is next due, by URL.
#[derive(Default)]
pub struct Pruning(Mutex<HashMap<String, Instant>>);

impl Claimed<'_> {
    pub async fn settle(&self, settle: &Settle) -> Outcome {
        self.attempt.enter_step(&settle.step_name, []);
        let (databases, url) = (&self.worker.databases, &settle.connection_url);
        let key = self.key(&settle.step_name, settle.generation, &settle.token);
        let settled = async {
            let settlement = if settle.has_receipt {
                databases.settle(url, &key).await?
            } else {
                // Where each row names its connection, there is no one database to ask.
                if !url.is_empty() {
                    databases.end_session(url, &key).await?;
                }
                Settlement::InDoubt("the step has no receipt".into())
            };
            Ok(match settlement {
                Settlement::Committed(report) => {
                    self.attempt.say("settled: its receipt shows that the attempt committed".into());
                    Outcome::Success(from_receipt(&report)?)
                }
                Settlement::Void { rows_committed } => {
                    self.attempt.say("settled: the attempt did not commit, and now never can".into());
                    Outcome::Settled(Settled { void: true, rows_committed, ..Settled::default() })
                }
                Settlement::InDoubt(reason) => Outcome::Settled(Settled { reason, ..Settled::default() }),
            })
        };
        let settled = self.attempt.unless_stopped(settled).await;
        settled.unwrap_or_else(|failure| Outcome::Failure(outcome::failure(self.attempt, failure)))
    }

    /// Now and then, in the background, deletes the receipts of jobs that the coordinator no longer keeps.
    pub fn prune_receipts(&self, url: &str) {
        let (installation, oldest_job) = (&self.assignment.installation, &self.assignment.oldest_job);
        let mut due = self.worker.pruning.0.lock().expect("no holder panics");
        if due.get(url).is_some_and(|due| Instant::now() < *due) {
            return;
        }
        let Some(retention) = age(oldest_job) else { return };
        due.insert(url.into(), Instant::now() + LONGEST_PRUNE_PAUSE.min(retention / 10));
        let (worker, url, installation, oldest_job) =
            (self.worker.clone(), url.to_owned(), installation.clone(), oldest_job.clone());
        self.worker.tasks.spawn(async move {
            let pruning = worker.databases.prune_receipts(&url, &installation, &oldest_job);
            if let Ok(Err(failure)) = tokio::time::timeout(PRUNE_TIMEOUT, pruning).await {
                tracing::info!("old receipts stay for now: {failure}");
            }
        });
    }
}

fn age(job_id: &str) -> Option<Duration> {
    let made = uuid::Uuid::try_parse(job_id).ok()?.get_timestamp()?;
    Some(SystemTime::from(made).elapsed().unwrap_or_default())
}
