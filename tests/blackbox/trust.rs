//! A job on a cluster cannot reach its worker's files or environment.
