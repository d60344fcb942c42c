//! What the kernel says about a whole file system.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use rustix::fs;
use rustix::process::{Resource, getrlimit};

use super::PathFd;

/// The file systems that need different handling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "no system has them all")]
pub enum Family {
    Ext,
    Xfs,
    Btrfs,
    /// f2fs, ZFS or bcachefs.
    OtherDisk,
    /// APFS or HFS+, which give no inode number out twice.
    Apple,
    Fat,
    /// tmpfs or ramfs.
    Memory,
    Overlay,
    Fuse,
    /// Anything else, which may have to ask another machine for every answer.
    Unknown,
}

/// The result of `statfs`.
#[derive(Clone, Copy, Debug)]
pub struct FileSystem {
    pub family: Family,
    pub max_name_len: u64,
    pub block_size: u64,
    pub blocks: u64,
    pub free_blocks: u64,
    pub available_blocks: u64,
    pub files: u64,
    pub free_files: u64,
    id: u64,
}

impl FileSystem {
    #[cfg(not(target_os = "linux"))]
    pub fn of(file: &PathFd) -> io::Result<Self> {
        // Not `statvfs`, whose counts have only 32 bits on macOS.
        let figures = fs::fstatfs(file.on_same_volume())?;
        let family = match &crate::c_text(&figures.f_fstypename)[..] {
            b"apfs" | b"hfs" => Family::Apple,
            b"msdos" | b"exfat" => Family::Fat,
            b"macfuse" | b"osxfuse" => Family::Fuse,
            _ => Family::Unknown,
        };
        Ok(Self {
            family,
            max_name_len: 255,
            block_size: figures.f_bsize.into(),
            blocks: figures.f_blocks,
            free_blocks: figures.f_bfree,
            available_blocks: figures.f_bavail,
            files: figures.f_files,
            free_files: figures.f_ffree,
            id: 0,
        })
    }

    #[cfg(target_os = "linux")]
    pub fn of(file: &PathFd) -> io::Result<Self> {
        let file = file.on_same_volume();
        let family = match fs::fstatfs(file)?.f_type as u32 {
            0xef53 => Family::Ext,
            0x5846_5342 => Family::Xfs,
            0x9123_683e => Family::Btrfs,
            0xf2f5_2010 | 0x2fc1_2fc1 | 0xca45_1a4e => Family::OtherDisk,
            0x4d44 | 0x2011_bab0 => Family::Fat,
            0x0102_1994 | 0x8584_58f6 => Family::Memory,
            0x794c_7630 => Family::Overlay,
            0x6573_5546 => Family::Fuse,
            _ => Family::Unknown,
        };
        let figures = fs::fstatvfs(file)?;
        Ok(Self {
            family,
            max_name_len: figures.f_namemax,
            block_size: figures.f_frsize,
            blocks: figures.f_blocks,
            free_blocks: figures.f_bfree,
            available_blocks: figures.f_bavail,
            files: figures.f_files,
            free_files: figures.f_ffree,
            id: figures.f_fsid,
        })
    }

