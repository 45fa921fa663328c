//! Single settings: text with its parameters filled in, and the types read from that.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::fields::{Field, Fields};
use super::{Located, Reader, values};
use crate::diagnostic::{Fault, listed, nearest};
use crate::{parse_duration, sql};

const LONGEST_SETTING: usize = 4096;

pub fn verbatim(text: &str) -> Cow<'_, str> {
    Cow::Borrowed(text)
}

impl Reader<'_> {
    /// The value as written, which must not be a list, a map or nothing.
    pub(super) fn spelling<'n>(&mut self, field: Field<'n>) -> Option<&'n str> {
        let text = field.node.text().filter(|_| !field.node.is_null());
        text.or_else(|| self.faults.refuse(field.wants_shape("a single value")))
    }

    pub(super) fn text(&mut self, field: Field<'_>) -> Option<String> {
        let text = self.spelling(field)?;
        self.expand(field, text)
    }

    pub(super) fn expand(&mut self, field: Field<'_>, text: &str) -> Option<String> {
        let (name, at) = (field.name, field.node.at);
        let too_long = || Fault::new(at, format!("`{name}` is longer than {LONGEST_SETTING} bytes"));
        if text.len() > LONGEST_SETTING {
            return self.faults.refuse(too_long());
        }
        if !text.contains("${") {
            return Some(text.to_owned());
        }
        let is_awaited = self.awaited.is_used_in(text);
        self.awaited_settings += usize::from(is_awaited);
        if is_awaited || self.broken.is_used_in(text) {
            return None;
        }
        let fault = match sql::expand(text, self.scope(), verbatim) {
            Ok(expanded) if !expanded.secret && expanded.text.len() <= LONGEST_SETTING => return Some(expanded.text),
            Ok(expanded) if !expanded.secret => too_long(),
            Err((offset, message)) if !text.get(offset..).is_some_and(|token| token.starts_with("${env.")) => {
                Fault::new(at, message)
            }
            _ => Fault::new(at, format!("`{name}` cannot take a secret or an environment value"))
                .hint("settings are stored and shown with the job; use a parameter that is not secret"),
        };
        self.faults.refuse(fault)
    }

    /// Text that names something, so it is neither blank nor broken over lines.
    pub(super) fn name(&mut self, field: Field<'_>, longest: usize) -> Option<Located> {
        let text = self.text(field)?;
        let flaw = if text.trim().is_empty() {
            "is empty".to_owned()
        } else if text.contains(char::is_control) {
            "holds a line break or another control character".to_owned()
        } else if text.chars().count() > longest {
            format!("is longer than {longest} characters")
        } else {
            return Some(Located { text, at: field.node.at });
        };
        self.faults.refuse(Fault::new(field.node.at, format!("`{}` {flaw}", field.name)))
    }

    pub(super) fn path(&mut self, field: Field<'_>) -> Option<Located> {
        self.name(field, LONGEST_SETTING)
    }

    pub(super) fn boolean(&mut self, field: Field<'_>) -> Option<bool> {
        let text = self.text(field)?;
        values::boolean(&text).or_else(|| self.faults.refuse(field.wants("true or false", &text)))
    }

    /// `usual` also stands in for a faulty value.
    pub(super) fn flag(&mut self, fields: &Fields<'_>, key: &str, usual: bool) -> bool {
        fields.get(key).and_then(|field| self.boolean(field)).unwrap_or(usual)
    }

    pub(super) fn integer<T>(&mut self, field: Field<'_>, range: RangeInclusive<T>) -> Option<T>
    where
        T: FromStr + PartialOrd + Display,
    {
        let text = self.text(field)?;
        text.trim().parse().ok().filter(|number| range.contains(number)).or_else(|| {
            let wanted = format!("a whole number from {} to {}", range.start(), range.end());
            self.faults.refuse(field.wants(wanted, &text))
        })
    }

    pub(super) fn duration(&mut self, field: Field<'_>) -> Option<Duration> {
        let text = self.text(field)?;
        parse_duration(&text).map_err(|hint| self.faults.add(field.wants("a duration", &text).hint(hint))).ok()
    }

    pub(super) fn timeout(&mut self, field: Field<'_>) -> Option<Duration> {
        let timeout = self.duration(field)?;
        if timeout < Duration::from_millis(1) {
            let fault = Fault::new(field.node.at, "`timeout` is at least 1ms");
            return self.faults.refuse(fault.hint("give a longer time, or remove the key"));
        }
        Some(timeout)
    }

    pub(super) fn choice<T: Copy>(&mut self, field: Field<'_>, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(field)?;
        let is_it = |word: &str| word.eq_ignore_ascii_case(&text);
        if let Some(&(_, choice)) = choices.iter().find(|(word, _)| is_it(word)) {
            return Some(choice);
        }
        let words = choices.iter().map(|&(word, _)| word);
        let fault = field.wants(format_args!("one of {}", listed(words.clone())), &text);
        let fault =
            nearest(&text, words).into_iter().fold(fault, |it, word| it.hint(format!("did you mean `{word}`?")));
        self.faults.refuse(fault)
    }

    /// Reads every item of a list, so that each fault in it is found.
    pub(super) fn each<T>(
        &mut self,
        field: Field<'_>,
        mut read: impl FnMut(&mut Self, Field<'_>) -> Option<T>,
    ) -> Option<Vec<T>> {
        let items: Vec<_> = field.node.items().into_iter().map(|node| read(self, Field { node, ..field })).collect();
        items.into_iter().collect()
    }

    /// A list of texts in which `NULL` is a word like any other.
    pub(super) fn words(&mut self, field: Field<'_>) -> Option<Vec<String>> {
        self.each(field, |reader, item| match item.node.text() {
            Some(text) => reader.expand(item, text),
            None => reader.faults.refuse(item.wants_shape("a list of single values")),
        })
    }
}
