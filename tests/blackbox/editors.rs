//! Shell completions and the job file's JSON Schema.
