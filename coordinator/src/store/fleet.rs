//! The workers, and the work that waits for them.
