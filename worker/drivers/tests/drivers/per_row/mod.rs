//! Steps that take a dataset: the means to run one, and their tests.

mod connections;
mod files;
mod model;
mod output;
mod resuming;
pub mod temporary;
mod together;
mod transactions;
mod values;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use phaseline_drivers::{Commit, ConnectionUrls, RowStep, ScriptSource};
use phaseline_spec::plan::{self, Access, OnRowError, PerRow, RowConnection, RowWork};
use phaseline_spec::sql::{Dialect, Origin, Scope, Script};
use phaseline_values::row_errors::{Policy, RowErrors};
use phaseline_values::{BatchSink, BatchSource, Result};

use crate::harness::{BINDINGS, Db, Try};
use crate::rows::{Collected, csv};
use crate::spelling::spelled;

/// A per-row step, with all that it is given.
pub struct Step {
    pub plan: PerRow,
    pub attempt: Try,
    pub temporary: Vec<(String, Arc<dyn BatchSource>)>,
    /// Script files or connection URLs, by name.
    pub named: BTreeMap<String, String>,
    pub asked: Mutex<Vec<String>>,
}

#[derive(Default)]
pub struct Ran {
    pub output: Collected,
    pub errors: Collected,
    pub changed: u64,
    pub notes: Vec<String>,
    pub commit: Option<Commit>,
}

fn origin(file: &str) -> Origin {
    Origin { file: file.into(), line: 1, line_for_line: true }
}

/// Oracle gives the names that SQL leaves unquoted in capitals.
fn in_lower_case(schema: &Schema) -> SchemaRef {
    let folded = |name: &String| if *name == name.to_uppercase() { name.to_lowercase() } else { name.clone() };
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_name(folded(field.name())));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub fn with_scope<T>(read: impl FnOnce(Scope<'_>) -> T) -> T {
    let now = "2027-01-02T00:00Z[UTC]".parse().unwrap();
    read(Scope { params: &BTreeMap::new(), env: &BTreeMap::new(), now: &now })
}

pub fn parsed(sql: &str, dialect: Dialect) -> Script {
    with_scope(|scope| Script::parse_per_row(&spelled(sql, dialect), dialect, origin("test.sql"), Some(scope)).unwrap())
}

/// One column of the numbers from 1, in batches of `batch_rows`.
pub fn numbers(name: &str, count: usize, batch_rows: usize) -> Collected {
    let lines: Vec<_> = (1..=count).map(|number| number.to_string()).collect();
    let mut rows = csv(name, &lines.iter().map(String::as_str).collect::<Vec<_>>());
    let all = rows.batches.remove(0);
    rows.batches = (0..count).step_by(batch_rows).map(|at| all.slice(at, batch_rows.min(count - at))).collect();
    rows
}

impl Step {
    pub fn new(db: &Db, access: Access, sql: &str) -> Self {
        let plan = PerRow {
            connection: RowConnection::Named("main".into()),
            work: RowWork::Script([(db.dialect, parsed(sql, db.dialect))].into()),
            access,
            row_transactions: true,
            makes_dataset: true,
            replace_dataset: true,
            ignore_empty_result: false,
            statement_results: false,
            raw_sql: Vec::new(),
            row_errors: plan::RowErrors { on_error: OnRowError::Fail, most: None },
        };
        Self { plan, attempt: Try::new(), temporary: Vec::new(), named: BTreeMap::new(), asked: Mutex::default() }
    }

    pub fn with(mut self, change: impl FnOnce(&mut PerRow)) -> Self {
        change(&mut self.plan);
        self
    }

    pub fn on_error(self, on_error: OnRowError) -> Self {
        self.with(|plan| plan.row_errors.on_error = on_error)
    }

    pub fn naming(mut self, named: &[(&str, &str)]) -> Self {
        self.named.extend(named.iter().map(|&(name, text)| (name.to_owned(), text.to_owned())));
        self
    }

    /// A whole attempt.
    pub async fn run(&self, db: &Db, input: &dyn BatchSource) -> Result<Ran> {
        let mut ran = Ran::default();
        let policy = match self.plan.row_errors.on_error {
            OnRowError::Fail => Policy::Fail,
            OnRowError::Discard => Policy::Discard,
            OnRowError::Route => Policy::Route(&mut ran.errors),
            OnRowError::Keep => Policy::Keep,
        };
        let step = RowStep {
            plan: &self.plan,
            bindings: &BINDINGS,
            input,
            output: self.plan.makes_dataset.then_some(&mut ran.output as &mut dyn BatchSink),
            errors: &mut RowErrors::new(policy, self.plan.row_errors.most),
            scripts: self,
            temporary: &self.temporary,
            notes: &mut ran.notes,
        };
        if let RowConnection::FromColumn(_) = self.plan.connection {
            ran.changed = db.databases.for_each_connection(step, self, self.attempt.for_driver()).await?.0;
        } else {
            let mut work = db.open(self.plan.access, &self.attempt).await?;
            ran.changed = work.for_each_row(step).await?;
            ran.commit = Some(work.commit("report").await?);
        }
        if db.dialect == Dialect::Oracle {
            ran.output.schema = ran.output.schema.as_deref().map(in_lower_case);
        }
        Ok(ran)
    }

    /// The output's header and rows.
    pub async fn shown(&self, db: &Db, input: &dyn BatchSource) -> String {
        self.run(db, input).await.unwrap().output.shown()
    }

    pub async fn failure(&self, db: &Db, input: &dyn BatchSource) -> phaseline_values::Failure {
        self.run(db, input).await.err().expect("the step fails")
    }

    fn look_up(&self, name: &str) -> Result<&String, String> {
        self.asked.lock().unwrap().push(name.into());
        self.named.get(name).ok_or_else(|| format!("there is no `{name}`"))
    }
}

#[async_trait]
impl ScriptSource for Step {
    async fn script(&self, name: &str, dialect: Dialect) -> Result<Result<Script, String>> {
        Ok(self.look_up(name).map(|text| Script::parse(&spelled(text, dialect), dialect, origin(name), None).unwrap()))
    }
}

#[async_trait]
impl ConnectionUrls for Step {
    async fn url(&self, name: &str) -> Result<Result<String, String>> {
        Ok(self.look_up(name).cloned())
    }
}
