//! What a worker gets for a claim: the only message that carries SQL and secrets.

use std::collections::BTreeMap;

use phaseline_proto::v1::assignment::Task;
use phaseline_proto::v1::operator::File;
use phaseline_proto::v1::{Assignment, Guarantee, Operator, Run, Settle, State};
use phaseline_spec::plan::{Action, PerRow, Phase, RowWork};
use tonic::Status;

use super::Service;
use super::report::purpose;
use super::sent::{name_within, wanted_files};
use crate::caps;
use crate::machine::{Claim, Job};
use crate::project::Project;
use crate::record::{Files, Record};
use crate::vault::job_place;

impl Service {
    pub(super) fn assignment(
        &self,
        record: &Record,
        step: usize,
        claim: &Claim,
        registered: &Project,
    ) -> Result<Assignment, Status> {
        let job = &record.job;
        let (planned, status) = (&job.plan.steps[step], &job.steps[step]);
        let task = match status.settling() {
            Some(settling) => Task::Settle(Settle {
                step_name: planned.name.clone(),
                generation: status.generation,
                token: session_token(job, step, &settling.attempt.token)
                    .unwrap_or_else(|| settling.attempt.token.clone()),
                connection_url: connection_url(&planned.action, registered),
                has_receipt: job.guarantee(step) == Guarantee::ExactlyOnce,
            }),
            None => {
                let mut steps = step..step + 1 + claim.ahead.unwrap_or(0);
                // A chain would use two connections on the strength of one place.
                let is_capped = |planned| {
                    registered.connections.get(caps::connection(planned)).is_some_and(|found| found.max_concurrent > 0)
                };
                if job.heads_chain(step) && job.plan.steps[steps.clone()].iter().any(is_capped) {
                    steps.end = step + 1;
                }
                let operators = steps.map(|step| self.operator(record, step, &claim.token, registered));
                let mut operators = operators.collect::<Result<Vec<_>, _>>()?;
                if job.heads_chain(step) {
                    operators[0].followers = operators.split_off(1);
                }
                Task::Run(Run { operators })
            }
        };
        Ok(Assignment {
            plan_version: job.plan.version,
            installation: self.0.paths.installation.clone(),
            project: record.project.clone(),
            job_name: job.plan.name.clone(),
            job_status: job.status.outcome.unwrap_or(State::Running).name().into(),
            timezone: job.plan.timezone.clone(),
            attempt_number: status.attempts,
            oldest_job: self.0.oldest_job.borrow().clone(),
            must_stop: job.must_stop(step),
            purpose: purpose(job.plan.purpose).into(),
            task: Some(task),
        })
    }

    fn operator(&self, record: &Record, step: usize, token: &str, registered: &Project) -> Result<Operator, Status> {
        let (job, planned) = (&record.job, &record.job.plan.steps[step]);
        let target = planned
            .action
            .connection()
            .and_then(|name| registered.targets.get(name))
            .filter(|_| planned.phase == Phase::Publish);
        let inputs = planned.reads.iter().filter_map(|read| Some((read.name.clone(), job.dataset(read)?.into())));
        Ok(Operator {
            step: serde_json::to_vec(planned).expect("a plan is plain data"),
            generation: job.steps[step].generation,
            connection_url: connection_url(&planned.action, registered),
            secrets: self.secrets(record, &planned.action).map_err(Status::internal)?,
            inputs: inputs.collect(),
            dataset_path: self.0.paths.datasets(record, job.status.reruns).join(token).into(),
            file: self.file(record, &planned.action, token, registered),
            sent_files: self.sent_files(record, &planned.action),
            followers: Vec::new(),
            session_token: session_token(job, step, token).unwrap_or_default(),
            target: target.cloned().unwrap_or_default(),
            rejected_path: self.rejected_path(record, step, token),
        })
    }

    /// Empty for a step that can reject no row.
    fn rejected_path(&self, record: &Record, step: usize, token: &str) -> String {
        match record.job.plan.steps[step].action {
            Action::Sql(_) | Action::ReadTable(_) if record.job.plan.steps[step].conversion.is_none() => String::new(),
            _ => self.0.paths.rejected(record, step, token).into(),
        }
    }

    /// Only those that the step's own script uses.
    fn secrets(&self, record: &Record, action: &Action) -> Result<BTreeMap<String, String>, String> {
        let Some(sealed) = &record.submission.sealed_secrets else { return Ok(BTreeMap::new()) };
        let used = action.secrets();
        if used.is_empty() {
            return Ok(BTreeMap::new());
        }
        let opened = self.0.vault.open(&job_place(&record.id), sealed)?;
        let mut secrets: BTreeMap<String, String> = serde_json::from_str(&opened).map_err(|error| error.to_string())?;
        secrets.retain(|name, _| used.contains(&name.as_str()));
        Ok(secrets)
    }

    fn sent_files(&self, record: &Record, action: &Action) -> BTreeMap<String, String> {
        let Files::Uploaded(uploads) = &record.submission.files else { return BTreeMap::new() };
        let stored = |path: String| {
            let upload = self.0.paths.upload(&record.project, uploads.get(&path)?).into();
            match action {
                Action::PerRow(PerRow { work: RowWork::Files(files), .. }) => {
                    Some((name_within(&files.folder, &path)?.into(), upload))
                }
                _ => Some((path, upload)),
            }
        };
        wanted_files(action, uploads.keys()).into_iter().filter_map(stored).collect()
    }

    fn file(&self, record: &Record, action: &Action, token: &str, registered: &Project) -> Option<File> {
        if let Some(name) = action.storage() {
            return Some(File::StorageUrl(registered.url(name).unwrap_or_default().into()));
        }
        match (&record.submission.files, action) {
            (Files::Local(folder), _) => Some(File::LocalFolder(folder.clone())),
            (_, Action::WriteFile(_)) => Some(File::StoredFile(self.0.paths.output(record, token).into())),
            _ => None,
        }
    }
}

/// A chain's ingest and its publish may be on one server, where only one session can bear a token.
fn session_token(job: &Job, step: usize, token: &str) -> Option<String> {
    job.heads_chain(step).then(|| format!("{token}-source"))
}

fn connection_url(action: &Action, registered: &Project) -> String {
    action.connection().and_then(|name| registered.url(name)).unwrap_or_default().into()
}
