//! Takes a write to the store, alone or in a run, and on to the stability that it asks for.

use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::bounds::Account;
use super::checkpoint::Pacing;
use super::core::gather::{Run, share_out};
use super::core::throttle::CLEAN_FROM;
use super::file::{Failure, State};
use super::guard::unpanicking;
use super::handoff::{Batch, Handoff, WaitingWrite, WriteHandoff};
use super::operation::Operation;
use super::sync::Reason;
use crate::store::{ByteRange, Bytes, Error, Result, Stability, Written};

pub(super) struct Write {
    pub(super) account: Account,
    pub(super) range: ByteRange,
    pub(super) data: Bytes,
    pub(super) stability: Stability,
    /// Whether it may start a checkpoint. One that is running paces it in any case.
    pub(super) wants_checkpoints: bool,
}

/// How a write gets to the store.
enum Route {
    /// At once, and stable: with no one to share a sync, the store does both in one call.
    Stable,
    /// At once, and unstable.
    Unstable,
    /// When a write that is there has finished.
    Later(oneshot::Receiver<WriteHandoff>),
}

impl Operation {
    /// Returns the verifier from before the data was written, so that any loss of it shows.
    pub(super) async fn write(self, write: Write) -> Result<(Written, u64, Pacing)> {
        let (bounds, is_stable) = (&self.write_back.bounds, write.stability > Stability::Unstable);
        // A stable write waits for the disk anyway.
        if !is_stable && bounds.admit(write.account, write.range.len()).await {
            self.write_back.counters.writes_slowed.fetch_add(1, Relaxed);
        }
        bounds.charge(write.account, write.range.len());
        let verifier = self.write_back.verifier();
        let (route, earlier_failure) = self.begin(&write);
        let outcome = match route {
            Route::Stable => self.write_stable(&write).await,
            Route::Unstable => self.write_unstable(&write).await,
            Route::Later(receiver) => match Handoff::wait(receiver).await {
                Handoff::Lead(batch) => self.write_batch(batch).await,
                Handoff::Done(outcome) => outcome,
            },
        };
        let pacing = self.record(&write, outcome);
        if !is_stable {
            return Ok((outcome?, verifier, pacing));
        }
        Ok((self.make_stable(&write, outcome, earlier_failure).await?, verifier, pacing))
    }

    fn begin(&self, write: &Write) -> (Route, Option<Failure>) {
        let mut state = self.file.state.lock();
        let is_stable = write.stability > Stability::Unstable;
        let is_alone = is_stable
            && state.stable_calls == 0
            && state.syncs.is_idle()
            && state.expected_group().is_none();
        *(if is_stable { &mut state.stable_calls } else { &mut state.unstable_calls }) += 1;
        let route =
            if !state.writes.try_start(write.range, self.write_back.config.gather && !is_alone) {
                let (waiter, receiver) = oneshot::channel();
                let (caller, data) = (self.caller.clone(), write.data.clone());
                state.writes.wait(write.range, WaitingWrite { caller, data, waiter });
                Route::Later(receiver)
            } else if is_alone {
                state.syncs.start_own();
                Route::Stable
            } else {
                Route::Unstable
            };
        (route, state.last_failure)
    }

    async fn write_stable(&self, write: &Write) -> Result<Written> {
        let started = Instant::now();
        let outcome = self.write_one(write, write.stability).await;
        let mut state = self.file.state.lock();
        // Its sync may have met the error of earlier data. If there is none, a user who is over
        // quota need not make every client resend.
        let others_at_risk =
            !state.syncs.is_known_clean() || state.stable_calls + state.unstable_calls > 1;
        let loss = match outcome {
            Err(Error::Io) => Err(Error::Io),
            Err(error @ (Error::NoSpace | Error::QuotaExceeded)) if others_at_risk => {
                self.record_loss(&mut state, error);
                Err(error)
            }
            _ => Ok(()),
        };
        self.end_sync(&mut state, loss, started);
        self.start_waiting(&mut state, write.range);
        outcome
    }

    async fn write_unstable(&self, write: &Write) -> Result<Written> {
        let outcome = self.write_one(write, Stability::Unstable).await;
        self.start_waiting(&mut self.file.state.lock(), write.range);
        outcome
    }

    async fn write_one(&self, write: &Write, stability: Stability) -> Result<Written> {
        let outcome = self.store(write.range.start, slice::from_ref(&write.data), stability).await;
        share_out(outcome, [write.data.len()].into_iter()).next().unwrap_or(outcome)
    }

