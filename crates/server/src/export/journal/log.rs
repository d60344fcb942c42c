//! Appending to the journal: at once to a ring in shared memory, and later to the files.
//!
//! The ring outlives the process, so a call waits for no disk. It exists only while changes are
//! being made, and the files take over from there. Where no ring can be had, a call waits for the
//! file instead, unless the disk has been slow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pacenfs_drc::journal::{Key, Ring};
use pacenfs_os::lasting_memory::Segment;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::files::Files;
use super::lag::{Lag, MAX_LAG};
use super::record::{CallKey, Event, Millis, Record};
use super::recovery::{self, LIFETIME, Recovery, Remains};
use crate::export::state_folder::StateFolder;

/// A quarter of the ring, so that the files have each entry before it is overwritten.
const WRITE_AT: usize = 256 << 10;
/// What waits for a stuck or full disk. Beyond this, only the ring's entries survive.
const MAX_UNWRITTEN: usize = 4 << 20;
/// How long the ring stays after the last change, and how long a failure to make one is believed.
const RING_IDLE: Millis = 2000;
/// The most by which a restart makes replies younger.
pub(super) const TICK_EVERY: Millis = 30_000;
pub(super) const WRITE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Log {
    pub folder: Arc<StateFolder>,
    key: Key,
    ring_name: u32,
    opened: (Instant, Millis),
    tail: Mutex<Tail>,
    /// Held while the disk is waited for. It is taken before `tail`.
    files: Mutex<Files>,
    /// The number of the last entry that the files took or refused.
    written: watch::Sender<u64>,
    wake: Arc<Notify>,
}

#[derive(Default)]
struct Tail {
    sequence: u64,
    ring: Option<Ring<Segment>>,
    ring_failed: Option<Millis>,
    body: Vec<u8>,
    unwritten: Vec<u8>,
    last_entry: Millis,
    /// `None` if all has expired.
    last_call: Option<Millis>,
    /// Maintenance will come within [`WRITE_EVERY`].
    is_due: bool,
    has_writer: bool,
    lag: Lag,
    is_disk_slow: bool,
    has_failed: bool,
    is_closed: bool,
}

impl Log {
    /// Reads what earlier servers left, which may wait for the disk.
    pub fn open(
        folder: Arc<StateFolder>,
        key: Key,
        ring_name: u32,
        file_limit: u64,
        boot: u64,
        wake: Arc<Notify>,
    ) -> (Arc<Self>, Recovery) {
        let (files, contents, are_files_whole) = Files::open(folder.path(), file_limit, &key);
        let (ring, copy) = Segment::find(ring_name).map(|found| Ring::open(found, &key)).unzip();
        let copy = copy.unwrap_or_default();
        let remains = Remains { files: &contents, are_files_whole, ring: &copy };
        let mut recovery = recovery::recover(&key, &remains, boot);
        let Recovery { sequence, now, last_call, .. } = recovery;
        let unwritten = std::mem::take(&mut recovery.unwritten);
        let tail =
            Tail { sequence, ring, unwritten, last_entry: now, last_call, ..Tail::default() };
        let (tail, files, written) = (tail.into(), files.into(), watch::Sender::new(0));
        let opened = (Instant::now(), now);
        (Arc::new(Self { folder, key, ring_name, opened, tail, files, written, wake }), recovery)
    }

    pub fn now(&self) -> Millis {
        self.opened.1 + self.opened.0.elapsed().as_millis() as Millis
    }

    /// Returns a number to [`await_file`](Self::await_file) if a crash could still lose the entry.
    pub fn append(
        self: &Arc<Self>,
        call: CallKey,
        only_in_boot: Option<u64>,
        event: Event<'_>,
    ) -> Option<u64> {
        let (time, mut tail) = (self.now(), self.tail.lock());
        if tail.is_closed {
            return None;
        }
        self.prepare(&mut tail, time);
        tail.push(&self.key, Record { time, only_in_boot, call, event });
        let awaited = tail.is_awaited().then_some(tail.sequence);
        if tail.is_urgent() && !std::mem::replace(&mut tail.has_writer, true) {
            drop(tail);
            let log = Arc::clone(self);
            tokio::task::spawn_blocking(move || log.write_while_due());
        }
        awaited
    }

    /// Whether [`push`](Self::push) is enough for a change that has begun.
    pub fn has_ring(&self) -> bool {
        let (now, mut tail) = (self.now(), self.tail.lock());
        if !tail.is_closed {
            self.prepare(&mut tail, now);
        }
        tail.ring.is_some()
    }

    /// Only stores the entry, so it suits a thread that is acting as a caller.
    pub fn push(&self, call: CallKey, only_in_boot: Option<u64>, event: Event<'_>) {
        let (time, mut tail) = (self.now(), self.tail.lock());
        if !tail.is_closed {
            tail.push(&self.key, Record { time, only_in_boot, call, event });
        }
    }

    pub async fn await_file(&self, sequence: u64) {
        let mut written = self.written.subscribe();
        let written = written.wait_for(|&written| written >= sequence);
        if tokio::time::timeout(MAX_LAG, written).await.is_err() {
            self.tail.lock().is_disk_slow = true;
        }
    }

