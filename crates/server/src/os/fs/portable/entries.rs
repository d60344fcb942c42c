//! Reading a directory from a position that outlives the descriptor.
//!
//! POSIX has none: what `telldir` says holds for one open directory only. So an entry's position is
//! a hash of its name, which no other change moves, and each call reads the whole directory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io;
use std::ops::ControlFlow;

use rustix::fs::Dir;
use siphasher::sip::SipHasher13;

use crate::os::fs::Entry;

/// An open directory.
pub(crate) struct Entries {
    directory: File,
    after: u64,
}

impl Entries {
    /// Starts at `offset`.
    pub(crate) fn from_offset(directory: File, offset: u64) -> Option<Self> {
        Some(Self { directory, after: offset })
    }

    /// Shows `visit` each entry but `.` and `..`. Returns whether it got to the end.
    pub(crate) fn visit(
        self,
        _batch_bytes: usize,
        mut visit: impl FnMut(Entry<'_>) -> ControlFlow<()>,
    ) -> io::Result<bool> {
        let (mut entries, mut order) = (Vec::new(), Vec::new());
        for entry in Dir::new(self.directory)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            let next = position(name);
            if next > self.after && !matches!(name, b"." | b"..") {
                order.push(Reverse((next, entries.len())));
                entries.push(entry);
            }
        }
        let mut order = BinaryHeap::from(order);
        while let Some(Reverse((next, index))) = order.pop() {
            let entry = &entries[index];
            let (name, inode, kind) =
                (entry.file_name().to_bytes(), entry.ino(), entry.file_type());
            if visit(Entry { name, inode, kind, next }).is_break() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Never zero, and positive as a signed number. Clients keep it across a restart of the server.
fn position(name: &[u8]) -> u64 {
    (SipHasher13::new().hash(name) >> 1).max(1)
}
