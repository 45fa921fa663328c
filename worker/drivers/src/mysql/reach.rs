//! Reads from a statement, or from a stored body, which tables it may change and which routines it may run.

use std::collections::HashSet;

/// In lower case.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name {
    pub database: Option<String>,
    pub own: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Use {
    Read,
    Call,
    Write,
}

/// It errs on the side of too much: any word in the right place counts as a name.
#[derive(Default)]
pub struct Reach {
    pub names: HashSet<(Use, Name)>,
    /// What a body surely changes or calls. It may do so with rights that this user lacks.
    pub needs: Vec<Name>,
    /// It runs dynamic SQL, or may not be read, or rolls back.
    pub is_unsafe: bool,
    pub handles_errors: bool,
    /// Those that it turns to by `USE`.
    pub databases: Vec<String>,
    pub commits: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Word(&'a str),
    Quoted(&'a str),
    Mark(char),
}

/// The server shows a body with its strings' escapes undone, so only in an `exact` text can those be passed over.
fn tokens(mut rest: &str, exact: bool) -> impl Iterator<Item = Token<'_>> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    let past = |text: &str, end: &str| text.find(end).map_or(text.len(), |at| at + end.len());
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start();
            let first = rest.chars().next()?;
            let (length, token) = match rest.as_bytes() {
                [b'#', ..] | [b'-', b'-', ..=b' ', ..] if exact => (past(rest, "\n"), None),
                [b'/', b'*', b'!', ..] | [b'/', b'*', b'm', b'!', ..] => {
                    (rest.len() - rest[past(rest, "!")..].trim_start_matches(|c: char| c.is_ascii_digit()).len(), None)
                }
                [b'/', b'*', ..] if exact => (past(rest, "*/"), None),
                [quote @ (b'\'' | b'"' | b'`'), inner @ ..] if exact => {
                    let mut end = 0;
                    while inner.get(end).is_some_and(|byte| byte != quote) {
                        end += 1 + usize::from(inner[end] == b'\\' && first != '`');
                    }
                    let name = rest.get(1..=end).filter(|_| first != '\'');
                    (rest.len().min(end + 2), name.map(Token::Quoted))
                }
                [b'`' | b'"', ..]
                    if let Some((name, _)) = rest[1..].split_once(first)
                        && name.chars().all(|c| is_word(c) || " -".contains(c)) =>
                {
                    (name.len() + 2, Some(Token::Quoted(name)))
                }
                _ if is_word(first) => {
                    let word = rest.split(|c| !is_word(c)).next().unwrap_or(rest);
                    (word.len(), (!word.bytes().all(|byte| byte.is_ascii_digit())).then_some(Token::Word(word)))
                }
                _ => (first.len_utf8(), Some(Token::Mark(first))),
            };
            rest = &rest[length..];
            if token.is_some() {
                return token;
            }
        }
    })
}

impl Reach {
    pub fn of_statement(sql: &str) -> Self {
        let sql = sql.to_lowercase();
        let words = || tokens(&sql, true);
        let defines = matches!(words().next(), Some(Token::Word("create" | "drop" | "alter" | "rename")))
            && !words().take(4).any(|word| word == Token::Word("temporary"));
        if defines { Self::default() } else { Self { needs: Vec::new(), ..Self::read(&sql, true) } }
    }

    /// An empty one is hidden from this user.
    pub fn of_body(body: &str) -> Self {
        let body = body.to_lowercase();
        let mut reach = Self::read(&body, false);
        let has = |wanted| tokens(&body, false).any(|word| word == Token::Word(wanted));
        reach.is_unsafe |= body.is_empty() || has("rollback");
        // Prose in a comment needs nothing, and no catalog lists a temporary table.
        reach.needs = if has("temporary") { Vec::new() } else { Self::read(&body, true).needs };
        reach
    }

    fn read(text: &str, exact: bool) -> Self {
        use Token::{Mark, Quoted, Word};
        let (mut reach, mut tokens) = (Self::default(), tokens(text, exact).peekable());
        // The verb whose tables are being listed, and how many brackets have opened since.
        let (mut verb, mut depth, mut before) = ("", 0, [Mark(';'); 2]);
        while let Some(token) = tokens.next() {
            match (token, verb) {
                (Word("update"), _) if matches!(before[1], Word("key" | "for")) => {}
                (Word(word @ ("insert" | "replace" | "into" | "update" | "delete")), _) => (verb, depth) = (word, 0),
                (Mark(';'), _)
                | (Mark('(') | Word("values" | "select" | "set" | "from"), "insert" | "replace" | "into") => {
                    verb = "";
                }
                (Word("set"), "update") | (Word("where"), "delete") if depth == 0 => verb = "",
                (Mark('('), _) => depth += 1,
                (Mark(')'), _) => depth -= 1,
                (Mark(_), _) => {}
                (Word(first) | Quoted(first), _) => {
                    let second = tokens.next_if_eq(&Mark('.')).and_then(|_| tokens.next());
                    let name = match second {
                        Some(Word(own) | Quoted(own)) => Name { database: Some(first.into()), own: own.into() },
                        _ => Name { database: None, own: first.into() },
                    };
                    let next = tokens.peek().copied();
                    if matches!(
                        (before, next),
                        ([Word("insert" | "replace" | "ignore"), Word("into")] | [_, Word("call")], _)
                            | ([Word("delete"), Word("from")], None | Some(Word("where") | Mark(';')))
                            | ([_, Word("update")], Some(Word("set")))
                    ) {
                        reach.needs.push(name.clone());
                    }
                    if before[1] == Word("use") {
                        reach.databases.push(first.into());
                    }
                    if before[1] == Word("call") || next == Some(Mark('(')) {
                        reach.names.insert((Use::Call, name.clone()));
                    }
                    reach.names.insert((if verb.is_empty() { Use::Read } else { Use::Write }, name));
                    reach.is_unsafe |= token == Word("execute");
                    reach.handles_errors |= token == Word("handler");
                    reach.commits |= matches!(token, Word("commit" | "transaction" | "truncate" | "alter"));
                }
            }
            before = [before[1], token];
        }
        reach
    }
}
