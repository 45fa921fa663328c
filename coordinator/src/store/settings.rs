//! Changing a project's settings and environment parameters.
