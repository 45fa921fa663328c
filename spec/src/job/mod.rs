//! The one walk over a job file, which both `outline` and `compile` take.

mod action;
mod connections;
mod datasets;
pub mod editors;
mod fields;
mod file_options;
mod files;
pub mod flow;
mod kind;
mod order;
mod params;
mod per_row;
mod publish;
mod purpose;
mod references;
pub mod rename;
mod resolve;
mod rows;
mod schema;
mod script;
mod settings;
mod sql_step;
mod step;
mod table_name;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use crate::diagnostic::{Fault, Faults, shown};
use crate::plan::{Action, PLAN_VERSION, Phase, Plan, Purpose, RowConnection};
use crate::sql::{Parameter, Scope};
use crate::yaml::{self, Mark, Node, Tree};
use crate::{Compiled, Diagnostic, Document, FileUse, Outline, Surroundings};
use action::{Runner, Work};
use fields::{Field, Fields};
use flow::{Attached, Declared};
use params::Broken;
pub use params::env_reference;
pub use script::decode;
use script::{Source, Text};
use step::Draft;

pub const FIRST_STEP: &str = "list steps under pre, ingest, transform, publish, post or finally";

#[rustfmt::skip]
const JOB_KEYS: &[&str] = &[
    "name", "timezone", "params", "connections", "defaults", "parallel", "priority", "pool", "max_concurrent", "timeout",
    "pre", "ingest", "transform", "publish", "post", "finally",
];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const LONGEST_NAME: usize = 200;
const LONGEST_POOL: usize = 64;

/// Reads and checks everything that needs neither scripts nor connections, and lists those.
pub fn outline(document: Document<'_>) -> Result<Outline, Vec<Diagnostic>> {
    outline_for(document, Occasion::default())
}

fn outline_for(document: Document<'_>, occasion: Occasion<'_>) -> Result<Outline, Vec<Diagnostic>> {
    walk(document, None, occasion, |reader, tree, job| {
        let mut outline = Outline {
            blanked: reader.blank_connections(tree),
            used_connections: Vec::new(),
            connections: job.connections.map(|field| reader.connection_urls(field)).unwrap_or_default(),
            scripts: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            script_folders: Vec::new(),
            connections_from_rows: false,
        };
        let mut connections = BTreeSet::new();
        for draft in job.drafts.into_iter().filter(Draft::is_enabled) {
            connections.extend(draft.connection.map(|connection| connection.text));
            if let Work::Script(_, Runner::PerRow(options)) | Work::Files(_, options) = &draft.work {
                outline.connections_from_rows |= matches!(options.connection, RowConnection::FromColumn(_));
            }
            let (pattern, allow_empty) = match &draft.work {
                Work::Ready(Action::ReadFile(read)) => (read.pattern.clone(), read.allow_empty),
                _ => (None, false),
            };
            let (files, path) = match (draft.work, draft.file) {
                (Work::Script(Source { text: Text::File(path), .. }, _), _) => (&mut outline.scripts, path),
                (Work::Files(..), Some(path)) => (&mut outline.script_folders, path),
                (_, Some(path)) if draft.phase == Phase::Ingest => (&mut outline.inputs, path),
                (_, Some(path)) => (&mut outline.outputs, path),
                (_, None) => continue,
            };
            files.push(FileUse { path: path.text, pattern, allow_empty, line: path.at.line, column: path.at.column });
        }
        outline.used_connections.extend(connections);
        outline
    })
}

/// Refuses a document that still has `connections`.
pub fn compile(document: Document<'_>, surroundings: &Surroundings<'_>) -> Result<Compiled, Vec<Diagnostic>> {
    compile_for(document, surroundings, Occasion::default())
}

/// As [`compile`], for a flow's job, with its scripts. A scheduled job takes `schedule_zone` if its file names no zone.
pub fn compile_flow(
    document: Document<'_>,
    surroundings: &Surroundings<'_>,
    schedule_zone: Option<&TimeZone>,
    attached: &[Attached],
) -> Result<Compiled, Vec<Diagnostic>> {
    let scheduled = schedule_zone.is_some();
    compile_for(
        document,
        surroundings,
        Occasion { scheduled, schedule_zone, attached, is_flow: true, is_saving: false },
    )
}

