//! Lays out a flow's latest runs as a bar chart. Widths are in percent and heights in pixels, so its text never scales.

use phaseline_proto::v1::{Job, State};

use crate::console::show;

/// Where the time axis lies, from the top.
pub const BASE: f64 = 156.0;
const TALLEST: f64 = 136.0;
/// So that the briefest run still shows.
const SHORTEST: f64 = 3.0;
const WIDEST_BAR: f64 = 3.0;
const MOST_INTERVALS: u64 = 4;
const HOUR: u64 = 3_600_000_000;
/// In microseconds, each with its round multiples.
const UNITS: [(u64, &str, &[u64]); 4] = [
    (1000, "ms", &[1, 2, 5, 10, 20, 50, 100, 200, 500]),
    (1_000_000, "s", &[1, 2, 5, 10, 15, 30]),
    (60_000_000, "min", &[1, 2, 5, 10, 15, 30]),
    (HOUR, "h", &[1, 2, 3, 6, 12]),
];

pub struct History<'a> {
    /// Oldest first.
    pub bars: Vec<Bar<'a>>,
    pub levels: Vec<Level>,
    /// The width of a bar with the room around it, and without.
    pub slot: f64,
    pub width: f64,
    pub succeeded: usize,
    pub failed: usize,
    /// Of the runs that succeeded.
    pub median: Option<String>,
    pub longest: Option<String>,
}

pub struct Bar<'a> {
    pub job: &'a Job,
    pub middle: f64,
    pub height: f64,
    /// Its time is written on the axis.
    pub is_dated: bool,
}

pub struct Level {
    pub y: f64,
    pub label: String,
}

fn took(job: &Job) -> u64 {
    show::elapsed(job.timed_from(), job.finished_at).unwrap_or(0)
}

/// Round durations from zero to `longest` or just past it, with their labels.
fn scale(longest: u64) -> Vec<(u64, String)> {
    let mut round = UNITS.iter().flat_map(|&(unit, name, steps)| steps.iter().map(move |&step| (unit, name, step)));
    let whole_days = (HOUR, "h", longest.div_ceil(24 * HOUR * MOST_INTERVALS) * 24);
    let (unit, name, step) =
        round.find(|(unit, _, step)| unit * step * MOST_INTERVALS >= longest).unwrap_or(whole_days);
    let marks = (1..=longest.div_ceil(unit * step).max(1)).map(|n| (n * step * unit, format!("{} {name}", n * step)));
    std::iter::once((0, "0".into())).chain(marks).collect()
}

impl<'a> History<'a> {
    pub fn new(newest_first: &'a [Job]) -> Self {
        let durations: Vec<_> = newest_first.iter().map(took).collect();
        let marks = scale(durations.iter().copied().max().unwrap_or(0));
        let top = marks.last().map_or(1, |(micros, _)| *micros);
        let height = |micros: u64| (micros as f64 / top as f64 * TALLEST).round();
        let (count, slot) = (newest_first.len(), 100.0 / newest_first.len().max(1) as f64);
        let bars = newest_first.iter().zip(durations).rev().enumerate().map(|(index, (job, micros))| Bar {
            job,
            middle: (index as f64 + 0.5) * slot,
            height: height(micros).max(SHORTEST),
            is_dated: [1, 3, 5].iter().any(|sixths| count * sixths / 6 == index),
        });
        let in_state = |state| newest_first.iter().filter(move |job| job.state() == state);
        let mut good: Vec<_> = in_state(State::Succeeded).map(took).collect();
        good.sort_unstable();
        Self {
            bars: bars.collect(),
            levels: marks.into_iter().map(|(micros, label)| Level { y: BASE - height(micros), label }).collect(),
            slot,
            width: WIDEST_BAR.min(slot * 0.68),
            succeeded: good.len(),
            failed: in_state(State::Failed).count(),
            median: good.get(good.len() / 2).copied().map(show::duration),
            longest: good.last().copied().map(show::duration),
        }
    }
}

/// For a link that shows only a shape.
pub fn caption(job: &Job) -> String {
    let when = show::time(job.created_at).map(|at| at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string());
    let parts =
        [job.state().name(), &show::span(job.timed_from(), job.finished_at), &when.unwrap_or_default(), &job.cause];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" · ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_axis_has_round_marks_that_hold_the_longest_run() {
        for (longest, labels) in [
            (0, "0,1 ms"),
            (130_000, "0,50 ms,100 ms,150 ms"),
            (4_000_000, "0,1 s,2 s,3 s,4 s"),
            (4_000_001, "0,2 s,4 s,6 s"),
            (HOUR, "0,15 min,30 min,45 min,60 min"),
            (200 * HOUR, "0,72 h,144 h,216 h"),
        ] {
            assert_eq!(scale(longest).into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(","), labels);
        }
    }
}
