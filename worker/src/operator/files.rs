//! Steps that ingest or publish files.

use object_store::path::Path;
use phaseline_engine::{Compression, File, Format, Layout, Location, ReadOptions, WriteOptions};
use phaseline_proto::v1::{Success, operator};
use phaseline_spec::Pattern;
use phaseline_spec::plan::{self, Action, FileFormat, PerRow, ReadFile, RowWork, WriteFile};

use phaseline_values::{Failure, Result, View};

use super::Operator;
use super::output::Outputs;
use crate::storage::Place;

impl Operator<'_> {
    /// `None` if the step's files travel through the dataset store.
    pub(super) async fn place(&self) -> Result<Option<Place>> {
        let worker = self.task.worker;
        match &self.given.file {
            Some(operator::File::StorageUrl(url)) => worker.places.open(url).await.map(Some),
            Some(operator::File::LocalFolder(_)) if !worker.settings.local_files => {
                Err(Failure::internal("this worker does not let jobs name its files"))
            }
            Some(operator::File::LocalFolder(folder)) => Ok(Some(Place::JobFolder(folder.into()))),
            Some(operator::File::StoredFile(_)) | None => Ok(None),
        }
    }

    fn stored(&self, name: &str, path: &str) -> File {
        File { name: name.into(), location: Location::Stored(self.task.worker.settings.data.clone(), Path::from(path)) }
    }

    async fn files_to_read(&self, read: &ReadFile) -> Result<Vec<File>> {
        let files = match (self.place().await?, &read.pattern) {
            (Some(place), Some(pattern)) => place.matches(pattern).await?,
            (Some(place), None) => vec![place.existing_file(&read.path).await?],
            (None, _) => self.given.sent_files.iter().map(|(name, path)| self.stored(name, path)).collect(),
        };
        if files.is_empty() && !read.allow_empty {
            let problem = format!("no file matches {}; check the path, or say `allow_empty: true`", read.path);
            return Err(Failure::data(problem));
        }
        Ok(files)
    }

    pub(super) async fn read_file(&self, read: &ReadFile, outputs: &mut Outputs<'_>) -> Result<Success> {
        let (attempt, conversion) = (self.task.attempt, self.step.conversion.clone().unwrap_or_default());
        let files = attempt.unless_stopped(self.files_to_read(read)).await?;
        // Streaming may have to read again, which a pipe does not allow.
        let is_pipe = |file: &File| matches!(&file.location, Location::Local(path) if !path.is_file());
        if let Some(head) = self.links.head.as_ref().filter(|_| files.iter().any(is_pipe)) {
            head.lock().await.store();
        }
        let mut errors = outputs.errors.under(conversion.row_errors);
        let none = files.is_empty().then(|| format!("no file matches {}", read.path));
        if read.pattern.is_some() {
            attempt.say(format!("files that match {}: {}", read.path, files.len()));
        }
        let options = read_options(read.clone(), conversion.columns);
        let reading = phaseline_engine::read_files(files, options, self.zone()?, &mut errors, &mut outputs.rows);
        let notes = none.into_iter().chain(attempt.unless_stopped(reading).await?).collect();
        Ok(Success { notes, ..self.success_with(&errors) })
    }

    pub(super) async fn write_file(&self, write: &WriteFile, mut outputs: Outputs<'_>) -> Result<Success> {
        let (attempt, place, input) = (self.task.attempt, self.place().await?, self.input().await?);
        let mut success = Success::default();
        let file = match (&place, &self.given.file) {
            (Some(place), _) => place.file(&write.path).await?,
            (None, Some(operator::File::StoredFile(path))) => {
                success.file.clone_from(path);
                self.stored(&write.path, path)
            }
            (None, _) => return Err(Failure::internal(format!("the file {} was given no place", write.path))),
        };
        if let Some(conversion) = &self.step.conversion {
            // A file rejects no single row, but later steps may read the dataset of those.
            outputs.errors.under(conversion.row_errors).start(&input.schema(View::Typed)).await?;
        }
        let staging = phaseline_engine::stage_file(file.clone(), write_options(write.clone(), self.zone()?), input);
        let staged = attempt.unless_stopped(staging).await?;
        let success = outputs.finish(Success { rows: staged.rows(), ..success }).await?;
        match place {
            Some(place) => place.swap(&file, staged, self.task.worker, attempt).await?,
            // The path is this attempt's own, and counts only if the report is taken.
            None => attempt.unless_stopped(staged.commit()).await?,
        }
        Ok(success)
    }

    /// Checks the storage connection of `action` without writing. Returns what could not be checked.
    pub(super) async fn inspect_storage(&self, action: &Action) -> Result<Option<String>> {
        let (place, name) = match action {
            _ if action.storage().is_none() => return Ok(None),
            Action::ReadFile(read) => return self.files_to_read(read).await.map(|_| None),
            Action::WriteFile(write) => (self.place().await?, write.path.as_str()),
            Action::PerRow(PerRow { work: RowWork::Files(files), .. }) => (self.script_folder(files).await?, ".sql"),
            _ => return Ok(None),
        };
        let Some(place) = place else { return Ok(None) };
        Ok(place.probe(name).await?.map(|problem| format!("not checked: the storage connection; {problem}")))
    }
}

fn read_options(file: ReadFile, schema: Vec<(String, String)>) -> ReadOptions {
    let ReadFile { delimiter, header, columns, skip_rows, skip_footer, null_values, .. } = file;
    ReadOptions {
        layout: Layout { delimiter, header, columns, skip_rows, skip_footer, null_values },
        // A reader takes a byte-order mark in any case.
        encoding: file.encoding.map(|label| label.trim_end_matches("-bom").into()),
        sheet: file.sheet,
        rows_in: file.rows_in,
        searched_folder: file.pattern.map(|pattern| Pattern::new(&pattern).folder().into()),
        date_format: file.date_format,
        decimal_separator: file.decimal_separator,
        thousands_separator: file.thousands_separator,
        schema,
        format: engine_format(file.format),
    }
}

fn write_options(file: WriteFile, zone: jiff::tz::TimeZone) -> WriteOptions {
    let WriteFile { delimiter, header, decimal_separator, encoding, sheet, .. } = file;
    let compression = file.compression.map(|compression| match compression {
        plan::Compression::Gzip => Compression::Gzip,
        plan::Compression::Zstd => Compression::Zstd,
    });
    WriteOptions {
        format: engine_format(file.format),
        compression,
        delimiter,
        header,
        decimal_separator,
        encoding,
        sheet,
        zone,
    }
}

fn engine_format(format: FileFormat) -> Format {
    match format {
        FileFormat::Csv => Format::Csv,
        FileFormat::Parquet => Format::Parquet,
        FileFormat::Json => Format::Json,
        FileFormat::Xlsx => Format::Xlsx,
        FileFormat::JsonLines => Format::JsonLines,
    }
}
