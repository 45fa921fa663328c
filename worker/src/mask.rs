//! Hides secrets in text that a database or the engine has written.

use std::collections::BTreeSet;

/// A server may cut a value short, or repeat one line of it. Pieces of fewer bytes than this are left.
const SHORTEST_PIECE: usize = 8;

/// Each way in which a secret may be spelled.
#[derive(Default)]
pub struct Mask(BTreeSet<String>);

impl Mask {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a String>) -> Self {
        let mut spellings = BTreeSet::new();
        for secret in secrets.into_iter().filter(|secret| !secret.is_empty()) {
            // As it stands in the SQL of any database, and in JSON.
            let slashed = secret.replace('\\', r"\\");
            spellings.extend([("'", "''"), ("'", r"\'"), ("\"", "\\\"")].map(|(from, to)| slashed.replace(from, to)));
            spellings.extend([secret.replace('\'', "''"), secret.clone()]);
            spellings.extend(secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_PIECE).map(Into::into));
        }
        Self(spellings)
    }

    pub fn apply(&self, text: String) -> String {
        let mut hidden = Vec::new();
        for spelling in &self.0 {
            let (start, mut from) = (&spelling[..spelling.ceil_char_boundary(SHORTEST_PIECE)], 0);
            while let Some(at) = text[from..].find(start).map(|found| from + found) {
                let shared = text[at..].bytes().zip(spelling.bytes()).take_while(|(a, b)| a == b).count();
                from = text.floor_char_boundary(at + shared);
                hidden.push((at, from));
            }
        }
        if hidden.is_empty() {
            return text;
        }
        hidden.sort_unstable();
        let (mut masked, mut done) = (String::new(), 0);
        for (start, end) in hidden {
            if start >= done {
                masked.extend([&text[done..start], "***"]);
            }
            done = done.max(end);
        }
        masked + &text[done..]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_secret_is_hidden_however_it_is_quoted_or_cut() {
        for (secret, text, masked) in [
            ("pw", "a pw, pw", "a ***, ***"),
            (r"it's\", r"near 'it''s\\' or it\'s\\", "near '***' or ***"),
            ("a\"b", r#"{"k": "a\"b"}"#, r#"{"k": "***"}"#),
            ("0123456789é", "near '012345678...' è 0123456789è", "near '***...' è ***è"),
            ("first line\nsecond line", "LINE 2: second line'", "LINE 2: ***'"),
            ("0123456789", "0123 is another value", "0123 is another value"),
        ] {
            assert_eq!(super::Mask::new([&secret.to_owned()]).apply(text.into()), masked);
        }
    }
}
