//! Bound values as text, which the server reads as the parameter's type.

use std::ops::Range;

use arrow::array::Array;
use jiff::tz::TimeZone;
use phaseline_values::convert::{self, Converted};
use phaseline_values::text::Texts;
use phaseline_values::{Failure, Misfit, Result};
use postgres_protocol::Oid;
use serde_json::value::RawValue;
use tokio_postgres::types::{Kind, Type};

use super::prepared::Prepared;
use crate::pipeline::{Parameter, Template};
use crate::postgres::data::{binary_field, write_array};

/// One parameter's values in some rows.
pub struct Values {
    bytes: Vec<u8>,
    /// `None` is NULL.
    each: Vec<Result<Option<Range<usize>>, Box<Failure>>>,
}

impl Values {
    /// One for each of the template's parameters.
    pub(super) fn of(
        template: &Template,
        prepared: &Prepared,
        rows: Range<usize>,
        zone: &TimeZone,
    ) -> Result<Vec<Self>> {
        let typed = template.parameters.iter().zip(&prepared.description.parameters);
        typed.map(|(parameter, &oid)| Self::new(parameter, rows.clone(), oid, zone)).collect()
    }

    pub fn new(parameter: &Parameter, rows: Range<usize>, oid: Oid, zone: &TimeZone) -> Result<Self> {
        let (written, pg_type) = (parameter.values.slice(rows.start, rows.len()), Type::from_oid(oid));
        // The server would refuse 2.0 as an integer, and cut a time or drop its offset in silence.
        let target = pg_type.as_ref().filter(|pg_type| match **pg_type {
            Type::INT2 | Type::INT4 | Type::INT8 => !parameter.field.data_type().is_integer(),
            Type::DATE | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ | Type::BYTEA => true,
            _ => false,
        });
        let target = target.and_then(|pg_type| binary_field(parameter.field.name(), pg_type, -1));
        let converted = target.as_ref().map(|target| convert::to_field(&written, target, zone)).transpose()?;
        let Converted { array, rejects } =
            converted.unwrap_or(Converted { array: written.clone(), rejects: Vec::new() });
        let takes_list = pg_type.is_none_or(|it| {
            matches!(it.kind(), Kind::Array(_)) && ![Type::JSON_ARRAY, Type::JSONB_ARRAY].contains(&it)
        }) && (written.data_type().is_nested() || Type::from_oid(oid).is_some());

        let (exact, as_written) = (Texts::new(&array)?, Texts::new(&written)?);
        let (mut bytes, mut each, mut rejects) =
            (Vec::new(), Vec::with_capacity(rows.len()), rejects.iter().peekable());
        for row in 0..rows.len() {
            let (start, reject) = (bytes.len(), rejects.next_if(|reject| reject.row == row));
            let present = if reject.is_some() { &as_written } else { &exact }.write(row, &mut bytes)?;
            let misfit = match reject {
                // The server may know the spelling, such as `today`.
                Some(reject) => Some(reject.misfit).filter(|misfit| !matches!(misfit, Misfit::Unreadable(_))),
                None if takes_list => as_array_literal(&mut bytes, start).err(),
                None => None,
            };
            let target = target.as_ref().unwrap_or(&parameter.field);
            each.push(match misfit {
                Some(misfit) => Err(parameter.misfit(rows.start + row, misfit, target, &bytes[start..]).into()),
                None => Ok(present.then_some(start..bytes.len())),
            });
        }
        Ok(Self { bytes, each })
    }

    /// `index` counts from the first of the rows.
    pub fn get(&self, index: usize) -> Result<Option<&[u8]>, &Failure> {
        Ok(self.each[index].as_ref().map_err(Box::as_ref)?.clone().map(|range| &self.bytes[range]))
    }
}

/// Rewrites the text from `start` on, if it is a JSON list.
fn as_array_literal(bytes: &mut Vec<u8>, start: usize) -> Result<(), Misfit> {
    if let Ok(items) = serde_json::from_slice::<Vec<&RawValue>>(&bytes[start..]) {
        let mut literal = Vec::new();
        write_array(&items, 1, &mut literal)?;
        bytes.splice(start.., literal);
    }
    Ok(())
}
