//! Exports that the embedder chooses when a client mounts.

use std::net::SocketAddr;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use pacenfs_store::Caller;

use super::clients::Clients;
use super::definition::Export;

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

pub(crate) struct Hook {
    pub clients: Clients,
    pub choose: Box<dyn Fn(MountRequest) -> BoxFuture<'static, Option<Export>> + Send + Sync>,
}
