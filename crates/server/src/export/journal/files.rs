//! The journal's two files in the state directory. All of this may wait for the disk.
//!
//! Entries are appended to one file. When that is full or old, it replaces the other. Neither is
//! synced, since each entry is checked when it is read.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use pacenfs_drc::journal::Key;

use super::record::Millis;
use super::recovery::LIFETIME;

const CURRENT: &str = "replies";
const PREVIOUS: &str = "replies.old";
const SET_ASIDE: &str = "replies.damaged";
/// Padded to whole words, as entries are.
pub(super) const HEADING: &[u8; 32] = b"pacenfs replies, format 1\n\0\0\0\0\0\0";
/// The most that [`Files::open`] may be given as a limit.
pub(super) const MAX_LIMIT: u64 = 64 << 20;

pub(super) struct Files {
    folder: PathBuf,
    limit: u64,
    current: Option<Current>,
}

struct Current {
    file: File,
    len: u64,
    /// When this process first appended to it.
    since: Option<Millis>,
}

impl Files {
    /// Also returns what both hold, oldest first, and whether that is undamaged.
    pub fn open(folder: &Path, limit: u64, key: &Key) -> (Self, [Vec<u8>; 2], bool) {
        let mut are_whole = true;
        let contents = [PREVIOUS, CURRENT].map(|name| {
            let (path, mut bytes) = (folder.join(name), Vec::new());
            match read(&path, &mut bytes).and_then(|()| check(&bytes, key)) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    are_whole = false;
                    set_aside(&path, &error);
                }
                _ => {}
            }
            // Entries of another format may mean something else.
            if bytes.starts_with(HEADING) { bytes } else { Vec::new() }
        });
        let len = contents[1].len() as u64;
        let file = options().write(true).open(folder.join(CURRENT)).ok();
        let file = file.filter(|file| len > 0 && file.metadata().is_ok_and(|it| is_private(&it)));
        let current = file.map(|file| Current { file, len, since: None });
        (Self { folder: folder.into(), limit, current }, contents, are_whole)
    }

    /// Appends all of `entries` or none, and puts the file back if it was removed.
    pub fn append(&mut self, entries: &[u8], now: Millis) -> io::Result<()> {
        self.put_back()?;
        let is_over = |it: &Current| {
            it.len >= self.limit || it.since.is_some_and(|since| since + LIFETIME <= now)
        };
        let current = match self.current.take().filter(|current| !is_over(current)) {
            Some(current) => current,
            None => self.begin()?,
        };
        let Current { file, len, since } = self.current.insert(current);
        file.write_all_at(entries, *len).inspect_err(|_| drop(file.set_len(*len)))?;
        *len += entries.len() as u64;
        since.get_or_insert(now);
        Ok(())
    }

    /// Whether the file that it appends to has been removed or replaced.
    pub fn is_lost(&self) -> bool {
        let id = |found: Metadata| (found.dev(), found.ino());
        let named = || fs::symlink_metadata(self.folder.join(CURRENT)).ok().map(id);
        self.current.as_ref().is_some_and(|it| it.file.metadata().ok().map(id) != named())
    }

    pub fn remove(&mut self) {
        self.current = None;
        for name in [PREVIOUS, CURRENT] {
            fs::remove_file(self.folder.join(name)).ok();
        }
    }

    fn begin(&self) -> io::Result<Current> {
        let keep_previous =
            || match fs::rename(self.folder.join(CURRENT), self.folder.join(PREVIOUS)) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                renamed => renamed,
            };
        let file = self.publish(|file| file.write_all(HEADING).and_then(|()| keep_previous()))?;
        Ok(Current { file, len: HEADING.len() as u64, since: None })
    }

    fn put_back(&mut self) -> io::Result<()> {
        let Some(Current { file: lost, len, since }) = self.current.as_ref() else { return Ok(()) };
        if self.is_lost() {
            let mut lost: &File = lost;
            lost.rewind()?;
            let file = self.publish(|file| io::copy(&mut lost.take(*len), file).map(drop))?;
            self.current = Some(Current { file, len: *len, since: *since });
        }
        Ok(())
    }

    /// Makes a new current file, which gets its name once it is filled.
    fn publish(&self, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<File> {
        let path = self.folder.join(CURRENT);
        let draft = path.with_extension("new");
        fs::remove_file(&draft).ok();
        let mut file = options().write(true).create_new(true).mode(0o600).open(&draft)?;
        let published = fill(&mut file).and_then(|()| fs::rename(&draft, path));
        published.map(|()| file).inspect_err(|_| drop(fs::remove_file(&draft)))
    }
}

/// Whatever stands in a file's place is not followed or waited for.
fn options() -> fs::OpenOptions {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

fn is_private(file: &Metadata) -> bool {
    file.mode() & 0o077 == 0
}

fn read(path: &Path, bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut file = options().open(path)?;
    let found = file.metadata()?;
    if !found.is_file() || found.len() > 2 * MAX_LIMIT {
        return Err(io::Error::other("it is not a file of replies"));
    }
    file.read_to_end(bytes).map(drop)
}

fn check(bytes: &[u8], key: &Key) -> io::Result<()> {
    let entries = bytes.strip_prefix(HEADING);
    let entries = entries.ok_or_else(|| io::Error::other("it is damaged, or of another format"))?;
    if key.entries(entries).map(|entry| entry.span.len()).sum::<usize>() != entries.len() {
        return Err(io::Error::other("it is damaged or cut short, or is another export's"));
    }
    Ok(())
}

fn set_aside(path: &Path, why: &io::Error) {
    let outcome = match fs::rename(path, path.with_file_name(SET_ASIDE)) {
        Ok(()) => format!("set it aside as {SET_ASIDE}"),
        Err(error) => format!("cannot set it aside: {error}"),
    };
    tracing::warn!("cannot use all of {path:?}: {why}; {outcome}; a resent change may run twice");
}
