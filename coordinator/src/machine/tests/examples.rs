//! Retries, limits and large jobs.

use phaseline_proto::v1::Guarantee;

use super::super::attempt::MOST_WORKERS_LOST;
use super::*;

#[test]
fn the_pause_doubles_with_jitter_up_to_a_limit() {
    let cases: [(&str, &[f64]); 3] = [
        ("1s", &[1., 2., 4., 8., 16., 32., 64., 128., 256., 512., 600., 600.]),
        ("1h", &[3600.; 40]),
        ("0s", &[0., 0.]),
    ];
    for (interval, seconds) in cases {
        let retries = seconds.len();
        let mut example = Example::new(&format!("pre: [{{SQL, retries: {retries}, retry_interval: {interval}}}]"));
        let mut pauses = Vec::new();
        for usual in seconds {
            example.run(0, failure(ErrorKind::Connection, Effect::None));
            let due = example.job.steps[0].task.as_ref().unwrap().not_before.unwrap();
            let pause = due.since(example.now).as_secs_f64();
            assert!((0.75 * usual..=1.25 * usual).contains(&pause), "{pause} is not about {usual}");
            pauses.push(pause);
            example.now = due;
        }
        assert!(pauses != seconds || interval == "0s", "no jitter");
        example.run(0, failure(ErrorKind::Connection, Effect::None));
        assert_eq!((example.job.status.state(), example.job.steps[0].attempts), (State::Failed, retries as u32 + 1));
    }
}

#[test]
fn only_a_wanted_and_safe_failure_is_retried() {
    use ErrorKind::{Connection, Sql, Timeout};
    for (keys, kind, effect, retried) in [
        ("", Connection, Effect::None, true),
        ("", Sql, Effect::None, false),
        ("", Timeout, Effect::None, false),
        ("retries: 0", Connection, Effect::None, false),
        ("retry_on: [timeout]", Timeout, Effect::None, true),
        ("retry_on: [timeout]", Connection, Effect::None, false),
        ("retry_on: [any]", Sql, Effect::None, true),
        ("retry_on: [any]", Sql, Effect::Partial, false),
        ("idempotent: true", Connection, Effect::Partial, true),
    ] {
        let mut example = Example::new(&format!("pre: [{{SQL, transaction: none, {keys}}}]"));
        example.run(0, failure(kind, effect));
        assert_eq!(example.job.steps[0].task.is_some(), retried, "{keys} {kind:?} {effect:?}");
    }
}

#[test]
fn a_step_that_keeps_killing_workers_ends_its_job() {
    let mut example = Example::new("pre: [{SQL, retries: 1000}]");
    for _ in 0..MOST_WORKERS_LOST {
        example.lose(0);
        example.run(0, settled(true));
    }
    assert_eq!(example.job.status.state(), State::Failed);
    assert_eq!(example.error(0).code, phaseline_proto::WORKER_LOST);
    assert!(example.error(0).hint.contains("10 workers were lost"));
}

#[test]
fn a_step_ahead_is_not_failed_by_the_timeout_of_the_one_before() {
    let mut example = Example::new("pre: [{SQL, timeout: 1s}, {SQL}]");
    example.claim(0);
    example.now = example.now + Duration::from_secs(40);
    example.apply(Event::Tick { may_give_up: true });
    example.run(0, made(""));
    example.run(1, settled(true));
    example.run(1, made(""));
    assert_eq!(example.states(), [State::Succeeded; 2]);
}

#[test]
fn a_claim_that_was_given_up_cannot_move_on_to_the_publish() {
    let mut example = Example::new("ingest: [{file: a.csv}]\npublish: [{connection: db, table: t, mode: append}]");
    let token = example.claim(0);
    example.apply(Event::LeaseExpired { token: token.clone() });
    let passed = vec![Passed { success: Success::default(), took: Duration::ZERO }];
    assert_eq!(example.job.apply(Event::CatchUp { token, passed }, at(example.now)).err(), Some(Refused::Stale));
}

