//! Reads a job's log through outages, giving each line once.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;

use phaseline_proto::link::{Peer, is_outage};
use phaseline_proto::v1::{LogLine, ReadLogsRequest};

use super::follow::{OUTAGE_PATIENCE, RESUME_PAUSE};
use super::{Client, PATIENCE};
use crate::problem::Result;

/// How often each line has been given. Lines can arrive late, so no place in the log can stand for this.
#[derive(Default)]
pub struct SeenLines {
    hasher: RandomState,
    counts: HashMap<u64, u32>,
}

impl Client {
    /// Gives `take` the lines that are not `seen`, until it has had enough.
    pub async fn read_logs(
        &self,
        request: &ReadLogsRequest,
        seen: &mut SeenLines,
        mut take: impl FnMut(LogLine) -> ControlFlow<()>,
    ) -> Result<()> {
        let patience = if request.follow { OUTAGE_PATIENCE } else { PATIENCE };
        loop {
            let open = async |peer: Peer| peer.jobs().read_logs(request.clone()).await;
            let mut stream = self.link.call(patience, open).await.map_err(|status| self.problem(&status))?;
            let mut in_stream = HashMap::<u64, u32>::new();
            loop {
                let line = match stream.message().await {
                    Ok(Some(line)) => line,
                    Ok(None) => return Ok(()),
                    Err(status) if is_outage(&status) => break tokio::time::sleep(RESUME_PAUSE).await,
                    Err(status) => return Err(self.problem(&status)),
                };
                let key = seen.hasher.hash_one(&line);
                let (count, given) = (in_stream.entry(key).or_default(), seen.counts.entry(key).or_default());
                *count += 1;
                if count > given {
                    *given = *count;
                    if take(line).is_break() {
                        return Ok(());
                    }
                }
            }
        }
    }
}
