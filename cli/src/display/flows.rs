//! Flows, their schedules and their scripts, for people and as JSON.

use std::collections::BTreeMap;

use console::style;
use jiff::tz::TimeZone;

use phaseline_proto::json::{self, set, time, without_nulls, word};
use phaseline_proto::v1::{Flow, Job, Parameter, Person, Schedule, SqlScript};
use prost_types::Timestamp;
use serde_json::{Value, json};

use super::{columns, printable, table, to_stdout, units, warn};

type Facts = Vec<(&'static str, Vec<String>)>;

/// Each label once, beside the first of its lines.
fn print_facts(facts: Facts) {
    let rows = facts.into_iter().flat_map(|(label, lines)| {
        let label = move |position| style(if position == 0 { label } else { "" }).bold().to_string();
        let lines = lines.into_iter().filter(|line| !line.is_empty()).enumerate();
        lines.map(move |(position, line)| vec![label(position), printable(&line)])
    });
    to_stdout(&(columns(&rows.collect::<Vec<_>>(), &[]).join("\n") + "\n"));
}

fn name(person: &Option<Person>) -> &str {
    person.as_ref().map_or("", |person| &person.name)
}

fn assignments(params: &BTreeMap<String, String>) -> Vec<String> {
    params.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

pub fn list(flows: &[Flow], as_json: bool) {
    if as_json {
        return to_stdout(&json::text(&flows.iter().map(summary_json).collect()));
    }
    let row = |flow: &Flow| {
        let schedule = flow.schedule.as_ref().map(timing).unwrap_or_default();
        let latest = flow.latest_job.as_ref().map_or("", |job| job.state().name());
        let (updated, access) = (units::local_time(flow.updated_at, "%F %T"), flow.access().name().into());
        vec![
            flow.id.to_string(),
            printable(&flow.name),
            flow.version.to_string(),
            updated,
            access,
            latest.into(),
            schedule,
        ]
    };
    table(&["ID", "NAME", "VERSION", "UPDATED", "ACCESS", "LATEST JOB", "SCHEDULE"], flows.iter().map(row), &[0, 2]);
    for flow in flows {
        let problem = flow.schedule.iter().filter_map(|schedule| set(&schedule.problem));
        flow.warnings.iter().chain(problem).for_each(|warning| warn(&format!("{}: {warning}", flow.name)));
    }
}

/// After a flow was saved.
pub fn saved(flow: &Flow, as_json: bool) {
    if as_json {
        return show(flow, true);
    }
    flow.warnings.iter().for_each(|warning| warn(warning));
    to_stdout(&format!("{} is at version {}\n", printable(&flow.name), flow.version));
}

pub fn show(flow: &Flow, as_json: bool) {
    if as_json {
        return to_stdout(&json::text(&flow_json(flow)));
    }
    let (updated, updater) = (units::local_time(flow.updated_at, "%F %T"), name(&flow.updater));
    let script = |script: &SqlScript| {
        format!("{}: {} on {}, in {} runs", script.id, kind(script), script.connection, runs_on(script))
    };
    let mut facts = vec![
        ("flow", vec![format!("{} (id {})", flow.name, flow.id)]),
        ("version", vec![format!("{} of {}, saved {updated} by {updater}", flow.version, flow.latest_version)]),
        ("files", std::iter::once(&flow.file_name).chain(&flow.files).cloned().collect()),
        ("connections", vec![flow.connections.join(", ")]),
        ("parameters", flow.parameters.iter().map(declaration).collect()),
        ("manual runs", assignments(&flow.params)),
        ("scripts", flow.scripts.iter().map(script).collect()),
        ("latest job", flow.latest_job.iter().map(outcome).collect()),
        (
            "shared with",
            flow.shares.iter().map(|share| format!("{} as {}", share.person, share.role().name())).collect(),
        ),
    ];
    facts.extend(flow.schedule.iter().flat_map(schedule_facts));
    print_facts(facts);
    flow.warnings.iter().for_each(|warning| warn(warning));
}

fn outcome(job: &Job) -> String {
    format!("{} (job {})", job.state().name(), job.id)
}

fn declaration(parameter: &Parameter) -> String {
    let default = parameter.default_value.as_ref().map_or("required".into(), |value| format!("default {value}"));
    format!("{}: {}, {}", parameter.name, parameter.r#type, if parameter.secret { "secret" } else { &default })
}

fn summary_json(flow: &Flow) -> Value {
    without_nulls(json!({
        "id": flow.id,
        "name": flow.name,
        "version": flow.version,
        "created_at": time(flow.created_at),
        "updated_at": time(flow.updated_at),
        "creator": name(&flow.creator),
        "updater": name(&flow.updater),
        "access": flow.access().name(),
        "warnings": flow.warnings,
        "schedule": flow.schedule.as_ref().map(schedule_json),
        "latest_job": flow.latest_job.as_ref().map(json::summary),
    }))
}

fn flow_json(flow: &Flow) -> Value {
    let parameter = |it: &Parameter| {
        without_nulls(json!({"name": it.name, "type": it.r#type, "default": it.default_value, "secret": it.secret}))
    };
    let mut whole = summary_json(flow);
    whole["latest_version"] = json!(flow.latest_version);
    whole["file_name"] = json!(flow.file_name);
    whole["document"] = json!(flow.document);
    whole["files"] = json!(flow.files);
    whole["connections"] = json!(flow.connections);
    whole["params"] = json!(flow.params);
    whole["parameters"] = flow.parameters.iter().map(parameter).collect();
    whole["scripts"] = flow.scripts.iter().map(script_json).collect();
    whole["shares"] = flow.shares.iter().map(|it| json!({"person": it.person, "role": it.role().name()})).collect();
    whole
}

pub fn schedule(schedule: &Schedule, as_json: bool) {
    if as_json { to_stdout(&json::text(&schedule_json(schedule))) } else { print_facts(schedule_facts(schedule)) }
}

fn timing(schedule: &Schedule) -> String {
    format!("{} ({}){}", schedule.cron, schedule.timezone, if schedule.paused { ", paused" } else { "" })
}

fn policies(schedule: &Schedule) -> (String, String) {
    (word(schedule.overlap().as_str_name(), "OVERLAP_"), word(schedule.missed().as_str_name(), "MISSED_"))
}

fn schedule_facts(schedule: &Schedule) -> Facts {
    let (zone, (overlap, missed)) = (TimeZone::get(&schedule.timezone).unwrap_or(TimeZone::UTC), policies(schedule));
    let local = |run: &Timestamp| units::time_in(&zone, Some(*run), "%a %F %T %:z");
    let tick = |job: &Job| format!("{}: {}", local(&job.scheduled_for.unwrap_or_default()), outcome(job));
    vec![
        ("schedule", vec![timing(schedule)]),
        ("set by", vec![name(&schedule.updater).into()]),
        ("scheduled runs", assignments(&schedule.params)),
        ("overlap", vec![overlap]),
        ("missed", vec![missed]),
        ("next runs", schedule.next_runs.iter().map(local).collect()),
        ("latest tick", schedule.latest_job.iter().map(tick).collect()),
        ("problem", vec![schedule.problem.clone()]),
    ]
}

fn schedule_json(schedule: &Schedule) -> Value {
    let (overlap, missed) = policies(schedule);
    without_nulls(json!({
        "cron": schedule.cron,
        "timezone": schedule.timezone,
        "params": schedule.params,
        "overlap": overlap,
        "missed": missed,
        "paused": schedule.paused,
        "next_runs": schedule.next_runs.iter().map(|run| time(Some(*run))).collect::<Value>(),
        "updater": name(&schedule.updater),
        "problem": set(&schedule.problem),
        "latest_job": schedule.latest_job.as_ref().map(json::summary),
    }))
}

fn kind(script: &SqlScript) -> String {
    word(script.r#type().as_str_name(), "SCRIPT_TYPE_")
}

fn runs_on(script: &SqlScript) -> String {
    word(script.runs_on().as_str_name(), "RUNS_ON_")
}

pub fn scripts(scripts: &[SqlScript], as_json: bool) {
    if as_json {
        return to_stdout(&json::text(&scripts.iter().map(script_json).collect()));
    }
    let row = |script: &SqlScript| {
        let start = script.sql.split_whitespace().take(30).collect::<Vec<_>>().join(" ");
        let start = console::truncate_str(&printable(&start), 50, "…").into();
        let (id, flow) = (script.id.to_string(), script.flow_id.to_string());
        vec![id, flow, kind(script), printable(&script.connection), runs_on(script), start]
    };
    table(&["ID", "FLOW ID", "TYPE", "CONNECTION", "RUNS ON", "SQL"], scripts.iter().map(row), &[0, 1]);
}

pub fn script_json(script: &SqlScript) -> Value {
    json!({
        "id": script.id,
        "flow_id": script.flow_id,
        "type": kind(script),
        "connection": script.connection,
        "runs_on": runs_on(script),
        "vendor": script.vendor,
        "sql": script.sql,
        "created_at": time(script.created_at),
        "updated_at": time(script.updated_at),
        "creator": name(&script.creator),
        "updater": name(&script.updater),
    })
}

/// A saved file: exactly as it is, unless it could steer a terminal.
pub fn source(text: &str) {
    if console::Term::stdout().is_term() { to_stdout(&(printable(text.trim_end()) + "\n")) } else { to_stdout(text) }
}
