//! Tells a store when its files have gone idle: a debounce for each file.
//!
//! Each file in use has one task that sleeps until the file is due, so nothing wakes on an idle
//! server. Invariants: no notice begins while a call on its file runs; every use is followed by a
//! notice, which comes early if the table is full or the server stops.

use std::ops::RangeInclusive;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::join_all;
use pacenfs_store::{
    Attributes, Bytes, Caller, Error, FileId, Idle, Name, NewFile, Result, SetAttributes,
    Stability, Store, Wrapper, Written, async_trait,
};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// How many files of a store can await or be in their notice. A call on one more waits for a place.
const MAX_FILES: usize = 4096;
/// How often a file is looked at while calls on it run.
const BUSY_PERIOD: Duration = Duration::from_millis(50);
/// The waits before a notice that failed is given again.
const RETRY_PAUSES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(60);

/// The notices that one server owes.
#[derive(Default)]
pub(super) struct Notices {
    closing: CancellationToken,
    stores: Mutex<Vec<(Weak<Watched>, Weak<Files>)>>,
}

impl Notices {
    /// The store to call in place of `store`. Exports of one store get the same.
    pub fn watch(&self, store: &Arc<dyn Store>, idle_after: Duration) -> Arc<dyn Store> {
        let mut stores = self.stores.lock();
        stores.retain(|(_, files)| files.strong_count() > 0);
        let mut known = stores.iter().filter_map(|(watched, _)| watched.upgrade());
        let is_it =
            |files: &Files| Arc::ptr_eq(&files.store, store) && !files.closing.is_cancelled();
        known.find(|watched| is_it(&watched.0)).unwrap_or_else(|| {
            let closing = self.closing.child_token();
            let watched = Arc::new(Watched::new(Arc::clone(store), idle_after, closing));
            stores.push((Arc::downgrade(&watched), Arc::downgrade(&watched.0)));
            watched
        }) as Arc<Watched>
    }

    /// From now on, each is given as soon as no call uses its file.
    pub fn hurry(&self) {
        self.closing.cancel();
    }

    /// Gives them all now, and returns the first failure.
    pub async fn finish(&self) -> Result<()> {
        self.finish_where(|_| true).await
    }

    /// The same for a store that is no longer served.
    pub async fn finish_store(&self, store: &Arc<dyn Store>) -> Result<()> {
        self.finish_where(|files| Arc::ptr_eq(&files.store, store)).await
    }

    async fn finish_where(&self, is_meant: impl Fn(&Files) -> bool) -> Result<()> {
        let mut all = Vec::from_iter(self.stores.lock().iter().filter_map(|it| it.1.upgrade()));
        all.retain(|files| is_meant(files));
        join_all(all.into_iter().map(Files::finish)).await.into_iter().collect()
    }
}

/// A store whose use is watched.
struct Watched(Arc<Files>);

impl Drop for Watched {
    fn drop(&mut self) {
        // Or a notice that always fails would keep the store for ever.
        self.0.closing.cancel();
    }
}

struct Files {
    store: Arc<dyn Store>,
    idle_after: Duration,
    tasks: TaskTracker,
    closing: CancellationToken,
    /// The error of a notice that was given up.
    failure: OnceLock<Error>,
    in_use: Mutex<HashMap<FileId, Usage>>,
    places: Arc<Semaphore>,
    /// Each permit asks the file that has slept longest to give up its place.
    crowding: Semaphore,
}

#[derive(Clone, Copy)]
struct Usage {
    running: usize,
    /// When a call last ended, if one has since the last notice began.
    ended: Option<Instant>,
    /// Since the last notice began that has not failed.
    was_written: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Write,
}

/// A call that is using a file.
struct Use<'a>(&'a Files, FileId, Access);

impl Drop for Use<'_> {
    fn drop(&mut self) {
        if let Some(usage) = self.0.in_use.lock().get_mut(&self.1) {
            let was_written = usage.was_written || self.2 == Access::Write;
            *usage = Usage { running: usage.running - 1, ended: Some(Instant::now()), was_written };
        }
    }
}

impl Watched {
    fn new(store: Arc<dyn Store>, idle_after: Duration, closing: CancellationToken) -> Self {
        let (places, crowding) = (Arc::new(Semaphore::new(MAX_FILES)), Semaphore::new(0));
        let (tasks, failure, in_use) = Default::default();
        Self(Arc::new(Files {
            store,
            idle_after,
            tasks,
            closing,
            failure,
            in_use,
            places,
            crowding,
        }))
    }

