//! Reading a directory from its start.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;

use rustix::fs::Dir;

use crate::fs::{Entry, Family};

/// An open directory.
pub struct Entries(File);

impl Entries {
    /// POSIX has no such offsets: what `telldir` says holds for one open directory only.
    pub fn has_lasting_offsets(_: Family) -> bool {
        false
    }

    /// There is nothing at any `offset` but zero.
    pub fn from_offset(directory: File, offset: u64) -> Option<Self> {
        (offset == 0).then_some(Self(directory))
    }

    /// Shows `visit` each entry but `.` and `..`. Returns whether it got to the end.
    pub fn visit(
        self,
        _batch_bytes: usize,
        mut visit: impl FnMut(Entry<'_>) -> ControlFlow<()>,
    ) -> io::Result<bool> {
        for entry in Dir::new(self.0)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            let entry = Entry { name, inode: entry.ino(), kind: entry.file_type(), next: 0 };
            if !matches!(name, b"." | b"..") && visit(entry).is_break() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
