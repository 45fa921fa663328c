//! Webhooks, and the messages that wait to be sent to them.
