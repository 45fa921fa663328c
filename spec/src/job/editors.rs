//! A JSON Schema of the job file, for editors. Its keys and words are the compiler's own; only the prose is here.

use serde_json::{Map, Value, json};

use super::flow::RunsOn;
use super::{JOB_KEYS, files, kind, params, per_row, publish, schema, sql_step, step};
use crate::plan::Phase;
use crate::sql::Type;

/// A key, what it takes, and what it means.
type Entry = (&'static str, fn() -> Value, &'static str);

#[rustfmt::skip]
const JOB: &[Entry] = &[
    ("name", text, "Shown in lists and reports. Default: the file's name without its ending."),
    ("timezone", text, "The IANA zone of the job's clock, and of times written without one. Default: UTC."),
    ("params", parameters, "Parameters, each with a default or a declaration. Use one as ${name}; set it with -p name=VALUE."),
    ("connections", || map_of(text()), "Connection URLs by name, for `phaseline run`. They are cut out before a submit."),
    ("defaults", || or_nothing(object(step::DEFAULTS_KEYS, STEP)), "Settings for every step that has none of its own."),
    ("parallel", || list(choice(&Phase::ALL.map(|phase| (phase.name(), ())))), "Phases whose steps run at once, besides ingest and publish."),
    ("priority", integer, "Higher goes first; may be negative. Default: 0."),
    ("pool", text, "The worker pool that runs the job. Default: default."),
    ("max_concurrent", integer, "How many jobs of this name run at once. The others wait their turn."),
    ("timeout", duration, "For the whole job, from the start of its first step. Default: 24h."),
    ("pre", || steps(Phase::Pre), "SQL that runs first, as written."),
    ("ingest", || steps(Phase::Ingest), "Steps that make a dataset from a file, a table, a query or rows, in parallel."),
    ("transform", || steps(Phase::Transform), "SQL on the built-in engine or on a connection, checks and schemas, as written."),
    ("publish", || steps(Phase::Publish), "Steps that write a dataset to a file or a table, in parallel."),
    ("post", || steps(Phase::Post), "SQL that runs after publish, as written."),
    ("finally", || steps(Phase::Finally), "SQL that runs last, after success, failure, timeout or cancel."),
];

#[rustfmt::skip]
const PARAMETER: &[Entry] = &[
    ("type", || choice(&Type::NAMED), "The parameter's type. Default: that of its default, else text."),
    ("default", || list(cell()), "The value when none is given. Without one, the parameter is required."),
    ("secret", boolean, "Masks the value in messages and logs."),
];

#[rustfmt::skip]
const STEP: &[Entry] = &[
    ("name", text, "Unique in the job; also the name of the step's dataset. Default: <phase>_<n>."),
    ("needs", || list(text()), "Steps of this or an earlier phase that must end first."),
    ("execution", || choice(step::EXECUTIONS), "execute_only is left out of a preview. disabled skips the step and its readers."),
    ("runs_on", || choice(&RunsOn::NAMED), "Whether the step runs in manual jobs, scheduled ones, or all."),
    ("continue_on_error", boolean, "The step is reported failed, and the job goes on."),
    ("timeout", duration, "For one attempt of a step."),
    ("retries", integer, "Further attempts. Default: 3."),
    ("retry_interval", duration, "The first wait before a retry; it doubles. Default: 1s."),
    ("retry_on", || list(choice(step::RETRY_ON)), "The failures that are retried. Default: transient."),
    ("idempotent", boolean, "The step may run again after an unknown or partial outcome."),
    ("input", text, "The dataset that the step takes. Default: the latest transform before it, else the only ingest."),
    ("when", || choice(step::WHEN), "The outcome of the job after which the step runs. Default: always."),
    ("connection", text, "The name of a database connection, or of a storage connection for a file."),
    ("sql", text, "The script. A transform without a connection runs it on the built-in engine."),
    ("sql_file", text, "The path of the script, relative to the job file."),
    ("tokens", boolean, "false sends the SQL exactly as written."),
    ("transaction", || choice(sql_step::TRANSACTIONS), "One transaction if possible (auto) or for certain (atomic), one for each row, or none."),
    ("query_type", || choice(sql_step::QUERY_TYPES), "read runs in a read-only transaction. auto decides from the SQL."),
    ("replace_dataset", boolean, "Whether the last result set becomes the dataset. With false, the input passes on."),
    ("for_each_row", boolean, "Runs the script once for each input row."),
    ("connection_from", text, "In place of connection: the column that names each row's connection."),
    ("scripts_from", text, "In place of sql: the column that names each row's script file."),
    ("scripts_in", text, "The folder of the scripts that rows name, or a storage connection."),
    ("ignore_empty_result", boolean, "Drops a row whose query finds nothing."),
    ("statement_results", boolean, "Adds the column StatementResults, with each statement's row count."),
    ("raw_sql", || list(text()), "Columns whose ~column~ may hold any SQL."),
    ("on_row_error", || choice(per_row::ON_ROW_ERROR), "What becomes of a row that fails. route puts it in the dataset <name>_errors. Default: fail."),
    ("max_row_errors", integer, "More row errors than this fail the step."),
    ("check", text, "A query. The job fails if it returns a row."),
    ("schema", column_types, "Types by column. A transform keeps only these columns; an ingest keeps the others too."),
    ("file", text, "A path, or for an ingest a pattern: relative to the job file, or under a storage connection."),
    ("format", || choice(files::FORMATS), "The file's format, where its name does not tell."),
    ("delimiter", text, "For CSV: one ASCII character, or tab."),
    ("header", boolean, "For CSV and xlsx: whether the first row holds the column names."),
    ("encoding", text, "Such as utf-8, utf-8-bom, windows-1252, utf-16le or shift_jis."),
    ("sheet", text, "For xlsx: the sheet's name, or in an ingest its number from 1."),
    ("decimal_separator", text, "\".\" or \",\"."),
    ("columns", || list(cell()), "For CSV and xlsx: names that replace the header's, or stand in for a missing one."),
    ("null_values", || list(cell()), "For CSV and xlsx: fields that mean NULL, besides the empty one."),
    ("skip_rows", integer, "For CSV and xlsx: rows to leave out above the header."),
    ("skip_footer", integer, "For CSV and xlsx: rows to leave out at the end."),
    ("rows_in", text, "For JSON: the dotted path to the array of rows, such as data.users."),
    ("date_format", text, "Such as DD/MM/YYYY or \"%m/%d/%y %H:%M\"."),
    ("thousands_separator", text, "\",\", \".\", \" \", \"'\" or \"_\"."),
    ("table", text, "A name of up to three parts, such as reports.totals."),
    ("allow_empty", boolean, "Lets an ingest match no file, or a replace with no rows empty its table."),
    ("mode", || choice(publish::MODES), "append adds rows, replace swaps them, and upsert updates those with the same key."),
    ("quote_names", boolean, "A created table or column gets its names in quotes, with their exact letter case."),
    ("where", text, "For replace: an SQL condition. Only the rows that it is true of are replaced."),
    ("key", || list(text()), "For upsert: the columns that tell rows apart."),
    ("on_duplicate", || choice(publish::ON_DUPLICATE), "For upsert: last keeps the last row with each key. Default: error."),
    ("add_columns", boolean, "Adds the columns that the table lacks, instead of failing."),
    ("rows", || json!({"type": "array", "items": {"type": "object"}}), "The rows themselves, as in [{id: 1}, {id: 2}]."),
];

