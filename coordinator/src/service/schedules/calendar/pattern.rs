//! Says which field of a cron pattern is wrong.

use croner::parser::CronParser;

use super::shown;

/// Each field's name, how many values it has, and what those are.
const FIELDS: [(&str, u64, &str); 6] = [
    ("second", 60, "0 to 59"),
    ("minute", 60, "0 to 59"),
    ("hour", 24, "0 to 23"),
    ("day", 31, "1 to 31"),
    ("month", 12, "1 to 12 or JAN to DEC"),
    ("weekday", 7, "0 to 7 or SUN to SAT"),
];

/// Goes on from "the cron pattern". `is_read`: the parser takes the pattern, as it does one with too long a step.
pub fn fault(parser: &CronParser, pattern: &str, is_read: bool) -> Option<String> {
    let fields: Vec<_> = pattern.split_whitespace().collect();
    if pattern.starts_with('@') {
        return (!is_read).then(|| "is none of @hourly, @daily, @weekly, @monthly and @yearly".into());
    }
    if !(5..=6).contains(&fields.len()) {
        return Some(format!("has {} field{}", fields.len(), if fields.len() == 1 { "" } else { "s" }));
    }
    (FIELDS.len() - fields.len()..).zip(fields).find_map(|(place, field)| {
        let (name, size, values) = FIELDS[place];
        let reads = |text: &str| {
            let mut alone = ["*"; FIELDS.len()];
            alone[place] = text;
            parser.parse(&alone.join(" ")).is_ok()
        };
        let why = field.split(',').find_map(|item| {
            let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
            let is_backward = || range.split_once('-').is_some_and(|(from, to)| reads(&format!("{to}-{from}")));
            if step.is_some_and(|step| !step.parse().is_ok_and(|step| (1..=size).contains(&step))) {
                Some(format!("whose step must be 1 to {size}, as it starts again when the field does"))
            } else if is_read || reads(item) {
                None
            } else if !reads(range) && is_backward() {
                Some("where a range runs backward: list its two parts, as in `FRI-SAT,SUN-MON` or `22-23,0-2`".into())
            } else {
                Some(format!("which takes {values}, in lists, ranges and steps such as `1,3`, `1-5` and `*/2`"))
            }
        })?;
        Some(format!("has `{}` for the {name}, {why}", shown(field)))
    })
}
