//! Which of a schedule's due ticks are passed over, and which gets a job next.

use std::time::Duration;

use phaseline_proto::v1::Missed;

use super::calendar::Calendar;
use crate::time::Time;

/// Of the ticks that are due, only this many of the latest are made up for.
pub const MOST_CAUGHT_UP: usize = 1000;
/// A tick counts as missed once it is this late,
const GRACE: Duration = Duration::from_secs(60);
/// or this late if the one after it is due too.
const GRACE_IF_OVERTAKEN: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Missed,
    TooMany,
    Overlap,
}

/// The ticks from `tick` up to `resume_at`, which is not among them, get no job.
#[derive(Debug, PartialEq, Eq)]
pub struct Skip {
    pub reason: Reason,
    pub resume_at: Option<Time>,
}

/// `None` if `tick`, the earliest that is due, gets a job. `is_blocked`: an earlier job has not ended, and bars it.
pub fn skip(calendar: &Calendar, missed: Missed, is_blocked: bool, tick: Time, now: Time) -> Option<Skip> {
    if is_blocked {
        return Some(Skip { reason: Reason::Overlap, resume_at: calendar.next(now) });
    }
    if now.since(tick) <= GRACE_IF_OVERTAKEN {
        return None;
    }
    let latest = calendar.back_from(now).next()?;
    let first_on_time = || {
        let overtaken = calendar.next(now - GRACE_IF_OVERTAKEN);
        if now.since(latest) > GRACE { calendar.next(now) } else { overtaken.map(|it| it.min(latest)) }
    };
    let (reason, resume_at) = match missed {
        // Ticks are a second or more apart.
        Missed::All if now.since(tick).as_secs() < MOST_CAUGHT_UP as u64 => return None,
        Missed::All => {
            let due = calendar.back_from(now).take_while(|due| *due >= tick);
            (Reason::TooMany, due.take(MOST_CAUGHT_UP).last())
        }
        Missed::Latest => (Reason::Missed, Some(latest)),
        Missed::Skip => (Reason::Missed, first_on_time()),
    };
    resume_at.is_none_or(|resume_at| resume_at > tick).then_some(Skip { reason, resume_at })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_ticks_follow_their_policy() {
        let (second, hour) = ("* * * * * *", "0 * * * *");
        // The tick is at 0. Then: how many seconds late, and where the schedule goes on.
        let cases = [
            (second, Missed::Skip, 5, None),
            (second, Missed::Skip, 30, Some((Reason::Missed, 26))),
            (second, Missed::Latest, 30, Some((Reason::Missed, 30))),
            (second, Missed::All, 999, None),
            (second, Missed::All, 1000, Some((Reason::TooMany, 1))),
            (second, Missed::All, 90_000_000, Some((Reason::TooMany, 89_999_001))),
            (hour, Missed::Skip, 60, None),
            (hour, Missed::Skip, 61, Some((Reason::Missed, 3600))),
            (hour, Missed::Skip, 7230, Some((Reason::Missed, 7200))),
            (hour, Missed::Latest, 3599, None),
            (hour, Missed::Latest, 9000, Some((Reason::Missed, 7200))),
            (hour, Missed::All, 90_000, None),
        ];
        let at = |seconds: u64| Time(0) + Duration::from_secs(seconds);
        for (pattern, missed, late, expected) in cases {
            let calendar = Calendar::new(pattern, "UTC").unwrap();
            let expected = expected.map(|(reason, next)| Skip { reason, resume_at: Some(at(next)) });
            assert_eq!(skip(&calendar, missed, false, at(0), at(late)), expected, "{pattern} {missed:?} {late}");
            let blocked = skip(&calendar, missed, true, at(0), at(late));
            assert_eq!(blocked, Some(Skip { reason: Reason::Overlap, resume_at: calendar.next(at(late)) }));
        }
    }
}
