//! Joins the rows of a step's files into one result.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use jiff::tz::TimeZone;
use object_store::ObjectStoreExt;
use phaseline_values::column::{Spelling, spelled, spelling};
use phaseline_values::notation::{Origin, Stated, Survey};
use phaseline_values::row_errors::RowErrors;
use phaseline_values::{BatchSink, Failure, Result};

use super::input::Input;
use super::partitions::Partitions;
use super::table::QUOTES_BLANKS;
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
    if files.is_empty() {
        intake.open(named_columns(&options)).await?;
        return intake.finish();
    }

    let heads = stream::iter(files).map({
        let options = options.clone();
        move |file| Reader::open(file.clone(), options.clone()).map(|opened| (file, opened))
    });
    let mut heads = heads.buffered(HEADS_AT_ONCE).boxed();
    let (mut union, mut files, mut on_files) = (Union::new(options.format), Vec::new(), Vec::new());
    // The first file stays open, since a pipe can be read only once.
    let (mut first, mut first_empty) = (None, None);
    while let Some((file, opened)) = heads.next().await {
        match opened {
            Ok(reader) => {
                union.add(&file.name, &reader.columns)?;
                first.get_or_insert(reader);
                files.push(file);
            }
            Err(failure) if !failure.transient && has_no_bytes(&file).await => {
                on_files.push(format!("skipped {}, which is empty", file.name));
                first_empty.get_or_insert(failure);
            }
            Err(failure) => return Err(failure),
        }
    }
    if let Some(failure) = first_empty.filter(|_| files.is_empty()) {
        return Err(failure);
    }
    let (schema, on_columns) = union.finish()?;
    intake.open(schema.clone()).await?;

    let all = Files { files, options, union, schema };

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
        intake.note_text_cells(&reader.text_cells);
        on_files.extend(reader.outcome.await?);
    }
    Ok([at_most_a_few(on_files), at_most_a_few(on_columns), intake.finish()?].concat())
}

async fn has_no_bytes(file: &File) -> bool {
    match &file.location {
        Location::Local(path) => path.metadata().is_ok_and(|about| about.is_file() && about.len() == 0),
        Location::Stored(store, path) => store.head(path).await.is_ok_and(|about| about.size == 0),
    }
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
        self.union.placement(&file.name, &reader.columns.schema, &self.schema).map(|placement| (reader, placement))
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
    columns: Partitions,
    pieces: RowReceiver,
    /// The columns of only text cells, once a sheet has ended.
    text_cells: Vec<String>,
    /// Whether the rows that came were all of them, and the remarks on the file.
    outcome: BoxFuture<'static, Result<Vec<String>>>,
}

impl Reader {
    async fn open(file: File, options: Arc<ReadOptions>) -> Result<Self> {
        let name = file.name.clone();
        let searched = options.searched_folder.as_deref().and_then(|folder| name.strip_prefix(folder));
        let (searched, input) = (searched.unwrap_or_default().to_owned(), Input::open(file).await?);
        let (rows, mut pieces) = relay();
        let outcome = offload(move || match options.format {
            Format::Csv => csv::read(input, &options, &rows),
            Format::Xlsx => xlsx::read(input, &options, &rows),
            Format::Json | Format::JsonLines => json::read(input, &options, &rows),
            Format::Parquet => parquet::read(input, &rows).map(|()| Vec::new()),
        });
        match pieces.next().await {
            Some(Piece::Columns(schema)) => Ok(Self {
                name,
                columns: Partitions::of(&searched, &schema),
                pieces,
                text_cells: Vec::new(),
                outcome: outcome.boxed(),
            }),
            _ => {
                drop(pieces);
                Err(outcome.await.err().unwrap_or_else(|| Failure::internal(format!("{name} gave no columns"))))
            }
        }
    }

    fn origin(&self, format: Format) -> Origin {
        let unit = if matches!(format, Format::Xlsx | Format::Parquet) { "row" } else { "line" };
        let delimiter = self.columns.schema.metadata().get("phaseline.delimiter").and_then(|text| text.chars().next());
        // In a file of one column, only the line's end parts the values.
        let delimiter = delimiter.or((format == Format::Csv).then_some('\n'));
        let quotes_blanks = self.columns.schema.metadata().contains_key(QUOTES_BLANKS);
        let numbers = self.columns.schema.fields().iter().filter(|field| spelling(field) == Some(Spelling::Number));
        let stored_numbers = numbers.map(|field| field.name().clone()).collect();
        Origin { place: format!("{}, {unit}", self.name), delimiter, quotes_blanks, stored_numbers }
    }

    async fn next(&mut self, placement: &Placement) -> Result<Option<Lines>> {
        let lines = match self.pieces.next().await {
            Some(Piece::Lines(lines)) => lines,
            Some(Piece::Rows(batch)) => Lines::unnumbered(batch),
            Some(Piece::Columns(_)) => return Err(Failure::internal(format!("{} gave its columns twice", self.name))),
            Some(Piece::TextCells(names)) => {
                self.text_cells = names;
                return Ok(None);
            }
            None => return Ok(None),
        };
        Ok(Some(Lines { batch: placement.apply(&self.columns.added_to(lines.batch)?)?, ..lines }))
    }
}
