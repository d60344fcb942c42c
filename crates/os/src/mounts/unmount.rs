//! Knowing that a directory's file system is still mounted, without keeping it busy.

#[cfg(portable)]
pub use self::portable::UnmountWatch;
#[cfg(not(portable))]
pub use self::system::UnmountWatch;

#[cfg(not(portable))]
mod system {
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::{AsRawFd, OwnedFd};

    use parking_lot::Mutex;
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use crate::fs::PathFd;

    /// While it lasts the kernel keeps the directory's inode, so no other has its device and inode
    /// numbers.
    pub struct UnmountWatch {
        inotify: OwnedFd,
        ended: Mutex<Option<Errno>>,
    }

    impl UnmountWatch {
        pub fn new(directory: &PathFd) -> io::Result<Self> {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            let path = format!("/proc/self/fd/{}", directory.on_same_volume().as_raw_fd());
            // An unmount is reported without being asked for.
            inotify::add_watch(&inotify, path, WatchFlags::DELETE_SELF)?;
            Ok(Self { inotify, ended: Mutex::new(None) })
        }

        /// Fails with `EACCES` once the file system has been unmounted, and with `ESTALE` once the
        /// directory has been removed. It never waits.
        pub fn check(&self) -> io::Result<()> {
            let (mut ended, mut room) = (self.ended.lock(), [MaybeUninit::uninit(); 256]);
            if ended.is_none() {
                *ended = match inotify::Reader::new(&self.inotify, &mut room).next() {
                    Ok(event) if event.events().contains(ReadFlags::UNMOUNT) => Some(Errno::ACCESS),
                    Ok(_) => Some(Errno::STALE),
                    Err(Errno::AGAIN) => None,
                    Err(error) => return Err(error.into()),
                };
            }
            ended.map_or(Ok(()), |cause| Err(cause.into()))
        }
    }
}

#[cfg(portable)]
mod portable {
    use std::io;

    use crate::fs::PathFd;

    pub enum UnmountWatch {}

    impl UnmountWatch {
        /// It always fails here, so the caller must keep the directory open.
        pub fn new(_directory: &PathFd) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn check(&self) -> io::Result<()> {
            match *self {}
        }
    }
}
