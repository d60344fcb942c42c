//! Seeing and steering the clients of a running server.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::IpAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::error::Error;
use crate::metrics::ClientStats;
use crate::programs::lock::LockedFile;
use crate::running::{Running, ServerHandle};

/// An address that is connected, has a mount or a lock, or is among the busiest of late.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientInfo {
    /// Its address.
    pub address: IpAddr,
    /// Its TCP connections.
    pub connections: usize,
    /// The paths that it has mounted and not unmounted.
    pub mounts: Vec<PathBuf>,
    /// Its locked ranges, shares and waiting requests.
    pub locks: usize,
    /// Its calls, if it is among the [busiest](crate::CallStats::clients).
    pub load: Option<ClientStats>,
}

impl ServerHandle {
    /// The clients, idle ones too, in the order of their addresses.
    pub fn clients(&self) -> Result<Vec<ClientInfo>, Error> {
        self.with(|running| running.clients().into_values().collect())
    }

    /// Closes the connections of `address` and forgets its mounts, and returns what it had. It keeps
    /// its locks, and may connect again. Its calls that have started still run.
    pub async fn kick(&self, address: IpAddr) -> Result<Option<ClientInfo>, Error> {
        let address = address.to_canonical();
        let client = self.with(|running| {
            let client = running.clients().remove(&address);
            running.transport.roster().close(address);
            client
        })?;
        self.exports()?.forget_mounts(address);
        Ok(client)
    }

    /// The files that are locked. It waits up to two seconds for the stores to tell their paths.
    pub async fn locks(&self) -> Result<Vec<LockedFile>, Error> {
        Ok(self.with(|running| running.locks.manager())?.list().await)
    }

    /// Ends the locks, shares and waiting requests of `address`, and returns how many there were.
    /// Waiters then get their turn. The client is not told, so use it only for one that is dead.
    pub async fn free_locks(&self, address: IpAddr) -> Result<usize, Error> {
        let (manager, address) = (self.with(|it| it.locks.manager())?, address.to_canonical());
        let count = manager.counts().remove(&address).unwrap_or(0);
        manager.free_client(address).await;
        Ok(count)
    }
}

impl Running {
    fn clients(&self) -> BTreeMap<IpAddr, ClientInfo> {
        fn of(all: &mut BTreeMap<IpAddr, ClientInfo>, address: IpAddr) -> &mut ClientInfo {
            let (connections, mounts, locks, load) = Default::default();
            all.entry(address).or_insert(ClientInfo { address, connections, mounts, locks, load })
        }
        let mut all = BTreeMap::new();
        for (address, connections) in self.transport.roster().counts() {
            of(&mut all, address).connections = connections;
        }
        for mount in self.dispatcher.exports().mounts().entries() {
            of(&mut all, mount.host).mounts.push(OsString::from_vec(mount.path).into());
        }
        for (address, locks) in self.locks.manager().counts() {
            of(&mut all, address).locks = locks;
        }
        for load in self.dispatcher.call_stats().clients {
            of(&mut all, load.address).load = Some(load);
        }
        all
    }
}
