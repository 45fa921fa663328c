//! Finding jobs, following logs, and the fleet.
