//! A job file as part of a saved flow: its attached scripts, and the checks that need no value for every parameter.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::action::{Runner, Work};
use super::fields::Fields;
use super::script::{Source, Text};
use super::step::Draft;
use super::{Job, Located, Occasion, Reader, outline_for, purpose, walk};
use crate::diagnostic::{Fault, shown};
use crate::plan::{Phase, Plan, Policy, Purpose};
use crate::sql::Value;
use crate::yaml::Mark;
use crate::{Compiled, Diagnostic, Document, FileUse, Outline, Surroundings};

/// With its id, the name of an attached script's step.
pub const SCRIPT_PREFIX: &str = "script_";

/// Which jobs a step or a script is part of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunsOn {
    #[default]
    All,
    Manual,
    Scheduled,
}

impl RunsOn {
    pub(super) const NAMED: [(&str, Self); 3] =
        [("all", Self::All), ("manual", Self::Manual), ("scheduled", Self::Scheduled)];

    pub fn includes(self, scheduled: bool) -> bool {
        self == Self::All || (self == Self::Scheduled) == scheduled
    }
}

/// A script that runs after the file's own steps of its phase.
#[derive(Debug, Clone)]
pub struct Attached {
    /// Of its step, and its place in messages.
    pub name: String,
    pub phase: Phase,
    pub connection: String,
    pub sql: String,
    pub runs_on: RunsOn,
}

/// A parameter as the file declares it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declared {
    pub name: String,
    pub kind: String,
    /// As written.
    pub default: Option<String>,
    pub secret: bool,
}

/// What a file shows when it is saved, of its manual and its scheduled jobs together.
#[derive(Debug)]
pub struct Survey {
    /// Holds the file's steps that are settled without the missing values. They are not linked, so it cannot be run.
    pub plan: Plan,
    /// The job's name is the same for every run.
    pub has_fixed_name: bool,
    pub parameters: Vec<Declared>,
    pub connections: BTreeSet<String>,
    /// The environment parameters that the file uses.
    pub env: BTreeSet<String>,
}

/// The files and connections of a flow's manual and scheduled jobs. A required parameter need have no value.
pub fn outline_flow(document: Document<'_>) -> Result<Outline, Vec<Diagnostic>> {
    let outline = |scheduled| outline_for(document, Occasion::saving(scheduled, &[]));
    let (mut all, scheduled) = (outline(false)?, outline(true)?);
    let add = |all: &mut Vec<FileUse>, more: Vec<FileUse>| {
        let known: BTreeSet<_> = all.iter().map(|file| (file.line, file.column)).collect();
        all.extend(more.into_iter().filter(|file| !known.contains(&(file.line, file.column))));
    };
    add(&mut all.scripts, scheduled.scripts);
    add(&mut all.inputs, scheduled.inputs);
    add(&mut all.outputs, scheduled.outputs);
    add(&mut all.script_folders, scheduled.script_folders);
    all.used_connections.extend(scheduled.used_connections);
    all.used_connections.sort();
    all.used_connections.dedup();
    all.connections_from_rows |= scheduled.connections_from_rows;
    Ok(all)
}

/// Checks all that can be checked before a run gives the required parameters their values.
pub fn survey(
    document: Document<'_>,
    surroundings: &Surroundings<'_>,
    attached: &[Attached],
) -> Result<Survey, Vec<Diagnostic>> {
    let survey = |scheduled| {
        walk(document, Some(surroundings), Occasion::saving(scheduled, attached), |reader, _, job| {
            reader.survey(job, surroundings)
        })
    };
    let (mut all, scheduled) = (survey(false)?, survey(true)?);
    all.plan.steps.extend(scheduled.plan.steps);
    all.connections.extend(scheduled.connections);
    all.env.extend(scheduled.env);
    Ok(all)
}

