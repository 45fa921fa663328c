//! One transaction's jobs in memory: fetched, taken through their events, and turned into rows.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use phaseline_queue::Message;
use phaseline_spec::plan::Purpose;

use super::cache::Cache;
use super::wants::Wants;
use super::{Command, Rejection};
use crate::Context;
use crate::caps::{self, Caps, Places};
use crate::machine::{Effects, Event, Job, Moment, News, Refused};
use crate::record::Record;
use crate::store::{self, Dispatched, LogRow, Room, StoredLine, Surveyed, Writer, Writes, lane};
use crate::webhooks::body;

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
    /// By project.
    caps: &'a HashMap<&'a str, Caps>,
    /// True of the projects that this batch has locked.
    places: Places,
    /// The job and step of each claim that found no place.
    pub turned_away: Vec<(String, usize)>,
    pub wants: Wants,
    /// Pools where this batch's tasks must not pass straight to the broker.
    unclear: BTreeSet<String>,
    /// The ready tasks of new jobs.
    first_tasks: Vec<Dispatched>,
    /// Tells other coordinators that this one is there.
    pub greets: bool,
    writes: Writes,
}

impl<'a> Batch<'a> {
    pub fn new(context: &'a Context, caps: &'a HashMap<&'a str, Caps>) -> Self {
        Self {
            context,
            moment: Moment { now: context.clock.now(), settle_timeout: context.settings.settle_timeout },
            jobs: HashMap::new(),
            assumed: BTreeMap::new(),
            undecodable: HashMap::new(),
            ids_by_key: HashMap::new(),
            caps,
            places: Places::default(),
            turned_away: Vec::new(),
            wants: Wants::default(),
            unclear: BTreeSet::new(),
            first_tasks: Vec::new(),
            greets: false,
            writes: Writes::default(),
        }
    }

    /// Takes the commands' jobs from the cache, if it has them all and no idempotency key or cap must be looked up.
    pub fn assume(&mut self, cache: &mut Cache, commands: &[Command]) -> bool {
        let needs_reading = |command: &Command| match command {
            Command::Submit { key, .. } => key.is_some(),
            Command::Apply { id, .. } => cache.get(id).is_none_or(|record| self.needs_place(command, record)),
            Command::Admit { .. } => false,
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
                Command::Admit { .. } => {}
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
        self.count_places(writer, commands).await
    }

    fn needs_place(&self, command: &Command, record: &Record) -> bool {
        matches!(command, Command::Apply { project, event, .. }
            if matches!(**event, Event::Claim { .. }) && self.caps[project.as_str()].bind(&record.job.plan))
    }

    /// Only a claim takes a place, and only under its project's lock. So the count can only fall before the commit.
    async fn count_places(&mut self, writer: &mut Writer, commands: &[Command]) -> store::Result<()> {
        let needs_place = |command: &&Command| match command {
            Command::Apply { id, .. } => self.jobs.get(id).is_some_and(|job| self.needs_place(command, &job.record)),
            _ => false,
        };
        let projects: Vec<_> = commands.iter().filter(needs_place).filter_map(Command::project).collect();
        if !projects.is_empty() {
            writer.lock_names(projects).await?;
            self.places = Places::taken_by(writer.under_way().await?.iter().filter(|group| group.is_running));
            self.moment.now = self.context.clock.now();
        }
        Ok(())
    }

    /// Holds an event to the caps and to the order of the pool. A claim that is refused goes back to wait.
    fn restrain(&mut self, record: &Record, event: &mut Event) -> Result<(), Refused> {
        let Record { id, project, job, .. } = record;
        let (plan, caps) = (&job.plan, &self.caps[project.as_str()]);
        match event {
            Event::Report { next, .. } => {
                // A job keeps its worker from step to step only if it needs no place and nothing should go first.
                next.take_if(|_| {
                    caps.bind(plan) || self.context.timers.is_outranked(&plan.pool, project, plan.priority)
                });
            }
            &mut Event::Claim { step, serial, .. } if caps.bind(plan) && starts_attempt(job, step, serial) => {
                let connection = caps::connection(&plan.steps[step]);
                if self.places.full(project, connection, caps).is_some() {
                    self.turned_away.push((id.clone(), step));
                    return Err(Refused::Stale);
                }
                self.places.take(project, connection, 1);
            }
            _ => {}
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
                self.tell_of_end(&record.id);
                Ok(Some(record.id.clone()))
            }
            Command::Apply { project, id, event, logs, audit } => {
                let (mut event, record) = (Event::clone(event), self.entry(project, id)?.record.clone());
                if matches!(event, Event::Claim { .. } | Event::Cancel { .. }) {
                    want(&mut self.wants, &mut self.unclear, &record, &self.caps[project.as_str()]);
                }
                // The copy must go before the job is changed, or the job would be cloned.
                self.restrain(&record, &mut event).map_err(|refused| Rejection::Refused(refused, record))?;
                let entry = self.entry(project, id)?;
                let job = &mut Arc::make_mut(&mut entry.record).job;
                let effects = match job.apply(event, moment) {
                    Ok(effects) => effects,
                    Err(refused) => return Err(Rejection::Refused(refused, entry.record.clone())),
                };
                let is_end = effects.news.iter().any(|news| matches!(news, News::JobEnded(_)));
                entry.effects.job_changed |= effects.job_changed;
                entry.effects.changed_steps.extend(effects.changed_steps);
                entry.effects.log.extend(effects.log);
                entry.effects.news.extend(effects.news);
                logs.iter().for_each(|row| self.writes.log(row));
                audit.iter().filter(|_| effects.job_changed).for_each(|entry| self.writes.audit(entry));
                if is_end {
                    self.tell_of_end(id);
                }
                Ok(Some(id.clone()))
            }
            Command::Admit { pools, lines } => {
                pools.iter().for_each(|pool| self.wants.pool(pool, None));
                self.wants.lines.extend(lines.iter().cloned());
                self.greets = true;
                Ok(None)
            }
        }
    }

