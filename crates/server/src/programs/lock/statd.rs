//! Hearing of clients' restarts through the system's `rpc.statd`.
//!
//! Where that runs, it has the status monitor's place in rpcbind, so a client that restarts tells it
//! and not this server. It passes the word on to whoever has asked it to watch that client.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use pacenfs_client::Credential;
use pacenfs_xdr::nsm::{self, HostName, MonitorArgs, StatArgs, UnmonitorArgs, Watcher};
use pacenfs_xdr::rpc::{Arguments, Body, Header, Outcome, Xid};
use pacenfs_xdr::{Encode, Opaque, Reader, nlm, portmap};
use parking_lot::Mutex;
use tokio::net::UdpSocket;

use super::callbacks::Reply;
use super::channel::{Channel, Delivery};
use super::claim::Restart;
use super::client_list::Contact;
use super::manager::Manager;
use super::ports::{self, Ports, Route};
use crate::rpc::Protocol;

/// statd calls back only a lock manager, and only this procedure of it, at the port that rpcbind
/// names. No client has used this version, so it can have a port of its own.
pub(crate) const CALLBACK_VERSION: u32 = 2;
const CALLBACK_PROCEDURE: u32 = 16;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// statd may start late, or start again without its list.
const CHECK_EVERY: Duration = Duration::from_secs(10);
/// A client's status monitor may start long after its notice, with its first mount.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// What statd has been asked to watch.
#[derive(Default)]
pub(super) struct Watched {
    /// The port of this server's own status monitor, once statd is used at all.
    own_port: Option<u16>,
    statd_port: u16,
    /// Each client, with the address of this server that it called.
    clients: BTreeMap<IpAddr, IpAddr>,
}

impl Manager {
    /// Returns the address to register with rpcbind, under [`CALLBACK_VERSION`].
    pub(crate) async fn use_statd(self: &Arc<Self>, own_port: u16) -> io::Result<SocketAddr> {
        let socket = UdpSocket::bind((LOOPBACK, 0)).await?;
        let (address, manager) = (socket.local_addr()?, Arc::clone(self));
        self.watched.lock().await.own_port = Some(own_port);
        self.tasks.spawn(Arc::clone(self).take_notices(socket));
        self.tasks.spawn(async move {
            loop {
                let clients = manager.listed_clients();
                manager.have_watched(&clients).await;
                tokio::select! {
                    () = manager.contacts_changed.notified() => {}
                    () = tokio::time::sleep(CHECK_EVERY), if !clients.is_empty() => {}
                }
            }
        });
        Ok(address)
    }

    fn listed_clients(&self) -> BTreeMap<IpAddr, IpAddr> {
        let sites = self.sites.lock();
        let contacts = sites.values().flat_map(|site| site.monitor.contacts());
        contacts.map(|Contact { client, server }| (client, server)).collect()
    }

    /// Has statd, if it runs, watch `clients` and no others.
    pub(super) async fn have_watched(&self, clients: &BTreeMap<IpAddr, IpAddr>) {
        let mut watched = self.watched.lock().await;
        if watched.own_port.is_some()
            && !(clients.is_empty() && watched.clients.is_empty())
            && let Err(error) = watched.update(clients).await
        {
            tracing::warn!("a client that reboots may keep its locks, since rpc.statd {error}");
        }
    }

    async fn take_notices(self: Arc<Self>, socket: UdpSocket) {
        let (being_asked, mut message) = (Arc::new(Mutex::new(HashSet::new())), [0; 2048]);
        loop {
            let Ok((length, from)) = socket.recv_from(&mut message).await else { continue };
            // As for Linux's lock manager, a low port proves that it is statd.
            if from.port() < 1024
                && let Some((xid, client)) = read_notice(&message[..length])
            {
                if self.listed_clients().contains_key(&client) && being_asked.lock().insert(client)
                {
                    let (manager, being_asked) = (Arc::clone(&self), Arc::clone(&being_asked));
                    self.tasks.spawn(async move {
                        let state = manager.ask_for_state(client).await;
                        being_asked.lock().remove(&client);
                        if let Some(state) = state {
                            manager.free_restarted(client, state).await;
                        }
                    });
                }
                socket
                    .send_to(&Header::accepted(xid, Outcome::Success).to_bytes(), from)
                    .await
                    .ok();
            }
        }
    }

