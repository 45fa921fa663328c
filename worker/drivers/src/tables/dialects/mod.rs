//! The SQL with which each kind of database is published to.

mod mysql;
mod oracle;
mod postgres;
mod tsql;

use arrow::datatypes::{Field, Schema};
use phaseline_spec::sql::{Dialect, StatementKind};

use crate::driver::{Table, double_quoted};

/// The column of a temporary table that holds each row's number in the data, from 1.
pub const ROW: &str = "phaseline_row";

/// How each database refuses to delete a row that a foreign key refers to.
pub const STILL_REFERRED_TO: [&str; 5] = ["23503", "1451", "547", "ORA-02292", "SQLITE_CONSTRAINT_FOREIGNKEY"];

type About = Option<fn(&Table) -> String>;

pub struct Publishing {
    /// Comes first in the transaction, so that each later statement sees what other writers have committed.
    pub opening: Option<(&'static str, StatementKind)>,
    /// Tables are looked up, made and altered before the transaction, which that would commit or give an old snapshot.
    pub defines_first: bool,
    /// The field to which `source` is converted on its way into the described column `target`.
    pub loaded_as: fn(target: &Field, source: &Field) -> Field,
    /// The error with this code is a verdict on a row's values.
    pub refuses_row: fn(&str) -> bool,
    /// Finds the table's storage engine, if that cannot roll back.
    pub lasting_engine: About,
    /// Finds the names of the table's constraints that would wait for the commit.
    pub deferred_constraints: About,
    /// Counts rows in 64 bits.
    pub count: &'static str,

    /// Makes those who would create or alter one table take turns.
    pub lock_name: About,
    /// Codes with which a definition loses a race all the same.
    pub defined_meanwhile: &'static [&'static str],
    /// The type in place of one that fits only today's values of this field, in a table that stays.
    pub roomy_type: fn(&Field) -> Option<String>,
    /// The type in place of one that no index takes, in a primary key of this many columns.
    pub key_type: fn(&str, usize) -> String,
    /// A primary key is checked. Elsewhere the planner would trust one that a later append could break.
    pub enforces_keys: bool,
    /// Ends CREATE TABLE.
    pub table_options: &'static str,
    /// Ends the transaction and bars all others from the table, or soon gives up. The table can then be dropped.
    pub seize: About,

    /// Makes replaces and upserts of one table take turns.
    pub lock_table: About,
    /// The two locks are queries, which answer 1 once they are held.
    pub locks_answer: bool,
    /// Finds each table whose rows would change with a delete from this one: its name, and how the two are tied.
    /// The table itself counts if only a slice of it is deleted.
    pub dependents: Option<fn(&Table, is_slice: bool) -> String>,

    /// Makes a temporary table with the columns of a query. The first is [`ROW`]. It will be joined by `key`.
    pub temporary_copy: fn(&Table, list: &str, from: &str, key: &[&Field]) -> String,
    /// Such a copy has the declared types and the collations of its original.
    pub copies_types: bool,
    /// Readies a loaded stage for sorting and joining.
    pub after_staging: About,
    /// Readies the session to sort a stage by the columns of its key.
    pub before_sorting: Option<fn(&Table, key: &[String]) -> String>,
    /// Finds the table's columns that start no index, where the planner would then scan it for each staged row.
    pub unindexed_columns: About,
    /// Indexes a temporary table by [`ROW`].
    pub index_rows: About,
    /// Finds the names of the columns by which a row is reached without a scan.
    pub row_address: About,
    /// Where keys that differ only in trailing blanks are equal: measures those of a value.
    pub trailing_blanks: Option<fn(&str) -> String>,
    /// Fails if a staged row would be taken for a row with another key.
    pub check_matched: Option<fn(&Merge<'_>) -> String>,
    pub update: fn(&Merge<'_>) -> String,
    /// Deletes the stage's rows whose key the table has, where an outer join could not find the others quickly.
    pub delete_matched: Option<fn(&Merge<'_>) -> String>,
    /// Inserts a query's rows as a bulk load would: an identity column takes the values that are given.
    pub insert: fn(&Table, &Schema, names: &str, query: &str) -> String,
}

/// The parts of a statement that updates a table from a stage. Names are quoted.
pub struct Merge<'a> {
    pub table: &'a str,
    pub stage: &'a str,
    pub key: Vec<&'a str>,
    pub others: Vec<&'a str>,
    /// Columns of the table that lead to a row quickly. The stage has each under its [`address_name`].
    pub address: &'a [String],
    /// The table must lead the join, so that it is scanned only once.
    pub table_leads: bool,
    /// Chooses the stage's rows.
    pub rows: &'a str,
}

pub fn address_name(position: usize) -> String {
    format!("phaseline_at_{position}")
}

impl Merge<'_> {
    /// `table` and `stage` are what the statement calls them.
    pub fn same_key(&self, table: &str, stage: &str) -> String {
        let key = self.key.iter().map(|name| format!("{table}.{name} = {stage}.{name}"));
        let address = self.address.iter().enumerate();
        let address = address.map(|(at, name)| format!("{table}.{name} = {stage}.{}", address_name(at)));
        key.chain(address).collect::<Vec<_>>().join(" AND ")
    }

    /// The stage as `s` and the table as `t`.
    pub fn joined(&self) -> String {
        let (Self { table, stage, .. }, same_key) = (self, self.same_key("t", "s"));
        match self.table_leads {
            true => format!("{table} t STRAIGHT_JOIN {stage} s ON {same_key}"),
            false => format!("{stage} s JOIN {table} t ON {same_key}"),
        }
    }

    fn assignments(&self, prefix: &str, stage: &str) -> String {
        self.others.iter().map(|name| format!("{prefix}{name} = {stage}.{name}")).collect::<Vec<_>>().join(", ")
    }
}

impl Publishing {
    pub fn of(dialect: Dialect) -> &'static Self {
        match dialect {
            Dialect::Postgres => &postgres::POSTGRES,
            Dialect::Redshift => &postgres::REDSHIFT,
            Dialect::Mysql => &mysql::MYSQL,
            Dialect::Sqlite => &SQLITE,
            Dialect::SqlServer => &tsql::SQL_SERVER,
            Dialect::Synapse => &tsql::SYNAPSE,
            Dialect::Oracle => &oracle::ORACLE,
            Dialect::Engine => &USUAL,
        }
    }
}