fn compile_for(
    document: Document<'_>,
    surroundings: &Surroundings<'_>,
    occasion: Occasion<'_>,
) -> Result<Compiled, Vec<Diagnostic>> {
    walk(document, Some(surroundings), occasion, |reader, _, job| {
        let Job { mut plan, drafts, connections, .. } = job;
        if let Some(field) = connections {
            reader.refuse_connections(field);
        }
        let count = drafts.len();
        plan.warnings.extend(drafts.iter().filter_map(|draft| draft.warning.clone()));
        let steps = drafts.into_iter().filter_map(|draft| reader.finish_step(draft, surroundings));
        plan.steps = match plan.purpose {
            Purpose::Validate => steps.map(purpose::inspection).collect(),
            Purpose::Run | Purpose::Preview => steps.collect(),
        };
        assert!(plan.steps.len() == count || !reader.faults.is_empty(), "a step is only left out for a fault");
        reader.compiled(plan)
    })
}

/// Why a file is read. The default is a job that someone submits.
#[derive(Clone, Copy, Default)]
struct Occasion<'a> {
    scheduled: bool,
    schedule_zone: Option<&'a TimeZone>,
    attached: &'a [Attached],
    is_flow: bool,
    /// For a flow that is run later: values may be missing, and none may be a secret.
    is_saving: bool,
}

impl<'a> Occasion<'a> {
    fn saving(scheduled: bool, attached: &'a [Attached]) -> Self {
        Self { scheduled, schedule_zone: None, attached, is_flow: true, is_saving: true }
    }
}

/// Reads the job and hands it to `finish`, whose result counts only if neither found a fault.
fn walk<T>(
    document: Document<'_>,
    surroundings: Option<&Surroundings<'_>>,
    occasion: Occasion<'_>,
    finish: impl FnOnce(&mut Reader<'_>, &Tree, Job<'_>) -> T,
) -> Result<T, Vec<Diagnostic>> {
    let alone = |fault: Fault| vec![fault.in_file(document.file_name)];
    let text = yaml::prepare(document.text).map_err(alone)?;
    let mut faults = Faults::new(document.file_name);
    let tree = yaml::parse(&text, &mut faults).map_err(alone)?;
    let mut reader = Reader {
        document: Document { text: &text, ..document },
        surroundings,
        occasion,
        faults,
        params: BTreeMap::new(),
        broken: Broken::default(),
        awaited: Broken::default(),
        awaited_settings: 0,
        declared: Vec::new(),
        env_of_params: BTreeSet::new(),
        now: document.now.to_zoned_datetime(occasion.schedule_zone.cloned().unwrap_or(TimeZone::UTC)),
        cells: 0,
        script_bytes: 0,
    };
    let job = reader.job(&tree.root).map_err(alone)?;
    let result = finish(&mut reader, &tree, job);
    reader.faults.finish().map(|()| result)
}

/// The state of one walk. A method that returns `None` has recorded a fault, or follows from one.
struct Reader<'a> {
    document: Document<'a>,
    /// Absent for an outline.
    surroundings: Option<&'a Surroundings<'a>>,
    occasion: Occasion<'a>,
    faults: Faults<'a>,
    params: BTreeMap<String, Parameter>,
    broken: Broken,
    /// Required parameters that a later run will give. Until then SQL gets a stand-in, and settings are passed over.
    awaited: Broken,
    awaited_settings: usize,
    /// These two are only filled when saving.
    declared: Vec<Declared>,
    env_of_params: BTreeSet<String>,
    now: ZonedDateTime,
    /// How much of the job's limits on `rows` and scripts is used.
    cells: usize,
    script_bytes: usize,
}

struct Job<'n> {
    /// Still without its steps.
    plan: Plan,
    drafts: Vec<Draft<'n>>,
    connections: Option<Field<'n>>,
    has_fixed_name: bool,
}

/// A setting's text and its place.
#[derive(Clone)]
struct Located {
    text: String,
    at: Mark,
}

