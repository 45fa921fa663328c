//! Flows and scripts as the protocol shows them.

use std::collections::BTreeSet;

use phaseline_proto::v1::{self, Role};
use phaseline_spec::plan::Phase;
use phaseline_spec::{Declared, RunsOn};
use tonic::Status;

use super::{SavedFlow, jobs};
use crate::access::{Caller, Person};
use crate::project::Project;
use crate::service::Service;
use crate::service::permits::{check_grant, check_switch};
use crate::store::flows::{Blobs, Content, Script};

impl Service {
    pub(super) async fn whole_flow(&self, caller: &Caller, flow: &SavedFlow) -> Result<v1::Flow, Status> {
        let (content, project) = (&flow.content, self.project(&flow.project).await?);
        let source = &content.file.source;
        let blobs = self.blobs(flow.id, content.script_blobs().chain([&source.document]).collect()).await?;
        let of_scripts = content.scripts.iter().map(|script| &script.work.connection);
        let connections: BTreeSet<_> = content.file.connections.iter().chain(of_scripts).cloned().collect();
        let access = self.stored(self.0.store.flow_access(caller, flow.id)).await?;
        let schedule = self.schedule_of(flow.id).await?;
        Ok(v1::Flow {
            document: blobs.text(&source.document),
            file_name: source.file_name.clone(),
            files: source.files.keys().cloned().collect(),
            params: source.params.clone(),
            parameters: content.file.parameters.iter().cloned().map(parameter).collect(),
            scripts: content.scripts.iter().map(|it| script(&project, flow.id, it, &blobs)).collect(),
            shares: self.stored(self.0.store.flow_shares(flow.id)).await?,
            connections: connections.into_iter().collect(),
            latest_version: flow.latest_version,
            latest_job: jobs::by_flow(self.stored(self.0.store.latest_jobs(&[flow.id])).await?).remove(&flow.id),
            ..summary(&project, flow, access, schedule)
        })
    }
}

pub fn summary(project: &Project, flow: &SavedFlow, access: Role, schedule: Option<v1::Schedule>) -> v1::Flow {
    v1::Flow {
        id: flow.id,
        name: flow.name.clone(),
        version: flow.version,
        created_at: Some(flow.created_at.into()),
        updated_at: Some(flow.content.made_at.into()),
        updater: Some((&flow.content.made_by).into()),
        creator: Some(flow.creator.clone()),
        access: access.into(),
        warnings: warnings(project, &flow.content),
        schedule,
        ..v1::Flow::default()
    }
}

fn parameter(Declared { name, kind, default, secret }: Declared) -> v1::Parameter {
    v1::Parameter { name, r#type: kind, default_value: default, secret }
}

pub fn script(project: &Project, flow_id: i64, script: &Script, blobs: &Blobs) -> v1::SqlScript {
    let work = &script.work;
    let kind = if work.phase == Phase::Pre { v1::ScriptType::Pre } else { v1::ScriptType::Post };
    let runs_on = match work.runs_on {
        RunsOn::All => v1::RunsOn::All,
        RunsOn::Manual => v1::RunsOn::Manual,
        RunsOn::Scheduled => v1::RunsOn::Scheduled,
    };
    v1::SqlScript {
        id: script.id,
        flow_id,
        sql: blobs.text(&work.sql),
        r#type: kind.into(),
        vendor: script.vendor.clone(),
        connection_id: project.connections.get(&work.connection).map_or(script.connection_id, |found| found.id),
        connection: work.connection.clone(),
        runs_on: runs_on.into(),
        created_at: Some(script.created_at.into()),
        updated_at: Some(script.updated_at.into()),
        creator: Some((&script.creator).into()),
        updater: Some((&script.updater).into()),
    }
}

/// Why its jobs would be refused now, as far as the project's changes tell.
fn warnings(project: &Project, Content { file, scripts, .. }: &Content) -> Vec<String> {
    let mut all = lacks(project, "the job file", &file.author, file.connections.iter().collect(), &file.env);
    for script in scripts {
        let read = file.connections.iter().filter(|it| script.reads_datasets && project.connections.contains_key(*it));
        let connections = read.chain([&script.work.connection]).collect();
        all.extend(lacks(project, &format!("script {}", script.id), &script.author, connections, &script.env));
    }
    all.extend(check_switch(project).err().filter(|_| !scripts.is_empty()).map(|off| off.message().to_owned()));
    all
}

fn lacks(
    project: &Project,
    part: &str,
    author: &Person,
    connections: BTreeSet<&String>,
    env: &BTreeSet<String>,
) -> Vec<String> {
    let connections = connections.into_iter().filter_map(|name| {
        if !project.connections.contains_key(name) {
            return Some(format!("{part} uses the connection `{name}`, which has gone; add it again, or use another"));
        }
        let denied = check_grant(project, name, author).err()?;
        Some(format!("{part} was written by {}, and {}", author.name, denied.message()))
    });
    let env = env.iter().filter(|name| !project.env.contains_key(*name)).map(|name| {
        format!("{part} uses the environment parameter {name}, which has gone; set it with `phaseline env set {name}`")
    });
    connections.chain(env).collect()
}
