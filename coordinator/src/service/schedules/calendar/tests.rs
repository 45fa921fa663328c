//! The calendar against worked examples, and against a walk over every minute around changes of the clocks.

use jiff::SignedDuration;

use super::*;

const MINUTE: i64 = 60 * SECOND;
const DAY: i64 = 1440 * MINUTE;

fn at(text: &str) -> Time {
    Time(text.parse::<Timestamp>().unwrap().as_second() * SECOND)
}

#[test]
fn patterns_fire_when_the_manual_says() {
    let (york, spring, autumn) = ("America/New_York", "2027-03-14T00:45-05:00", "2027-11-07T00:45-04:00");
    let friday = "2027-01-01T12:00Z";
    let cases = [
        ("30 2 * * *", york, spring, "03-14 03:00 -04, 03-15 02:30 -04"),
        ("30 2,14 * * *", york, spring, "03-14 03:00 -04, 03-14 14:30 -04"),
        ("30 * * * *", york, spring, "03-14 01:30 -05, 03-14 03:30 -04"),
        ("30 1 * * *", york, autumn, "11-07 01:30 -04, 11-08 01:30 -05"),
        ("30 * * * *", york, autumn, "11-07 01:30 -04, 11-07 01:30 -05, 11-07 02:30 -05"),
        ("@daily", "America/Havana", "2027-03-13T12:00Z", "03-14 01:00 -04, 03-15 00:00 -04"),
        ("0 0 * * 0", "UTC", friday, "01-03 00:00 +00"),
        ("0 0 * * 7", "UTC", friday, "01-03 00:00 +00"),
        ("0 0 * * sat-sun", "UTC", friday, "01-02 00:00 +00, 01-03 00:00 +00, 01-09 00:00 +00"),
        ("0 0 13 * FRI", "UTC", friday, "01-08 00:00 +00, 01-13 00:00 +00, 01-15 00:00 +00"),
        ("0 0 13 * +FRI", "UTC", friday, "08-13 00:00 +00"),
        ("0 0 L * *", "utc", friday, "01-31 00:00 +00, 02-28 00:00 +00"),
        ("0 0 * * MON#2", "UTC", friday, "01-11 00:00 +00"),
        ("0 0 29 2 *", "UTC", friday, "02-29 00:00 +00"),
    ];
    for (pattern, zone, start, expected) in cases {
        let calendar = Calendar::new(pattern, zone).unwrap();
        let short = |tick| calendar.local(tick).replacen(":00 +", " +", 1).replacen(":00 -", " -", 1)[5..20].to_owned();
        let ticks: Vec<_> = calendar.after(at(start)).take(expected.split(',').count()).map(short).collect();
        assert_eq!(ticks.join(", "), expected, "{pattern}");
    }
}

#[test]
fn bad_patterns_and_zones_are_refused() {
    let long = "1,".repeat(600) + "1 * * * *";
    let patterns = ["", "* * * *", "* * * * * * *", "60 * * * *", "*/0 * * * *", "0 0 * * 8", "@reboot", "é\0 * * * *"];
    for pattern in patterns.into_iter().chain([long.as_str()]) {
        assert!(Calendar::new(pattern, "UTC").is_err(), "{pattern}");
    }
    assert!(["Mars/Base", "+02:00", "Etc/Unknown", ""].iter().all(|zone| Calendar::new("@daily", zone).is_err()));
    assert_eq!(Calendar::new("0 0 30 2 *", "UTC").unwrap().next(Time(0)), None);
}

#[test]
fn a_refusal_names_the_field() {
    let cases = [
        ("2 30 * * *", "`30` for the hour, which takes 0 to 23"),
        ("61 0 0 * * *", "`61` for the second"),
        ("30 2 * *", "has 4 fields"),
        ("0 0 * * FRI-MON", "for the weekday, where a range runs backward"),
        ("0 0 1,32 * *", "`1,32` for the day"),
        ("*/90 * * * *", "for the minute, whose step must be 1 to 60"),
        ("0 1,0-23/25 * * *", "for the hour, whose step must be 1 to 24"),
        ("@reboot", "none of @hourly"),
    ];
    for (pattern, expected) in cases {
        let refusal = Calendar::new(pattern, "UTC").err().unwrap();
        assert!(refusal.message().contains(expected), "{refusal}");
    }
    assert!(["*/60 */24 * * *", "0 0 * * FRI-SAT,SUN-MON"].iter().all(|it| Calendar::new(it, "UTC").is_ok()));
}

