//! Descriptors that are open for writing, and the write errors that they carry.
//!
//! The kernel reports a failed writeback once, and only surely to a descriptor that was open at
//! the time. So syncs of a file take turns, and a descriptor is asked for errors before it closes.
//!
//! A descriptor that can write keeps a program from being run. So an idle file with unsynced data
//! is parked: a descriptor that only reads takes over, and the data stays in the kernel's cache.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use dashmap::{DashMap, Entry};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use pacenfs_os::fs::{finish_writeback, reopen_to_read, start_writeback, take_write_error};
use pacenfs_store::{ByteRange, Caller, Error, FileId, Result};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::clock::{Moment, SharedMoment};
use super::closing::CachedFile;
use super::usage::Counted;
use super::volume::Volume;

/// How many descriptors are closed at once to make room.
const EVICTION_BATCH: usize = 32;
const MAX_OPENERS: usize = 8;
const MAX_LOSSES: usize = 1 << 16;

/// The right to sync a file, and so to consume its write errors.
pub(super) type SyncGuard = OwnedMutexGuard<()>;

pub(super) struct Writer {
    pub id: FileId,
    pub file: CachedFile,
    /// Whether `file` can only read.
    pub is_parked: bool,
    pub volume: Volume,
    sync_lock: Arc<tokio::sync::Mutex<()>>,
    /// Held through a long write. The kernel takes a file's writes one at a time too, but spins
    /// while it waits. This lock sleeps, and lets the thread that has it go straight on to the next.
    pub long_write: std::sync::Mutex<()>,
    /// The latest callers who were let in to write. A file system that may decide only when a file
    /// is opened has let each of them open it.
    openers: Mutex<Vec<Caller>>,
    /// Spans the data that it wrote and whose fate is not yet known.
    dirty: Mutex<Option<ByteRange>>,
    unfinished_writes: AtomicUsize,
    used: SharedMoment,
    _counted: Counted,
}

impl Writer {
    pub(super) async fn lock_syncs(&self) -> SyncGuard {
        Arc::clone(&self.sync_lock).lock_owned().await
    }

    pub(super) fn try_lock_syncs(&self) -> Option<SyncGuard> {
        Arc::clone(&self.sync_lock).try_lock_owned().ok()
    }

    pub(super) fn was_opened_by(&self, caller: &Caller) -> bool {
        self.openers.lock().contains(caller)
    }

    pub(super) fn note_opener(&self, caller: Caller) {
        let mut openers = self.openers.lock();
        openers.truncate(MAX_OPENERS - 1);
        openers.insert(0, caller);
    }

    /// Runs `write`, which changes `range` and does not sync.
    pub(super) fn write_unstably<T>(&self, range: ByteRange, write: impl FnOnce(&File) -> T) -> T {
        self.unfinished_writes.fetch_add(1, SeqCst);
        let written = write(&self.file);
        self.note_dirty(range);
        self.unfinished_writes.fetch_sub(1, SeqCst);
        written
    }

    fn note_dirty(&self, range: ByteRange) {
        if !self.volume.is_in_memory() {
            let mut dirty = self.dirty.lock();
            let ByteRange { start, end } = dirty.unwrap_or(range);
            *dirty = Some(ByteRange { start: start.min(range.start), end: end.max(range.end) });
        }
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.unfinished_writes.load(SeqCst) > 0 || self.dirty.lock().is_some()
    }

    /// Syncs the whole file.
    pub(super) fn sync(&self, guard: &SyncGuard) -> io::Result<()> {
        self.sync_by(guard, ByteRange::ALL, File::sync_all)
    }

    /// Runs `sync`, which covers at least `range`.
    pub(super) fn sync_by(
        &self,
        _: &SyncGuard,
        range: ByteRange,
        sync: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut dirty = self.dirty.lock();
        if let Some(span) = dirty.take_if(|span| (range.start..range.end).contains(&span.start)) {
            *dirty = Some(ByteRange { start: range.end, ..span }).filter(|rest| !rest.is_empty());
        }
        drop(dirty);
        sync(&self.file).inspect_err(|_| self.note_dirty(range))
    }

    fn succeeding(self, old: &Self) -> Arc<Self> {
        let dirty = Mutex::new(*old.dirty.lock());
        Arc::new(Self { sync_lock: Arc::clone(&old.sync_lock), dirty, ..self })
    }

