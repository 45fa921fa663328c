//! Reads from a statement's text what each placeholder fills or is compared with.

use std::ops::Range;

use phaseline_spec::sql::Dialect;

use super::tokens::{Shape, Token, parts, tokens};

const ARITHMETIC: &[&str] = &["+", "-", "*", "/", "%", "&", "|", "^"];
const EQUALITY: &[&str] = &["=", "<>", "!="];
const BEFORE_TABLE: &[&str] = &["INSERT", "UPDATE", "DELETE", "MERGE", "INTO", "FROM", "JOIN", "USING"];
const CLAUSES: &[&str] = &["SELECT", "FROM", "WHERE", "SET", "BY", "VALUES", "OUTPUT", "RETURNING"];
/// T-SQL needs no `;` between statements.
const STARTS: &[&str] = &["SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "IF", "WHILE"];
/// Their result is one of their arguments.
const CHOOSING: &[&str] = &["COALESCE", "ISNULL", "NVL", "NULLIF"];
const ALL_TEXT: &[&str] = &["CONCAT", "CONCAT_WS", "REPLACE", "UPPER", "LOWER", "TRIM", "LTRIM", "RTRIM"];
const FIRST_TEXT: &[&str] = &["SUBSTRING", "SUBSTR", "LEFT", "RIGHT", "LPAD", "RPAD", "LEN", "LENGTH"];

pub enum Place<'a> {
    Text,
    /// The column of this name in the first of the tables that has one.
    Named(Vec<&'a str>, String),
    /// The column at this position among those that an INSERT fills.
    Filled(&'a str, usize),
}

impl<'a> Place<'a> {
    pub fn tables(&self) -> &[&'a str] {
        match self {
            Self::Text => &[],
            Self::Named(tables, _) => tables,
            Self::Filled(table, _) => std::slice::from_ref(table),
        }
    }
}

/// For each `wanted` parameter whose place shows: its position, and that place.
pub fn places(sql: &str, dialect: Dialect, wanted: impl Fn(usize) -> bool) -> Vec<(usize, Place<'_>)> {
    let batch = Batch::new(tokens(sql, dialect));
    let placed = |(at, token): (usize, &Token<'_>)| match token.shape {
        Shape::Value(index) if wanted(index) => Some((index, batch.place(at..at + 1)?)),
        _ => None,
    };
    batch.tokens.iter().enumerate().filter_map(placed).collect()
}

/// What is known of a token from those before it in its brackets.
#[derive(Clone, Copy, Default)]
struct Context {
    /// Where its statement starts.
    statement: usize,
    /// The last of [`CLAUSES`].
    clause: Option<usize>,
    /// The commas since then.
    item: usize,
    /// The INSERT that takes the rows of that clause.
    insert: Option<usize>,
}

struct Batch<'a> {
    tokens: Vec<Token<'a>>,
    contexts: Vec<Context>,
    /// The positions of the names of tables.
    tables: Vec<usize>,
}

impl<'a> Batch<'a> {
    fn new(tokens: Vec<Token<'a>>) -> Self {
        let (mut batch, mut now) = (Self { tokens, contexts: Vec::new(), tables: Vec::new() }, Context::default());
        for (at, token) in batch.tokens.iter().enumerate() {
            let is_merging = batch.is(now.statement, &["MERGE"]);
            if token.is(&[";"]) || token.opener.is_none() && token.is(STARTS) && !is_merging {
                now.statement = at;
            }
            let is_source = now.clause.is_none_or(|clause| batch.is(clause, &["OUTPUT"]));
            if token.is(&["INSERT"]) {
                (now.insert, now.clause) = (Some(at), None);
            } else if token.is(&[";"]) || token.is(STARTS) && !is_source && !batch.follows(at, &["UNION", "ALL"]) {
                now.insert = None;
            }
            if token.is(CLAUSES) {
                (now.clause, now.item) = (Some(at), 0);
            }
            let is_listed = batch.follows(at, &[","]) && now.clause.is_some_and(|clause| batch.is(clause, &["FROM"]));
            let is_name = token.shape == Shape::Name && !token.is(BEFORE_TABLE) && !token.is(CLAUSES);
            if is_name && (is_listed || batch.follows(at, BEFORE_TABLE)) {
                batch.tables.push(at);
            }
            batch.contexts.push(now);
            match (token.text, token.opener) {
                (",", _) => now.item += 1,
                ("(", _) => now = Context { statement: now.statement, ..Context::default() },
                (")", Some(opener)) => now = batch.contexts[opener],
                _ => {}
            }
        }
        batch
    }

    fn is(&self, at: usize, words: &[&str]) -> bool {
        self.tokens.get(at).is_some_and(|token| token.is(words))
    }

    fn follows(&self, at: usize, words: &[&str]) -> bool {
        self.is(at.wrapping_sub(1), words)
    }

    fn has(&self, at: usize, shape: Shape) -> bool {
        self.tokens.get(at).is_some_and(|token| token.shape == shape)
    }

    fn closer(&self, opener: usize) -> Option<usize> {
        (opener..self.tokens.len()).find(|&at| self.is(at, &[")"]) && self.tokens[at].opener == Some(opener))
    }

    fn is_text_type(&self, at: usize) -> bool {
        let name = self.tokens.get(at).map(|token| token.text.to_ascii_lowercase()).unwrap_or_default();
        ["char", "text", "clob"].iter().any(|word| name.contains(word))
    }

    /// Of the expression in these tokens.
    fn place(&self, Range { start, end }: Range<usize>) -> Option<Place<'a>> {
        let (before, other) = (start.wrapping_sub(1), start.wrapping_sub(2));
        let joins = |operator, operand| {
            self.is(operator, &["||", "LIKE"]) || self.is(operator, &["+"]) && self.has(operand, Shape::String)
        };
        let computes = |operator, operand| self.is(operator, ARITHMETIC) && !joins(operator, operand);
        if computes(before, other) || computes(end, end + 1) {
            None
        } else if joins(before, other) || joins(end, end + 1) {
            Some(Place::Text)
        } else if self.is(before, EQUALITY) {
            self.compared(other)
        } else if self.is(end, EQUALITY) {
            self.compared(end + 1)
        } else if !self.is(before, &["(", ",", "SELECT", "DISTINCT"]) {
            None
        } else if self.contexts[start].clause.is_some_and(|clause| self.is(clause, &["SELECT"])) {
            let alias = end + usize::from(self.is(end, &["AS"]));
            self.inserted(self.contexts[start].insert, self.contexts[start].item).or_else(|| self.merged(alias))
        } else {
            self.argument(self.tokens[start].opener?, self.contexts[start].item, end)
        }
    }

    /// Of the `item` in these brackets, which ends before `end`.
    fn argument(&self, opener: usize, item: usize, end: usize) -> Option<Place<'a>> {
        let (word, Context { clause, insert, .. }) = (opener.checked_sub(1)?, self.contexts[opener]);
        if self.is(word, ALL_TEXT)
            || self.is(word, FIRST_TEXT) && item == 0
            || self.is(word, &["CAST", "TRY_CAST"]) && self.is_text_type(end + 1)
            || self.is(word, &["CONVERT", "TRY_CONVERT"]) && self.is_text_type(opener + 1) && self.is(end, &[")"])
        {
            Some(Place::Text)
        } else if self.is(word, CHOOSING) {
            let closer = self.closer(opener)?;
            // Text beside a number would be converted to that number's type.
            let has_number = (opener..closer).any(|at| self.has(at, Shape::Number));
            if has_number || self.is(word.wrapping_sub(2), CHOOSING) { None } else { self.place(word..closer + 1) }
        } else if self.is(word, &["IN"]) {
            self.compared(word.checked_sub(1 + usize::from(self.follows(word, &["NOT"])))?)
        } else if self.is(word, &["VALUES", ","]) && self.is(clause?, &["VALUES"]) {
            self.inserted(insert, item).or_else(|| {
                // As in `USING (VALUES (…)) AS s (a, b)`.
                let after = self.closer(self.tokens[opener].opener?)? + 1;
                self.merged(after + usize::from(self.is(after, &["AS"])) + 2 + 2 * item)
            })
        } else {
            None
        }
    }

    fn tables_around(&self, at: usize) -> impl Iterator<Item = usize> {
        let statement = self.contexts[at].statement;
        let first = self.tables.partition_point(|&table| table < statement);
        self.tables[first..].iter().copied().take_while(move |&table| self.contexts[table].statement == statement)
    }

    /// Of what equals the token at `at`.
    fn compared(&self, at: usize) -> Option<Place<'a>> {
        if self.has(at, Shape::String) {
            return Some(Place::Text);
        }
        let token = self.tokens.get(at).filter(|it| it.shape == Shape::Name && !self.is(at + 1, &["("]))?;
        let mut names = parts(token.text);
        let (column, owner) = (names.pop()?, names.pop());
        let is_owner = |name: usize| {
            let own = self.tokens.get(name).and_then(|name| parts(name.text).pop());
            own.zip(owner.as_ref()).is_some_and(|(own, owner)| own.eq_ignore_ascii_case(owner))
        };
        let mut tables: Vec<_> = self.tables_around(at).collect();
        tables.sort_by_cached_key(|&table| {
            let alias = table + 1 + usize::from(self.is(table + 1, &["AS"]));
            (!is_owner(table) && !is_owner(alias), self.tokens[table].opener != token.opener)
        });
        Some(Place::Named(tables.into_iter().map(|table| self.tokens[table].text).collect(), column))
    }

    fn inserted(&self, insert: Option<usize>, item: usize) -> Option<Place<'a>> {
        let insert = insert?;
        let table = self.tokens[self.tables_around(insert).next()?].text;
        let mut head = (insert..self.tokens.len()).take_while(|&at| !self.is(at, CLAUSES));
        match head.find(|&at| self.is(at, &["("]) && !self.follows(at, &["WITH", "TOP"])) {
            Some(list) => Some(Place::Named(vec![table], parts(self.tokens.get(list + 1 + 2 * item)?.text).pop()?)),
            None => Some(Place::Filled(table, item)),
        }
    }

    /// A column of a MERGE's source is taken to be for the target's column of the same name.
    fn merged(&self, name: usize) -> Option<Place<'a>> {
        self.is(self.contexts.get(name)?.statement, &["MERGE"]).then(|| self.compared(name))?
    }
}