    async fn begin(&self, id: FileId, access: Access) -> Use<'_> {
        let mut place = None;
        while !self.try_begin(id, place) {
            self.0.crowding.add_permits(1);
            place = Arc::clone(&self.0.places).acquire_owned().await.ok();
        }
        Use(&self.0, id, access)
    }

    fn try_begin(&self, id: FileId, place: Option<OwnedSemaphorePermit>) -> bool {
        let mut in_use = self.0.in_use.lock();
        if let Some(usage) = in_use.get_mut(&id) {
            usage.running += 1;
            return true;
        }
        let place = place.or_else(|| Arc::clone(&self.0.places).try_acquire_owned().ok());
        let Some(place) = place else { return false };
        in_use.insert(id, Usage { running: 1, ended: None, was_written: false });
        drop(in_use);
        self.0.tasks.spawn(Arc::clone(&self.0).watch(id, place));
        true
    }
}

enum Step {
    Busy,
    Sleep(Duration),
    /// With whether the file was used since the last notice.
    Tell(Idle, bool),
    Done,
}

impl Files {
    async fn finish(self: Arc<Self>) -> Result<()> {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.failure.get().map_or(Ok(()), |error| Err(*error))
    }

    async fn watch(self: Arc<Self>, id: FileId, _place: OwnedSemaphorePermit) {
        let (mut is_crowded, mut is_owed, mut pause) = (false, false, *RETRY_PAUSES.start());
        loop {
            let is_closing = self.closing.is_cancelled();
            match self.next_step(id, is_crowded || is_closing, is_owed) {
                Step::Busy => {
                    // Another file must make the room.
                    self.crowding.add_permits(std::mem::take(&mut is_crowded).into());
                    sleep(BUSY_PERIOD.min(self.idle_after)).await;
                }
                Step::Sleep(left) => tokio::select! {
                    () = sleep(left) => {}
                    () = self.closing.cancelled() => {}
                    Ok(request) = self.crowding.acquire() => {
                        request.forget();
                        is_crowded = true;
                    }
                },
                Step::Tell(notice, was_used) => {
                    let failure = self.tell(id, notice, was_used).await;
                    is_owed = failure.is_some() && !is_closing;
                    if is_owed {
                        self.crowding.add_permits(std::mem::take(&mut is_crowded).into());
                        self.closing.run_until_cancelled(sleep(pause)).await;
                        pause = (2 * pause).min(*RETRY_PAUSES.end());
                    } else if let Some(error) = failure {
                        self.failure.get_or_init(|| error);
                    }
                }
                Step::Done => return,
            }
        }
    }

    /// Returns the error if it is worth another try. `idle`, which cannot fail, is not repeated.
    async fn tell(&self, id: FileId, notice: Idle, was_used: bool) -> Option<Error> {
        let told = AssertUnwindSafe(async {
            if was_used {
                self.store.idle(id).await;
            }
            self.store.try_idle(id, notice).await
        });
        let Ok(told) = told.catch_unwind().await else {
            tracing::error!(inode = id.inode, "an idle notice panicked");
            return None;
        };
        let error = told.err().filter(|error| *error != Error::Stale)?;
        tracing::warn!(inode = id.inode, %error, "a store could not finish with an idle file");
        self.in_use.lock().get_mut(&id)?.was_written |= notice.was_written;
        Some(error)
    }

    fn next_step(&self, id: FileId, is_hurried: bool, is_owed: bool) -> Step {
        let mut in_use = self.in_use.lock();
        let Some(usage) = in_use.get_mut(&id) else { return Step::Done };
        match usage.ended.map(|ended| self.idle_after.saturating_sub(ended.elapsed())) {
            _ if usage.running > 0 => Step::Busy,
            Some(left) if !left.is_zero() && !is_hurried => Step::Sleep(left),
            None if !is_owed => {
                in_use.remove(&id);
                Step::Done
            }
            _ => {
                let was_used = usage.ended.take().is_some();
                Step::Tell(Idle::new(std::mem::take(&mut usage.was_written)), was_used)
            }
        }
    }
}

#[async_trait]
impl Wrapper for Watched {
    fn inner(&self) -> &dyn Store {
        &*self.0.store
    }

    async fn read(&self, caller: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        let _use = self.begin(id, Access::Read).await;
        self.inner().read(caller, id, offset, count).await
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        let _use = self.begin(id, Access::Write).await;
        self.inner().write(caller, id, offset, data, stability).await
    }

