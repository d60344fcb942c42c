//! A user-space NFSv3 server that needs no root and no rpcbind.
//!
//! A [`Server`] serves [`Export`]s over TCP and UDP on one port. Each export is a
//! [`Store`](store::Store): a local directory, a file system in memory, or one of your own.
//!
//! ```
//! use pacenfs::store::MemoryStore;
//! use pacenfs::{Export, Server};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Server::builder()
//!     .listen("127.0.0.1:0".parse()?)
//!     .export(Export::new("/scratch", MemoryStore::new(64 << 20)))
//!     .start()
//!     .await?;
//! assert_ne!(server.local_addr().port(), 0);
//! server.shutdown().await?;
//! # Ok(())
//! # }
//! ```
//!
//! No portmapper is needed, so a client names the port:
//!
//! ```text
//! mount -t nfs -o vers=3,proto=tcp,mountproto=tcp,port=PORT,mountport=PORT,nolock 127.0.0.1:/scratch /mnt
//! ```
//!
//! | to | see |
//! |---|---|
//! | serve a directory | [`store::LocalStore`], and [`Export::state_dir`] for handles that survive restarts |
//! | mount it on this machine | [`MountOptions`] |
//! | write a store, or wrap one | [`store`] |
//! | let in other machines, or root | [`Export::allow`] |
//! | encrypt, or make clients prove who they are | [`Builder::tls`] and [`Builder::kerberos`] |
//! | change exports while serving | [`Exports`] |
//! | reach the server from other tasks | [`Server::handle`] |
//! | choose a store for each mount | [`Builder::on_mount`] |
//!
//! The server runs on the caller's tokio runtime, and several can share a process. The library
//! installs no signal handler or logger, prints nothing and never exits. It reports through `tracing`.
//!
//! | feature | adds |
//! |---|---|
//! | `cli` (default) | the `pacenfs` command; a library user turns it off |
//! | `suite` | `store::suite`, which checks a store, and `testing::Client` |
//! | `prometheus-client` | a [`ServerHandle`] is a collector for that crate's registry |
//! | `nfsserve` | `store::NfsServeStore`, which serves a file system written for the nfsserve crate |
//! | `s3` | `store::BucketStore`, which keeps files in an S3-compatible bucket |

// The process, and its output, belong to whoever embeds the library.
#![cfg_attr(not(test), warn(clippy::exit, clippy::print_stderr, clippy::print_stdout))]

mod backlog;
mod detached;
mod discovery;
mod error;
mod export;
mod exposition;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod inspection;
mod metrics;
mod mount;
mod net;
mod programs;
mod rpc;
mod running;
mod schedule;
mod server;
mod stopping;
pub mod store;
#[cfg(feature = "suite")]
pub mod testing;
mod writeback;

pub use backlog::{Backlog, Unflushed};
pub use discovery::{Advertised, Portmap};
pub use error::Error;
pub use export::{
    Channel, Clients, Export, Exports, Flavor, MountRequest, Origin, Rule, Squash, Unmounted,
    find_bypasses,
};
pub use exposition::{Metric, MetricKind, Sample};
pub use inspection::ClientInfo;
pub use ipnet::IpNet;
pub use metrics::{
    CallStats, ClientStats, DrcStats, ExportStats, Histogram, ProcedureStats, UserStats,
};
pub use mount::{ClientSystem, Mount, MountOptions, MountPoint};
pub use programs::audit::AuditEvent;
pub use programs::lock::{FileLock, LockConfig, LockStats, LockedFile};
pub use rpc::StreamClient;
pub use rpc::{Expiry, Kerberos, KerberosError, SecurityStats, Tls, TlsConfig, TlsError, TlsPart};
pub use running::ServerHandle;
pub use schedule::{LimitTooLow, PacingConfig, PacingMode, PacingStats, StuckExport, StuckFile};
pub use server::{
    Builder, DEFAULT_DRC_ENTRIES, DEFAULT_STOP_TIMEOUT, MAX_DRC_ENTRIES, Server, Stats,
};
pub use stopping::Progress;
pub use writeback::{WriteBackConfig, WriteBackStats};
