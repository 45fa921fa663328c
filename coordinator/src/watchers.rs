//! Follows a job as it changes. Commits here and announcements from other coordinators are hints; rows are the truth.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::Context;
use crate::record::Record;
use crate::store::{self, Loaded};

const RELISTEN_PAUSE: Duration = Duration::from_millis(500);
/// Every coordinator announces itself with each sweep, so at least once a second.
const SILENCE: Duration = Duration::from_secs(3);

/// The job itself if it was committed here, else `None`: read it.
type Hint = Option<Arc<Record>>;

#[derive(Default)]
pub struct Watchers {
    by_job: Mutex<HashMap<String, watch::Sender<Hint>>>,
    heard: Mutex<Heard>,
}

/// When announcements last arrived.
struct Heard {
    own: Instant,
    other: Instant,
}

impl Default for Heard {
    fn default() -> Self {
        Self { own: Instant::now(), other: Instant::now() }
    }
}

impl Watchers {
    /// Whether another coordinator may be listening. One that does not hear itself cannot tell.
    pub fn has_company(&self) -> bool {
        let heard = self.heard.lock().expect("no holder panics");
        heard.other.elapsed() < SILENCE || heard.own.elapsed() > SILENCE
    }

    pub fn changed_here(&self, record: &Arc<Record>) {
        self.hint(&record.id, Some(record));
    }

    fn hint(&self, id: &str, record: Option<&Arc<Record>>) {
        if let Some(watchers) = self.by_job.lock().expect("no holder panics").get(id) {
            watchers.send_replace(record.cloned());
        }
    }
}

/// Hears what other coordinators commit.
pub async fn listen(context: Arc<Context>) {
    loop {
        let hear = |announcement: &str| {
            let mut words = announcement.split(' ');
            let mut heard = context.watchers.heard.lock().expect("no holder panics");
            if words.next() == Some(&context.replica) {
                heard.own = Instant::now();
            } else {
                heard.other = Instant::now();
                words.for_each(|id| context.watchers.hint(id, None));
            }
        };
        // The sweeper reports outages, and watchers read the rows in the meantime.
        let _ = context.store.unless_silent(context.store.listen(hear)).await;
        tokio::time::sleep(RELISTEN_PAUSE).await;
    }
}

pub struct Watch {
    context: Arc<Context>,
    id: String,
    hints: watch::Receiver<Hint>,
}

impl Watch {
    /// Start watching before the first read, so that no change falls between.
    pub fn new(context: Arc<Context>, id: &str) -> Self {
        let hints = context.watchers.by_job.lock().expect("no holder panics").entry(id.into()).or_default().subscribe();
        Self { context, id: id.into(), hints }
    }

    /// The job after its next change, or as it stands after `patience`. `None` if it has been deleted.
    pub async fn next(&mut self, last: &Loaded, patience: Duration) -> store::Result<Option<Loaded>> {
        if tokio::time::timeout(patience, self.hints.changed()).await.is_ok()
            && let Some(record) = self.hints.borrow_and_update().as_ref()
            && record.revision > last.record.revision
        {
            return Ok(Some(Loaded { record: Record::clone(record), progress: last.progress.clone() }));
        }
        self.context.store.job(&self.id, Some(last.record.submission.clone())).await
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watchers = self.context.watchers.by_job.lock().expect("no holder panics");
        // Let go of the receiver under the lock, or two that leave together would each count the other.
        self.hints = watch::channel(None).1;
        if watchers.get(&self.id).is_some_and(watch::Sender::is_closed) {
            watchers.remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coordinator_is_alone_only_if_it_hears_itself_and_no_other() {
        assert!(Watchers::default().has_company());
        let (lately, long_ago) = (Instant::now(), Instant::now() - 2 * SILENCE);
        for (own, other, has_company) in [(lately, long_ago, false), (lately, lately, true), (long_ago, long_ago, true)]
        {
            let watchers = Watchers { heard: Mutex::new(Heard { own, other }), ..Watchers::default() };
            assert_eq!(watchers.has_company(), has_company);
        }
    }
}
