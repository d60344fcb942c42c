//! `nfs://host:port/path` (RFC 2224).

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use crate::error::{Doing, Error};

const NFS_PORT: u16 = 2049;
const MAX_PATH: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub host: String,
    port: u16,
    pub path: Vec<u8>,
}

impl Url {
    /// Every address that the host has.
    pub fn resolve(&self) -> Result<Vec<SocketAddr>, Error> {
        let addresses = (self.host.as_str(), self.port).to_socket_addrs();
        Ok(addresses.doing(format_args!("resolve {}", self.host))?.collect())
    }
}

impl FromStr for Url {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rest = text.strip_prefix("nfs://").ok_or("expected nfs://HOST[:PORT]/PATH")?;
        let (authority, path) =
            rest.split_at(rest.find('/').ok_or("the export's path is missing")?);
        let (host, port) = match authority.strip_prefix('[') {
            Some(bracketed) => bracketed
                .split_once(']')
                .filter(|(host, _)| host.parse::<Ipv6Addr>().is_ok())
                .ok_or("expected an IPv6 address between the brackets")?,
            None if authority.matches(':').count() > 1 => {
                return Err("an IPv6 address goes in brackets, as in nfs://[::1]:2049/export");
            }
            None => authority.split_at(authority.find(':').unwrap_or(authority.len())),
        };
        let port = match port {
            "" => Some(NFS_PORT),
            port => port.strip_prefix(':').and_then(|port| port.parse().ok()),
        };
        let port = port.filter(|&port| port != 0).ok_or("the port must be from 1 to 65535")?;
        if path.contains('?') {
            return Err("options after ? are not read: use flags such as --mount-port");
        }
        match unescape(path).ok_or("a % in the path must be followed by two hex digits")? {
            _ if host.is_empty() => Err("the host is missing"),
            path if path.len() > MAX_PATH => Err("the path is longer than 1,024 bytes"),
            path => Ok(Self { host: host.to_owned(), port, path }),
        }
    }
}

fn unescape(path: &str) -> Option<Vec<u8>> {
    let mut pieces = path.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2).filter(|_| !piece.starts_with('+'))?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(bytes)
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, path } = self;
        let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
        write!(formatter, "nfs://{open}{}{close}:{port}", host.escape_debug())?;
        path.iter().try_for_each(|&byte| match byte {
            b'!'..=b'~' if !b"%?".contains(&byte) => write!(formatter, "{}", char::from(byte)),
            _ => write!(formatter, "%{byte:02X}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_host_port_and_path() {
        for (text, host, port, path) in [
            ("nfs://filer/", "filer", 2049, "/"),
            ("nfs://127.0.0.1:20490/srv/my%20data", "127.0.0.1", 20490, "/srv/my data"),
            ("nfs://[::1]/a:b", "::1", 2049, "/a:b"),
            ("nfs://[::1]:7/é", "::1", 7, "/é"),
        ] {
            let url = Url { host: host.into(), port, path: path.into() };
            assert_eq!(text.parse().as_ref(), Ok(&url));
            assert_eq!(url.to_string().parse(), Ok(url));
        }
    }

    #[test]
    fn a_malformed_url_is_refused() {
        let bad = "nfs://h nfs:///p nfs://h:/p nfs://h:0/p nfs://h:65536/p nfs://::1/p \
                   nfs://[::1/p nfs://[h]/p nfs://[::1]7/p nfs://h/%2 nfs://h/%é nfs://h/p?v=3 h:/p";
        for text in bad.split_whitespace() {
            assert!(text.parse::<Url>().is_err(), "{text}");
        }
    }
}
