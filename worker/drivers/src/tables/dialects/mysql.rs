//! Publishing to MySQL and MariaDB.

use std::ops::RangeInclusive;

use arrow::datatypes::{DataType, Field};
use phaseline_values::column;

use super::{Publishing, ROW, USUAL, own_name, schema_name};
use crate::driver::Table;

/// NULL, repeated and foreign keys, values that do not fit, CHECK on either server, no partition, and SIGNAL.
const ROW_ERRORS: [&str; 22] = [
    "1048", "1263", "1364", "1062", "1586", "1451", "1452", "1264", "1265", "1292", "1366", "1367", "1406", "1411",
    "1416", "3140", "3819", "4025", "1369", "1526", "1644", "3157",
];
/// MariaDB's complaints about malformed JSON.
const JSON_ERRORS: RangeInclusive<u32> = 4035..=4040;
/// InnoDB's longest key holds this many characters of four bytes. Some are left for columns of other types.
const KEY_CHARS: usize = 750;
const KEY_PARTS: usize = 16;
/// Tells apart case, accents and trailing blanks. Each server reads only its own comment.
const EXACT_COLLATION: &str = "/*M! COLLATE utf8mb4_nopad_bin */ /*!80017 COLLATE utf8mb4_0900_bin */";

pub static MYSQL: Publishing = Publishing {
    defines_first: true,
    refuses_row: |code| ROW_ERRORS.contains(&code) || code.parse().is_ok_and(|code| JSON_ERRORS.contains(&code)),
    lasting_engine: Some(lasting_engine),
    lock_name: Some(lock),
    defined_meanwhile: &["1050", "1060"],
    roomy_type,
    key_type,
    table_options: " ENGINE=InnoDB",
    seize: Some(|table| format!("ROLLBACK;SET lock_wait_timeout = 1;LOCK TABLES {} WRITE", table.quoted)),
    row_address: Some(primary_key),
    lock_table: Some(lock),
    locks_answer: true,
    dependents: Some(dependents),
    temporary_copy,
    before_sorting: Some(before_sorting),
    unindexed_columns: Some(unindexed_columns),
    update: |merge| format!("UPDATE {} SET {} WHERE {}", merge.joined(), merge.assignments("t.", "s"), merge.rows),
    delete_matched: Some(|merge| format!("DELETE s FROM {} WHERE {}", merge.joined(), merge.rows)),
    ..USUAL
};

/// Means the same in every `sql_mode`.
fn literal(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(text))
}

/// The table's database and its name, as expressions.
fn names(table: &Table) -> (String, String) {
    (schema_name(table).map_or_else(|| "DATABASE()".to_owned(), literal), literal(own_name(table)))
}

/// LOCK TABLES would bar readers and end the transaction. This lock lasts until the session is reset.
fn lock(table: &Table) -> String {
    let (database, name) = names(table);
    format!("SELECT GET_LOCK(CONCAT('publish.', SHA2(LOWER(CONCAT_WS('.', {database}, {name})), 224)), 31536000)")
}

fn lasting_engine(table: &Table) -> String {
    let (database, name) = names(table);
    format!(
        "SELECT ENGINE FROM information_schema.TABLES WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name} \
         AND ENGINE IN (SELECT ENGINE FROM information_schema.ENGINES WHERE TRANSACTIONS = 'NO')"
    )
}

fn primary_key(table: &Table) -> String {
    let (database, name) = names(table);
    format!(
        "SELECT COLUMN_NAME FROM information_schema.COLUMNS \
         WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name} AND COLUMN_KEY = 'PRI'"
    )
}

/// A view has none, since its tables may have indexes.
fn unindexed_columns(table: &Table) -> String {
    let (database, name) = names(table);
    let is_of = format!("TABLE_SCHEMA = {database} AND TABLE_NAME = {name}");
    format!(
        "SELECT COLUMN_NAME FROM information_schema.COLUMNS WHERE {is_of} \
         AND COLUMN_NAME NOT IN (SELECT COLUMN_NAME FROM information_schema.STATISTICS WHERE {is_of} \
         AND SEQ_IN_INDEX = 1 AND COLUMN_NAME IS NOT NULL) \
         AND NOT EXISTS (SELECT 1 FROM information_schema.VIEWS WHERE {is_of})"
    )
}

