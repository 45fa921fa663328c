//! Log lines on standard error, and traces by OTLP where the standard `OTEL_*` variables ask for them.

use std::io::IsTerminal;
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use phaseline_proto::trace;
use tracing::Span;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use crate::args::Command;

/// A dead collector delays the exit by this at most.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Telemetry(Option<SdkTracerProvider>);

pub fn start(role: Option<&str>) -> Telemetry {
    let default_level = if role.is_some() { "phaseline=info" } else { "phaseline=warn" };
    let levels: Targets = variable("PHASELINE_LOG")
        .and_then(|text| text.parse().ok())
        .unwrap_or_else(|| default_level.parse().expect("the default is well formed"));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .with_filter(filter_fn(|metadata| metadata.is_event()));
    let provider = wants_traces().then(|| provider(role)).transpose();
    let spans = provider.as_ref().ok().and_then(Option::as_ref).map(|provider| {
        opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());

        let layer =
            tracing_opentelemetry::layer().with_location(false).with_threads(false).with_tracked_inactivity(false);
        layer.with_tracer(provider.tracer("phaseline")).with_filter(filter_fn(|metadata| metadata.is_span()))
    });
    // One filter over both layers, so that a span or a line that neither wants costs nothing.
    let exports = spans.is_some();
    let wanted = filter_fn(move |metadata| match metadata.is_span() {
        true => exports && metadata.target().starts_with("phaseline"),
        // Libraries log statements, servers' messages and logins, with the secrets in them.
        false => metadata.target().starts_with("phaseline") && levels.would_enable(metadata.target(), metadata.level()),
    });
    tracing_subscriber::registry().with(lines).with(spans).with(wanted).init();
    Telemetry(provider.unwrap_or_else(|error| {
        tracing::warn!("traces are not exported: {error}");
        None
    }))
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
    Ok(SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build())
}

/// The root of a job's trace, or a child of the `TRACEPARENT` that a calling program has set.
pub fn command_span(command: &Command) -> Span {
    let name = match command {
        Command::Run(_) => "phaseline run",
        Command::Submit(_) => "phaseline submit",
        _ => return Span::none(),
    };
    trace::child_of(
        variable("TRACEPARENT").as_deref(),
        tracing::info_span!("command", otel.name = name, otel.kind = "client"),
    )
}

impl Telemetry {
    pub async fn flush(self) {
        if let Some(provider) = self.0 {
            let _ = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
        }
    }
}
