//! Telling whether a file is one that was seen before, where its inode number does not tell.
//!
//! The marks are stored, so the ways of deriving them must never change.

use std::io;
use std::sync::LazyLock;

use pacenfs_os::fs::{Family, HandleKind, KernelHandle, PathFd, Status, Time};
use siphasher::sip::SipHasher13;

use crate::volume::Volume;

/// FAT keeps local time, so another time zone moves its times by a multiple of this.
const TIME_ZONE_STEP: i64 = 15 * 60;
/// In nanoseconds. FAT stores nothing finer, though exFAT shows more while it caches a new file.
const FAT_TICK: u32 = 10_000_000;

static PROCESS: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));
static BOOT: LazyLock<u64> = LazyLock::new(|| {
    std::fs::read("/proc/sys/kernel/random/boot_id").map_or(*PROCESS, |id| hash_bytes(&id))
});

/// Tells this boot from any other. Where the system does not say, each process is a boot.
pub(super) fn boot_id() -> u64 {
    *BOOT
}

/// What a file looked like. All but `kind` and `inode` are hashes, and zero where unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub kind: u32,
    /// The inode number, or what stands in for it. A file that has moved is looked up by it.
    pub inode: u64,
    /// What stays the same for the file's life: its birth time, or overlayfs's handle.
    pub lasting: u64,
    /// What is this file's alone for as long as the kernel caches it.
    pub cached: u64,
    /// Its modification time, and its size unless it is a directory.
    pub content: u64,
    /// Its change time. Zero after a power cut, which may have taken back any change.
    pub changed: u64,
    /// Its directory's change time, which moves when a name there gets another file.
    pub directory: u64,
}

/// A file as it looks now.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sighting {
    pub marks: Marks,
    pub is_dir: bool,
    pub has_other_names: bool,
    /// Whether the file system has the inode number from its storage, as far as one can tell.
    pub has_real_inode: bool,
    /// Whether that number is sure to stay for the file's life.
    pub has_firm_inode: bool,
    /// Whether its modification time is fine enough to be this file's alone.
    pub has_fine_time: bool,
    /// Within one such setting, a real inode number does not change. It is not stored.
    pub setting: u64,
}

impl Sighting {
    /// `directory` is the one that it was found in, if that is on the same volume.
    pub(crate) fn of(
        file: &PathFd,
        status: &Status,
        volume: &Volume,
        directory: Option<&Status>,
    ) -> io::Result<Self> {
        let (content, changed) = stamps(status);
        let has_real_inode = !matches!(volume.family, Family::Fat | Family::Memory);
        let tick = if volume.family == Family::Fat { FAT_TICK } else { 1 };
        // exFAT gives its top directory the time of the mount.
        let born = status.born.filter(|_| !status.is_mount_root).map_or(0, |(seconds, nanos)| {
            hash_time((seconds % TIME_ZONE_STEP, nanos - nanos % tick))
        });
        let run = PROCESS.wrapping_add(volume.opening.into());
        let mut seen = Self {
            marks: Marks {
                kind: kind_bits(status),
                inode: status.inode,
                lasting: born,
                // A number from the storage goes to the next file at once; a made-up one does not.
                cached: match has_real_inode {
                    true => 0,
                    false => hash(&[boot_id(), status.device, status.inode]),
                },
                content,
                changed,
                directory: directory.map_or(0, |directory| hash_time(directory.changed)),
            },
            is_dir: status.is_dir(),
            has_other_names: !status.is_dir() && status.links > 1,
            has_real_inode,
            has_firm_inode: has_real_inode && volume.is_native(),
            has_fine_time: !status.modified.1.is_multiple_of(FAT_TICK),
            setting: hash(&[run, directory.map_or(status.device, |it| it.inode)]),
        };
        match volume.family {
            Family::Overlay => seen.look_through_overlay(volume.handle(file)?, directory),
            Family::Fuse => {
                if let Ok(node) = file.handle_of(c"", HandleKind::Exportable) {
                    seen.note_fuse_node(node.words(), status.device, run);
                }
            }
            _ => {}
        }
        Ok(seen)
    }

    /// A file's first write gives it a new birth time, and its directory a new change time.
    fn look_through_overlay(&mut self, handle: Option<KernelHandle>, directory: Option<&Status>) {
        let marks = &mut self.marks;
        marks.directory = directory.map_or(0, |directory| hash_time(directory.modified));
        let born = std::mem::take(&mut marks.lasting);
        if born != 0 {
            marks.cached = hash(&[born, if self.is_dir { 0 } else { marks.inode }]);
        }
        self.has_real_inode = !self.is_dir;
        if let Some(handle) = handle {
            marks.lasting = hash_words(handle.words());
            (marks.inode, self.has_real_inode, self.has_firm_inode) = (marks.lasting, true, true);
        }
    }

