//! Has Oracle parse and describe a statement without running it, which the `oracle` crate has no call for.

use oracle::sql_type::OracleType;
use phaseline_values::{Failure, Result};

use super::errors::{self, failure};
use super::link::Link;
use super::types::NO_SCALE;
use crate::places::Column;
use crate::statement::Sql;

const QUERIES: [&str; 2] = ["SELECT", "WITH"];
/// The `charsetform` of NCHAR and its kin.
const NATIONAL: i32 = 2;

pub type Columns = Vec<(String, OracleType)>;

/// Parsing any other statement, such as a definition, could run it.
pub fn is_safe(sql: &Sql<'_>) -> bool {
    sql.is(&QUERIES) || sql.is(&["INSERT", "UPDATE", "DELETE", "MERGE", "BEGIN", "DECLARE"])
}

/// A query's columns, or the database's objection. A statement that is not safe to parse passes unchecked.
pub fn columns(link: &Link, sql: &Sql<'_>) -> Result<Result<Columns>> {
    if !is_safe(sql) {
        return Ok(Ok(Vec::new()));
    }
    link.check()?;
    let answer = || {
        let (text, is_query) = ((&sql.text, &OracleType::CLOB), i32::from(sql.is(&QUERIES)));
        let (number, message, list) = (OracleType::Number(0, 0), OracleType::Varchar2(2000), OracleType::CLOB);
        let block = include_str!("parse.sql");
        let done = link.connection().execute(block, &[&text, &is_query, &number, &number, &message, &list])?;
        let Some(code): Option<i32> = done.bind_value(4)? else { return done.bind_value(6).map(Ok) };
        let (offset, message): (Option<usize>, String) = (done.bind_value(3)?, done.bind_value(5)?);
        Ok(Err(errors::refusal(code.abs(), &message, offset.unwrap_or(0))))
    };
    let list: Result<Option<String>> = answer().map_err(|error| Failure { place: None, ..failure(error) })?;
    Ok(list.map(|list| list.unwrap_or_default().split_terminator('\0').map(column).collect()))
}

pub fn placed((name, of): (String, OracleType)) -> Column {
    use OracleType::{CLOB, Char, Long, NCLOB, NVarchar2, Varchar2};
    Column { name, is_text: matches!(of, Varchar2(_) | NVarchar2(_) | Char(_) | CLOB | NCLOB | Long), is_filled: true }
}

/// Reads one entry of the list: type code, precision, scale, character set form, size and name.
pub fn column(entry: &str) -> (String, OracleType) {
    let mut parts = entry.splitn(6, ' ');
    let [code, precision, scale, form, size]: [i32; 5] =
        std::array::from_fn(|_| parts.next().and_then(|part| part.parse().ok()).unwrap_or(0));
    let (precision, digits, size) = (precision as u8, scale as u8, size.unsigned_abs());
    let of = match code {
        1 | 96 if form == NATIONAL => OracleType::NVarchar2(size / 2),
        96 => OracleType::Char(size),
        2 if precision > 0 && scale == i32::from(NO_SCALE) => OracleType::Float(precision),
        2 => OracleType::Number(precision, scale as i8),
        8 => OracleType::Long,
        11 | 69 | 208 => OracleType::Rowid,
        12 | 13 => OracleType::Date,
        23 => OracleType::Raw(size),
        24 => OracleType::LongRaw,
        58 | 109 => OracleType::Xml,
        100 => OracleType::BinaryFloat,
        101 => OracleType::BinaryDouble,
        112 if form == NATIONAL => OracleType::NCLOB,
        112 => OracleType::CLOB,
        113 => OracleType::BLOB,
        114 => OracleType::BFILE,
        119 => OracleType::Json,
        180 | 187 => OracleType::Timestamp(digits),
        181 | 188 => OracleType::TimestampTZ(digits),
        182 | 189 => OracleType::IntervalYM(precision),
        183 | 190 => OracleType::IntervalDS(precision, digits),
        231 | 232 => OracleType::TimestampLTZ(digits),
        252 => OracleType::Boolean,
        // Oracle converts text to any other type, or refuses it.
        _ => OracleType::Varchar2(size),
    };
    (parts.next().unwrap_or_default().to_owned(), of)
}
