//! Picks a sheet of a workbook, and hands its rows to the table.

use std::collections::HashMap;
use std::fs;
use std::io::BufReader;

use calamine::{DataRef, Reader, Sheet, SheetType, SheetVisible, Xlsx, XlsxCellFormulaMetadataRecord, XlsxError};
use phaseline_values::{Failure, Result};

use super::read_cells::{Shown, spell};
use super::read_package::{check, damaged};
use crate::file::input::Input;
use crate::file::table::{Field, OPENING_ROWS, Place, Quoting, Row, Table};
use crate::file::{MAX_COLUMNS, MAX_ROW_BYTES, ReadOptions};
use crate::relay::RowSender;

struct Workbook<'w> {
    xlsx: Xlsx<BufReader<fs::File>>,
    name: String,
    rows: &'w RowSender,
}

/// Returns remarks for the step's log.
pub(in crate::file) fn read(input: Input, options: &ReadOptions, rows: &RowSender) -> Result<Vec<String>> {
    let name = input.name.clone();
    let file = input.into_seekable(rows)?;
    check(&file, &name, rows)?;
    let xlsx = Xlsx::new(BufReader::new(file)).map_err(|error| damaged(&name, error))?;
    let mut workbook = Workbook { xlsx, name, rows };
    let sheet = workbook.choose(options.sheet.as_deref())?;
    workbook.read_sheet(&sheet, options)
}

impl Workbook<'_> {
    fn choose(&mut self, wanted: Option<&str>) -> Result<String> {
        let all = self.xlsx.sheets_metadata().to_vec();
        let listed = |sheets: &[Sheet]| sheets.iter().map(|sheet| sheet.name.as_str()).collect::<Vec<_>>().join(", ");
        if let Some(wanted) = wanted {
            let folded = |name: &str| name.trim().to_lowercase();
            let found = (all.iter().find(|sheet| sheet.name == wanted))
                .or_else(|| all.iter().find(|sheet| folded(&sheet.name) == folded(wanted)))
                .or_else(|| all.get(wanted.parse::<usize>().ok()?.checked_sub(1)?));
            return found.map(|sheet| sheet.name.clone()).ok_or_else(|| {
                Failure::data(format!("{} has no sheet {wanted}; set `sheet` to one of: {}", self.name, listed(&all)))
            });
        }
        let is_shown = |sheet: &&Sheet| sheet.visible == SheetVisible::Visible && sheet.typ == SheetType::WorkSheet;
        let mut filled = Vec::new();
        for sheet in all.iter().filter(is_shown) {
            if self.has_data(&sheet.name)? {
                filled.push(sheet.clone());
            }
        }
        let (what, choices) = match filled.as_slice() {
            [only] => return Ok(only.name.clone()),
            [] if all.len() == 1 => return Ok(all[0].name.clone()),
            [] => ("no visible sheet", &all),
            _ => ("several sheets", &filled),
        };
        Err(Failure::data(format!("{} has {what} with data; set `sheet` to one of: {}", self.name, listed(choices))))
    }

    fn has_data(&mut self, sheet: &str) -> Result<bool> {
        let damaged = |error| damaged(&self.name, error);
        let mut cells = self.xlsx.worksheet_cells_reader(sheet).map_err(damaged)?;
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
            if !is_empty(&cell) {
                return Ok(true);
            }
            self.rows.check_wanted()?;
        }
        Ok(false)
    }

    /// How each column shows its first dates. A cell comes with its format or with its formula, so this is a pass of its own.
    fn date_formats(&mut self, sheet: &str, first_row: u64) -> Result<Vec<Shown>, XlsxError> {
        let mut cells = self.xlsx.worksheet_cells_reader(sheet)?;
        let (mut columns, mut top) = (vec![Shown::default(); MAX_COLUMNS], None);
        while let Some((cell, style)) = cells.next_cell_with_style_id()? {
            let (row, column) = cell.get_position();
            if self.rows.check_wanted().is_err() || top.is_some_and(|top| row > top + 2 * OPENING_ROWS as u32) {
                break;
            }
            if u64::from(row) < first_row || *cell.get_value() == DataRef::Empty {
                continue;
            }
            top.get_or_insert(row);
            if let DataRef::DateTime(_) = cell.get_value()
                && let Some(format) = cells.styles().get(style).and_then(|style| style.number_format.as_ref())
                && let Some(shown) = columns.get_mut(column as usize)
            {
                shown.add(&format.format_code);
            }
        }
        Ok(columns)
    }

    fn read_sheet(&mut self, sheet: &str, options: &ReadOptions) -> Result<Vec<String>> {
        let (layout, place) = (&options.layout, Place { file: self.name.clone(), sheet: Some(sheet.to_owned()) });
        let damaged = |error| damaged(&place.to_string(), error);
        let first_row = layout.skip_rows.unwrap_or(0);
        let (shown, is_1904) = (self.date_formats(sheet, first_row).map_err(damaged)?, self.xlsx.has_1904_epoch());
        let mut cells = self.xlsx.worksheet_cells_reader(sheet).map_err(damaged)?;
        let mut table = Table::new(&place, layout, HashMap::new(), self.rows);
        let mut line = Line::default();
        let has_decimal_comma = options.has_decimal_comma();
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
            self.rows.check_wanted()?;
            let (number, column) = (u64::from(cell.pos.0) + 1, cell.pos.1 as usize);
            if number <= first_row || is_empty(&cell) {
                continue;
            }
            if (number, column) < (line.number, line.fields.len()) {
                return Err(place.fault(number, "the cells are out of order; open the workbook and save it again"));
            }
            if number > line.number {
                line.move_to(number, &mut table)?;
            }
            let Some(&shown) = shown.get(column) else {
                return Err(
                    place.fault(number, format!("the row has more than {MAX_COLUMNS} columns, which is the limit"))
                );
            };
            if !matches!(cell.value, DataRef::String(_) | DataRef::SharedString(_) | DataRef::Error(_)) {
                table.note_stored(number, column);
            }
            let start = line.pad_to(column);
            let outcome = spell(&cell.value, shown, is_1904, &mut line.text);
            // A number cell reads one way only, so it is put in the notation that the job states for text cells.
            if has_decimal_comma
                && matches!(cell.value, DataRef::Float(_))
                && let Some(point) = line.text[start..].find('.')
            {
                line.text.replace_range(start + point..=start + point, ",");
            }
            let (name, spelled) = (|| format!("cell {}{number}", place.column(column)), &line.text[start..]);
            let fault = match outcome {
                Err(what) if !layout.null_values.iter().any(|null| null == spelled) => {
                    Some(format!("{} ({spelled}) {what}; mend it, or list \"{spelled}\" in `null_values`", name()))
                }
                _ if cell.value == DataRef::Empty => Some(format!(
                    "{} has a formula that was never calculated; open the workbook in a spreadsheet program and save it",
                    name()
                )),
                _ => None,
            };
            line.end_cell(start, fault);
            if line.text.len() > MAX_ROW_BYTES {
                let limit = MAX_ROW_BYTES >> 20;
                return Err(place.fault(number, format!("the row is longer than {limit} MiB, which is the limit")));
            }
        }
        line.move_to(line.number + 1, &mut table)?;
        table.finish()
    }
}

