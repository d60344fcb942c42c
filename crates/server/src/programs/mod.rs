//! The RPC programs, a folder each. To add one, implement [`Program`](crate::rpc::Program) and list
//! it in [`all`].

pub(crate) mod audit;
pub(crate) mod lock;
mod mount;
mod nfs;
pub(crate) mod portmap;
mod quota;

use std::net::SocketAddr;
use std::sync::Arc;

use self::audit::Audit;
use self::lock::{LockConfig, Locks};
use self::portmap::Portmapper;
use crate::export::Exports;
use crate::rpc::Registry;

/// The programs of a server at `address`, and the owner of its locks. Version errors, metrics, the
/// portmapper's answers and the registration with rpcbind all come from this list.
pub(crate) fn all(
    exports: &Exports,
    locks: LockConfig,
    address: SocketAddr,
    has_udp: bool,
    portmap_port: Option<u16>,
    audit: Option<&Arc<Audit>>,
) -> (Registry, Locks) {
    let portmapper = Arc::new(Portmapper::default());
    let local = Arc::clone(&portmapper);
    let local_ports =
        move |program, version, protocol| local.registered(program, version, protocol);
    let locks = Locks::new(locks, exports.clone(), Box::new(local_ports));

    let registry = Registry::default()
        .with_audited(nfs::Nfs, audit)
        .with_audited(mount::Mount::new(exports.clone()), audit)
        .with(Arc::clone(&portmapper))
        .with_audited(lock::Nlm(locks.manager()), audit)
        .with(Arc::new(lock::Nsm(locks.manager())))
        .with_audited(nfs::NfsAcl, audit)
        .with(Arc::new(quota::Quotas))
        // A firewall that opens port 111 does not mean to open the files.
        .dedicate(portmap_port, pacenfs_xdr::portmap::PROGRAM)
        .on_udp(has_udp);
    portmapper.advertise(&registry.ids(), address, portmap_port);
    (registry, locks)
}
