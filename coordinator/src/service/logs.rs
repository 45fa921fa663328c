//! Reading a job's log, and following it.
//!
//! A worker's lines are stored with its next heartbeat, behind lines with later times. So a reader remembers which rows it
//! has sent, and not a place in the log.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use futures::{Stream, TryStreamExt, stream};
use phaseline_proto::v1::{LogLine, ReadLogsRequest};
use tonic::Status;

use super::Service;
use super::jobs::{has_ended, rest};
use super::permits::check_reach;
use crate::access::Caller;
use crate::store::{Loaded, LogKey, StoredLine};
use crate::watchers::Watch;

const ROWS_AT_ONCE: usize = 100;
/// Heartbeats give no hint of the lines that they store.
const REFRESH: Duration = Duration::from_millis(250);

struct Reader {
    service: Service,
    caller: Caller,
    /// As it was before `unread` was listed.
    job: Loaded,
    watch: Option<Watch>,
    listed: HashSet<LogKey>,
    unread: VecDeque<LogKey>,
}

impl Service {
    pub(super) async fn log_lines(
        &self,
        caller: Caller,
        request: ReadLogsRequest,
    ) -> Result<impl Stream<Item = Result<LogLine, Status>> + use<>, Status> {
        let (watch, job) = self.follow(&caller, &request.id).await?;
        let (service, watch) = (self.clone(), request.follow.then_some(watch));
        let mut reader = Reader { service, caller, job, watch, listed: HashSet::new(), unread: VecDeque::new() };
        reader.list().await?;
        if request.tail > 0 {
            reader.keep_last(request.tail as usize).await?;
        }
        let pages = stream::try_unfold(reader, |mut reader| async move {
            let lines = reader.next().await?;
            let line = |StoredLine(at, step, text)| Ok(LogLine { at: Some(at.into()), step, text });
            Ok::<_, Status>(lines.map(|lines| (stream::iter(lines.into_iter().map(line)), reader)))
        });
        Ok(pages.try_flatten())
    }
}

impl Reader {
    /// Finds the new rows, if the caller may still see them.
    async fn list(&mut self) -> Result<(), Status> {
        let (service, record) = (&self.service, &self.job.record);
        check_reach(&*service.project(&record.project).await?, &record.submission, &self.caller.person)?;
        let keys = service.stored(service.0.store.log_keys(&record.project, &record.id)).await?;
        self.unread.extend(keys.into_iter().filter(|key| self.listed.insert(key.clone())));
        Ok(())
    }

    async fn read(&self, keys: &[LogKey]) -> Result<Vec<Vec<StoredLine>>, Status> {
        let record = &self.job.record;
        self.service.stored(self.service.0.store.logs(&record.project, &record.id, keys)).await
    }

    /// Leaves the last rows that hold `wanted` lines between them.
    async fn keep_last(&mut self, mut wanted: usize) -> Result<(), Status> {
        let keys = Vec::from(std::mem::take(&mut self.unread));
        for page in keys.rchunks(ROWS_AT_ONCE) {
            for (key, lines) in page.iter().zip(self.read(page).await?).rev() {
                self.unread.push_front(key.clone());
                wanted = wanted.saturating_sub(lines.len());
                if wanted == 0 {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<Vec<StoredLine>>, Status> {
        while self.unread.is_empty() {
            // A job's last lines are committed with its end.
            let Some(watch) = self.watch.as_mut().filter(|_| !has_ended(&self.job)) else { return Ok(None) };
            rest(&self.job).await;
            self.job = self.service.next(&self.caller, watch, &self.job, REFRESH).await?;
            self.list().await?;
        }
        let page: Vec<_> = self.unread.drain(..ROWS_AT_ONCE.min(self.unread.len())).collect();
        let mut lines = self.read(&page).await?.concat();
        lines.sort_by_key(|line| line.0);
        Ok(Some(lines))
    }
}
