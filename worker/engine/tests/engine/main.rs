//! The crate through its public API.

mod compression;
mod csv;
mod csv_out;
mod datasets;
mod downloads;
mod expressions;
mod headers;
mod ingest;
mod json;
mod meanings;
mod notations;
mod outputs;
mod parquet;
mod queries;
mod running;
mod schema;
mod support;
mod xlsx_in;
mod xlsx_out;
