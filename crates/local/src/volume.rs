//! The file systems within an export, and how their files get lasting ids.
//!
//! Ids end up in clients' handles, so the ways of deriving them must never change.

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use pacenfs_os::fs::{Family, FileSystem, HandleKind, KernelHandle, PathFd, Status, Time};
use pacenfs_os::mounts::MountTable;
use pacenfs_store::FileId;
use siphasher::sip::SipHasher13;

use super::borders::{AUTOMOUNTER, kind_of};

/// A file's volume and inode number: what a directory listing reveals of its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(Rust, packed(4))]
pub(super) struct Key {
    pub inode: u64,
    pub volume: u32,
}

impl From<FileId> for Key {
    fn from(id: FileId) -> Self {
        Self { inode: id.inode, volume: id.volume }
    }
}

/// Where generations come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Generations {
    Handle(HandleKind),
    BirthTime,
    Missing,
}

/// One mounted file system or btrfs subvolume.
#[derive(Clone, Copy, Debug)]
pub(super) struct Volume {
    pub id: u32,
    pub family: Family,
    /// Whether its files have their ids from the `id_table`, since its own numbers will not do.
    pub is_recorded: bool,
    /// Whether its directories are where an automounter mounts.
    pub is_automounter: bool,
    /// What the mount table calls its file system, until that is unmounted. Subvolumes share it.
    pub file_system: u64,
    /// The inode number of the directory where it begins.
    pub top: u64,
    /// Tells apart the stores of this process. Between two of them it may have been mounted anew.
    pub opening: u32,
    /// The volume at the top of its mount: itself, unless it is a subvolume within one.
    mount: u32,
    device: u64,
    generations: Generations,
}

impl Volume {
    /// The export's own file system.
    pub(super) fn root(top: &PathFd, status: &Status, use_handles: bool) -> io::Result<Self> {
        static OPENINGS: AtomicU32 = AtomicU32::new(0);
        let volume = Self::probe(0, FileSystem::of(top)?.family, top, status, use_handles)?;
        Ok(Self { opening: OPENINGS.fetch_add(1, Relaxed), ..volume })
    }

    /// The volume that begins at `top`, which has `name` in the directory `parent` of this one.
    /// `settle` gives the id that was kept for a mark, or else keeps the one that it is offered.
    pub(super) fn nested(
        &self,
        (top, status): (&PathFd, &Status),
        (parent, name): (Key, &[u8]),
        use_handles: bool,
        settle: impl FnOnce(u64, u32) -> u32,
    ) -> io::Result<Self> {
        let file_system = FileSystem::of(top)?;
        // A subvolume can be renamed, and has an id of its own. A mount point cannot, and its place
        // tells apart file systems that have no id, or the same one.
        let place = place_bytes(parent, name);
        let is_btrfs = file_system.family == Family::Btrfs;
        let lasting = file_system.lasting_id(top)?;
        let lasting = lasting.unwrap_or(status.born.map_or(0, birth_generation).into());
        let own = volume_id(lasting, if is_btrfs { &[] } else { &place });
        let mut volume = Self::probe(own, file_system.family, top, status, use_handles)?;
        // What `own` is made of changes with the kernel on btrfs, and with each mount on exFAT.
        let is_mounted = status.is_mount_root || !is_btrfs || self.family != Family::Btrfs;
        let within = if is_mounted { place } else { self.mount.to_le_bytes().into() };
        if let Some(uuid) = file_system.subvolume_uuid(top)?.or(volume.is_recorded.then_some(0)) {
            volume.id = settle(mark(uuid, &within), own);
        }
        volume.mount = if is_mounted { volume.id } else { self.mount };
        Ok(Self { opening: self.opening, ..volume })
    }

    fn probe(
        id: u32,
        family: Family,
        top: &PathFd,
        status: &Status,
        use_handles: bool,
    ) -> io::Result<Self> {
        let (kind, birth_time_lasts) = match family {
            // The first write to a file of a lower layer gives it a new birth time.
            Family::Overlay => (Some(HandleKind::Identifying), false),
            // Their handles last only as long as the kernel caches the file.
            Family::Fuse | Family::Fat => (None, true),
            _ => (Some(HandleKind::Exportable), true),
        };
        let mut generations = match status.born {
            Some(_) if birth_time_lasts => Generations::BirthTime,
            _ => Generations::Missing,
        };
        if let Some(kind) = kind.filter(|_| use_handles) {
            match top.handle_of(c"", kind) {
                Ok(_) => generations = Generations::Handle(kind),
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => return Err(error),
                Err(_) => {}
            }
        }
        let listed = || FileSystem::listed_inode(top).ok().flatten();
        // Files that are made within one tick of the clock share a birth time.
        let tells_files_apart =
            matches!(generations, Generations::Handle(_)) || family == Family::Apple;
        let is_recorded = !(tells_files_apart && inodes_last(family, status.inode, listed));
        let (device, file_system) =
            (status.device, MountTable::current()?.device_of(top, status.device)?);
        let is_automounter = kind_of(top)?.as_deref() == Some(AUTOMOUNTER);
        let top = status.inode;
        Ok(Self {
            id,
            family,
            is_recorded,
            is_automounter,
            file_system,
            top,
            opening: 0,
            mount: id,
            device,
            generations,
        })
    }

