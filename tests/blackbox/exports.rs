//! Export and import of flows.
