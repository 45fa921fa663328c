//! Group commit. Events that arrive while one transaction is being written go into the next, together.
//!
//! Each batch runs the state machine on its jobs and stores the result. Only after the commit is anyone answered, or any
//! task published. If the outcome of a commit is unknown, callers repeat their calls.

mod batch;
mod cache;
mod sharing;
mod wants;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use phaseline_proto::v1::State;
use tokio::sync::{mpsc, oneshot};

use self::batch::{Batch, Entry};
use self::cache::Cache;
use self::wants::Wants;
use crate::Context;
use crate::machine::{Event, Refused};
use crate::record::Record;
use crate::store::{self, AuditEntry, Dispatched, LogRow, Writer};

/// Its announcement must fit PostgreSQL's 8000 bytes.
const LARGEST_BATCH: usize = 200;
/// Past this, the connection is taken to be dead.
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
const BEGIN_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that has been idle for longer may have died, so it must answer before it is given a commit.
const TRUSTED_FOR: Duration = Duration::from_millis(250);

pub enum Command {
    /// `body` is the record's submission, as JSON.
    Submit { record: Arc<Record>, body: String, key: Option<String>, audit: Box<AuditEntry> },
    /// `logs` and `audit` are stored only if the event is taken.
    Apply { project: String, id: String, event: Box<Event>, logs: Vec<LogRow>, audit: Option<Box<AuditEntry>> },
    /// Look for tasks to admit in these pools, and for jobs whose turn it is in these lines.
    Admit { pools: Vec<String>, lines: Vec<String> },
}

impl Command {
    fn project(&self) -> Option<&str> {
        match self {
            Self::Submit { record, .. } => Some(&record.project),
            Self::Apply { project, .. } => Some(project),
            Self::Admit { .. } => None,
        }
    }
}

#[derive(Debug, Clone)]
pub enum Rejection {
    NoSuchJob,
    /// With the job, unchanged.
    Refused(Refused, Arc<Record>),
    /// Repeat the call.
    Outage(String),
    Broken(String),
}

/// The job as it stands after the batch; `None` for [`Command::Admit`].
pub type Answer = Result<Option<Arc<Record>>, Rejection>;

pub struct Request {
    pub command: Command,
    pub reply: oneshot::Sender<Answer>,
}

impl From<&sqlx::Error> for Rejection {
    fn from(error: &sqlx::Error) -> Self {
        match crate::keys::lack(error) {
            Some(lack) => Self::Outage(lack.to_string()),
            None if store::is_outage(error) => Self::Outage(format!("the state database is not available: {error}")),
            None => Self::Broken(error.to_string()),
        }
    }
}

pub struct Committer {
    context: Arc<Context>,
    dispatch: mpsc::UnboundedSender<Dispatched>,
    /// With the time of its last answer.
    writer: Option<(Writer, Instant)>,
    cache: Cache,
    wants: Wants,
    /// For SQLite, which surveys no pools.
    ever_wanted: Wants,
}

