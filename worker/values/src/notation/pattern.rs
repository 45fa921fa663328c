//! A job's `date_format`, as strftime or in the form `DD/MM/YYYY`.

use jiff::fmt::strtime;

use super::dates::DateStyle;
use crate::{Failure, Result};

/// The longest first. An offset is read whether the format has one or not.
const WORDS: [(&str, &str); 26] = [
    ("yyyy", "%Y"),
    ("yy", "%y"),
    ("month", "%B"),
    ("mmmm", "%B"),
    ("mmm", "%b"),
    ("mon", "%b"),
    ("mi", "%M"),
    ("mm", "%m"),
    ("m", "%m"),
    ("dddd", "%A"),
    ("ddd", "%a"),
    ("dd", "%d"),
    ("d", "%d"),
    ("hh24", "%H"),
    ("hh12", "%H"),
    ("hh", "%H"),
    ("h", "%H"),
    ("ss", "%S"),
    ("am/pm", "%p"),
    ("am", "%p"),
    ("pm", "%p"),
    ("tt", "%p"),
    ("a", "%p"),
    ("z", ""),
    ("x", ""),
    ("'", ""),
];

pub fn style(given: &str) -> Result<DateStyle> {
    let format = if given.contains('%') { given.trim().to_owned() } else { as_strftime(given) };
    let sample = jiff::civil::date(2027, 11, 23).at(14, 5, 6, 0).to_zoned_datetime(jiff::tz::TimeZone::UTC);
    let read_back = sample.and_then(|sample| {
        Ok(strtime::parse(&format, strtime::format(&format, &sample)?)?.to_date()? == sample.date())
    });
    if !read_back.unwrap_or(false) {
        return Err(Failure::data(format!(
            "`date_format` {given:?} does not give a year, a month and a day; write it as DD/MM/YYYY or as %d/%m/%Y"
        )));
    }
    let position = |letters: &[char]| {
        format
            .split('%')
            .skip(1)
            .position(|directive| directive.trim_start_matches(['-', '_', '0']).starts_with(letters))
    };
    let month_first = match (position(&['m']), position(&['d', 'e']), position(&['Y', 'y'])) {
        (Some(month), Some(day), Some(year)) if year > month => Some(month < day),
        _ => None,
    };
    Ok(DateStyle { format: Some(format), month_first })
}

fn as_strftime(human: &str) -> String {
    let (lower, mut format) = (human.to_ascii_lowercase(), String::new());
    let mut at = 0;
    while let Some(next) = human[at..].chars().next() {
        let rest = &lower[at..];
        if format.ends_with("%S") && next == '.' {
            format += "%.f";
            at = lower.len() - rest[1..].trim_start_matches(['s', 'f']).len();
        } else if let Some((word, directive)) = WORDS.iter().find(|(word, _)| rest.starts_with(word)) {
            // People write `mm` for minutes too.
            let follows_hour = format.trim_end_matches([':', '.']).ends_with("%H");
            format += if *directive == "%m" && follows_hour { "%M" } else { directive };
            at += word.len();
        } else {
            format.push(next);
            at += next.len_utf8();
        }
    }
    if format.contains("%p") { format.replace("%H", "%I") } else { format }.trim().to_owned()
}
