//! Where a client's programs listen.

use std::io;
use std::net::SocketAddr;

use pacenfs_client::{Credential, Reply};
use pacenfs_xdr::rpc::{Arguments, Xid};
use pacenfs_xdr::{portmap, rpcbind};

use super::channel::{Channel, Delivery};
use super::client_list::Contact;
use crate::rpc::Protocol;

/// The port of a program of this machine, by its number and version. A portmapper here could
/// answer for the lock manager only with this server's own port.
pub(crate) type LocalPorts = Box<dyn Fn(u32, u32, Protocol) -> Option<u16> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Route {
    pub contact: Contact,
    pub protocol: Protocol,
}

pub(super) struct Ports {
    portmapper: u16,
    local: LocalPorts,
}

impl Ports {
    pub fn new(portmapper: u16, local: LocalPorts) -> Self {
        Self { portmapper, local }
    }

    pub fn are_known(&self) -> bool {
        self.portmapper != 0
    }

    pub async fn find(&self, route: Route, program: u32, version: u32) -> io::Result<u16> {
        let Route { contact: Contact { client, server }, protocol } = route;
        if (client == server || client.is_loopback())
            && let Some(port) = (self.local)(program, version, protocol)
        {
            return Ok(port);
        }
        let is_tcp = protocol == Protocol::Tcp;
        // Version 2 knows only of IPv4, and Linux has other ports for IPv6.
        let port = if client.is_ipv4() {
            let protocol = if is_tcp { portmap::TCP } else { portmap::UDP };
            let mapping = portmap::Mapping { program, version, protocol, port: 0 };
            let reply = self.ask(route, &portmap::GetPortArgs { mapping }).await?;
            u16::try_from(results::<portmap::GetPortArgs>(&reply)?).ok()
        } else {
            let netid = if is_tcp { b"tcp6" } else { b"udp6" };
            let mapping = rpcbind::Mapping { program, version, netid, address: b"", owner: b"" };
            let reply = self.ask(route, &rpcbind::GetAddrArgs { mapping }).await?;
            port_in_address(results::<rpcbind::GetAddrArgs<'_>>(&reply)?)
        };
        port.filter(|&port| port != 0)
            .ok_or_else(|| io::Error::other("its portmapper does not know the program"))
    }

    async fn ask(&self, route: Route, args: &(impl Arguments + Sync)) -> io::Result<Vec<u8>> {
        let Route { contact, protocol } = route;
        let mut message = Vec::new();
        Credential::new(0, 0).encode_call(Xid(fastrand::u32(..)), args, &mut message);
        let portmapper = SocketAddr::new(contact.client, self.portmapper);
        let mut channel = Channel::open(contact.server, portmapper, protocol).await?;
        let Delivery::Answered { reply, .. } = channel.call(&message, &|| true).await else {
            return Err(io::Error::other("its portmapper does not answer"));
        };
        Ok(reply)
    }
}

pub(crate) fn results<A: Arguments>(reply: &[u8]) -> io::Result<A::Results<'_>> {
    Reply::new(reply).ok_or(io::ErrorKind::InvalidData)?.results::<A>().map_err(io::Error::other)
}

/// The last two numbers of a universal address. Its host is ignored: it could be anyone.
pub(crate) fn port_in_address(address: &[u8]) -> Option<u16> {
    let mut parts = str::from_utf8(address).ok()?.rsplit('.');
    Some(u16::from_le_bytes([parts.next()?.parse().ok()?, parts.next()?.parse().ok()?]))
}
