//! Tells a store when its files have gone idle: a debounce for each file.
//!
//! Each file in use has one task that sleeps until the file is due, so nothing wakes on an idle
//! server. Invariants: no notice begins while a call on its file runs; every use is followed by a
//! notice, which comes early if the table is full or the server stops.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::FutureExt;
use pacenfs_store::{
    Attributes, Bytes, Caller, FileId, Name, NewFile, Result, SetAttributes, Stability, Store,
    Wrapper, Written, async_trait,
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

/// The notices that one server owes.
#[derive(Clone, Default)]
pub(super) struct Notices {
    tasks: TaskTracker,
    closing: CancellationToken,
    stores: Arc<Mutex<Vec<Weak<Watched>>>>,
}

impl Notices {
    /// The store to call in place of `store`. Exports of one store get the same.
    pub fn watch(&self, store: &Arc<dyn Store>, idle_after: Duration) -> Arc<dyn Store> {
        let mut stores = self.stores.lock();
        stores.retain(|watched| watched.strong_count() > 0);
        let mut known = stores.iter().filter_map(Weak::upgrade);
        known.find(|watched| Arc::ptr_eq(&watched.0.store, store)).unwrap_or_else(|| {
            let watched = Arc::new(Watched::new(Arc::clone(store), idle_after, self.clone()));
            stores.push(Arc::downgrade(&watched));
            watched
        }) as Arc<Watched>
    }

    /// From now on, each is given as soon as no call uses its file.
    pub fn hurry(&self) {
        self.closing.cancel();
    }

    /// Gives them all now.
    pub async fn finish(&self) {
        self.hurry();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// A store whose use is watched.
struct Watched(Arc<Files>);

struct Files {
    store: Arc<dyn Store>,
    idle_after: Duration,
    notices: Notices,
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
}

/// A call that is using a file.
struct Use<'a>(&'a Files, FileId);

impl Drop for Use<'_> {
    fn drop(&mut self) {
        if let Some(usage) = self.0.in_use.lock().get_mut(&self.1) {
            *usage = Usage { running: usage.running - 1, ended: Some(Instant::now()) };
        }
    }
}

impl Watched {
    fn new(store: Arc<dyn Store>, idle_after: Duration, notices: Notices) -> Self {
        let (places, crowding) = (Arc::new(Semaphore::new(MAX_FILES)), Semaphore::new(0));
        let in_use = Mutex::default();
        Self(Arc::new(Files { store, idle_after, notices, in_use, places, crowding }))
    }

    async fn begin(&self, id: FileId) -> Use<'_> {
        let mut place = None;
        while !self.try_begin(id, place) {
            self.0.crowding.add_permits(1);
            place = Arc::clone(&self.0.places).acquire_owned().await.ok();
        }
        Use(&self.0, id)
    }

    fn try_begin(&self, id: FileId, place: Option<OwnedSemaphorePermit>) -> bool {
        let mut in_use = self.0.in_use.lock();
        if let Some(usage) = in_use.get_mut(&id) {
            usage.running += 1;
            return true;
        }
        let place = place.or_else(|| Arc::clone(&self.0.places).try_acquire_owned().ok());
        let Some(place) = place else { return false };
        in_use.insert(id, Usage { running: 1, ended: None });
        drop(in_use);
        self.0.notices.tasks.spawn(Arc::clone(&self.0).watch(id, place));
        true
    }
}

enum Step {
    Busy,
    Sleep(Duration),
    Tell,
    Done,
}

impl Files {
    async fn watch(self: Arc<Self>, id: FileId, _place: OwnedSemaphorePermit) {
        let mut is_crowded = false;
        loop {
            match self.next_step(id, is_crowded || self.notices.closing.is_cancelled()) {
                Step::Busy => {
                    // Another file must make the room.
                    self.crowding.add_permits(std::mem::take(&mut is_crowded).into());
                    sleep(BUSY_PERIOD.min(self.idle_after)).await;
                }
                Step::Sleep(left) => tokio::select! {
                    () = sleep(left) => {}
                    () = self.notices.closing.cancelled() => {}
                    Ok(request) = self.crowding.acquire() => {
                        request.forget();
                        is_crowded = true;
                    }
                },
                Step::Tell => {
                    let notice = AssertUnwindSafe(async { self.store.idle(id).await });
                    if notice.catch_unwind().await.is_err() {
                        tracing::error!(inode = id.inode, "an idle notice panicked");
                    }
                }
                Step::Done => return,
            }
        }
    }

    fn next_step(&self, id: FileId, is_hurried: bool) -> Step {
        let mut in_use = self.in_use.lock();
        let Some(usage) = in_use.get_mut(&id) else { return Step::Done };
        match usage.ended.map(|ended| self.idle_after.saturating_sub(ended.elapsed())) {
            _ if usage.running > 0 => Step::Busy,
            Some(left) if !left.is_zero() && !is_hurried => Step::Sleep(left),
            Some(_) => {
                usage.ended = None;
                Step::Tell
            }
            None => {
                in_use.remove(&id);
                Step::Done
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
        let _use = self.begin(id).await;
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
        let _use = self.begin(id).await;
        self.inner().write(caller, id, offset, data, stability).await
    }

    async fn set_attributes(&self, caller: &Caller, id: FileId, to: &SetAttributes) -> Result<()> {
        let _use = if to.size.is_some() { Some(self.begin(id).await) } else { None };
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
            drop(self.begin(made.id).await);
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
    }

    fn watched() -> (Watched, Arc<Listener>) {
        let (files, start) = (MemoryStore::new(0), Instant::now());
        let listener = Arc::new(Listener { files, start, told: Mutex::default() });
        (Watched::new(listener.clone(), IDLE_AFTER, Notices::default()), listener)
    }

    async fn touch(store: &Watched, inode: u64) {
        drop(store.begin(FileId::new(inode)).await);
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
        assert!(store.0.notices.tasks.is_empty() && store.0.in_use.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_is_not_idle_while_a_call_runs() {
        let (store, listener) = watched();
        let slow_call = store.begin(FileId::new(1)).await;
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
        let _busy = store.begin(FileId::new(0)).await;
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
        store.0.notices.finish().await;
        listener.told.lock().sort_unstable();
        assert_eq!(*listener.told.lock(), [(2, 1), (PANICKING, 1)]);
        assert_eq!(listener.start.elapsed().as_secs(), 2);
        assert!(store.0.in_use.lock().is_empty());
    }
}
