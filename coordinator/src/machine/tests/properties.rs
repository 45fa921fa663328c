//! Random jobs in a troubled world. The world and the judge check every event; here each job must also end.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use super::world::World;
use super::*;

const PLANS: u64 = 300;
const RUNS_OF_EACH: u64 = 6;
const MOST_ROUNDS: usize = 5000;

/// Each of these must come up in several runs, or the runs prove little.
const SITUATIONS: &[&str] = &[
    "succeeded",
    "failed",
    "cancelled",
    "a refusal",
    "a late repeat",
    "an upstream failure",
    "going on after an error",
    "an input passed on",
    "a claim by report",
    "running ahead",
    "settling a step ahead",
    "a step ahead in doubt",
    "a receipt found",
    "a lost attempt's own success",
    "a retry after settling",
    "cancelled after settling",
    "settling again",
    "settling out of time",
    "a connection that moved",
    "a worker that does not stop",
    "in doubt and committed",
    "in doubt after a waiver",
    "partly committed",
    "an allowed second effect",
    "the job's timeout",
    "the timeout of finally",
    "finally after a cancel",
    "success at a rerun",
    "a forced repeat",
    "a new generation",
    "a success in the history",
    "a step passed over",
    "an end without workers",
    "a stream that succeeds",
    "a stream's receipt found",
    "a stream that falls back",
    "a stream whose source fails",
    "a stream whose target fails",
    "a stream read again",
    "a stream in doubt",
    "a stream cancelled",
    "a stream out of time",
    "a stream lost before its claim moved",
    "a streamed step in a rerun",
];

fn live(world: &mut World) {
    world.trouble = world.rng.u8(5..70);
    world.submit();
    for _ in 0..world.rng.usize(..600) {
        if world.job.status.ended.is_some() && world.rng.u8(..10) == 0 {
            world.ask_for_rerun();
        }
        world.stir();
    }
    if world.rng.bool() {
        end_in_calm(world)
    } else {
        end_without_workers(world)
    }
    assert!(world.job.status.ended.is_some(), "the job does not end");
    world.wake_workers();
}

fn end_in_calm(world: &mut World) {
    world.trouble = 0;
    for _ in 0..MOST_ROUNDS {
        world.run_in_order();
        if world.job.status.ended.is_some() {
            break;
        }
    }
}

fn end_without_workers(world: &mut World) {
    world.judge.saw(world.job.status.state() == State::Running, "an end without workers");
    // A job waits for its first worker for as long as it takes.
    if world.job.status.state() == State::Queued {
        world.deliver(&Event::Cancel { force: false }, false);
    }
    let rounds = (0..MOST_ROUNDS).take_while(|_| world.run_without_workers()).count();
    assert!(rounds < MOST_ROUNDS, "timers without end");
}

#[test]
fn every_job_ends_with_a_true_report_whatever_happens() {
    let mut runs = BTreeMap::<&str, u32>::new();
    for plan_seed in 0..PLANS {
        let text = plans::job_file(&mut Rng::with_seed(plan_seed / 2), plan_seed % 2 == 1);
        let plan = compile(&text);
        for seed in plan_seed * RUNS_OF_EACH..(plan_seed + 1) * RUNS_OF_EACH {
            let mut world = World::new(plan.clone(), Rng::with_seed(!seed));
            if catch_unwind(AssertUnwindSafe(|| live(&mut world))).is_err() {
                world.history.iter().for_each(|(time, event)| println!("{time:?} {event:?}"));
                world.job.steps.iter().enumerate().for_each(|(step, status)| println!("step {step}: {status:?}"));
                panic!("seed {seed}, {:?}, for\n{text}", world.job.status);
            }
            world.judge.seen.into_iter().for_each(|situation| *runs.entry(situation).or_default() += 1);
        }
    }
    let rare: Vec<_> = SITUATIONS.iter().filter(|&situation| runs.get(situation) < Some(&3)).collect();
    assert!(rare.is_empty(), "too rare: {rare:?}, in {runs:#?}");
}
