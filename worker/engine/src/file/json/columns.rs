//! Finds the columns of a file's objects, and what kinds of value each one holds.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};
use phaseline_values::column::{Content, Spelling, spelled, with_content};
use phaseline_values::{Failure, Result, json};

use super::rows::Row;
use super::syntax::{marked_bytes, parse};
use crate::file::MAX_COLUMNS;

const MAX_NESTING: usize = 128;
/// How deep a lone object is searched for what may be its rows.
const SEARCHED_LEVELS: usize = 5;

#[derive(Default)]
pub(super) struct Columns {
    columns: Vec<Column>,
    positions: HashMap<String, usize>,
    /// The column of each member of the last row.
    placed: Vec<usize>,
    pub objects: u64,
    pub first_fault: Option<Failure>,
}

#[derive(Default)]
struct Column {
    name: String,
    /// The last object that had this key, from 1.
    last_object: u64,
    /// The line on which each kind of value was first seen.
    boolean: Option<u64>,
    number: Option<u64>,
    string: Option<u64>,
    is_nested: bool,
    /// Of the first row's value: whether it is an object, and the size and path of its largest array of objects.
    is_object: bool,
    objects: Option<(usize, String)>,
}

impl Columns {
    /// Returns the column of each member, or why the row is faulty. A new key in a sound row adds a column.
    #[inline]
    pub fn take_in(&mut self, row: &Row) -> Result<Result<&[usize], Failure>> {
        self.objects += 1;
        let known = self.columns.len();
        if let Some(fault) = row.fault.clone().or_else(|| self.place(row).err().map(|what| row.failure(what))) {
            for column in self.columns.drain(known..) {
                self.positions.remove(&column.name);
            }
            let fault = row.quoted_in(fault);
            self.first_fault.get_or_insert_with(|| fault.clone());
            return Ok(Err(fault));
        }
        if self.columns.len() > MAX_COLUMNS {
            return Err(row.failure(format!("the file has more than {MAX_COLUMNS} different keys, which is the limit")));
        }
        for (&position, (_, value)) in self.placed.iter().zip(row.members()) {
            self.columns[position].note(row, value)?;
        }
        Ok(Ok(&self.placed))
    }

    /// Most objects have their keys in the same order, so the column after the last one is tried first.
    #[inline]
    fn place(&mut self, row: &Row) -> Result<(), String> {
        self.placed.clear();
        let has_escapes = memchr::memchr(b'\\', row.text.as_bytes()).is_some();
        for (key, value) in row.members() {
            let no_character = |_| format!("{key} has a \\u escape that is no character");
            // Only half of a surrogate pair can be that.
            if has_escapes && (value.contains("\\ud") || value.contains("\\uD")) {
                json::unquoted(value).map_err(no_character)?;
            }
            let key =
                if has_escapes { json::unquoted(key).map_err(no_character)? } else { key[1..key.len() - 1].into() };
            let expected = self.placed.last().map_or(0, |last| last + 1);
            let position = match self.columns.get(expected) {
                Some(column) if column.name == key => expected,
                _ if let Some(&position) = self.positions.get(&*key) => position,
                _ => {
                    self.positions.insert(key.to_string(), self.columns.len());
                    self.columns.push(Column { name: key.to_string(), ..Column::default() });
                    self.columns.len() - 1
                }
            };
            if std::mem::replace(&mut self.columns[position].last_object, self.objects) == self.objects {
                return Err(format!("the object has the key {key:?} twice; remove or rename one"));
            }
            self.placed.push(position);
        }
        Ok(())
    }

    /// For a file whose user may have expected the objects in one of its values as the rows.
    pub fn lone_row_remark(&self, file: &str) -> Option<String> {
        let arrays = self.columns.iter().filter_map(|column| column.objects.as_ref());
        let advice = match arrays.max_by_key(|(bytes, _)| bytes) {
            _ if self.objects != 1 => return None,
            Some((_, path)) => format!("if the rows are the objects in {path:?}, set `rows_in: {path}`"),
            None if self.columns.iter().all(|column| column.is_object) => {
                "for several rows, save it as an array with an object for each".to_owned()
            }
            None => return None,
        };
        Some(format!("{file} is one object, and so one row; {advice}"))
    }

