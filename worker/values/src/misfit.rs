//! Why one value does not fit a type.

use arrow::datatypes::{DataType, Field};

use crate::{Failure, column};

/// How much of a value a message shows.
const SHOWN_CHARS: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Misfit {
    /// Holds the accepted form.
    #[error("expected {0}")]
    Unreadable(&'static str),
    #[error("it is out of range")]
    OutOfRange,
    #[error("only a float, or a numeric with no precision, holds NaN and infinity; cast it to one, or make it NULL")]
    NotFinite,
    #[error("it would be rounded; round it in a transform, or use a type with more digits")]
    Rounded,
    #[error("its time of day would be lost; cast it to a date in a transform, or use a timestamp")]
    TimeOfDay,
    #[error("it has {0} characters; shorten it in a transform, or use a wider type")]
    TooLong(usize),
    #[error("it has {0} bytes; shorten it in a transform, or use a wider type")]
    TooManyBytes(usize),
    #[error("clocks skip that time in the job's timezone; give the value an offset, or set `timezone`")]
    SkippedTime,
    #[error("that time occurs twice in the job's timezone; give the value an offset, or set `timezone`")]
    RepeatedTime,
}

impl Misfit {
    /// The failure for `value`, bound for `target`. `row` counts from 1 over the whole stream.
    pub fn at(self, row: u64, target: &Field, value: &[u8]) -> Failure {
        let (shown, name, type_name) = (shortened(value), target.name(), column::type_name(target));
        let why = match (self, target.data_type()) {
            // Most databases have no type with more digits.
            (Self::Rounded, &DataType::Timestamp(unit, _)) => {
                let kept =
                    ["second", "millisecond", "microsecond"][column::second_digits(target, unit).min(6) as usize / 3];
                format!(
                    "it would be rounded; cut it in a transform with date_trunc('{kept}', {name:?}), or load it as text"
                )
            }
            _ => self.to_string(),
        };
        Failure::data(format!("row {row}, column {name:?}: {shown:?} does not fit {type_name}: {why}"))
    }
}

pub(crate) fn shortened(value: &[u8]) -> String {
    let start = String::from_utf8_lossy(&value[..value.len().min(4 * SHOWN_CHARS + 1)]);
    let mut shown: String = start.chars().take(SHOWN_CHARS).collect();
    if shown.len() < start.len() {
        shown.push('…');
    }
    shown
}
