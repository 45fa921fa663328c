//! Metrics in Prometheus's text format, which every scraper reads.

use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn text(registries: Vec<Registry>, is_ready: bool) -> String {
    let mut common = Registry::with_prefix("phaseline");
    common.register("ready", "1 while /readyz answers 200", ConstGauge::new(i64::from(is_ready)));
    let versioned = common.sub_registry_with_label(("version".into(), env!("CARGO_PKG_VERSION").into()));
    versioned.register("build_info", "The release that is running", ConstGauge::new(1_i64));

    let mut text = String::new();
    for registry in registries.iter().chain([&common]) {
        encode_registry(&mut text, registry).expect("a string takes any text");
    }
    // The library writes OpenMetrics, which differs in describing a counter under its name without `_total`.
    let counters = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(text.clone(), |text, name| text.replace(&format!(" {name} "), &format!(" {name}_total ")))
}
