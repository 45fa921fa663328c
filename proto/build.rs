//! Generates the Rust side of the protocol, with no need of protoc.

use std::path::PathBuf;

const SERVICES: [&str; 10] =
    ["job", "flow", "schedule", "script", "connection", "access", "settings", "fleet", "webhook", "worker"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=phaseline");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler
        .include_imports(true)
        .include_source_info(true)
        .open_files(SERVICES.map(|name| format!("phaseline/v1/{name}_service.proto")))?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    let mut builder = tonic_prost_build::configure().bytes(".phaseline.v1.Chunk").btree_map(".");
    for field in ["Success.chain", "Success.account", "Failure.account"] {
        builder = builder.boxed(format!(".phaseline.v1.{field}"));
    }

    // These are stored as JSON, in the state database and in receipts, so their field names are a format.
    for stored in "Error SourceLine Success Chain Failure Account Timing Sample SampleRow SampleValue".split(' ') {
        let serde = "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]";
        builder = builder.message_attribute(format!(".phaseline.v1.{stored}"), serde);
    }
    let seldom_set = [
        ("Success", "dataset file notes row_errors errors_dataset samples chain account"),
        ("Account", "timings finished committed committed_rows rejected_file more_may_stay"),
        ("Timing", "micros rows"),
    ];
    for (message, fields) in seldom_set {
        for field in fields.split(' ') {
            let skip = r#"#[serde(skip_serializing_if = "crate::is_default")]"#;
            builder = builder.field_attribute(format!(".phaseline.v1.{message}.{field}"), skip);
        }
    }

    let serde = r#"#[derive(serde::Serialize, serde::Deserialize)] #[serde(rename_all = "snake_case")]"#;
    builder.enum_attribute(".phaseline.v1.State", serde).compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
