//! A user-space NFSv3 server.

mod error;
mod export;
mod metrics;
mod mount;
mod nfs;
mod os;
mod program;
mod rpc;
pub mod store;
mod writeback;

pub use error::Error;
pub use export::{Clients, Export, Rule, Squash};
pub use ipnet::IpNet;
pub use metrics::DrcStats;
pub use writeback::{WriteBackConfig, WriteBackStats};
