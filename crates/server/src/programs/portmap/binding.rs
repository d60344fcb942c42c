//! Where a program listens, and how each version of the protocol spells that.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use pacenfs_xdr::{portmap, rpcbind};

use crate::rpc::{ProgramId, Protocol};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Binding {
    pub program: u32,
    pub version: u32,
    pub protocol: Protocol,
    pub address: SocketAddr,
}

impl Binding {
    /// Each version of `program`, on each transport that a server at `address` has.
    pub fn all_of(program: &ProgramId, address: SocketAddr) -> Vec<Self> {
        let ip = address.ip().to_canonical();
        let also_ipv4 = (ip.is_ipv6() && ip.is_unspecified()).then_some(Ipv4Addr::UNSPECIFIED);
        let mut all = Vec::new();
        for ip in also_ipv4.map(IpAddr::V4).into_iter().chain([ip]) {
            for version in program.versions.clone() {
                all.extend([Protocol::Tcp, Protocol::Udp].map(|protocol| Self {
                    program: program.number,
                    version,
                    protocol,
                    address: SocketAddr::new(ip, address.port()),
                }));
            }
        }
        all.retain(|binding| program.has_udp || binding.protocol != Protocol::Udp);
        all
    }

    pub fn from_portmap(mapping: portmap::Mapping) -> Option<Self> {
        let port = u16::try_from(mapping.port).ok()?;
        Some(Self {
            program: mapping.program,
            version: mapping.version,
            protocol: protocol_numbered(mapping.protocol)?,
            address: (Ipv4Addr::UNSPECIFIED, port).into(),
        })
    }

    /// `None` unless it is for TCP or UDP, with an address of the family that its netid names.
    pub fn from_rpcbind(mapping: rpcbind::Mapping<'_>) -> Option<Self> {
        let rpcbind::Mapping { program, version, netid, .. } = mapping;
        let address = parse_universal(mapping.address)?;
        let on = |protocol| Self { program, version, protocol, address };
        [Protocol::Tcp, Protocol::Udp].map(on).into_iter().find(|it| it.netid() == netid)
    }

    /// `None` for IPv6, of which version 2 knows nothing.
    pub fn to_portmap(self) -> Option<portmap::Mapping> {
        self.address.is_ipv4().then_some(portmap::Mapping {
            program: self.program,
            version: self.version,
            protocol: if self.protocol == Protocol::Tcp { portmap::TCP } else { portmap::UDP },
            port: self.address.port().into(),
        })
    }

    /// Hands `act` the binding as rpcbind spells it.
    pub fn as_rpcbind<T>(&self, owner: &str, act: impl FnOnce(rpcbind::Mapping<'_>) -> T) -> T {
        act(rpcbind::Mapping {
            program: self.program,
            version: self.version,
            netid: self.netid(),
            address: universal(self.address).as_bytes(),
            owner: owner.as_bytes(),
        })
    }

    pub fn netid(&self) -> &'static [u8] {
        match (self.protocol, self.address.is_ipv6()) {
            (Protocol::Tcp, false) => b"tcp",
            (Protocol::Udp, false) => b"udp",
            (Protocol::Tcp, true) => b"tcp6",
            (Protocol::Udp, true) => b"udp6",
        }
    }

    pub fn is_of(&self, program: u32, version: u32) -> bool {
        (self.program, self.version) == (program, version)
    }
}

pub(super) fn protocol_numbered(number: u32) -> Option<Protocol> {
    match number {
        portmap::TCP => Some(Protocol::Tcp),
        portmap::UDP => Some(Protocol::Udp),
        _ => None,
    }
}

/// The address, and the two bytes of the port (RFC 5665, section 5.2.3).
pub(crate) fn universal(address: SocketAddr) -> String {
    let [high, low] = address.port().to_be_bytes();
    format!("{}.{high}.{low}", address.ip())
}

pub(crate) fn parse_universal(text: &[u8]) -> Option<SocketAddr> {
    let mut parts = str::from_utf8(text).ok()?.rsplitn(3, '.');
    let port = u16::from_le_bytes([parts.next()?.parse().ok()?, parts.next()?.parse().ok()?]);
    Some(SocketAddr::new(parts.next()?.parse().ok()?, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn universal_addresses_are_those_of_the_rfc() {
        for (text, address) in [("192.0.2.7.203.81", "192.0.2.7:52049"), ("::.8.1", "[::]:2049")] {
            let address = address.parse().unwrap();
            assert_eq!(universal(address), text);
            assert_eq!(parse_universal(text.as_bytes()), Some(address));
        }
        for text in ["", "8.1", "10.0.0.1", "10.0.0.1.256.1", "/run/rpcbind.sock", "::1.8."] {
            assert_eq!(parse_universal(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn only_the_ipv6_wildcard_has_both_families() {
        let netids = |address: &str| {
            let program = ProgramId { number: 7, versions: 1..=1, has_udp: true };
            let all = Binding::all_of(&program, address.parse().unwrap());
            String::from_utf8(all.iter().map(Binding::netid).collect::<Vec<_>>().join(&b' '))
        };
        assert_eq!(netids("[::]:1").unwrap(), "tcp udp tcp6 udp6");
        assert_eq!(netids("[::1]:1").unwrap(), "tcp6 udp6");
        assert_eq!(netids("0.0.0.0:1").unwrap(), "tcp udp");
        assert_eq!(netids("[::ffff:10.0.0.1]:1").unwrap(), "tcp udp");
    }
}