impl Committer {
    pub fn new(context: Arc<Context>, dispatch: mpsc::UnboundedSender<Dispatched>) -> Self {
        Self {
            context,
            dispatch,
            writer: None,
            cache: Cache::default(),
            wants: Wants::default(),
            ever_wanted: Wants::default(),
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::Receiver<Request>) {
        let (mut requests, stopping) = (Vec::new(), self.context.stopping.clone());
        while let Some(1..) = stopping.run_until_cancelled(inbox.recv_many(&mut requests, LARGEST_BATCH)).await {
            let (commands, replies): (Vec<_>, Vec<_>) = requests.drain(..).map(|r| (r.command, r.reply)).unzip();
            for (reply, answer) in replies.into_iter().zip(self.answer(&commands).await) {
                let _ = reply.send(answer);
            }
            self.admit().await;
        }
    }

    async fn answer(&mut self, commands: &[Command]) -> Vec<Answer> {
        match self.try_batch(commands).await {
            Ok(answers) => answers,
            Err(outage @ Rejection::Outage(_)) => vec![Err(outage); commands.len()],
            // One command spoiled the batch, or lost a race for its idempotency key.
            Err(_) => {
                let mut answers = Vec::new();
                for command in commands {
                    answers.push(self.try_batch(std::slice::from_ref(command)).await.and_then(|mut one| one.remove(0)));
                }
                answers
            }
        }
    }

    async fn try_batch(&mut self, commands: &[Command]) -> Result<Vec<Answer>, Rejection> {
        let context = self.context.clone();
        in_time(&context, self.batch(commands)).await.map_err(|error| {
            // After a failover the database may have forgotten revisions that the cache holds.
            self.cache = Cache::default();
            Rejection::from(&error)
        })
    }

    /// First as one statement that trusts the cache. If another coordinator has changed a job, then under locks.
    async fn batch(&mut self, commands: &[Command]) -> store::Result<Vec<Answer>> {
        let context = self.context.clone();
        let mut caps = HashMap::new();
        for project in commands.iter().filter_map(Command::project) {
            if !caps.contains_key(project) {
                caps.insert(project, context.caps(project).await?);
            }
        }
        let mut batch = Batch::new(&context, &caps);
        let trusted =
            |(writer, heard): &mut (Writer, Instant)| writer.writes_at_once() && heard.elapsed() < TRUSTED_FOR;
        if let Some((mut writer, _)) =
            self.writer.take_if(|kept| trusted(kept) && batch.assume(&mut self.cache, commands))
        {
            let stored = self.store(&mut writer, batch, commands, false).await?;
            self.writer = Some((writer, Instant::now()));
            if let Some(answers) = stored {
                return Ok(answers);
            }
        }
        let (mut writer, mut batch) = (self.begin().await?, Batch::new(&context, &caps));
        batch.fetch(&mut writer, &mut self.cache, commands).await?;
        let stored = self.store(&mut writer, batch, commands, true).await?;
        self.writer = Some((writer, Instant::now()));
        Ok(stored.expect("a batch that holds its locks assumes nothing"))
    }

    /// `None` if what the batch assumed is out of date.
    async fn store(
        &mut self,
        writer: &mut Writer,
        mut batch: Batch<'_>,
        commands: &[Command],
        in_transaction: bool,
    ) -> store::Result<Option<Vec<Answer>>> {
        let outcomes: Vec<_> = commands.iter().map(|command| batch.apply(command)).collect();
        if !batch.turned_away.is_empty() {
            writer.put_back(&batch.turned_away).await?;
        }
        let writes = batch.writes();
        let (next_timer, task_rows) = (writes.next_timer, writes.task_rows);
        let Some(mut surveyed) = writer.write(writes, &batch.assumed).await? else { return Ok(None) };
        if !writer.writes_at_once() {
            surveyed = self.ever_wanted.recall(&batch.wants, batch.greets);
        }

        if in_transaction {
            writer.commit().await?;
        }
        self.context.timers.note(next_timer, task_rows);
        batch.dispatched(&surveyed).into_iter().for_each(|task| drop(self.dispatch.send(task)));
        self.wants.add(std::mem::take(&mut batch.wants));
        let answers =
            outcomes.into_iter().map(|outcome| Ok(outcome?.map(|id| batch.jobs[&id].record.clone()))).collect();
        batch.jobs.into_values().for_each(|entry| self.committed(entry));
        Ok(Some(answers))
    }

    /// A failure here needs no answer: the sweeper asks again for every pool and line.
    async fn admit(&mut self) {
        let (context, mut wants) = (&*self.context, std::mem::take(&mut self.wants));
        let Some((writer, _)) = &mut self.writer else { return };
        let send = |tasks: Vec<Dispatched>| tasks.into_iter().for_each(|task| drop(self.dispatch.send(task)));
        let admit = async {
            if !wants.lines.is_empty() {
                writer.give_turns(&wants.lines).await?.iter().for_each(|pool| wants.pool(pool, None));
            }
            let mut contested = BTreeSet::new();
            for (pool, lane) in wants.pools.into_iter().filter(|(pool, _)| context.serves(pool)) {
                let resend_at = context.clock.now() + context.settings.lease;
                match lane {
                    Some(lane) => send(writer.admit(&pool, &lane, context.timers.window(&pool), resend_at).await?),
                    None => drop(contested.insert(pool)),
                }
            }
            if !contested.is_empty() {
                send(sharing::admit(context, writer, contested).await?);
            }
            Ok(())
        };
        if in_time(context, admit).await.is_err() {
            (self.writer, self.cache) = (None, Cache::default());
        }
    }

    /// The kept connection may have died while idle, which is no reason to fail a batch.
    async fn begin(&mut self) -> store::Result<Writer> {
        if let Some((mut writer, _)) = self.writer.take() {
            if tokio::time::timeout(BEGIN_TIMEOUT, writer.begin()).await.is_ok_and(|begun| begun.is_ok()) {
                return Ok(writer);
            }
            self.cache = Cache::default();
        }
        let mut writer = self.context.store.writer().await?;
        writer.begin().await.map(|()| writer)
    }

    fn committed(&mut self, Entry { record, effects, .. }: Entry) {
        crate::telemetry::tell(&self.context, &record, effects.news);
        if effects.job_changed {
            self.context.watchers.changed_here(&record);
        }
        match record.job.status.state() {
            State::Succeeded if effects.job_changed => self.context.drop_datasets(&record),
            state if state.has_ended() => {}
            _ => self.cache.put(record),
        }
    }
}

async fn in_time<T>(context: &Context, work: impl Future<Output = store::Result<T>>) -> store::Result<T> {
    let timed = tokio::time::timeout(BATCH_TIMEOUT, context.store.unless_silent(work)).await;
    timed.unwrap_or_else(|_| Err(store::silence()))
}
