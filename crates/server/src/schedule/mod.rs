//! Decides which call runs next, and how many run at once.
//!
//! Everything here is a state machine that is handed the time; `net` does the I/O.

mod bulkhead;
mod config;
mod lane;
mod limiter;
mod rate_limit;
mod reserve;
mod scheduler;
mod stats;
#[cfg(test)]
pub(crate) mod tests;
mod throttle;

pub(crate) use bulkhead::{Actions, Bulkhead, CallId, Demand, Ended, News, Requester, Stuck};
pub use config::{LimitTooLow, PacingConfig, PacingMode};
pub(crate) use limiter::TICK;
pub(crate) use rate_limit::Rates;
pub(crate) use reserve::Reserve;
pub(crate) use scheduler::{CALL_OVERHEAD, cost};
pub use stats::{PacingStats, StuckExport, StuckFile};
pub(crate) use throttle::{Throttle, Usage};
