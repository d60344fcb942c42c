//! What the embedder is told when a client mounts or unmounts.

use std::net::SocketAddr;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use pacenfs_store::Caller;

use super::clients::Clients;
use super::definition::Export;
use super::set::Exports;

/// What a [mount hook](crate::Builder::on_mount) is asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MountRequest {
    /// Absolute, and without `.` or `..`. The client chose it: it may be any bytes.
    pub path: PathBuf,
    /// Where the call came from.
    pub client: SocketAddr,
    /// Who the caller says it is, unchecked and unsquashed. A kernel's client says root.
    pub claimed: Option<Caller>,
}

/// What an [unmount hook](crate::Builder::on_unmount) is told.
#[derive(Clone)]
#[non_exhaustive]
pub struct Unmounted {
    /// The path that the client had mounted.
    pub path: PathBuf,
    /// Where the call came from.
    pub client: SocketAddr,
    /// The export's [id](Export::id).
    pub id: Option<String>,
    /// How many of the export's [mounts](crate::ExportStats::mounts) are left. Mounts of one path from
    /// one address count as one, so the export may be in use even at zero.
    pub mounts_left: usize,
    /// The server's exports.
    pub exports: Exports,
}

pub(crate) type UnmountHook = Box<dyn Fn(Unmounted) -> BoxFuture<'static, ()> + Send + Sync>;

pub(crate) struct Hook {
    pub clients: Clients,
    pub choose: Box<dyn Fn(MountRequest) -> BoxFuture<'static, Option<Export>> + Send + Sync>,
}
