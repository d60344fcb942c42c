//! What is mounted where.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::exports_file::words::unescape;
use crate::os::fs::Anchor;
use crate::os::mounts::{self, Mounts};

/// Names one mount, for as long as it is mounted or a file on it is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MountId(u64);

impl MountId {
    /// The mount that `file` was opened on.
    pub fn of(file: &Anchor) -> io::Result<Self> {
        mounts::of(file.on_same_volume()).map(Self)
    }
}

#[derive(Debug, Default)]
pub(crate) struct MountTable(pub(super) Mounts);

impl MountTable {
    pub fn read() -> io::Result<Self> {
        mounts::list(|table| Self::parse(table).0).map(Self)
    }

    /// Reads the first and fifth field of each line; see proc_pid_mountinfo(5).
    pub(super) fn parse(table: &[u8]) -> Self {
        let mount = |line: &[u8]| {
            let mut fields = line.split(|&byte| byte == b' ');
            let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
            Some((id, OsString::from_vec(unescape(fields.nth(3)?)).into()))
        };
        Self(table.split(|&byte| byte == b'\n').filter_map(mount).collect())
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        self.0.iter().any(|(_, point)| point == path)
    }

    /// The mount points below `dir`.
    pub(super) fn inside(&self, dir: &Path) -> impl Iterator<Item = &PathBuf> {
        let points = self.0.iter().map(|(_, point)| point);
        points.filter(move |point| *point != dir && point.starts_with(dir))
    }

    /// Whether `dir`, which was opened on the mount `opened_on`, may be served by an export that
    /// needs `required` mounted. It may not if what was opened is the directory underneath, as
    /// happens when the mount came just after.
    pub fn admits(&self, required: &Path, dir: &Path, opened_on: MountId) -> bool {
        let is_on_it =
            |(id, point): &(u64, PathBuf)| *id == opened_on.0 && point.starts_with(required);
        self.is_mount_point(required) && (!dir.starts_with(required) || self.0.iter().any(is_on_it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOT: &str = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
    const DISK: &str = "31 20 8:17 / /mnt/my\\040disk rw shared:1 - xfs /dev/sdb1 rw\n";

    fn admits(table: &[&str], dir: &str, opened_on: u64) -> bool {
        let table = MountTable::parse(table.concat().as_bytes());
        table.admits(Path::new("/mnt/my disk"), Path::new(dir), MountId(opened_on))
    }

    #[test]
    fn a_directory_is_admitted_only_while_its_disk_is_mounted() {
        for dir in ["/mnt/my disk", "/mnt/my disk/photos"] {
            assert!(admits(&[ROOT, DISK], dir, 31));
            assert!(!admits(&[ROOT], dir, 20), "never mounted");
            assert!(!admits(&[ROOT], dir, 31), "unmounted since it was opened");
        }
    }

    #[test]
    fn the_directory_underneath_is_not_admitted_once_the_disk_is_mounted() {
        assert!(!admits(&[ROOT, DISK], "/mnt/my disk", 20));
        let covering = "40 20 0:50 / /mnt rw - tmpfs tmpfs rw\n";
        assert!(!admits(&[ROOT, DISK, covering], "/mnt/my disk", 40));
    }

    #[test]
    fn a_directory_elsewhere_can_wait_for_a_disk_too() {
        assert!(admits(&[ROOT, DISK], "/srv", 20));
        assert!(!admits(&[ROOT], "/srv", 20));
    }

    #[test]
    fn an_open_directory_is_found_in_the_kernels_table() {
        let (table, proc) = (MountTable::read().unwrap(), Path::new("/proc"));
        let mount_of = |path| MountId::of(&Anchor::directory(Path::new(path)).unwrap()).unwrap();
        assert!(table.admits(proc, proc, mount_of("/proc")));
        assert!(!table.admits(proc, proc, mount_of("/")));
    }
}