/// It passes all that the compiler takes. The compiler refuses more, such as keys that do not go together.
pub fn json_schema() -> Value {
    let mut schema = object(JOB_KEYS, JOB);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Phaseline job file".into();
    schema["definitions"] = json!({"boolean": {"anyOf": [
        {"type": "boolean"}, {"enum": [0, 1]}, spelt(["true", "false", "yes", "no", "on", "off", "1", "0"].map(any_case)),
    ]}});
    schema
}

fn object(keys: &[&str], entries: &[Entry]) -> Value {
    let property = |&(key, shape, description): &Entry| {
        let mut shape = shape();
        shape["description"] = description.into();
        (key.to_owned(), shape)
    };
    let properties: Map<_, _> = entries.iter().filter(|(key, ..)| keys.contains(key)).map(property).collect();
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

fn steps(phase: Phase) -> Value {
    let mut step = object(&kind::keys_in(phase), STEP);
    step["oneOf"] = kind::leading_keys(phase).iter().map(|(key, _)| json!({"required": [key]})).collect();
    json!({"type": ["array", "null"], "items": step})
}

fn parameters() -> Value {
    map_of(json!({"if": {"type": "object"}, "then": object(params::PARAMETER_KEYS, PARAMETER), "else": list(cell())}))
}

fn column_types() -> Value {
    let plain: Vec<_> = schema::TYPES.iter().filter(|name| !name.contains('(')).collect();
    let spellings = plain.iter().map(|name| any_case(name)).chain([any_case("decimal") + r"\s*\(.*"]);
    map_of(json!({"anyOf": [{"enum": plain}, spelt(spellings)]}))
}

fn map_of(value: Value) -> Value {
    json!({"type": ["object", "null"], "additionalProperties": value})
}

fn or_nothing(mut object: Value) -> Value {
    object["type"] = json!(["object", "null"]);
    object
}

/// A single item serves too.
fn list(item: Value) -> Value {
    json!({"anyOf": [{"type": ["array", "null"], "items": item}, item]})
}

/// The compiler reads a value's spelling, whatever type YAML gives it.
fn text() -> Value {
    json!({"type": ["string", "number", "boolean"]})
}

fn cell() -> Value {
    json!({"type": ["string", "number", "boolean", "null"]})
}

fn boolean() -> Value {
    json!({"allOf": [{"$ref": "#/definitions/boolean"}]})
}

fn integer() -> Value {
    json!({"anyOf": [{"type": "integer"}, spelt([r"[-+]?\d+".to_owned()])]})
}

fn duration() -> Value {
    json!({"type": ["string", "number"], "pattern": r"\d|\$\{", "examples": ["30s", "10m", "2h"]})
}

fn choice<T>(choices: &[(&str, T)]) -> Value {
    let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
    json!({"anyOf": [{"enum": words}, spelt(words.iter().copied().map(any_case))]})
}

/// Text that fits one of the patterns, or holds a parameter.
fn spelt(patterns: impl IntoIterator<Item = String>) -> Value {
    json!({"type": "string", "pattern": format!(r"\$\{{|^\s*({})\s*$", Vec::from_iter(patterns).join("|"))})
}

fn any_case(word: &str) -> String {
    word.chars().map(|c| if c.is_alphabetic() { format!("[{c}{}]", c.to_uppercase()) } else { c.into() }).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_keys_described_are_the_keys_compiled() {
        for (keys, entries) in [(JOB_KEYS, JOB), (params::PARAMETER_KEYS, PARAMETER), (&kind::step_keys(), STEP)] {
            let described: BTreeSet<_> = entries.iter().map(|(key, ..)| key).collect();
            assert_eq!(described, keys.iter().collect());
        }
    }
}
