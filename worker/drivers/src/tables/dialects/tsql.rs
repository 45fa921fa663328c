//! Publishing to SQL Server and Synapse.

use arrow::datatypes::{DataType, Field, Schema};
use phaseline_values::column;

use super::{Merge, Publishing, ROW, USUAL, literal, own_name};
use crate::driver::{Mark, Table};

/// NULL, constraints, repeated keys, a view's CHECK OPTION, and values that do not fit.
const ROW_ERRORS: [&str; 13] =
    ["515", "547", "2601", "2627", "550", "220", "241", "242", "245", "1946", "2628", "8115", "8152"];
/// The longest clustered key, less some for columns of other types.
const KEY_BYTES: usize = 880;

/// Tells apart case and accents. No collation tells apart trailing blanks.
const EXACT_COLLATION: &str = "COLLATE Latin1_General_100_BIN2";
/// Phaseline's own error, for a key that would change the row of one with other trailing blanks.
const PADDED_KEY: &str = "59417";

const TSQL: Publishing = Publishing {
    count: "COUNT_BIG(*)",
    defined_meanwhile: &["2714", "2705"],
    key_type,
    roomy_type,
    update: |merge @ Merge { table, stage, rows, .. }| {
        let (assignments, same_key) = (merge.assignments("", "s"), merge.same_key("t", "s"));
        format!("UPDATE t SET {assignments} FROM {table} AS t JOIN {stage} AS s ON {same_key} WHERE {rows}")
    },
    trailing_blanks: Some(trailing_blanks),
    check_matched: Some(refuse_padded),
    insert,
    ..USUAL
};

pub static SQL_SERVER: Publishing = Publishing {
    refuses_row: |code| code == PADDED_KEY || ROW_ERRORS.contains(&code),
    locks_answer: true,
    lock_name: Some(|table| locking(table, "")),
    // With row locks alone, a reader could be halfway through the old rows as the new ones commit.
    lock_table: Some(|table| {
        locking(table, &format!("IF @granted >= 0 SELECT TOP 1 @any = 1 FROM {} WITH (TABLOCKX);", table.quoted))
    }),
    dependents: Some(dependents),
    temporary_copy: |copy, list, from, _| format!("SELECT {list} INTO {} {from}", copy.quoted),
    index_rows: Some(|table| format!("CREATE INDEX {ROW} ON {} ({ROW})", table.quoted)),
    ..TSQL
};

/// It has no foreign keys and no lock hints. Any DELETE bars other writers of the table until the commit.
pub static SYNAPSE: Publishing = Publishing {
    defines_first: true,
    enforces_keys: false,
    // The default, a columnstore, holds no `max` types.
    table_options: " WITH (DISTRIBUTION = ROUND_ROBIN, HEAP)",
    lock_table: Some(|table| format!("DELETE FROM {} WHERE 1 = 0", table.quoted)),
    temporary_copy: |copy, list, from, _| {
        format!("CREATE TABLE {} WITH (DISTRIBUTION = ROUND_ROBIN, HEAP) AS SELECT {list} {from}", copy.quoted)
    },
    ..TSQL
};

fn object_id(table: &Table) -> String {
    format!("OBJECT_ID(N{})", literal(&table.quoted))
}

/// Locks the table's name, runs `then`, and answers 1 if the lock was granted.
fn locking(table: &Table, then: &str) -> String {
    let Mark(key) = Mark::of(&own_name(table).to_lowercase());
    format!(
        "DECLARE @granted int, @any int; \
         EXEC @granted = sp_getapplock @Resource = N'phaseline.publish.{key}', @LockMode = 'Exclusive', \
           @LockOwner = 'Transaction', @LockTimeout = -1; \
         {then} SELECT CASE WHEN @granted >= 0 THEN 1 ELSE 0 END"
    )
}

fn dependents(table: &Table, is_slice: bool) -> String {
    let others = if is_slice { "" } else { "AND parent_object_id <> referenced_object_id" };
    format!(
        "SELECT TOP 1 OBJECT_NAME(parent_object_id), 'refers to it with ON DELETE ' \
           + CASE delete_referential_action WHEN 1 THEN 'CASCADE' WHEN 2 THEN 'SET NULL' ELSE 'SET DEFAULT' END \
         FROM sys.foreign_keys \
         WHERE referenced_object_id = {} AND delete_referential_action <> 0 AND is_disabled = 0 {others}",
        object_id(table)
    )
}

fn trailing_blanks(value: &str) -> String {
    let text = format!("CAST({value} AS nvarchar(max))");
    format!("DATALENGTH({text}) - DATALENGTH(RTRIM({text}))")
}

fn refuse_padded(merge: &Merge<'_>) -> String {
    let blanks = |owner, name| trailing_blanks(&format!("{owner}.{name}"));
    let differs = |name| format!("{} <> {}", blanks("t", name), blanks("s", name));
    let differs = merge.key.iter().map(differs).collect::<Vec<_>>().join(" OR ");
    // THROW takes `%` for a format.
    let why = format!(
        "the key {} differs only in trailing blanks from one in the table, and the database cannot tell them apart; \
         trim it in a transform",
        merge.key.join(", ").replace('%', "%%")
    );
    let (joined, rows, why) = (merge.joined(), merge.rows, literal(&why));
    format!("IF EXISTS (SELECT 1 FROM {joined} WHERE {rows} AND ({differs})) THROW {PADDED_KEY}, N{why}, 1;")
}

fn insert(table: &Table, columns: &Schema, names: &str, query: &str) -> String {
    let given: Vec<_> = columns.fields().iter().map(|field| format!("N{}", literal(field.name()))).collect();
    let (id, given, table) = (object_id(table), given.join(", "), &table.quoted);
    format!(
        "IF EXISTS (SELECT 1 FROM sys.columns WHERE object_id = {id} AND is_identity = 1 AND name IN ({given})) \
           SET IDENTITY_INSERT {table} ON; \
         INSERT INTO {table} ({names}) {query}"
    )
}

/// Decimals whose digits nobody stated get 12 after the point, if that leaves as many before it as today's need.
fn roomy_type(field: &Field) -> Option<String> {
    let &DataType::Decimal128(precision, scale @ 0..12) = field.data_type() else { return None };
    let fits = precision.saturating_sub(scale.unsigned_abs()) <= 26;
    (column::has_inferred_precision(field) && fits).then(|| "decimal(38,12)".into())
}

fn key_type(sql_type: &str, columns: usize) -> String {
    let lower = sql_type.to_ascii_lowercase();
    let sized = match lower.split_once("(max)") {
        Some(("nvarchar", rest)) => format!("nvarchar({}){rest}", KEY_BYTES / 2 / columns),
        Some((name, rest)) => format!("{name}({}){rest}", KEY_BYTES / columns),
        None => sql_type.to_owned(),
    };
    if lower.contains("char(") { format!("{sized} {EXACT_COLLATION}") } else { sized }
}
