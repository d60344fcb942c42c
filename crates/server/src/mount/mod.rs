//! Mounting an export on this machine.

mod options;
mod shell;
mod table;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use pacenfs_os::mounts::MountWatch;
use rustix::io::Errno;

pub use self::options::{ClientSystem, MountOptions};
use self::shell::{Shell, Step};
use self::table::Mounted;
use crate::detached;
use crate::error::Error;

/// How long dropping a [`Mount`] waits for `umount`, which may be waiting for the thread that drops it.
const DROP_TIMEOUT: Duration = Duration::from_secs(5);

impl MountOptions {
    /// Mounts the export on the directory `point`. The server must be running.
    ///
    /// If this export is mounted there already from the same address, as after a kill, that mount
    /// is revived with its open files. If its handles have gone stale, it is replaced. Any other mount
    /// there is an error. [`MountPoint::server`] tells which address to listen on.
    pub async fn mount(&self, point: impl Into<PathBuf>) -> Result<Mount, Error> {
        let (options, point) = (self.clone(), point.into());
        detached::run(async move {
            let MountPoint { path, mounted } = MountPoint::look_at(point)?;
            options.attach(&path, mounted).map_err(|cause| Error::Mount { path, cause })
        })
        .await
    }

    fn attach(self, point: &Path, old: Option<Mounted>) -> Result<Mount, String> {
        match &old {
            Some(old) if !self.describes(old) => {
                return Err(format!(
                    "it is busy: {} is mounted there; unmount that first",
                    old.source
                ));
            }
            None if !point.is_dir() => return Err("it is not a directory".into()),
            _ => {}
        }
        let mut shell = Shell::start(&self, point)?;
        let was_revived = old.as_ref().is_some_and(|old| {
            (old.has("ro") || old.has("read-only")) == self.read_only
                // The one call that no cache answers.
                && rustix::fs::statvfs(point).err() != Some(Errno::STALE)
        });
        if !was_revived {
            if old.is_some() {
                shell.run(Step::Detach)?;
            }
            shell.run(Step::Mount)?;
        }
        let held = Held { options: self.clone(), point: point.into(), shell };
        Ok(Mount { options: self, point: point.into(), was_revived, held: Some(held) })
    }

    fn describes(&self, mounted: &Mounted) -> bool {
        mounted.source == self.source() && mounted.port().is_none_or(|it| it == self.server.port())
    }

    fn is_mounted_at(&self, point: &Path) -> bool {
        // If that cannot be told, `umount` will say.
        table::mounted_at(point).map_or(true, |found| found.is_some_and(|it| self.describes(&it)))
    }
}

/// A directory to mount on, which a server that was killed may have left mounted.
#[derive(Debug)]
pub struct MountPoint {
    path: PathBuf,
    mounted: Option<Mounted>,
}

impl MountPoint {
    /// Runs `mount` to list the mounts, and waits for that. It does not touch what is mounted at `path`.
    pub fn look_at(path: impl Into<PathBuf>) -> Result<Self, Error> {
        let path = path.into();
        let found = table::look_at(&path).map(|(path, mounted)| Self { path, mounted });
        found.map_err(|error| Error::Mount { path, cause: error.to_string() })
    }

    /// Its absolute path, without symbolic links.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What is mounted there, such as `127.0.0.1:/export`.
    pub fn source(&self) -> Option<&str> {
        Some(&self.mounted.as_ref()?.source)
    }

    /// The address that an NFS mount there calls. Listen on it to revive the mount. macOS does not tell.
    pub fn server(&self) -> Option<SocketAddr> {
        self.mounted.as_ref()?.server()
    }
}

/// An export that is mounted on this machine. [`unmount`](Self::unmount) it before its server
/// stops. Dropping it detaches it from its mount point, and reports nothing.
///
/// **Do not use the mount in the server's own process.** If that process dies with a written file
/// open there, the kernel waits for the server for ever, and no signal ends the wait.
///
/// ```no_run
/// use pacenfs::store::MemoryStore;
/// use pacenfs::{Export, MountOptions, Server};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let export = Export::new("/scratch", MemoryStore::new(1 << 30));
/// let server = Server::builder().listen("127.0.0.1:0".parse()?).export(export).start().await?;
/// let mount = MountOptions::new(server.local_addr(), "/scratch").mount("/mnt").await?;
/// tokio::signal::ctrl_c().await?;
/// let unmounted = mount.unmount().await;
/// // A busy mount is only detached, and its users still need the server.
/// while unmounted.is_err() && server.stats().pacing.connections > 0 {
///     tokio::time::sleep(std::time::Duration::from_millis(50)).await;
/// }
/// server.shutdown().await?;
/// unmounted?;
/// # Ok(())
/// # }
/// ```
#[must_use = "dropping it unmounts it"]
pub struct Mount {
    options: MountOptions,
    point: PathBuf,
    was_revived: bool,
    held: Option<Held>,
}

/// The means to unmount.
struct Held {
    options: MountOptions,
    point: PathBuf,
    shell: Shell,
}

impl Mount {
    /// Whether it is the mount that an earlier server left.
    pub fn was_revived(&self) -> bool {
        self.was_revived
    }

    /// Waits until someone else has unmounted it.
    pub async fn gone(&self) {
        if let Ok(watch) = MountWatch::new() {
            loop {
                let (options, point) = (self.options.clone(), self.point.clone());
                if !detached::run(async move { options.is_mounted_at(&point) }).await {
                    return;
                } else if watch.changed().await.is_err() {
                    break;
                }
            }
        }
        std::future::pending().await
    }

    /// Unmounts it. If programs are using it, it is detached instead, and the error is
    /// [`Error::Detached`]. On macOS their files then fail at once.
    pub async fn unmount(mut self) -> Result<(), Error> {
        let Some(mut held) = self.held.take() else { return Ok(()) };
        detached::run(async move {
            let Err(cause) = held.run(Step::Unmount) else { return Ok(()) };
            match held.run(Step::Detach) {
                Ok(()) => Err(Error::Detached { path: held.point, cause }),
                Err(cause) => Err(Error::Unmount { path: held.point, cause }),
            }
        })
        .await
    }
}

impl Held {
    /// It leaves alone whatever has taken the mount's place.
    fn run(&mut self, step: Step) -> Result<(), String> {
        if !self.options.is_mounted_at(&self.point) {
            return Ok(());
        }
        if !self.shell.is_running() {
            self.shell = Shell::start(&self.options, &self.point)?;
        }
        self.shell.run(step)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let Some(mut held) = self.held.take() else { return };
        let (done, wait) = mpsc::channel::<()>();
        let detach = move || {
            if let Err(cause) = held.run(Step::Detach) {
                tracing::error!("cannot unmount {:?}: {cause}", held.point);
            }
            drop((held, done));
        };
        drop(std::thread::Builder::new().spawn(detach));
        wait.recv_timeout(DROP_TIMEOUT).ok();
    }
}