    /// Whether a file that was reached from one of this volume's directories is on it too.
    pub(super) fn holds(&self, file: &Status) -> bool {
        // On overlayfs a file may show the device of its layer.
        file.device == self.device
            || self.family == Family::Overlay && !file.is_dir() && !file.is_mount_root
    }

    /// Whether the kernel answers for a file that it has cached without asking anyone, and keeps
    /// true link counts.
    pub(super) fn is_local(&self) -> bool {
        !matches!(self.family, Family::Fuse | Family::Unknown)
    }

    /// Whether nothing here ever waits for a disk.
    pub(super) fn is_in_memory(&self) -> bool {
        self.family == Family::Memory
    }

    /// Whether it keeps its own data, rather than passing calls on to something else.
    pub(super) fn is_native(&self) -> bool {
        self.is_local() && self.family != Family::Overlay
    }

    /// Whether the kernel caches a status for each name of `file`. A change through one name then
    /// shows late through the others, even in the count of links.
    pub(super) fn caches_by_name(&self, file: &Status) -> bool {
        self.family == Family::Fuse && !file.is_dir()
    }

    /// Whether `file` has lost its last name.
    pub(super) fn has_removed(&self, file: &Status) -> bool {
        file.links == 0 && self.is_local()
    }

    pub(super) fn device(&self) -> u64 {
        self.device
    }

    pub(super) fn key(&self, inode: u64) -> Key {
        Key { inode, volume: self.id }
    }

    /// The id that the file system's own numbers give `file`.
    pub(super) fn identify(&self, file: &PathFd, status: &Status) -> io::Result<FileId> {
        Ok(self.id_from(status, self.handle(file)?.as_ref()))
    }

    /// The kernel's handle for `file`, where that lasts.
    pub(super) fn handle(&self, file: &PathFd) -> io::Result<Option<KernelHandle>> {
        match self.generations {
            Generations::Handle(kind) => file.handle_of(c"", kind).map(Some),
            _ => Ok(None),
        }
    }

    /// Whether its ids are made of the handles that the kernel opens files by.
    pub(super) fn has_kernel_ids(&self) -> bool {
        self.generations == Generations::Handle(HandleKind::Exportable) && !self.is_recorded
    }

    /// The id of the entry `name` of `dir` without opening it, if that can be sure to describe the
    /// same file as `status`.
    pub(super) fn identify_entry(
        &self,
        dir: &PathFd,
        name: &[u8],
        status: &Status,
    ) -> Option<FileId> {
        let Generations::Handle(kind) = self.generations else {
            return Some(self.id_from(status, None));
        };
        let handle = self.is_native().then(|| dir.handle_of(name, kind))?.ok()?;
        handle.words().contains(&(status.inode as u32)).then(|| self.id_from(status, Some(&handle)))
    }

    fn id_from(&self, status: &Status, handle: Option<&KernelHandle>) -> FileId {
        let generation = match (handle, status.born) {
            (Some(handle), _) => handle.folded(),
            (None, Some(born)) if self.generations == Generations::BirthTime => {
                birth_generation(born)
            }
            (None, _) => 0,
        };
        FileId { volume: self.id, inode: status.inode, generation }
    }
}

/// Whether files keep their inode numbers, given a directory's number and the one that it lists.
fn inodes_last(family: Family, inode: u64, listed: impl FnOnce() -> Option<u64>) -> bool {
    match family {
        Family::Fat | Family::Fuse => false,
        // With layers on several file systems and no `xino`, it makes up a directory's number each
        // time that it reads it in, and lists the layer's.
        Family::Overlay => listed().is_none_or(|listed| listed == inode),
        _ => true,
    }
}

fn birth_generation((seconds, nanoseconds): Time) -> u32 {
    (seconds as u32).wrapping_mul(1_000_000_007).wrapping_add(nanoseconds)
}

fn place_bytes(Key { inode, volume }: Key, name: &[u8]) -> Vec<u8> {
    [&volume.to_le_bytes()[..], &inode.to_le_bytes(), name].concat()
}

fn mark(lasting: u128, place: &[u8]) -> u64 {
    SipHasher13::new_with_key(&lasting.to_le_bytes()).hash(place)
}

/// Never zero, which is the export's own.
fn volume_id(lasting: u128, place: &[u8]) -> u32 {
    (mark(lasting, place) as u32).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inode_numbers_are_not_trusted_on_fat_fuse_or_an_overlay_that_makes_them_up() {
        assert!(!inodes_last(Family::Fat, 7, || Some(7)));
        assert!(!inodes_last(Family::Fuse, 7, || Some(7)));
        assert!(!inodes_last(Family::Overlay, 7, || Some(8)));
        assert!(inodes_last(Family::Overlay, 7, || Some(7)));
        assert!(inodes_last(Family::Btrfs, 7, || Some(8)));
    }

    #[test]
    fn ids_are_derived_as_in_the_first_release() {
        assert_eq!(birth_generation((1_700_000_000, 5)), 4_218_787_589);
        assert_eq!(volume_id(7, &[]), 3_475_845_516);
        assert_eq!(volume_id(7, &place_bytes(Key { inode: 2, volume: 0 }, b"disk")), 1_171_120_168);
    }
}
