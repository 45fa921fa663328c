//! Steps as they are written: names, policies and references that are not yet resolved.

use std::time::Duration;

use super::action::Work;
use super::fields::{Field, Fields};
use super::flow::RunsOn;
use super::{Located, Reader, kind};
use crate::Surroundings;
use crate::diagnostic::Fault;
use crate::plan::{Action, Convert, DatasetRef, Execution, Phase, Policy, RetryOn, Rows, Step, When};
use crate::yaml::{Mark, Node, Value};

const MOST_STEPS: usize = 10_000;
const MOST_RETRIES: u32 = 1000;
const LONGEST_NAME: usize = 128;
pub const DEFAULTS_KEYS: &[&str] = &["timeout", "retries", "retry_interval", "retry_on"];
pub const RETRY_ON: &[(&str, RetryOn)] =
    &[("transient", RetryOn::Transient), ("timeout", RetryOn::Timeout), ("any", RetryOn::Any)];
pub const WHEN: &[(&str, When)] = &[("always", When::Always), ("success", When::Success), ("failure", When::Failure)];
pub const EXECUTIONS: &[(&str, Execution)] = &[
    ("validate_and_execute", Execution::ValidateAndExecute),
    ("execute_only", Execution::ExecuteOnly),
    ("disabled", Execution::Disabled),
];

pub struct Draft<'n> {
    pub at: Mark,
    pub phase: Phase,
    pub name: Located,
    /// False if the name that was written could not be read.
    pub has_true_name: bool,
    /// False after a fault that may have hidden its `input` or `needs`.
    pub sound: bool,
    pub policy: Policy,
    pub needs: Vec<Located>,
    pub named_input: Option<Located>,
    pub connection: Option<Located>,
    /// The local file that it ingests or publishes, or its `scripts_in`.
    pub file: Option<Located>,
    pub work: Work<'n>,
    pub conversion: Option<Convert>,
    pub role: Role,
    pub links: Links,
    /// For the job's report, if the step runs.
    pub warning: Option<String>,
    /// It is one of a flow's scripts, and not in the file.
    pub is_attached: bool,
    /// It is disabled by its `runs_on`, or by that of a step that it reads.
    pub is_left_out: bool,
}

/// What a step does with datasets, as far as its keys show.
#[derive(Default)]
pub struct Role {
    /// It cannot do without its input.
    pub takes_rows: bool,
    /// Its dataset is its input, untouched.
    pub passes_on: bool,
    pub is_check: bool,
    /// Where it says `on_row_error: route`.
    pub routes: Option<Mark>,
}

/// The fields of [`Step`] that refer to other steps.
#[derive(Default)]
pub struct Links {
    pub after: Vec<usize>,
    pub input: Option<DatasetRef>,
    pub reads: Vec<DatasetRef>,
}

impl Draft<'_> {
    pub fn new(at: Mark, phase: Phase, name: Located, policy: Policy) -> Self {
        Self {
            at,
            phase,
            name,
            has_true_name: true,
            sound: true,
            policy,
            needs: Vec::new(),
            named_input: None,
            connection: None,
            file: None,
            work: Work::Unknown,
            conversion: None,
            role: Role::default(),
            links: Links::default(),
            warning: None,
            is_attached: false,
            is_left_out: false,
        }
    }

    /// Its name, if it is an attached script.
    pub fn script(&self) -> Option<String> {
        self.is_attached.then(|| self.name.text.clone())
    }

    pub fn leave_out(&mut self) {
        self.is_left_out = self.is_enabled();
        self.policy.execution = Execution::Disabled;
    }

    pub fn is_enabled(&self) -> bool {
        self.policy.execution != Execution::Disabled
    }

    pub fn disable(&mut self) {
        self.policy.execution = Execution::Disabled;
        (self.links.input, self.warning) = (None, None);
        self.links.reads.clear();
        self.conversion = None;
    }

    pub fn has_dataset(&self) -> bool {
        matches!(self.phase, Phase::Ingest | Phase::Transform)
    }

    /// No fault has hidden what it does.
    pub fn is_understood(&self) -> bool {
        self.sound && !matches!(self.work, Work::Unknown)
    }

    /// Its SQL could not be read, so it may use more datasets than its links show.
    pub fn hides_reads(&self) -> bool {
        self.is_enabled() && matches!(self.work, Work::Script(..))
    }
}