fn is_empty(cell: &XlsxCellFormulaMetadataRecord) -> bool {
    match &cell.value {
        DataRef::Empty => cell.formula.is_none(),
        DataRef::String(text) => text.is_empty(),
        DataRef::SharedString(text) => text.is_empty(),
        _ => false,
    }
}

/// The row that is being read, with a tab after each cell that has a value.
#[derive(Default)]
struct Line {
    number: u64,
    text: String,
    fields: Vec<Field>,
    fault: Option<String>,
}

impl Line {
    /// Returns where the text of the cell in `column` starts.
    fn pad_to(&mut self, column: usize) -> usize {
        self.fields.resize(column, Field { range: 0..0, quoting: Quoting::Bare });
        self.text.len()
    }

    fn end_cell(&mut self, start: usize, fault: Option<String>) {
        self.fields.push(Field { range: start..self.text.len(), quoting: Quoting::Bare });
        self.text.push('\t');
        self.fault = self.fault.take().or(fault);
    }

    /// Hands over this row, and starts another.
    fn move_to(&mut self, next: u64, table: &mut Table) -> Result<()> {
        if !self.fields.is_empty() {
            let (text, fault) = (self.text.as_bytes(), self.fault.as_deref());
            table.push(&Row { text, span: 0..text.len(), fields: &self.fields, number: self.number, fault })?;
            table.skip_empty(next - self.number - 1);
        }
        self.text.clear();
        self.fields.clear();
        (self.number, self.fault) = (next, None);
        Ok(())
    }
}
