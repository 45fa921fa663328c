//! The statements that a row runs: the step's script, that script with the row's text in it, or the file that it names.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use phaseline_spec::plan::{PerRow, RowWork};
use phaseline_spec::sql::{Bindings, Dialect, Script};
use phaseline_values::{Effect, Failure, FailureKind, Result};

use super::ScriptSource;
use super::input::Rows;
use crate::driver::Facts;
use crate::pipeline::Template;

const MOST_KEPT: usize = 1024;
/// A window ends once the texts that are particular to its rows are this large.
const WINDOW_BYTES: usize = 4 << 20;

/// Consecutive rows, each with its program or the reason why it failed. Only the last can have failed.
pub type Window = Vec<Result<Arc<Program>>>;

pub struct Program {
    pub statements: Vec<Statement>,
    /// The first statement that cannot share a transaction, and its leading words.
    pub breaker: Option<(usize, String)>,
    /// Each statement only reads or changes rows, so a transaction around it makes no difference.
    pub is_plain: bool,
    source: Source,
}

pub struct Statement {
    pub template: Arc<Template>,
    pub writes: bool,
    /// Its count is one of rows changed even if it returns them.
    pub returns_changes: bool,
    /// It is a query that may call a function.
    calls: bool,
}

enum Source {
    Step,
    /// Positions in its text mean nothing in the step's script.
    Row,
    File(Script),
}

impl Program {
    /// It is one statement, and the same for all rows.
    pub fn is_alone(&self) -> bool {
        self.is_plain && self.statements.len() == 1 && matches!(self.source, Source::Step)
    }
}

impl Statement {
    pub fn may_write(&self, facts: &Facts) -> bool {
        self.writes || self.calls && facts.functions_write
    }
}

pub struct Programs<'a> {
    plan: &'a PerRow,
    bindings: &'a Bindings<'a>,
    files: &'a dyn ScriptSource,
    wants_results: bool,
    /// For the batch at hand, by the texts of the `~column~`s.
    kept: HashMap<(Dialect, BTreeMap<String, String>), Arc<Program>>,
    kept_bytes: usize,
}

impl<'a> Programs<'a> {
    pub fn new(
        plan: &'a PerRow,
        bindings: &'a Bindings<'a>,
        files: &'a dyn ScriptSource,
        wants_results: bool,
        rows: &mut Rows,
    ) -> Result<Self> {
        match &plan.work {
            RowWork::Files(files) => drop(rows.column(&files.column)?),
            RowWork::Script(scripts) => {
                for script in scripts.values() {
                    script.dynamic_columns().iter().try_for_each(|name| rows.column(name).map(drop))?;
                    for index in 0..script.statements.len() {
                        let found = script.bound_columns(index).iter().try_for_each(|name| rows.column(name).map(drop));
                        found.map_err(|failure| failure.at(index, None))?;
                    }
                }
            }
        }
        let wants_results = wants_results && matches!(plan.work, RowWork::Script(_));
        Ok(Self { plan, bindings, files, wants_results, kept: HashMap::new(), kept_bytes: 0 })
    }

    pub fn forget(&mut self) {
        self.kept.clear();
        self.kept_bytes = 0;
    }

    /// The first few of `range`, up to one that fails. `admit` may fail a program, or say that it ends the window.
    pub async fn window(
        &mut self,
        rows: &mut Rows,
        range: Range<usize>,
        dialect: Dialect,
        admit: impl Fn(&Program) -> Result<bool>,
    ) -> Result<Window> {
        if self.kept.len() >= MOST_KEPT || self.kept_bytes >= WINDOW_BYTES {
            self.forget();
        }
        let mut window = Window::new();
        for row in range {
            let program = match window.last() {
                Some(Ok(last)) if matches!(last.source, Source::Step) => Ok(last.clone()),
                _ => self.for_row(rows, row, dialect).await?,
            };
            let admitted = match program {
                Ok(program) => match admit(&program) {
                    Ok(goes_on) => Ok((goes_on && !matches!(program.source, Source::File(_)), program)),
                    Err(failure) => Err(self.blame(Some(&program), rows.number(row), failure)),
                },
                Err(failure) => Err(self.blame(None, rows.number(row), failure)),
            };
            let goes_on = matches!(admitted, Ok((true, _))) && self.kept_bytes < WINDOW_BYTES;
            window.push(admitted.map(|(_, program)| program));
            if !goes_on {
                break;
            }
        }
        Ok(window)
    }

