//! Log lines as JSON, one object a line.

use std::fmt::Debug;
use std::io::Write;

use phaseline_proto::trace::{self, Scope};
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

pub struct Lines;

struct Line(Map<String, Value>);

impl Line {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.into(), value.into());
    }
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut line, scope) = (Line(Map::new()), Scope::current());
        line.set("time", format!("{:.6}", jiff::Timestamp::now()));
        line.set("level", event.metadata().level().as_str().to_ascii_lowercase());
        line.set("message", "");
        if let Some(job_id) = scope.job_id {
            line.set("job_id", job_id);
        }
        if let Some(trace_id) = scope.traceparent.as_deref().and_then(trace::trace_id) {
            line.set("trace_id", trace_id);
        }
        event.record(&mut line);
        // In one write, so that lines never mix. A log that is closed must not end the server.
        let _ = std::io::stderr().write_all(format!("{}\n", Value::Object(line.0)).as_bytes());
    }
}

impl Visit for Line {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.set(field.name(), format!("{value:?}"));
    }
}
