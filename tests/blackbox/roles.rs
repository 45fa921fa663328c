//! Every call, as every role, with no token, and from another project.
