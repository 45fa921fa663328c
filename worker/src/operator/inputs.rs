//! What a step takes from earlier ones: whole datasets, and single values.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use futures::TryStreamExt;
use jiff::tz::TimeZone;
use object_store::path::Path;
use phaseline_proto::v1;
use phaseline_spec::plan::{Action, Step};
use phaseline_spec::sql::{StepValue, Value};
use phaseline_values::convert::batch_to_schema;
use phaseline_values::notation::{InDoubt, standardised};
use phaseline_values::text::Texts;
use phaseline_values::{BatchSource, Failure, Result, View, column};

use super::Operator;
use crate::task::Claimed;

pub type Tables = Vec<(String, Arc<dyn BatchSource>)>;

impl Claimed<'_> {
    pub(super) async fn open_dataset(&self, path: &str) -> Result<Arc<dyn BatchSource>> {
        self.attempt
            .unless_stopped(phaseline_engine::open_dataset(self.worker.settings.data.clone(), Path::from(path)))
            .await
    }

    /// Step names are unique whatever their case.
    async fn dataset(&self, given: &v1::Operator, name: &str) -> Result<Arc<dyn BatchSource>> {
        let found = given.inputs.iter().find(|(input, _)| input.to_lowercase() == name.to_lowercase());
        self.open_dataset(found.ok_or_else(|| Failure::internal(format!("no dataset {name} was given")))?.1).await
    }

    /// What each `${step.column}` of a step stands for.
    pub(super) async fn step_values(&self, given: &v1::Operator, step: &Step) -> Result<BTreeMap<StepValue, Value>> {
        let mut values = BTreeMap::new();
        if matches!(step.action, Action::Inspect(_)) {
            return Ok(values);
        }
        let mut rows = BTreeMap::new();
        for wanted in step.action.scripts().into_iter().flat_map(|script| script.step_values()) {
            let StepValue { dataset, column } = wanted;
            let token =
                |failure: Failure| Failure { message: format!("${{{dataset}.{column}}}: {failure}"), ..failure };
            if !rows.contains_key(dataset) {
                let source = self.dataset(given, dataset).await?;
                rows.insert(dataset, self.attempt.unless_stopped(OnlyRow::of(&*source, dataset)).await.map_err(token)?);
            }
            values.insert(wanted.clone(), rows[dataset].value(wanted).map_err(token)?);
        }
        Ok(values)
    }
}

/// A dataset of one row.
struct OnlyRow {
    written: RecordBatch,
    typed: SchemaRef,
}

impl OnlyRow {
    async fn of(source: &dyn BatchSource, dataset: &str) -> Result<Self> {
        let rows = source.size().map_or(0, |(rows, _)| rows);
        if rows != 1 {
            return Err(Failure::data(format!(
                "{dataset} has {rows} rows, and must have one; use an aggregate such as max()"
            )));
        }
        let batches: Vec<RecordBatch> = source.read(View::Written).try_collect().await?;
        let written = batches.into_iter().find(|batch| batch.num_rows() > 0);
        let written = written.ok_or_else(|| Failure::internal("the row is missing"))?;
        Ok(Self { written, typed: source.schema(View::Typed) })
    }

    /// Numbers and booleans keep their type. Anything else is the text that its source gave, and so reads back.
    fn value(&self, StepValue { dataset, column: name }: &StepValue) -> Result<Value> {
        let names = self.typed.fields().iter().map(|field| field.name().as_str());
        let position = column::find(name, names).map_err(Failure::data)?;
        let field = self.typed.field(position);
        let kind = field.data_type();
        // Only this column needs a meaning.
        let written = self.written.project(&[position]).map_err(|error| Failure::internal(error.to_string()))?;
        let mut row = standardised(&written, InDoubt::Fail)?;
        if kind.is_numeric() || *kind == DataType::Boolean {
            row = batch_to_schema(&row, &Arc::new(Schema::new(vec![field.clone()])), &TimeZone::UTC, 0)?;
        }
        let mut text = Vec::new();
        if !Texts::new(row.column(0))?.write(0, &mut text)? {
            return Err(Failure::data(format!("the value is NULL; give it a default in {dataset}, with coalesce()")));
        }
        let text = String::from_utf8_lossy(&text).into_owned();
        Ok(match kind {
            DataType::Boolean => Value::Boolean(text == "true"),
            _ if kind.is_integer() => Value::Int(text),
            _ if kind.is_numeric() && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte)) => {
                Value::Decimal(text)
            }
            _ => Value::Text(text),
        })
    }
}

impl Operator<'_> {
    pub(super) async fn input(&self) -> Result<Arc<dyn BatchSource>> {
        if let Some(arriving) = &self.links.input {
            return Ok(arriving.clone());
        }
        let input = self.step.input.as_ref().ok_or_else(|| Failure::internal("the step has no input"))?;
        self.task.dataset(self.given, &input.name).await
    }

    /// What each `@pipelinedata()` stands for, by the name that the script has for it.
    pub(super) async fn temporary_tables(&self) -> Result<Tables> {
        let mut tables = Tables::new();
        for wanted in self.step.action.scripts().first().map_or(&[][..], |script| script.temporary_tables()) {
            let source = match &wanted.dataset {
                Some(name) => self.task.dataset(self.given, name).await?,
                None => self.input().await?,
            };
            tables.push((wanted.table.clone(), source));
        }
        Ok(tables)
    }

    /// Every dataset that the step reads, for the built-in engine.
    pub(super) async fn tables(&self) -> Result<Tables> {
        let mut tables = self.temporary_tables().await?;
        for read in &self.step.reads {
            tables.push((read.name.clone(), self.task.dataset(self.given, &read.name).await?));
        }
        Ok(tables)
    }
}