/// A pattern of fixed times fires when the wall clock first reaches or passes one; any other whenever it shows one.
fn walked(zone: &str, from: Time, to: Time, is_fixed: bool, matches: fn(i8, i8) -> bool) -> Vec<Time> {
    let zone = TimeZone::get(zone).unwrap();
    let wall = |time: i64| zone.to_datetime(Timestamp::from_second(time / SECOND).unwrap());
    let mut reached = wall(from.0);
    let fires = |time: &i64| {
        let (shown, mut passed) = (wall(*time), false);
        while reached < shown {
            reached = reached.checked_add(SignedDuration::from_secs(60)).unwrap();
            passed |= matches(reached.hour(), reached.minute());
        }
        if is_fixed { passed } else { matches(shown.hour(), shown.minute()) }
    };
    (from.0 + MINUTE..=to.0).step_by(MINUTE as usize).filter(fires).map(Time).collect()
}

#[test]
fn every_starting_instant_gives_the_same_ticks_across_a_change_of_the_clocks() {
    let changes = [
        ("America/New_York", ["2027-03-14T07:00Z", "2027-11-07T06:00Z"]),
        ("Europe/Berlin", ["2027-03-28T01:00Z", "2027-10-31T01:00Z"]),
        ("Australia/Lord_Howe", ["2026-10-03T15:30Z", "2027-04-03T15:00Z"]),
        ("America/Havana", ["2027-03-14T05:00Z", "2027-11-07T05:00Z"]),
        ("America/Santiago", ["2026-09-06T04:00Z", "2027-04-04T03:00Z"]),
        ("Antarctica/Troll", ["2027-03-28T01:00Z", "2027-10-31T01:00Z"]),
    ];
    type Matches = fn(i8, i8) -> bool;
    let patterns: [(&str, bool, Matches); 10] = [
        ("0 0 * * *", true, |hour, minute| (hour, minute) == (0, 0)),
        ("30 1 * * *", true, |hour, minute| (hour, minute) == (1, 30)),
        ("0 2 * * *", true, |hour, minute| (hour, minute) == (2, 0)),
        ("59 23 * * *", true, |hour, minute| (hour, minute) == (23, 59)),
        ("0,15,45 0-3 * * *", true, |hour, minute| hour <= 3 && [0, 15, 45].contains(&minute)),
        ("15 2,14 * * *", true, |hour, minute| hour % 12 == 2 && minute == 15),
        ("0 * * * *", false, |_, minute| minute == 0),
        ("*/20 * * * *", false, |_, minute| minute % 20 == 0),
        ("45 */2 * * *", false, |hour, minute| hour % 2 == 0 && minute == 45),
        ("*/15 1 * * *", false, |hour, minute| hour == 1 && minute % 15 == 0),
    ];
    for (zone, change) in changes.into_iter().flat_map(|(zone, changes)| changes.map(|change| (zone, at(change)))) {
        for (pattern, is_fixed, matches) in patterns {
            let (from, to) = (Time(change.0 - 3 * DAY), Time(change.0 + 3 * DAY));
            let (calendar, ticks) = (Calendar::new(pattern, zone).unwrap(), walked(zone, from, to, is_fixed, matches));
            assert_eq!(
                calendar.after(from).take_while(|tick| *tick <= to).collect::<Vec<_>>(),
                ticks,
                "{pattern} {zone}"
            );

            let quarters = (-12..12).map(|quarter| change.0 + quarter * 15 * MINUTE);
            for start in quarters.flat_map(|time| [-SECOND, -1, 0, 1, SECOND].map(|nudge| Time(time + nudge))) {
                let (passed, case) = (ticks.partition_point(|tick| *tick <= start), calendar.local(start));
                assert_eq!(calendar.next(start), Some(ticks[passed]), "{pattern} {zone} after {case}");
                assert_eq!(calendar.back_from(start).next(), Some(ticks[passed - 1]), "{pattern} {zone} before {case}");
            }
        }
    }
}