impl Reader<'_> {
    pub(super) fn steps<'n>(&mut self, job: &Fields<'n>) -> Result<Vec<Draft<'n>>, Fault> {
        let defaults = self.defaults(job);
        let keys = kind::step_keys();
        let mut drafts = Vec::new();
        for phase in Phase::ALL {
            let field = job.get(phase.name()).filter(|field| !field.node.is_null());
            if let Some(field) = field.filter(|field| matches!(field.node.value, Value::Map(_))) {
                self.faults.add(field.wants_shape("a list of steps").hint("start each step with `- `"));
            }
            for (number, node) in (1..).zip(field.into_iter().flat_map(|field| field.node.items())) {
                if drafts.len() >= MOST_STEPS {
                    return Err(Fault::new(node.at, format!("a job has at most {MOST_STEPS} steps")));
                }
                let fields = self.step_fields(node, &keys);
                drafts.push(self.step(fields, phase, number, &defaults));
            }
            drafts.extend(self.attached_steps(phase, &defaults));
        }
        Ok(drafts)
    }

    fn step_fields<'n>(&mut self, node: &'n Node, keys: &[&'static str]) -> Fields<'n> {
        self.fields(node, keys).unwrap_or_else(|| {
            let fault = Fault::new(node.at, format!("a step is a map, not {}", node.shape()));
            self.faults.add(fault.hint("write it like `- {connection: dw, sql: \"SELECT 1\"}`"));
            Fields { at: node.at, known: Vec::new(), sound: false }
        })
    }

    fn step<'n>(&mut self, mut fields: Fields<'n>, phase: Phase, number: usize, defaults: &Policy) -> Draft<'n> {
        let kind = self.kind(&mut fields, phase);
        let name = fields.get("name").map(|field| self.step_name(field));
        let needs = fields.get("needs").map_or(Some(Vec::new()), |field| self.each(field, Self::step_name));
        let named_input = fields.get("input").map(|field| self.step_name(field));
        let has_true_name = !matches!(name, Some(None));
        let name =
            name.flatten().unwrap_or_else(|| Located { text: format!("{}_{number}", phase.name()), at: fields.at });
        let mut draft = Draft {
            has_true_name,
            sound: fields.sound && needs.is_some() && !matches!(named_input, Some(None)),
            needs: needs.unwrap_or_default(),
            named_input: named_input.flatten(),
            ..Draft::new(fields.at, phase, name, self.policy(&fields, defaults))
        };
        match fields.get("runs_on").map_or(Some(RunsOn::All), |field| self.choice(field, &RunsOn::NAMED)) {
            Some(runs_on) if runs_on.includes(self.occasion.scheduled) => {}
            Some(_) => draft.leave_out(),
            None => draft.policy.execution = Execution::Disabled,
        }

        draft.work = kind.and_then(|kind| self.work(kind, &fields, &mut draft)).unwrap_or(Work::Unknown);
        draft
    }

    fn step_name(&mut self, field: Field<'_>) -> Option<Located> {
        self.name(field, LONGEST_NAME)
    }

    fn defaults(&mut self, job: &Fields<'_>) -> Policy {
        let built_in = Policy {
            timeout: None,
            retries: 3,
            retry_interval: Duration::from_secs(1),
            retry_on: vec![RetryOn::Transient],
            idempotent: false,
            continue_on_error: false,
            execution: Execution::ValidateAndExecute,
            when: When::Always,
        };
        let Some(field) = job.get("defaults").filter(|field| !field.node.is_null()) else { return built_in };
        let Some(fields) = self.fields(field.node, DEFAULTS_KEYS) else {
            self.faults.add(field.wants_shape("a map such as {timeout: 10m, retries: 1}"));
            return built_in;
        };
        self.policy(&fields, &built_in)
    }

    fn policy(&mut self, fields: &Fields<'_>, defaults: &Policy) -> Policy {
        let mut policy = defaults.clone();
        for &field in &fields.known {
            match field.name {
                "timeout" => policy.timeout = self.timeout(field),
                "retries" => policy.retries = self.integer(field, 0..=MOST_RETRIES).unwrap_or_default(),
                "retry_interval" => policy.retry_interval = self.duration(field).unwrap_or_default(),
                "retry_on" => {
                    policy.retry_on =
                        self.each(field, |reader, item| reader.choice(item, RETRY_ON)).unwrap_or_default();
                    policy.retry_on.sort_by_key(|&class| class as u8);
                    policy.retry_on.dedup();
                }
                "idempotent" => policy.idempotent = self.boolean(field).unwrap_or_default(),
                "continue_on_error" => policy.continue_on_error = self.boolean(field).unwrap_or_default(),
                // The step may have been meant to be off, so after a fault nothing more is asked of it.
                "execution" => policy.execution = self.choice(field, EXECUTIONS).unwrap_or(Execution::Disabled),
                "when" => policy.when = self.choice(field, WHEN).unwrap_or(When::Always),
                _ => {}
            }
        }
        policy
    }

    /// Only a step that will run needs its connection.
    pub(super) fn finish_step(&mut self, draft: Draft<'_>, surroundings: &Surroundings<'_>) -> Option<Step> {
        let action = if draft.is_enabled() {
            if let Some(name) = &draft.connection {
                let for_files = matches!(&draft.work, Work::Ready(Action::ReadFile(_) | Action::WriteFile(_)));
                let for_files = (!matches!(draft.work, Work::Unknown)).then_some(for_files);
                self.within(draft.script(), |reader| reader.check_connection(name, surroundings, for_files))?;
            }
            let Work::Ready(action) = draft.work else { return None };
            action
        } else {
            Action::Rows(Rows { columns: Vec::new() })
        };
        let Links { after, input, reads } = draft.links;
        let Draft { name, phase, policy, conversion, .. } = draft;
        Some(Step { name: name.text, phase, after, input, reads, policy, action, conversion })
    }
}
