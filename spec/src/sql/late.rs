//! Scripts that are only read when their step runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::lexer::Tokens;
use super::parse::Reading;
use super::types::Type;
use super::{Dialect, Origin, Parameter, Scope, Script, Value, expand};
use crate::Diagnostic;

/// A [`Scope`] that can be stored in a plan: it has the names and types of secrets, but not their values.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LateScope {
    /// A secret has a sample of its type for a value.
    params: BTreeMap<String, Parameter>,
    now: jiff::ZonedDateTime,
}

impl LateScope {
    /// Leaves the environment out.
    pub fn of(scope: Scope<'_>) -> Self {
        let params = scope.params.iter().map(|(name, Parameter { value, secret })| {
            let value = match Type::of(value) {
                _ if !secret => value.clone(),
                Some(of_type) => of_type.sample(scope.now),
                None => Value::List(Vec::new()),
            };
            (name.clone(), Parameter { value, secret: *secret })
        });
        Self { params: params.collect(), now: scope.now.clone() }
    }

    /// The secret parameters that a script could refer to.
    pub fn secrets(&self) -> Vec<&str> {
        let secrets = self.params.iter().filter(|(_, it)| it.secret && Type::of(&it.value).is_some());
        secrets.map(|(name, _)| name.as_str()).collect()
    }

    /// Replaces `$name` and `${name}` in a script's file name.
    pub fn expand_name(&self, name: &str) -> Result<String, String> {
        let mut pieces = name.split('$');
        let mut braced = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let rest = piece.trim_start_matches(|character: char| character.is_alphanumeric() || character == '_');
            braced += &match &piece[..piece.len() - rest.len()] {
                word if word.is_empty() || word.starts_with(char::is_numeric) => format!("${piece}"),
                word => format!("${{{word}}}{rest}"),
            };
        }
        match expand(&braced, self.scope(), |value| value.into()) {
            Ok(expanded) if expanded.secret => Err("a secret cannot be part of a script's name".into()),
            Ok(expanded) => Ok(expanded.text),
            Err((_, message)) => Err(message),
        }
    }

    /// Tokens that need a dataset or a row are refused.
    pub fn parse(&self, text: &str, dialect: Dialect, origin: Origin, tokens: bool) -> Result<Script, Diagnostic> {
        let reading = tokens.then(|| Reading { scope: self.scope(), tokens: Tokens::Step, late: true });
        Script::read(text, dialect, origin, reading)
    }

    fn scope(&self) -> Scope<'_> {
        Scope { params: &self.params, env: const { &BTreeMap::new() }, now: &self.now }
    }
}