    fn note_fuse_node(&mut self, node: &[u32], device: u64, run: u64) {
        // A daemon with no inode numbers shows its node numbers, which start over at each mount.
        self.has_real_inode = node.get(1) != Some(&(self.marks.inode as u32));
        let period = if self.has_real_inode { boot_id() } else { run };
        self.marks.cached = hash(&[period, device, self.marks.inode, hash_words(node)]);
    }

    /// Whether `other`, seen at the same moment through a descriptor, is this very file.
    pub(crate) fn is(&self, other: &Self) -> bool {
        // FUSE gives each of a file's names a node of its own.
        let are_linked = [self, other].iter().all(|it| it.has_other_names && it.has_real_inode);
        self.marks.inode == other.marks.inode
            && (self.marks.cached == other.marks.cached || are_linked)
    }

    pub(super) fn is_cached_as(&self, old: &Marks) -> bool {
        old.cached != 0 && self.marks.cached == old.cached
    }

    /// Whether this is the file that had the `old` marks under the same name, if they show it.
    pub(super) fn is_surely(&self, old: &Marks) -> Option<bool> {
        let new = &self.marks;
        if new.kind != old.kind {
            return Some(false);
        }
        if new.lasting != 0 && old.lasting != 0 {
            // Files that are made together share a birth time.
            return match new.lasting == old.lasting {
                false => Some(false),
                true if self.has_firm_inode => Some(new.inode == old.inode),
                true => self.is_cached_as(old).then_some(true),
            };
        }
        let may_be_twin = !self.has_fine_time && self.has_real_inode && new.inode != old.inode;
        let is_unchanged = (new.content, new.changed) == (old.content, old.changed);
        (self.is_cached_as(old) || is_unchanged && !may_be_twin).then_some(true)
    }

    /// The same, for a file that was either changed or replaced while the kernel had forgotten it.
    /// In doubt it is another: a stale handle is better than one that names the wrong file.
    pub(super) fn is_presumably(&self, old: &Marks, old_setting: u64) -> bool {
        let (new, has_same_inode) = (&self.marks, self.marks.inode == old.inode);
        if new.lasting != 0 && new.lasting == old.lasting {
            return true;
        }
        if self.is_dir && self.has_real_inode && !has_same_inode && self.setting == old_setting {
            return false;
        }
        // A power cut can take back any change to a file, but not renumber it.
        let may_be_set_back = old.changed == 0
            && (has_same_inode || !self.has_real_inode || new.content == old.content);
        // overlayfs keeps the modification time of a directory that it copies up.
        let is_time_enough = self.is_dir || !self.has_real_inode && self.has_fine_time;
        let has_same_data = is_time_enough && new.content == old.content;
        new.directory == old.directory || may_be_set_back || has_same_data
    }

    /// Whether this is the file that had the `old` marks under another name.
    pub(super) fn is_renamed(&self, old: &Marks) -> bool {
        let new = &self.marks;
        let (is_cached, has_same_content) = (self.is_cached_as(old), new.content == old.content);
        (new.kind, new.inode) == (old.kind, old.inode)
            && if new.lasting != 0 && old.lasting != 0 {
                new.lasting == old.lasting && (is_cached || self.has_real_inode)
            } else {
                is_cached && (self.is_dir || has_same_content)
                    || self.has_real_inode && self.has_fine_time && has_same_content
            }
    }
}

#[allow(clippy::useless_conversion, reason = "a mode has 16 bits on macOS")]
fn kind_bits(status: &Status) -> u32 {
    status.kind.as_raw_mode().into()
}

/// The marks `content` and `changed`.
pub(super) fn stamps(status: &Status) -> (u64, u64) {
    let size = if status.is_dir() { 0 } else { status.size };
    (hash(&[size, hash_time(status.modified)]), hash_time(status.changed))
}

fn hash_time((seconds, nanoseconds): Time) -> u64 {
    hash(&[seconds as u64, nanoseconds.into()])
}

fn hash_words(words: &[u32]) -> u64 {
    hash_bytes(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
}

fn hash(numbers: &[u64]) -> u64 {
    hash_bytes(&numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>())
}

/// Never zero.
fn hash_bytes(bytes: &[u8]) -> u64 {
    SipHasher13::new().hash(bytes).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_derived_as_in_format_1() {
        assert_eq!(hash_time((1_700_000_000, 5)), 13_286_260_021_845_326_646);
        assert_eq!(hash_words(&[1, 2, 3]), 646_939_227_381_880_718);
    }
}