    /// Waits for the data to be written out. A later commit still has to sync it.
    fn settle(&self, _: &SyncGuard) -> io::Result<()> {
        let dirty = self.dirty.lock().take();
        match dirty {
            None => Ok(()),
            Some(_) if self.volume.is_native() => finish_writeback(&self.file),
            Some(_) => self.file.sync_data(),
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

    /// Keeps `file`, which can write, unless another thread was quicker. This may block.
    pub(super) fn insert(&self, id: FileId, volume: Volume, file: File) -> Arc<Writer> {
        if self.in_process.load(SeqCst) >= self.capacity {
            self.make_room();
        }
        let new = self.writer(id, volume, file);
        loop {
            let parked = match self.open.entry(id) {
                Entry::Vacant(vacant) => return Arc::clone(&vacant.insert(Arc::new(new))),
                Entry::Occupied(held) if held.get().is_parked => Arc::clone(held.get()),
                Entry::Occupied(held) => return Arc::clone(held.get()),
            };
            let guard = Arc::clone(&parked.sync_lock).blocking_lock_owned();
            self.collect_error(&parked, &guard);
            if let Some(mut held) = self.open.get_mut(&id).filter(|it| Arc::ptr_eq(it, &parked)) {
                *held = new.succeeding(&parked);
                return Arc::clone(&held);
            }
        }
    }

    fn writer(&self, id: FileId, volume: Volume, file: File) -> Writer {
        Writer {
            id,
            file: CachedFile::new(file, volume),
            is_parked: false,
            volume,
            sync_lock: Arc::default(),
            long_write: std::sync::Mutex::default(),
            openers: Mutex::default(),
            dirty: Mutex::new(None),
            unfinished_writes: AtomicUsize::new(0),
            used: SharedMoment::new(Moment::now()),
            _counted: Counted::within(self.in_process),
        }
    }

    /// For a descriptor whose successor is open already, and so learns of every later error.
    fn collect_error(&self, writer: &Writer, _: &SyncGuard) {
        if let Err(error) = take_write_error(&writer.file) {
            self.note_loss(writer.id, error.into());
        }
    }

    /// Parks idle, dirty `writers`. It writes out only those whose last use `is_long_ago`, and
    /// programs that cannot be parked. This may block.
    pub(super) fn rest(&self, mut writers: Vec<Arc<Writer>>, is_long_ago: impl Fn(Moment) -> bool) {
        writers.retain(|writer| {
            let Ok(file) = writer.file.metadata() else { return true };
            if file.nlink() == 0 && writer.volume.is_local() {
                self.discard(writer.id);
                return false;
            }
            is_long_ago(writer.used.get())
                || !writer.is_parked && self.park(writer).is_err() && file.mode() & 0o111 != 0
        });
        self.settle_and_close(writers);
    }

    /// Does nothing if `writer` has come into use again.
    fn park(&self, writer: &Arc<Writer>) -> io::Result<()> {
        // Elsewhere only a sync reports errors, and closing may write the file out.
        if !writer.volume.is_native() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let Ok(guard) = Arc::clone(&writer.sync_lock).try_lock_owned() else { return Ok(()) };
        let parked = Writer {
            is_parked: true,
            used: SharedMoment::new(writer.used.get()),
            ..self.writer(writer.id, writer.volume, reopen_to_read(&writer.file)?)
        };
        self.collect_error(writer, &guard);
        if let Some(mut held) = self.open.get_mut(&writer.id).filter(|it| is_alone(it, writer)) {
            *held = parked.succeeding(writer);
        }
        Ok(())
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
            let Ok(guard) = Arc::clone(&writer.sync_lock).try_lock_owned() else { continue };
            if let Err(error) = writer.settle(&guard) {
                self.note_loss(writer.id, error.into());
            }
            self.close_if_clean(writer);
        }
    }

    /// Closes `writer` if it has nothing to report and nobody else holds it.
    pub(super) fn close_if_clean(&self, writer: Arc<Writer>) {
        self.open.remove_if(&writer.id, |_, held| is_alone(held, &writer) && !held.is_dirty());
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

/// Whether the table's entry is `writer`, and nobody else holds it.
fn is_alone(held: &Arc<Writer>, writer: &Arc<Writer>) -> bool {
    Arc::ptr_eq(held, writer) && Arc::strong_count(held) == 2
}
