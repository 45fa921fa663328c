//! The JSON API under `/v4`.
