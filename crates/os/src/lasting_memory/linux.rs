use std::io;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

/// Nearly 1 MiB. The odd size and the first word tell these segments from other programs'.
const WORDS: usize = 131_059;
const LEN: usize = WORDS * size_of::<u64>();
const MAGIC: u64 = u64::from_ne_bytes(*b"pacenfs1");
const PRIVATE_MODE: u16 = 0o600;

// From linux/shm.h and linux/proc_ns.h.
const SHM_STAT: libc::c_int = 13;
const SHM_DEST: u16 = 0o1000;
const INITIAL_IPC_NAMESPACE: u64 = 0xefff_ffff;

/// Any other namespace, such as a container's, may end with the process, and its segments with it.
static OUTLIVES_PROCESS: LazyLock<bool> = LazyLock::new(|| {
    std::fs::metadata("/proc/self/ns/ipc").map_or_else(
        // A kernel without namespaces has no such file.
        |error| error.kind() == io::ErrorKind::NotFound && std::fs::metadata("/proc/self").is_ok(),
        |namespace| namespace.ino() == INITIAL_IPC_NAMESPACE,
    )
});

/// Words that only this account can reach. Dropping it leaves them for the next process.
pub struct Segment {
    id: libc::c_int,
    start: NonNull<AtomicU64>,
}

// SAFETY: it only lends out atomics, and a mapping belongs to no thread.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

impl Segment {
    /// The segment that an earlier process left under `name`.
    pub fn find(name: u32) -> Option<Self> {
        Self::attach(get(name, 0).ok()?).ok()
    }

    /// Makes the segment `name`, or takes it if nobody has it attached. Never waits for a disk.
    pub fn make(name: u32) -> io::Result<Self> {
        if !*OUTLIVES_PROCESS {
            return Err(io::Error::other("shared memory may end with this container"));
        }
        let segment = Self::attach(get(name, libc::IPC_CREAT | libc::c_int::from(PRIVATE_MODE))?)?;
        if !segment.is_alone() {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        segment.all()[0].store(MAGIC, Relaxed);
        Ok(segment)
    }

    /// Whether someone has removed it, so that no later process will find it.
    pub fn is_removed(&self) -> bool {
        status(self.id, libc::IPC_STAT).is_none_or(|(_, it)| it.shm_perm.mode & SHM_DEST != 0)
    }

    /// Has the kernel free it when it is dropped, unless somebody else has it attached.
    pub fn remove(&self) {
        if self.is_alone() {
            // SAFETY: this command takes no buffer, and the mapping stays until it is detached.
            unsafe { libc::shmctl(self.id, libc::IPC_RMID, ptr::null_mut()) };
        }
    }

    fn attach(id: libc::c_int) -> io::Result<Self> {
        if !status(id, libc::IPC_STAT).is_some_and(|(_, found)| is_ours(&found)) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        // SAFETY: the kernel chooses an unused address.
        let start = unsafe { libc::shmat(id, ptr::null(), 0) };
        let start = NonNull::new(start.cast()).filter(|_| start.addr() != usize::MAX);
        start.map(|start| Self { id, start }).ok_or_else(io::Error::last_os_error)
    }

    fn is_alone(&self) -> bool {
        status(self.id, libc::IPC_STAT).is_some_and(|(_, it)| it.shm_nattch == 1)
    }

    fn all(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned to a page and lasts until the drop. `attach` checked its
        // size, which cannot change. Any bits are a valid atomic, whoever writes them.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), WORDS) }
    }
}

impl Deref for Segment {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        &self.all()[1..]
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: `shmat` returned this address, and no borrow of it is left.
        unsafe { libc::shmdt(self.start.as_ptr().cast()) };
    }
}

/// Removes this account's segments that no process has had for `unused_for`. A server that is
/// killed and never started again leaves them.
pub fn remove_abandoned(unused_for: Duration) {
    let before = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(unused_for).as_secs();
    // IPC_INFO returns the highest index in use, and its answer is smaller than a status.
    let last = status(0, libc::IPC_INFO).map_or(-1, |(last, _)| last);
    for (id, found) in (0..=last).filter_map(|index| status(index, SHM_STAT)) {
        if found.shm_nattch == 0
            && (found.shm_dtime.max(found.shm_ctime) as u64) < before
            && let Ok(segment) = Segment::attach(id)
            && segment.all()[0].load(Relaxed) == MAGIC
        {
            segment.remove();
        }
    }
}

fn get(name: u32, flags: libc::c_int) -> io::Result<libc::c_int> {
    // SAFETY: it takes only numbers. Zero would be IPC_PRIVATE.
    let id = unsafe { libc::shmget(name.max(1) as libc::key_t, LEN, flags) };
    if id < 0 { Err(io::Error::last_os_error()) } else { Ok(id) }
}

fn status(id: libc::c_int, command: libc::c_int) -> Option<(libc::c_int, libc::shmid_ds)> {
    let mut found = MaybeUninit::<libc::shmid_ds>::zeroed();
    // SAFETY: the buffer is large enough for each command used here, and all its fields are numbers.
    let (result, found) =
        unsafe { (libc::shmctl(id, command, found.as_mut_ptr()), found.assume_init()) };
    (result >= 0).then_some((result, found))
}

/// Its maker keeps every right to a segment, even after giving it away.
fn is_ours(found: &libc::shmid_ds) -> bool {
    let (rights, uid) = (&found.shm_perm, rustix::process::geteuid().as_raw());
    found.shm_segsz == LEN
        && [rights.uid, rights.cuid] == [uid; 2]
        && rights.mode & 0o777 == PRIVATE_MODE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_stays_until_it_is_removed_and_has_one_user() {
        let name = std::process::id() | 0x7000_0000;
        let made = Segment::make(name);
        assert_eq!(made.is_ok(), *OUTLIVES_PROCESS);
        let Ok(made) = made else { return };
        made[7].store(42, Relaxed);
        assert!(Segment::make(name).is_err());
        drop(made);

        remove_abandoned(Duration::from_secs(3600));
        let found = Segment::find(name).unwrap();
        assert_eq!((found[7].load(Relaxed), found.is_removed()), (42, false));
        // A child that another test is starting has it attached for a moment.
        while !found.is_removed() {
            found.remove();
        }
        assert!(Segment::find(name).is_none());
    }

    #[test]
    fn a_segment_that_others_may_read_is_not_used() {
        let name = std::process::id() | 0x6000_0000;
        let id = get(name, libc::IPC_CREAT | libc::IPC_EXCL | 0o644).unwrap();
        let is_used = Segment::find(name).is_some() || Segment::make(name).is_ok();
        // SAFETY: this command takes no buffer.
        unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
        assert!(!is_used);
    }
}
