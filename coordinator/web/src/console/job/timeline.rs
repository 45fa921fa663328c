//! Places attempts on a line of time. Long idle stretches, as before a rerun, are shortened.

use jiff::Timestamp;
use phaseline_proto::instant;
use phaseline_proto::v1::{AttemptReport, Step};

/// In microseconds. A shorter pause is always drawn to scale.
const LONG_PAUSE: i64 = 5_000_000;
/// In percent, so that a quick attempt can be seen.
const THINNEST: f64 = 0.6;

pub struct Timeline {
    now: Timestamp,
    /// Where the line starts and ends, in microseconds.
    span: (i64, i64),
    /// When each long pause ended, and how much of it is left out.
    cuts: Vec<(i64, i64)>,
    /// What is kept of each.
    kept: i64,
}

/// In percent.
pub struct Bar {
    pub x: f64,
    pub width: f64,
}

impl Timeline {
    pub fn of<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Self {
        let now = Timestamp::now();
        let attempts = steps.into_iter().flat_map(|step| &step.history);
        let mut stretches: Vec<_> = attempts.map(|attempt| stretch(attempt, now)).collect();
        stretches.sort_unstable();
        stretches.dedup_by(|later, earlier| {
            let joins = later.0 <= earlier.1 + LONG_PAUSE;
            earlier.1 = if joins { earlier.1.max(later.1) } else { earlier.1 };
            joins
        });
        let busy: i64 = stretches.iter().map(|(start, end)| end - start).sum();
        let kept = busy / 10;
        let pauses = stretches.windows(2).map(|pair| (pair[1].0, pair[1].0 - pair[0].1));
        let cuts = pauses.filter(|(_, length)| *length > busy).map(|(end, length)| (end, length - kept)).collect();
        let span = stretches.first().zip(stretches.last()).map_or((0, 0), |(first, last)| (first.0, last.1));
        Self { now, span, cuts, kept }
    }

    pub fn bar(&self, attempt: &AttemptReport) -> Bar {
        let (start, end) = stretch(attempt, self.now);
        let x = self.percent(self.drawn(start)).min(100.0 - THINNEST);
        Bar { x, width: (self.percent(self.drawn(end)) - x).max(THINNEST) }
    }

    /// The middle of each shortened pause.
    pub fn breaks(&self) -> Vec<f64> {
        self.cuts.iter().map(|(end, _)| self.percent(self.drawn(*end) - self.kept / 2)).collect()
    }

    fn drawn(&self, at: i64) -> i64 {
        at - self.span.0 - self.cuts.iter().filter(|(end, _)| *end <= at).map(|(_, cut)| cut).sum::<i64>()
    }

    fn percent(&self, drawn: i64) -> f64 {
        (drawn as f64 * 1e4 / self.drawn(self.span.1).max(1) as f64).round() / 100.0
    }
}

fn stretch(attempt: &AttemptReport, now: Timestamp) -> (i64, i64) {
    let [start, end] = [attempt.started_at, attempt.finished_at].map(|at| instant(at).unwrap_or(now).as_microsecond());
    (start, end.max(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_are_drawn_to_scale_but_for_long_pauses() {
        let at = |seconds| Some(prost_types::Timestamp { seconds, nanos: 0 });
        for (seconds, wanted, breaks) in [
            (vec![(0, 5), (5, 20)], vec![(0, 25), (25, 75)], 0),
            (vec![(0, 20), (5, 10), (30, 40)], vec![(0, 50), (13, 13), (75, 25)], 0),
            (vec![(0, 10), (86_400, 86_410)], vec![(0, 45), (55, 45)], 1),
            (vec![(7, 7), (7, 3)], vec![(0, 1), (0, 1)], 0),
        ] {
            let attempt = |&(a, b)| AttemptReport { started_at: at(a), finished_at: at(b), ..Default::default() };
            let step = Step { history: seconds.iter().map(attempt).collect(), ..Step::default() };
            let timeline = Timeline::of([&step]);
            let bars = step.history.iter().map(|attempt| timeline.bar(attempt));
            let bars: Vec<_> = bars.map(|bar| (bar.x.round() as u8, bar.width.round() as u8)).collect();
            assert_eq!((bars, timeline.breaks().len()), (wanted, breaks), "{seconds:?}");
        }
    }
}
