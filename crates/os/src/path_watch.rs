//! Waiting until paths may lead elsewhere, at no cost while they do not.

#[cfg(portable)]
pub use self::portable::PathWatch;
#[cfg(not(portable))]
pub use self::system::PathWatch;

#[cfg(not(portable))]
mod system {
    use std::collections::{HashMap, HashSet};
    use std::ffi::{OsStr, OsString};
    use std::io::{self, ErrorKind};
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Component, Path, PathBuf};
    use std::time::Duration;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

    use crate::fs::{Family, FileSystem, PathFd};
    use crate::mounts::MountWatch;

    /// As in Linux.
    const MAX_LINKS: usize = 40;
    /// The pause after other names have changed, so that a busy directory costs little.
    const PAUSE: Duration = Duration::from_millis(250);

    /// Has inotify watch each directory on the way, for the name that leads on from it.
    pub struct PathWatch {
        inotify: AsyncFd<OwnedFd>,
        mounts: MountWatch,
        /// By watch descriptor.
        names: HashMap<i32, HashSet<OsString>>,
        /// The watch descriptors of the directories in which every name counts.
        whole: HashSet<i32>,
    }

    impl PathWatch {
        /// Watches `paths`, and the `folders` with what they hold. It fails where a change could
        /// go unseen, and the caller must then look from time to time.
        ///
        /// It must be called inside a tokio runtime. This and dropping it may wait for the disk.
        pub fn new(paths: &[PathBuf], folders: &[PathBuf]) -> io::Result<Self> {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            // SAFETY: it owns the descriptor, and nothing here closes or replaces that.
            let inotify = unsafe { AsyncFd::register_with_interest(inotify, Interest::READABLE) }?;
            let (names, whole) = Default::default();
            let mut watch = Self { inotify, mounts: MountWatch::new()?, names, whole };
            for path in paths {
                watch.follow(path)?;
            }
            for folder in folders {
                if let Some(folder) = watch.follow(folder)? {
                    watch.whole.insert(watch.add(&folder, WatchFlags::empty())?);
                }
            }
            Ok(watch)
        }

        /// Returns once something may have changed since `new`. The watch is then out of date.
        pub async fn changed(&self) {
            tokio::select! {
                _ = self.mounts.changed() => {}
                _ = self.names_changed() => {}
            }
        }

        async fn names_changed(&self) -> io::Result<()> {
            loop {
                let mut ready = self.inotify.readable().await?;
                match self.read_until_relevant() {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => ready.clear_ready(),
                    relevant => return relevant,
                }
                tokio::time::sleep(PAUSE).await;
            }
        }

        fn read_until_relevant(&self) -> io::Result<()> {
            let mut room = [MaybeUninit::uninit(); 4096];
            let mut events = inotify::Reader::new(self.inotify.get_ref(), &mut room);
            loop {
                let event = events.next()?;
                // One without a name says that the queue has overflowed, or a watch has ended.
                let Some(name) = event.file_name() else { return Ok(()) };
                let name = OsStr::from_bytes(name.to_bytes());
                if self.names.get(&event.wd()).is_some_and(|names| names.contains(name))
                    || self.whole.contains(&event.wd())
                        && event.events().intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM)
                {
                    return Ok(());
                }
            }
        }

        /// Returns the true path, unless it leads nowhere.
        fn follow(&mut self, path: &Path) -> io::Result<Option<PathBuf>> {
            let mut at = PathBuf::new();
            Ok(self.descend(&std::path::absolute(path)?, &mut at, &mut 0)?.then_some(at))
        }

        /// Moves `at` along `path`, and watches each name before it looks at it.
        fn descend(
            &mut self,
            path: &Path,
            at: &mut PathBuf,
            links: &mut usize,
        ) -> io::Result<bool> {
            for step in path.components() {
                match step {
                    Component::CurDir => continue,
                    Component::ParentDir => _ = at.pop(),
                    Component::Normal(name) => {
                        let directory = self.add(at, WatchFlags::MOVED_TO)?;
                        self.names.entry(directory).or_default().insert(name.into());
                        if at.join(name).symlink_metadata().is_err() {
                            self.add(at, WatchFlags::CREATE)?;
                        }
                        at.push(name);
                    }
                    _ => at.push(step),
                }
                let found = match at.symlink_metadata() {
                    Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
                    found => found?,
                };
                if found.is_symlink() {
                    let target = at.read_link()?;
                    at.pop();
                    *links += 1;
                    if *links > MAX_LINKS || !self.descend(&target, at, links)? {
                        return Ok(false);
                    }
                }
            }
            Ok(true)
        }

        /// Watches `directory` for names that go, and for `more`.
        fn add(&self, directory: &Path, more: WatchFlags) -> io::Result<i32> {
            let family = FileSystem::of(&PathFd::directory(directory)?)?.family;
            if matches!(family, Family::Fuse | Family::Unknown) {
                return Err(io::Error::other("it may change without this kernel's knowledge"));
            }
            let flags = WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MASK_ADD | more;
            Ok(inotify::add_watch(self.inotify.get_ref(), directory, flags)?)
        }
    }
}

#[cfg(portable)]
mod portable {
    use std::io;
    use std::path::PathBuf;

    pub enum PathWatch {}

    impl PathWatch {
        /// It always fails here, so the caller must look from time to time.
        pub fn new(_paths: &[PathBuf], _folders: &[PathBuf]) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub async fn changed(&self) {}
    }
}
