//! Log lines on standard error, and traces by OTLP where the standard `OTEL_*` variables ask for them.

mod json;

use std::panic::PanicHookInfo;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::global::BoxedTracer;
use opentelemetry::trace::{SpanId, TraceId, TracerProvider};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SdkTracerProvider};
use phaseline_proto::trace::{self, Scope};
use tracing::{Instrument, Span};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use crate::args::{Command, LogFormat};
use crate::problem::Exit;

/// A dead collector delays the exit by this at most.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Telemetry(Option<SdkTracerProvider>);

pub fn start(command: &Command) -> Telemetry {
    let (role, is_json) = (command.server_role(), command.log_format() == LogFormat::Json);
    let default_level = if role.is_some() { "phaseline=info" } else { "phaseline=warn" };
    let levels: Targets = variable("PHASELINE_LOG")
        .and_then(|text| text.parse().ok())
        .unwrap_or_else(|| default_level.parse().expect("the default is well formed"));
    let text = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(console::colors_enabled_stderr())
        .with_target(false)
        .with_filter(filter_fn(|metadata| metadata.is_event()));
    let provider = wants_traces().then(|| provider(role)).transpose();
    let spans = provider.as_ref().ok().and_then(Option::as_ref).map(|provider| {
        opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());
        trace::export_past_spans(BoxedTracer::new(Box::new(provider.tracer("phaseline"))));
        let layer =
            tracing_opentelemetry::layer().with_location(false).with_threads(false).with_tracked_inactivity(false);
        layer
            .with_target(false)
            .with_tracer(provider.tracer("phaseline"))
            .with_filter(filter_fn(|metadata| metadata.is_span()))
    });
    // One filter over both layers, so that a span or a line that neither wants costs nothing.
    let exports = spans.is_some();
    let wanted = filter_fn(move |metadata| match metadata.is_span() {
        true => exports && metadata.target().starts_with("phaseline"),
        // Libraries log statements, servers' messages and logins, with the secrets in them.
        false => metadata.target().starts_with("phaseline") && levels.would_enable(metadata.target(), metadata.level()),
    });
    let lines =
        if is_json { json::Lines.with_filter(filter_fn(|metadata| metadata.is_event())).boxed() } else { text.boxed() };
    tracing_subscriber::registry().with(lines).with(spans).with(wanted).init();
    if role.is_some() {
        std::panic::set_hook(Box::new(log_panic));
    }
    Telemetry(provider.unwrap_or_else(|error| {
        tracing::warn!("traces are not exported: {error}");
        None
    }))
}

/// Only a fixed message is shown: one that was formatted may quote a value or a secret.
fn log_panic(panic: &PanicHookInfo<'_>) {
    let text = panic.payload().downcast_ref::<&str>().unwrap_or(&"its message is withheld");
    tracing::error!(location = panic.location().map(ToString::to_string), "panic: {text}");
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn wants_traces() -> bool {
    let is = |name, value: &str| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    let endpoint = variable("OTEL_EXPORTER_OTLP_ENDPOINT").or_else(|| variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"));
    (endpoint.is_some() || is("OTEL_TRACES_EXPORTER", "otlp"))
        && !is("OTEL_TRACES_EXPORTER", "none")
        && !is("OTEL_SDK_DISABLED", "true")
}

fn provider(role: Option<&str>) -> anyhow::Result<SdkTracerProvider> {
    let mut resource = Resource::builder();
    let named = variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
    if !named && variable("OTEL_SERVICE_NAME").is_none() {
        resource = resource.with_service_name(role.map_or("phaseline".into(), |role| format!("phaseline-{role}")));
    }
    let exporter = opentelemetry_otlp::SpanExporter::builder().build()?;
    let resource = resource.with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION"))).build();
    // Spans wait in a bounded queue for a thread of their own, and are dropped when it is full.
    Ok(SdkTracerProvider::builder()
        .with_resource(resource)
        .with_id_generator(Ids)
        .with_batch_exporter(exporter)
        .build())
}

#[derive(Debug)]
struct Ids;

impl IdGenerator for Ids {
    fn new_trace_id(&self) -> TraceId {
        RandomIdGenerator::default().new_trace_id()
    }

    fn new_span_id(&self) -> SpanId {
        trace::chosen_id().unwrap_or_else(|| RandomIdGenerator::default().new_span_id())
    }
}

/// A client's calls continue the `TRACEPARENT` that a calling program has set.
pub async fn traced(command: Command, perform: impl AsyncFnOnce(Command) -> Exit) -> Exit {
    let scope = Scope::of_caller(variable("TRACEPARENT").filter(|_| command.server_role().is_none()).as_deref());
    let span = match command {
        Command::Run(_) => tracing::info_span!("phaseline run"),
        Command::Submit(_) => tracing::info_span!("phaseline submit"),
        _ => Span::none(),
    };
    let span = trace::child_of(scope.traceparent.as_deref(), span);
    let exit = scope.around(Box::pin(perform(command))).instrument(span.clone()).await;
    match exit {
        Exit::Failed => trace::fail(&span, "failed"),
        Exit::Refused => trace::fail(&span, "refused"),
        _ => {}
    }
    exit
}

impl Telemetry {
    pub async fn flush(self) {
        if let Some(provider) = self.0 {
            let _ = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
        }
    }
}
