//! What the audit hook is told.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

/// A change, a mount or a refusal, for [`Builder::audit`](crate::Builder::audit).
///
/// Its paths begin with the export's. They come from clients, and may hold any bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AuditEvent {
    /// When the call ended.
    pub time: SystemTime,
    /// Where it came from.
    pub client: SocketAddr,
    /// The user that it claimed to be from.
    pub uid: Option<u32>,
    /// The user that it acted as, after squashing. `None` if no rule admitted it to a file.
    pub acts_as: Option<u32>,
    /// The first name in the client's certificate.
    pub certificate: Option<Arc<str>>,
    /// The Kerberos principal that it proved.
    pub principal: Option<Arc<str>>,
    /// The procedure's name in the RFC, such as `REMOVE`, `MNT` or `LOCK`. It is `TLS` or `KERBEROS`
    /// if that turned the client away.
    pub procedure: &'static str,
    /// The path of the export, unless the call named none that is served.
    pub export: Option<PathBuf>,
    /// The file that it was about. If a directory's path is unknown, only the name in it.
    pub path: Option<PathBuf>,
    /// The inode number of that file, or of the directory in which the call named it.
    pub inode: Option<u64>,
    /// The new path of a RENAME or LINK, or what a symbolic link holds.
    pub target: Option<PathBuf>,
    /// What a SETATTR set, by name: `mode`, `owner`, `group` and `size`. Also the `size` of a CREATE,
    /// which truncates a file that is there.
    pub attributes: Vec<(&'static str, u64)>,
    /// How much data a WRITE stored.
    pub bytes_written: u32,
    /// `OK`, the error's name in the RFC, such as `ACCES`, or [`DENIED`](Self::DENIED). `UNKNOWN` if
    /// the store [ended](crate::store::Store::has_ended) during a change.
    pub result: &'static str,
}

impl AuditEvent {
    /// The result if no rule of any export admits the client, or it lacks the protection that its
    /// rule asks for. Anyone can cause such events, as fast as they can send.
    pub const DENIED: &'static str = "DENIED";
}