    async fn set_attributes(&self, caller: &Caller, id: FileId, to: &SetAttributes) -> Result<()> {
        let _use = if to.size.is_some() { Some(self.begin(id, Access::Write).await) } else { None };
        self.inner().set_attributes(caller, id, to).await
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let made = self.inner().create(caller, dir, name, file, initial).await?;
        if file == NewFile::Regular {
            drop(self.begin(made.id, Access::Write).await);
        }
        Ok(made)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::MemoryStore;

    const SECOND: Duration = Duration::from_secs(1);
    const IDLE_AFTER: Duration = Duration::from_secs(10);
    const PANICKING: u64 = 99_999;

    /// Notes each notice's file, and the second in which it began. A notice takes a second.
    struct Listener {
        files: MemoryStore,
        start: Instant,
        told: Mutex<Vec<(u64, u64)>>,
        /// The second of each `try_idle`, and whether the file was written.
        tried: Mutex<Vec<(u64, bool)>>,
        failures_left: Mutex<u32>,
    }

    #[async_trait]
    impl Wrapper for Listener {
        fn inner(&self) -> &dyn Store {
            &self.files
        }

        async fn idle(&self, id: FileId) {
            self.told.lock().push((id.inode, self.start.elapsed().as_secs()));
            assert_ne!(id.inode, PANICKING);
            sleep(SECOND).await;
        }

        async fn try_idle(&self, _: FileId, notice: Idle) -> Result<()> {
            self.tried.lock().push((self.start.elapsed().as_secs(), notice.was_written));
            let mut left = self.failures_left.lock();
            let Some(fewer) = left.checked_sub(1) else { return Ok(()) };
            *left = fewer;
            Err(Error::NoSpace)
        }
    }

    fn watched() -> (Watched, Arc<Listener>) {
        let (files, start) = (MemoryStore::new(0), Instant::now());
        let (told, tried, failures_left) = Default::default();
        let listener = Arc::new(Listener { files, start, told, tried, failures_left });
        (Watched::new(listener.clone(), IDLE_AFTER, CancellationToken::new()), listener)
    }

    async fn touch(store: &Watched, inode: u64) {
        drop(store.begin(FileId::new(inode), Access::Read).await);
    }

    #[tokio::test(start_paused = true)]
    async fn one_notice_follows_the_last_use_and_then_nothing_runs() {
        let (store, listener) = watched();
        for _ in 0..3 {
            touch(&store, 1).await;
            sleep(6 * SECOND).await;
        }
        sleep(100 * SECOND).await;
        assert_eq!(*listener.told.lock(), [(1, 22)]);
        assert!(store.0.tasks.is_empty() && store.0.in_use.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_notice_says_written_until_one_succeeds_and_the_last_failure_is_reported() {
        let (store, listener) = watched();
        *listener.failures_left.lock() = 3;
        drop(store.begin(FileId::new(1), Access::Write).await);
        sleep(30 * SECOND).await;
        touch(&store, 1).await;
        sleep(30 * SECOND).await;
        let tried = std::mem::take(&mut *listener.tried.lock());
        assert_eq!(tried, [(11, true), (12, true), (14, true), (18, true), (41, false)]);
        assert_eq!(listener.told.lock().len(), 2);

        *listener.failures_left.lock() = u32::MAX;
        touch(&store, 1).await;
        assert_eq!(store.0.clone().finish().await, Err(Error::NoSpace));
        assert_eq!(*listener.tried.lock(), [(61, false)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_is_not_idle_while_a_call_runs() {
        let (store, listener) = watched();
        let slow_call = store.begin(FileId::new(1), Access::Read).await;
        touch(&store, 1).await;
        sleep(30 * SECOND).await;
        drop(slow_call);
        sleep(30 * SECOND).await;
        assert_eq!(*listener.told.lock(), [(1, 40)]);
    }

    #[tokio::test(start_paused = true)]
    async fn use_during_a_notice_brings_another() {
        let (store, listener) = watched();
        touch(&store, 1).await;
        sleep(IDLE_AFTER + SECOND / 2).await;
        touch(&store, 1).await;
        sleep(30 * SECOND).await;
        assert_eq!(*listener.told.lock(), [(1, 10), (1, 20)]);
    }

    #[tokio::test(start_paused = true)]
    async fn past_the_bound_the_oldest_file_that_is_not_busy_is_told_early() {
        let (store, listener) = watched();
        for inode in 0..MAX_FILES as u64 {
            touch(&store, inode).await;
            tokio::task::yield_now().await;
        }
        let _busy = store.begin(FileId::new(0), Access::Read).await;
        touch(&store, 5000).await;
        assert_eq!(*listener.told.lock(), [(1, 0)]);
        assert_eq!(store.0.in_use.lock().len(), MAX_FILES);
    }

    #[tokio::test(start_paused = true)]
    async fn finishing_gives_every_notice_and_waits_even_if_one_panics() {
        let (store, listener) = watched();
        touch(&store, PANICKING).await;
        touch(&store, 2).await;
        sleep(SECOND).await;
        store.0.clone().finish().await.unwrap();
        listener.told.lock().sort_unstable();
        assert_eq!(*listener.told.lock(), [(2, 1), (PANICKING, 1)]);
        assert_eq!(listener.start.elapsed().as_secs(), 2);
        assert!(store.0.in_use.lock().is_empty());
    }
}