    async fn write_batch(&self, Batch { range, data, followers }: Batch) -> Result<Written> {
        self.write_back.counters.writes_gathered.fetch_add(followers.len() as u64, Relaxed);
        let mut outcomes = Vec::with_capacity(data.len());
        while outcomes.len() < data.len() {
            let (done, rest) = data.split_at(outcomes.len());
            let offset = range.start + done.iter().map(|data| data.len() as u64).sum::<u64>();
            let outcome = self.store(offset, rest, Stability::Unstable).await;
            outcomes.extend(share_out(outcome, rest.iter().map(Bytes::len)));
        }
        self.start_waiting(&mut self.file.state.lock(), range);
        for (follower, &outcome) in followers.into_iter().zip(&outcomes[1..]) {
            Handoff::Done(outcome).give(follower);
        }
        outcomes[0]
    }

    async fn store(&self, offset: u64, data: &[Bytes], stability: Stability) -> Result<Written> {
        let file = &self.file;
        let write = || file.store.write(&self.caller, file.id, offset, data, stability);
        let outcome = unpanicking(write).await;
        if outcome == Err(Error::Io) {
            self.record_loss(&mut file.state.lock(), Error::Io);
        }
        outcome
    }

    /// Hands each run that waited for the write of `finished` to its first member.
    fn start_waiting(&self, state: &mut State, finished: ByteRange) {
        let gathers = self.write_back.config.gather;
        for Run { range, writes } in
            state.writes.finish(finished, |a, b| gathers && a.caller == b.caller)
        {
            let (data, mut followers): (_, Vec<_>) =
                writes.into_iter().map(|write| (write.data, write.waiter)).unzip();
            let leader = followers.remove(0);
            Handoff::Lead(Batch { range, data, followers }).give(leader);
        }
    }

    /// Marks what was written as dirty, and gives back the rest of what the write was charged.
    fn record(&self, write: &Write, outcome: Result<Written>) -> Pacing {
        let (mut state, bounds) = (self.file.state.lock(), &self.write_back.bounds);
        let mut newly_dirty = 0;
        state.needs_commit |=
            outcome.is_ok_and(|written| written.stability < write.stability.max(Stability::Data));
        match outcome {
            Ok(Written { count, stability: Stability::Unstable, .. }) => {
                newly_dirty = state.syncs.wrote(ByteRange::at(write.range.start, count as u64));
                state.charges.add(write.account, newly_dirty, bounds);
                state.fresh.add(newly_dirty);
                self.update_place(&mut state, None);
            }
            Ok(Written { stability: Stability::File, .. }) => {}
            Ok(Written { stability: Stability::Data, .. }) | Err(_) => {
                state.syncs.changed_attributes();
            }
        }
        state.unstable_calls -= usize::from(write.stability == Stability::Unstable);
        bounds.release(write.account, write.range.len() - newly_dirty);
        if !state.is_being_cleaned && bounds.level(write.account) >= CLEAN_FROM {
            self.write_back.flusher.press();
        }
        let is_unstable = write.stability == Stability::Unstable;
        let is_paced = write.wants_checkpoints || is_unstable && state.is_in_checkpoint();
        if is_paced { self.pace(&mut state, write.account, newly_dirty) } else { Pacing::default() }
    }

    async fn make_stable(
        &self,
        write: &Write,
        mut outcome: Result<Written>,
        earlier_failure: Option<Failure>,
    ) -> Result<Written> {
        if let Ok(Written { count, stability, .. }) = outcome
            && stability < write.stability
        {
            let range = match write.stability {
                Stability::File => ByteRange::ALL,
                _ => ByteRange::at(write.range.start, count as u64),
            };
            let synced = self.sync(range, Reason::Write).await.map_err(after_writing);
            outcome = synced.map(|()| Written::new(count, write.stability));
        }
        let mut state = self.file.state.lock();
        state.stable_calls -= 1;
        // Another sync may have met this data's error, and no client checks a stable write's verifier.
        match state.last_failure {
            Some(failure) if Some(failure) != earlier_failure => {
                outcome.and(Err(after_writing(failure.error)))
            }
            _ => outcome,
        }
    }
}

/// A client that was told to try later would write the data twice.
fn after_writing(error: Error) -> Error {
    if error == Error::TryLater { Error::Io } else { error }
}
