//! `phaseline run`: a client of a coordinator and a worker in its own process.

use std::collections::BTreeMap;

use anyhow::Context;
use phaseline_coordinator::{Local, Role, diagnostic};
use phaseline_proto::v1::{Job, Purpose};

use phaseline_spec::StorageKind;

use super::{conclude, connection, new_key};
use crate::args;
use crate::client::job_file::JobFile;
use crate::client::{Client, OnInterrupt};
use crate::display;
use crate::home::{Home, Lock};
use crate::problem::{Exit, Problem, Result};
use crate::roles::embedded::{Embedded, EmbeddedWorker};
use crate::signals::Signals;

const CONNECTION_VARIABLE: &str = "PHASELINE_CONNECTION_";

pub async fn run(args: args::Run) -> Result<Exit> {
    run_here(&args.job, Purpose::Run, &args.local, &Home::find(&args.home)?).await
}

pub async fn run_here(job: &args::JobFile, purpose: Purpose, args: &args::Local, home: &Home) -> Result<Exit> {
    let env: BTreeMap<_, _> =
        std::env::vars_os().filter_map(|(k, v)| Some((k.into_string().ok()?, v.into_string().ok()?))).collect();
    let file = JobFile::read(job, purpose, &env)?;
    let (outline, mut wanted) = (&file.outline, file.outline.used_connections.clone());
    if outline.connections_from_rows {
        wanted.extend(outline.connections.iter().filter(|(_, url)| url.is_ok()).map(|(name, _)| name.clone()));
        wanted.extend(
            env.keys().filter_map(|variable| variable.strip_prefix(CONNECTION_VARIABLE)).map(str::to_lowercase),
        );
        wanted.sort();
        wanted.dedup();
    }
    for name in file.possible_script_connections() {
        let flag = args.connections.iter().find_map(|flag| flag.strip_prefix(&name)?.strip_prefix('='));
        let url = flag.or(env.get(&variable(&name)).map(String::as_str));
        // A URL that cannot be worked out may be the one that is meant.
        let is_storage = match (url, outline.connections.get(&name)) {
            (Some(url), _) => StorageKind::of_url(url).is_some(),
            (None, Some(Ok(url))) => StorageKind::of_url(url).is_some(),
            (None, own) => own.is_some() && !file.folder.join(&name).is_dir(),
        };
        wanted.extend((is_storage && !wanted.contains(&name)).then_some(name));
    }
    let given = given_connections(args, &wanted, outline.connections_from_rows)?;
    let mut own = Vec::new();
    for name in wanted.iter().filter(|name| !given.contains_key(*name)) {
        // A preview may leave out the steps that use it; if not, the compiler finds it missing.
        if let Some(url) = outline.connections.get(name).filter(|url| url.is_ok() || purpose != Purpose::Preview) {
            own.push((name, url.as_ref().map_err(|fault| file.refusal([diagnostic(fault.clone())]))?));
        }
    }
    let folder = file.folder.to_str().context("the path of the job's folder is not UTF-8; move or rename it")?.into();

    let local = Local { pool: format!("run-{}", new_key()), folder, env };
    let mut runner = Runner::start(home, local, args).await?;
    runner.register(&given).await?;
    for (name, url) in own {
        connection::register(runner.client(), name, url, &file.folder).await?;
    }
    let submitted = file.submit(runner.client(), false, new_key()).await?;
    let ended = runner.follow(submitted, job.json || purpose != Purpose::Run).await?;
    Ok(runner.finish(&ended, job.json).await)
}

/// Those of the connections `used` that a flag or a variable gives; with `any`, those of all other flags too.
pub fn given_connections(args: &args::Local, used: &[String], any: bool) -> Result<BTreeMap<String, String>> {
    let mut given = args::pairs("--connection NAME=URL", &args.connections)?;
    let without_flag: Vec<_> = used.iter().filter(|name| !given.contains_key(*name)).collect();
    for unused in given.keys().filter(|name| !any && !used.contains(name) && !without_flag.is_empty()) {
        // A mistyped name would let the job fall back to another URL, which may be production's.
        let is_near = |name: &&&String| strsim::osa_distance(&name.to_lowercase(), &unused.to_lowercase()) <= 1;
        if let Some(meant) = without_flag.iter().find(is_near) {
            return Err(Problem::new(format!("the job has no connection `{unused}`; write --connection {meant}=URL")));
        }
        display::warn(&format!("the job does not use the connection `{unused}`; it uses {}", used.join(", ")));
    }
    given.retain(|name, _| any || used.contains(name));
    for name in without_flag {
        given.extend(std::env::var(variable(name)).ok().filter(|url| !url.is_empty()).map(|url| (name.clone(), url)));
    }
    Ok(given)
}

fn variable(connection: &str) -> String {
    format!("{CONNECTION_VARIABLE}{}", connection.to_uppercase().replace(|c: char| !c.is_alphanumeric(), "_"))
}

/// Runs the jobs of one pool, and keeps other processes from doing so.
pub struct Runner<'a> {
    embedded: Embedded,
    args: &'a args::Local,
    worker: Option<EmbeddedWorker>,
    on_interrupt: OnInterrupt,
    _lock: Lock,
}

impl<'a> Runner<'a> {
    pub async fn start(home: &Home, local: Local, args: &'a args::Local) -> Result<Self> {
        let running = || Problem::new("the job is still running in another process; `phaseline watch` follows it");
        let lock = home.lock(&local.pool)?.ok_or_else(running)?;
        let on_interrupt = OnInterrupt::Cancel(Signals::interrupt_or_terminate()?.or_hang_up()?);
        let embedded = Embedded::start(home, Role::Local(local), &args.keeping, None).await?;
        Ok(Self { embedded, args, worker: None, on_interrupt, _lock: lock })
    }

    pub fn client(&self) -> &Client {
        &self.embedded.client
    }

    /// Relative paths in these start from the current folder.
    pub async fn register(&self, connections: &BTreeMap<String, String>) -> Result<()> {
        for (name, url) in connections {
            connection::register(self.client(), name, url, &std::env::current_dir()?).await?;
        }
        Ok(())
    }

    /// Nothing runs before this is called.
    pub async fn follow(&mut self, job: Job, quiet: bool) -> Result<Job> {
        self.worker.get_or_insert_with(|| self.embedded.start_worker(&self.args.capacity, None));
        self.embedded.client.follow(job, quiet, &mut self.on_interrupt).await
    }

    pub async fn finish(self, job: &Job, json: bool) -> Exit {
        let exit = conclude(job, json);
        if let Some(worker) = self.worker.filter(|_| job.state().has_ended()) {
            worker.drain().await;
            self.embedded.coordinator.stop().await;
        }
        exit
    }
}
