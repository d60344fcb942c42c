//! An export's folder in the state directory, whose files are replaced whole or not at all.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

/// Another server holds the lock only while it writes one file.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

/// The right to write there, which ends when it is dropped.
pub(crate) struct StateFolder<'a> {
    path: &'a Path,
    locked: File,
}

impl<'a> StateFolder<'a> {
    /// Makes the folder if it is missing.
    pub fn lock(path: &'a Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let (folder, deadline) = (File::open(path)?, Instant::now() + LOCK_PATIENCE);
        loop {
            match folder.try_lock() {
                Ok(()) => return Ok(Self { path, locked: folder }),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                Err(TryLockError::WouldBlock) => {
                    let cause = "another process keeps its folder locked";
                    return Err(io::Error::new(io::ErrorKind::ResourceBusy, cause));
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    /// Returns when the file is durable.
    pub fn replace(&self, name: &str, contents: &str) -> io::Result<()> {
        let path = self.path.join(name);
        let (draft, is_first) = (path.with_extension("new"), !path.try_exists()?);
        let publish = || {
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(contents.as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        publish().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        self.locked.sync_all()?;
        if is_first {
            // The folders above may be new too. One that cannot be read or synced was not made here.
            let sync = |folder: &Path| File::open(folder)?.sync_all();
            self.path.canonicalize()?.ancestors().skip(1).try_for_each(sync).ok();
        }
        Ok(())
    }
}