impl Reader<'_> {
    fn scope(&self) -> Scope<'_> {
        Scope { params: &self.params, env: self.document.env, now: &self.now }
    }

    fn job<'n>(&mut self, root: &'n Node) -> Result<Job<'n>, Fault> {
        let Some(fields) = self.fields(root, JOB_KEYS) else {
            return Err(Fault::new(root.at, format!("a job file is a map, not {}", root.shape())).hint(FIRST_STEP));
        };
        self.read_clock_and_params(&fields);
        let name = fields.get("name").and_then(|field| self.name(field, LONGEST_NAME));
        let plan = Plan {
            version: PLAN_VERSION,
            purpose: self.surroundings.map(|surroundings| surroundings.purpose).unwrap_or_default(),
            name: name.map_or_else(|| default_name(self.document.file_name), |name| name.text),
            timezone: self.now.time_zone().iana_name().unwrap_or("UTC").to_owned(),
            priority: fields.get("priority").and_then(|field| self.integer(field, i32::MIN..=i32::MAX)).unwrap_or(0),
            pool: fields.get("pool").and_then(|field| self.pool(field)).unwrap_or_else(|| "default".to_owned()),
            max_concurrent: fields.get("max_concurrent").and_then(|field| self.integer(field, 1..=u32::MAX)),
            timeout: fields.get("timeout").and_then(|field| self.timeout(field)).unwrap_or(DEFAULT_TIMEOUT),
            steps: Vec::new(),
            warnings: Vec::new(),
        };
        let awaited_before = self.awaited_settings;
        let parallel = self.parallel_phases(&fields);
        let is_order_known = self.awaited_settings == awaited_before;
        let mut drafts = self.steps(&fields)?;
        if drafts.is_empty() && fields.sound && !self.occasion.is_saving {
            let or_script = if self.occasion.is_flow { ", or attach SQL with `phaseline script add`" } else { "" };
            self.faults.add(Fault::new(root.at, "the job has no steps").hint([FIRST_STEP, or_script].concat()));
        }
        self.link(&mut drafts, &parallel, fields.sound && is_order_known);
        let has_fixed_name =
            !fields.get("name").and_then(|field| field.node.text()).is_some_and(|it| it.contains("${"));
        Ok(Job { plan, drafts, connections: fields.get("connections"), has_fixed_name })
    }

    /// The time zone may come from a parameter, and parameters are read in the time zone.
    fn read_clock_and_params(&mut self, fields: &Fields<'_>) {
        if let Some(field) = fields.get("timezone") {
            if field.node.text().is_some_and(|text| text.contains("${")) {
                self.quietly(|reader| reader.read_params(fields));
            }
            if let Some(zone) = self.time_zone(field) {
                self.now = self.document.now.to_zoned_datetime(zone);
            }
        }
        self.read_params(fields);
    }

    fn time_zone(&mut self, field: Field<'_>) -> Option<TimeZone> {
        let name = self.text(field)?;
        TimeZone::get(&name).ok().filter(|zone| zone.iana_name().is_some()).or_else(|| {
            let unknown = Fault::new(field.node.at, format!("there is no time zone {}", shown(&name)));
            self.faults.refuse(unknown.hint("use an IANA name, such as Europe/Berlin, America/New_York or UTC"))
        })
    }

    /// A pool's name becomes part of a queue's.
    fn pool(&mut self, field: Field<'_>) -> Option<String> {
        let pool = self.name(field, LONGEST_POOL)?.text;
        if !pool.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return self.faults.refuse(field.wants("letters, digits, - and _", &pool));
        }
        Some(pool)
    }

    fn parallel_phases(&mut self, fields: &Fields<'_>) -> Vec<Phase> {
        let mut parallel = vec![Phase::Ingest, Phase::Publish];
        if let Some(field) = fields.get("parallel") {
            let phases = Phase::ALL.map(|phase| (phase.name(), phase));
            // After a fault no order is assumed, which could show as a cycle.
            parallel.extend(self.each(field, |reader, item| reader.choice(item, &phases)).unwrap_or(Phase::ALL.into()));
        }
        parallel
    }

    fn compiled(&self, plan: Plan) -> Compiled {
        Compiled { secrets: self.secrets_of(&plan), open_scripts: self.open_scripts(), plan }
    }

    fn secrets_of(&self, plan: &Plan) -> BTreeMap<String, String> {
        let names: BTreeSet<&str> = plan.steps.iter().flat_map(|step| step.action.secrets()).collect();
        let value = |name: &str| match name.strip_prefix("env.") {
            Some(variable) => self.document.env.get(variable).cloned(),
            None => self.params.get(name).map(|parameter| parameter.value.text().into_owned()),
        };
        names.into_iter().filter_map(|name| Some((name.to_owned(), value(name)?))).collect()
    }
}

fn default_name(file_name: &str) -> String {
    let stem = std::path::Path::new(file_name).file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
    let name: String = stem.chars().filter(|c| !c.is_control()).take(LONGEST_NAME).collect();
    if name.trim().is_empty() { "job".to_owned() } else { name }
}
