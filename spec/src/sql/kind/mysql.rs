//! Statement kinds of MySQL and MariaDB.

use super::StatementKind::{self, *};
use super::{Class, FALSE, Lexer, common, explain, is_breaker, read_only, verb};

const COMMITS: &[&str] = &[
    "ALTER",
    "BACKUP",
    "CACHE",
    "CHANGE",
    "CHECK",
    "CREATE",
    "DROP",
    "FLUSH",
    "GRANT",
    "INSTALL",
    "LOCK",
    "OPTIMIZE",
    "PURGE",
    "RENAME",
    "REPAIR",
    "RESET",
    "REVOKE",
    "SHUTDOWN",
    "STOP",
    "TRUNCATE",
    "UNINSTALL",
    "UNLOCK",
    "XA",
];
const ROUTINES: &[&str] = &["PROCEDURE", "FUNCTION", "TRIGGER", "EVENT", "PACKAGE"];
/// In a compound statement, another statement starts after these.
const BEFORE_STATEMENT: &[&str] = &[";", "ATOMIC", "BEGIN", "DO", "ELSE", "LOOP", "REPEAT", "THEN"];

/// Under a DELIMITER, one statement of the client can be several for the server.
pub fn mysql(statement: Lexer<'_>) -> Class {
    if defines_routine(&statement) {
        return OutsideTransaction.into();
    }
    let is_compound = is_compound(&statement);
    let (mut lexer, mut start, mut parts) = (statement.clone(), statement.at, 0_usize);
    let mut whole = Class::from(Setting);
    loop {
        let end = lexer.find(|lexeme| lexeme.is(";") || (is_compound && lexeme.is_any(BEFORE_STATEMENT)));
        let part = statement.within(start..end.map_or(statement.text.len(), |end| end.start));
        if part.upcoming().is_some() {
            let class = Class { at: start, ..one(part) };
            parts += 1;
            whole = match (whole.kind, class.kind) {
                _ if parts == 1 && !is_compound => class,
                (kind, _) if is_breaker(kind) => Class { kind: OutsideTransaction, ..whole },
                (_, kind) if is_breaker(kind) => Class { kind: OutsideTransaction, ..class },
                (Read | Setting, Read) | (Read, Setting) if !is_compound => Read.into(),
                (Setting, Setting) if !is_compound => whole,
                _ => Write.into(),
            };
        }
        let Some(end) = end else { return whole };
        start = end.end();
    }
}

fn defines_routine(statement: &Lexer<'_>) -> bool {
    let mut header = statement.clone().take(16).take_while(|word| !word.is_any(&["TABLE", "VIEW", "INDEX", "AS", ";"]));
    header.next().is_some_and(|first| first.is_any(&["CREATE", "ALTER"])) && header.any(|word| word.is_any(ROUTINES))
}

fn is_compound(statement: &Lexer<'_>) -> bool {
    statement.starts_with(&["BEGIN", "NOT"])
        || statement.clone().eat(&["IF", "CASE", "LOOP", "WHILE", "REPEAT", "FOR", "DECLARE"])
        || statement.clone().nth(1).is_some_and(|second| second.is(":"))
}

/// The statement ends within a BEGIN … END, as it does when its script has no DELIMITER.
pub fn is_cut_short(statement: &Lexer<'_>) -> bool {
    let opens = || {
        let words = || statement.clone().outermost();
        let mut threes = words().zip(words().skip(1)).zip(words().skip(2));
        threes.any(|((before, word), after)| word.is("BEGIN") && !before.is(".") && after.is_word())
    };
    (statement.starts_with(&["BEGIN", "NOT"]) || (defines_routine(statement) && opens())) && !statement.holds(&["END"])
}

fn one(mut statement: Lexer<'_>) -> Class {
    while statement.starts_with(&["SET", "STATEMENT"]) && statement.skip_past(&["FOR"]) {}
    let (verb, mut rest) = verb(&statement);
    match verb.as_str() {
        "SET" => return setting(rest),
        "CREATE" if rest.starts_with(&["OR", "REPLACE", "TEMPORARY", "TABLE"]) => Write,
        "CREATE" | "DROP" if rest.starts_with(&["TEMPORARY", "TABLE"]) => Write,
        "DROP" if rest.eat(&["PREPARE"]) => Setting,
        "START" if !rest.eat(&["TRANSACTION"]) => OutsideTransaction,
        "LOAD" if rest.eat(&["INDEX"]) => OutsideTransaction,
        "ANALYZE" if rest.eat(&["TABLE", "TABLES", "LOCAL", "NO_WRITE_TO_BINLOG"]) => OutsideTransaction,
        "EXECUTE" if rest.eat(&["IMMEDIATE"]) => executed(&rest),
        "PREPARE" if rest.skip_past(&["FROM"]) && executed(&rest) != Write => OutsideTransaction,
        "USE" | "PREPARE" | "DEALLOCATE" => Setting,
        "EXPLAIN" | "DESCRIBE" | "DESC" => explain(rest),
        "CHECKSUM" | "HELP" => Read,
        "END" => Write,
        _ if COMMITS.contains(&verb.as_str()) => OutsideTransaction,
        _ => common(&verb, statement),
    }
    .into()
}

fn executed(rest: &Lexer<'_>) -> StatementKind {
    super::outside_if(super::text_starts_with(rest, COMMITS))
}

fn setting(mut rest: Lexer<'_>) -> Class {
    let for_later = rest.clone().eat(&["SESSION", "LOCAL", "GLOBAL"]);
    if !for_later && rest.eat(&["TRANSACTION"]) {
        return Class { writes: read_only(rest) == Some(false), ..SetTransaction.into() };
    }
    let is_named = |names: &[&str]| {
        let mut pairs = rest.clone().zip(rest.clone().skip(1));
        pairs.any(|(name, next)| {
            next.is_any(&["=", ":"])
                && names.iter().any(|it| name.text.trim_start_matches("@@").eq_ignore_ascii_case(it))
        })
    };
    let is_global =
        rest.clone().any(|word| word.is_any(&["GLOBAL", "@@GLOBAL", "PERSIST", "@@PERSIST", "PERSIST_ONLY"]));
    let has_more = is_global || is_named(&["sql_mode", "sql_log_bin", "gtid_next", "gtid_purged"]);
    if !has_more && turns_autocommit_off(&rest) {
        return Class { writes: true, ..Begin.into() };
    }
    if rest.starts_with(&["PASSWORD"])
        || rest.starts_with(&["DEFAULT", "ROLE"])
        || is_named(&["autocommit", "sql_log_bin", "gtid_next", "gtid_purged"])
    {
        return OutsideTransaction.into();
    }
    if is_global { Write } else { Setting }.into()
}

/// That opens a transaction, and commits nothing.
fn turns_autocommit_off(assignments: &Lexer<'_>) -> bool {
    let words: Vec<_> = assignments.clone().filter(|word| !word.is(":")).map(|word| word.text).collect();
    let is_set = |at: &usize| {
        words[*at].trim_start_matches("@@").eq_ignore_ascii_case("autocommit") && words.get(at + 1) == Some(&"=")
    };
    let is_off = |at: usize| match words[at + 2..] {
        [value] | [value, ",", ..] => FALSE.iter().any(|off| value.trim_matches('\'').eq_ignore_ascii_case(off)),
        _ => false,
    };
    let mut places = (0..words.len()).filter(is_set).peekable();
    places.peek().is_some() && places.all(is_off)
}
