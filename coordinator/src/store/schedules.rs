//! Flows' schedules.
