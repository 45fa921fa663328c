//! Tells a header from the first row of a file that has none, by comparing it with the rows below.

use super::row::{HeldRow, Row, looks_like_value};
use crate::file::Layout;

/// How programs write a missing value.
const NO_VALUE: [&str; 8] = ["", "null", "na", "n/a", "nan", "none", "\\n", "-"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Likeness {
    Names,
    /// It has years above numbers, as a pivot table does.
    Years,
    /// It has whole numbers above numbers, which may be either.
    WholeNumbers,
    Data,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Words,
    Number,
    /// A date or a time.
    Moment,
    Boolean,
}

fn kind(text: &str, layout: &Layout) -> Option<Kind> {
    let is_null = NO_VALUE.iter().any(|null| null.eq_ignore_ascii_case(text));
    if is_null || layout.null_values.iter().any(|null| null == text) {
        return None;
    }
    let parts_digits =
        |pair: &[u8]| pair[0].is_ascii_digit() && matches!(pair[1], b':' | b'/' | b'-') && pair[2].is_ascii_digit();
    let is_dotted_date = matches!(text.split('.').collect::<Vec<_>>()[..], [_, month, _] if month.len() <= 2);
    Some(match text {
        _ if !looks_like_value(text) => Kind::Words,
        _ if text.starts_with(char::is_alphabetic) => Kind::Boolean,
        _ if is_dotted_date || text.as_bytes().windows(3).any(parts_digits) => Kind::Moment,
        _ => Kind::Number,
    })
}

/// `margin` columns lie to the left of the table.
pub(super) fn likeness(first: &Row, below: &[HeldRow], margin: usize, layout: &Layout) -> Likeness {
    let cell = |row: &Row, column: usize| row.fields.get(column).map(|it| it.trimmed(row.text)).unwrap_or_default();
    let (mut numbers, mut is_data, mut has_words) = (Vec::new(), false, false);
    for column in margin..first.fields.len() {
        let name = cell(first, column);
        let kinds: Vec<_> = below.iter().filter_map(|held| kind(&cell(&held.row(), column), layout)).collect();
        let is_usual = |wanted| kinds.iter().filter(|&&kind| kind == wanted).count() * 2 > kinds.len();
        let usual = [Kind::Number, Kind::Moment, Kind::Boolean].into_iter().find(|&kind| is_usual(kind));
        match (kind(&name, layout), usual) {
            // The corner of a pivot table.
            (None, _) if column == margin && name.is_empty() && is_usual(Kind::Words) => return Likeness::Names,
            (None, _) => {}
            (Some(own), Some(usual)) if own != usual => return Likeness::Names,
            (Some(Kind::Words), _) => has_words = true,
            (Some(_), None) if !kinds.is_empty() => {}
            (Some(Kind::Number), _) if !name.contains(['.', ',']) => numbers.push(name),
            // Above no values at all, it may be a pivot table's date.
            (Some(Kind::Moment), None) if !name.contains(':') => numbers.push(name),
            (Some(_), _) => is_data = true,
        }
    }
    let key = |row: &Row| cell(row, margin).parse::<u32>().ok().map(u64::from);
    let is_counted = key(first).is_some_and(|first| {
        !below.is_empty() && (first + 1..).zip(below).take(3).all(|(next, held)| key(&held.row()) == Some(next))
    });
    let is_year = |name: &String| matches!(name.parse(), Ok(1900..=2099));
    match numbers.as_slice() {
        _ if is_data || (is_counted && has_words) => Likeness::Data,
        [] => Likeness::Names,
        numbers if numbers.iter().all(is_year) => Likeness::Years,
        _ => Likeness::WholeNumbers,
    }
}
