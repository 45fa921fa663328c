//! Chooses a file's delimiter, by what each of the usual ones makes of its first lines.

use csv_nose::{Quote, Sniffer};

use super::USUAL_DELIMITERS;
use super::split::{NO_DELIMITER, split};
use crate::file::Layout;
use crate::file::table::{Field, OPENING_ROWS, Quoting, looks_like_value};

#[derive(Clone, Copy)]
pub(super) struct Sample<'s> {
    pub text: &'s [u8],
    /// The file ends where `text` does.
    pub is_whole: bool,
}

/// The sample as one delimiter splits it.
struct Trial<'s> {
    delimiter: u8,
    /// As far as it was split.
    text: &'s [u8],
    /// The records that hold anything. One with a stray quote has no fields.
    records: Vec<Vec<Field>>,
    /// The most common number of fields above one, and how many records have it.
    width: usize,
    agreeing: usize,
}

/// Fails with two delimiters that suit the sample equally well.
pub(super) fn choose(sample: Sample, layout: &Layout) -> Result<u8, [u8; 2]> {
    let mut trials: Vec<_> =
        USUAL_DELIMITERS.iter().filter_map(|&delimiter| Trial::new(sample, delimiter, layout)).collect();
    trials.retain(|trial| !trial.is_one_column(layout));
    prefer(&mut trials, Trial::separates_values);
    if let Some(columns) = &layout.columns {
        prefer(&mut trials, |trial| trial.width == columns.len());
    }
    prefer(&mut trials, |trial| trial.agreeing == trial.records.len());
    let most = trials.iter().map(|trial| trial.agreeing).max().unwrap_or(0);
    trials.retain(|trial| trial.agreeing * 2 >= most);
    if layout.has_header() && trials.iter().any(|trial| trial.agreeing < trial.records.len()) {
        prefer(&mut trials, Trial::starts_with_names);
    }
    let most = trials.iter().map(|trial| trial.agreeing).max();
    prefer(&mut trials, |trial| Some(trial.agreeing) == most);
    prefer(&mut trials, |trial| !trial.is_punctuation());
    prefer(&mut trials, |trial| trial.records[0].len() == trial.width);
    // Values hardly ever hold a tab, but one may line up the fields after another delimiter.
    prefer(&mut trials, |trial| (trial.delimiter == b'\t') != trial.has_aligning_tabs());
    trials.sort_by_key(|trial| std::cmp::Reverse(trial.width));
    match trials.as_slice() {
        [] => Ok(NO_DELIMITER),
        [only] => Ok(only.delimiter),
        [widest, next, ..] if widest.width > next.width && sniffed(widest.text) == Some(widest.delimiter) => {
            Ok(widest.delimiter)
        }
        [one, other, ..] => Err([one.delimiter, other.delimiter]),
    }
}

/// Keeps the trials that pass `test`, if there is a choice and any does.
fn prefer<'s>(trials: &mut Vec<Trial<'s>>, test: impl Fn(&Trial<'s>) -> bool) {
    if trials.len() > 1 && trials.iter().any(&test) {
        trials.retain(test);
    }
}

/// The sniffer weighs the types of the values too. It starts threads, so it is asked only when shapes do not decide.
fn sniffed(text: &[u8]) -> Option<u8> {
    Sniffer::new().quote(Quote::Some(b'"')).sniff_bytes(text).ok().map(|found| found.dialect.delimiter)
}

