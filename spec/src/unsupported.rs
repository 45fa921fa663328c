//! Names that are reserved for features this version lacks, so that they are refused as such and not as typing errors.

use std::fmt::Display;

pub const JOB_KEYS: &[&str] = &["max_concurrent"];

pub fn message(what: impl Display) -> String {
    format!("{what} is not supported by this version")
}
