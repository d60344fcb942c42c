//! The commands' end of the admin socket: finding the server, and asking it.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::{Method, Request, StatusCode};
use rustix::process::geteuid;
use serde::de::DeserializeOwned;

use super::reports::Status;
use super::socket;
use crate::escape::shown;
use crate::http;
use crate::serve::state_dir;

/// That of the systemd unit.
const SERVICE_STATE_DIR: &str = "/var/lib/pacenfs";
/// For a question. The server itself waits two seconds at most.
const TIMEOUT: Duration = Duration::from_secs(15);
/// Room for a million locks.
const MAX_RESPONSE_LEN: usize = 1 << 30;

/// Which server is meant.
#[derive(Clone, clap::Args)]
pub(crate) struct Choice {
    /// The server's state directory [default: $XDG_STATE_HOME/pacenfs, or else /var/lib/pacenfs]
    #[arg(long, value_name = "PATH", global = true)]
    state_dir: Option<PathBuf>,

    /// The server's process id, if several share that directory
    #[arg(long, global = true)]
    pid: Option<u32>,
}

impl Choice {
    pub fn is_given(&self) -> bool {
        self.state_dir.is_some() || self.pid.is_some()
    }

    /// Here and below, an error is a line for the user.
    pub fn ask<T: DeserializeOwned>(&self, method: Method, path: &str) -> Result<T, String> {
        ask(self.connect()?.1, method, path)
    }

    /// The server's process id, and a connection to it.
    pub fn connect(&self) -> Result<(u32, UnixStream), String> {
        let defaults = [state_dir::root(None).ok(), Some(SERVICE_STATE_DIR.into())];
        let mut dirs = Vec::from_iter(defaults.into_iter().flatten());
        dirs.dedup();
        self.connect_in(&self.state_dir.clone().map_or(dirs, |dir| vec![dir]))
    }

    /// Looks no further than the first of `dirs` that has a server.
    fn connect_in(&self, dirs: &[PathBuf]) -> Result<(u32, UnixStream), String> {
        for dir in dirs {
            let mut running = self.running_in(dir).map_err(|error| match error.kind() {
                ErrorKind::PermissionDenied => {
                    format!("cannot reach a server in {dir:?}: {error}; only root and its own account can")
                }
                _ => format!("cannot reach a server in {dir:?}: {error}"),
            })?;
            if running.len() > 1 {
                return Err(several(dir, running));
            }
            if let Some(only) = running.pop() {
                return Ok(only);
            }
        }
        let which = self.pid.map_or(String::new(), |pid| format!(" as process {pid}"));
        let dirs = Vec::from_iter(dirs.iter().map(|dir| format!("{dir:?}"))).join(" or ");
        Err(format!(
            "no server is running{which} with the state directory {dirs}; start one, or give \
             --state-dir what the server was given"
        ))
    }

    fn running_in(&self, dir: &Path) -> std::io::Result<Vec<(u32, UnixStream)>> {
        let is_gone = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::ConnectionRefused);
        let sockets = match socket::list(dir) {
            Err(error) if is_gone(error.kind()) => Vec::new(),
            sockets => sockets?,
        };
        let chosen = sockets.into_iter().filter(|&(pid, _)| self.pid.is_none_or(|it| it == pid));
        let connected = chosen.map(|(pid, path)| {
            check_owner(dir, &path)?;
            socket::connect(&path).map(|stream| (pid, stream))
        });
        connected
            .filter(|tried| !tried.as_ref().is_err_and(|error| is_gone(error.kind())))
            .collect()
    }
}

/// In a directory such as /var/tmp, anyone could pose as the server.
fn check_owner(dir: &Path, socket: &Path) -> std::io::Result<()> {
    let owner = socket.symlink_metadata()?.uid();
    if [0, geteuid().as_raw(), dir.metadata()?.uid()].contains(&owner) {
        return Ok(());
    }
    Err(std::io::Error::other(format!(
        "{socket:?} belongs to uid {owner}, who does not own that directory"
    )))
}

fn several(dir: &Path, running: Vec<(u32, UnixStream)>) -> String {
    let option = |(pid, stream)| match ask(stream, Method::GET, "/status") {
        Ok(Status { address: Some(address), .. }) => format!("--pid {pid} (on {address})"),
        _ => format!("--pid {pid}"),
    };
    let options = Vec::from_iter(running.into_iter().map(option)).join(" or ");
    format!("several servers use {dir:?}; choose with {options}, or give each its own --state-dir")
}

fn ask<T: DeserializeOwned>(stream: UnixStream, method: Method, path: &str) -> Result<T, String> {
    let limit = if method == Method::GET { TIMEOUT } else { socket::TIMEOUT };
    let adopt =
        || stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream));
    let request = Request::builder().method(method).uri(path);
    let (status, body) = http::ask(adopt, request, limit, MAX_RESPONSE_LEN)
        .map_err(|error| format!("cannot ask the server: {error}"))?;
    if status != StatusCode::OK {
        return Err(shown(String::from_utf8_lossy(&body).trim_end()));
    }
    serde_json::from_slice(&body).map_err(|_| {
        format!("the server is not of version {}; restart it", env!("CARGO_PKG_VERSION"))
    })
}

#[test]
fn the_second_directory_is_tried_only_if_the_first_has_no_server() {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let paths = dirs.each_ref().map(|dir| dir.path().to_owned());
    let listen = |at: usize, name| {
        std::fs::create_dir_all(paths[at].join("admin")).unwrap();
        std::os::unix::net::UnixListener::bind(paths[at].join("admin").join(name)).unwrap()
    };
    let found = || Choice { state_dir: None, pid: None }.connect_in(&paths).map(|(pid, _)| pid);
    assert!(found().unwrap_err().contains("no server is running"));
    let _service = listen(1, "2-0.sock");
    assert_eq!(found(), Ok(2));
    let _own = listen(0, "1-0.sock");
    assert_eq!(found(), Ok(1));
}
