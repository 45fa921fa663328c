//! What a role does not settle: grants on connections, the switch for SQL scripts, and who may touch which job.

use std::collections::BTreeSet;

use phaseline_proto::v1::Role;
use phaseline_spec::plan::{Access, Action, Execution, PerRow, Phase, Plan, RowConnection, Step};
use tonic::Status;

use super::Service;
use crate::access::{Caller, Person};
use crate::committer::Rejection;
use crate::project::Project;
use crate::record::{Record, Submission};

fn enabled(plan: &Plan) -> impl Iterator<Item = &Step> {
    plan.steps.iter().filter(|step| step.policy.execution != Execution::Disabled)
}

fn connections_of(step: &Step) -> impl Iterator<Item = &str> {
    step.action.connection().into_iter().chain(step.action.storage())
}

/// The connections that a plan's enabled steps name.
pub fn connections(plan: &Plan) -> BTreeSet<&str> {
    enabled(plan).flat_map(connections_of).collect()
}

fn rows_name_connections(plan: &Plan) -> bool {
    enabled(plan)
        .any(|step| matches!(step.action, Action::PerRow(PerRow { connection: RowConnection::FromColumn(_), .. })))
}

pub fn check_grant(project: &Project, connection: &str, person: &Person) -> Result<(), Status> {
    if project.lets_use(connection, person) {
        return Ok(());
    }
    let name = &person.name;
    Err(Status::permission_denied(format!(
        "{name} may not use the connection `{connection}`; an admin can allow it with \
         `phaseline connection grant {connection} {name}`"
    )))
}

pub fn check_switch(project: &Project) -> Result<(), Status> {
    if project.settings.sql_scripts {
        return Ok(());
    }
    Err(Status::permission_denied(
        "SQL scripts are turned off in this project; an admin can turn them on with `phaseline settings set sql-scripts on`",
    ))
}

/// A query that only reads, to make a dataset, does not count as a script.
fn runs_script(phase: Phase, action: &Action) -> bool {
    match action {
        Action::Inspect(action) => runs_script(phase, action),
        Action::Sql(_) | Action::PerRow(_) => {
            !matches!(phase, Phase::Ingest | Phase::Transform) || action.access() != Some(Access::Read)
        }
        // Its condition is the user's SQL, inside a DELETE.
        Action::WriteTable(write) => write.slice.is_some(),
        _ => false,
    }
}

/// Whether the job may start now, on the authority of those who answer for it.
pub fn check_job(project: &Project, submission: &Submission) -> Result<(), Status> {
    for step in enabled(&submission.plan) {
        if runs_script(step.phase, &step.action) {
            check_switch(project)
                .map_err(|off| Status::permission_denied(format!("{}: {}", step.name, off.message())))?;
        }
        for connection in connections_of(step) {
            submission.sponsors(&step.name).try_for_each(|person| check_grant(project, connection, person))?;
        }
    }
    Ok(())
}

/// Whether `person` could have reached all that the job did. That allows a rerun, and a look at its rows, log and files.
pub fn check_reach(project: &Project, submission: &Submission, person: &Person) -> Result<(), Status> {
    if rows_name_connections(&submission.plan) && !person.as_admin && *person != submission.origin.by {
        return Err(Status::permission_denied(
            "the job's rows name their connections, so this is left to admins and to whoever started it, in the same role",
        ));
    }
    connections(&submission.plan).into_iter().try_for_each(|connection| check_grant(project, connection, person))
}

impl Service {
    /// A job of another project, or of a flow that is not shared with the caller, is as good as absent.
    pub(super) async fn check_job_access(&self, caller: &Caller, record: &Record, needed: Role) -> Result<(), Status> {
        if record.project != caller.project {
            Err(Rejection::NoSuchJob.into())
        } else if record.submission.origin.by.id == caller.person.id {
            Ok(())
        } else {
            self.check_flow_of(caller, record, needed).await
        }
    }

    /// Whether the job's flow, if it has one, is shared with the caller as `needed`.
    pub(super) async fn check_flow_of(&self, caller: &Caller, record: &Record, needed: Role) -> Result<(), Status> {
        let Some(flow) = &record.submission.origin.flow else { return Ok(()) };
        let access = self.stored(self.0.store.flow_access(caller, flow.id)).await?;
        match access {
            Role::Unspecified if record.submission.origin.by.id != caller.person.id => Err(Rejection::NoSuchJob.into()),
            access if access < needed => Err(Status::permission_denied(format!(
                "the job's flow is shared with you as {}, and this needs {}",
                access.name(),
                needed.name()
            ))),
            _ => Ok(()),
        }
    }
}
