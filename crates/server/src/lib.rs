//! A user-space NFSv3 server.

mod os;
pub mod store;
mod writeback;

pub use writeback::{WriteBackConfig, WriteBackStats};
