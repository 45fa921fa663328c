//! What every ingest does to its rows: it finds their notation, applies `schema`, and sets aside the rows that fail.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use jiff::tz::TimeZone;
use phaseline_values::notation::{self, Origin, Stated, Stretch, Survey};
use phaseline_values::row_errors::{ERROR_COLUMN, RowErrors};
use phaseline_values::{BatchSink, Failure, Result};

use crate::columns::conform;
use crate::relay::Lines;
use crate::schema::{Conversion, Failed, without_rows};
use phaseline_values::offload::compute;

/// A sink that gives some columns the types of an ingest's `schema`, applies `on_row_error` to the rows that do not fit,
/// and passes the result on. Call [`finish`](Self::finish) after the last row; it starts and finishes `errors` itself.
pub struct Intake<'a, 'e> {
    types: Vec<(String, String)>,
    zone: TimeZone,
    errors: &'a mut RowErrors<'e>,
    sink: &'a mut dyn BatchSink,
    /// Set if people wrote the text.
    stated: Option<Stated>,
    /// It is away while another thread works on a batch.
    work: Option<Box<Work>>,
}

struct Work {
    input: SchemaRef,
    conversion: Conversion,
    survey: Option<Survey>,
    /// Of all the rows, made early because a column of `schema` could not wait.
    foresight: Option<Survey>,
    /// As [`Origin::place`].
    place: String,
    /// For each file so far, the rows that were passed on.
    passed: Vec<u64>,
    rows: u64,
    rows_of_file: u64,
}

impl<'a, 'e> Intake<'a, 'e> {
    /// `types` are names of columns with their types, and may be empty.
    pub fn new(
        types: &[(String, String)],
        zone: TimeZone,
        errors: &'a mut RowErrors<'e>,
        sink: &'a mut dyn BatchSink,
    ) -> Self {
        Self { types: types.to_vec(), zone, errors, sink, stated: None, work: None }
    }

    /// For text that people wrote, as in `rows`, where `31.01.2027` is a date. Never for a database's text.
    #[must_use]
    pub fn with_notations(self, stated: Stated) -> Self {
        Self { stated: Some(stated), ..self }
    }

    /// Returns remarks for the step's log.
    pub fn finish(self) -> Result<Vec<String>> {
        let Some(work) = self.work else { return Ok(Vec::new()) };
        self.errors.finish(work.rows)?;
        let Some(survey) = &work.survey else { return Ok(Vec::new()) };
        let mut stretches = Vec::new();
        for (file, &rows) in work.passed.iter().enumerate() {
            let mut notations = survey.notations(file);
            let used = work.foresight.as_ref().map_or_else(|| notations.clone(), |all| all.notations(file));
            for (_, field) in work.conversion.declared() {
                notations.remove(field.name());
                // A late value may contradict what the early ones were read by.
                used.get(field.name()).map_or(Ok(()), |notation| notation.check_for(field))?;
            }
            notations.retain(|name, _| !(self.errors.keeps() && name.eq_ignore_ascii_case(ERROR_COLUMN)));
            stretches.push(Stretch { rows, notations });
        }
        let remarks = survey.remarks(work.undeclared(), &stretches);
        if stretches.iter().any(|stretch| !stretch.notations.is_empty()) {
            self.sink.set_notations(stretches);
        }
        Ok(remarks)
    }

    pub(crate) async fn open(&mut self, input: SchemaRef) -> Result<()> {
        let conversion = Conversion::of_some(&input, &self.types, self.zone.clone(), self.errors.keeps())?;
        let rejected = input.fields().iter().map(|field| match field.data_type() {
            DataType::Utf8 if self.stated.is_some() => Field::new(field.name(), DataType::Utf8, true),
            _ => Field::clone(field).with_nullable(true),
        });
        self.errors.start(&Arc::new(Schema::new(rejected.collect::<Vec<_>>()))).await?;
        self.sink.start(conversion.output()).await?;
        let survey = self.stated.clone().map(|stated| Survey::new(&input, stated));
        let (place, passed) = (String::new(), Vec::new());
        let work = Work { input, conversion, survey, foresight: None, place, passed, rows: 0, rows_of_file: 0 };
        self.work = Some(Box::new(work));
        Ok(())
    }

    /// The rows that follow are from there.
    pub(crate) fn begin(&mut self, origin: Origin) -> Result<()> {
        let work = self.work.as_mut().ok_or_else(not_open)?;
        (work.place, work.rows_of_file) = (origin.place.clone(), 0);
        work.passed.push(0);
        work.survey.iter_mut().for_each(|survey| survey.begin(origin.clone()));
        Ok(())
    }

