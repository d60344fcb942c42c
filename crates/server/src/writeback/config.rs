//! The settings of write-back.

use std::io;
use std::time::Duration;

/// How written data is gathered, bounded and made durable. No setting weakens a reply's promise.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteBackConfig {
    /// Whether a COMMIT syncs only the dirty part of its range. Off, every COMMIT syncs the whole
    /// file, which is the baseline in benchmarks. Default: on.
    pub ranged_commit: bool,
    /// Whether a stream's data starts for the disk as it arrives, so that COMMIT finds little left.
    /// While UDP clients write, streams are also synced and paced, so that a COMMIT takes under a
    /// second. Turn it off if most files are removed before they are committed. Default: on.
    pub write_behind: bool,
    /// Whether adjacent writes that wait for the store reach it as one. Default: on.
    pub gather: bool,
    /// Whether the store is told what sequential readers will want next. Default: on.
    pub read_ahead: bool,
    /// The most bytes that are acknowledged but not yet durable. More absorbs longer bursts; less
    /// shortens the longest sync. Default: 1 GiB.
    pub dirty_limit: u64,
    /// The same, for each client address. Default: 512 MiB.
    pub client_dirty_limit: u64,
    /// How long data that nobody commits may stay unsynced. Default: 30 s.
    pub flush_after: Duration,
}

impl Default for WriteBackConfig {
    fn default() -> Self {
        Self {
            ranged_commit: true,
            write_behind: true,
            gather: true,
            read_ahead: true,
            dirty_limit: 1 << 30,
            client_dirty_limit: 512 << 20,
            flush_after: Duration::from_secs(30),
        }
    }
}

impl WriteBackConfig {
    pub(super) fn check(&self) -> io::Result<()> {
        let problem = if self.dirty_limit == 0 || self.client_dirty_limit == 0 {
            "a dirty limit of zero would let nothing be written"
        } else if self.flush_after.is_zero() {
            "the time after which data is flushed must be more than zero"
        } else {
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::InvalidInput, problem))
    }
}
