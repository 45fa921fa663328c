//! What a running attempt shares with the heartbeat: its progress, its log and its order to stop.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use phaseline_drivers::Observer;
use phaseline_proto::v1::{self, LogChunk, LogLine, Passed};
use phaseline_values::{Failure, Result};
use tokio_util::sync::CancellationToken;

use crate::mask::Mask;

const LONGEST_TEXT: usize = 4 << 10;
const MOST_LOG_BYTES: usize = 256 << 10;
/// Counted for each line besides its text.
const LINE_OVERHEAD: usize = 64;

pub struct Attempt {
    pub id: v1::Attempt,
    pub stop: CancellationToken,
    /// Until the claim is answered, a coordinator that does not know the attempt is no reason to stop it.
    pub claimed: AtomicBool,
    rows: AtomicU64,
    ahead: Mutex<Ahead>,

    log: Mutex<Log>,
}

#[derive(Default)]
struct Ahead {
    passed: Vec<Passed>,
    /// The coordinator has been told, or is about to be, which step the attempt is on.
    has_ended: bool,
}

#[derive(Default)]
struct Log {
    step: String,
    mask: Mask,
    open: Vec<LogLine>,
    unsent: Vec<LogChunk>,
    chunks: u32,
    bytes: usize,
}

impl Attempt {
    pub fn new(project: String, job_id: String) -> Self {
        Self {
            id: v1::Attempt { project, job_id, token: uuid::Uuid::new_v4().to_string() },
            stop: CancellationToken::new(),
            claimed: AtomicBool::new(false),
            rows: AtomicU64::new(0),
            ahead: Mutex::default(),
            log: Mutex::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Notes a success and lets the attempt start the next step, or hands the success back if it may not.
    pub fn run_ahead(&self, success: v1::Success, took: Duration) -> Option<v1::Success> {
        let mut ahead = self.ahead.lock().expect("no holder panics");
        if ahead.has_ended {
            return Some(success);
        }
        ahead.passed.push(Passed { success: Some(success), took: took.try_into().ok() });
        self.rows.store(0, Ordering::Relaxed);
        None
    }

    /// Keeps the attempt to the step that it is on, and returns those before it.
    pub fn stop_running_ahead(&self) -> Vec<Passed> {
        let mut ahead = self.ahead.lock().expect("no holder panics");
        ahead.has_ended = true;
        ahead.passed.clone()
    }

    /// Names the step that later lines belong to, and the values that they must not show.
    pub fn enter_step<'a>(&self, name: &str, secrets: impl IntoIterator<Item = &'a String>) {
        let mut log = self.lock();
        log.step = name.into();
        log.mask = Mask::new(secrets);
    }

    pub fn masked(&self, text: String) -> String {
        self.lock().mask.apply(text)
    }

    /// Masks secrets, which a database may repeat in a message, and bounds the length.
    pub fn presentable(&self, mut text: String) -> String {
        text = self.masked(text);
        if text.len() > LONGEST_TEXT {
            text.truncate(text.floor_char_boundary(LONGEST_TEXT));
            text.push('…');
        }
        text
    }

    /// A line of the worker's own, which the limit on the log does not silence.
    pub fn say(&self, text: String) {
        let text = self.presentable(text);
        let mut log = self.lock();
        log.bytes += text.len() + LINE_OVERHEAD;
        let line = LogLine { at: Some(SystemTime::now().into()), step: log.step.clone(), text };
        log.open.push(line);
    }

    /// Every line that no coordinator has taken yet.
    pub fn unsent_logs(&self) -> Vec<LogChunk> {
        let mut log = self.lock();
        if !log.open.is_empty() {
            log.chunks += 1;
            let chunk = LogChunk { number: log.chunks, lines: std::mem::take(&mut log.open) };
            log.unsent.push(chunk);
        }
        log.unsent.clone()
    }

    pub fn logs_taken(&self, up_to: u32) {
        self.lock().unsent.retain(|chunk| chunk.number > up_to);
    }

    pub fn rows(&self) -> u64 {
        self.rows.load(Ordering::Relaxed)
    }

    /// For work that stops when it is dropped.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(Failure::stopped()))
    }
}

impl Observer for Attempt {
    fn log(&self, text: String) {
        if self.lock().bytes < MOST_LOG_BYTES {
            self.say(text);
            if self.lock().bytes >= MOST_LOG_BYTES {
                self.say(format!("the log of this attempt has reached {} KiB, and stops here", MOST_LOG_BYTES >> 10));
            }
        }
    }

    fn add_rows(&self, rows: u64) {
        self.rows.fetch_add(rows, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_masks_secrets_is_bounded_and_is_resent_until_taken() {
        let attempt = Attempt::new("default".into(), "job".into());
        attempt.enter_step("load", &["key".to_owned(), "key-2".to_owned()]);
        attempt.log("bad value key-2".into());
        assert_eq!(attempt.unsent_logs()[0].lines[0].text, "bad value ***");

        (0..100_000).for_each(|n| attempt.log(format!("notice {n}")));
        let chunks = attempt.unsent_logs();
        assert_eq!(chunks.len(), 2);
        assert!(chunks[1].lines.len() < 5000);
        assert!(chunks[1].lines.last().unwrap().text.contains("stops here"));
        attempt.logs_taken(1);
        assert_eq!(attempt.unsent_logs(), chunks[1..]);
    }
}
