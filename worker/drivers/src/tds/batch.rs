//! What a batch's first words tell, and the form in which it stops at its first error.

use phaseline_spec::sql::StatementKind;

use crate::statement::Sql;

/// Any other first word is a label, or the name of a procedure to run.
const STATEMENTS: &str = "add alter backup begin break bulk checkpoint close commit continue copy create dbcc \
    deallocate declare delete deny disable drop enable end exec execute explain fetch get goto grant if insert kill \
    merge move open print raiserror readtext receive reconfigure rename restore return revert revoke rollback save \
    select send set setuser shutdown throw truncate update updatetext use waitfor while with writetext";
/// The definition of one of these must be the whole batch.
const DEFINED_ALONE: [&str; 9] =
    ["proc", "procedure", "function", "trigger", "view", "materialized", "schema", "rule", "default"];
const CHANGES: [&str; 4] = ["insert", "update", "delete", "merge"];
const DEFINITIONS: [&str; 4] = ["create", "alter", "drop", "truncate"];

/// A backslash before a line break would join the lines, unless something comes between.
pub fn literal(text: &str) -> String {
    format!("N'{}'", text.replace('\'', "''").replace("\\\n", "\\'+N'\n").replace("\\\r", "\\'+N'\r"))
}

/// From its first lexeme on.
fn code(mut text: &str) -> &str {
    let mut depth = 0_usize;
    loop {
        text = text.trim_start();
        text = match text.as_bytes() {
            [b'/', b'*', ..] => {
                depth += 1;
                &text[2..]
            }
            [b'*', b'/', ..] if depth > 0 => {
                depth -= 1;
                &text[2..]
            }
            [_, ..] if depth > 0 => &text[text.ceil_char_boundary(1)..],
            [b'-', b'-', ..] => text.split_once('\n').unwrap_or_default().1,
            _ => return text,
        };
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let text = code(text);
    text.split_at(text.find(|it: char| !it.is_alphanumeric() && !"_#@$".contains(it)).unwrap_or(text.len()))
}

fn is_any<'w>(word: &str, words: impl IntoIterator<Item = &'w str>) -> bool {
    words.into_iter().any(|it| it.eq_ignore_ascii_case(word))
}

fn defines_alone(text: &str) -> bool {
    let (verb, rest) = first_word(text);
    let (mut object, rest) = first_word(rest);
    if is_any(object, ["or"]) {
        object = first_word(first_word(rest).1).0;
    }
    let moves_an_object = is_any(verb, ["alter"]) && is_any(object, ["schema"]);
    is_any(verb, ["create", "alter"]) && is_any(object, DEFINED_ALONE) && !moves_an_object
}

/// A batch may start with a procedure's name and no EXEC.
fn is_bare_call(text: &str) -> bool {
    match first_word(text) {
        ("", rest) => rest.starts_with(['[', '"']),
        (word, rest) => !is_any(word, STATEMENTS.split(' ')) && !code(rest).starts_with(':'),
    }
}

/// What a batch needs in front once it no longer comes first.
pub fn missing_call(text: &str) -> &'static str {
    if is_bare_call(text) { "EXEC " } else { "" }
}

pub fn calls(sql: &Sql<'_>) -> bool {
    sql.writes() && !defines_alone(sql.text) && (sql.mentions("exec") || is_bare_call(sql.text))
}

/// After it, a name may mean another procedure or table.
pub fn may_redefine(sql: &Sql<'_>) -> bool {
    words(sql.text).any(|word| is_any(word, ["create", "alter", "drop", "use", "sp_rename"]))
}

/// Those in strings and comments too.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

/// It makes one change, and nothing else in it matters after an error.
pub fn is_one_change(sql: &Sql<'_>) -> bool {
    let acts =
        |word: &&str| is_any(word, STATEMENTS.split(' ')) && !is_any(word, ["if", "select", "set", "with", "end"]);
    let mut acting = words(sql.text).filter(acts);
    !calls(sql)
        && acting.next().is_some_and(|word| is_any(word, CHANGES) || is_any(word, ["throw"]))
        && acting.next().is_none()
}

