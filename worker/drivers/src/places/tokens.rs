//! The tokens of T-SQL and of Oracle's SQL, as far as finding a placeholder's neighbours needs them.

use phaseline_spec::sql::Dialect;

use crate::pipeline::TSQL_PLACEHOLDER;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// A keyword, or a name with all its parts.
    Name,
    /// The placeholder of the parameter at this position.
    Value(usize),
    String,
    Number,
    Symbol,
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub shape: Shape,
    /// The position of the innermost `(` that is open before it. That of a `)` is its own.
    pub opener: Option<usize>,
}

impl Token<'_> {
    pub fn is(&self, words: &[&str]) -> bool {
        words.iter().any(|word| word.eq_ignore_ascii_case(self.text))
    }
}

/// The length of `text` to the end of the first `end` from `from` on.
fn past(text: &str, from: usize, end: &str) -> usize {
    text[from..].find(end).map_or(text.len(), |at| from + at + end.len())
}

fn quoted(text: &str, end: &str) -> usize {
    let mut length = past(text, 1, end);
    while text[length..].starts_with(end) {
        length = past(text, length + 1, end);
    }
    length
}

fn comment(text: &str, nests: bool) -> usize {
    let (mut length, mut depth) = (2, 1);
    while depth > 0 && length < text.len() {
        let end = past(text, length, "*/");
        depth += if nests { text[length..end].matches("/*").count() } else { 0 };
        (length, depth) = (end, depth - 1);
    }
    length
}

/// The length of the first part of a name, or 0.
fn part(text: &str, is_oracle: bool) -> usize {
    match text.as_bytes() {
        [b'"', ..] => quoted(text, "\""),
        [b'[', ..] if !is_oracle => quoted(text, "]"),
        _ => text.find(|it: char| !it.is_alphanumeric() && !"_#@$".contains(it)).unwrap_or(text.len()),
    }
}

/// The parts of a name, without their quotes.
pub fn parts(mut name: &str) -> Vec<String> {
    let mut parts = Vec::new();
    loop {
        let (own, rest) = name.split_at(part(name, false));
        parts.push(match own.as_bytes() {
            [b'"', .., b'"'] => own[1..own.len() - 1].replace("\"\"", "\""),
            [b'[', .., b']'] => own[1..own.len() - 1].replace("]]", "]"),
            _ => own.to_owned(),
        });
        let Some(rest) = rest.strip_prefix('.') else { return parts };
        name = rest;
    }
}

/// The length of what `text` starts with. A comment has no shape.
fn first(text: &str, is_oracle: bool) -> (usize, Option<Shape>) {
    let numbered = text.strip_prefix(if is_oracle { ":" } else { TSQL_PLACEHOLDER }).unwrap_or_default();
    let digits = numbered.bytes().take_while(u8::is_ascii_digit).count();
    if let Ok(number @ 1..) = numbered[..digits].parse::<usize>() {
        return (text.len() - numbered.len() + digits, Some(Shape::Value(number - 1)));
    }
    let national = usize::from(text.starts_with(['n', 'N']));
    match text.as_bytes()[national..] {
        [b'\'', ..] => return (national + quoted(&text[national..], "'"), Some(Shape::String)),
        [b'q' | b'Q', b'\'', open @ ..0x80, ..] if is_oracle => {
            let close = b"([{<".iter().position(|&it| it == open).map_or(open, |at| b")]}>"[at]);
            return (past(text, national + 3, &format!("{}'", char::from(close))), Some(Shape::String));
        }
        _ => {}
    }
    match (text.as_bytes(), part(text, is_oracle)) {
        ([b'-', b'-', ..], _) => (past(text, 2, "\n"), None),
        ([b'/', b'*', ..], _) => (comment(text, !is_oracle), None),
        ([b'<', b'>' | b'=', ..] | [b'>' | b'!' | b':', b'=', ..] | [b'|', b'|', ..], _) => (2, Some(Shape::Symbol)),
        (_, 0) => (text.ceil_char_boundary(1), Some(Shape::Symbol)),
        (bytes, mut length) => {
            while text[length..].starts_with('.') {
                length += 1 + part(&text[length + 1..], is_oracle);
            }
            (length, Some(if bytes[0].is_ascii_digit() { Shape::Number } else { Shape::Name }))
        }
    }
}

pub fn tokens(sql: &str, dialect: Dialect) -> Vec<Token<'_>> {
    let (mut rest, mut tokens, mut opener) = (sql.trim_start(), Vec::<Token<'_>>::new(), None);
    while !rest.is_empty() {
        let (length, shape) = first(rest, dialect == Dialect::Oracle);
        let text = &rest[..length];
        tokens.extend(shape.map(|shape| Token { text, shape, opener }));
        opener = match text {
            "(" => Some(tokens.len() - 1),
            ")" => opener.and_then(|at| tokens[at].opener),
            _ => opener,
        };
        rest = rest[length..].trim_start();
    }
    tokens
}
