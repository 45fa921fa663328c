//! Links the binary so that each process holds little of it in memory.

use std::env::var;
use std::process::Command;

const FIRST_GLIBC_WITH_RELR: u32 = 36;

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let is_native_glibc =
        var("HOST") == var("TARGET") && var("TARGET").is_ok_and(|target| target.ends_with("linux-gnu"));
    // Packed relocations spare each process 7 MiB.
    if is_native_glibc && glibc_minor_version() >= Some(FIRST_GLIBC_WITH_RELR) {
        println!("cargo:rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    println!("cargo:rerun-if-changed=layout.ld");
    if is_native_glibc && var("PROFILE").is_ok_and(|profile| profile == "release") && has_default_linker() {
        let folder = var("CARGO_MANIFEST_DIR").expect("cargo sets it");
        println!("cargo:rustc-link-arg-bins=-T{folder}/layout.ld");
    }
}

/// lld and GNU ld read the layout; mold and gold do not.
fn has_default_linker() -> bool {
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    var("RUSTC_LINKER").is_err() && !flags.contains("link")
}

fn glibc_minor_version() -> Option<u32> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    String::from_utf8(answer.stdout).ok()?.trim().split('.').nth(1)?.parse().ok()
}