const USUAL: Publishing = Publishing {
    opening: None,
    defines_first: false,
    loaded_as: |target, _| target.clone(),
    refuses_row: |_| false,
    lasting_engine: None,
    deferred_constraints: None,
    count: "COUNT(*)",
    lock_name: None,
    defined_meanwhile: &[],
    roomy_type: |_| None,
    key_type: |sql_type, _| sql_type.to_owned(),
    enforces_keys: true,
    table_options: "",
    seize: None,
    lock_table: None,
    locks_answer: false,
    dependents: None,
    temporary_copy: |copy, list, from, _| format!("CREATE TEMPORARY TABLE {} AS SELECT {list} {from}", copy.quoted),
    copies_types: true,
    after_staging: None,
    before_sorting: None,
    unindexed_columns: None,
    index_rows: None,
    row_address: None,
    trailing_blanks: None,
    check_matched: None,
    delete_matched: None,
    update: |merge @ Merge { table, stage, rows, .. }| {
        let (assignments, same_key) = (merge.assignments("", "s"), merge.same_key("t", "s"));
        format!("UPDATE {table} AS t SET {assignments} FROM {stage} AS s WHERE {same_key} AND {rows}")
    },
    insert: |table, _, names, query| format!("INSERT INTO {} ({names}) {query}", table.quoted),
};

/// A writing transaction holds the whole file from its start, and foreign keys are off.
static SQLITE: Publishing = Publishing {
    loaded_as: crate::sqlite::loaded_as,
    refuses_row: |code| code.starts_with("SQLITE_CONSTRAINT") || ["SQLITE_MISMATCH", "SQLITE_TOOBIG"].contains(&code),
    copies_types: false,
    row_address: Some(|table| {
        let (name, schema) = (literal(own_name(table)), schema_name(table).map_or_else(|| "NULL".into(), literal));
        format!(
            "SELECT '_rowid_' FROM pragma_table_list({name}) WHERE schema = coalesce({schema}, 'main') \
             AND type = 'table' AND NOT wr UNION ALL SELECT name FROM pragma_table_info({name}, {schema}) WHERE pk \
             AND (SELECT wr FROM pragma_table_list({name}))"
        )
    }),
    index_rows: Some(|table| {
        let name = own_name(table);
        format!("CREATE INDEX temp.{} ON {} ({ROW})", double_quoted(&format!("{name}_rows")), double_quoted(name))
    }),
    ..USUAL
};

/// The table's name without its schema.
fn own_name(table: &Table) -> &str {
    table.parts.last().map_or("", String::as_str)
}

fn schema_name(table: &Table) -> Option<&str> {
    table.parts.iter().rev().nth(1).map(String::as_str)
}

/// A string, where a backslash is no escape.
fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
