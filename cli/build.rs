//! Packs the binary's relocations where the C library can read them so. That spares each process 7 MiB.

use std::env::var;
use std::process::Command;

const FIRST_GLIBC_WITH_RELR: u32 = 36;

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let is_native_glibc =
        var("HOST") == var("TARGET") && var("TARGET").is_ok_and(|target| target.ends_with("linux-gnu"));
    if is_native_glibc && glibc_minor_version() >= Some(FIRST_GLIBC_WITH_RELR) {
        println!("cargo:rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc_minor_version() -> Option<u32> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    String::from_utf8(answer.stdout).ok()?.trim().split('.').nth(1)?.parse().ok()
}
