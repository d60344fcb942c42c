//! Reading and writing regular files.

use std::fs::File;
use std::io::{self, IoSlice};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use pacenfs_os::fs::{self, Access, IoMode, WriteSync};
use pacenfs_store::{ByteRange, Caller, Error, FileId, Result, Stability, Written, spare};
use rustix::fs::FileType;
use smallvec::SmallVec;

use super::abandoned::Topic;
use super::acting;
use super::backend::Backend;
use super::modes::is_denial;
use super::node::Node;
use super::pool::Length;
use super::store::LocalStore;
use super::tree::Tree;
use super::writers::{SyncGuard, Writer};

/// From this size, a write takes longer than waking a thread does.
const LONG_WRITE: usize = 512 << 10;
/// No file reaches past this.
const LAST_OFFSET: u64 = i64::MAX as u64;

impl LocalStore {
    pub(super) async fn read_data(&self, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        let node = self.node(id).await?;
        require_regular(&node)?;
        let count = LAST_OFFSET.saturating_sub(offset).min(count.into()) as usize;
        let mut read = Read { offset, count, data: spare::take(count) };
        if let Some(io_mode) = self.tree().without_blocking(&node.volume)
            && let Ok(file) = reader(&node, || node.fd.open(Access::Read))
            && read.finish(file, io_mode).is_ok()
        {
            return Ok(read.into_bytes());
        }
        // If that was more than a cold cache, the kernel reports the fault again.
        let backend = Arc::clone(&self.backend);
        Box::pin(self.backend.reads.query(Topic::of(id), move || {
            read.finish(backend.tree.reader(&node)?, IoMode::Wait)?;
            Ok(read.into_bytes())
        }))
        .await
    }

    pub(super) async fn write_data(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        let (node, identity) = (self.node(id).await?, self.backend.acting.identity_for(caller)?);
        let in_memory = node.volume.is_in_memory();
        let writer = self.writer(caller, Arc::clone(&node)).await?;
        if node.volume.is_local() && !writer.was_opened_by(caller) {
            writer.note_opener(caller.clone());
        }
        if in_memory && identity.is_none() {
            let count = write_unsynced(&writer.file, offset, data)?;
            return Ok(Written::new(count, stability));
        }
        let data: SmallVec<[Bytes; 1]> = data.into();
        let count = if in_memory || stability == Stability::Unstable {
            let length = data.iter().map(Bytes::len).sum::<usize>();
            let write = move || {
                let _alone = (length >= LONG_WRITE).then(|| writer.long_write.lock());
                let range = ByteRange::at(offset, length as u64);
                writer.write_unstably(range, |file| write_unsynced(file, offset, &data))
            };
            let expected = if length >= LONG_WRITE { Length::Long } else { Length::Brief };
            self.backend.writes.run_for(expected, identity, write).await?
        } else {
            let (backend, guard) = (Arc::clone(&self.backend), writer.lock_syncs().await);
            let write = move || {
                let written = backend.tree.write_stably(&writer, &guard, offset, &data, stability);
                backend.tree.release_program(&node, writer);
                written
            };
            self.backend.stable_writes.run(identity, write).await?
        };
        Ok(Written::new(count, stability))
    }

    /// The descriptor for writing `node`, which callers share.
    pub(super) async fn writer(&self, caller: &Caller, node: Arc<Node>) -> Result<Arc<Writer>> {
        require_regular(&node)?;
        // A FUSE daemon may decide only when a file is opened, so there each caller opens it.
        let is_local = node.volume.is_local();
        let opener = if is_local { None } else { self.backend.acting.identity_for(caller)? };
        let is_ready = |writer: &Arc<Writer>| {
            !writer.is_parked && opener.as_ref().is_none_or(|it| writer.was_opened_by(it))
        };
        if let Some(writer) = self.tree().writers.get(node.id).filter(is_ready) {
            // The kernel lets an open descriptor go on, and this one may be another caller's.
            let is_protected = is_local && node.is_protected()?;
            return if is_protected { Err(Error::NotPermitted) } else { Ok(writer) };
        }
        let backend = Arc::clone(&self.backend);
        self.backend.writes.run(opener, move || backend.open_writer(&node)).await
    }

    pub(super) fn hint_read(&self, id: FileId, range: ByteRange) {
        let is_on_disk = |node: &Arc<Node>| !node.volume.is_in_memory();
        if let Some(node) = self.tree().trusted(id).filter(is_on_disk)
            && require_regular(&node).is_ok()
            && let Some(length) = NonZeroU64::new(range.len().min(LAST_OFFSET))
        {
            self.hint(move |tree| fs::advise_read(tree.reader(&node)?, range.start, length));
        }
    }

    pub(super) fn hint_write(&self, id: FileId, range: ByteRange) {
        if let Some(writer) = self.tree().writers.peek(id)
            && writer.is_dirty()
            && !range.is_empty()
        {
            self.hint(move |_| fs::start_writeback(&writer.file, range.start, range.len()));
        }
    }

    /// A hint promises nothing, so it may be dropped or fail.
    fn hint(&self, work: impl FnOnce(&Tree) -> io::Result<()> + Send + 'static) {
        let backend = Arc::clone(&self.backend);
        let _ = self.backend.hints.start(move || drop(work(&backend.tree)));
    }
}

impl Backend {
    /// Opens `node` as whoever this thread is. The owner is let in whatever the mode.
    fn open_writer(&self, node: &Node) -> Result<Arc<Writer>> {
        let tree = &self.tree;
        let Some(caller) = acting::present_caller() else { return Ok(tree.writer(node)?) };
        match tree.open_to_write(node) {
            Err(error) if is_denial(&error) && tree.status(&node.fd)?.uid == caller.uid => {
                let writer = self.acting.as_server(|| tree.writer(node))??;
                writer.note_opener(caller);
                Ok(writer)
            }
            opened => Ok(tree.keep_writer(node, opened?)),
        }
    }
}

