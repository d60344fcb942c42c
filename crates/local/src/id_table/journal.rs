//! The file that keeps the table: a snapshot, and the changes since.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::entry::Entry;
use super::marks::boot_id;
use super::records::Records;

const FILE_NAME: &str = "file-ids";
const HEADING: &str = "pacenfs file ids, format 1\n";
/// The file is written anew when it has grown by its own size, and by this much at least.
const LEAST_GROWTH: usize = 1 << 20;

pub(super) struct Journal {
    path: PathBuf,
    /// `None` if the file has to be written anew before anything is added.
    file: Option<File>,
    room: usize,
}

impl Journal {
    /// Reads the table in `dir` into `records`, if there is one. A damaged heading is an error.
    pub(super) fn open(dir: &Path, records: &mut Records) -> io::Result<Self> {
        let journal = Self { path: dir.join(FILE_NAME), file: None, room: 0 };
        let mut lines = match File::open(&journal.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(journal),
            opened => BufReader::new(opened?),
        };
        let mut line = Vec::new();
        lines.read_until(b'\n', &mut line)?;
        if line != HEADING.as_bytes() {
            let cause = format!("{FILE_NAME} is damaged or from a later release; restore it");
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        let mut is_whole = false;
        let mut boot = None;
        // A crash can cut short or garble only what no client has heard of, which is at the end.
        while let Some(entry) = next_entry(&mut lines, &mut line)? {
            if let Entry::Boot(id) = entry {
                boot = Some(id);
            }
            is_whole = entry == Entry::Closed;
            records.apply(&entry);
        }
        if !is_whole && boot != Some(boot_id()) {
            records.note_power_cut();
        }
        Ok(journal)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it was written, and has been removed since.
    pub(super) fn is_removed(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.metadata().is_ok_and(|it| it.nlink() == 0))
    }

    /// Whether the next write should be [`replace`](Self::replace).
    pub(super) fn needs_snapshot(&self) -> bool {
        self.file.is_none() || self.room == 0 || self.is_removed()
    }

    pub(super) fn append(&mut self, lines: &str, sync: bool) -> io::Result<()> {
        // After a failure, nobody knows what the file holds.
        let mut file = self.file.take().ok_or(io::ErrorKind::NotFound)?;
        file.write_all(lines.as_bytes())?;
        if sync {
            file.sync_data()?;
        }
        (self.file, self.room) = (Some(file), self.room.saturating_sub(lines.len()));
        Ok(())
    }

    /// Makes `lines` the whole table, durably and at one stroke.
    pub(super) fn replace(&mut self, lines: &str) -> io::Result<()> {
        self.file = None;
        let draft = self.path.with_extension("new");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        write!(file, "{HEADING}{}{lines}", Entry::Boot(boot_id()))?;
        file.sync_all()?;
        fs::rename(&draft, &self.path)?;
        self.path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())?;
        (self.file, self.room) = (Some(file), lines.len().max(LEAST_GROWTH));
        Ok(())
    }
}

fn next_entry(lines: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<Option<Entry>> {
    line.clear();
    lines.read_until(b'\n', line)?;
    Ok(Entry::parse(line))
}
