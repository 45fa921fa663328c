//! `connection_from`: each row names its database.

use std::collections::{HashMap, VecDeque};

use phaseline_spec::plan::Access;
use phaseline_spec::plan::RowConnection;
use phaseline_values::{Effect, Failure, FailureKind, Result};

use super::round::Given;
use super::{ConnectionUrls, RowStep, Step};
use crate::driver::Health;
use crate::run::Run;
use crate::spans::{in_span, span};
use crate::{Attempt, Databases};

const MOST_OPEN: usize = 8;

struct Connections<'a> {
    databases: &'a Databases,
    urls: &'a dyn ConnectionUrls,
    attempt: Attempt,
    /// By name: its URL, or why its rows fail.
    known: HashMap<String, Result<String>>,
    /// By URL, the longest unused first.
    open: VecDeque<(String, Run)>,
    /// Of those that have been closed.
    effect: Effect,
}

impl Databases {
    /// For `connection_from`. Every row has committed or failed by the time this returns. Returns the number of rows
    /// changed, and whether anything was committed.
    pub async fn for_each_connection(
        &self,
        step: RowStep<'_, '_>,
        urls: &dyn ConnectionUrls,
        attempt: Attempt,
    ) -> Result<(u64, bool)> {
        let (known, open) = Default::default();
        let mut connections = Connections { databases: self, urls, attempt, known, open, effect: Effect::None };
        match Box::pin(connections.run(step)).await {
            Ok(changed) => Ok((changed, connections.effect != Effect::None)),
            Err(failure) => {
                let Connections { open, effect, .. } = connections;
                let effect = open.iter().map(|(_, run)| run.effect).fold(effect.max(failure.effect), Effect::max);
                futures::future::join_all(open.into_iter().map(|(_, run)| run.lease.abandon())).await;
                Err(Failure { effect, ..failure })
            }
        }
    }
}

impl Connections<'_> {
    async fn run(&mut self, step: RowStep<'_, '_>) -> Result<u64> {
        let RowConnection::FromColumn(column) = &step.plan.connection else {
            return Err(Failure::internal("the step's rows do not name their connection"));
        };
        let mut step = Step::start(step, &self.attempt).await?;
        step.rows.column(column)?;
        while let Some(mut rows) = step.next_batch(0).await? {
            while let Some(first) = rows.next() {
                let name = step.rows.text(column, first)?;
                while !rows.is_empty() && step.rows.text(column, rows.start)? == name {
                    rows.start += 1;
                }
                let connection = match name {
                    Ok(name) => self.connection(name.trim(), step.plan.access).await?,
                    Err(why) => Err(Failure::data(why)),
                };
                match connection {
                    Ok((url, mut run)) => {
                        let span = span(run.database.facts(), "BATCH", 0);
                        if let Err(failure) = in_span(span, run.run_rows(&mut step, first..rows.start)).await {
                            return Err(run.fail(failure).await);
                        }
                        self.open.push_back((url, run));
                    }
                    Err(failure) => {
                        for row in first..rows.start {
                            let failure = step.programs.blame(None, step.rows.number(row), failure.clone());
                            step.output.take(&step.rows, Given::one(row, Err(failure))).await?;
                        }
                    }
                }
            }
        }
        while let Some((_, run)) = self.open.pop_front() {
            self.close(run).await?;
        }
        step.finish().await
    }

    /// The inner failure is that of each row with this name. It never repeats the name, which may be a URL.
    async fn connection(&mut self, name: &str, access: Access) -> Result<Result<(String, Run)>> {
        if !self.known.contains_key(name) {
            self.known.insert(name.to_owned(), self.urls.url(name).await?.map_err(Failure::connection));
        }
        let url = match &self.known[name] {
            Ok(url) => url.clone(),
            Err(failure) => return Ok(Err(failure.clone())),
        };
        match self.open.iter().position(|(open, _)| *open == url).and_then(|at| self.open.remove(at)) {
            Some((_, run)) if run.lease.session.health() == Health::Open => return Ok(Ok((url, run))),
            // It ended between two rows, so nothing is in doubt.
            Some((_, run)) => self.effect = self.effect.max(run.effect),
            None => {}
        }
        if self.open.len() >= MOST_OPEN
            && let Some((_, run)) = self.open.pop_front()
        {
            let database = run.database.clone();
            self.close(run).await?;
            database.close_idle();
        }
        let opening = async { Run::open(self.databases.pool.database(&url)?, access, self.attempt.clone()).await };
        match opening.await {
            Ok(run) => Ok(Ok((url, run))),
            Err(failure) if failure.kind == FailureKind::Stopped => Err(failure),
            Err(failure) => {
                self.known.insert(name.to_owned(), Err(failure.clone()));
                Ok(Err(failure))
            }
        }
    }

    async fn close(&mut self, mut run: Run) -> Result<()> {
        self.effect = self.effect.max(run.effect);
        if run.lease.session.health() != Health::Open {
            return Ok(());
        }
        run.drop_temporary().await;
        run.commit("").await.map(drop)
    }
}
