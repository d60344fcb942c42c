//! What the programs share.

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub const MIB: usize = 1 << 20;
/// Both clients keep this many requests in flight.
pub const DEPTH: usize = 16;

/// Bytes that no service can compress.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

pub fn failed(status: impl std::fmt::Debug) -> String {
    format!("a call failed: {status:?}")
}
