//! Joins the rows of a step's files into one result.

use jiff::tz::TimeZone;
use phaseline_values::row_errors::RowErrors;
use phaseline_values::{BatchSink, Failure, Result};

use super::input::Input;
use super::{File, Format, ReadOptions, csv, json, parquet};
use crate::offload::offload;
use crate::relay::relay;

/// Returns remarks for the step's log, such as the number of empty rows skipped.
pub async fn read_files(
    files: Vec<File>,
    options: ReadOptions,
    _zone: TimeZone,
    _errors: &mut RowErrors<'_>,
    sink: &mut dyn BatchSink,
) -> Result<Vec<String>> {
    let file = files.into_iter().next().ok_or_else(|| Failure::internal("no file"))?;
    let input = Input::open(file).await?;
    let (rows, receiver) = relay();
    let reading = offload(move || match options.format {
        Format::Csv | Format::Xlsx => csv::read(input, &options, &rows),
        Format::Json | Format::JsonLines => json::read(input, &rows),
        Format::Parquet => parquet::read(input, &rows).map(|()| Vec::new()),
    });
    receiver.forward(sink).await?;
    reading.await
}
