//! Runs a statement and streams its rows.
//!
//! The statement is never rewritten. Its rows come in binary if every column's binary form is read here, and
//! otherwise all as the server's text, which is then converted like any other.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use bytes::BytesMut;
use phaseline_spec::sql::StatementKind;
use phaseline_values::{BatchSink, Failure, Misfit};
use postgres_protocol::IsNull;
use postgres_protocol::escape::escape_literal;
use postgres_protocol::message::frontend;
use tokio_postgres::Client;
use tokio_postgres::types::{Kind, Type};

use super::receive::{Expected, Receiver};
use super::{Error, types};
use crate::driver::Executed;
use crate::postgres::connect::Link;
use crate::postgres::errors::Report;
use crate::postgres::pipeline::exchange::{Column, Exchange, malformed};
use crate::statement::Sql;

const BINARY: i16 = 1;

/// For each type: its name wherever the search path points, if a column can have it, and whether it is an enum.
/// Then the session's value of each of [`STYLES`].
const LOOK_UP: &str = "
    SELECT CASE WHEN t.typtype = 'p' OR n.oid = pg_catalog.pg_my_temp_schema() THEN NULL
                WHEN n.nspname = 'pg_catalog' OR NOT pg_catalog.pg_type_is_visible(t.oid) THEN ''
                ELSE pg_catalog.quote_ident(n.nspname) || '.' END || pg_catalog.format_type(t.oid, c.modifier),
           t.typtype = 'e',
           pg_catalog.current_setting('DateStyle'), pg_catalog.current_setting('IntervalStyle'),
           pg_catalog.current_setting('extra_float_digits'), pg_catalog.current_setting('bytea_output')
    FROM ROWS FROM (pg_catalog.unnest($1), pg_catalog.unnest($2)) WITH ORDINALITY c (type, modifier, position)
    JOIN pg_catalog.pg_type t ON t.oid = c.type JOIN pg_catalog.pg_namespace n ON n.oid = t.typnamespace
    ORDER BY c.position";

/// A setting that changes how the server writes some types.
struct Style {
    setting: &'static str,
    /// The first gives text that is exact and means the same in any session. So do values that start like any of them.
    exact: &'static [&'static str],
    types: &'static [Type],
}

const STYLES: [Style; 4] = [
    Style { setting: "DateStyle", exact: &["ISO"], types: &[Type::DATE, Type::TIMESTAMP, Type::TIMESTAMPTZ] },
    Style { setting: "IntervalStyle", exact: &["postgres", "iso_8601"], types: &[Type::INTERVAL] },
    Style {
        setting: "extra_float_digits",
        exact: &["3", "2", "1"],
        types: &[
            Type::FLOAT4,
            Type::FLOAT8,
            Type::POINT,
            Type::LINE,
            Type::LSEG,
            Type::BOX,
            Type::PATH,
            Type::POLYGON,
            Type::CIRCLE,
        ],
    },
    Style { setting: "bytea_output", exact: &["hex"], types: &[Type::BYTEA] },
];

impl Style {
    fn affects(&self, pg_type: &Type) -> bool {
        match pg_type.kind() {
            _ if *pg_type == Type::RECORD => true,
            Kind::Array(part) | Kind::Range(part) | Kind::Multirange(part) => self.affects(part),
            _ => self.types.contains(pg_type),
        }
    }
}

#[derive(Default)]
struct Plan {
    fields: Vec<Field>,
    needs_text: bool,
    /// Statements that switch to exact styles for the time of the user's, and back.
    before: String,
    after: String,
}

/// Runs one statement of any kind. If it has a result set, that streams to `sink`.
///
/// A `numeric(p,s)` can hold NaN, as no Arrow decimal can. A query that meets one, and can have had no effect, runs
/// again with its decimals as text. Any other statement runs once.
pub async fn query(link: &Link, database: &Arc<str>, sql: &str, sink: &mut dyn BatchSink) -> Result<Executed, Error> {
    match read(link, database, sql, false, sink).await {
        Err(Error::Other(failure)) if met_nan(&failure) && only_reads(&link.client, sql).await? => {
            read(link, database, sql, true, sink).await
        }
        executed => executed,
    }
}

fn met_nan(failure: &Failure) -> bool {
    failure.message.ends_with(&Misfit::NotFinite.to_string())
}

async fn only_reads(client: &Client, sql: &str) -> Result<bool, Error> {
    let question = "SELECT pg_catalog.current_setting('transaction_read_only') = 'on'";
    Ok(Sql::new(sql, StatementKind::Read).is_query() && client.query_typed_one(question, &[]).await?.try_get(0)?)
}

