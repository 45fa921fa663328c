//! One call renews all of a worker's leases, carries progress and log lines, and brings back orders to stop.
//!
//! A coordinator that cannot be reached stops nothing: queries run on, and their results wait.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use phaseline_proto::link::{Peer, is_unanswered};
use phaseline_proto::outage::Outage;
use phaseline_proto::v1::{HeartbeatRequest, Progress};
use phaseline_values::{Failure, Result};
use tonic::{Code, Status};

use crate::Worker;
use crate::attempt::Attempt;

/// Lines of further attempts wait for the next heartbeat, so that one always fits in a request.
const MOST_ATTEMPTS_WITH_LOGS: usize = 32;
const CONFIRM_PAUSE: Duration = Duration::from_millis(200);
/// One for the leases to run out, and one that a coordinator waits after it has started.
const LEASES_UNTIL_GONE: u32 = 2;

pub struct Roster {
    worker_id: String,
    attempts: Mutex<HashMap<String, Arc<Attempt>>>,
    lease_millis: AtomicU64,
    coordinator_answers: AtomicBool,
    broker_answers: AtomicBool,
    listening: AtomicBool,
    listened_throughout: AtomicBool,
}

/// Keeps an attempt on the roster.
pub struct Enrolled<'a>(&'a Roster, Arc<Attempt>);

impl std::ops::Deref for Enrolled<'_> {
    type Target = Arc<Attempt>;

    fn deref(&self) -> &Arc<Attempt> {
        &self.1
    }
}

impl Drop for Enrolled<'_> {
    fn drop(&mut self) {
        self.0.attempts().remove(&self.1.id.token);
    }
}

impl Roster {
    pub fn new() -> Self {
        Self {
            worker_id: uuid::Uuid::new_v4().to_string(),
            attempts: Mutex::default(),
            // Until a coordinator says otherwise, assume a short one.
            lease_millis: AtomicU64::new(3000),
            coordinator_answers: AtomicBool::new(false),
            broker_answers: AtomicBool::new(false),
            listening: AtomicBool::new(false),
            listened_throughout: AtomicBool::new(false),
        }
    }

    fn attempts(&self) -> MutexGuard<'_, HashMap<String, Arc<Attempt>>> {
        self.attempts.lock().expect("no holder panics")
    }

    /// A new attempt. It is on the roster before its claim is sent, in case the answer is late.
    pub fn enrol(&self, project: &str, job_id: &str) -> Enrolled<'_> {
        let attempt = Arc::new(Attempt::new(project.into(), job_id.into()));
        self.attempts().insert(attempt.id.token.clone(), attempt.clone());
        Enrolled(self, attempt)
    }

    pub fn lease(&self) -> Duration {
        Duration::from_millis(self.lease_millis.load(Ordering::Relaxed))
    }

    /// Whether the worker is waiting for a message with a free slot.
    pub fn set_listening(&self, listening: bool) {
        self.listening.store(listening, Ordering::Relaxed);
        self.listened_throughout.fetch_and(listening, Ordering::Relaxed);
    }

    pub fn set_broker_answers(&self, answers: bool) {
        self.broker_answers.store(answers, Ordering::Relaxed);
    }

    pub fn is_connected(&self) -> bool {
        self.coordinator_answers.load(Ordering::Relaxed) && self.broker_answers.load(Ordering::Relaxed)
    }
}

impl Worker {
    /// Returns only if the worker's token is refused: before it was ever accepted, or for long while it drains.
    pub(crate) async fn keep_beating(&self) -> String {
        let addresses = self.settings.coordinators.addresses();
        let unreached = Outage::new(format!("cannot reach a coordinator at {addresses}"));
        let (refused, mut accepted) = (Outage::new(format!("cannot renew leases at {addresses}")), false);
        let mut refused_since = None;
        loop {
            let beat = self.beat().await;
            if beat.is_ok() {
                refused_since = None;
            } else if beat.as_ref().is_err_and(|status| status.code() == Code::Unauthenticated) {
                let refusal = format!("the coordinator at {addresses} refused this worker's token");
                let lasted = refused_since.get_or_insert_with(Instant::now).elapsed();
                if !accepted {
                    return refusal;
                }
                if self.draining.is_cancelled() && lasted > self.roster.lease() * LEASES_UNTIL_GONE {
                    return format!("{refusal} until its leases were gone, so it gives up its running steps");
                }
            }
            accepted |= beat.is_ok();
            self.roster.coordinator_answers.store(beat.is_ok(), Ordering::Relaxed);
            let outages: &[&Outage] = match &beat {
                Ok(()) => &[&unreached, &refused],
                Err(status) if is_unanswered(status) => &[&unreached],
                Err(_) => &[&refused],
            };
            for outage in outages {
                outage.watch(beat.as_ref().map_err(Status::message));
            }
            tokio::time::sleep(self.settings.heartbeat.min(self.roster.lease() / 4)).await;
        }
    }

    /// Makes sure that the attempt still holds its task, before something that no receipt can fence.
    pub(crate) async fn confirm(&self, attempt: &Attempt) -> Result<()> {
        let confirmed = async {
            while self.beat().await.is_err() {
                tokio::time::sleep(CONFIRM_PAUSE).await;
            }
            if attempt.stop.is_cancelled() { Err(Failure::stopped()) } else { Ok(()) }
        };
        attempt.unless_stopped(confirmed).await
    }

    async fn beat(&self) -> Result<(), Status> {
        let roster = &self.roster;
        let attempts: Vec<_> =
            roster.attempts().values().map(|a| (a.clone(), a.claimed.load(Ordering::Acquire))).collect();
        let mut room = MOST_ATTEMPTS_WITH_LOGS;
        let progress = attempts.iter().map(|(attempt, _)| {
            let logs = if room > 0 { attempt.unsent_logs() } else { Vec::new() };
            room -= usize::from(!logs.is_empty());
            Progress { attempt: Some(attempt.id.clone()), rows: attempt.rows(), logs }
        });
        let listening = roster.listening.load(Ordering::Relaxed) && !self.draining.is_cancelled();
        let request = HeartbeatRequest {
            worker_id: roster.worker_id.clone(),
            name: self.settings.name.clone(),
            pool: self.settings.pool.clone(),
            slots: self.settings.slots.into(),
            hungry: roster.listened_throughout.swap(listening, Ordering::Relaxed) && listening,
            attempts: progress.collect(),
        };
        // Short enough to try another coordinator within the lease.
        let limit = (roster.lease() / 2).clamp(Duration::from_millis(500), Duration::from_secs(5));
        let late = |_| Status::unavailable("the coordinator or its state database did not answer in time");
        let call = |peer: Peer| async {
            tokio::time::timeout(limit, peer.workers().heartbeat(request.clone())).await.map_err(late)?
        };
        let answer = self.settings.coordinators.call(Duration::ZERO, call).await?;

        if let Some(lease) = answer.lease.and_then(|lease| Duration::try_from(lease).ok()) {
            roster.lease_millis.store(lease.as_millis() as u64, Ordering::Relaxed);
        }
        for ((attempt, claimed), progress) in attempts.iter().zip(&request.attempts) {
            if *claimed && answer.stop.contains(&attempt.id.token) {
                attempt.stop.cancel();
            } else if let Some(chunk) = progress.logs.last() {
                attempt.logs_taken(chunk.number);
            }
        }
        Ok(())
    }
}
