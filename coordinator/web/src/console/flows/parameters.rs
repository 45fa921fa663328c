//! The form that runs a flow: a field for each of its parameters.

use std::collections::BTreeMap;

use phaseline_proto::v1::{Flow, Parameter};

use super::with_line_feeds;

pub type Entries = BTreeMap<String, String>;

pub struct Field<'a> {
    pub parameter: &'a Parameter,
    /// Its saved value, or else its default.
    preset: Option<&'a str>,
    entered: Option<String>,
}

pub fn fields<'a>(flow: &'a Flow, entries: &Entries) -> Vec<Field<'a>> {
    let field = |parameter: &'a Parameter| Field {
        parameter,
        preset: flow.params.get(&parameter.name).or(parameter.default_value.as_ref()).map(String::as_str),
        entered: entries.get(&format!("param-{}", parameter.name)).map(|text| with_line_feeds(text)),
    };
    flow.parameters.iter().map(field).collect()
}

impl Field<'_> {
    /// The element that takes it, or the type of its `input`.
    pub fn control(&self) -> &'static str {
        match self.parameter.r#type.as_str() {
            _ if self.parameter.secret => "password",
            "boolean" => "select",
            "date" => "date",
            kind if kind == "sql" || self.literal().contains(['\n', '\r']) => "textarea",
            _ => "text",
        }
    }

    pub fn example(&self) -> &'static str {
        match self.parameter.r#type.as_str() {
            "timestamp" => "YYYY-MM-DD HH:MM:SS",
            "list" => "a,b,c",
            _ => "",
        }
    }

    pub fn is_required(&self) -> bool {
        self.preset.is_none()
    }

    /// A preset that only the coordinator can work out, such as `${now}`. It applies if the field is left empty.
    pub fn formula(&self) -> Option<&str> {
        self.preset.filter(|preset| preset.contains("${"))
    }

    fn literal(&self) -> &str {
        self.preset.filter(|_| self.formula().is_none()).unwrap_or_default()
    }

    /// A secret is never sent back.
    pub fn shown(&self) -> &str {
        if self.parameter.secret { "" } else { self.entered.as_deref().unwrap_or(self.literal()) }
    }

    /// For a boolean, whose preset may be spelt in another way.
    pub fn options(&self) -> Vec<&str> {
        let own = Some(self.literal()).filter(|own| !["true", "false"].contains(own));
        own.into_iter().chain(["true", "false"]).collect()
    }

    /// Nothing, if the field was left as it came.
    pub fn change(&self) -> Option<(String, String)> {
        let entered = self.entered.clone().filter(|entered| *entered != with_line_feeds(self.literal()))?;
        Some((self.parameter.name.clone(), entered))
    }
}