async fn read(
    link: &Link,
    database: &Arc<str>,
    sql: &str,
    spells_decimals: bool,
    sink: &mut dyn BatchSink,
) -> Result<Executed, Error> {
    // No savepoint is wanted: a refusal ends the transaction, as that of any statement does.
    let open = || Exchange::open(link, database, false);
    let mut exchange = open().await?;
    let description = exchange.describe(sql, &[]).await?.map_err(|report| report.failure(database, sql, 0))?;
    let columns = description.columns.unwrap_or_default();
    let Plan { mut fields, needs_text, before, after } = match columns.iter().map(known).collect() {
        Some(fields) => Plan { fields, ..Plan::default() },
        None => {
            drop(exchange);
            let plan = look_up(&link.client, &columns).await?;
            exchange = open().await?;
            plan
        }
    };
    for field in fields.iter_mut().filter(|_| spells_decimals) {
        if let DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) = field.data_type() {
            *field = types::spelled_numeric(field.name(), &format!("numeric({precision},{scale})"));
        }
    }

    // Only a simple query names a stray `$1`.
    let in_binary = !needs_text && !fields.is_empty() && description.parameters.is_empty();
    let added = if in_binary { 0 } else { before.len() };
    if in_binary {
        ask_in_binary(sql, &mut exchange.outbox).map_err(malformed)?;
        exchange.sync();
    } else {
        exchange.query(&format!("{before}{sql}{after}"))?;
    }
    let sent_as = columns.iter().map(|column| Type::from_oid(column.oid).filter(|_| in_binary).unwrap_or(Type::TEXT));
    let expected = Expected { sent_as: sent_as.collect(), schema: Arc::new(Schema::new(fields)), columns };
    let refused = |report: Report| report.failure(database, sql, added);
    let outcome = Receiver::new(&mut exchange, expected, &refused).deliver(sink).await;
    if outcome.as_ref().is_err_and(met_nan) {
        // The session is needed for the second run.
        while exchange.next().await?.is_some() {}
    }
    Ok(outcome?)
}

/// The text is parsed again, since behind a pooler this may be another session than the one that described it.
fn ask_in_binary(sql: &str, outbox: &mut BytesMut) -> std::io::Result<()> {
    frontend::parse("", sql, [], outbox)?;
    frontend::bind("", "", [], [(); 0], |(), _| Ok(IsNull::Yes), [BINARY], outbox)
        .map_err(|_| std::io::ErrorKind::InvalidInput)?;
    frontend::describe(b'P', "", outbox)?;
    frontend::execute("", 0, outbox)
}

fn known(column: &Column) -> Option<Field> {
    types::binary_field(&column.name, &Type::from_oid(column.oid)?, column.modifier)
}

async fn look_up(client: &Client, columns: &[Column]) -> Result<Plan, Error> {
    let (oids, modifiers): (Vec<_>, Vec<_>) = columns.iter().map(|column| (column.oid, column.modifier)).unzip();
    let rows = client.query_typed(LOOK_UP, &[(&oids, Type::OID_ARRAY), (&modifiers, Type::INT4_ARRAY)]).await?;
    if rows.len() != columns.len() {
        return Err(Failure::sql("a column's type was dropped as the statement began").transient().into());
    }

    let (mut plan, mut styled) = (Plan::default(), Vec::new());
    for (column, row) in columns.iter().zip(&rows) {
        // An enum's binary form is its text.
        let (field, is_enum) = (known(column), row.try_get::<_, bool>(1)?);
        plan.needs_text |= field.is_none() && !is_enum;
        plan.fields.push(field.unwrap_or(types::text_field(&column.name, row.try_get(0)?)));
        // A type that is not built in may hold anything, as a record may.
        styled.extend((!is_enum).then(|| Type::from_oid(column.oid).unwrap_or(Type::RECORD)));
    }
    for (index, style) in STYLES.iter().enumerate() {
        let current: &str = rows[0].try_get(2 + index)?;
        if !style.exact.iter().any(|exact| current.starts_with(exact)) && styled.iter().any(|t| style.affects(t)) {
            plan.before += &format!("SET LOCAL {} = {};", style.setting, style.exact[0]);
            plan.after += &format!("\n;SET LOCAL {} = {}", style.setting, escape_literal(current));
        }
    }
    Ok(plan)
}
