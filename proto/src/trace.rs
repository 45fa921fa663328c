//! Carries a trace between processes, as a W3C `traceparent`, also through one that exports no spans.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::SystemTime;

use opentelemetry::global::{BoxedTracer, get_text_map_propagator};
use opentelemetry::trace::{Span as _, SpanBuilder, SpanId, Status, Tracer};
use opentelemetry::{Context, KeyValue};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub const HEADER: &str = "traceparent";

static TRACER: OnceLock<BoxedTracer> = OnceLock::new();

tokio::task_local! {
    static SCOPE: Scope;
}

thread_local! {
    static CHOSEN_ID: Cell<Option<SpanId>> = const { Cell::new(None) };
}

/// What a task works on, for its calls and its log lines.
#[derive(Clone, Default)]
pub struct Scope {
    pub traceparent: Option<String>,
    pub job_id: Option<String>,
}

impl Scope {
    /// A malformed header is ignored, as the standard asks.
    pub fn of_caller(header: Option<&str>) -> Self {
        Self { traceparent: header.filter(|text| parts(text).is_some()).map(String::from), job_id: None }
    }

    pub fn current() -> Self {
        SCOPE.try_with(Self::clone).unwrap_or_default()
    }

    pub fn around<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        SCOPE.scope(self, work)
    }
}

/// The trace's id, the parent's, and the flags.
fn parts(traceparent: &str) -> Option<[&str; 3]> {
    let mut fields = traceparent.strip_prefix("00-")?.split('-');
    let mut hex = |length| {
        fields
            .next()
            .filter(|it| it.len() == length && it.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')))
    };
    let parts = [hex(32)?, hex(16)?, hex(2)?];
    (fields.next().is_none() && parts[..2].iter().all(|id| id.bytes().any(|byte| byte != b'0'))).then_some(parts)
}

pub fn trace_id(traceparent: &str) -> Option<&str> {
    parts(traceparent).map(|[trace, ..]| trace)
}

/// The caller's own if there is no span.
pub fn traceparent(span: &Span) -> Option<String> {
    if span.is_disabled() {
        return SCOPE.try_with(|scope| scope.traceparent.clone()).ok().flatten();
    }
    let mut headers = HashMap::new();
    get_text_map_propagator(|propagator| propagator.inject_context(&span.context(), &mut headers));
    headers.remove(HEADER)
}

fn remote(traceparent: &str) -> Context {
    let headers = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
    get_text_map_propagator(|propagator| propagator.extract(&headers))
}

/// Makes a span that has not been entered yet the child of a remote one.
pub fn child_of(traceparent: Option<&str>, span: Span) -> Span {
    if let Some(traceparent) = traceparent.filter(|_| !span.is_disabled()) {
        // This fails only where no exporter is installed.
        let _ = span.set_parent(remote(traceparent));
    }
    span
}

/// `error_type` is a class or a code. A message could quote a value.
pub fn fail(span: &Span, error_type: &str) {
    if !span.is_disabled() {
        span.set_attribute("error.type", error_type.to_owned());
        span.set_status(Status::error(""));
    }
}

/// The tracer's generator of ids must ask [`chosen_id`] first.
pub fn export_past_spans(tracer: BoxedTracer) {
    let _ = TRACER.set(tracer);
}

pub fn chosen_id() -> Option<SpanId> {
    CHOSEN_ID.take()
}

/// The way to a child of `traceparent` that will be recorded as a [`PastSpan`] with this id, if spans are exported.
pub fn through(traceparent: &str, id: u64) -> String {
    match parts(traceparent).filter(|_| TRACER.get().is_some()) {
        Some([trace, _, flags]) => format!("00-{trace}-{id:016x}-{flags}"),
        None => traceparent.into(),
    }
}

/// A span that no process was there for from start to end.
pub struct PastSpan {
    pub name: String,
    /// For one whose children have been told of it.
    pub id: Option<u64>,
    pub start: SystemTime,
    pub end: SystemTime,
    pub attributes: Vec<(&'static str, String)>,
    pub error_type: Option<&'static str>,
}

impl PastSpan {
    pub fn record(self, parent: &str) {
        let Some(tracer) = TRACER.get() else { return };
        let attributes = self.attributes.into_iter().chain(self.error_type.map(|class| ("error.type", class.into())));
        let builder = SpanBuilder::from_name(self.name)
            .with_start_time(self.start)
            .with_attributes(attributes.map(|(key, value)| KeyValue::new(key, value)));
        CHOSEN_ID.set(self.id.map(SpanId::from));
        let mut span = tracer.build_with_context(builder, &remote(parent));
        CHOSEN_ID.set(None);
        if self.error_type.is_some() {
            span.set_status(Status::error(""));
        }
        span.end_with_timestamp(self.end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_header_is_carried() {
        let (trace, span) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
        assert_eq!(trace_id(&format!("00-{trace}-{span}-01")), Some(trace));
        for bad in [
            String::new(),
            format!("00-{trace}-{span}"),
            format!("00-{trace}-{span}-01-more"),
            format!("00-{}-{span}-01", trace.to_uppercase()),
            format!("00-{}-{span}-01", "0".repeat(32)),
            format!("00-{trace}-{}-01", "é".repeat(8)),
        ] {
            assert_eq!(Scope::of_caller(Some(&bad)).traceparent, None, "{bad}");
        }
    }
}
