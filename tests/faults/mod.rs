//! Real processes are killed, paused and cut off at exact points; then the reports are compared with the rows.

mod ahead;
mod broker;
mod caps;
mod coordinators;
mod datasets;
mod each_row;
mod in_doubt;
mod procedures;
mod rerun;
mod retention;
mod rollout;
mod schedules;
mod settling;
mod sqlite;
mod stopping;
mod storage;
mod storm;
mod streaming;
pub mod tools;
mod workers;
