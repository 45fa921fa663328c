//! Names the columns of a table, and holds each row to that shape.

use std::fmt::Display;

use phaseline_values::{Failure, Result};

use super::first_row::{Likeness, likeness};
use super::row::{HeldRow, Quoting, Row};
use super::title::{Shape, Start, find_start};
use super::{Place, counted};
use crate::columns::distinct_names;
use crate::file::Layout;

pub(super) struct Header {
    pub names: Vec<String>,
    /// Empty columns to the left of the table.
    pub margin: usize,
    /// The header has a space after every delimiter, so in rows that space is layout too.
    pub spaced: bool,
    /// Fields in a row, counting the nameless ones that a delimiter at the end of each line makes.
    width: usize,
    /// What set the width, for messages.
    origin: String,
}

impl Header {
    /// Finds it among a table's first rows, and returns those of them that are data.
    pub fn find<'h>(
        opening: &'h [HeldRow],
        layout: &Layout,
        place: &Place,
        remarks: &mut Vec<String>,
    ) -> Result<(Self, &'h [HeldRow])> {
        let shapes: Vec<_> = opening.iter().map(Shape::of).collect();
        let has_row_names = !place.is_sheet() && has_row_names(opening, &shapes, layout);
        let title_rows = if has_row_names { 0 } else { title_rows(opening, &shapes, layout, place, remarks)? };
        let (rows, shapes) = (&opening[title_rows..], &shapes[title_rows..]);
        let first = rows.first().map(HeldRow::row);
        let heading = first.as_ref().filter(|_| layout.has_header());
        let data = &rows[usize::from(heading.is_some())..];
        if let Some(Row { fault: Some(fault), number, .. }) = heading {
            return Err(place.fault(*number, format!("{fault}; if this is not the header, set `skip_rows`")));
        }
        let has_margin = place.is_sheet() || (layout.has_header() && layout.columns.is_none() && !has_row_names);
        let margin = shapes.iter().filter(|shape| has_margin && shape.right > 0).map(|shape| shape.left).min();
        let margin = margin.unwrap_or(0);

        let (written, origin) = match (&layout.columns, &first) {
            (Some(columns), _) if columns.is_empty() => {
                return Err(Failure::data(format!("{place}: `columns` is empty")));
            }
            (Some(columns), _) => (columns.clone(), "`columns`".to_owned()),
            (None, None) => {
                let skipped = layout.skip_rows.is_some_and(|rows| rows > 0) || layout.skip_footer > 0;
                let apart_from = if skipped { " but for what `skip_rows` and `skip_footer` leave out" } else { "" };
                return Err(Failure::data(format!(
                    "{place} is empty{apart_from}, so its columns are unknown; give it a header, or name them with `columns`"
                )));
            }
            (None, Some(row)) if layout.has_header() => {
                let names = row.fields[margin.min(row.fields.len() - 1)..shapes[0].right.max(1)].iter();
                let origin = format!("the header on {} {}", place.unit(), row.number);
                let unnamed = has_row_names.then(String::new).into_iter();
                (unnamed.chain(names.map(|field| field.trimmed(row.text))).collect(), origin)
            }
            (None, Some(row)) => {
                let widest = shapes.iter().map(|shape| shape.right).max().filter(|_| place.is_sheet());
                let count = widest.unwrap_or(row.fields.len()) - margin;
                ((1..=count).map(default_name).collect(), format!("{} {}", place.unit(), row.number))
            }
        };
        let names = usable_names(&written, place, remarks);
        let spaced = !place.is_sheet() && heading.is_some_and(Row::is_spaced);
        if spaced {
            remarks.push(format!("{place}: spaces after delimiters are left out, since the header has them too"));
        }
        let width = (margin + names.len()).max(padded_width(heading, data, margin + names.len()));
        let header = Self { names, margin, spaced, width, origin };
        if let Some(row) = heading.filter(|_| has_row_names && layout.columns.is_some()) {
            remarks.push(format!("{place}: the header on line {} has no name for the first column", row.number));
        }
        let heading = heading.filter(|_| !has_row_names);
        header.check_opening(heading, data, place)?;
        if let Some(row) = heading.filter(|_| layout.header.is_none()) {
            remarks.extend(header.check_names(row, data, layout, place)?);
        }
        Ok((header, data))
    }

    /// Says what is wrong with the shape of a row.
    #[inline]
    pub fn misfit(&self, row: &Row, place: &Place) -> Option<String> {
        if row.fields.len() == self.names.len() && self.margin == 0 { None } else { self.uneven(row, place) }
    }

    fn uneven(&self, row: &Row, place: &Place) -> Option<String> {
        let (count, end, origin) = (row.fields.len(), self.margin + self.names.len(), &self.origin);
        if !place.is_sheet() && (count < end || count > self.width) {
            return Some(format!(
                "the row has {} but {origin} has {}; mend the row, and quote values that hold the delimiter",
                counted(count as u64, "field"),
                self.width
            ));
        }
        let mut outside = (0..self.margin.min(count)).chain(end..count);
        let column = place.column(outside.find(|&column| !row.fields[column].is_blank(row.text))?);
        Some(format!("column {column} has a value but no name in {origin}; name all columns there, or with `columns`"))
    }

    /// Fails if a first row that the job says nothing of looks like data, and remarks on one that may be.
    fn check_names(&self, row: &Row, data: &[HeldRow], layout: &Layout, place: &Place) -> Result<Option<String>> {
        let (unit, shown, is_replaced) = (place.unit(), row.shown(80), layout.columns.is_some());
        let own = row.fields.iter().skip(self.margin).map(|field| field.trimmed(row.text).to_lowercase());
        if is_replaced && own.zip(&self.names).any(|(own, name)| own == name.to_lowercase()) {
            return Ok(None);
        }
        let advice = "set `header: false` if it is data, or `header: true` if it names the columns";
        match (likeness(row, data, self.margin, layout), is_replaced) {
            (Likeness::Data, _) | (Likeness::Years | Likeness::WholeNumbers, true) => Err(place.fault(
                row.number,
                format!("the {unit} looks like data, not like a header; {advice}. It reads: {shown}"),
            )),
            (Likeness::Names | Likeness::Years, false) => Ok(None),
            _ => Ok(Some(format!("{place}: {unit} {} is taken as the header ({shown}); {advice}", row.number))),
        }
    }

    /// A header that suits no row is at fault itself, which rejecting row after row would hide.
    fn check_opening(&self, heading: Option<&Row>, data: &[HeldRow], place: &Place) -> Result<()> {
        if let Some(row) = heading
            && let Some(misfit) = self.misfit(row, place)
        {
            return Err(place.fault(row.number, format!("{misfit}; if this is not the header, set `skip_rows`")));
        }
        let mut misfits = data.iter().map(|held| self.misfit(&held.row(), place));
        match misfits.next().flatten() {
            Some(misfit) if data.len() > 1 && misfits.all(|misfit| misfit.is_some()) => {
                let advice = place.start_advice();
                Err(place.fault(data[0].row().number, format!("{misfit}. The next rows do not fit either; {advice}")))
            }
            _ => Ok(()),
        }
    }
}

