//! Waiting for something to be mounted or unmounted.

use std::fs::File;
use std::io;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(crate) const MOUNT_TABLE: &str = "/proc/self/mountinfo";

/// The kernel signals "priority" on the mount table at each change, so waiting costs no wake-up.
pub(crate) struct MountWatch(AsyncFd<File>);

impl MountWatch {
    /// Must be called inside a tokio runtime.
    pub fn new() -> io::Result<Self> {
        let table = File::open(MOUNT_TABLE)?;
        // SAFETY: the `File` owns its descriptor, and nothing here reaches it to close or replace it.
        Ok(Self(unsafe { AsyncFd::register_with_interest(table, Interest::PRIORITY) }?))
    }

    /// Returns once there has been a change since it last returned, or since `new`.
    pub async fn changed(&self) -> io::Result<()> {
        self.0.ready(Interest::PRIORITY).await.map(|mut ready| ready.clear_ready())
    }
}