    /// Writes what is unwritten, and frees what has expired. It may wait for the disk. Nothing is
    /// freed unless `is_settled` says that no call is between its intent and its end.
    /// Returns when it is next needed.
    pub fn maintain(&self, is_last: bool, is_settled: impl Fn() -> bool) -> Option<Duration> {
        self.write_and_free(is_last, is_settled);
        let (mut tail, now) = (self.tail.lock(), self.now());
        let is_recent = tail.last_call.is_some_and(|last| now < last + RING_IDLE);
        tail.is_due = !tail.is_closed && (is_recent || !tail.unwritten.is_empty());
        let later =
            tail.last_call.filter(|_| !tail.is_closed).map(|_| Duration::from_millis(TICK_EVERY));
        if tail.is_due { Some(WRITE_EVERY) } else { later }
    }

    fn write_and_free(&self, is_last: bool, is_settled: impl Fn() -> bool) {
        let (mut files, now) = (self.files.lock(), self.now());
        let mut tail = self.tail.lock();
        let is_expired = tail.last_call.is_some_and(|last| last + LIFETIME <= now);
        if tail.is_closed {
            return;
        } else if is_expired && is_settled() {
            (tail.last_call, tail.unwritten) = (None, Vec::new());
            tail.remove_ring();
            drop(tail);
            return self.folder.try_claim().map_or((), |()| files.remove());
        } else if tail.last_call.is_some() && tail.last_entry + TICK_EVERY <= now {
            let (call, event) = (CallKey::default(), Event::Tick);
            tail.push(&self.key, Record { time: now, only_in_boot: None, call, event });
        }
        drop(tail);
        self.write(&mut files);

        let mut tail = self.tail.lock();
        let is_idle = is_last || tail.last_call.is_none_or(|last| last + RING_IDLE <= now);
        let is_removed = tail.ring.as_ref().is_some_and(|ring| ring.memory().is_removed());
        if is_removed || (is_idle && tail.unwritten.is_empty() && is_settled()) {
            tail.remove_ring();
        }
    }

    /// Leaves the ring and the files to the next server, though calls may still be running.
    pub fn close(&self) {
        let mut tail = self.tail.lock();
        (tail.is_closed, tail.ring, tail.unwritten) = (true, None, Vec::new());
    }

    /// As a stuck disk would.
    #[cfg(test)]
    pub fn hold_files(&self, meanwhile: impl FnOnce()) {
        let _files = self.files.lock();
        meanwhile();
    }

    fn prepare(&self, tail: &mut Tail, now: Millis) {
        if tail.ring.is_none() && tail.ring_failed.is_none_or(|then| then + RING_IDLE <= now) {
            self.make_ring(tail, now);
        }
        tail.last_call = Some(now);
        if !std::mem::replace(&mut tail.is_due, true) {
            self.wake.notify_one();
        }
    }

    fn make_ring(&self, tail: &mut Tail, now: Millis) {
        match Segment::make(self.ring_name) {
            Ok(segment) => tail.ring = Some(Ring::new(segment)),
            Err(error) if tail.ring_failed.replace(now).is_none() => {
                let folder = self.folder.path();
                tracing::debug!("changes wait for their entries to reach {folder:?}: {error}");
            }
            Err(_) => {}
        }
    }

    fn write_while_due(&self) {
        loop {
            self.write(&mut self.files.lock());
            let mut tail = self.tail.lock();
            if !tail.is_urgent() {
                tail.has_writer = false;
                return;
            }
        }
    }

    fn write(&self, files: &mut Files) {
        let (mut entries, sequence) = {
            let mut tail = self.tail.lock();
            (std::mem::take(&mut tail.unwritten), tail.sequence)
        };
        if !entries.is_empty() || files.is_lost() {
            let start = Instant::now();
            let result = self.folder.try_claim().and_then(|()| files.append(&entries, self.now()));
            let (took, mut tail) = (start.elapsed(), self.tail.lock());
            tail.is_disk_slow = tail.lag.note(took, self.opened.0.elapsed()) || result.is_err();
            let is_news = !std::mem::replace(&mut tail.has_failed, result.is_err());
            if let (Err(error), false) = (result, tail.is_closed) {
                entries.append(&mut tail.unwritten);
                tail.unwritten = entries;
                drop(tail);
                self.folder.note_failure();
                if is_news {
                    let folder = self.folder.path();
                    tracing::warn!(
                        "cannot save replies in {folder:?}: {error}; a restart may lose them"
                    );
                }
            }
        }
        self.written.send_replace(sequence);
    }
}

impl Tail {
    /// Whether a change waits until the file has its entries.
    fn is_awaited(&self) -> bool {
        self.ring.is_none() && !self.is_disk_slow
    }

    /// Whether the entries must be written before the next maintenance.
    fn is_urgent(&self) -> bool {
        !self.has_failed && self.unwritten.len() >= if self.ring.is_some() { WRITE_AT } else { 1 }
    }

    fn push(&mut self, key: &Key, record: Record<'_>) {
        if self.unwritten.len() > MAX_UNWRITTEN {
            self.unwritten.clear();
        }
        self.body.clear();
        record.encode(!self.is_awaited(), &mut self.body);
        (self.sequence, self.last_entry) = (self.sequence + 1, record.time);
        let start = self.unwritten.len();
        key.seal(self.sequence, &self.body, &mut self.unwritten);
        if let Some(ring) = &mut self.ring {
            ring.push(&self.unwritten[start..]);
        }
    }

    fn remove_ring(&mut self) {
        if let Some(ring) = self.ring.take() {
            ring.memory().remove();
        }
    }
}
