//! Times, counts, links and listings, for templates.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use phaseline_proto::units::count;
use phaseline_proto::{instant, units};
use prost_types::Timestamp;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A time that may be absent, behind however many references a template has put on it.
pub trait Stamp {
    fn time(&self) -> Option<jiff::Timestamp>;
}

impl Stamp for Timestamp {
    fn time(&self) -> Option<jiff::Timestamp> {
        instant(Some(*self))
    }
}

impl<T: Stamp> Stamp for Option<T> {
    fn time(&self) -> Option<jiff::Timestamp> {
        self.as_ref()?.time()
    }
}

impl<T: Stamp> Stamp for &T {
    fn time(&self) -> Option<jiff::Timestamp> {
        T::time(self)
    }
}

pub fn time(stamp: impl Stamp) -> Option<jiff::Timestamp> {
    stamp.time()
}

/// Microseconds; until now if it has not ended.
pub fn elapsed(start: impl Stamp, end: impl Stamp) -> Option<u64> {
    units::elapsed(start.time(), end.time())
}

/// Empty if it has not started.
pub fn span(start: impl Stamp, end: impl Stamp) -> String {
    elapsed(start, end).map(duration).unwrap_or_default()
}

/// Short ones get a tenth of a millisecond.
pub fn duration(micros: u64) -> String {
    if micros < 10_000 { format!("{}.{} ms", micros / 1000, micros % 1000 / 100) } else { units::duration(micros) }
}

/// `1 row`, `2 rows`.
pub fn counted(number: impl Display, noun: &str) -> String {
    let number = count(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// A time as the clocks of that zone show it.
pub fn time_in(stamp: impl Stamp, zone: &str) -> String {
    let zoned = stamp.time().and_then(|time| time.in_tz(zone).ok());
    zoned.map(|time| time.strftime("%a %Y-%m-%d %H:%M:%S %Z").to_string()).unwrap_or_default()
}

/// A message that opens with a name goes on with one of these. A name keeps its case.
const AFTER_A_NAME: [&str; 14] =
    ["is", "was", "has", "may", "did", "does", "cannot", "needs", "reads", "uses", "holds", "ran", "failed", "skipped"];
const PRONOUNS: [&str; 7] = ["it", "this", "that", "there", "nothing", "you", "who"];

/// The services' messages start in lower case and have no full stop.
pub fn sentence(message: impl AsRef<str>) -> String {
    let message = message.as_ref().trim();
    let mut words = message.split(' ');
    let (first, second) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let is_name = AFTER_A_NAME.contains(&second) && !PRONOUNS.contains(&first);
    let is_word = !is_name && first.bytes().all(|byte| byte.is_ascii_lowercase());
    let mut sentence = message.to_owned();
    if let Some(first) = sentence.get_mut(..1).filter(|_| is_word) {
        first.make_ascii_uppercase();
    }
    if !message.is_empty() && !message.ends_with(['.', '?', '!', '…']) {
        sentence.push('.');
    }
    sentence
}

/// Every second part was between backticks.
pub fn between_backticks(message: &str) -> Vec<String> {
    let parts: Vec<String> = message.split('`').map(Into::into).collect();
    if parts.len() % 2 == 1 { parts } else { vec![message.into()] }
}

pub fn cut(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.into() } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]) }
}

/// For one part of a path or a query.
pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Leaves out empty values.
pub fn link(path: &str, query: &[(&str, &str)]) -> String {
    let pairs = query.iter().filter(|(_, value)| !value.is_empty());
    let pairs: Vec<_> = pairs.map(|(name, value)| format!("{name}={}", encoded(value))).collect();
    if pairs.is_empty() { path.into() } else { format!("{path}?{}", pairs.join("&")) }
}

/// Links to the first and the next page of a list, where there is one to go to.
pub struct Pager {
    pub first: Option<String>,
    pub next: Option<String>,
}

impl Pager {
    /// The page's token goes into the query as `page`.
    pub fn new(path: &str, query: &[(&str, &str)], this_page: &str, next_page: &str) -> Self {
        let to = |page| link(path, &[query, &[("page", page)]].concat());
        Self { first: (!this_page.is_empty()).then(|| to("")), next: (!next_page.is_empty()).then(|| to(next_page)) }
    }
}

pub struct Line {
    pub number: u32,
    pub text: String,
    pub is_marked: bool,
}

/// `text` starts with line `first`. To mark no line, `marked` is 0.
pub fn listing(text: &str, first: u32, marked: u32) -> Vec<Line> {
    let line = |(text, number): (&str, u32)| Line { number, text: text.into(), is_marked: number == marked };
    text.lines().zip(first.max(1)..).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_case_at_the_start_of_a_sentence() {
        for (message, shown) in [
            ("a is in doubt", "a is in doubt."),
            ("vi may not use it", "vi may not use it."),
            ("load_1: no", "load_1: no."),
            ("a job is needed", "A job is needed."),
            ("there is no page", "There is no page."),
        ] {
            assert_eq!(sentence(message), shown);
        }
    }
}
