//! Runs the disk model in real time.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, Thread};
use std::time::Instant;

use pacenfs::store::{ByteRange, FileId, async_trait};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::disk::{BYTES_PER_SECOND, Disk, SEEK, SYNC};
use super::timing::{Access, Timing};
use crate::units::format_size;

type SharedDisk = Mutex<Disk<oneshot::Sender<()>>>;

pub(crate) struct SlowDisk {
    /// Taken when this is dropped, which ends the spindle.
    disk: Option<Arc<SharedDisk>>,
    /// A thread of its own, since the runtime's timers are too coarse for steps of a millisecond.
    spindle: Thread,
    dirty_limit: u64,
    written: AtomicU64,
}

impl SlowDisk {
    pub(crate) fn new(dirty_limit: u64) -> io::Result<Self> {
        let disk = Arc::new(Mutex::new(Disk::new(dirty_limit)));
        let weak = Arc::downgrade(&disk);
        let spindle = thread::Builder::new().name("disk-model".into()).spawn(move || {
            while weak.upgrade().inspect(|disk| work_until_idle(disk)).is_some() {
                thread::park();
            }
        })?;
        Ok(Self {
            disk: Some(disk),
            spindle: spindle.thread().clone(),
            dirty_limit,
            written: AtomicU64::new(0),
        })
    }

    /// The bytes of all writes that the cache has taken.
    pub(crate) fn bytes_written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    fn tell(&self, news: impl FnOnce(&mut Disk<oneshot::Sender<()>>)) {
        self.disk.as_ref().inspect(|disk| change(disk, news));
        self.spindle.unpark();
    }
}

impl Drop for SlowDisk {
    fn drop(&mut self) {
        self.disk = None;
        self.spindle.unpark();
    }
}

/// Changes the model, and wakes the callers that this finishes.
fn change(disk: &SharedDisk, change: impl FnOnce(&mut Disk<oneshot::Sender<()>>)) {
    let mut disk = disk.lock();
    change(&mut disk);
    disk.take_done().for_each(|caller| _ = caller.send(()));
}

/// Each step starts when the last was due to end, so that oversleeping costs no bandwidth.
fn work_until_idle(disk: &SharedDisk) {
    let mut free_at = Instant::now();
    let begin_step = || disk.lock().begin_step();
    while let Some(time) = begin_step() {
        free_at += time;
        thread::sleep(free_at.saturating_duration_since(Instant::now()));
        change(disk, Disk::finish_step);
    }
}

#[async_trait]
impl Timing for SlowDisk {
    fn describe(&self) -> String {
        let (rate, cache) = (format_size(BYTES_PER_SECOND), format_size(self.dirty_limit));
        format!("a slow disk ({rate}/s, {SEEK:?} a seek, {SYNC:?} a sync, {cache} of write cache)")
    }

    async fn wait(&self, access: Access, file: FileId, range: ByteRange) {
        let (ticket, done) = oneshot::channel();
        self.tell(|disk| disk.submit(ticket, access, file, range));
        if done.await.is_ok() && access == Access::Write {
            self.written.fetch_add(range.len(), Ordering::Relaxed);
        }
    }

    fn start(&self, access: Access, file: FileId, range: ByteRange) {
        self.tell(|disk| disk.start(access, file, range));
    }
}
