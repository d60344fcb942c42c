//! The time as the index's engine sees it.
//!
//! SlateDB refuses to write while its clock is behind a time that it has stored, and looks for
//! compaction work at fixed intervals. So this clock can be moved ahead, and holds those looks back
//! while there is no work.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::future::BoxFuture;
use slatedb_common::clock::{SystemClock, SystemClockTicker};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

/// A task with this interval keeps to it only while the index is busy.
pub(super) const BUSY_POLL: Duration = Duration::from_millis(500);
const IDLE_POLL: Duration = Duration::from_secs(300);

/// The machine's date and time, which may be wrong and may jump.
pub(super) type WallClock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

#[derive(Debug)]
pub(super) struct IndexClock(Polls);

/// The same time, with sleeps that last longer while the index is idle.
#[derive(Debug)]
struct Polls {
    start: (DateTime<Utc>, Instant),
    lead_millis: AtomicI64,
    is_busy: watch::Sender<bool>,
}

impl IndexClock {
    /// It starts busy, since replaying the log can need a compaction.
    pub fn new(now: SystemTime) -> Self {
        let start = (now.into(), Instant::now());
        Self(Polls { start, lead_millis: 0.into(), is_busy: watch::Sender::new(true) })
    }

    pub fn set_busy(&self, is_busy: bool) {
        self.0.is_busy.send_if_modified(|was| std::mem::replace(was, is_busy) != is_busy);
    }

    /// Moves it past a time in milliseconds since 1970, unless it is there already.
    pub fn pass(&self, millis: i64) {
        let behind = millis.saturating_sub(self.now().timestamp_millis()).saturating_add(1);
        self.0.lead_millis.fetch_add(behind.max(0), SeqCst);
    }
}

impl SystemClock for IndexClock {
    fn now(&self) -> DateTime<Utc> {
        self.0.now()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'_, ()> {
        Box::pin(sleep(duration))
    }

    fn ticker(&self, interval: Duration) -> SystemClockTicker<'_> {
        if interval == BUSY_POLL {
            self.0.ticker(interval)
        } else {
            SystemClockTicker::new(self, interval)
        }
    }
}

impl SystemClock for Polls {
    fn now(&self) -> DateTime<Utc> {
        let (date, instant) = self.start;
        date + instant.elapsed() + TimeDelta::milliseconds(self.lead_millis.load(SeqCst))
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            sleep(duration).await;
            let _ = timeout(IDLE_POLL, self.is_busy.subscribe().wait_for(|&is_busy| is_busy)).await;
        })
    }

    fn ticker(&self, interval: Duration) -> SystemClockTicker<'_> {
        SystemClockTicker::new(self, interval)
    }
}
