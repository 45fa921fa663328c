//! Writes rejected rows as a workbook. Every cell is text, so no digit is lost and nothing is a formula.

use std::borrow::Cow;

use phaseline_values::offload::offload;
use phaseline_values::rejected::{MOST_BYTES, MOST_ROWS, RejectedRows};
use phaseline_values::{Failure, Result};
use rust_xlsxwriter::{Format, Workbook, XlsxError};

use crate::file::MAX_COLUMNS;

/// In UTF-16 units, with room for the mark.
const LONGEST_CELL: usize = 32_700;
const CUT: &str = "… [cut: too long for a cell]";
/// The reason takes a column.
const MOST_VALUES: usize = MAX_COLUMNS - 1;

pub async fn rejected_workbook(rejected: RejectedRows) -> Result<Vec<u8>> {
    offload(move || write(&rejected).map_err(|error| Failure::internal(error.to_string()))).await
}

fn write(rejected: &RejectedRows) -> Result<Vec<u8>, XlsxError> {
    let mut workbook = Workbook::new();
    // The prefix keeps a text from becoming a formula or a number when someone edits its cell.
    let literal = Format::new().set_quote_prefix();
    let (kept, total, bold) = (rejected.rows.len(), rejected.total, literal.clone().set_bold());
    let name = if kept as u64 == total { "Rejected rows".into() } else { format!("First {kept} rejected rows") };
    let sheet = workbook.add_worksheet().set_name(name)?.set_freeze_panes(1, 0)?.set_column_width(0, 70)?;
    let names = std::iter::once("Reason").chain(rejected.columns.iter().take(MOST_VALUES).map(String::as_str));
    sheet.write_row_with_format(0, 0, names.map(fitted), &bold)?;
    for (number, row) in (1..).zip(&rejected.rows) {
        sheet.write_string_with_format(number, 0, fitted(&row.reason), &literal)?;
        for (place, value) in row.values.iter().filter(|(place, _)| *place < MOST_VALUES) {
            sheet.write_string_with_format(number, *place as u16 + 1, fitted(value), &literal)?;
        }
    }
    workbook.add_worksheet().set_name("About")?.set_column_width(0, 120)?.write_column(0, 0, about(rejected))?;
    workbook.save_to_buffer()
}

fn about(rejected: &RejectedRows) -> Vec<String> {
    let mut lines = vec![
        format!("Rows rejected: {}. Rows in this workbook: {}.", rejected.total, rejected.rows.len()),
        format!("It holds the first {MOST_ROWS} rows at most, and about {} MiB of values.", MOST_BYTES >> 20),
        "Every value is text. NULL and the empty text are both an empty cell.".into(),
        format!("A value of more than {LONGEST_CELL} characters ends in \"{CUT}\"."),
    ];
    if let Some(more @ 1..) = rejected.columns.len().checked_sub(MOST_VALUES) {
        lines.push(format!("Columns cut, as a sheet has no room for them: the last {more}."));
    }
    lines
}

fn fitted(text: &str) -> Cow<'_, str> {
    let mut units = 0;
    let end = text.find(|character: char| {
        units += character.len_utf16();
        units > LONGEST_CELL
    });
    end.map_or(text.into(), |end| format!("{}{CUT}", &text[..end]).into())
}
