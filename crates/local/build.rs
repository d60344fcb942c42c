//! Sets `cfg(portable)`, under which `os` makes do without Linux's own system calls.

use std::env;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(portable)");
    // Lets the fallbacks be tested on Linux. Unlike `RUSTFLAGS`, it rebuilds no dependency.
    println!("cargo::rerun-if-env-changed=PACENFS_PORTABLE");
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux");
    if !is_linux || env::var("PACENFS_PORTABLE").is_ok_and(|value| value == "1") {
        println!("cargo::rustc-cfg=portable");
    }
}