/// Whether each row starts with a name of its own, which the header has no field for: R's `write.table` does that.
fn has_row_names(opening: &[HeldRow], shapes: &[Shape], layout: &Layout) -> bool {
    let [heading, data @ ..] = opening else { return false };
    let (heading, rows): (_, Vec<_>) = (heading.row(), data.iter().map(HeldRow::row).collect());
    let width = heading.fields.len() + 1;
    let is_one_short = rows.iter().all(|row| row.fields.len() == width)
        && shapes[0].right + 1 == width
        && shapes.iter().any(|shape| shape.right == width);
    let is_as_told = layout.columns.as_ref().is_none_or(|columns| columns.len() == width);
    if !layout.has_header() || !is_one_short || !is_as_told || data[0].after_gap {
        return false;
    }
    let mut names = heading.fields.iter().chain(rows.iter().map(|row| &row.fields[0]));
    let quotes_names = names.all(|field| field.quoting != Quoting::Bare);
    let is_numbered = (1..).zip(&rows).all(|(number, row)| row.fields[0].trimmed(row.text).parse() == Ok(number));
    let has_bare_values = rows.iter().flat_map(|row| row.fields).any(|field| field.quoting == Quoting::Bare);
    let starts_here = layout.skip_rows.is_some() || matches!(find_start(shapes, false), Start::At(0));
    let is_named = layout.columns.is_some() && shapes[0].could_be_names();
    quotes_names && is_numbered || starts_here && (is_named || quotes_names && has_bare_values)
}

/// How many of the first rows lie above the header.
fn title_rows(
    opening: &[HeldRow],
    shapes: &[Shape],
    layout: &Layout,
    place: &Place,
    remarks: &mut Vec<String>,
) -> Result<usize> {
    if !layout.has_header() || layout.skip_rows.is_some() {
        return Ok(0);
    }
    let (unit, number) = (place.unit(), |at: usize| opening[at].row().number);
    match find_start(shapes, place.is_sheet()) {
        Start::At(0) => Ok(0),
        Start::At(at) => {
            remarks.push(format!(
                "{place}: the header is on {unit} {}; skipped {} above it, starting with: {}",
                number(at),
                counted(at as u64, &format!("title {unit}")),
                opening[0].row().shown(80)
            ));
            Ok(at)
        }
        Start::Doubtful { first, later: at } => Err(place.fault(
            number(at),
            format!(
                "the header may be this {unit}, below a title, or {unit} {}; set `skip_rows: {}` for this one, \
                 or `skip_rows: {}` for that one{}",
                number(first),
                number(at) - 1,
                number(first) - 1,
                if place.is_sheet() { "" } else { ", and check `delimiter`" }
            ),
        )),
    }
}

/// The fields in lines that end with a delimiter: the header, or else every row.
fn padded_width(heading: Option<&Row>, data: &[HeldRow], named: usize) -> usize {
    let width = |row: &Row| {
        let is_padding = row.fields.iter().skip(named).all(|field| field.is_blank(row.text));
        if is_padding { row.fields.len() } else { 0 }
    };
    let of_rows = data.iter().map(|held| width(&held.row())).min();
    heading.map(width).max(of_rows).unwrap_or(0)
}

pub(in crate::file) fn usable_names(
    written: &[String],
    place: &impl Display,
    remarks: &mut Vec<String>,
) -> Vec<String> {
    let filled: Vec<_> = (1..)
        .zip(written)
        .map(|(position, name)| if name.is_empty() { default_name(position) } else { name.clone() })
        .collect();
    let names = distinct_names(filled.iter().map(String::as_str));
    let mut changed = (1..).zip(written.iter().zip(&names)).filter(|(_, (written, name))| written != name);
    for (position, (written, name)) in changed.by_ref().take(20) {
        let fault = if written.is_empty() { "has no name".to_owned() } else { format!("repeats {written}") };
        remarks.push(format!("{place}: column {position} {fault}, and is read as {name}"));
    }
    if let more @ 1.. = changed.count() {
        remarks.push(format!("{place}: named {} in the same way", counted(more as u64, "more column")));
    }
    names
}

fn default_name(position: usize) -> String {
    format!("column_{position}")
}
