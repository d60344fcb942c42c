//! The audit log's file, and the lines that it has yet to take.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::lines::{self, Note};

pub(super) struct LogFile {
    path: PathBuf,
    file: File,
    pub unwritten: Vec<u8>,
    /// How much of the first line of `unwritten` the file has.
    torn: usize,
}

impl LogFile {
    pub fn start(path: &Path) -> io::Result<Self> {
        let (file, end) = open(path)?;
        let mut log = Self { path: path.into(), file, unwritten: Vec::new(), torn: 0 };
        let may_lack_lines = !end.is_empty() && !end.ends_with(lines::END_OF_STOP);
        if may_lack_lines {
            tracing::warn!(
                "the last server did not close the audit log, which may lack its last lines"
            );
        }
        log.end_torn_line(&end);
        lines::note(Note::Start { may_lack_lines }, &mut log.unwritten);
        Ok(log)
    }

    /// If it fails, the old file stays in use.
    pub fn reopen(&mut self) -> io::Result<()> {
        let (file, end) = open(&self.path)?;
        (self.file, self.torn) = (file, 0);
        self.end_torn_line(&end);
        // So that a crash shows, even if nothing else is written before it.
        lines::note(Note::Reopen, &mut self.unwritten);
        Ok(())
    }

    fn end_torn_line(&mut self, end: &[u8]) {
        if end.last().is_some_and(|&byte| byte != b'\n') && self.unwritten.first() != Some(&b'\n') {
            self.unwritten.insert(0, b'\n');
        }
    }

    pub fn is_behind(&self) -> bool {
        !self.unwritten.is_empty()
    }

    /// What the disk refuses is kept for the next time.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.is_behind() && self.file.metadata().is_ok_and(|it| it.is_file() && it.nlink() == 0)
        {
            self.reopen()?;
            tracing::warn!("the audit log {:?} was removed, and is begun anew", self.path);
        }
        let mut done = self.torn;
        let result = loop {
            if done == self.unwritten.len() {
                break Ok(());
            }
            match self.file.write(&self.unwritten[done..]) {
                Ok(0) => break Err(ErrorKind::WriteZero.into()),
                Ok(len) => done += len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => break Err(error),
            }
        };
        let last_break = self.unwritten[..done].iter().rposition(|&byte| byte == b'\n');
        self.torn = done - self.unwritten.drain(..last_break.map_or(0, |at| at + 1)).len();
        result
    }

    /// The error comes with the number of lines that are lost.
    pub fn close(mut self) -> Result<(), (io::Error, usize)> {
        lines::note(Note::Stop, &mut self.unwritten);
        let flushed = self.flush();
        // A pipe cannot be synced.
        if let Err(error) = self.file.sync_data()
            && error.kind() != ErrorKind::InvalidInput
        {
            tracing::error!("cannot sync the audit log {:?}: {error}", self.path);
        }
        flushed.map_err(|error| (error, self.unwritten.iter().filter(|&&it| it == b'\n').count()))
    }
}

/// The file, and its last bytes if it has any that can be read.
fn open(path: &Path) -> io::Result<(File, Vec<u8>)> {
    let file = File::options().append(true).create(true).mode(0o600).open(path)?;
    let len = file.metadata()?.len();
    let mut end = vec![0; len.min(lines::END_OF_STOP.len() as u64) as usize];
    let start = len - end.len() as u64;
    if len > 0 && File::open(path).and_then(|file| file.read_exact_at(&mut end, start)).is_err() {
        end.clear();
    }
    Ok((file, end))
}
