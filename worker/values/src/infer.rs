//! Finds the type that every value of a spelled column fits with nothing lost.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Schema, SchemaRef, TimeUnit};

use crate::calendar::{self, Moment, NANOS_PER_SECOND, SECONDS_PER_DAY};
use crate::column::{self, Spelling};
use crate::misfit::shortened;
use crate::notation::unmarked;
use crate::number::{Number, read_float};

/// A column is plainly text, and is read no further, once this many more of its values have no type than have one.
const MOST_STRAYS_AHEAD: u64 = 1000;

#[derive(Clone)]
pub struct Inference {
    schema: SchemaRef,
    /// `None` for a column that is not spelled.
    columns: Vec<Option<Column>>,
    rows: u64,
}

impl Inference {
    pub fn new(schema: SchemaRef) -> Self {
        let columns = schema.fields().iter().map(|field| column::spelling(field).map(Column::new)).collect();
        Self { schema, columns, rows: 0 }
    }

    pub fn observe(&mut self, batch: &RecordBatch) {
        for (column, array) in self.columns.iter_mut().zip(batch.columns()) {
            if let (Some(column), Some(strings)) = (column, array.as_string_opt()) {
                column.observe(strings, self.rows);
            }
        }
        self.rows += batch.num_rows() as u64;
    }

    /// One for each column that mostly has one type, and is text only because of its other values.
    pub fn remarks(&self) -> Vec<String> {
        let columns = self.schema.fields().iter().zip(&self.columns);
        columns.filter_map(|(field, column)| column.as_ref()?.remark(field.name())).collect()
    }

    /// The schema of [`View::Typed`](crate::View::Typed). Converting the observed rows to it cannot fail.
    pub fn finish(self) -> SchemaRef {
        let fields = self.schema.fields().iter().zip(self.columns).map(|(field, column)| match column {
            Some(column) => Arc::new(column::settled(&unmarked(field), column.data_type())),
            None => unmarked(field),
        });
        Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), self.schema.metadata().clone()))
    }
}

#[derive(Clone)]
struct Column {
    spelling: Spelling,
    guess: Guess,
    /// How many values fit the guess, and how many do not.
    fitting: u64,
    strays: u64,
    /// Its row, from 1, and its text.
    first_stray: Option<(u64, String)>,
}

impl Column {
    fn new(spelling: Spelling) -> Self {
        let guess = match spelling {
            Spelling::Any => Guess::Nothing,
            Spelling::Decimal => Guess::Numbers(Numbers { beyond_bigint: true, ..Numbers::default() }),
            Spelling::Float => Guess::Floats,
            Spelling::Number => Guess::Numbers(Numbers { is_measured: true, is_certain: true, ..Numbers::default() }),
            Spelling::Quoted => Guess::Moments(Moments::default()),
        };
        Self { spelling, guess, fitting: 0, strays: 0, first_stray: None }
    }

    fn observe(&mut self, strings: &StringArray, rows_before: u64) {
        for (row, text) in (rows_before + 1..).zip(strings) {
            if self.strays > self.fitting + MOST_STRAYS_AHEAD {
                return;
            }
            let Some(text) = text.map(str::as_bytes) else { continue };
            if self.guess.admit(text.trim_ascii()) {
                self.fitting += 1;
            } else {
                self.strays += 1;
                // The empty string may be a blank, which is NULL once the other strays are gone.
                if self.first_stray.as_ref().is_none_or(|(_, first)| first.is_empty() && !text.is_empty()) {
                    self.first_stray = Some((row, shortened(text)));
                }
            }
        }
    }

    fn data_type(self) -> DataType {
        if self.strays > 0 { DataType::Utf8 } else { self.guess.data_type().unwrap_or(DataType::Utf8) }
    }

    fn remark(&self, name: &str) -> Option<String> {
        let (row, value) = self.first_stray.as_ref().filter(|_| self.spelling == Spelling::Any)?;
        // Codes such as `01234` are meant to be text.
        let is_code = value.starts_with('0') && value.bytes().all(|byte| byte.is_ascii_digit());
        let kind = match self.guess {
            _ if is_code || self.strays > self.fitting => return None,
            Guess::Booleans => "booleans",
            Guess::Moments(_) => "dates or timestamps",
            _ => "numbers",
        };
        let (fitting, all) = (self.fitting, self.fitting + self.strays);
        Some(format!(
            "column {name:?} is text, and sorts and compares as text, though {fitting} of its {all} values are {kind}: \
             row {row} has {value:?}; if that stands for no value, list it in `null_values`, \
             or give the column a type with `schema`"
        ))
    }
}

/// What the values so far have been.
#[derive(Clone)]
enum Guess {
    Nothing,
    Booleans,
    Numbers(Numbers),
    Floats,
    Moments(Moments),
}