impl Tree {
    pub(super) fn reader<'a>(&self, node: &'a Node) -> io::Result<&'a File> {
        reader(node, || self.opening(|| self.modes.open(&node.fd, Access::Read)))
    }

    fn writer(&self, node: &Node) -> io::Result<Arc<Writer>> {
        if let Some(writer) = self.writers.get(node.id).filter(|it| !it.is_parked) {
            return Ok(writer);
        }
        let file = match self.open_to_write(node) {
            Err(error) if is_denial(&error) => {
                self.opening(|| self.modes.open(&node.fd, Access::ReadWrite))?
            }
            opened => opened?,
        };
        Ok(self.keep_writer(node, file))
    }

    fn open_to_write(&self, node: &Node) -> io::Result<File> {
        // Only a ranged sync by mapping needs to read, and it has a fallback.
        match self.opening(|| node.fd.open(Access::ReadWrite)) {
            Err(error) if is_denial(&error) => self.opening(|| node.fd.open(Access::Write)),
            opened => opened,
        }
    }

    pub(super) fn keep_writer(&self, node: &Node, file: File) -> Arc<Writer> {
        let writer = self.writers.insert(node.id, node.volume, file);
        if let Some(caller) = acting::present_caller().filter(|_| !node.volume.is_local()) {
            writer.note_opener(caller);
        }
        self.wakeup.wake();
        writer
    }

    /// A program that has just been copied is about to be run, which `writer` would prevent.
    pub(super) fn release_program(&self, node: &Node, writer: Arc<Writer>) {
        if node.may_be_program.load(Relaxed)
            && node.fd.status().is_ok_and(|status| status.mode & 0o111 != 0)
        {
            self.writers.close_if_clean(writer);
        }
    }

    pub(super) fn write_stably(
        &self,
        writer: &Writer,
        guard: &SyncGuard,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<usize> {
        let sync = match stability {
            // A file system that passes writes on may drop the flag, as FUSE with direct I/O does.
            _ if !writer.volume.is_native() => WriteSync::Nothing,
            Stability::Data => WriteSync::Data,
            _ => WriteSync::DataAndAttributes,
        };
        let (mut count, mut failure) = write_pieces(&writer.file, offset, data, sync);
        if sync == WriteSync::Nothing
            && count > 0
            && let Err(error) = writer.sync(guard)
        {
            (count, failure) = (0, Some(error.into()));
        }
        // Its sync may have consumed the error of an earlier, unstable write.
        if let Some(error @ (Error::Io | Error::NoSpace | Error::QuotaExceeded)) = failure
            && writer.is_dirty()
        {
            self.writers.note_loss(writer.id, error);
        }
        outcome((count, failure))
    }
}

/// Keeps FIFOs and devices from ever being opened.
fn require_regular(node: &Node) -> Result<()> {
    match node.kind {
        FileType::RegularFile => Ok(()),
        FileType::Directory => Err(Error::IsDirectory),
        _ => Err(Error::Invalid),
    }
}

fn reader(node: &Node, open: impl FnOnce() -> io::Result<File>) -> io::Result<&File> {
    match node.reader.get() {
        Some(file) => Ok(file),
        None => open().map(|file| node.reader.get_or_init(|| file)),
    }
}

/// A read that can begin in the kernel's cache and end on another thread.
struct Read {
    offset: u64,
    count: usize,
    data: Vec<u8>,
}

impl Read {
    fn finish(&mut self, file: &File, io_mode: IoMode) -> io::Result<()> {
        while self.data.len() < self.count {
            let (rest, offset) =
                (self.count - self.data.len(), self.offset + self.data.len() as u64);
            if fs::read_at(file, &mut self.data, rest, offset, io_mode)? == 0 {
                break;
            }
        }
        Ok(())
    }

    fn into_bytes(self) -> Bytes {
        spare::lend(self.data)
    }
}

fn write_unsynced(file: &File, offset: u64, data: &[Bytes]) -> Result<usize> {
    outcome(write_pieces(file, offset, data, WriteSync::Nothing))
}

/// A write is short only if space ran out on the way.
fn outcome(written: (usize, Option<Error>)) -> Result<usize> {
    match written {
        (count, None) | (count @ 1.., Some(Error::NoSpace | Error::QuotaExceeded)) => Ok(count),
        (_, Some(error)) => Err(error),
    }
}

/// How many bytes were written, and what stopped the rest.
fn write_pieces(
    file: &File,
    offset: u64,
    data: &[Bytes],
    sync: WriteSync,
) -> (usize, Option<Error>) {
    let total: usize = data.iter().map(Bytes::len).sum();
    if offset.saturating_add(total as u64) > LAST_OFFSET {
        return (0, Some(Error::TooLarge));
    }
    let filled = data.iter().filter(|piece| !piece.is_empty());
    let mut pieces: SmallVec<[_; 8]> = filled.map(|piece| IoSlice::new(piece)).collect();
    let (mut rest, mut count) = (&mut pieces[..], 0);
    while count < total {
        match fs::write_at(file, rest, offset + count as u64, sync) {
            Ok(0) => return (count, Some(Error::Io)),
            Ok(written) => {
                IoSlice::advance_slices(&mut rest, written);
                count += written;
            }
            Err(error) => return (count, Some(error.into())),
        }
    }
    (count, None)
}
