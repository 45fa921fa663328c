//! Finds the table in the rows of a CSV file or a sheet: what lies above and below it, its header, and its data.

mod batch;
mod first_row;
mod header;
mod row;
mod title;

use std::collections::{HashMap, VecDeque};
use std::fmt::{self, Display};
use std::sync::Arc;

use arrow::datatypes::Schema;
use batch::Batch;
use header::Header;
pub(super) use header::usable_names;
use phaseline_values::column::{Spelling, spelled};
use phaseline_values::{Failure, Result};
use row::HeldRow;
pub(super) use row::{Field, Quoting, Row, looks_like_value};

use super::{Layout, MAX_ROW_BYTES};
use crate::relay::{Piece, RowSender};

/// The header is looked for in this many rows, or fewer if they are large.
pub(super) const OPENING_ROWS: usize = 100;
const OPENING_BYTES: usize = 4 << 20;
const MAX_FOOTER_BYTES: usize = 2 * MAX_ROW_BYTES;

/// A key in the schema's metadata: the file writes an empty field as `""`.
pub(super) const QUOTES_BLANKS: &str = "phaseline.quotes_blanks";

/// Where a table is, for messages.
pub(super) struct Place {
    pub file: String,
    pub sheet: Option<String>,
}

impl Place {
    pub fn fault(&self, number: u64, what: impl Display) -> Failure {
        Failure::data(format!("{self}, {} {number}: {what}", self.unit()))
    }

    /// The column at `index`, as the user's program shows it.
    pub fn column(&self, index: usize) -> String {
        match u16::try_from(index) {
            Ok(index) if self.is_sheet() => rust_xlsxwriter::utility::column_number_to_name(index),
            _ => (index + 1).to_string(),
        }
    }

    fn is_sheet(&self) -> bool {
        self.sheet.is_some()
    }

    fn unit(&self) -> &'static str {
        if self.is_sheet() { "row" } else { "line" }
    }

    fn start_advice(&self) -> String {
        let or_else = if self.is_sheet() { "" } else { ", and if the fields are split wrongly, `delimiter`" };
        format!("if a title stands above the table, set `skip_rows`{or_else}")
    }
}

impl Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.file)?;
        self.sheet.iter().try_for_each(|sheet| write!(out, ", sheet {sheet}"))
    }
}

/// Takes the rows after `skip_rows`, and sends the columns and the data.
pub(super) struct Table<'t> {
    place: &'t Place,
    layout: &'t Layout,
    sender: &'t RowSender,
    /// For the schema.
    metadata: HashMap<String, String>,
    /// The latest rows, which are the footer if no more come.
    footer: VecDeque<HeldRow>,
    footer_bytes: usize,
    spare: HeldRow,
    /// The first rows, until the header is known and `batch` starts.
    opening: Vec<HeldRow>,
    batch: Option<Batch>,
    /// By column of a sheet, the last row whose cell is not text.
    last_stored: Vec<u64>,
    first_data_row: u64,
    after_gap: bool,
    empty_rows: u64,
    remarks: Vec<String>,
}

impl<'t> Table<'t> {
    pub fn new(place: &'t Place, layout: &'t Layout, metadata: HashMap<String, String>, sender: &'t RowSender) -> Self {
        Self {
            place,
            layout,
            sender,
            metadata,
            footer: VecDeque::new(),
            footer_bytes: 0,
            spare: HeldRow::default(),
            opening: Vec::new(),
            batch: None,
            last_stored: Vec::new(),
            first_data_row: 0,
            after_gap: false,
            empty_rows: 0,
            remarks: Vec::new(),
        }
    }

    /// For a sheet's cell that holds a number, a date or a boolean.
    pub fn note_stored(&mut self, row: u64, column: usize) {
        self.last_stored.resize(self.last_stored.len().max(column + 1), 0);
        self.last_stored[column] = row;
    }

    pub fn skip_empty(&mut self, rows: u64) {
        self.empty_rows += rows;
        self.after_gap |= rows > 0;
    }

    #[inline]
    pub fn push(&mut self, row: &Row) -> Result<()> {
        if row.holds_nothing() {
            self.skip_empty(1);
            return Ok(());
        }
        let after_gap = std::mem::take(&mut self.after_gap);
        if self.layout.skip_footer == 0 { self.accept(row, after_gap) } else { self.delay(row, after_gap) }
    }