impl<'s> Trial<'s> {
    /// None if the delimiter splits no line.
    fn new(Sample { text, is_whole }: Sample<'s>, delimiter: u8, layout: &Layout) -> Option<Self> {
        memchr::memchr(delimiter, text)?;
        let (mut records, mut fields, mut end, mut overflows) = (Vec::new(), Vec::new(), 0, false);
        while end < text.len() && records.len() < OPENING_ROWS {
            let Ok(record) = split(text, end, is_whole, delimiter, &mut fields) else {
                // The reader will say what is wrong with a first line that is too wide, or is cut short.
                overflows = records.is_empty() && fields.len() > 1;
                records.extend(overflows.then(|| fields.clone()));
                break;
            };
            if !fields.iter().all(|field| field.is_blank(text)) {
                records.push(if record.stray.is_some() { Vec::new() } else { fields.clone() });
            }
            end = record.end;
        }
        if is_whole && end == text.len() {
            let footer = usize::try_from(layout.skip_footer).unwrap_or(usize::MAX);
            records.truncate(records.len().saturating_sub(footer));
        }
        let with_width = |width| records.iter().filter(|fields| fields.len() == width).count();
        let widths = records.iter().map(Vec::len).filter(|&width| width > 1);
        let (agreeing, width) = widths.map(|width| (with_width(width), width)).max()?;
        Some(Self { delimiter, text: if overflows { text } else { &text[..end] }, records, width, agreeing })
    }

    /// Not just a mark at the end of each line.
    fn separates_values(&self) -> bool {
        self.records.iter().any(|fields| fields.iter().filter(|field| !field.is_blank(self.text)).count() > 1)
    }

    /// Whether the first of the evenly split records could be a header.
    fn starts_with_names(&self) -> bool {
        let is_even = |at: usize| self.records.get(at).is_none_or(|fields| fields.len() == self.width);
        let first = (0..self.records.len()).find(|&at| is_even(at) && is_even(at + 1));
        first.is_some_and(|at| self.has_names(&self.records[at]))
    }

    fn has_names(&self, fields: &[Field]) -> bool {
        !fields.iter().any(|field| looks_like_value(&field.trimmed(self.text)))
    }

    /// Whether the delimiter is only part of some values, below a header that it does not split.
    fn is_one_column(&self, layout: &Layout) -> bool {
        if layout.columns.as_ref().is_some_and(|columns| columns.len() > 1) {
            return false;
        }
        let Some(first_split) = self.records.iter().position(|fields| fields.len() > 1) else { return true };
        let is_told =
            layout.columns.is_some() || (layout.has_header() && layout.skip_rows.is_some() && first_split > 0);
        if first_split == 0 && !is_told {
            return false;
        }
        let rest = &self.records[first_split..];
        let is_number = |fields: &Vec<Field>| match fields.as_slice() {
            [first, .., last] => {
                let line = String::from_utf8_lossy(&self.text[first.range.start..last.range.end]);
                let is_grouped = fields.len() == 2 || fields[1..].iter().all(|field| self.starts_with_group(field));
                is_grouped && looks_like_value(line.trim()) && self.gaps(fields).all(|at| self.is_in_number(at))
            }
            _ => true,
        };
        let is_rare = rest.iter().filter(|fields| fields.len() > 1).count() * 2 <= rest.len();
        let is_text = self.separates_values() && (self.delimiter != b',' || self.is_punctuation());
        rest.iter().all(is_number) || (is_text && (is_rare || is_told))
    }

    /// Whether each delimiter stands where a comma does in a number or a sentence.
    fn is_punctuation(&self) -> bool {
        let mut gaps = self.records.iter().flat_map(|fields| self.gaps(fields));
        self.delimiter != b'\t' && gaps.all(|at| self.is_in_number(at) || self.text.get(at + 1) == Some(&b' '))
    }

    fn has_aligning_tabs(&self) -> bool {
        let tabs = || memchr::memchr_iter(b'\t', self.text);
        tabs().next().is_some() && tabs().all(|at| at > 0 && USUAL_DELIMITERS.contains(&self.text[at - 1]))
    }

    /// Where the delimiters of a record are, or the quotes just before them.
    fn gaps<'f>(&self, fields: &'f [Field]) -> impl Iterator<Item = usize> + use<'f> {
        fields.iter().rev().skip(1).map(|field| field.range.end)
    }

    fn is_in_number(&self, at: usize) -> bool {
        at > 0 && matches!(self.text.get(at - 1..at + 2), Some([b'0'..=b'9', b',', b'0'..=b'9']))
    }

    fn starts_with_group(&self, field: &Field) -> bool {
        let digits = self.text[field.range.clone()].iter().take_while(|byte| byte.is_ascii_digit()).count();
        field.quoting == Quoting::Bare && digits == 3
    }
}
