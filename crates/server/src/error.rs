//! Why a server could not be set up, started or stopped.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::backlog::Backlog;

/// Why a server could not be set up, started or stopped. Each message is one line that includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address could not be bound.
    #[error("cannot listen on {address}: {source}")]
    #[non_exhaustive]
    Listen {
        /// The address that was asked for.
        address: SocketAddr,
        /// What the system said.
        source: io::Error,
    },
    /// The built-in portmapper could not have port 111.
    #[error("cannot serve the portmapper on {address}: {source}")]
    #[non_exhaustive]
    Portmapper {
        /// The server's address, with that port.
        address: SocketAddr,
        /// What the system said.
        source: io::Error,
    },
    /// The system's rpcbind does not run, does not answer, or knows another NFS server.
    #[error("cannot register with rpcbind: {0}")]
    Rpcbind(#[source] io::Error),
    /// The state directory could not be read or written, or another server has it.
    #[error("cannot use the state directory {path:?}: {source}")]
    #[non_exhaustive]
    StateDir {
        /// The export's state directory.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The file with the handle key is not in a format that this version knows.
    #[error("the handle key {path:?} is damaged, or from a newer pacenfs")]
    #[non_exhaustive]
    DamagedKey {
        /// The file.
        path: PathBuf,
    },
    /// Clients could not name an export's path.
    #[error("cannot export under {path:?}: the path must be absolute, and at most 1024 bytes long")]
    #[non_exhaustive]
    ExportPath {
        /// The path.
        path: PathBuf,
    },
    /// Two exports have the same path.
    #[error("{path} is exported twice")]
    #[non_exhaustive]
    DuplicateExport {
        /// The path.
        path: String,
    },
    /// Two exports have the same [id](crate::Export::id).
    #[error("two exports have the id {id:?}")]
    #[non_exhaustive]
    DuplicateId {
        /// The id.
        id: String,
    },
    /// Two exports have the same handle key or state directory, and so could not be told apart.
    #[error(
        "{path} has the handle key or the state of another export: each needs its own store and \
         state directory"
    )]
    #[non_exhaustive]
    SharedKey {
        /// The later export's path.
        path: String,
    },
    /// [`Export::act_as`](crate::Export::act_as) names a user that the store cannot act as.
    #[error("{path} cannot act as the user asked for: its store acts only as uid {uid}")]
    #[non_exhaustive]
    ActAs {
        /// The export's path.
        path: String,
        /// The store's user.
        uid: u32,
    },
    /// One exported directory is inside another, whose clients would get round its rules.
    #[error(
        "the rules of {inner:?} cannot be enforced: they are stricter than those of {outer:?}, \
         whose clients reach the same files; mount a file system on it, or move it out"
    )]
    #[non_exhaustive]
    InnerExport {
        /// The inner directory.
        inner: PathBuf,
        /// The outer one.
        outer: PathBuf,
    },
    /// A rule [hides mounts](crate::Rule::hide_mounts) in a store that does not tell where they are.
    #[error("{path} cannot hide mounts: its store is neither a LocalStore nor a wrapper of one")]
    #[non_exhaustive]
    HideMounts {
        /// The export's path.
        path: String,
    },
    /// A pattern of host names is malformed.
    #[error("{pattern:?} is not a pattern of host names: {reason}")]
    #[non_exhaustive]
    HostPattern {
        /// The pattern.
        pattern: String,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// The system refused something that the server needs, such as a thread.
    #[error("cannot start: {0}")]
    Start(#[source] io::Error),
    /// The server of a [`ServerHandle`](crate::ServerHandle) has stopped, or has begun to.
    #[error("the server has stopped")]
    Stopped,
    /// A [stream](crate::ServerHandle::serve_stream) was not served, since too many connections are open.
    #[error("the stream was turned away: tcp_connections or tcp_address_connections is reached")]
    TurnedAway,
    /// Data that clients had not yet committed could not be made durable at shutdown or removal.
    #[error("cannot flush uncommitted writes: {0}")]
    Flush(#[source] pacenfs_store::Error),
    /// A store's last [`try_idle`](crate::store::Store::try_idle) failed, at shutdown or removal.
    #[error("a store could not finish with an idle file: {0}")]
    Idle(#[source] pacenfs_store::Error),
    /// A [`Mount`](crate::Mount) could not be made.
    #[error("cannot mount on {path:?}: {cause}")]
    #[non_exhaustive]
    Mount {
        /// The mount point.
        path: PathBuf,
        /// Why, and what to do about it.
        cause: String,
    },
    /// A [`Mount`](crate::Mount) could not be undone.
    #[error("cannot unmount {path:?}: {cause}")]
    #[non_exhaustive]
    Unmount {
        /// The mount point.
        path: PathBuf,
        /// Why.
        cause: String,
    },
    /// A [`Mount`](crate::Mount) was in use, and has been detached. Its mount point is free, but
    /// the programs that use it need the server until they let go.
    #[error("{path:?} is busy, and has been detached: {cause}")]
    #[non_exhaustive]
    Detached {
        /// The mount point.
        path: PathBuf,
        /// What `umount` said.
        cause: String,
    },
    /// A shutdown or removal did not end within [`Builder::stop_timeout`](crate::Builder::stop_timeout).
    /// Clients will send again what they had not committed.
    #[error("gave up waiting after {timeout:?}; {backlog}")]
    #[non_exhaustive]
    StopTimeout {
        /// How long it waited.
        timeout: Duration,
        /// What was left.
        backlog: Backlog,
    },
}

impl From<Error> for io::Error {
    /// It has the kind of the system's error behind it, if there is one.
    fn from(error: Error) -> Self {
        let cause = std::error::Error::source(&error).and_then(|it| it.downcast_ref::<Self>());
        Self::new(cause.map_or(io::ErrorKind::Other, Self::kind), error)
    }
}
