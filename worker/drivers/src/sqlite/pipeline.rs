//! Runs many calls in one visit to the connection's thread.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use phaseline_values::text::Texts;
use phaseline_values::{Failure, FailureKind, Misfit, Result};
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, Statement};

use super::connect::Controls;
use super::declared::{exact_double, exact_number, is_bytes};
use super::errors::failure;
use super::read::Reader;
use super::session::counted;
use super::uses::{self, Uses};
use super::write::NOT_A_NUMBER;
use crate::pipeline::{Answer, Call, Parameter, Template};

struct Ready<'a> {
    statement: Statement<'a>,
    values: Vec<(&'a Parameter, Texts<'a>, Uses)>,
    /// Set if it has a result, and that is wanted.
    columns: Option<SchemaRef>,
    outdates: bool,
}

impl<'a> Ready<'a> {
    fn new(connection: &'a Connection, template: &'a Template) -> Result<Self> {
        let (statement, parameters) = (connection.prepare(&template.text).map_err(failure)?, &template.parameters);
        let is_plain = |it: &Parameter| match it.field.data_type() {
            integer if integer.is_integer() => !it.respelled && *integer != DataType::UInt64,
            other => !other.is_numeric() && *other != DataType::Boolean && !is_nested(it),
        };
        let uses = match parameters.iter().all(|it| is_plain(it)) {
            true => None,
            false => uses::of(connection, &template.text, parameters.len()).ok(),
        };
        let values = parameters.iter().enumerate().map(|(index, parameter)| {
            let uses = uses.as_ref().map(|uses| uses[index]).unwrap_or_default();
            Ok((&**parameter, Texts::new(&parameter.values)?, uses))
        });
        let (values, outdates) = (values.collect::<Result<_>>()?, template.outdates_prepared());
        let columns = if template.wants_result { Reader::columns(&statement)? } else { None };
        Ok(Self { statement, values, columns, outdates })
    }

    fn bind(&mut self, row: usize, text: &mut Vec<u8>) -> Result<()> {
        for (index, (parameter, texts, uses)) in self.values.iter().enumerate() {
            text.clear();
            let value = match texts.write(row, text)? {
                false => ValueRef::Null,
                true if is_bytes(parameter.values.data_type()) => {
                    *text = hex::decode(&text[b"\\x".len()..]).map_err(|error| Failure::internal(error.to_string()))?;
                    ValueRef::Blob(text)
                }
                true if is_nested(parameter) && uses.takes_number() && matches!(&text[..], b"true" | b"false") => {
                    ValueRef::Integer((text == b"true").into())
                }
                true => value(text, parameter.field.data_type(), *uses)
                    .map_err(|misfit| parameter.misfit(row, misfit, &parameter.field, text))?,
            };
            self.statement.raw_bind_parameter(index + 1, ToSqlOutput::Borrowed(value)).map_err(failure)?;
        }
        Ok(())
    }
}

/// A field inside a column, such as `order.paid`, comes as text whatever its type.
fn is_nested(parameter: &Parameter) -> bool {
    parameter.field.data_type().is_string() && parameter.field.name().contains('.')
}

fn value<'t>(text: &'t [u8], of_type: &DataType, uses: Uses) -> Result<ValueRef<'t>, Misfit> {
    let numeral = || str::from_utf8(text.trim_ascii()).unwrap_or_default();
    let number = match of_type {
        _ if uses.keeps_spelling() => return Ok(ValueRef::Text(text)),
        DataType::Boolean => Ok(ValueRef::Integer(numeral().eq_ignore_ascii_case("true").into())),
        float if float.is_floating() => {
            numeral().parse().ok().filter(|double: &f64| !double.is_nan()).map(ValueRef::Real).ok_or(NOT_A_NUMBER)
        }
        // As in a literal, `2.0` does not divide as an integer.
        DataType::Decimal128(_, 1..) | DataType::Decimal256(_, 1..) => {
            exact_double(numeral()).or_else(|| exact_number(numeral())).ok_or(Misfit::Rounded)
        }
        number if number.is_numeric() => exact_number(numeral()).ok_or(Misfit::Rounded),
        _ => return Ok(ValueRef::Text(text)),
    };
    number.or_else(|misfit| if uses.only_carries() { Ok(ValueRef::Text(text)) } else { Err(misfit) })
}

/// Returns the answers, and why the call after them failed.
pub fn run(
    connection: &Connection,
    controls: &Controls,
    calls: &[Call],
    mut deliver: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<(Vec<Answer>, Option<Failure>)> {
    let (mut templates, mut answers, mut text) = (HashMap::new(), Vec::with_capacity(calls.len()), Vec::new());
    let (mut reading, mut refusal) = (None::<(usize, Reader)>, None);
    for call in calls {
        let ready = controls.check().and_then(|()| {
            let ready = match templates.entry(call.template_id()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Ready::new(connection, &call.template)?),
            };
            ready.bind(call.row, &mut text).map(|()| ready)
        });
        let Ok(Ready { statement, columns, outdates, .. }) = ready else {
            refusal = ready.err();
            break;
        };
        let is_other = |(id, _): &mut (usize, _)| *outdates || columns.is_some() && *id != call.template_id();
        if let Some((_, reader)) = reading.take_if(is_other) {
            reader.finish(&mut deliver)?;
        }
        let reader =
            columns.is_some().then(|| reading.get_or_insert_with(|| (call.template_id(), Reader::new(statement))));
        let executed = counted(connection, statement, reader.map(|(_, reader)| (reader, &mut deliver as _)));
        match executed {
            Ok(executed) => answers.push(Answer { executed, changed: None, columns: columns.clone() }),
            Err(failure) if failure.kind != FailureKind::Sql => return Err(failure),
            Err(failure) => {
                refusal = Some(failure);
                break;
            }
        }
        if *outdates {
            templates.clear();
        }
    }
    if let Some((_, reader)) = reading {
        reader.finish(&mut deliver)?;
    }
    Ok((answers, refusal))
}
