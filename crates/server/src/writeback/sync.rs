//! Makes ranges of a file durable, one sync at a time, each serving all whom it can.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::core::group_commit::Group;
use super::core::syncs::Request;
use super::file::State;
use super::guard::unpanicking;
use super::handoff::{Handoff, SyncWaiter};
use super::operation::Operation;
use crate::store::{ByteRange, CommitReason, Error, Result, checked_commit};

/// Why a sync is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// A client's COMMIT.
    Commit,
    /// A change of attributes or entries, which the file's record has not seen.
    Change,
    /// A stable write.
    Write,
    /// No call: the data is old, or there is too much of it.
    Background,
}

impl Reason {
    fn to_tell(self, has_dirty_data: bool) -> CommitReason {
        match self {
            Self::Commit => CommitReason::Client,
            Self::Write => CommitReason::StableWrite,
            Self::Change if !has_dirty_data => CommitReason::Change,
            Self::Change | Self::Background => CommitReason::Flush,
        }
    }
}

impl Operation {
    pub(super) async fn sync(&self, range: ByteRange, reason: Reason) -> Result<()> {
        let has_changed = usize::from(matches!(reason, Reason::Change | Reason::Write));
        self.file.changes_waiting.fetch_add(has_changed, SeqCst);
        let synced = self.lead_or_share(range, reason).await;
        self.file.changes_waiting.fetch_sub(has_changed, SeqCst);
        synced
    }

    async fn lead_or_share(&self, range: ByteRange, reason: Reason) -> Result<()> {
        let mut receiver = None;
        let request = self.request(range, reason, || {
            let (sender, new) = oneshot::channel();
            receiver = Some(new);
            sender
        })?;
        let handoff = match (request, receiver) {
            (Request::Lead(range), _) => Handoff::Lead(range),
            (_, Some(receiver)) => {
                self.file.requested.notify_waiters();
                if reason == Reason::Commit {
                    self.write_ahead_of_commit(range);
                }
                Handoff::wait(receiver).await
            }
            (_, None) => Handoff::Done(Ok(())),
        };
        match handoff {
            Handoff::Lead(range) => {
                let widened = self.wait_for_group(reason).await;
                self.lead_sync(widened.unwrap_or(range), reason).await
            }
            Handoff::Done(result) => {
                self.write_back.counters.syncs_saved.fetch_add(1, Relaxed);
                result
            }
        }
    }

    fn request(
        &self,
        range: ByteRange,
        reason: Reason,
        waiter: impl FnOnce() -> SyncWaiter,
    ) -> Result<Request> {
        let mut state = self.file.state.lock();
        if reason == Reason::Commit {
            state.unreported.take().map_or(Ok(()), Err)?;
        }
        let is_ranged = self.write_back.config.ranged_commit;
        if reason == Reason::Change || !is_ranged {
            state.syncs.changed_attributes();
        }
        Ok(state.syncs.request(if is_ranged { range } else { ByteRange::ALL }, waiter))
    }

    /// Returns the range that serves those who came, if any were expected.
    async fn wait_for_group(&self, reason: Reason) -> Option<ByteRange> {
        let comes_in_groups = matches!(reason, Reason::Write | Reason::Change);
        let group = self.file.state.lock().expected_group().filter(|_| comes_in_groups)?;
        let all_have_come = async {
            loop {
                let requested = self.file.requested.notified();
                if self.file.state.lock().syncs.callers() >= group.callers {
                    break;
                }
                requested.await;
            }
        };
        // Whoever is late gets the next sync.
        let _ = tokio::time::timeout(group.delay, all_have_come).await;
        self.file.state.lock().syncs.widen()
    }

    async fn lead_sync(&self, range: ByteRange, reason: Reason) -> Result<()> {
        let (counters, started) = (&self.write_back.counters, Instant::now());
        counters.syncs.fetch_add(1, Relaxed);
        let (is_needed, told) = {
            let state = self.file.state.lock();
            (state.needs_commit, reason.to_tell(state.syncs.has_dirty_data()))
        };
        loop {
            let commit = unpanicking(|| self.file.store.commit(&self.caller, self.file.id, range));
            let result = told.scope(checked_commit(is_needed, commit)).await;
            let pause = {
                // Under this lock, so that no change joins the sync after it has been given up.
                let mut state = self.file.state.lock();
                let is_put_off = result == Err(Error::TryLater);
                let Some(pause) = is_put_off.then(|| self.pause_before_retry(started)).flatten()
                else {
                    self.conclude_sync(&mut state, result, reason, started);
                    return result;
                };
                pause
            };
            Box::pin(tokio::time::sleep(pause)).await;
        }
    }

    /// Records what the store said of the sync that began at `started`, and ends it.
    pub(super) fn conclude_sync(
        &self,
        state: &mut State,
        result: Result<()>,
        reason: Reason,
        started: Instant,
    ) {
        let counters = &self.write_back.counters;
        counters.sync_micros.fetch_add(started.elapsed().as_micros() as u64, Relaxed);
        match result {
            Ok(()) => {}
            Err(Error::Stale) => self.write_back.forget(state),
            Err(error) => {
                counters.failed_syncs.fetch_add(1, Relaxed);
                self.record_loss(state, error);
                state.unreported = (reason == Reason::Background).then_some(error);
            }
        }
        self.end_sync(state, result, started);
    }

    /// Answers those who waited for the sync that began at `started`, and starts the next.
    pub(super) fn end_sync(&self, state: &mut State, result: Result<()>, started: Instant) {
        let callers = state.syncs.callers();
        state.group = Group::of(callers, started.into_std(), Instant::now().into_std());
        let finished = state.syncs.finish(result.is_ok());
        state.charges.release(finished.released, &self.write_back.bounds);
        self.update_place(state, finished.took_all.then_some(started));
        if let Some((leader, range)) = finished.next {
            Handoff::Lead(range).give(leader);
        }
        for waiter in finished.answered {
            state.unreported = state.unreported.filter(|_| result.is_ok());
            Handoff::Done(result).give(waiter);
        }
    }
}
