//! Encrypting every secret again.
