//! Letting an ordinary user use their own file whatever its mode.
//!
//! Within a user namespace the kernel allows that. Where there is none, the file is lent a bit or
//! two for one call. No `chmod` is conditional, so a loan can overwrite another program's at the
//! same instant. Loans are therefore made only where clients cannot do without them.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use lru::LruCache;
use pacenfs_os::child::{self, UserNamespace};
use pacenfs_os::fs::{Access, PathFd, Status, Time};
use pacenfs_os::{identity, is_shortage};
use pacenfs_store::Timestamp;
use parking_lot::Mutex;

use super::loans::{Loan, Record};
use super::root::Root;

const OWNER_READS: u32 = 0o400;
const OWNER_WRITES: u32 = 0o200;
const OWNER_SEARCHES: u32 = PathFd::BITS_TO_SEARCH;
const SET_GROUP_ID: u32 = 0o2000;
const REMEMBERED_MODES: NonZeroUsize = NonZeroUsize::new(1 << 16).unwrap();

pub(super) struct Modes {
    /// The ordinary user that the server runs as. Root needs none of this.
    owner: Option<u32>,
    started: Time,
    /// `None` where the system allows none.
    pub namespace: OnceLock<Option<UserNamespace>>,
    record: OnceLock<Record>,
    /// The modes that clients gave, by device and inode number, if they shut out the owner.
    given: Mutex<LruCache<(u64, u64), u32>>,
    /// Held through a loan, and through each real change of mode.
    loan_lock: Mutex<()>,
    /// With their files' devices.
    loans: Mutex<Vec<(u64, Loan)>>,
    /// Counts the starts and ends of lending, so it is odd meanwhile.
    sequence: AtomicU64,
}

impl Modes {
    pub(super) fn new(owner: Option<u32>) -> Self {
        let now = Timestamp::now();
        Self {
            owner,
            started: (now.seconds, now.nanoseconds),
            namespace: OnceLock::new(),
            record: OnceLock::new(),
            given: LruCache::sparse(REMEMBERED_MODES).into(),
            loan_lock: Mutex::new(()),
            loans: Mutex::default(),
            sequence: AtomicU64::new(0),
        }
    }

    /// Takes back what a crash left on loan below `root`, and records later loans in `state_dir`.
    pub(super) fn open_record(&self, state_dir: &Path, root: &Arc<Root>) -> io::Result<()> {
        let _no_loans = self.loan_lock.lock();
        if self.record.get().is_none() {
            let _ = self.record.set(Record::recover(state_dir, Arc::clone(root))?);
        }
        Ok(())
    }

    /// The true status of `file`, past any cache of the kernel's.
    pub(super) fn fresh_status(&self, file: &PathFd) -> io::Result<Status> {
        file.refresh().and_then(|()| self.status(file))
    }

    /// What `stat` gives, without any bits on loan. It takes a lock only around a loan.
    pub(super) fn true_status(&self, stat: impl Fn() -> io::Result<Status>) -> io::Result<Status> {
        let before = self.sequence.load(SeqCst);
        let status = stat()?;
        if before.is_multiple_of(2) && self.sequence.load(SeqCst) == before {
            return Ok(status);
        }
        let loans = self.loans.lock();
        let mut status = stat()?;
        let held = loans.iter().find(|(on, loan)| *on == status.device && loan.is_held_by(&status));
        status.mode &= !held.map_or(0, |(_, loan)| loan.bits);
        Ok(status)
    }

    /// The true status of `file`, even if it must be asked of a directory that shuts out its owner.
    pub(super) fn status(&self, file: &PathFd) -> io::Result<Status> {
        let stat = || self.true_status(|| file.status());
        match stat() {
            Err(error) if !PathFd::FOLLOWS_FILE && is_denial(&error) => {
                self.overriding(&[&file.needed_parent().ok_or(error)?], OWNER_SEARCHES, stat)
            }
            status => status,
        }
    }

    /// Really changes the mode of `file`, for a client.
    pub(super) fn set(&self, file: &PathFd, mode: u32) -> io::Result<()> {
        self.set_by(file, || file.set_mode(mode))
    }

    /// The same, through any `change` that sets the mode.
    pub(super) fn set_by(
        &self,
        file: &PathFd,
        change: impl Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(_no_loans) = self.owner.map(|_| self.loan_lock.lock()) else { return change() };
        change()?;
        file.status().iter().for_each(|status| self.note_given(status));
        Ok(())
    }

    /// Notes that `file` has its mode from a client.
    pub(super) fn note_given(&self, file: &Status) {
        let open = if file.is_dir() { 0o700 } else { 0o600 };
        if self.owner == Some(file.uid) && open & !file.mode != 0 {
            self.given.lock().put((file.device, file.inode), file.mode);
        }
    }

    /// Opens `file`, even if its mode shuts out its owner. This may block.
    pub(super) fn open(&self, file: &PathFd, access: Access) -> io::Result<File> {
        let needed = if access == Access::Read { OWNER_READS } else { OWNER_READS | OWNER_WRITES };
        match self.overriding(&[file], needed, || file.open(access)) {
            // Where opening goes by name, a directory must let itself be searched.
            Err(error) if !PathFd::FOLLOWS_FILE && is_denial(&error) => {
                let parent = file.needed_parent();
                let files: Vec<_> = parent.iter().chain([file]).collect();
                self.overriding(&files, needed | OWNER_SEARCHES, || file.open(access))
            }
            opened => opened,
        }
    }

