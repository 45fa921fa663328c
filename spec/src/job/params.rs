//! `params`: what is declared, and the value that each one gets.

use std::collections::{BTreeMap, HashSet};

use super::Reader;
use super::fields::{Field, Fields};
use super::flow::Declared;
use super::values::is_identifier;
use crate::diagnostic::{Fault, Faults, nearest, shown};
use crate::sql::{Parameter, Type, Value};
use crate::yaml::{self, Entry, Mark, Node};

pub const PARAMETER_KEYS: &[&str] = &["type", "default", "secret"];
const TOKEN_NAMES: [&str; 2] = ["now", "env"];

/// Parameters that have no value because of a fault. Text that uses one is passed over, so that it adds no second fault.
#[derive(Default)]
pub struct Broken {
    all: bool,
    names: HashSet<String>,
}

impl Broken {
    pub fn is_used_in(&self, text: &str) -> bool {
        let is_broken = |token: &str| {
            let name = token.trim_start().split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).next();
            // A hyphen is part of the name, or a minus.
            let names = [name, name.and_then(|name| name.split('-').next())];
            self.all || names.into_iter().flatten().any(|name| self.names.contains(name))
        };
        (self.all || !self.names.is_empty()) && text.split("${").skip(1).any(is_broken)
    }
}

impl FromIterator<String> for Broken {
    fn from_iter<I: IntoIterator<Item = String>>(names: I) -> Self {
        Self { all: false, names: names.into_iter().collect() }
    }
}

/// The name in `${env.NAME}`, if that is the whole of `text`.
pub fn env_reference(text: &str) -> Option<&str> {
    let name = text.trim().strip_prefix("${")?.strip_suffix('}')?.trim().strip_prefix("env.")?;
    Some(name).filter(|name| is_identifier(name))
}

struct Declaration<'n> {
    name: &'n str,
    kind: Type,
    default: Option<Field<'n>>,
    secret: bool,
}