    /// A number that tells it from other file systems and survives a reboot, if it has one. Many
    /// report their device number as their id, which does not.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn lasting_id(&self, top: &PathFd) -> io::Result<Option<u128>> {
        match self.family {
            Family::Ext | Family::Btrfs => Ok(Some(self.id.into())),
            #[cfg(target_os = "linux")]
            // XFS_IOC_FSGEOMETRY_V1
            Family::Xfs => read_uuid::<112>(top, (b'X', 100), 64),
            _ => Ok(None),
        }
    }

    /// The UUID of the btrfs subvolume that begins at `top`, if that is one and may be opened.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn subvolume_uuid(&self, top: &PathFd) -> io::Result<Option<u128>> {
        match self.family {
            #[cfg(target_os = "linux")]
            // BTRFS_IOC_GET_SUBVOL_INFO, then BTRFS_IOC_FS_INFO for a top one that was made with none.
            Family::Btrfs => match read_uuid::<504>(top, (0x94, 60), 296)? {
                Some(0) => read_uuid::<1024>(top, (0x94, 31), 16),
                uuid => Ok(uuid),
            },
            _ => Ok(None),
        }
    }

    /// The inode number that a directory lists for `.`.
    pub fn listed_inode(directory: &PathFd) -> io::Result<Option<u64>> {
        for entry in fs::Dir::new(directory.open(super::Access::Read)?)? {
            let entry = entry?;
            if entry.file_name() == c"." {
                return Ok(Some(entry.ino()));
            }
        }
        Ok(None)
    }

    /// Whether names on the volume of `file` that differ only in case are the same.
    #[cfg(target_vendor = "apple")]
    pub fn ignores_case(file: &PathFd) -> bool {
        // SAFETY: the call takes no pointer.
        unsafe { libc::fpathconf(file.on_same_volume().as_raw_fd(), libc::_PC_CASE_SENSITIVE) == 0 }
    }

    /// Linux has no one way to ask.
    #[cfg(not(target_vendor = "apple"))]
    pub fn ignores_case(_: &PathFd) -> bool {
        false
    }

    pub fn has_symlinks(&self) -> bool {
        self.family != Family::Fat
    }

    pub fn max_links(&self) -> u32 {
        match self.family {
            Family::Fat => 1,
            Family::Apple => 32_767,
            Family::Btrfs => 65_535,
            Family::Xfs | Family::Memory => i32::MAX as u32,
            _ => 65_000,
        }
    }

    /// The largest file that this process can write here.
    pub fn max_file_size(&self) -> u64 {
        let largest = match self.family {
            Family::Ext => u64::from(u32::MAX) * self.block_size,
            _ => i64::MAX as u64,
        };
        // A write past the process's limit would raise SIGXFSZ.
        largest.min(getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX))
    }
}

/// The UUID at byte `at` of the answer to an ioctl that reads `SIZE` bytes. `None` if `top` is no
/// directory that the server may open, or the kernel lacks the call.
#[cfg(target_os = "linux")]
fn read_uuid<const SIZE: usize>(
    top: &PathFd,
    (kind, number): (u8, u32),
    at: usize,
) -> io::Result<Option<u128>> {
    let directory = match top.status()?.is_dir().then(|| top.open(super::Access::Read)) {
        Some(Err(error)) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error),
        Some(Ok(directory)) => directory,
        _ => return Ok(None),
    };
    let (mut answer, request) = ([0_u8; SIZE], libc::_IOR::<[u8; SIZE]>(kind.into(), number));
    // SAFETY: the request encodes the size of `answer`, and the kernel writes no more than that.
    let result = unsafe { libc::ioctl(directory.as_raw_fd(), request, &raw mut answer) };
    // btrfs can answer 1 on success.
    if result >= 0 {
        return Ok(answer[at..].first_chunk().copied().map(u128::from_ne_bytes));
    }
    let error = io::Error::last_os_error();
    if error.raw_os_error() == Some(libc::ENOTTY) { Ok(None) } else { Err(error) }
}

/// Makes durable everything on the file system that holds `file`.
#[cfg(target_os = "linux")]
pub fn sync_volume(file: &File) -> io::Result<()> {
    Ok(fs::syncfs(file)?)
}

/// Makes durable everything on the file system that holds `file`.
#[cfg(target_vendor = "apple")]
pub fn sync_volume(file: &File) -> io::Result<()> {
    const SYNC_VOLUME_WAIT: libc::c_int = 0x02;
    unsafe extern "C" {
        safe fn fsync_volume_np(fd: libc::c_int, flags: libc::c_int) -> libc::c_int;
    }
    match fsync_volume_np(file.as_raw_fd(), SYNC_VOLUME_WAIT) {
        // This empties the disk's own cache.
        0 => file.sync_all(),
        -1 => Err(io::Error::last_os_error()),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}
