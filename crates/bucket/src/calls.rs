//! Remembers which calls have been carried out, in the batches that carry them out.
//!
//! Records are kept by period, and a period is a stretch of one writer's monotonic time. So neither
//! a wrong date nor the time without a writer makes one expire.

use std::sync::Arc;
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

/// A Bloom filter of the calls of one period. Nearly every call is new, and to learn that from the
/// index takes a look at each of its tables.
struct Filter(Vec<u8>);

impl Filter {
    /// With two million calls, one new call in 500 goes to the index.
    const BYTES: usize = 4 << 20;

    fn new() -> Self {
        Self(vec![0; Self::BYTES])
    }

    /// An id is a hash already.
    fn bits(call: &CallId) -> impl Iterator<Item = (usize, u8)> {
        let words = call.0.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word) as usize);
        words.map(|word| (word / 8 % Self::BYTES, 1 << (word % 8)))
    }

    fn add(&mut self, call: CallId) {
        Self::bits(&call).for_each(|(at, bit)| self.0[at] |= bit);
    }

    fn may_have(&self, call: CallId) -> bool {
        Self::bits(&call).all(|(at, bit)| self.0[at] & bit != 0)
    }
}

pub(super) struct Calls {
    period: u64,
    /// For this period and the last. `None` for one in which another writer may have recorded calls.
    filters: [Option<Filter>; 2],
}

impl Calls {
    pub fn new(period: u64, is_first_writer: bool) -> Self {
        Self { period, filters: [is_first_writer.then(Filter::new), None] }
    }

    fn begin_period(&mut self) {
        self.period += 1;
        self.filters = [Some(Filter::new()), self.filters[0].take()];
    }

    /// The periods that may have it.
    fn periods_of(&self, call: CallId) -> [Option<u64>; 2] {
        std::array::from_fn(|age| {
            let may_have = self.filters[age].as_ref().is_none_or(|filter| filter.may_have(call));
            self.period.checked_sub(age as u64).filter(|_| may_have)
        })
    }
}

impl Change {
    pub fn record(&mut self, caller: &Caller, made: Option<FileId>) {
        let Some(call) = caller.call() else { return };
        let period = {
            let mut calls = self.volume.calls.lock();
            calls.filters[0].iter_mut().for_each(|filter| filter.add(call));
            calls.period
        };
        self.put(Key::Call(period, call), &Recalled::new(made));
    }
}

impl Volume {
    pub(super) async fn recall(&self, call: CallId) -> Result<Option<Recalled>> {
        let periods = self.calls.lock().periods_of(call);
        for period in periods.into_iter().flatten() {
            if let found @ Some(_) = self.index.get(Key::Call(period, call)).await? {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Gives the record of `from` to the call of `heir`.
    pub(super) async fn move_call(self: &Arc<Self>, from: CallId, heir: &Caller) -> Result<()> {
        let mut change = self.begin().await?;
        if let Some(Recalled { made, .. }) = self.recall(from).await? {
            let periods = self.calls.lock().periods_of(from);
            periods.into_iter().flatten().for_each(|period| change.delete(Key::Call(period, from)));
            change.record(heir, made);
        }
        change.apply().await?;
        self.make_all_durable().await.map(drop)
    }

    /// What fails has been logged, and is tried again after the next period.
    pub(super) async fn forget_calls_for_ever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(PERIOD).await;
            let _ = self.end_period().await;
        }
    }

    async fn end_period(self: &Arc<Self>) -> Result<()> {
        let period = self.calls.lock().period;
        if self.index.rows(periods(period.saturating_sub(1), period), 1).await?.is_empty() {
            return Ok(());
        }
        let mut change = self.begin().await?;
        change.put(Key::Period, &(period + 1));
        change.apply().await?;
        self.calls.lock().begin_period();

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
