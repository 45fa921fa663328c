//! What users see of a Phaseline in good health: jobs, the command, the gRPC services and traces.

#[macro_use]
mod site;

mod access;
mod any_value;
mod api;
mod bad_input;
mod borrowing;
mod certificates;
mod chart;
mod clients;
mod command;
mod committed;
mod connections;
mod console;
mod data;
mod detail;
mod dumps;
mod editors;
mod exact;
mod examples;
mod exports;
mod failures;
mod fixtures;
mod flows;
mod grpc;
mod limits;
mod listing;
mod looking;
mod manual;
mod metrics;
mod ordering;
mod parameters;
mod per_row;
mod pipeline_data;
mod publishing;
mod queueing;
mod retries;
mod roles;
mod row_errors;
mod row_targets;
pub mod schedules;
mod scripts;
mod secrets;
mod servers;
mod settings;
mod step_values;
mod storage;
mod streaming;
mod tls;
mod traces;
mod trust;
mod upkeep;
mod webhooks;

/// Holds its step until the table `gate` has a row.
const WAIT_AT_GATE: &str =
    "DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.02); END LOOP; END $$";
const MAKE_GATE: &str = "CREATE TABLE gate (open boolean);";
const OPEN_GATE: &str = "INSERT INTO gate VALUES (true)";

/// The least that a job can be; it needs no connection and no file.
const TINY_JOB: &str = "ingest: [{rows: [{n: 1}]}]";

/// One step, on the connection `db`, that waits at the gate.
fn gated_job() -> String {
    format!("pre: [{{name: held, connection: db, sql: '{WAIT_AT_GATE}'}}]")
}
