//! Metrics, JSON logs and health.
