//! Packs the binary's relocations where the C library can read that. They are otherwise 2 MiB that every start reads.

use std::{env, process::Command};

const FIRST_GLIBC: [u32; 2] = [2, 36];

fn glibc_version() -> Option<Vec<u32>> {
    let said = String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    said.trim().strip_prefix("glibc ")?.split('.').map(|part| part.parse().ok()).collect()
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("HOST") == env::var("TARGET") && glibc_version().is_some_and(|version| version[..] >= FIRST_GLIBC[..]) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