#[test]
fn a_repeat_of_an_attempt_without_a_receipt_is_not_exactly_once() {
    let mut example = Example::new("pre: [{SQL, idempotent: true}]");
    let token = example.claim(0);
    example.apply(Event::WaiveReceipt { token: token.clone(), passed: Vec::new(), reason: "no right".into() });
    example.apply(Event::LeaseExpired { token });
    example.run(0, settled(false));
    example.run(0, made(""));
    assert_eq!(example.job.guarantee(0), Guarantee::AtLeastOnce);
}

#[test]
fn a_stop_that_leaves_a_step_in_doubt_fails_the_job_though_the_step_may_fail() {
    for stop in [Event::Tick { may_give_up: true }, Event::Cancel { force: false }] {
        let mut example = Example::new("timeout: 1s\npre: [{SQL, continue_on_error: true}]");
        example.lose(0);
        example.now = example.now + Duration::from_secs(1);
        example.apply(stop);
        example.run(0, settled(false));
        assert_eq!(example.job.status.state(), State::Failed);
    }
}

#[test]
fn each_event_of_a_large_job_stores_only_its_own_steps() {
    let mut example = Example::new(&format!("pre:\n{}", "- {SQL}\n".repeat(2000)));
    for step in 0..2000 {
        let changed = example.run(step, made("")).changed_steps;
        assert!(changed.into_iter().eq(step..2000.min(step + 2)));
    }
    assert_eq!(example.job.status.state(), State::Succeeded);
}

#[test]
fn a_failure_runs_through_a_long_chain_of_needs_that_point_forwards() {
    let chain: String = (2..=2000).map(|next| format!("- {{SQL, needs: [pre_{next}]}}\n")).collect();
    let mut example = Example::new(&format!("parallel: [pre]\npre:\n{chain}- {{SQL}}"));
    assert_eq!(example.fail(1999).changed_steps.len(), 2000);
    assert_eq!(example.job.status.state(), State::Failed);
    assert_eq!(example.error(0).message, "not run: pre_2000 failed");
}

const EACH_ROW: &str = "ingest: [{rows: [{n: 1}]}]\ntransform: [{SQL, for_each_row: true, transaction: row}]";

fn rerun(example: &mut Example, from: Option<&str>, force: bool) -> Result<Effects, Refused> {
    let moment = Moment { now: example.now, settle_timeout: Duration::from_secs(60) };
    example.job.apply(Event::Rerun { from: from.map(Into::into), force, key: String::new() }, moment)
}

#[test]
fn rows_that_were_committed_one_by_one_are_resumed_after() {
    let mut example = Example::new(EACH_ROW);
    example.run(0, made("rows"));
    example.lose(1);
    example.run(1, Outcome::Settled(Settled { void: true, rows_committed: true, reason: String::new() }));
    assert!(example.job.steps[1].task.is_some() && example.job.steps[1].partly_committed);
    example.run(1, failure(ErrorKind::Sql, Effect::Partial));

    // Row numbers mean nothing in an input that is read again.
    assert!(matches!(rerun(&mut example, Some("ingest_1"), false), Err(Refused::Impossible(_))));
    rerun(&mut example, None, false).unwrap();
    assert_eq!(example.job.steps[1].generation, 0);
}

#[test]
fn rows_that_were_committed_with_no_record_are_not_repeated() {
    let mut example = Example::new(EACH_ROW);
    example.run(0, made("rows"));
    let token = example.claim(1);
    example.apply(Event::WaiveReceipt { token: token.clone(), passed: Vec::new(), reason: "no right".into() });
    example.apply(Event::Report {
        token,
        passed: Vec::new(),
        outcome: failure(ErrorKind::Connection, Effect::Partial),
        next: None,
    });
    assert_eq!(example.job.status.state(), State::Failed);
    assert!(matches!(rerun(&mut example, None, false), Err(Refused::Impossible(_))));
}

#[test]
fn a_step_in_doubt_points_to_a_later_step_only_if_there_is_one() {
    for (job, advice) in [
        ("pre: [{SQL}]", "leave the job as it is"),
        ("pre: [{SQL}, {SQL}]", "--from STEP"),
        ("pre: [{SQL}]\nfinally: [{SQL}]", "--from STEP"),
    ] {
        let mut example = Example::new(job);
        example.leave_in_doubt(0);
        let hint = &example.error(0).hint;
        assert!(hint.contains(advice) && hint.contains("--from") != hint.contains("leave"), "{job}: {hint}");
    }
}
