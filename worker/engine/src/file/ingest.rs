//! Joins the rows of a step's files into one result.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use jiff::tz::TimeZone;
use phaseline_values::column::{Spelling, spelled};
use phaseline_values::notation::{Origin, Stated, Survey};
use phaseline_values::row_errors::RowErrors;
use phaseline_values::{BatchSink, Failure, Result};

use super::input::Input;
use super::union::{Placement, Union};
use super::{File, Format, Location, ReadOptions, csv, json, parquet, xlsx};
use crate::intake::{Intake, observe};
use crate::relay::{Lines, Piece, RowReceiver, relay};
use phaseline_values::offload::offload;

/// How many files are opened at once for their columns.
const HEADS_AT_ONCE: usize = 4;
/// Thousands of files may each have the same thing to say.
const MOST_REMARKS: usize = 20;

/// Returns remarks for the step's log, such as the number of empty rows skipped.
pub async fn read_files(
    files: Vec<File>,
    options: ReadOptions,
    zone: TimeZone,
    errors: &mut RowErrors<'_>,
    sink: &mut dyn BatchSink,
) -> Result<Vec<String>> {
    let stated = Stated::new(options.date_format.as_deref(), options.decimal_separator, options.thousands_separator)?;
    let mut intake = Intake::new(&options.schema, zone, errors, sink);
    if options.format != Format::Parquet {
        intake = intake.with_notations(stated.clone());
    }
    let options = Arc::new(options);
    let Some(first) = files.first() else {
        intake.open(named_columns(&options)).await?;
        return intake.finish();
    };

    // The first file stays open, since a pipe can be read only once.
    let first = Reader::open(first.clone(), options.clone()).await?;
    let mut union = Union::new(options.format);
    union.add(&first.name, &first.schema)?;
    let heads = stream::iter(files[1..].to_vec()).map({
        let options = options.clone();
        move |file| Reader::open(file, options.clone()).map(|reader| reader.map(|it| (it.name, it.schema)))
    });
    let mut heads = heads.buffered(HEADS_AT_ONCE).boxed();
    while let Some((name, schema)) = heads.try_next().await? {
        union.add(&name, &schema)?;
    }
    let (schema, on_columns) = union.finish()?;
    intake.open(schema.clone()).await?;

    let all = Files { files, options, union, schema };
    let (mut first, mut on_files) = (Some(first), Vec::new());
    for file in &all.files {
        let (mut reader, placement) = all.open(file, first.take()).await?;
        intake.begin(reader.origin(all.options.format))?;
        while let Some(lines) = reader.next(&placement).await? {
            let (lines, is_open) = intake.inspect(lines).await?;
            if is_open {
                intake.foresee(all.survey(stated.clone()).await?);
            }
            intake.take(lines).await?;
        }
        on_files.extend(reader.outcome.await?);
    }
    Ok([at_most_a_few(on_files), at_most_a_few(on_columns), intake.finish()?].concat())
}

/// The columns of no file at all.
fn named_columns(options: &ReadOptions) -> SchemaRef {
    let typed = || options.schema.iter().map(|(name, _)| name.clone()).collect();
    let names = options.layout.columns.clone().unwrap_or_else(typed);
    Arc::new(Schema::new(names.iter().map(|name| spelled(name, Spelling::Any)).collect::<Vec<_>>()))
}

fn at_most_a_few(mut remarks: Vec<String>) -> Vec<String> {
    if remarks.len() > MOST_REMARKS {
        let more = remarks.drain(MOST_REMARKS - 1..).count();
        remarks.push(format!("and {more} more remarks of that sort"));
    }
    remarks
}

struct Files {
    files: Vec<File>,
    options: Arc<ReadOptions>,
    union: Union,
    schema: SchemaRef,
}

impl Files {
    async fn open(&self, file: &File, opened: Option<Reader>) -> Result<(Reader, Placement)> {
        let reader = match opened {
            Some(reader) => reader,
            None => Reader::open(file.clone(), self.options.clone()).await?,
        };
        self.union.placement(&file.name, &reader.schema, &self.schema).map(|placement| (reader, placement))
    }

    /// Reads all the rows, only for their notation.
    async fn survey(&self, stated: Stated) -> Result<Survey> {
        let mut survey = Survey::new(&self.schema, stated);
        for file in &self.files {
            if matches!(&file.location, Location::Local(path) if path.exists() && !path.is_file()) {
                return Err(Failure::data(format!(
                    "{} can be read only once, and a column of `schema` starts with values that read two ways; \
                     set `date_format` or `decimal_separator`",
                    file.name
                )));
            }
            let ((mut reader, placement), mut before) = (self.open(file, None).await?, 0);
            survey.begin(reader.origin(self.options.format));
            while let Some(lines) = reader.next(&placement).await? {
                let rows = lines.batch.num_rows() as u64;
                survey = offload(move || {
                    let faulty = lines.faulty.iter().cloned().collect();
                    observe(&mut survey, 0..lines.batch.num_columns(), &lines, &faulty, before).map(|()| survey)
                })
                .await?;
                before += rows;
            }
            reader.outcome.await?;
        }
        Ok(survey)
    }
}

/// A file whose columns are known. Dropping it stops its thread.
struct Reader {
    name: String,
    schema: SchemaRef,
    pieces: RowReceiver,
    /// Whether the rows that came were all of them, and the remarks on the file.
    outcome: BoxFuture<'static, Result<Vec<String>>>,
}

impl Reader {
    async fn open(file: File, options: Arc<ReadOptions>) -> Result<Self> {
        let name = file.name.clone();
        let input = Input::open(file).await?;
        let (rows, mut pieces) = relay();
        let outcome = offload(move || match options.format {
            Format::Csv => csv::read(input, &options, &rows),
            Format::Xlsx => xlsx::read(input, &options, &rows),
            Format::Json | Format::JsonLines => json::read(input, &options, &rows),
            Format::Parquet => parquet::read(input, &rows).map(|()| Vec::new()),
        });
        match pieces.next().await {
            Some(Piece::Columns(schema)) => Ok(Self { name, schema, pieces, outcome: outcome.boxed() }),
            _ => {
                drop(pieces);
                Err(outcome.await.err().unwrap_or_else(|| Failure::internal(format!("{name} gave no columns"))))
            }
        }
    }

    fn origin(&self, format: Format) -> Origin {
        let unit = if matches!(format, Format::Xlsx | Format::Parquet) { "row" } else { "line" };
        let delimiter = self.schema.metadata().get("phaseline.delimiter").and_then(|text| text.chars().next());
        // In a file of one column, only the line's end parts the values.
        let delimiter = delimiter.or((format == Format::Csv).then_some('\n'));
        Origin { place: format!("{}, {unit}", self.name), delimiter }
    }

    async fn next(&mut self, placement: &Placement) -> Result<Option<Lines>> {
        let lines = match self.pieces.next().await {
            Some(Piece::Lines(lines)) => lines,
            Some(Piece::Rows(batch)) => Lines::unnumbered(batch),
            Some(Piece::Columns(_)) => return Err(Failure::internal(format!("{} gave its columns twice", self.name))),
            None => return Ok(None),
        };
        Ok(Some(Lines { batch: placement.apply(&lines.batch)?, ..lines }))
    }
}
