//! Publishing to PostgreSQL and Redshift.

use arrow::datatypes::{DataType, Field};
use phaseline_spec::sql::StatementKind;
use phaseline_values::column;
use postgres_protocol::escape::escape_literal;

use super::{Merge, Publishing, ROW, USUAL, own_name};
use crate::driver::{Mark, Table};

pub static POSTGRES: Publishing = Publishing {
    opening: Some(("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", StatementKind::SetTransaction)),
    loaded_as,
    // Bad data, a broken constraint or view option, a value too large for an index, and a trigger's RAISE.
    refuses_row: |code| ["22", "23", "44", "54000", "P0001"].iter().any(|start| code.starts_with(start)),
    deferred_constraints: Some(deferred_constraints),
    lock_name: Some(lock_name),
    defined_meanwhile: &["23505", "42P07", "42701"],
    lock_table: Some(|table| format!("LOCK TABLE {} IN SHARE ROW EXCLUSIVE MODE", table.quoted)),
    dependents: Some(dependents),
    temporary_copy: |copy, list, from, _| {
        format!("CREATE TEMPORARY TABLE {} ON COMMIT DROP AS SELECT {list} {from}", copy.quoted)
    },
    after_staging: Some(|stage| format!("ANALYZE {}", stage.quoted)),
    index_rows: Some(|table| format!("CREATE INDEX ON {} ({ROW})", table.quoted)),
    row_address: Some(row_address),
    insert: |table, _, names, query| format!("INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE {query}", table.quoted),
    ..USUAL
};

/// A transaction's first query fixes its snapshot, so the lock must come before any. No foreign key is enforced.
pub static REDSHIFT: Publishing = Publishing {
    defines_first: true,
    enforces_keys: false,
    defined_meanwhile: &["23505", "42P07", "42701"],
    lock_table: Some(|table| format!("LOCK {}", table.quoted)),
    // The target takes no alias.
    update: |merge @ Merge { table, stage, rows, .. }| {
        let (assignments, same_key) = (merge.assignments("", stage), merge.same_key(table, stage));
        format!("UPDATE {table} SET {assignments} FROM {stage} WHERE {same_key} AND {rows}")
    },
    ..USUAL
};

/// Text and floats can hold NaN, so they go into a `numeric(p,s)` as the text of another such column does.
fn loaded_as(target: &Field, source: &Field) -> Field {
    match target.data_type() {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale)
            if source.data_type().is_string() || source.data_type().is_floating() =>
        {
            let numeric =
                column::with_native_type(source.clone(), "postgres", &format!("numeric({precision},{scale})"));
            crate::postgres::loaded_as(target, &numeric)
        }
        _ => crate::postgres::loaded_as(target, source),
    }
}

/// Without a primary key a row's place serves, unless a trigger, a rule or a foreign key could move it meanwhile.
fn row_address(table: &Table) -> String {
    format!(
        "SELECT a.attname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
         LEFT JOIN pg_catalog.pg_index i ON i.indrelid = c.oid AND i.indisprimary
         WHERE c.oid = {}::pg_catalog.regclass AND (a.attnum = ANY (i.indkey)
           OR i.indrelid IS NULL AND a.attname = 'ctid' AND c.relkind = 'r' AND NOT c.relhasrules
             AND NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)
             AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE confrelid = c.oid))",
        escape_literal(&table.quoted)
    )
}

/// Reading a catalog that the transaction has not touched makes it notice a table that was created during the wait.
fn lock_name(table: &Table) -> String {
    let Mark(key) = Mark::of(own_name(table));
    format!("SELECT pg_catalog.pg_advisory_xact_lock({key});SELECT FROM pg_catalog.pg_am LIMIT 0")
}

/// A table's references to itself stay deferred, since a row may refer to a later one.
fn deferred_constraints(table: &Table) -> String {
    format!(
        "SELECT connamespace::pg_catalog.regnamespace || '.' || pg_catalog.quote_ident(conname)
         FROM pg_catalog.pg_constraint
         WHERE conrelid = {}::pg_catalog.regclass AND condeferred AND confrelid <> conrelid",
        escape_literal(&table.quoted)
    )
}

/// Partitions count as the table, and so do the tables under a view.
fn dependents(table: &Table, is_slice: bool) -> String {
    format!(
        "WITH RECURSIVE tree(oid, inherits) AS (
           SELECT {}::pg_catalog.regclass::pg_catalog.oid, false
           UNION SELECT under.* FROM tree, LATERAL (
             SELECT c.oid, NOT c.relispartition
             FROM pg_catalog.pg_inherits i JOIN pg_catalog.pg_class c ON c.oid = i.inhrelid
             WHERE i.inhparent = tree.oid
             UNION ALL SELECT d.refobjid, false
             FROM pg_catalog.pg_rewrite r JOIN pg_catalog.pg_depend d ON d.objid = r.oid
             WHERE r.ev_class = tree.oid AND r.ev_type = '1' AND d.classid = r.tableoid
               AND d.refclassid = 'pg_catalog.pg_class'::pg_catalog.regclass) under)
         SELECT oid::pg_catalog.regclass, 'inherits from it' FROM tree WHERE inherits
         UNION ALL SELECT conrelid::pg_catalog.regclass, 'refers to it with ON DELETE '
           || CASE confdeltype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' ELSE 'SET DEFAULT' END
         FROM pg_catalog.pg_constraint WHERE contype = 'f' AND confdeltype IN ('c', 'n', 'd')
           AND confrelid IN (SELECT oid FROM tree) AND ({is_slice} OR conrelid NOT IN (SELECT oid FROM tree))
         LIMIT 1",
        escape_literal(&table.quoted)
    )
}