    /// The entry `name` of `dir`, even if its mode shuts out its owner. A handle has to work
    /// whatever the modes of the directories above its file. This may block.
    pub(super) fn child(&self, dir: &PathFd, name: &[u8]) -> io::Result<PathFd> {
        self.overriding(&[dir], OWNER_SEARCHES, || dir.child(name))
    }

    /// Runs `change`, even if the modes of `directories` forbid their owner to write. Run by root,
    /// `tar` fills a read-only directory without making it writable first.
    pub(super) fn changing<T>(
        &self,
        directories: &[&PathFd],
        change: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        self.overriding(directories, OWNER_WRITES | OWNER_SEARCHES, change)
    }

    /// Runs `attempt`, and if it is denied, again as if `files` had the `needed` bits.
    fn overriding<T>(
        &self,
        files: &[&PathFd],
        needed: u32,
        attempt: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        match attempt() {
            Err(error) if is_denial(&error) && self.owner.is_some() => {}
            result => return result,
        }
        let is_own = |file: &&PathFd| file.status().is_ok_and(|it| self.owner == Some(it.uid));
        if files.iter().any(is_own)
            && let Some(namespace) = self.namespace()
        {
            match namespace.run(&attempt) {
                // A file of another group than the server's own is as closed there as here.
                Ok(Err(error)) if is_denial(&error) => {}
                Ok(result) => return result,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => return Err(error),
                Err(_) => {}
            }
        }
        self.lending(files, needed, attempt)
    }

    fn namespace(&self) -> Option<&UserNamespace> {
        if let Some(known) = self.namespace.get() {
            return known.as_ref();
        }
        match UserNamespace::new() {
            Err(error) if is_shortage(&error) || error.kind() == io::ErrorKind::WouldBlock => None,
            made => self.namespace.get_or_init(|| made.ok()).as_ref(),
        }
    }

    /// Runs `attempt` with the `needed` bits set on those of `files` that may borrow them.
    fn lending<T>(
        &self,
        files: &[&PathFd],
        needed: u32,
        attempt: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        let _alone = self.loan_lock.lock();
        let (mut loans, mut announced) = (Vec::new(), Vec::new());
        for &file in files {
            let status = file.status()?;
            // A rename within one directory names it twice.
            if announced.iter().any(|(_, loan): &(u64, Loan)| loan.inode == status.inode) {
                continue;
            }
            if needed & !status.mode != 0 && self.may_borrow(&status, needed & OWNER_WRITES != 0)? {
                let loan =
                    Loan { inode: status.inode, mode: status.mode, bits: needed & !status.mode };
                loans.push((file, loan));
                announced.push((status.device, loan));
            }
        }
        if loans.is_empty() {
            return attempt();
        }
        let record = self.record.get().filter(|record| {
            let written = record.write(&loans);
            written
                .inspect_err(|error| tracing::warn!("cannot record a lent mode: {error}"))
                .is_ok()
        });
        let lent = Cell::new(0);
        let take_back = || {
            let each = loans[..lent.get()].iter().rev().map(|(file, loan)| loan.take_back(file));
            each.fold(Ok(()), io::Result::and)
        };
        let lend = |(file, loan): &(&PathFd, Loan)| {
            // Another program has had the time of a sync to set another mode.
            if file.status()?.mode != loan.mode {
                return Err(io::Error::from_raw_os_error(libc::EAGAIN));
            }
            lent.set(lent.get() + 1);
            file.set_mode(loan.mode | loan.bits)
        };
        let whole = || (loans.iter().try_for_each(lend).and_then(|()| attempt()), take_back());
        self.announce(announced);
        // A child takes the bits back even if the server is killed, and needs no record for that.
        let (result, taken_back) = match child::run(whole) {
            Ok(outcome) => outcome,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => (Err(error), take_back()),
            Err(_) => whole(),
        };
        self.announce(Vec::new());
        if let Some(Err(error)) = record.filter(|_| taken_back.is_ok()).map(Record::clear) {
            tracing::warn!("cannot clear the record of lent modes: {error}");
        }
        result.and_then(|value| taken_back.map(|()| value))
    }

    /// To be looked at, a file borrows only if a client gave it its mode, so nothing does on a
    /// read-only server. A change also gets bits where a client may be in the middle of its work: on
    /// a file that it may have open, and on a directory that is as it was before a restart.
    fn may_borrow(&self, file: &Status, is_change: bool) -> io::Result<bool> {
        if self.owner != Some(file.uid) || chmod_drops_group_bit(file)? {
            return Ok(false);
        }
        let (mut given, key) = (self.given.lock(), (file.device, file.inode));
        let was_given = given.pop(&key) == Some(file.mode);
        let may = was_given || is_change && (!file.is_dir() || file.changed < self.started);
        if may {
            given.put(key, file.mode);
        }
        Ok(may)
    }

    fn announce(&self, loans: Vec<(u64, Loan)>) {
        let mut present = self.loans.lock();
        *present = loans;
        self.sequence.fetch_add(1, SeqCst);
    }
}

/// The kernel clears set-group-id at any `chmod` by an ordinary user outside the file's group.
pub(super) fn chmod_drops_group_bit(file: &Status) -> io::Result<bool> {
    if file.mode & SET_GROUP_ID == 0 {
        return Ok(false);
    }
    let (_, gid, groups) = identity::current()?;
    Ok(gid != file.gid && !groups.contains(&file.gid))
}

pub(super) fn is_denial(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EACCES)
}