    /// Returns remarks for the step's log.
    pub fn finish(mut self) -> Result<Vec<String>> {
        if self.batch.is_none() {
            self.start()?;
        }
        if let Some(batch) = self.batch.as_mut().filter(|batch| !batch.is_empty()) {
            batch.suspect_footer(self.layout.skip_footer);
            self.sender.blocking_send(Piece::Lines(batch.take(self.place)?))?;
        }
        if let Some(Batch { header, .. }) = self.batch.as_ref().filter(|_| self.place.is_sheet()) {
            let is_text = |column: &usize| self.last_stored.get(*column).is_none_or(|&row| row < self.first_data_row);
            let names = (header.margin..).zip(&header.names).filter(|(column, _)| is_text(column));
            self.sender.blocking_send(Piece::TextCells(names.map(|(_, name)| name.clone()).collect()))?;
        }
        for (count, what) in [(self.empty_rows, "empty row"), (self.footer.len() as u64, "footer row")] {
            if count > 0 {
                self.remarks.push(format!("{}: skipped {}", self.place, counted(count, what)));
            }
        }
        Ok(self.remarks)
    }

    fn delay(&mut self, row: &Row, after_gap: bool) -> Result<()> {
        let held = std::mem::take(&mut self.spare).holding(row, after_gap);
        self.footer_bytes += held.bytes();
        self.footer.push_back(held);
        if self.footer.len() as u64 > self.layout.skip_footer
            && let Some(oldest) = self.footer.pop_front()
        {
            self.footer_bytes -= oldest.bytes();
            self.accept(&oldest.row(), oldest.after_gap)?;
            // Large buffers would pile up in the queue.
            if oldest.bytes() < 4096 {
                self.spare = oldest;
            }
        }
        if self.footer_bytes > MAX_FOOTER_BYTES {
            let limit = MAX_FOOTER_BYTES >> 20;
            return Err(self
                .place
                .fault(row.number, format!("`skip_footer` holds back more than {limit} MiB, which is the limit")));
        }
        Ok(())
    }

    #[inline]
    fn accept(&mut self, row: &Row, after_gap: bool) -> Result<()> {
        let Some(batch) = &mut self.batch else { return self.hold(row, after_gap) };
        if batch.quotes_all && row.fields.len() > 1 && row.fields.iter().all(|field| field.range.is_empty()) {
            self.empty_rows += 1;
            return Ok(());
        }
        // A full batch waits for the next row, so that the last rows are still at hand when the file ends.
        if batch.is_full() {
            self.sender.blocking_send(Piece::Lines(batch.take(self.place)?))?;
        }
        batch.push(row, self.place, &self.layout.null_values);
        Ok(())
    }

    #[cold]
    fn hold(&mut self, row: &Row, after_gap: bool) -> Result<()> {
        self.opening.push(HeldRow::default().holding(row, after_gap));
        let bytes: usize = self.opening.iter().map(HeldRow::bytes).sum();
        if self.opening.len() < OPENING_ROWS && bytes < OPENING_BYTES { Ok(()) } else { self.start() }
    }

    fn start(&mut self) -> Result<()> {
        let opening = std::mem::take(&mut self.opening);
        let (header, data) = Header::find(&opening, self.layout, self.place, &mut self.remarks)?;
        self.first_data_row = data.first().map_or(0, |held| held.row().number);
        let heading = opening[..opening.len() - data.len()].last().filter(|_| self.layout.has_header());
        let (in_heading, in_data) = (heading.map(HeldRow::is_quoted), data.iter().all(HeldRow::is_quoted));
        if in_heading == Some(true) || in_data {
            self.metadata.insert(QUOTES_BLANKS.into(), String::new());
        }
        let fields: Vec<_> = header.names.iter().map(|name| spelled(name, Spelling::Any)).collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, std::mem::take(&mut self.metadata)));
        self.sender.blocking_send(Piece::Columns(schema.clone()))?;
        self.batch = Some(Batch::new(header, schema, in_data && in_heading != Some(false)));
        data.iter().try_for_each(|held| self.accept(&held.row(), false))
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
