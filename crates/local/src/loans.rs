//! A loan of mode bits, and the record by which the next start takes back one that a crash left.
//!
//! The record is empty between loans. During one it has a header, and a line for each file: its
//! inode number, its true mode and the lent bits in octal, and its path below the export in hex.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pacenfs_os::fs::{PathFd, Status};

use super::root::Root;

const FILE_NAME: &str = "lent-modes";
const HEADER: &str = "pacenfs lent modes 1\n";
/// A write by another program may clear these meanwhile.
const SET_IDS: u32 = 0o6000;

/// The bits that a file has been given beyond its true mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Loan {
    pub inode: u64,
    pub mode: u32,
    pub bits: u32,
}

impl Loan {
    /// Whether `file` is the borrower, and no one has given it another mode.
    pub(super) fn is_held_by(&self, file: &Status) -> bool {
        file.inode == self.inode && (file.mode ^ (self.mode | self.bits)) & !SET_IDS == 0
    }

    pub(super) fn take_back(&self, file: &PathFd) -> io::Result<()> {
        let now = file.status()?;
        if self.is_held_by(&now) { file.set_mode(now.mode & !self.bits) } else { Ok(()) }
    }
}

pub(super) struct Record {
    path: PathBuf,
    root: Arc<Root>,
}

impl Record {
    /// Takes back the loans that the record in `state_dir` has for the export at `root`.
    pub(super) fn recover(state_dir: &Path, root: Arc<Root>) -> io::Result<Self> {
        let record = Self { path: state_dir.join(FILE_NAME), root };
        let text = match fs::read(&record.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            text => text?,
        };
        if text.is_empty() {
            return Ok(record);
        }
        let loans = parse(&String::from_utf8_lossy(&text))?;
        let files: Vec<_> = loans.iter().map(|(_, path)| record.open(path).ok()).collect();
        let borrowers: Vec<_> = loans
            .iter()
            .zip(&files)
            .filter_map(|((loan, _), file)| {
                let is_it = |file: &&PathFd| file.status().is_ok_and(|it| it.inode == loan.inode);
                let in_place = file.as_ref().filter(is_it).and_then(|file| file.again().ok());
                // The loan may have been for moving it into another of them.
                let moved = || files.iter().flatten().find_map(|dir| entry(dir, loan.inode));
                Some((loan, in_place.or_else(moved)?))
            })
            .collect();
        // Parents come first, and may have to be searched.
        for (loan, file) in borrowers.iter().rev() {
            if let Err(error) = loan.take_back(file) {
                tracing::error!(
                    "cannot set inode {} back to mode {:o}: {error}",
                    loan.inode,
                    loan.mode
                );
            }
        }
        record.clear()?;
        Ok(record)
    }

    fn open(&self, path: &[u8]) -> io::Result<PathFd> {
        let mut names = path.split(|byte| *byte == b'/').filter(|it| !matches!(*it, b"" | b".."));
        names.try_fold(self.root.open()?.node.fd.again()?, |dir, name| dir.child(name))
    }

    /// Returns when the record is durable.
    pub(super) fn write(&self, loans: &[(&PathFd, Loan)]) -> io::Result<()> {
        let (root, mut text) = (self.root.open()?.node.fd.last_path()?, HEADER.to_owned());
        for (file, Loan { inode, mode, bits }) in loans {
            let path = file.last_path()?;
            let path = hex::encode(path.strip_prefix(&*root).ok_or(io::ErrorKind::NotFound)?);
            text += &format!("{inode} {mode:o} {bits:o} {path}\n");
        }
        let is_new = !self.path.exists();
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&self.path)?;
        file.write_all(text.as_bytes())?;
        file.sync_data()?;
        self.path.parent().filter(|_| is_new).map_or(Ok(()), |dir| File::open(dir)?.sync_all())
    }

    pub(super) fn clear(&self) -> io::Result<()> {
        File::options().write(true).truncate(true).open(&self.path).map(drop)
    }
}

/// The entry of `dir` that has this inode number.
fn entry(dir: &PathFd, inode: u64) -> Option<PathFd> {
    use std::os::unix::ffi::OsStrExt;

    let entries = fs::read_dir(std::ffi::OsStr::from_bytes(&dir.last_path().ok()?)).ok()?;
    let mut children = entries.flatten().filter_map(|it| dir.child(it.file_name().as_bytes()).ok());
    children.find(|child| child.status().is_ok_and(|it| it.inode == inode))
}

/// What a crash cut short counts for nothing: no bit is lent before its record is whole.
fn parse(text: &str) -> io::Result<Vec<(Loan, Vec<u8>)>> {
    let line = |line: &str| {
        let mut fields = line.strip_suffix('\n')?.split(' ');
        let inode = fields.next()?.parse().ok()?;
        let mut octal = || u32::from_str_radix(fields.next()?, 8).ok();
        let loan = Loan { inode, mode: octal()?, bits: octal()? };
        Some((loan, hex::decode(fields.next()?).ok()?))
    };
    match text.strip_prefix(HEADER) {
        Some(lines) => Ok(lines.split_inclusive('\n').filter_map(line).collect()),
        None if text.contains('\n') => Err(io::Error::other(format!(
            "{FILE_NAME} is damaged, or from a later version; remove it"
        ))),
        None => Ok(Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read() {
        let loans = parse("pacenfs lent modes 1\n12 2555 200 2f612f62\n2 0 100 \n").unwrap();
        let loan = |inode, mode, bits| Loan { inode, mode, bits };
        assert_eq!(loans, [(loan(12, 0o2555, 0o200), b"/a/b".into()), (loan(2, 0, 0o100), vec![])]);
    }

    #[test]
    fn a_record_that_was_cut_short_is_empty_and_a_later_one_is_refused() {
        for text in ["pacenfs le", "\0\0\0", "pacenfs lent modes 1\n12 555 200 2f61"] {
            assert_eq!(parse(text).unwrap(), []);
        }
        parse("pacenfs lent modes 2\n").unwrap_err();
    }
}
