//! Reads the PL/SQL that a call can reach before it runs, to learn whether its work can outlast the started receipt.

use std::collections::BTreeSet;

use phaseline_values::{FailureKind, Result};

/// A rollback, a transaction of its own, SQL that is made up, and code that cannot be read. Also in a comment or a string.
const ESCAPES: [&str; 9] = [
    "ROLLBACK",
    "DBMS_TRANSACTION",
    "AUTONOMOUS_TRANSACTION",
    "IMMEDIATE",
    "DBMS_SQL",
    "EXEC_DDL_STATEMENT",
    "WRAPPED",
    "JAVA",
    "LIBRARY",
];
/// A list holds at most 1,000.
const NAMES_PER_QUERY: usize = 500;

fn words(text: &str) -> impl Iterator<Item = String> {
    // A quoted name can hold any character.
    let quoted = text.split('"').skip(1).step_by(2).filter(|name| name.len() <= 128);
    let plain = text.split(|it: char| !it.is_alphanumeric() && !"_$#".contains(it));
    plain.filter(|word| word.starts_with(char::is_alphabetic) && word.len() <= 128).chain(quoted).map(str::to_uppercase)
}

/// A database link.
fn is_remote(text: &str) -> bool {
    text.split('\'').step_by(2).any(|code| code.contains('@'))
}

/// `ask` runs a query.
pub fn may_escape(call: &str, mut ask: impl FnMut(&str) -> Result<Vec<Vec<String>>>) -> Result<bool> {
    let (mut seen, mut lines) = (BTreeSet::new(), vec![call.to_owned()]);
    while !lines.is_empty() {
        let names: Vec<_> = lines.iter().flat_map(|it| words(it)).filter(|word| seen.insert(word.clone())).collect();
        if lines.drain(..).any(|line| is_remote(&line)) || ESCAPES.iter().any(|&word| seen.contains(word)) {
            return Ok(true);
        }
        for names in names.chunks(NAMES_PER_QUERY) {
            let names: Vec<_> = names.iter().map(|name| format!("'{}'", name.replace('\'', "''"))).collect();
            match ask(&include_str!("routines.sql").replace("{names}", &names.join(","))) {
                Err(failure) if failure.kind == FailureKind::Sql && !failure.transient => return Ok(true),
                found => lines.extend(found?.concat()),
            }
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::may_escape;

    #[test]
    fn follows_calls_to_any_depth() {
        let code = [
            ("'COMMITS'", "BEGIN UPDATE t SET mail = 'a@b'; COMMIT; commits; END;"),
            ("'FIRST ONE'", "BEGIN app.undoes(1); END;"),
            ("'UNDOES'", "BEGIN rollback; END;"),
            ("'MAKES_UP'", "BEGIN EXECUTE IMMEDIATE text; END;"),
        ];
        let ask = |query: &str| Ok(code.iter().filter(|it| query.contains(it.0)).map(|it| vec![it.1.into()]).collect());
        for (call, escapes) in [
            ("CALL commits()", false),
            ("CALL \"first one\"()", true),
            ("CALL makes_up()", true),
            ("CALL p@far()", true),
        ] {
            assert_eq!(may_escape(call, ask), Ok(escapes), "{call}");
        }
    }
}
