//! Looks at batches, and runs none of them.

use arrow::datatypes::SchemaRef;
use phaseline_values::{Failure, FailureKind, Result};
use tiberius::ColumnData;

use super::facts::bracketed;
use super::link::{Link, Request};
use super::read::TextRows;
use super::{batch, bind};
use crate::driver::has_code;
use crate::pipeline::Template;
use crate::places::{self, Column};

/// Even the parser looks up a database or a type, which an earlier batch may yet make.
const MISSING: [&str; 5] = ["207", "208", "243", "911", "2715"];
/// Among the columns that `sp_describe_first_result_set` returns.
const NAME: usize = 2;
const TYPE_NAME: usize = 5;

pub async fn first_syntax_error(link: &mut Link, batches: &[String]) -> Result<Option<(usize, Failure)>> {
    // It acts as it is parsed, so it needs a batch of its own.
    link.own("SET PARSEONLY ON").await?;
    if link.run(Request::Batch("SELECT 1"), None).await? == Some(1) {
        return Err(Failure::sql("the server ignores SET PARSEONLY, so it cannot check a script without running it"));
    }
    let mut first = None;
    for (position, text) in batches.iter().enumerate() {
        let mut checked = batch::unable_to_run(text);
        if let Some(declarations) = bind::stand_ins(text) {
            checked = format!("DECLARE {declarations};{}{checked}", batch::missing_call(text));
        }
        match link.own(&checked).await {
            Err(failure) if has_code(&failure, &MISSING) => {}
            Err(failure) if failure.kind == FailureKind::Sql && !failure.transient => {
                let offset = link.answer().error_line.map(|line| batch::offset_of_line(text, line));
                first = Some((position, failure.at(position, offset)));
                break;
            }
            parsed => parsed?,
        }
    }
    link.own("SET PARSEONLY OFF").await.map(|()| first)
}

pub async fn result_columns(link: &mut Link, template: &Template) -> Result<Option<SchemaRef>> {
    let values = [ColumnData::String(Some(bind::with_nulls(&template.text, &template.parameters).into()))];
    let described = link.rows(Request::Scoped("EXEC sp_describe_first_result_set @P1", &values)).await?;
    if described.is_empty() {
        return Ok(None);
    }
    // An empty result of those types, so that they are read as any other.
    let columns = described.iter().map(|column| match column[NAME].as_str() {
        "" => format!("CAST(NULL AS {})", column[TYPE_NAME]),
        name => format!("CAST(NULL AS {}) AS {}", column[TYPE_NAME], bracketed(name)),
    });
    let (empty, mut result) = (format!("SELECT TOP 0 {}", columns.collect::<Vec<_>>().join(",")), TextRows::default());
    link.run(Request::Batch(&empty), Some(&mut result)).await.map(|_| result.columns)
}

/// Of a table as a statement names it. The catalog shows them to a login with any right to it.
pub async fn table_columns(link: &mut Link, written: &str) -> Result<Vec<Column>> {
    let (database, name) = match &places::parts(written)[..] {
        [own] if own.starts_with('#') => ("tempdb".into(), format!("tempdb..{written}")),
        [database, _, _] => (database.clone(), written.into()),
        _ => (String::new(), written.into()),
    };
    // Asked first, since the catalog of a missing database would be an error.
    let id =
        link.rows(Request::Batch(&format!("SELECT OBJECT_ID({})", batch::literal(&name)))).await?.concat().concat();
    if id.is_empty() {
        return Ok(Vec::new());
    }
    let catalog = if database.is_empty() { database } else { bracketed(&database) + "." };
    let query = format!(
        "SELECT name, collation_name, CAST(is_identity AS int) + CAST(is_computed AS int) FROM {catalog}sys.columns \
         WHERE object_id = {id} ORDER BY column_id"
    );
    let column =
        |row: Vec<String>| Column { name: row[0].clone(), is_text: !row[1].is_empty(), is_filled: row[2] == "0" };
    Ok(link.rows(Request::Batch(&query)).await?.into_iter().map(column).collect())
}