    /// statd takes anyone's word for a restart, so only the client's own number counts. It is asked
    /// for as long as it has locks.
    async fn ask_for_state(&self, client: IpAddr) -> Option<u32> {
        let mut pause = FIRST_RETRY;
        loop {
            let server = *self.listed_clients().get(&client)?;
            let route = Route { contact: Contact { client, server }, protocol: Protocol::Udp };
            let name = server.to_string();
            let args = StatArgs { name: Opaque(name.as_bytes()) };
            if let Delivery::Answered { reply, .. } =
                self.callbacks.send(route, &args, Reply::Awaited, || true).wait().await
                && let Ok(own) = ports::results::<StatArgs<'_>>(&reply)
            {
                return Some(own.state);
            }
            if pause == FIRST_RETRY {
                tracing::warn!(
                    %client,
                    "rpc.statd says that a client has restarted; it keeps its locks until it confirms that"
                );
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY.min(2 * pause);
        }
    }

    async fn free_restarted(self: &Arc<Self>, address: IpAddr, state: u32) {
        tracing::debug!(client = %address, "rpc.statd says that a client has restarted");
        // statd does not say which of them it was.
        if self.table.lock().other_boots(address, state) > 1 {
            tracing::warn!(
                client = %address,
                "a client has restarted, but keeps its locks, since other hosts have its address"
            );
            return;
        }
        self.recent.lock().forget(address);
        let files = self.table.lock().files_of(address);
        for file in files {
            if let Some(mut guard) = self.guard_if_locked(file).await {
                guard.free_host(&Restart { address, host_name: None, state: Some(state) }).await;
            }
        }
    }
}

impl Watched {
    async fn update(&mut self, wanted: &BTreeMap<IpAddr, IpAddr>) -> Result<(), String> {
        let contact = Contact { client: LOOPBACK, server: LOOPBACK };
        let rpcbind = Ports::new(portmap::PORT, Box::new(|_, _, _| None));
        let found =
            rpcbind.find(Route { contact, protocol: Protocol::Udp }, nsm::PROGRAM, nsm::VERSION);
        let Some(port) = found.await.ok().filter(|&port| Some(port) != self.own_port) else {
            return Ok(());
        };
        if std::mem::replace(&mut self.statd_port, port) != port {
            self.clients.retain(|client, _| !wanted.contains_key(client));
        }
        let statd = Channel::open(LOOPBACK, (LOOPBACK, port).into(), Protocol::Udp).await;
        let mut statd = statd.map_err(|error| format!("cannot be called: {error}"))?;
        let mut refused = None;
        for (&client, &server) in wanted {
            if self.clients.contains_key(&client) {
                continue;
            }
            let (name, own_name) = (client.to_string(), server.to_string());
            let private = match client {
                IpAddr::V4(client) => client.to_ipv6_mapped().octets(),
                IpAddr::V6(client) => client.octets(),
            };
            let (name, watcher) = (Opaque(name.as_bytes()), watcher(&own_name));
            let reply = call(&mut statd, &MonitorArgs { name, watcher, private }).await?;
            match ports::results::<MonitorArgs<'_>>(&reply) {
                Ok(it) if it.status == nsm::Status::Success => {
                    _ = self.clients.insert(client, server)
                }
                _ => refused = Some(client),
            }
        }
        for (client, server) in self.clients.clone() {
            if !wanted.contains_key(&client) {
                let (name, own_name) = (client.to_string(), server.to_string());
                let (name, watcher) = (Opaque(name.as_bytes()), watcher(&own_name));
                call(&mut statd, &UnmonitorArgs { name, watcher }).await?;
                self.clients.remove(&client);
            }
        }
        refused.map_or(Ok(()), |client| Err(format!("refuses to watch {client}")))
    }
}

fn watcher(own_name: &str) -> Watcher<'_> {
    let (name, program) = (Opaque(own_name.as_bytes()), nlm::PROGRAM);
    Watcher { name, program, version: CALLBACK_VERSION, procedure: CALLBACK_PROCEDURE }
}

async fn call(statd: &mut Channel, args: &(impl Arguments + Sync)) -> Result<Vec<u8>, String> {
    let mut message = Vec::new();
    Credential::new(0, 0).encode_call(Xid(fastrand::u32(..)), args, &mut message);
    match statd.call(&message, &|| true).await {
        Delivery::Answered { reply, .. } => Ok(reply),
        _ => Err("does not answer".into()),
    }
}

/// The client that is said to have restarted.
fn read_notice(message: &[u8]) -> Option<(Xid, IpAddr)> {
    let mut reader = Reader::new(message);
    let Header { xid, body: Body::Call { target, .. } } = reader.read().ok()? else { return None };
    let (_, _, private): (HostName<'_>, u32, [u8; 16]) =
        (reader.read().ok()?, reader.read().ok()?, reader.read().ok()?);
    ((target.program, target.procedure) == (nlm::PROGRAM, CALLBACK_PROCEDURE))
        .then_some((xid, Ipv6Addr::from(private).to_canonical()))
}
