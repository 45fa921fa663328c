//! The statements that a session keeps prepared.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow::datatypes::{Schema, SchemaRef};
use postgres_protocol::Oid;
use tokio::sync::Mutex;
use tokio_postgres::types::Type;

use super::exchange::{Column, Description};
use super::joining::Joining;
use super::typing::own_type;
use crate::pipeline::Template;
use crate::postgres::data::{binary_field, text_field};

const MOST_STATEMENTS: usize = 512;
pub const TEXT: i16 = 0;
pub const BINARY: i16 = 1;

pub struct Prepared {
    /// Empty if it is parsed anew for each call.
    pub name: String,
    pub description: Description,
    /// Set if it has a result, and that is wanted.
    pub result: Option<ResultShape>,
    /// The server has it, or it is on its way.
    pub parsed: AtomicBool,
    pub joining: Mutex<Joining>,
}

pub struct ResultShape {
    pub schema: SchemaRef,
    pub formats: Vec<i16>,
    pub sent_as: Vec<Type>,
}

impl ResultShape {
    /// A column whose binary form is not read here comes as the server's text.
    pub fn of(columns: &[Column]) -> Self {
        let each = columns.iter().map(|Column { name, oid, modifier }| match Type::from_oid(*oid) {
            Some(pg_type) if let Some(field) = binary_field(name, &pg_type, *modifier) => (field, BINARY, pg_type),
            known => {
                let native = known.as_ref().filter(|it| *it.kind() != tokio_postgres::types::Kind::Pseudo);
                // A bare `bit` would hold one bit, and `char` is another type without its quotes.
                let native = native.map(Type::name).filter(|name| !["bit", "_bit", "char"].contains(name));
                (text_field(name, native), TEXT, Type::TEXT)
            }
        });
        let (fields, formats, sent_as): (Vec<_>, _, _) = each.collect();
        Self { schema: Arc::new(Schema::new(fields)), formats, sent_as }
    }
}

/// All that decides how a statement is prepared.
type Key = (String, bool, Vec<(Option<Oid>, bool)>);

#[derive(Default)]
pub struct Statements {
    known: HashMap<Key, Arc<Prepared>>,
    /// Something has been created, which a rollback may take away again.
    pub created: bool,
    /// Only descriptions are kept, and nothing on the server.
    pub keeps_none: bool,
}

fn key(template: &Template) -> Key {
    let types = template.parameters.iter().map(|it| (own_type(&it.field).map(|own| own.oid()), it.respelled));
    (template.text.clone(), template.wants_result, types.collect())
}

impl Statements {
    pub fn get(&self, template: &Template) -> Option<Arc<Prepared>> {
        template.repeats.then(|| self.known.get(&key(template)).cloned()).flatten()
    }

    pub fn is_full(&self) -> bool {
        self.known.len() >= MOST_STATEMENTS
    }

    pub fn add(&mut self, template: &Template, description: Description) -> Arc<Prepared> {
        let name = if template.repeats && !self.keeps_none {
            format!("phaseline_{}", self.known.len())
        } else {
            String::new()
        };
        let result = description.columns.as_deref().filter(|_| template.wants_result).map(ResultShape::of);
        let prepared =
            Arc::new(Prepared { name, description, result, parsed: false.into(), joining: Mutex::default() });
        if template.repeats {
            self.known.insert(key(template), prepared.clone());
        }
        prepared
    }

    /// Their names are used again, which replaces them on the server.
    pub fn clear(&mut self) {
        self.known.clear();
        self.created = false;
    }
}