    /// Follows the rows of a sheet, and names its columns of only text cells.
    pub(crate) fn note_text_cells(&mut self, names: &[String]) {
        self.work.iter_mut().flat_map(|work| &mut work.survey).for_each(|survey| survey.note_text_cells(names));
    }

    /// Comes before [`take`](Self::take). Returns the rows, and whether they need [`foresee`](Self::foresee) first.
    pub(crate) async fn inspect(&mut self, lines: Lines) -> Result<(Lines, bool)> {
        if self.types.is_empty() || self.stated.is_none() {
            return Ok((lines, false));
        }
        self.offloaded(move |work| work.inspect(&lines).map(|is_open| (lines, is_open))).await
    }

    pub(crate) fn foresee(&mut self, all_rows: Survey) {
        self.work.iter_mut().zip([all_rows]).for_each(|(work, all_rows)| work.foresight = Some(all_rows));
    }

    pub(crate) async fn take(&mut self, lines: Lines) -> Result<()> {
        let given = lines.batch.clone();
        let (output, failed) = self.offloaded(move |work| work.convert(&lines)).await?;
        self.errors.reject(&given, &Vec::from_iter(failed)).await?;
        self.sink.write(output).await
    }

    async fn offloaded<T: Send + 'static>(
        &mut self,
        step: impl FnOnce(&mut Work) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut work = self.work.take().ok_or_else(not_open)?;
        let (outcome, work) = compute(move || Ok((step(&mut work), work))).await?;
        self.work = Some(work);
        outcome
    }
}

#[async_trait]
impl BatchSink for Intake<'_, '_> {
    async fn start(&mut self, schema: SchemaRef) -> Result<()> {
        self.open(schema).await?;
        self.begin(Origin { place: "row".into(), ..Origin::default() })
    }

    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if self.types.is_empty() && self.stated.is_none() && !self.errors.keeps() {
            return self.sink.write(batch).await;
        }
        let (lines, _) = self.inspect(Lines::unnumbered(batch)).await?;
        self.take(lines).await
    }
}

fn not_open() -> Failure {
    Failure::internal("rows were written before their columns")
}

impl Work {
    fn undeclared(&self) -> impl Iterator<Item = usize> + use<> {
        let declared: HashSet<_> = self.conversion.declared().map(|(index, _)| index).collect();
        (0..self.input.fields().len()).filter(move |index| !declared.contains(index))
    }

    fn inspect(&mut self, lines: &Lines) -> Result<bool> {
        let Some(survey) = &mut self.survey else { return Ok(false) };
        let declared = self.conversion.declared().map(|(index, _)| index);
        observe(survey, declared, lines, &lines.faulty.iter().cloned().collect(), self.rows_of_file)?;
        let is_open = |(index, field): (usize, &Field)| !field.data_type().is_string() && survey.is_open(index);
        Ok(self.foresight.is_none() && self.conversion.declared().any(is_open))
    }

    fn convert(&mut self, lines: &Lines) -> Result<(RecordBatch, Failed)> {
        let (before, has_types) = (self.rows_of_file, self.conversion.declared().next().is_some());
        let batch = match self.foresight.as_ref().or(self.survey.as_ref()).filter(|_| has_types) {
            Some(survey) => {
                conform(&lines.batch, &notation::marked(&self.input, &survey.notations(self.passed.len() - 1)))?
            }
            None => lines.batch.clone(),
        };
        let place = |row| format!("{} {}", self.place, lines.number(row, before));
        let (output, failed) = self.conversion.apply(&batch, lines.faulty.iter().cloned().collect(), place)?;

        // A row that is left out says nothing about those that stay.
        let (undeclared, none) = (self.undeclared(), BTreeMap::new());
        let left_out = if output.num_rows() < batch.num_rows() { &failed } else { &none };
        if let Some(survey) = &mut self.survey {
            observe(survey, undeclared, lines, left_out, before)?;
        }
        self.rows += batch.num_rows() as u64;
        self.rows_of_file += batch.num_rows() as u64;
        *self.passed.last_mut().ok_or_else(not_open)? += output.num_rows() as u64;
        Ok((output, failed))
    }
}

/// Shows `survey` those columns of the rows that follow `before` others in their file.
pub(crate) fn observe(
    survey: &mut Survey,
    columns: impl Iterator<Item = usize>,
    lines: &Lines,
    left_out: &Failed,
    before: u64,
) -> Result<()> {
    for index in columns {
        let values = without_rows(lines.batch.column(index), left_out.keys().map(|&row| row as usize))?;
        survey.observe(index, &values, |row| lines.number(row, before));
    }
    Ok(())
}
