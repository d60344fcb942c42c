//! Waiting for the mounts to change.

use std::io;

/// The kernel signals "priority" on the mount table at each change, so waiting costs no wake-up.
#[cfg(not(portable))]
pub struct MountWatch(tokio::io::unix::AsyncFd<std::fs::File>);

#[cfg(not(portable))]
impl MountWatch {
    /// Must be called inside a tokio runtime.
    pub fn new() -> io::Result<Self> {
        let (table, interest) =
            (std::fs::File::open(super::MOUNT_TABLE)?, tokio::io::Interest::PRIORITY);
        // SAFETY: the `File` owns its descriptor, and nothing here reaches it to close or replace it.
        Ok(Self(unsafe { tokio::io::unix::AsyncFd::register_with_interest(table, interest) }?))
    }

    /// Returns once there has been a change since it last returned, or since `new`.
    pub async fn changed(&self) -> io::Result<()> {
        self.0.ready(tokio::io::Interest::PRIORITY).await.map(|mut ready| ready.clear_ready())
    }
}

/// Looks at the mounts once a second.
#[cfg(portable)]
pub struct MountWatch(parking_lot::Mutex<Vec<super::Mount>>);

#[cfg(portable)]
impl MountWatch {
    pub fn new() -> io::Result<Self> {
        Ok(Self(super::list()?.into()))
    }

    /// Returns once there has been a change since it last returned, or since `new`.
    pub async fn changed(&self) -> io::Result<()> {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            // A look that fails, as for want of a descriptor, is made up for by the next.
            if let Ok(now) = super::list()
                && std::mem::replace(&mut *self.0.lock(), now.clone()) != now
            {
                return Ok(());
            }
        }
    }
}
