//! One transaction's jobs in memory: fetched, taken through their events, and turned into rows.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use phaseline_queue::Message;

use super::{Command, Rejection};
use crate::Context;
use crate::cache::Cache;
use crate::machine::{Effects, Event, Moment};
use crate::record::Record;
use crate::store::{self, Dispatched, LogRow, Room, StoredLine, Writer, Writes};

pub struct Entry {
    pub record: Arc<Record>,
    pub effects: Effects,
    new_key: Option<String>,
}

pub struct Batch<'a> {
    context: &'a Context,
    moment: Moment,
    pub jobs: HashMap<String, Entry>,
    /// The revisions of jobs that were taken from the cache on trust.
    pub assumed: BTreeMap<String, i64>,
    undecodable: HashMap<String, Rejection>,
    ids_by_key: HashMap<(String, String), String>,
    /// Those that may have tasks to admit after this batch.
    pub pools: BTreeSet<String>,
    /// The ready tasks of new jobs.
    first_tasks: Vec<Dispatched>,
    /// Tells other coordinators that this one is there.
    greets: bool,
    writes: Writes,
}

impl<'a> Batch<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            moment: Moment { now: context.clock.now(), settle_timeout: context.settings.settle_timeout },
            jobs: HashMap::new(),
            assumed: BTreeMap::new(),
            undecodable: HashMap::new(),
            ids_by_key: HashMap::new(),
            pools: BTreeSet::new(),
            first_tasks: Vec::new(),
            greets: false,
            writes: Writes::default(),
        }
    }

    /// Takes the commands' jobs from the cache, if it has them all and no idempotency key must be looked up.
    pub fn assume(&mut self, cache: &mut Cache, commands: &[Command]) -> bool {
        let needs_reading = |command: &Command| match command {
            Command::Submit { key, .. } => key.is_some(),
            Command::Apply { id, .. } => !cache.has(id),
            Command::Admit(_) => false,
        };
        if commands.iter().any(needs_reading) {
            return false;
        }
        for command in commands {
            if let Command::Apply { id, .. } = command
                && let Some(record) = cache.take(id)
            {
                self.assumed.insert(id.clone(), record.revision);
                self.add(record);
            }
        }
        true
    }

    /// Locks the jobs that the commands name, and reads those that the cache lacks or holds out of date.
    pub async fn fetch(&mut self, writer: &mut Writer, cache: &mut Cache, commands: &[Command]) -> store::Result<()> {
        let (mut ids, mut keys) = (Vec::new(), Vec::new());
        for command in commands {
            match command {
                Command::Submit { key, .. } => keys.extend(key.as_deref()),
                Command::Apply { id, .. } => ids.push(id.as_str()),
                Command::Admit(_) => {}
            }
        }
        if !keys.is_empty() {
            self.ids_by_key = writer.jobs_with_keys(keys).await?;
            ids.extend(self.ids_by_key.values().map(String::as_str));
        }
        if ids.is_empty() {
            return Ok(());
        }
        let revisions = writer.lock(ids).await?;
        self.moment.now = self.context.clock.now();
        let mut wanted = HashMap::new();
        for (id, revision) in &revisions {
            match cache.take(id) {
                Some(record) if record.revision == *revision => drop(self.add(record)),
                stale => drop(wanted.insert(id.as_str(), stale.map(|record| record.submission.clone()))),
            }
        }
        if !wanted.is_empty() {
            for (id, loaded) in writer.load(&wanted).await? {
                match loaded {
                    Ok(loaded) => drop(self.add(Arc::new(loaded.record))),
                    Err(error) => drop(self.undecodable.insert(id, Rejection::from(&error))),
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, record: Arc<Record>) -> &mut Entry {
        let slot = self.jobs.entry(record.id.clone());
        slot.or_insert(Entry { record, effects: Effects::default(), new_key: None })
    }

    fn entry(&mut self, project: &str, id: &str) -> Result<&mut Entry, Rejection> {
        let entry = self.jobs.get_mut(id).filter(|entry| entry.record.project == project);
        entry.ok_or_else(|| self.undecodable.get(id).cloned().unwrap_or(Rejection::NoSuchJob))
    }

    /// Returns the id of the job to answer with.
    pub fn apply(&mut self, command: &Command) -> Result<Option<String>, Rejection> {
        let moment = self.moment;
        match command {
            Command::Submit { record, body, key, audit } => {
                if let Some(key) = key {
                    let first = self.ids_by_key.entry((record.project.clone(), key.clone()));
                    let first = first.or_insert_with(|| record.id.clone()).clone();
                    if first != record.id {
                        return self.entry(&record.project, &first).map(|_| Some(first));
                    }
                }
                self.writes.submission(record, body);
                self.writes.audit(audit);
                let entry = self.add(record.clone());
                entry.effects = Arc::make_mut(&mut entry.record).job.start(moment);
                entry.new_key.clone_from(key);
                Ok(Some(record.id.clone()))
            }
            Command::Apply { project, id, event, logs, audit } => {
                let (timers, mut event) = (&self.context.timers, Event::clone(event));
                let entry = self.entry(project, id)?;
                let job = &mut Arc::make_mut(&mut entry.record).job;
                if let Event::Report { next, .. } = &mut event {
                    // A job keeps its worker from step to step only while no more urgent one is waiting.
                    next.take_if(|_| timers.is_outranked(&job.plan.pool, job.plan.priority));
                }
                let makes_room =
                    matches!(event, Event::Claim { .. } | Event::Cancel { .. }).then(|| job.plan.pool.clone());
                let effects = match job.apply(event, moment) {
                    Ok(effects) => effects,
                    Err(refused) => return Err(Rejection::Refused(refused, entry.record.clone())),
                };
                entry.effects.job_changed |= effects.job_changed;
                entry.effects.changed_steps.extend(effects.changed_steps);
                entry.effects.log.extend(effects.log);
                logs.iter().for_each(|row| self.writes.log(row));
                audit.iter().for_each(|entry| self.writes.audit(entry));
                self.pools.extend(makes_room);
                Ok(Some(id.clone()))
            }
            Command::Admit(pools) => {
                self.pools.extend(pools.iter().cloned());
                self.greets = true;

                Ok(None)
            }
        }
    }

    /// What to store, and to tell other coordinators.
    pub fn writes(&mut self) -> Writes {
        let (mut writes, now) = (std::mem::take(&mut self.writes), self.moment.now);
        let (mut announcement, has_company) = (String::new(), self.context.watchers.has_company());
        // An older job's task may have been dispatched already, which only its row can tell.
        let mut with_older_tasks = BTreeSet::new();

        for entry in self.jobs.values_mut().filter(|entry| entry.effects.job_changed) {
            Arc::make_mut(&mut entry.record).revision += 1;
            let record = &*entry.record;
            writes.job(record, entry.new_key.as_deref());
            let (plan, is_new) = (&record.job.plan, record.revision == 1);
            for &step in &entry.effects.changed_steps {
                if !writes.step(record, step, now, self.context.settings.lease) {
                    continue;
                }
                self.pools.insert(plan.pool.clone());
                if is_new {
                    let (serial, traceparent) = (record.job.steps[step].serial, record.submission.traceparent.clone());
                    let message = Message {
                        project: record.project.clone(),
                        job: record.id.clone(),
                        step: step as u32,
                        serial,
                        traceparent,
                    };
                    self.first_tasks.push(Dispatched {
                        pool: plan.pool.clone(),
                        priority: plan.priority.into(),
                        message,
                    });
                } else {
                    with_older_tasks.insert(plan.pool.clone());
                }
            }
            if !entry.effects.log.is_empty() {
                let name = |step: Option<usize>| step.map(|step| record.job.plan.steps[step].name.clone());
                let lines = entry
                    .effects
                    .log
                    .drain(..)
                    .map(|(step, text)| StoredLine(now, name(step).unwrap_or_default(), text));
                let (job_id, project) = (record.id.clone(), record.project.clone());
                writes.log(&LogRow { job_id, project, source: record.revision.to_string(), lines: lines.collect() });
            }

            // Nobody watches a job before its submit is answered.
            if has_company && !is_new {
                announcement.extend([" ", &record.id]);
            }
        }
        if self.greets || !announcement.is_empty() {
            writes.announcement = [&*self.context.replica, &announcement].concat();
        }
        writes.room = self.room(self.pools.difference(&with_older_tasks));
        writes
    }

    fn room<'p>(&self, pools: impl Iterator<Item = &'p String>) -> Room {
        let room = |pool: &String| {
            let arriving = self.first_tasks.iter().filter(|task| task.pool == *pool).count();
            (pool.clone(), self.context.timers.window(pool) - arriving as i64)
        };
        pools.filter(|pool| self.context.serves(pool)).map(room).collect()
    }

    /// The tasks that were stored as dispatched, since their pools were `clear`. Those have no more to admit.
    pub fn dispatched(&mut self, clear: &[String]) -> Vec<Dispatched> {
        self.pools.retain(|pool| !clear.contains(pool));
        let mut tasks = std::mem::take(&mut self.first_tasks);
        tasks.retain(|task| clear.contains(&task.pool));
        Dispatched::sort(&mut tasks);
        tasks
    }
}
