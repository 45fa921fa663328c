//! Values that are filled in only when a step runs.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::clock::Suffix;
use super::literal::{self, Site};
use super::rules::Rules;
use super::types::Type;
use super::{Bindings, StepValue, Value, is_false};

/// A stretch of a statement's text that holds a stand-in of the right shape.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Hole {
    pub span: (usize, usize),
    pub source: Source,
    pub site: Site,
    /// The text around it is run as code in its turn.
    #[serde(default, skip_serializing_if = "is_false")]
    pub executed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Source {
    ExecutionId,
    JobName,
    JobStatus,
    Secret(String, Type),
    Step(StepValue, Option<Box<Suffix>>),
    /// `~column~`
    Column(String),
    /// Known, but with a backslash that can be spelled only once the string around it is whole.
    Text(String),
}

impl Hole {
    pub fn range(&self) -> Range<usize> {
        self.span.0..self.span.1
    }

    /// A text that is lexed as any real value would be.
    pub fn stand_in(site: Site, value: &Value, rules: &Rules) -> Result<String, &'static str> {
        let stand_in = match (site, value) {
            (Site::NameStart, _) | (Site::Bare | Site::Tight | Site::Typed, Value::Name(_)) => Value::Name("_".into()),
            _ => Value::Text("2".into()),
        };
        literal::write(&stand_in, site, false, rules)
    }

    pub fn fill(&self, bindings: &Bindings<'_>, rules: &Rules) -> Result<String, String> {
        let (label, value) = match &self.source {
            Source::ExecutionId => ("@executionid".into(), Value::Text(bindings.execution_id.into())),
            Source::JobName => ("@jobname".into(), Value::Text(bindings.job_name.into())),
            Source::JobStatus => ("@jobstatus".into(), Value::Text(bindings.job_status.into())),
            Source::Text(text) => ("a value".into(), Value::Text(text.clone())),
            Source::Secret(name, of_type) => {
                let text = bindings.secrets.get(name).ok_or_else(|| format!("the secret {name} has no value"))?;
                let value = of_type.value_of(text).ok_or_else(|| format!("the secret {name} does not fit its type"))?;
                (format!("${{{name}}}"), value)
            }
            Source::Step(wanted, suffix) => {
                let label = format!("${{{}.{}}}", wanted.dataset, wanted.column);
                let value = match bindings.step_values.get(wanted).ok_or_else(|| format!("{label} has no value"))? {
                    // Data never shapes a statement.
                    value @ (Value::Name(_) | Value::List(_) | Value::Sql(_)) => Value::Text(value.text().into()),
                    value => value.clone(),
                };
                let shifted = suffix.as_ref().map(|suffix| suffix.apply(&value)).transpose();
                (label.clone(), shifted.map_err(|why| format!("{label} {why}"))?.unwrap_or(value))
            }
            Source::Column(column) => return Err(format!("~{column}~ has no value without a row")),
        };
        literal::write(&value, self.site, self.executed, rules).map_err(|why| format!("{label} {why}"))
    }
}
