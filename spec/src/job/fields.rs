//! The keys of one map, checked against those that it may have.

use super::Reader;
use crate::diagnostic::{Fault, nearest, shown};
use crate::yaml::{Entry, Mark, Node, Value, no_break_space};

/// A known key with its value.
#[derive(Clone, Copy)]
pub struct Field<'n> {
    pub name: &'static str,
    pub key_at: Mark,
    pub node: &'n Node,
}

impl Field<'_> {
    pub fn wants(self, wanted: impl std::fmt::Display, found: &str) -> Fault {
        Fault::new(self.node.at, format!("`{}` takes {wanted}, not {}", self.name, shown(found)))
    }

    pub fn wants_shape(self, wanted: &str) -> Fault {
        let at = if self.node.is_null() { self.key_at } else { self.node.at };
        Fault::new(at, format!("`{}` takes {wanted}, not {}", self.name, self.node.shape()))
    }
}

pub struct Fields<'n> {
    pub at: Mark,
    pub known: Vec<Field<'n>>,
    /// Every key was understood. If not, a key that seems to be missing may be the one that was not.
    pub sound: bool,
}

impl<'n> Fields<'n> {
    pub fn get(&self, name: &str) -> Option<Field<'n>> {
        self.known.iter().find(|field| field.name == name).copied()
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }
}

impl Reader<'_> {
    /// `None`, with no fault, if `node` is not a map. A misspelt key is reported, and then read as the one it is near.
    pub(super) fn fields<'n>(&mut self, node: &'n Node, keys: &[&'static str]) -> Option<Fields<'n>> {
        let Value::Map(entries) = &node.value else { return None };
        let field = |name, entry: &'n Entry| Field { name, key_at: entry.key.at, node: &entry.value };
        let mut fields = Fields { at: node.at, known: Vec::with_capacity(entries.len().min(keys.len())), sound: true };
        let mut unknown = Vec::new();
        for entry in entries {
            match keys.iter().find(|&&key| key == entry.name()) {
                Some(key) => fields.known.push(field(key, entry)),
                None => unknown.push(entry),
            }
        }
        fields.sound = unknown.is_empty();
        let mut after_comma = false;
        for entry in unknown {
            if self.faults.is_full() {
                break;
            }
            let (name, at) = (entry.name(), entry.key.at);
            let fault = Fault::new(at, format!("unknown key {}", shown(name)));
            if let Some(space) = no_break_space(at, name) {
                self.faults.add(space);
            } else if self.lacks_colon(entry) {
                // A value with several commas falls into as many keys.
                if !std::mem::replace(&mut after_comma, true) {
                    self.faults.add(fault.hint(
                        "inside { } a comma ends a value, so put quotes around one that holds \
                                                commas; a key needs a space after its colon",
                    ));
                }
            } else {
                self.faults.add(fault.suggest(name, "the keys here are", keys.iter().copied()));
                let meant = nearest(name, keys.iter().copied()).filter(|&meant| !fields.has(meant));
                fields.known.extend(meant.map(|meant| field(meant, entry)));
            }
        }
        Some(fields)
    }

    /// Only inside `{ }` can a key stand without a colon.
    pub(super) fn lacks_colon(&self, entry: &Entry) -> bool {
        let rest = self.document.text.get(entry.key.bytes.end..).unwrap_or_default();
        entry.value.plain() == Some("") && !rest.trim_start().starts_with(':')
    }

    /// The entries of a map whose keys are the user's own. No value at all counts as an empty map.
    pub(super) fn entries<'n>(&mut self, field: Field<'n>, wanted: &str) -> Option<&'n [Entry]> {
        match &field.node.value {
            Value::Map(entries) => Some(entries),
            _ if field.node.is_null() => Some(&[]),
            _ => self.faults.refuse(field.wants_shape(wanted)),
        }
    }

    /// `missing` is reported only if no other key can have been meant for it.
    pub(super) fn missing<T>(&mut self, fields: &Fields<'_>, missing: Fault) -> Option<T> {
        if fields.sound {
            self.faults.add(missing);
        }
        None
    }
}
