//! Projects, tokens, shares, grants and the audit log.
