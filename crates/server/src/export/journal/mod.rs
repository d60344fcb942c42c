//! An export's journal of changes, by which a call that is resent after a crash runs only once.
//!
//! It is an intent log. A [`Change`] locks its names, records what it found and intends, calls the
//! store, records that, and at last records its reply. Invariants:
//!
//! - A name has at most one intent without an outcome. After a crash that is a [`Doubt`], which
//!   holds the name's lock until the store has shown whether the change was made.
//! - A record is believed only if the change that it tells of has lasted at least as long.
//! - Losing entries may let a call run twice. It never yields another call's reply.
//!
//! The duplicate request cache answers resends while the process lives. What is read from the
//! journal at the start answers those from before.

mod change;
mod files;
mod lag;
mod log;
mod names;
mod record;
mod recovery;
#[cfg(test)]
mod tests;

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Once, OnceLock, Weak};
use std::time::Duration;

use pacenfs_drc::journal::Key;
use pacenfs_store::FileId;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

pub(crate) use self::change::{Change, Lasting};
use self::log::{Log, TICK_EVERY, WRITE_EVERY};
use self::names::{Held, NameLocks};
pub(crate) use self::record::{CallKey, NameKeys, StoredId};
use self::record::{Event, Millis};
pub(crate) use self::recovery::Past;
use self::recovery::{Interrupted, LIFETIME, Recalled};
use super::handle::{ExportId, Signer};
use super::state_folder::StateFolder;

/// Each of the two files may take this much for each entry of the cache.
const FILE_BYTES_PER_ENTRY: u64 = 128;
const MIN_FILE_LIMIT: u64 = 1 << 20;
/// How long changes of other names wait for the doubts, one of which may be on a hung disk.
const DOUBT_TIMEOUT: Duration = Duration::from_secs(2);
/// When the ring of a server that has not come back is freed.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// The journals of one server. A store that replaces another shares that one's journal.
pub(crate) struct Journals {
    /// `None` if no replies are to be kept.
    file_limit: Option<u64>,
    all: Mutex<Vec<Weak<Journal>>>,
    /// Told when one needs maintenance sooner than it last said.
    wake: Arc<Notify>,
    swept: Once,
}

impl Journals {
    pub fn new(drc_entries: usize) -> Self {
        let limit = (drc_entries as u64).saturating_mul(FILE_BYTES_PER_ENTRY);
        let file_limit = (limit > 0).then(|| limit.clamp(MIN_FILE_LIMIT, files::MAX_LIMIT));
        Self { file_limit, all: Mutex::default(), wake: Arc::default(), swept: Once::new() }
    }

    /// The journal in `folder`, which this server must hold. It may wait for the disk.
    pub(super) fn open(&self, folder: &Arc<StateFolder>, signer: &Signer) -> Option<Arc<Journal>> {
        let known = self.live().into_iter().find(|it| Arc::ptr_eq(&it.log.folder, folder));
        match known {
            Some(known) if known.export == signer.export() => return Some(known),
            Some(of_other_key) => of_other_key.log.close(),
            None => {}
        }
        let boot = pacenfs_os::boot::boot_id().unwrap_or_else(|| fastrand::u64(..));
        let journal = Journal::open(folder, signer, self.file_limit?, boot, Arc::clone(&self.wake));
        self.wake();
        let mut all = self.all.lock();
        all.retain(|it| it.upgrade().is_some_and(|it| !Arc::ptr_eq(&it.log.folder, folder)));
        all.push(Arc::downgrade(&journal));
        Some(journal)
    }

    /// Maintains them until it is dropped. With no reply to keep, it sleeps.
    pub(super) async fn keep(self: Arc<Self>) -> Option<()> {
        let mut delay = None;
        loop {
            let woken = tokio::time::timeout(delay.unwrap_or(Duration::MAX), self.wake.notified());
            if woken.await.is_ok() {
                tokio::time::sleep(WRITE_EVERY).await;
            }
            let journals = Arc::clone(&self);
            delay = tokio::task::spawn_blocking(move || journals.maintain(false)).await.ok()?;
        }
    }

    pub(super) fn wake(&self) {
        if !self.all.lock().is_empty() {
            self.wake.notify_one();
        }
    }

    /// Returns when it is next needed. It may wait for the disk.
    pub(super) fn maintain(&self, is_last: bool) -> Option<Duration> {
        let all = self.live();
        if !all.is_empty() {
            self.swept.call_once(|| pacenfs_os::lasting_memory::remove_abandoned(ABANDONED_AFTER));
        }
        all.iter().filter_map(|journal| journal.maintain(is_last)).min()
    }

    /// Leaves them to the next server.
    pub(super) fn release(&self) {
        self.live().iter().for_each(|journal| journal.log.close());
    }