    /// Queues webhooks' messages if the job has ended. It cannot wait for [`Self::writes`]: a rerun may come first.
    fn tell_of_end(&mut self, id: &str) {
        let record = &self.jobs[id].record;
        let Job { plan, status, .. } = &record.job;
        if let Some((state, at)) = status.ended.filter(|_| plan.purpose == Purpose::Run)
            && let Some(project) = self.caps[record.project.as_str()].project()
        {
            let body = std::cell::LazyCell::new(|| body::of_end(record, state, at));
            for (webhook_id, _) in project.webhooks.values().filter(|(_, states)| states.has(state)) {
                self.writes.message(*webhook_id, &body, self.moment.now);
            }
        }
    }

    /// What to store, and to tell other coordinators.
    pub fn writes(&mut self) -> Writes {
        let (mut writes, now) = (std::mem::take(&mut self.writes), self.moment.now);
        let (mut announcement, has_company) = (String::new(), self.context.watchers.has_company());

        for entry in self.jobs.values_mut().filter(|entry| entry.effects.job_changed) {
            Arc::make_mut(&mut entry.record).revision += 1;
            let record = &*entry.record;
            writes.job(record, entry.new_key.as_deref());
            let (plan, is_new) = (&record.job.plan, record.revision == 1);
            let caps = &self.caps[record.project.as_str()];
            let is_ready = |&step: &usize| writes.step(record, step, caps, now, self.context.settings.lease);
            let mut ready: Vec<_> = entry.effects.changed_steps.iter().copied().filter(is_ready).collect();
            if let Some(cap) = caps.of_name(plan).filter(|_| !ready.is_empty() || record.job.status.ended.is_some()) {
                self.wants.lines.insert(writes.turn(record, cap));
                ready.clear();
            }
            // Any change may have freed a place.
            if !ready.is_empty() || caps.bind(plan) {
                want(&mut self.wants, &mut self.unclear, record, caps);
            }
            for step in ready {
                if is_new {
                    let (serial, traceparent) = (record.job.steps[step].serial, record.traceparent());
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
                    // An older job's task may have been dispatched already, which only its row can tell.
                    self.unclear.insert(plan.pool.clone());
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
        writes.room = self.room();
        writes
    }

    fn room(&self) -> Room {
        let room = |pool: &String| {
            let arriving = self.first_tasks.iter().filter(|task| task.pool == *pool).count();
            let room = self.context.timers.window(pool) - arriving as i64;
            (pool.clone(), if self.unclear.contains(pool) { -1 } else { room })
        };
        self.wants.pools.keys().filter(|pool| self.context.serves(pool)).map(room).collect()
    }

    /// The tasks that were stored as dispatched, since their pools were clear.
    pub fn dispatched(&mut self, surveyed: &[Surveyed]) -> Vec<Dispatched> {
        self.wants.narrow(surveyed);
        let mut tasks = std::mem::take(&mut self.first_tasks);
        tasks.retain(|task| surveyed.iter().any(|found| found.is_clear && found.pool == task.pool));
        Dispatched::sort(&mut tasks);
        tasks
    }
}

/// Asks for admission in the job's pool.
fn want(wants: &mut Wants, unclear: &mut BTreeSet<String>, record: &Record, caps: &Caps) {
    let (plan, is_bound) = (&record.job.plan, caps.bind(&record.job.plan));
    let settles = record.job.steps.iter().any(|status| status.settling().is_some());
    wants.pool(&plan.pool, (!is_bound && !settles).then(|| lane(&record.project, "")));
    unclear.extend(is_bound.then(|| plan.pool.clone()));
}

/// Not if the claim is stale or repeated, nor if it settles: that task has its attempt's place.
fn starts_attempt(job: &Job, step: usize, serial: u32) -> bool {
    let task = job.steps.get(step).filter(|status| status.serial == serial).and_then(|status| status.task.as_ref());
    task.is_some_and(|task| task.claim.is_none() && task.settling.is_none())
}
