//! Priorities, caps and refusals past a limit.
