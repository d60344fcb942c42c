//! Descriptors that are open for writing, and the write errors that they carry.
//!
//! The kernel reports a failed writeback once, and only surely to a descriptor that was open at
//! the time. So syncs of a file take turns, and a descriptor is asked for errors before it closes.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use dashmap::DashMap;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::clock::{Moment, SharedMoment};
use super::usage::Counted;
use super::volume::Volume;
use crate::os::fs::{finish_writeback, start_writeback};
use crate::store::{Error, FileId, Result};

/// How many descriptors are closed at once to make room.
const EVICTION_BATCH: usize = 32;
const MAX_LOSSES: usize = 1 << 16;

/// The right to sync a file, and so to consume its write errors.
pub(super) type Turn = OwnedMutexGuard<()>;

pub(super) struct Writer {
    pub id: FileId,
    pub file: File,
    volume: Volume,
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Held through a long write. The kernel takes a file's writes one at a time too, but spins
    /// while it waits. This lock sleeps, and lets the thread that has it go straight on to the next.
    pub long_write: std::sync::Mutex<()>,
    /// Whether it wrote data whose fate is not yet known.
    dirty: AtomicBool,
    unfinished_writes: AtomicUsize,
    used: SharedMoment,
    _counted: Counted,
}

impl Writer {
    pub(super) async fn turn(&self) -> Turn {
        Arc::clone(&self.turn).lock_owned().await
    }

    /// Runs `write`, which does not sync.
    pub(super) fn write_unstably<T>(&self, write: impl FnOnce(&File) -> T) -> T {
        self.unfinished_writes.fetch_add(1, SeqCst);
        let written = write(&self.file);
        self.note_dirty();
        self.unfinished_writes.fetch_sub(1, SeqCst);
        written
    }

    fn note_dirty(&self) {
        self.dirty.store(!self.volume.is_in_memory(), SeqCst);
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.unfinished_writes.load(SeqCst) > 0 || self.dirty.load(SeqCst)
    }

    /// Syncs the whole file.
    pub(super) fn sync(&self, _: &Turn) -> io::Result<()> {
        self.dirty.store(false, SeqCst);
        self.file.sync_all().inspect_err(|_| self.note_dirty())
    }

    /// Waits for the data to be written out. A later commit still has to sync it.
    fn settle(&self, _: &Turn) -> io::Result<()> {
        match self.dirty.swap(false, SeqCst) {
            false => Ok(()),
            true if self.volume.is_native() => finish_writeback(&self.file),
            true => self.file.sync_data(),
        }
    }
}

/// Errors that no commit has reported yet.
#[derive(Default)]
struct Losses {
    by_file: HashMap<FileId, Error>,
    /// Stands for those that did not fit. Any failed commit makes clients send all their data again.
    overflow: Option<Error>,
}

pub(super) struct Writers {
    capacity: usize,
    in_process: &'static AtomicUsize,
    open: DashMap<FileId, Arc<Writer>, RandomState>,
    losses: Mutex<Losses>,
}

impl Writers {
    pub(super) fn new(capacity: usize, in_process: &'static AtomicUsize) -> Self {
        Self { capacity, in_process, open: DashMap::default(), losses: Mutex::default() }
    }

    pub(super) fn get(&self, id: FileId) -> Option<Arc<Writer>> {
        self.peek(id).inspect(|writer| writer.used.advance(Moment::now()))
    }

    /// Like [`get`](Self::get), but does not count as a use.
    pub(super) fn peek(&self, id: FileId) -> Option<Arc<Writer>> {
        self.open.get(&id).map(|writer| Arc::clone(&writer))
    }

    /// Keeps `file`, unless another thread was quicker. Making room may block.
    pub(super) fn insert(&self, id: FileId, volume: Volume, file: File) -> Arc<Writer> {
        if self.in_process.load(SeqCst) >= self.capacity {
            self.make_room();
        }
        let entry = self.open.entry(id).or_insert_with(|| {
            Arc::new(Writer {
                id,
                file,
                volume,
                turn: Arc::default(),
                long_write: std::sync::Mutex::default(),
                dirty: AtomicBool::new(false),
                unfinished_writes: AtomicUsize::new(0),
                used: SharedMoment::new(Moment::now()),
                _counted: Counted::within(self.in_process),
            })
        });
        Arc::clone(&entry)
    }

    fn make_room(&self) {
        let mut unused = self.unused(|_| true);
        unused.sort_by_cached_key(|writer| (writer.is_dirty(), writer.used.get()));
        unused.truncate(EVICTION_BATCH.min(self.capacity.div_ceil(4)));
        self.settle_and_close(unused);
    }

    /// The writers that no call holds, and that `is_wanted`.
    pub(super) fn unused(&self, is_wanted: impl Fn(&Writer) -> bool) -> Vec<Arc<Writer>> {
        let unused = self.open.iter().filter(|it| Arc::strong_count(it) == 1 && is_wanted(it));
        unused.map(|writer| Arc::clone(&writer)).collect()
    }

    /// The unused writers whose last use `is_idle`.
    pub(super) fn idle(&self, is_idle: impl Fn(Moment) -> bool) -> Vec<Arc<Writer>> {
        self.unused(|writer| is_idle(writer.used.get()))
    }

    /// Closes `writers`, but for those that come into use again. It blocks on dirty ones.
    pub(super) fn settle_and_close(&self, writers: Vec<Arc<Writer>>) {
        for writer in writers.iter().filter(|writer| writer.is_dirty()) {
            // This only lets the disk work on all of them at once. Errors come out below.
            let _ = start_writeback(&writer.file, 0, u64::MAX);
        }
        for writer in writers {
            let Ok(turn) = Arc::clone(&writer.turn).try_lock_owned() else { continue };
            if let Err(error) = writer.settle(&turn) {
                self.note_loss(writer.id, error.into());
            }
            self.close_if_clean(writer);
        }
    }

    /// Closes `writer` if it has nothing to report and nobody else holds it.
    pub(super) fn close_if_clean(&self, writer: Arc<Writer>) {
        let is_done = |_: &FileId, held: &Arc<Writer>| {
            Arc::ptr_eq(held, &writer) && Arc::strong_count(held) == 2 && !held.is_dirty()
        };
        self.open.remove_if(&writer.id, is_done);
    }

    /// Forgets a file that was removed, whose data no longer matters.
    pub(super) fn discard(&self, id: FileId) {
        self.losses.lock().by_file.remove(&id);
        self.open.remove(&id);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Makes the next commit of `id` fail.
    pub(super) fn note_loss(&self, id: FileId, error: Error) {
        tracing::warn!(inode = id.inode, %error, "written data did not reach the disk");
        let mut losses = self.losses.lock();
        if losses.by_file.len() < MAX_LOSSES {
            losses.by_file.insert(id, error);
        } else {
            losses.overflow = Some(error);
        }
    }

    /// Fails, once, if data written to `id` was lost.
    pub(super) fn report_loss(&self, id: FileId) -> Result<()> {
        let mut losses = self.losses.lock();
        losses.by_file.remove(&id).or_else(|| losses.overflow.take()).map_or(Ok(()), Err)
    }
}
