//! Caps hold while coordinators are killed in turn.
