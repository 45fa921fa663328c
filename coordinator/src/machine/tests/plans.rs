//! Random job files.

use std::fmt::Write;

use fastrand::Rng;
use phaseline_spec::plan::Phase;

const SQL: &str = "connection: db, sql: DELETE FROM t";

/// Keys of any step, each with its chance in a hundred.
const POLICIES: &[(u8, &[&str])] = &[
    (8, &["execution: disabled"]),
    (25, &["continue_on_error: true"]),
    (25, &["idempotent: true"]),
    (30, &["retry_on: [any]", "retry_on: [timeout]", "retry_on: [transient, timeout]"]),
    (30, &["retries: 0", "retries: 1", "retries: 20"]),
    (30, &["timeout: 1s", "timeout: 1m"]),
];

pub fn job_file(rng: &mut Rng, may_stream: bool) -> String {
    let (mut text, mut parallel, mut datasets) = (String::new(), Vec::new(), Vec::new());
    // Plain jobs are the ones whose workers can run ahead.
    let is_plain = rng.u8(..4) == 0;
    for phase in Phase::ALL {
        if may_stream && matches!(phase, Phase::Ingest | Phase::Transform | Phase::Publish) {
            text.extend((phase == Phase::Ingest).then(|| chain(rng)));
            continue;
        }
        let count = match phase {
            Phase::Transform | Phase::Publish if datasets.is_empty() => 0,
            Phase::Post if text.is_empty() => 1,
            _ => rng.usize(0..=3),
        };
        let always_parallel = matches!(phase, Phase::Ingest | Phase::Publish);
        let is_parallel = always_parallel || (phase != Phase::Finally && rng.bool());
        parallel.extend((is_parallel && !always_parallel).then_some(phase.name()));
        // Datasets come from above, so only other phases can have `needs` that point forwards with no cycle.
        let forwards = phase != Phase::Transform && rng.bool();
        writeln!(text, "{}:", phase.name()).unwrap();
        for number in 1..=count {
            let name = format!("{}_{number}", phase.name());
            let mut keys = vec![action(rng, phase, &name, &datasets)];
            for &(chance, choices) in POLICIES {
                let chance = if is_plain { chance / 6 } else { chance };
                keys.extend((rng.u8(..100) < chance).then(|| pick(rng, choices).to_owned()));
            }
            let others = if forwards { number + 1..count + 1 } else { 1..number };
            if let Some(other) = rng.choice(others).filter(|_| is_parallel && rng.bool()) {
                keys.push(format!("needs: [{}_{other}]", phase.name()));
            }
            writeln!(text, "  - {{{}}}", keys.join(", ")).unwrap();
            datasets.extend(matches!(phase, Phase::Ingest | Phase::Transform).then_some(name));
        }
        if count == 0 {
            text.truncate(text.len() - phase.name().len() - 2);
        }
    }
    format!("timeout: {}\nparallel: [{}]\n{text}", pick(rng, &["40s", "5m", "24h", "24h"]), parallel.join(", "))
}

/// Data steps in one line, with policies that are alike.
fn chain(rng: &mut Rng) -> String {
    let policy =
        pick(rng, &["", "", "retries: 0", "retries: 1", "retry_on: [any]", "retry_on: [timeout]", "idempotent: true"]);
    let source = pick(rng, &["connection: db, table: t", "file: in.csv"]);
    let transforms = format!("{{schema: {{n: int}}, {policy}}}, ").repeat(rng.usize(..3));
    let target = if rng.u8(..4) == 0 { "file: out.csv" } else { "connection: db, table: u, mode: append" };
    format!("ingest: [{{{source}, {policy}}}]\ntransform: [{transforms}]\npublish: [{{{target}, {policy}}}]\n")
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn action(rng: &mut Rng, phase: Phase, name: &str, datasets: &[String]) -> String {
    let sql = format!("{SQL}, transaction: {}", pick(rng, &["auto", "auto", "none"]));
    let input = rng.choice(datasets).map_or("", String::as_str);
    match (phase, rng.u8(..4)) {
        (Phase::Ingest, 0 | 1) => "connection: db, table: t".into(),
        (Phase::Ingest, _) => "file: in.csv".into(),
        (Phase::Transform, 0 | 1) => format!("sql: SELECT * FROM {input}, input: {input}"),
        (Phase::Transform, kind) => format!("{sql}, input: {input}, replace_dataset: {}", kind == 2),
        (Phase::Publish, 0) => format!("file: {name}.csv, input: {input}"),
        (Phase::Publish, _) => format!("connection: db, table: {name}, mode: append, input: {input}"),
        (Phase::Finally, _) => format!("{sql}, when: {}", pick(rng, &["always", "success", "failure"])),
        (_, 0) => "connection: db, sql: SELECT 1, query_type: read".into(),
        _ => sql,
    }
}