impl Guess {
    /// False if `text` leaves no type but text.
    #[inline]
    fn admit(&mut self, text: &[u8]) -> bool {
        match self {
            Self::Nothing => self.start(text),
            Self::Booleans => text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false"),
            Self::Numbers(numbers) => numbers.admit(text),
            Self::Floats => read_float::<f64>(text).is_ok(),
            Self::Moments(moments) => moments.admit(text),
        }
    }

    #[cold]
    fn start(&mut self, text: &[u8]) -> bool {
        let guesses = [Self::Booleans, Self::Numbers(Numbers::default()), Self::Moments(Moments::default())];
        let fitting = guesses.into_iter().find_map(|mut guess| guess.admit(text).then_some(guess));
        fitting.map(|guess| *self = guess).is_some()
    }

    fn data_type(self) -> Option<DataType> {
        match self {
            Self::Nothing => Some(DataType::Null),
            Self::Booleans => Some(DataType::Boolean),
            Self::Numbers(numbers) => numbers.data_type(),
            Self::Floats => Some(DataType::Float64),
            Self::Moments(moments) => Some(moments.data_type()),
        }
    }
}

#[derive(Clone, Default)]
struct Numbers {
    /// The most digits before the point, and after it.
    whole: i64,
    scale: i64,
    beyond_bigint: bool,
    beyond_double: bool,
    has_exponent: bool,
    /// Some value has a point or a signed exponent, so `12E3` is not a product code.
    is_measured: bool,
    /// The source says that these are numbers, however they are spelled.
    is_certain: bool,
}

impl Numbers {
    #[inline]
    fn admit(&mut self, text: &[u8]) -> bool {
        let Ok(number) = Number::read(text) else { return false };
        // These spellings mean more than their number: a postcode, a phone number, an item in a list.
        let is_code = matches!(number.whole, [b'0', _, ..]) || matches!(text, [b'+', ..] | [.., b'.'] | b"-0");
        if is_code && !self.is_certain {
            return false;
        }
        let whole = match number.exponent {
            None if number.whole == b"0" => 0,
            None => number.whole.len() as i64,
            Some(_) => number.magnitude().unwrap_or(0),
        };
        self.whole = self.whole.max(whole);
        self.scale = self.scale.max(number.scale());
        if number.exponent.is_some() {
            self.has_exponent = true;
            self.is_measured |= text[1..].iter().any(|byte| matches!(byte, b'+' | b'-'));
        }
        self.is_measured |= !number.fraction.is_empty();
        self.beyond_bigint |= whole > 18 && !number.to_i128(0).is_ok_and(|value| i64::try_from(value).is_ok());
        self.beyond_double = self.beyond_double || !number.survives_a_double(text);
        true
    }

    fn data_type(self) -> Option<DataType> {
        let precision = u8::try_from((self.whole + self.scale).max(1)).unwrap_or(u8::MAX);
        match precision {
            _ if self.has_exponent && !self.is_measured => None,
            _ if self.scale == 0 && !self.beyond_bigint => Some(DataType::Int64),
            _ if precision <= DECIMAL128_MAX_PRECISION => Some(DataType::Decimal128(precision, self.scale as i8)),
            _ if self.has_exponent && !self.beyond_double => Some(DataType::Float64),
            ..=DECIMAL256_MAX_PRECISION => Some(DataType::Decimal256(precision, self.scale as i8)),
            _ => None,
        }
    }
}

#[derive(Clone, Default)]
struct Moments {
    has_time: bool,
    has_offset: bool,
    lacks_offset: bool,
    needs_nanos: bool,
    /// Nanoseconds only reach from 1677 to 2262.
    beyond_nanos: bool,
}

impl Moments {
    #[inline]
    fn admit(&mut self, text: &[u8]) -> bool {
        // With a longer year, it is more likely a part number.
        let (Some(b'-'), Ok(moment)) = (text.get(4), Moment::read(text, calendar::NOT_A_DATE)) else { return false };
        let time = moment.time.unwrap_or(0);
        let seconds = moment.days * SECONDS_PER_DAY + time / NANOS_PER_SECOND - moment.offset.unwrap_or(0);
        self.has_time |= moment.time.is_some();
        self.has_offset |= moment.offset.is_some();
        self.lacks_offset |= moment.offset.is_none();
        self.needs_nanos |= time % 1000 != 0;
        self.beyond_nanos |= seconds.abs() >= i64::MAX / NANOS_PER_SECOND;
        !(self.has_offset && self.lacks_offset || self.needs_nanos && self.beyond_nanos)
    }

    fn data_type(self) -> DataType {
        let unit = if self.needs_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        let zone = self.has_offset.then(|| calendar::UTC.into());
        if self.has_time { DataType::Timestamp(unit, zone) } else { DataType::Date32 }
    }
}
