//! TLS on every link.
