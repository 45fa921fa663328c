//! One suite for every driver, and what is particular to each database, against real servers and files.

mod connecting;
mod harness;
mod inspecting;
mod mysql;
mod oracle;
mod per_row;
mod proxy;
mod publishing;
mod receipts;
mod receipts_postgres;
mod redshift;
mod rows;
mod scripts;
mod spelling;
mod sqlite;
mod stopping;
#[cfg(feature = "test-sqlserver")]
mod tds;
mod tls;