/// It may begin or end a transaction.
pub fn may_steer(sql: &Sql<'_>) -> bool {
    calls(sql) || sql.kind != StatementKind::Write && ["tran", "commit", "rollback"].iter().any(|it| sql.mentions(it))
}

/// Left alone, the server goes on after most errors, and after RAISERROR even under XACT_ABORT. Inside TRY the first
/// one ends the batch, and the script's own TRY and CATCH work as ever. Lines keep their numbers.
pub fn stopping_at_errors(sql: &Sql<'_>) -> String {
    if !sql.writes() || defines_alone(sql.text) {
        return sql.text.to_owned();
    }
    format!("BEGIN TRY {}{}\nEND TRY BEGIN CATCH THROW END CATCH", missing_call(sql.text), sql.text)
}

/// It changes something, and that can be no temporary table or table variable.
pub fn plainly_writes(sql: &Sql<'_>) -> bool {
    if let Some(table) = inserts_into(sql.text) {
        return !table.trim_start_matches(['[', '"']).starts_with(['#', '@']);
    }
    let may_be_temporary = sql.text.contains('#') || sql.mentions("declare") || calls(sql);
    sql.writes() && !may_be_temporary && CHANGES.iter().chain(&DEFINITIONS).chain(&["into"]).any(|it| sql.mentions(it))
}

/// From the table's name on, for a batch that starts with INSERT INTO.
fn inserts_into(text: &str) -> Option<&str> {
    let (verb, rest) = first_word(text);
    let (into, rest) = first_word(rest);
    (is_any(verb, ["insert"]) && is_any(into, ["into"]) && !is_any(first_word(rest).0, ["tempdb"])).then(|| code(rest))
}

/// The rows that it returns are rows that it changed.
pub fn outputs_changes(sql: &Sql<'_>) -> bool {
    is_any(first_word(sql.text).0, CHANGES) && sql.mentions("output") && !sql.mentions("select")
}

/// If it fails with no row counted, it has changed nothing.
pub fn writes_only_what_is_counted(sql: &Sql<'_>) -> bool {
    let others = ["exec", "output", "select", "grant", "deny", "revoke", "trigger", "dbcc", "backup", "restore"];
    defines_alone(sql.text)
        || is_any(first_word(sql.text).0, CHANGES) && !DEFINITIONS.iter().chain(&others).any(|it| sql.mentions(it))
}

/// The same batch, except that it cannot end the PARSEONLY under which it is checked.
pub fn unable_to_run(text: &str) -> String {
    const SETTING: &str = "parseonly";
    let mut harmless = text.to_owned();
    for (at, _) in text.to_ascii_lowercase().match_indices(SETTING) {
        harmless.replace_range(at..at + SETTING.len(), "FORCEPLAN");
    }
    harmless
}

/// Where the line of this number starts, or the last line.
pub fn offset_of_line(text: &str, line: u32) -> usize {
    let starts = text.trim_end().match_indices('\n').map(|(at, _)| at + 1);
    starts.take((line as usize).saturating_sub(1)).last().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_wrapped_unless_it_must_stand_alone() {
        let cases = [
            ("INSERT t VALUES (1)", Some("")),
            ("/* a /* é */ b */ -- c\n dbo.fill 1", Some("EXEC ")),
            ("[my proc]", Some("EXEC ")),
            ("insert_orders", Some("EXEC ")),
            ("again: DELETE t", Some("")),
            (";WITH c AS (SELECT 1 n) DELETE t", Some("")),
            ("ALTER SCHEMA a TRANSFER b.t", Some("")),
            ("-- who\ncreate /* x */ or alter PROC p AS EXEC q", None),
            ("CREATE SCHEMA a", None),
        ];
        for (text, call) in cases {
            let wrapped = call.map(|call| format!("BEGIN TRY {call}{text}\nEND TRY BEGIN CATCH THROW END CATCH"));
            let sql = Sql::new(text, StatementKind::Write);
            assert_eq!(stopping_at_errors(&sql), wrapped.unwrap_or(text.into()));
            assert_eq!(calls(&sql), call == Some("EXEC "), "{text}");
        }
    }
}