    /// The inner failure is the row's.
    async fn for_row(&mut self, rows: &mut Rows, row: usize, dialect: Dialect) -> Result<Result<Arc<Program>>> {
        let scripts = match &self.plan.work {
            RowWork::Script(scripts) => scripts,
            RowWork::Files(files) => {
                let script = match rows.text(&files.column, row)? {
                    Ok(name) => self.files.script(&name, dialect).await?,
                    Err(why) => Err(why),
                };
                return Ok(script.map_err(Failure::data).and_then(|script| {
                    let program = self.read(&script, rows, false)?;
                    Ok(Arc::new(Program { source: Source::File(script), ..program }))
                }));
            }
        };
        let Some(script) = scripts.get(&dialect) else { return Ok(Err(unreadable(dialect))) };
        let mut key = (dialect, BTreeMap::new());
        for name in script.dynamic_columns() {
            match rows.text(name, row)? {
                Ok(text) => key.1.insert(name.clone(), text),
                Err(why) => return Ok(Err(Failure::data(why))),
            };
        }
        if let Some(program) = self.kept.get(&key) {
            return Ok(Ok(program.clone()));
        }
        let program = if key.1.is_empty() {
            Ok(self.read(script, rows, true)?)
        } else {
            let script = script.for_row(&key.1, &self.plan.raw_sql, self.bindings).map_err(Failure::data);
            let program = script.and_then(|script| self.read(&script, rows, true));
            program.map(|program| Program { source: Source::Row, ..program })
        };
        Ok(program.map(Arc::new).inspect(|program| {
            if !key.1.is_empty() {
                self.kept_bytes += program.statements.iter().map(|it| it.template.text.len()).sum::<usize>();
            }
            self.kept.insert(key, program.clone());
        }))
    }

    fn read(&self, script: &Script, rows: &mut Rows, repeats: bool) -> Result<Program> {
        let (mut statements, mut is_plain, mut wants_results) = (Vec::new(), true, self.wants_results);
        // From the end, since the results before the last query would only be replaced.
        for (index, statement) in script.statements.iter().enumerate().rev() {
            let text = script.render(index, self.bindings).map_err(|why| Failure::sql(why).at(index, None))?;
            let parameters = script.bound_columns(index).iter().map(|name| rows.column(name)).collect::<Result<_>>()?;
            let (text, kind, copy_data) = (text.into_owned(), statement.kind, statement.copy_data.clone());
            let mut template = Template { text, kind, copy_data, parameters, wants_result: false, repeats };
            let sql = template.sql();
            let (writes, returns_changes, calls) = (sql.writes(), sql.returns_changes(), sql.may_call());
            let wants_result = wants_results && sql.may_return_rows(script.dialect);
            wants_results &= !sql.surely_returns_rows(script.dialect);
            is_plain &= sql.is_query() || sql.is_plain_change();
            template.wants_result = wants_result;
            statements.push(Statement { template: Arc::new(template), writes, returns_changes, calls });
        }
        statements.reverse();
        let breaker = script.transaction_breaker().map(|(breaker, words)| {
            (script.statements.iter().position(|it| std::ptr::eq(it, breaker)).unwrap_or(0), words)
        });
        Ok(Program { statements, breaker, is_plain, source: Source::Step })
    }

    /// The statement that gives the script's result, if that is known without a row, and it is safe to prepare.
    pub fn last_query(&self, rows: &mut Rows, dialect: Dialect) -> Option<Arc<Template>> {
        let RowWork::Script(scripts) = &self.plan.work else { return None };
        let script = scripts.get(&dialect).filter(|script| script.dynamic_columns().is_empty())?;
        let templates = self.read(script, rows, false).ok()?.statements.into_iter().map(|it| it.template);
        templates.rev().find(|it| it.wants_result && (it.sql().is_query() || it.sql().returns_changes()))
    }

    /// Makes `failure` name its row, and its place in `program`. It may end up in a dataset, so secrets are masked.
    pub fn blame(&self, program: Option<&Program>, row: u64, mut failure: Failure) -> Failure {
        let mut at = format!("row {row}");
        match (program, &mut failure.place) {
            (Some(Program { source: Source::File(script), .. }), Some(place)) => {
                let line = script.place(place.statement, place.offset, self.bindings).file_line;
                at += &format!(", {}:{line}", script.origin.file);
                failure.place = None;
            }
            (Some(program), Some(place)) => {
                at.extend((program.statements.len() > 1).then(|| format!(", statement {}", place.statement + 1)));
                place.offset = place.offset.filter(|_| matches!(program.source, Source::Step));
            }
            _ => {}
        }
        // A value that does not fit has named its row already.
        if failure.kind != FailureKind::Data || !failure.message.starts_with(&format!("row {row}, ")) {
            failure.message = format!("{at}: {failure}");
        }
        let mut secrets: Vec<_> = self.bindings.secrets.values().filter(|secret| !secret.is_empty()).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let message = secrets.iter().fold(failure.message, |message, secret| message.replace(*secret, "***"));
        Failure { message, effect: Effect::None, ..failure }
    }
}

pub fn unreadable(dialect: Dialect) -> Failure {
    Failure::sql(format!("the script cannot be read in this database's dialect ({dialect:?})"))
}

/// For rows that must be inside a transaction of Phaseline's.
pub fn refuse_breaker(program: &Program) -> Result<bool> {
    let Some((index, words)) = &program.breaker else { return Ok(true) };
    let why = format!("{words} cannot run inside the step's transaction; use `transaction: none`");
    Err(Failure::sql(why).at(*index, None))
}
