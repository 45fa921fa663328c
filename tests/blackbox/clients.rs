//! The example clients, and grpcurl.
