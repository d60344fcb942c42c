//! Reading a directory from one of the file system's own offsets.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use rustix::fs::{self, RawDir, SeekFrom};

use crate::fs::{Entry, Family};

/// Room for the longest entry, whatever the buffer's alignment.
const SMALLEST_BUFFER: usize = 512;

/// tmpfs got lasting offsets in Linux 6.6, but until 6.14 they could skip or repeat names.
static IS_RECENT_KERNEL: LazyLock<bool> = LazyLock::new(|| {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge([6, 14])
});

/// An open directory.
pub struct Entries(File);

impl Entries {
    /// Whether an offset on this kind of file system keeps its meaning while names come and go.
    /// The others count entries.
    pub fn has_lasting_offsets(family: Family) -> bool {
        match family {
            Family::Overlay | Family::Fuse | Family::Unknown => false,
            Family::Memory => *IS_RECENT_KERNEL,
            _ => true,
        }
    }

    /// Starts at `offset`. There is nothing at one that the file system rejects.
    pub fn from_offset(directory: File, offset: u64) -> Option<Self> {
        let reached = offset == 0 || fs::seek(&directory, SeekFrom::Start(offset)).is_ok();
        reached.then_some(Self(directory))
    }

    /// Shows `visit` each entry but `.` and `..`, fetching about `batch_bytes` at a time. Returns
    /// whether it got to the end.
    pub fn visit(
        self,
        batch_bytes: usize,
        mut visit: impl FnMut(Entry<'_>) -> ControlFlow<()>,
    ) -> io::Result<bool> {
        let mut buffer = Vec::with_capacity(batch_bytes.max(SMALLEST_BUFFER));
        let mut entries = RawDir::new(&self.0, buffer.spare_capacity_mut());
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let (name, next) = (entry.file_name().to_bytes(), entry.next_entry_cookie());
            let entry = Entry { name, inode: entry.ino(), kind: entry.file_type(), next };
            if !matches!(name, b"." | b"..") && visit(entry).is_break() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