/// A plan of `script` alone, to check it with. Faults in the rest of the flow are passed over.
pub fn compile_script(
    document: Document<'_>,
    surroundings: &Surroundings<'_>,
    script: &Attached,
) -> Result<Compiled, Vec<Diagnostic>> {
    let occasion = Occasion::saving(script.runs_on == RunsOn::Scheduled, std::slice::from_ref(script));
    walk(document, Some(surroundings), occasion, |reader, _, Job { mut plan, drafts, .. }| {
        let own = drafts.into_iter().filter(|draft| draft.is_attached);
        plan.steps = own.filter_map(|draft| reader.finish_step(draft, surroundings)).collect();
        if plan.purpose == Purpose::Validate {
            plan.steps = plan.steps.into_iter().map(purpose::inspection).collect();
        }
        // Unless they have kept the script from being read.
        if !plan.steps.is_empty() || reader.faults.any_in(&script.name) {
            reader.faults.keep_only(&script.name);
        }
        reader.compiled(plan)
    })
}

impl Reader<'_> {
    fn survey(&mut self, job: Job<'_>, surroundings: &Surroundings<'_>) -> Survey {
        let Job { mut plan, drafts, connections: urls, has_fixed_name } = job;
        if let Some(field) = urls {
            self.refuse_connections(field);
        }
        let mut connections = BTreeSet::new();
        for draft in drafts {
            let is_own = !draft.is_attached;
            if is_own {
                self.refuse_script_name(&draft.name);
                connections.extend(draft.connection.iter().filter(|_| draft.is_enabled()).map(|it| it.text.clone()));
            }
            plan.steps.extend(self.finish_step(draft, surroundings).filter(|_| is_own));
        }
        connections.extend(plan.steps.iter().filter_map(|step| step.action.storage()).map(str::to_owned));
        let secrets = plan.steps.iter().flat_map(|step| step.action.secrets());
        let mut env = std::mem::take(&mut self.env_of_params);
        env.extend(secrets.filter_map(|name| name.strip_prefix("env.")).map(str::to_owned));
        Survey { plan, has_fixed_name, parameters: std::mem::take(&mut self.declared), connections, env }
    }

    fn refuse_script_name(&mut self, name: &Located) {
        if name.text.to_lowercase().strip_prefix(SCRIPT_PREFIX).is_some_and(|id| id.parse::<u64>().is_ok()) {
            let fault = Fault::new(name.at, format!("in a flow, {} is kept for an attached script", shown(&name.text)));
            self.faults.add(fault.hint("give the step another name"));
        }
    }

    pub(super) fn attached_steps<'n>(&mut self, phase: Phase, defaults: &Policy) -> Vec<Draft<'n>> {
        let (at, occasion) = (Mark::default(), self.occasion);
        let step = |script: &Attached| {
            let mut draft = Draft::new(at, phase, Located { text: script.name.clone(), at }, defaults.clone());
            let options = self.sql_options(&Fields { at, known: Vec::new(), sound: true }, phase);
            let text = Text::Attached { name: script.name.clone(), sql: script.sql.clone() };
            draft.work = Work::Script(Source { text, tokens: true }, Runner::Database(options));
            draft.connection = Some(Located { text: script.connection.clone(), at });
            draft.is_attached = true;
            if !script.runs_on.includes(occasion.scheduled) {
                draft.leave_out();
            }
            draft
        };
        occasion.attached.iter().filter(|script| script.phase == phase).map(step).collect()
    }

    /// Attached scripts in which a parameter becomes SQL text, so that whoever sets it writes a part of them.
    pub(super) fn open_scripts(&self) -> BTreeSet<String> {
        let raw = self.params.iter().filter(|(_, it)| matches!(it.value, Value::Sql(_) | Value::Name(_)));
        let raw: super::Broken = raw.map(|(name, _)| name.clone()).collect();
        let open = self.occasion.attached.iter().filter(|script| raw.is_used_in(&script.sql));
        open.map(|script| script.name.clone()).collect()
    }

    /// The faults that `read` finds are in `script`, if there is one, and not in the job file.
    pub(super) fn within<T>(&mut self, script: Option<String>, read: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.faults.count();
        let result = read(self);
        if let Some(script) = script {
            self.faults.place_in(&script, before);
        }
        result
    }
}
