//! Letting an ordinary user use their own file whatever its mode, by lending it a bit or two.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::{Mutex, MutexGuard};

use crate::os::fs::{Access, Anchor, Status};

const OWNER_READS: u32 = 0o400;
const OWNER_WRITES: u32 = 0o200;
const OWNER_SEARCHES: u32 = Anchor::BITS_TO_SEARCH;

/// The bits that a file has been given beyond its true mode.
#[derive(Clone, Copy)]
struct Loan {
    device: u64,
    inode: u64,
    bits: u32,
}

pub(super) struct Modes {
    /// Whose files may borrow bits. Root needs none.
    owner: Option<u32>,
    /// Held through a loan, and through each real change of mode.
    turn: Mutex<()>,
    loans: Mutex<Vec<Loan>>,
    /// Counts the starts and ends of lending, so it is odd meanwhile.
    sequence: AtomicU64,
}

impl Modes {
    pub(super) fn new(owner: Option<u32>) -> Self {
        Self { owner, turn: Mutex::new(()), loans: Mutex::default(), sequence: AtomicU64::new(0) }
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
        for loan in loans.iter().filter(|it| (it.device, it.inode) == (status.device, status.inode))
        {
            status.mode &= !loan.bits;
        }
        Ok(status)
    }

    /// The true status of `file`, even if it must be asked of a directory that shuts out its owner.
    pub(super) fn status(&self, file: &Anchor) -> io::Result<Status> {
        let stat = || self.true_status(|| file.status());
        match stat() {
            Err(error) if !Anchor::FOLLOWS_FILE && error.raw_os_error() == Some(libc::EACCES) => {
                self.lending(&[&file.needed_parent().ok_or(error)?], OWNER_SEARCHES, stat)
            }
            status => status,
        }
    }

    /// Keeps loans away while a mode is really changed.
    pub(super) fn hold(&self) -> Option<MutexGuard<'_, ()>> {
        self.owner.map(|_| self.turn.lock())
    }

    /// Opens `file`, even if its mode shuts out its owner. This may block.
    pub(super) fn open(&self, file: &Anchor, access: Access) -> io::Result<File> {
        let needed = if access == Access::Read { OWNER_READS } else { OWNER_READS | OWNER_WRITES };
        match self.lending(&[file], needed, || file.open(access)) {
            // Where opening goes by name, a directory must let itself be searched.
            Err(error) if !Anchor::FOLLOWS_FILE && error.raw_os_error() == Some(libc::EACCES) => {
                let parent = file.needed_parent();
                let files: Vec<_> = parent.iter().chain([file]).collect();
                self.lending(&files, needed | OWNER_SEARCHES, || file.open(access))
            }
            opened => opened,
        }
    }

    /// The entry `name` of `dir`, even if its mode shuts out its owner. A handle has to work
    /// whatever the modes of the directories above its file. This may block.
    pub(super) fn child(&self, dir: &Anchor, name: &[u8]) -> io::Result<Anchor> {
        self.lending(&[dir], OWNER_SEARCHES, || dir.child(name))
    }

    /// Runs `change`, even if the modes of `directories` forbid their owner to write. Run by root,
    /// `tar` fills a read-only directory without making it writable first.
    pub(super) fn changing<T>(
        &self,
        directories: &[&Anchor],
        change: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        self.lending(directories, OWNER_WRITES | OWNER_SEARCHES, change)
    }

    /// Runs `attempt`, and if it is denied, once more with the `needed` bits set on `files`.
    fn lending<T>(
        &self,
        files: &[&Anchor],
        needed: u32,
        attempt: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        match attempt() {
            Err(error) if error.raw_os_error() == Some(libc::EACCES) && self.owner.is_some() => {}
            result => return result,
        }
        let _turn = self.hold();
        let mut borrowers = Vec::new();
        for file in files {
            let Status { device, inode, uid, mode, .. } = file.status()?;
            if self.owner == Some(uid) && needed & !mode != 0 {
                borrowers.push((file, mode, Loan { device, inode, bits: needed & !mode }));
            }
        }
        self.announce(borrowers.iter().map(|(_, _, loan)| *loan).collect());
        let lent = borrowers.iter().try_for_each(|(file, mode, _)| file.set_mode(mode | needed));
        let result = lent.and_then(|()| attempt());
        let mut restored = Ok(());
        for (file, mode, loan) in borrowers {
            // A write may have cleared the set-user-id bit meanwhile.
            let mode = file.status().map_or(mode, |now| now.mode & !loan.bits);
            restored = restored.and(file.set_mode(mode));
        }
        self.announce(Vec::new());
        result.and_then(|value| restored.map(|()| value))
    }

    fn announce(&self, loans: Vec<Loan>) {
        let mut present = self.loans.lock();
        *present = loans;
        self.sequence.fetch_add(1, SeqCst);
    }
}
