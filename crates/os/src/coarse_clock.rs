//! A clock that costs one memory read.

use rustix::time::{ClockId, clock_gettime};

/// Milliseconds since some moment in the past, up to one kernel tick behind.
pub fn coarse_milliseconds() -> u64 {
    #[cfg(not(portable))]
    let now = clock_gettime(ClockId::MonotonicCoarse);
    #[cfg(portable)]
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}
