//! Turns DataFusion's errors into failures that read well to someone who knows only SQL.

use std::collections::BTreeSet;

use arrow::error::ArrowError;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use phaseline_values::Failure;

use super::session::Query;
use crate::storage::disk_failure;

const LISTED_NAMES: usize = 20;

/// Where a message goes on with a dump of a syntax tree, a plan or a list of signatures.
const NOISE_FROM: &[&str] = &[" { ", "\n\tCandidate functions", ", currently only "];
const NOISE: &[&str] = &[
    "Unsupported ast node in sqltorel: ",
    "Unsupported ast node ",
    "While expanding wildcard, ",
    "Cast error: ",
    "Parser error: ",
];

/// Arrow's names for types and literals, as SQL has them.
const TYPE_NAMES: &[(&str, &str)] = &[
    ("Utf8View", "text"),
    ("LargeUtf8", "text"),
    ("Utf8", "text"),
    ("UInt64", "unsigned bigint"),
    ("Int64", "bigint"),
    ("Int32", "int"),
    ("Int8", "tinyint"),
    ("Int64Array", "bigint"),
    ("Int16", "smallint"),
    ("Float64", "double"),
    ("Float32", "real"),
    ("Decimal128", "decimal"),
    ("Decimal256", "decimal"),
    ("Date32", "date"),
];

const CAST_FAULT: &str = "Cannot cast string";
const CAST_ADVICE: &str =
    "cast one side, as in x::bigint or x::text (a file's column is text if even one value has no type)";
/// What to do, by how a message starts.
const ADVICE: &[(&str, &str)] = &[
    (
        CAST_FAULT,
        "clean the text first, give it a type with `schema` in its ingest, or use TRY_CAST to get NULL for such values",
    ),
    ("Error parsing timestamp", "give to_date or to_timestamp the pattern of the text, such as 'DD.MM.YYYY'"),
    ("There isn't a common type", CAST_ADVICE),
    ("Cannot coerce", CAST_ADVICE),
    ("Cannot infer common", CAST_ADVICE),
];

/// Lets a failure pass through DataFusion unchanged.
pub(super) fn carried(failure: Failure) -> DataFusionError {
    DataFusionError::External(Box::new(failure))
}

pub(super) fn explain(error: &DataFusionError, query: &Query) -> Failure {
    let error = error.iter().next().unwrap_or(error);
    let root = error.find_root();
    let message = match root {
        DataFusionError::External(inner) => match inner.downcast_ref::<Failure>() {
            Some(failure) => return failure.clone(),
            None => inner.to_string(),
        },
        DataFusionError::IoError(error) => return disk_failure("spill to the temporary folder", error),
        DataFusionError::Internal(message) => {
            return Failure::internal(format!("the built-in engine cannot run this query: {}", in_sql_words(message)));
        }
        DataFusionError::ResourcesExhausted(_) => format!(
            "the query needs more memory than the worker's limit of {} MiB, which its running queries share; \
             raise PHASELINE_MEMORY_LIMIT, or filter rows and drop columns before a join or window",
            query.memory_limit >> 20
        ),
        DataFusionError::SchemaError(error, _) => about_columns(error),
        DataFusionError::NotImplemented(what) => {
            format!("the built-in engine does not support this: {}", in_sql_words(what))
        }
        DataFusionError::ArrowError(error, _) => match error.as_ref() {
            ArrowError::IoError(_, error) => return disk_failure("spill to the temporary folder", error),
            ArrowError::DivideByZero => "division by zero".to_owned(),
            other => in_sql_words(&other.to_string()),
        },
        other => {
            let message = other.message();
            missing_table(&message, query).unwrap_or_else(|| in_sql_words(&message))
        }
    };
    let message = match ADVICE.iter().find(|(start, _)| message.starts_with(start)) {
        Some((_, advice)) => format!("{}; {advice}", message.trim_end_matches('.')),
        None => message,
    };
    let start = error.diagnostic().and_then(|diagnostic| diagnostic.span).map(|span| span.start);
    Failure::sql(message).at(0, start.and_then(|start| offset_of(&query.sql, start.line, start.column)))
}

