//! SQL scripts that are attached to flows.
