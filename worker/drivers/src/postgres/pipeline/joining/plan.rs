//! Asks the server whether a statement may be joined to many rows.

use std::time::Duration;

use phaseline_spec::sql::{Joined, Verb};
use phaseline_values::Result;
use postgres_protocol::Oid;
use postgres_protocol::message::frontend;
use serde::Deserialize;
use tokio_postgres::types::Type;

use super::keys::Key;
use super::{array_of, bind, first_value, guarded};
use crate::pipeline::Template;
use crate::postgres::pipeline::exchange::{Description, Exchange};

const QUESTION_TYPES: [Type; 6] =
    [Type::TEXT, Type::NAME_ARRAY, Type::TEXT, Type::TEXT, Type::NAME_ARRAY, Type::OID_ARRAY];

pub struct Plan {
    pub verb: Verb,
    pub text: String,
    pub types: Vec<Oid>,
    /// Each with its parameter's index.
    pub keys: Vec<(Key, usize)>,
    /// The server's `statement_timeout`, which is meant for one row.
    pub timeout: Option<Duration>,
}

#[derive(Deserialize)]
struct Findings {
    timeout: f64,
    /// The type of an array of each parameter.
    arrays: Vec<Option<Oid>>,
    /// The table's columns that may serve as keys, with their types.
    columns: Vec<(String, Oid)>,
}

/// `None` also if the server cannot tell, for want of a right or because it is too old.
async fn ask(exchange: &mut Exchange, sql: &str, joined: &Joined, types: &[Oid]) -> Result<Option<Findings>> {
    let list = |texts: &[String]| array_of(texts.iter().map(|it| Some(it.as_bytes())));
    let (verb, types) = (format!("{:?}", joined.verb), types.iter().map(Oid::to_string).collect::<Vec<_>>());
    let values = [
        sql.into(),
        list(&joined.names),
        verb.into(),
        joined.table.clone().into(),
        list(&joined.assigned),
        list(&types),
    ];
    let send = |out: &mut _| {
        frontend::parse("", include_str!("suits.sql"), QUESTION_TYPES.iter().map(Type::oid), out)?;
        bind(&values, &[], &[], out)
    };
    let mut found = None;
    let refusal =
        guarded(exchange, send, |row| found = first_value(row).and_then(|it| serde_json::from_slice(it).ok()));
    let refusal = refusal.await?;
    match refusal {
        Some(refusal) if refusal.code == super::CANCELLED => Err(refusal.failure(&exchange.database, "", 0)),
        _ => Ok(found),
    }
}

impl Plan {
    /// The statement must have run a few times as it is.
    pub async fn of(exchange: &mut Exchange, template: &Template, single: &Description) -> Result<Option<Self>> {
        let Some(joined) = Joined::of(&template.text, template.parameters.len()) else { return Ok(None) };
        let Some(found) = ask(exchange, &template.text, &joined, &single.parameters).await? else { return Ok(None) };
        let Joined { verb, text, keys, .. } = joined;
        let keys = keys.into_iter().filter_map(|(name, index)| {
            let key = Key::of(*single.parameters.get(index)?)?;
            let is_alike = |(column, oid): &(String, Oid)| *column == name && Key::of(*oid) == Some(key);
            (verb == Verb::Select || found.columns.iter().any(is_alike)).then_some((key, index))
        });
        let keys: Vec<_> = keys.collect();
        let types = found.arrays.into_iter().chain([Some(Type::INT4_ARRAY.oid())]).collect::<Option<Vec<_>>>();
        let Some(types) = types.filter(|_| !keys.is_empty() || matches!(verb, Verb::Select | Verb::Insert)) else {
            return Ok(None);
        };
        let Ok(many) = exchange.describe(&text, &types).await? else { return Ok(None) };
        let is_same = match &single.columns {
            Some(columns) => {
                let found = many.columns.iter().flatten().skip(1).map(|it| (it.oid, it.modifier));
                !columns.is_empty() && found.eq(columns.iter().map(|it| (it.oid, it.modifier)))
            }
            None => verb != Verb::Select,
        };
        let timeout = Duration::try_from_secs_f64(found.timeout).ok().filter(|it| !it.is_zero());
        Ok(is_same.then_some(Self { verb, text, types, keys, timeout }))
    }
}
