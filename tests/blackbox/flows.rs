//! Saved flows.