/// A sort compares only the start of a long text, and is slower the more it may compare. Some collations weigh a byte
/// with up to sixteen.
fn before_sorting(stage: &Table, key: &[String]) -> String {
    let length = key.iter().map(|name| format!("LENGTH({name})")).collect::<Vec<_>>().join(" + ");
    format!(
        "SET SESSION sort_buffer_size = 16777216, max_sort_length = \
         (SELECT CAST(LEAST(65536, GREATEST(1024, 16 * COALESCE(MAX({length}), 0))) AS UNSIGNED) FROM {})",
        stage.quoted
    )
}

fn dependents(table: &Table, is_slice: bool) -> String {
    let (database, name) = names(table);
    format!(
        "SELECT TABLE_NAME, CONCAT('refers to it with ON DELETE ', DELETE_RULE) \
         FROM information_schema.REFERENTIAL_CONSTRAINTS \
         WHERE UNIQUE_CONSTRAINT_SCHEMA = {database} AND REFERENCED_TABLE_NAME = {name} \
         AND DELETE_RULE IN ('CASCADE', 'SET NULL') \
         AND ({is_slice} OR CONSTRAINT_SCHEMA <> {database} OR TABLE_NAME <> {name}) LIMIT 1"
    )
}

/// MariaDB joins by nested loops, so the stage has an index on the key, in case the table lacks one.
fn temporary_copy(copy: &Table, list: &str, from: &str, key: &[&Field]) -> String {
    let indexed = |field: &&Field| {
        let (name, declared) = (format!("`{}`", field.name().replace('`', "``")), column::type_name(field));
        let mut words = declared.split(['(', ')', ' ']);
        let (word, length) = (words.next()?, words.next().and_then(|length| length.parse().ok()));
        let is_string = ["char", "binary", "text", "blob"].iter().any(|ending| word.ends_with(ending));
        // A TINYTEXT holds no more than 63 characters of four bytes.
        let prefix = (KEY_CHARS / key.len()).min(length.unwrap_or(if word.starts_with("tiny") { 63 } else { 255 }));
        (word != "json").then(|| if is_string { format!("{name}({prefix})") } else { name })
    };
    let parts: Vec<_> = key.iter().filter_map(indexed).take(KEY_PARTS).collect();
    let index = if parts.is_empty() { String::new() } else { format!(", KEY ({})", parts.join(", ")) };
    // Without a key, a row may stand once for each address. With one, IGNORE drops its copies.
    let (name, (primary, ignore)) = (&copy.quoted, if key.is_empty() { ("", "") } else { ("PRIMARY ", "IGNORE ") });
    format!(
        "CREATE TEMPORARY TABLE {name} ({ROW} BIGINT NOT NULL, {primary}KEY ({ROW}){index}) ENGINE=InnoDB \
         {ignore}SELECT {list} {from}"
    )
}

/// Today's `1.5` may be followed by `1.25`. More places than that would pad every value that is read back.
fn roomy_type(field: &Field) -> Option<String> {
    let &(DataType::Decimal128(precision @ ..=65, scale @ 0..=30)
    | DataType::Decimal256(precision @ ..=65, scale @ 0..=30)) = field.data_type()
    else {
        return None;
    };
    let scale = if precision <= 63 { scale.max(2) } else { scale };
    column::has_inferred_precision(field).then(|| format!("decimal(65,{scale})"))
}

fn key_type(sql_type: &str, columns: usize) -> String {
    match sql_type.split(' ').next().unwrap_or_default().to_ascii_uppercase() {
        word if word.ends_with("TEXT") => {
            format!("VARCHAR({}) CHARACTER SET utf8mb4 {EXACT_COLLATION}", KEY_CHARS / columns)
        }
        word if word.ends_with("BLOB") => format!("VARBINARY({})", KEY_CHARS / columns),
        _ => sql_type.to_owned(),
    }
}
