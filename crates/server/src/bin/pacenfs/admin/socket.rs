//! The server's end of the admin socket.
//!
//! Several servers may share a state directory, so each has a socket of its own in one folder there.

use std::convert::Infallible;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::OptionFuture;
use hyper::{Method, StatusCode};
use pacenfs_os::PathWatch;
use rustix::process::geteuid;
use tokio::task::spawn_blocking;

use super::answers::{self, ACTION_TIMEOUT};
use crate::http::{self, Response};
use crate::serve::board::Board;

const FOLDER: &str = "admin";
/// How long after a change it checks that it is still there, and how often where nothing can be watched.
const CHECK_AFTER: Duration = Duration::from_millis(500);
/// For a whole exchange.
pub(super) const TIMEOUT: Duration = ACTION_TIMEOUT.saturating_add(Duration::from_secs(10));

/// Dropping it removes the file.
pub(crate) struct Socket {
    path: PathBuf,
    listener: Option<UnixListener>,
    failure: Option<String>,
}

impl Socket {
    /// Files can be served without it, so a failure is only logged.
    pub fn bind(state_dir: Result<PathBuf, String>) -> Self {
        // In containers, every server is process 1.
        let name = format!("{}-{:08x}.sock", std::process::id(), fastrand::u32(..));
        let bound = state_dir.and_then(|dir| {
            let path = dir.join(FOLDER).join(name);
            let listener = bind(&path).map_err(|error| format!("cannot make {path:?}: {error}"))?;
            Ok(Self { path, listener: Some(listener), failure: None })
        });
        bound.unwrap_or_else(|cause| Self {
            path: PathBuf::new(),
            listener: None,
            failure: Some(cause),
        })
    }

    /// Like the rest of the state directory, it is made again if someone removes it.
    pub async fn serve(&mut self, board: &Board) -> Infallible {
        if let Some(cause) = &self.failure {
            // A start that fails for the same cause says so itself.
            board.started().await;
            tracing::warn!("`pacenfs status` and its like cannot reach this server: {cause}");
        }
        while let Some(Ok(listener)) = self.listener.take().map(tokio::net::UnixListener::from_std)
        {
            let accept = async || Ok(listener.accept().await?.0);
            tokio::select! {
                never = http::serve(accept, async |stream| exchange(stream, board).await) => match never {},
                again = bind_once_removed(&self.path) => self.listener = again,
            }
        }
        std::future::pending().await
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

/// The modes keep others out too, but an administrator may loosen them by accident.
async fn exchange(stream: tokio::net::UnixStream, board: &Board) -> io::Result<()> {
    let is_allowed = [0, geteuid().as_raw()].contains(&stream.peer_cred()?.uid());
    let respond = async |method: &Method, path: &str| match is_allowed {
        true => answers::respond(board, method, path).await,
        false => {
            Response::text(StatusCode::FORBIDDEN, "only root and the server's account may ask")
        }
    };
    http::exchange(stream, TIMEOUT, &respond).await
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() {
        return Err(io::Error::other("its folder is a link, or another account's"));
    }
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    // Those of servers that were killed.
    for (_, other) in list(folder.parent().unwrap_or(folder))? {
        if connect(&other).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
            fs::remove_file(other).ok();
        }
    }
    let listener = with_short_path(path, |path| UnixListener::bind(path))?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// `None` once the runtime is stopping.
async fn bind_once_removed(path: &Path) -> Option<UnixListener> {
    let (mut watch, mut has_failed) = (None::<PathWatch>, false);
    loop {
        tokio::time::sleep(CHECK_AFTER).await;
        let path = path.to_owned();
        let check = move || {
            drop(watch);
            // First, so that no removal is missed.
            let watch = PathWatch::new(std::slice::from_ref(&path), &[]).ok();
            if path.exists() { (watch, None) } else { (None, Some(bind(&path))) }
        };
        let bound;
        (watch, bound) = spawn_blocking(check).await.ok()?;
        match bound {
            Some(Ok(listener)) => return Some(listener),
            Some(Err(error)) if !std::mem::replace(&mut has_failed, true) => {
                tracing::error!("the admin socket was removed, and cannot be made again: {error}");
            }
            _ => _ = OptionFuture::from(watch.as_ref().map(PathWatch::changed)).await,
        }
    }
}

/// The sockets in `state_dir`, each with its server's process id.
pub(super) fn list(state_dir: &Path) -> io::Result<Vec<(u32, PathBuf)>> {
    let socket = |entry: io::Result<fs::DirEntry>| {
        let path = entry.ok()?.path();
        let (pid, _) = path.file_name()?.to_str()?.strip_suffix(".sock")?.split_once('-')?;
        Some((pid.parse().ok()?, path))
    };
    let mut sockets = Vec::from_iter(fs::read_dir(state_dir.join(FOLDER))?.filter_map(socket));
    sockets.sort();
    Ok(sockets)
}

pub(super) fn connect(path: &Path) -> io::Result<UnixStream> {
    with_short_path(path, |path| UnixStream::connect(path))
}

/// A socket's address holds only about 100 bytes, so a longer path is reached by a detour.
fn with_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (Err(_), Some(folder), Some(name)) =
        (SocketAddr::from_pathname(path), path.parent(), path.file_name())
    else {
        return open(path);
    };
    let opened = File::open(folder)?;
    let by_descriptor = PathBuf::from(format!("/proc/self/fd/{}", opened.as_raw_fd()));
    if by_descriptor.exists() { open(&by_descriptor.join(name)) } else { through_link(path, open) }
}

/// For systems without `/proc`. Not in `$TMPDIR`, which is long on macOS.
fn through_link<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let private = Permissions::from_mode(0o700);
    let detour = tempfile::Builder::new().permissions(private).tempdir_in("/tmp")?;
    let (link, path) = (detour.path().join("to"), std::path::absolute(path)?);
    std::os::unix::fs::symlink(path.parent().unwrap_or(&path), &link)?;
    open(&link.join(path.file_name().unwrap_or_default()))
}

#[test]
fn a_long_path_is_reached_by_either_detour() {
    let top = tempfile::tempdir().unwrap();
    let path = top.path().join("long".repeat(50)).join("1-0.sock");
    fs::create_dir(path.parent().unwrap()).unwrap();
    let _listener = through_link(&path, |path| UnixListener::bind(path)).unwrap();
    assert!(path.exists() && connect(&path).is_ok());
}
