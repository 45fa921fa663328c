//! Makes a flow from an export, all of it or nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use phaseline_proto::v1::ImportFlowRequest;
use phaseline_spec::{Renamed, rename_connections};
use prost::Message;
use tonic::Status;

use super::SavedFlow;
use super::apply::{Along, stays};
use super::check::{check_hold, check_script_count, check_script_text, source};
use super::export::Export;
use crate::access::Caller;
use crate::audit::Action;
use crate::project::Project;
use crate::service::Service;
use crate::service::sent::name_within;
use crate::service::submit::refuse;
use crate::store::flows::{Blob, Blobs, JobFile, Script, Source, Work};

/// For this long, the request that made a flow's latest version is taken for a repeat after a lost reply.
const REPEATED_WITHIN: Duration = Duration::from_secs(120);
const MOST_NAMES_SHOWN: usize = 30;

type Names = BTreeSet<String>;

impl Service {
    pub(super) async fn import(&self, caller: &Caller, request: ImportFlowRequest) -> Result<SavedFlow, Status> {
        let (project, mut blobs) = (self.project(&caller.project).await?, Blobs::default());
        let mut export = tokio::task::block_in_place(|| Export::read(&request.text))?;
        check_script_count(export.scripts.len())?;
        let source = self.rehome(&project, &mut export, &request, &mut blobs)?;
        let (file, _) = self.checked_file(caller, &project, source, &blobs)?;
        let scripts = self.imported_scripts(caller, &project, &export, &file, &mut blobs)?;
        let name = if request.name.is_empty() { export.name.trim() } else { request.name.trim() };
        let asked = export.schedule.map(|schedule| schedule.paused()).transpose()?;
        let digest = Some(Blob::of(&request.encode_to_vec()).digest);
        loop {
            let existing = self.flow_to_replace(caller, name).await?;
            let (mut file, mut scripts, mut is_same) = (file.clone(), scripts.clone(), false);
            if let Some(flow @ SavedFlow { content, .. }) = &existing {
                if !request.replace {
                    let is_recent = self.0.clock.now() < content.made_at + REPEATED_WITHIN;
                    if is_recent && content.import == digest && content.made_by == caller.person {
                        return Ok(flow.clone());
                    }
                    return Err(Status::already_exists(format!(
                        "there is a flow `{name}` already; choose another --name, or make this its next version with --replace"
                    )));
                }
                is_same = keep_scripts(&project, caller, &content.scripts, &mut scripts)?;
                match stays(&project, &content.file, &file) {
                    true => file.author.clone_from(&content.file.author),
                    false => is_same = false,
                }
            }
            let mut flow = match existing {
                Some(flow) if is_same => flow,
                _ => self.next_version(caller, name, existing, file, scripts),
            };
            let schedule = match &asked {
                Some(asked) => self.imported_schedule(caller, &flow, &blobs, asked.clone()).await?,
                None if is_same => None,
                None => {
                    self.check_schedule_secrets(&project, &flow, &flow.content.file).await?;
                    self.check_schedule_goes_on(&flow, &blobs).await.map(|()| None)?
                }
            };
            if is_same {
                if let Some(schedule) = &schedule {
                    self.put_schedule(caller, &flow, schedule).await?;
                }
                return Ok(flow);
            }
            if schedule.is_some() {
                self.quiet_schedule(flow.id).await?;
            }
            flow.content.import.clone_from(&digest);
            let along = Along { schedule: schedule.as_ref(), ..Along::default() };
            let audit = |flows: &[SavedFlow]| self.flow_audit(caller, Action::FlowImport, &flows[0]);
            if self.save_flows(std::slice::from_mut(&mut flow), &blobs, along, audit).await? {
                return Ok(flow);
            }
        }
    }

    /// Drops scripts and renames connections as asked, and refuses an export that then names a missing one.
    fn rehome(
        &self,
        project: &Project,
        export: &mut Export,
        request: &ImportFlowRequest,
        blobs: &mut Blobs,
    ) -> Result<Source, Status> {
        let (map, document) = (&request.map_connections, export.document.text());
        let here = |name: &String| map.get(name).unwrap_or(name).clone();
        let (file_name, params) = (export.file_name.clone(), export.params.clone());
        let exported = source(file_name, document.clone(), export.files()?, params, blobs)?;
        let of_file = self.connections_of(project, &exported, blobs)?;
        let Renamed { text, parameters } =
            rename_connections(&exported.file_name, &document, map).map_err(|fault| refuse(vec![fault]))?;

        let (mut source, mut needed) = (exported, of_file.clone());
        let scheduled = export.schedule.iter_mut().flat_map(|schedule| &mut schedule.params);
        for (_, value) in source.params.iter_mut().chain(scheduled).filter(|(name, _)| parameters.contains(*name)) {
            needed.insert(std::mem::replace(value, here(value)));
        }
        let mut strangers: Names = map.keys().chain(&request.drop_scripts_of).cloned().collect();
        strangers.retain(|name| !needed.contains(name) && export.scripts.iter().all(|it| it.connection != *name));
        if !strangers.is_empty() {
            let names = listed(&strangers);
            return Err(Status::invalid_argument(format!("the export uses no connection {names}; check the spelling")));
        }
        export.scripts.retain(|script| !request.drop_scripts_of.contains(&script.connection));
        let by_file = needed.clone();
        needed.extend(export.scripts.iter().map(|script| script.connection.clone()));
        check_present(project, (&needed, &by_file), map)?;

        export.scripts.iter_mut().for_each(|script| script.connection = here(&script.connection));
        if of_file.iter().any(|name| map.contains_key(name)) || !parameters.is_empty() {
            source.document = blobs.add(text);
        }
        if self.connections_of(project, &source, blobs)? != of_file.iter().map(here).collect() {
            return Err(Status::invalid_argument(
                "the job file puts a connection's name together from parts, so it cannot be mapped; edit the export",
            ));
        }
        Ok(source)
    }

