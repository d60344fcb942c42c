//! Decides which call runs next, and how many run at once.
//!
//! Everything here is a state machine that is handed the time; `net` does the I/O.

mod config;
mod lane;
mod limiter;
mod rate_limit;
mod scheduler;
mod stats;
#[cfg(test)]
pub(crate) mod tests;

pub use config::{LimitTooLow, PacingConfig, PacingMode};
pub(crate) use lane::{Lane, Slot, Starts};
pub(crate) use limiter::TICK;
pub(crate) use rate_limit::{RateLimits, Rates};
pub(crate) use scheduler::{CALL_OVERHEAD, cost};
pub use stats::PacingStats;