    pub fn fields(&self) -> Vec<Field> {
        self.columns.iter().map(Column::field).collect()
    }

    /// One for each column that is text because its values are of several kinds.
    pub fn remarks(&self, file: &str) -> Vec<String> {
        let remark = |column: &Column| {
            let kinds = [("a number", column.number), ("a boolean", column.boolean), ("a string", column.string)];
            let kinds: Vec<_> =
                kinds.iter().filter_map(|(kind, line)| Some(format!("{kind} on line {}", (*line)?))).collect();
            (kinds.len() > 1 && !column.is_nested).then(|| {
                format!(
                    "{file}: column {:?} is text, and sorts and compares as text, since it has {}; \
                     give the column a type with `schema`",
                    column.name,
                    kinds.join(" and ")
                )
            })
        };
        self.columns.iter().filter_map(remark).collect()
    }
}

impl Column {
    #[inline]
    fn note(&mut self, row: &Row, value: &str) -> Result<()> {
        let first_seen = match value.as_bytes().first() {
            Some(b'n') => return Ok(()),
            Some(b'"') => &mut self.string,
            Some(b't' | b'f') => &mut self.boolean,
            Some(b'{' | b'[') if is_too_deep(value) => {
                let name = &self.name;
                return Err(
                    row.failure(format!("{name:?} is nested more than {MAX_NESTING} levels deep, which is the limit"))
                );
            }
            Some(b'{' | b'[') => {
                self.is_nested = true;
                if self.last_object == 1 {
                    self.is_object = value.starts_with('{');
                    self.objects = largest_array(value, &self.name, SEARCHED_LEVELS);
                }
                return Ok(());
            }
            _ => &mut self.number,
        };
        first_seen.get_or_insert(row.line());
        Ok(())
    }

    fn field(&self) -> Field {
        let plain = |data_type| Field::new(&self.name, data_type, true);
        match (self.boolean, self.number, self.string) {
            _ if self.is_nested => with_content(plain(DataType::Utf8), Content::Json),
            (None, None, None) => spelled(&self.name, Spelling::Any),
            (Some(_), None, None) => plain(DataType::Boolean),
            (None, Some(_), None) => spelled(&self.name, Spelling::Number),
            (None, None, Some(_)) => spelled(&self.name, Spelling::Quoted),
            _ => plain(DataType::Utf8),
        }
    }
}

/// The size and the path of the largest array of objects in `value`, which lies at `path`.
fn largest_array(value: &str, path: &str, levels: usize) -> Option<(usize, String)> {
    if let Some(items) = value.strip_prefix('[') {
        return items.trim_ascii_start().starts_with('{').then(|| (value.len(), path.to_owned()));
    }
    let (mut members, levels) = (Vec::new(), levels.checked_sub(1)?);
    parse(value, &mut members).ok()?;
    let nested = members.into_iter().filter(|(_, inner)| value[inner.clone()].starts_with(['{', '[']));
    let arrays =
        nested.filter_map(|(key, inner)| largest_array(&value[inner], &json::unquoted(&value[key]).ok()?, levels));
    arrays.max().map(|(bytes, rest)| (bytes, format!("{path}.{rest}")))
}

/// `value` is valid JSON.
fn is_too_deep(value: &str) -> bool {
    let mut depth = 0;
    value.len() > 2 * MAX_NESTING
        && marked_bytes(value).any(|marked| {
            match marked {
                (b'{' | b'[', false) => depth += 1,
                (b'}' | b']', false) => depth -= 1,
                _ => {}
            }
            depth > MAX_NESTING
        })
}