    fn live(&self) -> Vec<Arc<Journal>> {
        self.all.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

pub(crate) struct Journal {
    export: ExportId,
    boot: u64,
    log: Arc<Log>,
    names: NameLocks,
    open_changes: AtomicUsize,
    recalled: Mutex<Recalled>,
    /// The time of the start.
    recalled_at: Millis,
    /// The calls that nobody has begun to judge, with their names' locks.
    unjudged: Mutex<Vec<(Interrupted, Held)>>,
    /// How many are not settled, which `has_doubts` mirrors for calls to read.
    doubts: watch::Sender<usize>,
    has_doubts: AtomicBool,
    doubt_deadline: OnceLock<Instant>,
}

impl Journal {
    fn open(
        folder: &Arc<StateFolder>,
        signer: &Signer,
        file_limit: u64,
        boot: u64,
        wake: Arc<Notify>,
    ) -> Arc<Self> {
        // A copy of the state directory must not share the ring.
        let path = folder.path().canonicalize().unwrap_or_else(|_| folder.path().into());
        let [a, b, c, d, ..] = signer.digest(&[b"reply ring", path.as_os_str().as_bytes()]);
        let (key, ring_name) =
            (signer.digest(&[b"reply journal"]), u32::from_be_bytes([a, b, c, d]));
        let (log, found) =
            Log::open(Arc::clone(folder), Key::new(key), ring_name, file_limit, boot, wake);
        let names = NameLocks::default();
        let lock = |call: Interrupted| names.try_lock(call.names).map(|held| (call, held));
        let unjudged: Vec<_> = found.interrupted.into_iter().filter_map(lock).collect();
        Arc::new(Self {
            export: signer.export(),
            boot,
            log,
            names,
            open_changes: AtomicUsize::new(0),
            recalled: found.recalled.into(),
            recalled_at: found.now,
            doubts: watch::Sender::new(unjudged.len()),
            has_doubts: AtomicBool::new(!unjudged.is_empty()),
            unjudged: unjudged.into(),
            doubt_deadline: OnceLock::new(),
        })
    }

    /// Waits for the locks on `names`. Somebody must be judging the doubts.
    pub async fn begin(
        self: &Arc<Self>,
        call: CallKey,
        names: NameKeys,
        lasting: Lasting,
    ) -> Change {
        Change::new(self, call, names, lasting, self.names.lock(names).await)
    }

    /// Gives `call` the reply that was recorded for its like from another port. Nothing waits for
    /// the file, so without a ring a crash just then leaves the reply with the first port.
    pub fn move_reply(
        &self,
        from_port: u16,
        call: CallKey,
        lasting: Lasting,
        made: Option<FileId>,
        results: &[u8],
    ) {
        let from = CallKey { port: from_port, ..call };
        self.recalled.lock().forget(from);
        self.log.append(from, None, Event::Withdrawn);
        self.append(call, lasting, Event::Replied { made, results });
    }

    fn append(&self, call: CallKey, lasting: Lasting, event: Event<'_>) -> Option<u64> {
        let is_durable = lasting.is_synced && matches!(event, Event::Replied { .. });
        let only_in_boot = (!is_durable).then_some(self.boot);
        lasting.is_recorded().then(|| self.log.append(call, only_in_boot, event))?
    }

    /// Whether an earlier server may have run `call`.
    pub fn may_know(&self, call: CallKey) -> bool {
        self.has_doubts() || self.recalled.lock().has(call)
    }

    pub fn has_doubts(&self) -> bool {
        self.has_doubts.load(Relaxed)
    }

    /// The first to ask must settle them all.
    pub fn take_doubts(self: &Arc<Self>) -> Vec<Doubt> {
        let doubt = |(call, held)| Doubt { journal: Arc::clone(self), call, _held: held };
        std::mem::take(&mut *self.unjudged.lock()).into_iter().map(doubt).collect()
    }

    /// Returns once no doubt is left, or when they have had their time.
    pub async fn await_doubts(&self) {
        let deadline = *self.doubt_deadline.get_or_init(|| Instant::now() + DOUBT_TIMEOUT);
        let mut doubts = self.doubts.subscribe();
        tokio::time::timeout_at(deadline, doubts.wait_for(|&left| left == 0)).await.ok();
    }

    fn maintain(self: &Arc<Self>, is_last: bool) -> Option<Duration> {
        let now = self.log.now();
        if now >= self.recalled_at + LIFETIME {
            drop(self.take_doubts());
        }
        // A doubt that was settled at the last moment has a lifetime of its own.
        if now >= self.recalled_at + 2 * LIFETIME && !self.recalled.lock().is_empty() {
            *self.recalled.lock() = Recalled::default();
        }
        let is_settled = || self.open_changes.load(SeqCst) == 0 && !self.has_doubts();
        let has_recalled = !self.recalled.lock().is_empty();
        self.log
            .maintain(is_last, is_settled)
            .or(has_recalled.then_some(Duration::from_millis(TICK_EVERY)))
    }
}

/// A call that was in the store when the last server died. Dropping it frees its names.
pub(crate) struct Doubt {
    journal: Arc<Journal>,
    call: Interrupted,
    _held: Held,
}

/// What the store shows of an interrupted call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    NotApplied,
    Applied { made: Option<FileId> },
}

impl Doubt {
    pub fn intent(&self) -> &[u8] {
        &self.call.intent
    }

    pub fn settle(self, verdict: Verdict) {
        let (Journal { log, recalled, boot, .. }, call) = (&*self.journal, self.call.call);
        let event = match verdict {
            Verdict::NotApplied => Event::Withdrawn,
            Verdict::Applied { made } => {
                recalled.lock().insert_unanswered(call, made, log.now());
                Event::Applied { made }
            }
        };
        log.append(call, Some(*boot), event);
    }
}

impl Drop for Doubt {
    fn drop(&mut self) {
        self.journal.doubts.send_modify(|left| {
            *left -= 1;
            self.journal.has_doubts.store(*left > 0, Relaxed);
        });
    }
}
