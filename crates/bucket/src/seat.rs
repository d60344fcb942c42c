//! A number that a restarted server shares with its earlier process, and with no living one.

use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

const FILE_NAME: &str = "bucket-seat";
const HEADING: &str = "pacenfs bucket seat, format 1\n";

pub(super) struct Seat {
    pub number: u128,
    locked: File,
}

impl Seat {
    /// Fails while another process has it. A file that is new or damaged gets `random`. Nothing is
    /// synced, since to lose the seat only makes the next start wait for the lease.
    pub fn take(dir: &Path, random: u128) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let mut options = File::options();
        let file =
            options.read(true).write(true).create(true).mode(0o600).open(dir.join(FILE_NAME))?;
        file.try_lock()?;
        let mut contents = Vec::new();
        (&file).take(1024).read_to_end(&mut contents)?;
        let stored = match parse(&contents) {
            Some(stored) => stored,
            None => {
                file.set_len(0)?;
                file.write_all_at(format!("{HEADING}{random:032x}\n").as_bytes(), 0)?;
                random
            }
        };
        // A copy on another machine must not pass for it.
        let found = file.metadata()?;
        let changed = found.ctime().wrapping_mul(1_000_000_000).wrapping_add(found.ctime_nsec());
        let identity = u128::from(found.ino()) << 64 | u128::from(changed.cast_unsigned());
        Ok(Self { number: stored ^ identity, locked: file })
    }
}

impl Drop for Seat {
    /// To close it is not enough while a child process shares the descriptor.
    fn drop(&mut self) {
        let _ = self.locked.unlock();
    }
}

fn parse(contents: &[u8]) -> Option<u128> {
    let digits = str::from_utf8(contents).ok()?.strip_prefix(HEADING)?.strip_suffix('\n')?;
    u128::from_str_radix(digits, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_1_seat_is_kept_and_its_copy_is_another() {
        const FORMAT_1: &str = "pacenfs bucket seat, format 1\n000102030405060708090a0b0c0d0e0f\n";
        let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [first, copy] = dirs.each_ref().map(|dir| {
            std::fs::write(dir.path().join("bucket-seat"), FORMAT_1).unwrap();
            Seat::take(dir.path(), 1).unwrap()
        });
        assert_ne!(first.number, copy.number);
        assert!(Seat::take(dirs[0].path(), 2).is_err());
        assert_eq!(std::fs::read_to_string(dirs[0].path().join("bucket-seat")).unwrap(), FORMAT_1);
        assert_eq!(parse(FORMAT_1.as_bytes()), Some(0x0001_0203_0405_0607_0809_0a0b_0c0d_0e0f));
    }
}
