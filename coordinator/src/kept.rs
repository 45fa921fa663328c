//! What was read from the state database a moment ago: tokens, and projects with their connections and grants.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::{Context, store};

/// A change is answered only after this long, so from then on no coordinator goes by what was there before.
const KEPT_FOR: Duration = Duration::from_millis(200);

pub struct Kept<T>(Mutex<HashMap<String, (Instant, Arc<T>)>>);

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Kept<T> {
    /// What `read` does not find is not kept, so made-up keys take no room.
    pub async fn get(
        &self,
        key: &str,
        read: impl Future<Output = store::Result<Option<T>>>,
    ) -> store::Result<Option<Arc<T>>> {
        let is_fresh = |(at, _): &(Instant, Arc<T>)| at.elapsed() < KEPT_FOR;
        if let Some((_, kept)) = self.0.lock().expect("no holder panics").get(key).filter(|entry| is_fresh(entry)) {
            return Ok(Some(kept.clone()));
        }
        let read_at = Instant::now();
        let Some(found) = read.await?.map(Arc::new) else { return Ok(None) };
        let mut entries = self.0.lock().expect("no holder panics");
        entries.retain(|_, entry| is_fresh(entry));
        entries.insert(key.into(), (read_at, found.clone()));
        Ok(Some(found))
    }

    fn clear(&self) {
        self.0.lock().expect("no holder panics").clear();
    }
}

impl Context {
    /// Call after changing a token or anything in a [`Project`](crate::project::Project), before answering.
    pub async fn let_change_spread(&self) {
        if self.scope().is_empty() {
            tokio::time::sleep(KEPT_FOR).await;
        }
        self.projects.clear();
    }
}
