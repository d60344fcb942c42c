//! What the server answers. `--json` prints these, so their names are a promise.

use std::net::{IpAddr, SocketAddr};

use pacenfs::store::LockKind;
use pacenfs::{ClientInfo, FileLock, LockedFile};
use serde::{Deserialize, Serialize};

use crate::escape::{path_text, text};
use crate::metrics::ExportRow;
use crate::serve::board::Outcome;

#[derive(Serialize, Deserialize)]
pub(super) struct Status {
    pub version: String,
    pub pid: u32,
    /// `starting`, `serving`, `standby` or `stopping`.
    pub state: String,
    pub address: Option<SocketAddr>,
    pub uptime_seconds: f64,
    pub config: Option<String>,
    pub audit_log: Option<String>,
    pub audit_lost_calls: u64,
    pub exports: usize,
    pub clients: usize,
    pub connections: usize,
    pub locks: usize,
    pub lock_waiters: usize,
    pub dirty_bytes: u64,
    pub last_reload: Option<LastReload>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct LastReload {
    pub age_seconds: f64,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Finding {
    pub kind: String,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ClientRow {
    pub address: IpAddr,
    pub connections: usize,
    pub mounts: Vec<String>,
    /// With its shares and waiting requests.
    pub locks: usize,
    /// These are known only of the busiest.
    pub idle_seconds: Option<f64>,
    pub calls: Option<u64>,
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Export {
    #[serde(flatten)]
    pub row: ExportRow,
    pub clients: Vec<String>,
    pub withheld_because: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FileRow {
    pub export: String,
    pub path: Option<String>,
    pub inode: u64,
    pub holders: Vec<LockRow>,
    pub waiters: Vec<LockRow>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct LockRow {
    pub address: IpAddr,
    pub host_name: String,
    pub owner: u32,
    /// `read`, `write` or `share`.
    pub kind: String,
    pub start: u64,
    /// The first byte after it, unless it has no end.
    pub end: Option<u64>,
    pub age_seconds: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Freed {
    pub address: IpAddr,
    pub freed: usize,
}

impl From<ClientInfo> for ClientRow {
    fn from(ClientInfo { address, connections, mounts, locks, load, .. }: ClientInfo) -> Self {
        Self {
            address,
            connections,
            mounts: mounts.iter().map(|path| path_text(path).into()).collect(),
            locks,
            idle_seconds: load.map(|it| it.idle.as_secs_f64()),
            calls: load.map(|it| it.calls),
            read_bytes: load.map(|it| it.bytes_read),
            written_bytes: load.map(|it| it.bytes_written),
        }
    }
}

impl From<LockedFile> for FileRow {
    fn from(LockedFile { export, path, inode, held, waiting, .. }: LockedFile) -> Self {
        Self {
            export: path_text(&export).into(),
            path: path.map(|path| path_text(&path).into()),
            inode,
            holders: held.into_iter().map(LockRow::from).collect(),
            waiters: waiting.into_iter().map(LockRow::from).collect(),
        }
    }
}

impl From<FileLock> for LockRow {
    fn from(FileLock { address, host_name, owner, kind, range, age, .. }: FileLock) -> Self {
        let kind =
            kind.map_or("share", |it| if it == LockKind::Exclusive { "write" } else { "read" });
        Self {
            address,
            host_name: text(&host_name).into(),
            owner,
            kind: kind.into(),
            start: range.start,
            end: Some(range.end).filter(|&end| end != u64::MAX),
            age_seconds: age.map(|age| age.as_secs_f64()),
        }
    }
}
