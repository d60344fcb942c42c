//! A model of a store whose reads take a few milliseconds, except that some files can hang.

use std::collections::HashSet;
use std::time::Duration;

use pacenfs::store::{ByteRange, FileId, async_trait};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::timing::{Access, Timing};

/// So that a reader's rate shows how many of its calls the server runs, and not how fast it is.
const READ_TIME: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(crate) struct Hang {
    is_hanging: watch::Sender<bool>,
    healthy: Mutex<HashSet<FileId>>,
}

impl Hang {
    /// Holds the reads of every file that has not been read so far.
    pub(crate) fn begin(&self) {
        self.is_hanging.send_replace(true);
    }

    pub(crate) fn end(&self) {
        self.is_hanging.send_replace(false);
    }

    /// How many reads it holds.
    pub(crate) fn held(&self) -> usize {
        self.is_hanging.receiver_count()
    }
}

#[async_trait]
impl Timing for Hang {
    fn describe(&self) -> String {
        format!("a store whose reads take {READ_TIME:?}, or hang")
    }

    async fn wait(&self, access: Access, file: FileId, _: ByteRange) {
        if access != Access::Read {
            return;
        }
        if !*self.is_hanging.borrow() {
            self.healthy.lock().insert(file);
        } else if !self.healthy.lock().contains(&file) {
            _ = self.is_hanging.subscribe().wait_for(|is_hanging| !is_hanging).await;
        }
        tokio::time::sleep(READ_TIME).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_files_that_were_not_read_before_hang_and_only_until_the_end() {
        let (hang, long) = (Hang::default(), Duration::from_secs(60));
        let read = |file| hang.wait(Access::Read, FileId::new(file), ByteRange::ALL);
        read(1).await;
        hang.begin();
        let mut stuck = read(2);
        assert!(timeout(long, read(1)).await.is_ok());
        assert!(timeout(long, &mut stuck).await.is_err());
        assert_eq!(hang.held(), 1);
        hang.end();
        assert!(timeout(long, stuck).await.is_ok());
    }
}
