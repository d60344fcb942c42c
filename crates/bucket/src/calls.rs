//! Remembers which calls have been carried out, in the batches that carry them out.
//!
//! Records are kept by period, and a period is a stretch of one writer's monotonic time. So neither
//! a wrong date nor the time without a writer makes one expire.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pacenfs_store::{CallId, Caller, FileId, Recalled, Result};

use super::change::Change;
use super::layout::{Key, KeyRange};
use super::volume::Volume;
use super::write::MAX_BATCH;

/// As long as a client may resend. A record lasts for the rest of its period and all of the next.
const PERIOD: Duration = Duration::from_secs(360);

fn periods(first: u64, last: u64) -> KeyRange {
    Key::Call(first, CallId([0; 16])).through(Key::Call(last, CallId([u8::MAX; 16])))
}

impl Change {
    pub fn record(&mut self, caller: &Caller, made: Option<FileId>) {
        if let Some(call) = caller.call() {
            self.put(Key::Call(self.volume.period.load(SeqCst), call), &Recalled::new(made));
        }
    }
}

impl Volume {
    pub(super) async fn recall(&self, call: CallId) -> Result<Option<Recalled>> {
        let period = self.period.load(SeqCst);
        match self.index.get(Key::Call(period, call)).await? {
            None if period > 0 => self.index.get(Key::Call(period - 1, call)).await,
            found => Ok(found),
        }
    }

    /// What fails has been logged, and is tried again after the next period.
    pub(super) async fn forget_calls_for_ever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(PERIOD).await;
            let _ = self.end_period().await;
        }
    }

    async fn end_period(self: &Arc<Self>) -> Result<()> {
        let period = self.period.load(SeqCst);
        if self.index.rows(periods(period.saturating_sub(1), period), 1).await?.is_empty() {
            return Ok(());
        }
        let mut change = self.begin().await?;
        change.put(Key::Period, &(period + 1));
        change.apply().await?;
        self.period.store(period + 1, SeqCst);

        let Some(expired) = period.checked_sub(1) else { return Ok(()) };
        let mut keys = periods(0, expired);
        loop {
            let rows = self.index.next_rows(&mut keys, MAX_BATCH).await?;
            if rows.is_empty() {
                return Ok(());
            }
            let mut change = self.begin().await?;
            rows.iter().for_each(|row| change.delete_row(row));
            change.apply().await?;
        }
    }
}