impl Reader<'_> {
    pub(super) fn read_params(&mut self, job: &Fields<'_>) {
        self.params.clear();
        self.declared.clear();
        (self.broken, self.awaited) = Default::default();
        let entries = match job.get("params") {
            Some(field) => self.entries(field, "a map of names to defaults"),
            None => job.sound.then_some(&[][..]),
        };
        let Some(entries) = entries else {
            self.broken.all = true;
            return;
        };
        let mut broken = Broken { all: false, names: self.refuse_undeclared(entries) };
        let mut params = BTreeMap::new();
        for entry in entries {
            let name = entry.name().to_owned();
            if let Some(parameter) = self.parameter(entry, broken.names.contains(&name)) {
                params.insert(name, parameter);
            } else {
                broken.names.insert(name);
            }
        }
        (self.params, self.broken) = (params, broken);
    }

    /// Returns the parameters that the undeclared values were probably meant for.
    fn refuse_undeclared(&mut self, entries: &[Entry]) -> HashSet<String> {
        let mut meant = HashSet::new();
        let names = entries.iter().map(Entry::name);
        let declared: HashSet<&str> = names.clone().collect();
        for given in self.document.params.keys().filter(|given| !declared.contains(given.as_str())) {
            if self.faults.is_full() {
                break;
            }
            let fault = Fault::new(Mark::default(), format!("the job has no parameter {}", shown(given)));
            self.faults.add(fault.hint("declare it under `params`").suggest(given, "it has", names.clone()));
            meant.extend(nearest(given, names.clone()).map(str::to_owned));
        }
        meant
    }

    fn parameter(&mut self, entry: &Entry, was_misspelt: bool) -> Option<Parameter> {
        let declaration = self.declaration(entry)?;
        let name = declaration.name;
        if self.occasion.is_saving {
            self.note(&declaration);
        }
        if declaration.secret && self.occasion.is_saving {
            return self.saved_secret(&declaration).map(|value| Parameter { value, secret: true });
        }
        let variable = declaration.default.and_then(|field| Some((env_reference(field.node.text()?)?, field.node.at)));
        let default = match declaration.default {
            Some(_) if declaration.secret && self.document.params.contains_key(name) && variable.is_some() => None,
            Some(_) if declaration.secret && variable.is_some() => Some(self.env_value(&declaration, variable?)?),
            Some(field) => Some(self.default_value(&declaration, field)?),
            None => None,
        };
        let value = match (self.document.params.get(name), default) {
            (Some(given), _) => self.given_value(&declaration, given)?,
            (None, Some(default)) => default,
            (None, None) if was_misspelt => return None,
            (None, None) if self.occasion.is_saving => {
                self.awaited.names.insert(name.to_owned());
                declaration.kind.stand_in(&self.now)
            }
            (None, None) => {
                let fault = Fault::new(entry.key.at, format!("the parameter `{name}` has no value"));
                return self.faults.refuse(fault.hint(format!("pass -p {name}=VALUE, or give it a `default`")));
            }
        };
        Some(Parameter { value, secret: declaration.secret })
    }

    fn note(&mut self, declaration: &Declaration<'_>) {
        let default = declaration.default.map(|field| match field.node.text() {
            Some(text) => text.to_owned(),
            None => serde_json::Value::from_iter(field.node.items().into_iter().map(Node::text)).to_string(),
        });
        let (name, kind) = (declaration.name.to_owned(), declaration.kind.name().to_owned());
        self.declared.push(Declared { name, kind, default, secret: declaration.secret });
    }

    /// Those who can see a flow can read all of it, so it may only say where a secret is.
    fn saved_secret(&mut self, declaration: &Declaration<'_>) -> Option<Value> {
        let name = declaration.name;
        let default = declaration.default.map(|field| (field.node.text().unwrap_or_default(), field.node.at));
        let given = self.document.params.get(name).map(|text| (text.as_str(), Mark::default()));
        let mut value = declaration.kind.stand_in(&self.now);
        for (text, at) in default.into_iter().chain(given) {
            let Some(variable) = env_reference(text) else {
                let fault = Fault::new(at, format!("a flow cannot save a value of the secret parameter `{name}`"));
                let hint = "store it with `phaseline env set NAME`, and write ${env.NAME} in its place";
                return self.faults.refuse(fault.hint(hint));
            };
            value = self.env_value(declaration, (variable, at))?;
            self.env_of_params.insert(variable.to_owned());
        }
        Some(value)
    }

    fn env_value(&mut self, declaration: &Declaration<'_>, (variable, at): (&str, Mark)) -> Option<Value> {
        match self.document.env.get(variable) {
            Some(text) => self.value(declaration, text, None, at),
            // An outline is made where a cluster's values are not known.
            None if self.surroundings.is_none() => Some(declaration.kind.stand_in(&self.now)),
            None => {
                let fault = Fault::new(at, format!("the environment parameter {variable} is not set"));
                self.faults
                    .refuse(fault.hint(format!("on a cluster, an admin sets it with `phaseline env set {variable}`")))
            }
        }
    }

    fn declaration<'n>(&mut self, entry: &'n Entry) -> Option<Declaration<'n>> {
        let (name, key_at) = (entry.name(), entry.key.at);
        if !is_identifier(&name.replace('-', "0")) || TOKEN_NAMES.contains(&name) {
            let fault = Fault::new(key_at, format!("a parameter cannot be named {}", shown(name)));
            return self.faults.refuse(fault.hint("use letters, digits, _ and -; `now` and `env` are taken"));
        }
        let fields = self.fields(&entry.value, PARAMETER_KEYS).unwrap_or_else(|| Fields {
            at: key_at,
            known: vec![Field { name: "default", key_at, node: &entry.value }],
            sound: true,
        });
        let default = fields.get("default").filter(|default| !default.node.is_null());
        let kind = match fields.get("type") {
            Some(field) => self.choice(field, &Type::NAMED),
            None => Some(default.map_or(Type::Text, |default| type_of(default.node))),
        };
        let secret = fields.get("secret").map_or(Some(false), |field| self.boolean(field));
        fields.sound.then_some(Declaration { name, kind: kind?, default, secret: secret? })
    }

    fn default_value(&mut self, declaration: &Declaration<'_>, field: Field<'_>) -> Option<Value> {
        let Some(text) = field.node.text() else {
            let list = if declaration.kind == Type::List { self.list(field.node, None) } else { None };
            return list.or_else(|| self.faults.refuse(field.wants_shape(declaration.kind.wanted())));
        };
        if text.replace("$${", "").split("${").skip(1).any(|token| !token.trim_start().starts_with("now")) {
            let fault = Fault::new(field.node.at, "the only token that a default can hold is ${now}");
            return self
                .faults
                .refuse(fault.hint("use the other value where it is needed, or write $${ for a plain ${; a `secret` one can be ${env.NAME}"));
        }
        let text = if text.contains("${") { self.expand(field, text)? } else { text.to_owned() };
        self.value(declaration, &text, None, field.node.at)
    }

    /// The items of a given list have the type of the default's, unless the default is empty.
    fn given_value(&mut self, declaration: &Declaration<'_>, text: &str) -> Option<Value> {
        let default = declaration.default.filter(|default| default.node.text().is_none());
        let item_type = default.and_then(|default| Type::common(default.node.items().into_iter().map(type_of)));
        self.value(declaration, text, item_type, Mark::default())
    }

    fn value(&mut self, declaration: &Declaration<'_>, text: &str, item_type: Option<Type>, at: Mark) -> Option<Value> {
        let value = match declaration.kind {
            _ if text.contains('\0') => None,
            Type::List => self.list_from_text(text.trim(), item_type),
            kind => kind.read(text, self.now.time_zone()),
        };
        value.or_else(|| {
            let found = if declaration.secret { "the secret value given".to_owned() } else { shown(text) };
            let fault =
                format!("the parameter `{}` takes {}, not {found}", declaration.name, declaration.kind.wanted());
            let items = item_type.map(|kind| format!("as in its default, each item is {}", kind.wanted()));
            self.faults.refuse(items.into_iter().fold(Fault::new(at, fault), Fault::hint))
        })
    }

    fn list_from_text(&self, text: &str, item_type: Option<Type>) -> Option<Value> {
        if text.starts_with('[') {
            let tree = yaml::parse(&yaml::prepare(text).ok()?, &mut Faults::new("")).ok()?;
            return self.list(&tree.root, item_type);
        }
        let items = text.split(',').map(str::trim).filter(|_| !text.is_empty());
        let kind = item_type.or_else(|| Type::common(items.clone().map(Type::of_spelling))).unwrap_or(Type::Text);
        items.map(|item| kind.read(item, self.now.time_zone())).collect::<Option<_>>().map(Value::List)
    }

    fn list(&self, node: &Node, item_type: Option<Type>) -> Option<Value> {
        let items = node.items();
        let kind = item_type.or_else(|| Type::common(items.iter().copied().map(type_of))).unwrap_or(Type::Text);
        items.iter().map(|item| kind.read(item.text()?, self.now.time_zone())).collect::<Option<_>>().map(Value::List)
    }
}

fn type_of(node: &Node) -> Type {
    match node.value {
        yaml::Value::List(_) => Type::List,
        _ => node.plain().map_or(Type::Text, Type::of_spelling),
    }
}
