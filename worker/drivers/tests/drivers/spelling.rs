//! The shared tests write standard SQL. This is what SQL Server and Oracle spell otherwise.

use phaseline_spec::sql::Dialect;

use crate::harness::Db;

const TSQL: &[(&str, &str)] = &[
    ("BEGIN;", "BEGIN TRAN;"),
    (" text COLLATE NOCASE", " varchar(9) COLLATE Latin1_General_CI_AS"),
    (" text", " nvarchar(max)"),
    ("VALUES (7) RETURNING n", "OUTPUT inserted.n VALUES (7)"),
    ("int GENERATED ALWAYS AS (a * 2) STORED", "AS (a * 2) PERSISTED"),
    // Each statement is a batch.
    (";\n", "\nGO\n"),
    (";", "\nGO\n"),
];

/// For 23ai, which has lists of VALUES and queries without FROM.
const ORACLE: &[(&str, &str)] = &[
    ("BEGIN;", "SET TRANSACTION READ WRITE;"),
    (" text", " varchar2(4000)"),
    ("total % 2", "mod(total, 2)"),
    (") STORED", ")"),
];

pub fn spelled(sql: &str, dialect: Dialect) -> String {
    let spellings = match dialect {
        Dialect::SqlServer | Dialect::Synapse => TSQL,
        Dialect::Oracle => ORACLE,
        _ => &[],
    };
    let sql = if spellings == TSQL && sql.ends_with("BEGIN") { format!("{sql};") } else { sql.to_owned() };
    spellings.iter().fold(sql, |sql, (standard, own)| sql.replace(standard, own))
}

/// A query for the numbers from 1 to `last`, as the column `n`.
pub fn series(db: &Db, last: &str) -> String {
    let digits = (0..10).map(|digit| format!("({digit})")).collect::<Vec<_>>().join(",");
    let places = if last.len() > 5 { 8 } else { 5 };
    let tables: Vec<_> = (0..places).map(|at| format!("(VALUES {digits}) d{at}(d)")).collect();
    let sum: String = (0..places).map(|at| format!(" + {} * d{at}.d", 10_u32.pow(at))).collect();
    db.pick_other(
        format!("WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < {last}) SELECT n FROM c"),
        format!("SELECT 1{sum} AS n FROM {} WHERE 1{sum} <= {last}", tables.join(", ")),
        format!("SELECT level AS n FROM dual CONNECT BY level <= {last}"),
    )
}
