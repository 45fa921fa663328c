//! Parameter types: which one a spelling has, and whether a text fits one.

use jiff::civil::Time;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use crate::sql::{Type, Value};

impl Type {
    pub const NAMED: [(&str, Self); 9] = [
        ("text", Self::Text),
        ("int", Self::Int),
        ("decimal", Self::Decimal),
        ("boolean", Self::Boolean),
        ("date", Self::Date),
        ("timestamp", Self::Timestamp),
        ("name", Self::Name),
        ("list", Self::List),
        ("sql", Self::Sql),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(_, kind)| *kind == self).map_or("", |(name, _)| name)
    }

    /// Takes the place of a value that is not known yet, so that SQL which uses it can be checked.
    pub fn stand_in(self, now: &jiff::ZonedDateTime) -> Value {
        match self {
            Self::Text => Value::Text("1".into()),
            Self::Name => Value::Name("x".into()),
            Self::List => Value::List(vec![Self::Text.stand_in(now)]),
            _ => self.sample(now),
        }
    }

    /// Completes "the parameter takes …".
    pub fn wanted(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Int => "a whole number",
            Self::Decimal => "a number such as 19.99",
            Self::Boolean => "true or false",
            Self::Date => "a date such as 2027-03-01",
            Self::Timestamp => "a timestamp such as 2027-03-01 06:30:00, with an offset if clocks change at that time",
            Self::Name => "a plain or dotted name such as reports.totals",
            Self::List => "a list such as a,b,c or [a, b, c]",
            Self::Sql => "SQL text",
        }
    }

    /// The type of an unquoted value. Whatever another type would respell, such as `007` or `NO`, is text.
    pub fn of_spelling(text: &str) -> Self {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let is_padded = matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..]);
        let is_bare_number = !is_padded && !digits.starts_with(['+', '.']) && !digits.ends_with('.');
        let candidates: &[Self] = match text {
            "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => return Self::Boolean,
            _ if is_bare_number => &[Self::Int, Self::Decimal, Self::Date, Self::Timestamp],
            _ => &[],
        };
        candidates.iter().copied().find(|kind| kind.read(text, &TimeZone::UTC).is_some()).unwrap_or(Self::Text)
    }

    /// The one type that suits values of all these types.
    pub fn common(types: impl Iterator<Item = Self>) -> Option<Self> {
        types.reduce(|one, other| match (one, other) {
            _ if one == other => one,
            (Self::Int, Self::Decimal) | (Self::Decimal, Self::Int) => Self::Decimal,
            _ => Self::Text,
        })
    }

    /// Reads a single value; a list is read item by item.
    pub fn read(self, text: &str, zone: &TimeZone) -> Option<Value> {
        let trimmed = text.trim();
        let unsigned = trimmed.strip_prefix(['-', '+']).unwrap_or(trimmed);
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let starts_with_date = matches!(trimmed.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, ..]);
        match self {
            Self::Text => Some(Value::Text(text.to_owned())),
            Self::Sql => Some(Value::Sql(text.to_owned())),
            Self::Int => is_digits(unsigned).then(|| Value::Int(trimmed.to_owned())),
            Self::Decimal => is_digits(&unsigned.replacen('.', "", 1)).then(|| Value::Decimal(trimmed.to_owned())),
            Self::Boolean => boolean(trimmed).map(Value::Boolean),
            Self::Date if starts_with_date && trimmed.len() == 10 => trimmed.parse().ok().map(Value::Date),
            Self::Timestamp if starts_with_date => timestamp(trimmed, zone).map(Value::Timestamp),
            Self::Name => trimmed.split('.').all(is_identifier).then(|| Value::Name(trimmed.to_owned())),
            Self::Date | Self::Timestamp | Self::List => None,
        }
    }
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// A name that no database needs in quotes for the characters it holds.
pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_') && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// A time without an offset is in the job's zone, and must occur there exactly once.
fn timestamp(text: &str, zone: &TimeZone) -> Option<jiff::ZonedDateTime> {
    let pieces = Pieces::parse(text).ok()?;
    let written = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let written_in = match pieces.to_numeric_offset() {
        Some(offset) => TimeZone::fixed(offset),
        None => pieces.to_time_zone().ok()?.unwrap_or_else(|| zone.clone()),
    };
    let instant = written_in.to_ambiguous_timestamp(written);
    let instant = if pieces.time().is_some() { instant.unambiguous() } else { instant.compatible() };
    Some(instant.ok()?.to_zoned_datetime(zone.clone()))
}