/// A failed cast does not say where its value came from, so this names the text columns that the plan casts.
pub(super) fn with_cast_columns(error: DataFusionError, plan: &LogicalPlan, query: &Query) -> DataFusionError {
    let failure = explain(&error, query);
    if !failure.message.starts_with(CAST_FAULT) {
        return error;
    }
    let mut names = BTreeSet::new();
    let searched = plan.apply_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Expr::Cast(cast) = expr
                    && !cast.field.data_type().is_string()
                    && cast.expr.get_type(&schema).is_ok_and(|source| source.is_string())
                {
                    names.extend(cast.expr.column_refs().into_iter().map(|column| column.name.clone()));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    if searched.is_err() || names.is_empty() {
        return error;
    }
    let names: Vec<_> = names.into_iter().collect();
    carried(Failure { message: format!("column {}: {failure}", names.join(" or ")), ..failure })
}

/// The byte at a line and a column of characters, both from 1.
pub(super) fn offset_of(sql: &str, line: u64, column: u64) -> Option<usize> {
    let [line, column] = [line, column].map(|number| usize::try_from(number).ok()?.checked_sub(1));
    let line_start: usize = sql.split_inclusive('\n').take(line?).map(str::len).sum();
    sql[line_start..].char_indices().nth(column?).map(|(offset, _)| line_start + offset)
}

fn about_columns(error: &SchemaError) -> String {
    match error {
        SchemaError::FieldNotFound { field, valid_fields } => {
            let mut nearest: Vec<&Column> = valid_fields.iter().filter(|column| !column.name.contains(" #")).collect();
            let wanted = field.name.to_lowercase();
            nearest.sort_by_cached_key(|column| (strsim::osa_distance(&wanted, &column.name.to_lowercase()), *column));
            nearest.dedup();
            let choices = listed(nearest.into_iter().map(Column::flat_name).collect());
            format!("there is no column {}; the columns here, nearest first, are: {choices}", field.flat_name())
        }
        SchemaError::AmbiguousReference { field } => format!(
            "more than one column is named {}; put its table's name before it, or rename one with AS",
            field.name
        ),
        SchemaError::DuplicateQualifiedField { name, .. } | SchemaError::DuplicateUnqualifiedField { name } => {
            format!("two columns are named {name}; rename one, or one of their tables, with AS")
        }
    }
}

fn missing_table(message: &str, query: &Query) -> Option<String> {
    let name = message.strip_prefix("table '")?.strip_suffix("' not found")?;
    let name = name.strip_prefix("datafusion.").unwrap_or(name);
    let advice = match query.tables.as_slice() {
        [] => "a table is the dataset of an earlier step, and has that step's name".to_owned(),
        tables => format!("the datasets here are: {}", listed(tables.iter().map(|(name, _)| name.clone()).collect())),
    };
    Some(format!("there is no table {}; {advice}", name.strip_prefix("public.").unwrap_or(name)))
}

fn listed(names: Vec<String>) -> String {
    match names.len() {
        0 => "none".to_owned(),
        1..=LISTED_NAMES => names.join(", "),
        count => format!("{} and {} more", names[..LISTED_NAMES].join(", "), count - LISTED_NAMES),
    }
}

fn in_sql_words(message: &str) -> String {
    let message = NOISE_FROM.iter().fold(message, |message, noise| message.split(noise).next().unwrap_or(message));
    let message = NOISE.iter().fold(message.to_owned(), |message, noise| message.replace(noise, ""));
    let message = message.find("No function matches").map_or(message.as_str(), |start| &message[start..]);
    let words = message.split_inclusive(|c: char| !c.is_alphanumeric()).map(|piece| {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        let known = TYPE_NAMES.iter().find(|(arrow, _)| *arrow == word);
        format!("{}{}", known.map_or(word, |(_, sql)| sql), &piece[word.len()..])
    });
    words.collect::<String>().replace('\n', " ").trim_end_matches([':', ' ']).to_owned()
}
