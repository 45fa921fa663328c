//! A project's settings and environment parameters.