    /// Those that a job file names, whether or not they exist here.
    fn connections_of(&self, project: &Project, source: &Source, blobs: &Blobs) -> Result<Names, Status> {
        let outline = self.read_source(project, source, blobs, |document, _| phaseline_spec::outline_flow(document))?;
        let is_saved = |folder: &str| source.files.keys().any(|path| name_within(folder, path).is_some());
        let stored = outline.script_folders.iter().filter(|it| !is_saved(&it.path) && !it.path.starts_with(['.', '/']));
        let storages = stored.filter_map(|folder| folder.path.split('/').next()).map(str::to_owned);
        Ok(storages.chain(outline.used_connections).collect())
    }

    fn imported_scripts(
        &self,
        caller: &Caller,
        project: &Project,
        export: &Export,
        file: &JobFile,
        blobs: &mut Blobs,
    ) -> Result<Vec<Script>, Status> {
        let mut scripts = Vec::new();
        for (number, script) in (1..).zip(&export.scripts) {
            let (sql, connection) = (script.sql.text(), script.connection.clone());
            check_script_text(&sql, &script.vendor)?;
            let work = Work { sql: blobs.add(sql), phase: script.phase, connection, runs_on: script.runs_on };
            let checked =
                self.checked_script(caller, project, (file, blobs), format!("script {number} of the export"), work)?;
            scripts.push(Script { vendor: script.vendor.clone(), ..checked });
        }
        Ok(scripts)
    }
}

/// Gives each script that the flow has already its id and author, and checks that `caller` may delete the flow's others.
/// True if that leaves the flow's scripts as they are.
fn keep_scripts(project: &Project, caller: &Caller, saved: &[Script], sent: &mut [Script]) -> Result<bool, Status> {
    let (mut others, mut is_same): (Vec<_>, _) = (saved.iter().collect(), true);
    for script in sent {
        let Some(place) = others.iter().position(|old| old.work == script.work) else {
            is_same = false;
            continue;
        };
        let old = others.remove(place);
        if old.vendor == script.vendor && project.lets_use(&old.work.connection, &old.author) {
            script.clone_from(old);
        } else {
            (script.id, script.creator, script.created_at) = (old.id, old.creator.clone(), old.created_at);
            is_same = false;
        }
    }
    others.iter().try_for_each(|script| check_hold(project, script, caller))?;
    Ok(is_same && others.is_empty())
}

/// `needed` has the export's names, and `by_file` those of them that the job file needs.
fn check_present(
    project: &Project,
    (needed, by_file): (&Names, &Names),
    map: &BTreeMap<String, String>,
) -> Result<(), Status> {
    let is_missing = |name: &&String| !project.connections.contains_key(map.get(*name).unwrap_or(name));
    let missing: Names = needed.iter().filter(is_missing).cloned().collect();
    if missing.is_empty() {
        return Ok(());
    }
    let (of_file, of_scripts): (Names, Names) = missing.iter().cloned().partition(|name| by_file.contains(name));
    let mut message = format!(
        "this project has no connection {}; add each with `phaseline connection add`, or map it to another with \
         --map-connection OLD=NEW",
        listed(&missing.iter().map(|name| map.get(name).unwrap_or(name).clone()).collect())
    );
    if !of_file.is_empty() {
        message += &format!("; the job file itself uses {}", listed(&of_file));
    }
    if !of_scripts.is_empty() {
        message += &format!("; only scripts use {}, and --drop-scripts-of NAME leaves those out", listed(&of_scripts));
    }
    Err(Status::failed_precondition(message))
}

/// A URL that was given for a name is cut before its password.
fn listed(names: &Names) -> String {
    let shown = |name: &String| format!("`{}`", name.chars().take_while(|&c| c != ':').take(100).collect::<String>());
    let mut first: Vec<_> = names.iter().take(MOST_NAMES_SHOWN).map(shown).collect();
    first.extend((names.len() > MOST_NAMES_SHOWN).then(|| format!("and {} more", names.len() - MOST_NAMES_SHOWN)));
    first.join(", ")
}
