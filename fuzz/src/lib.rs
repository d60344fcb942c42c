//! What the fuzz targets share. A property that does not hold panics.

// Only then does the server have the module `fuzzing`.
#![cfg(fuzzing)]

pub mod procedures;
pub mod rig;
pub mod script;
pub mod seeds;

use std::fs;
use std::path::Path;

/// The top of the repository.
pub fn checkout() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// Puts `seeds` in the corpus of `target`, which libFuzzer reads once the target is initialised.
pub fn sow(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = checkout().join("fuzz/corpus").join(target);
    fs::create_dir_all(&corpus).expect("make the corpus");
    for (number, seed) in seeds.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("write a seed");
    }
}

/// Runs `work`, which must never hold more than `limit` bytes of memory that it allocated.
#[track_caller]
pub fn within_memory<T>(limit: usize, work: impl FnOnce() -> T) -> T {
    let mut result = None;
    let peak = allocation_counter::measure(|| result = Some(work())).bytes_max;
    assert!(peak <= limit as u64, "{peak} bytes were allocated, and the limit is {limit}");
    result.expect("the work ran")
}
