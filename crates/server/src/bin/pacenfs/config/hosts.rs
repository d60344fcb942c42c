//! The ways to name clients.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pacenfs::{Clients, IpNet};

/// RFC 1035, section 2.3.4, and all that MOUNT's list of exports can carry.
const MAX_NAME_LEN: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub(crate) enum Hosts {
    /// Root and the server's own account, on loopback.
    #[display("root and the server's own account, on loopback")]
    Local,
    /// By a name in their certificates, which may have wildcards.
    Certificate(Clients),
    Address(IpAddr),
    /// A host name, with the addresses that it had when the file was read. If it had none, they
    /// are looked up as clients call.
    #[display("{_0} ({})", listed(_1))]
    Name(String, Vec<IpAddr>),
    Network(IpNet),
    /// Host names with wildcards.
    #[display("hosts named {_0}")]
    Pattern(Clients),
    #[display("hosts in the netgroup {_0}")]
    Netgroup(Clients),
    #[display("anyone")]
    Anyone,
}

/// Finds the addresses of a host name. `NotFound` says that it has none, and other errors nothing.
pub(crate) type Resolver = fn(&str) -> io::Result<Vec<IpAddr>>;

/// Asks the system, and may block for as long as its name servers take.
pub(crate) fn system_resolver(name: &str) -> io::Result<Vec<IpAddr>> {
    // RFC 6761, section 6.3: this name is loopback, and no name server is to be asked.
    if name == "localhost" {
        return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
    }
    pacenfs_os::directory::require_addresses(name)
}

impl Hosts {
    /// Reads any of the machine name formats of exports(5).
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::classify(text).map_err(|cause| format!("bad client {text:?}: {cause}"))
    }

    fn classify(text: &str) -> Result<Self, &'static str> {
        let is_wildcard = |letter| "*?[]".contains(letter);
        let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        let is_in_pattern =
            |letter| is_in_name(letter) || is_wildcard(letter) || "!^".contains(letter);
        if text == "*" {
            Ok(Self::Anyone)
        } else if let Some(name) = text.strip_prefix('@') {
            let group = Some(name).filter(|name| name.chars().all(is_in_name));
            let group = group.and_then(|name| Clients::netgroup(name).ok());
            group.map(Self::Netgroup).ok_or("expected the name of a netgroup after the @")
        } else if let Some(name) = text.strip_prefix("cert:") {
            let is_valid = |name: &&str| !name.is_empty() && !name.contains([',', '=', '(', ')']);
            let clients = Some(name).filter(is_valid).and_then(|it| Clients::certificate(it).ok());
            clients.map(Self::Certificate).ok_or("expected the name of a certificate after `cert:`")
        } else if text.starts_with("gss/") {
            Err("name the hosts, and ask for Kerberos with the option `sec=krb5`")
        } else if text.starts_with('[') && text.contains(':') {
            Err("write an IPv6 address without brackets")
        } else if text.contains(',') {
            Err("a comma cannot separate clients here")
        } else if let Some((address, mask)) = text.split_once('/') {
            network(address, mask).map(Self::Network)
        } else if let Ok(address) = text.parse::<IpAddr>() {
            Ok(Self::Address(address.to_canonical()))
        } else if is_numeric(text) && text.contains(is_wildcard) {
            Err("wildcards match names, not addresses; write a network, such as 192.168.1.0/24")
        } else if is_numeric(text) || text.contains(':') {
            Err("this is not a valid address")
        } else if (1..=MAX_NAME_LEN).contains(&text.len()) && text.chars().all(is_in_name) {
            Ok(Self::Name(text.to_ascii_lowercase(), Vec::new()))
        } else if text.contains(is_wildcard) && text.chars().all(is_in_pattern) {
            // To exportfs, `^` negates a class.
            let pattern = Clients::host_pattern(&text.replace("[^", "[!"));
            pattern
                .map(Self::Pattern)
                .map_err(|_| "it has a doubled * or an unclosed [, or is too long")
        } else {
            Err(
                "expected an address, a network, a host name, a name with wildcards, @netgroup or *",
            )
        }
    }

    /// Of the kinds that match a client, exports(5) applies the one that is lowest here.
    pub fn precedence(&self) -> u8 {
        match self {
            Self::Certificate(names) => names.to_string().contains(['*', '?', '[']).into(),
            Self::Local | Self::Address(_) | Self::Name(..) => 2,
            Self::Network(_) => 3,
            Self::Pattern(_) => 4,
            Self::Netgroup(_) => 5,
            Self::Anyone => 6,
        }
    }

    /// Its members, where addresses alone define them.
    pub fn networks(&self) -> Vec<IpNet> {
        match self {
            Self::Address(address) => vec![IpNet::from(*address)],
            Self::Name(_, addresses) => addresses.iter().copied().map(IpNet::from).collect(),
            Self::Network(network) => vec![*network],
            Self::Local
            | Self::Certificate(_)
            | Self::Pattern(_)
            | Self::Netgroup(_)
            | Self::Anyone => Vec::new(),
        }
    }

    /// Whether it is known to hold every member of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.networks(), other.networks());
        let is_ours = |inner: &IpNet| ours.iter().any(|outer| outer.contains(inner));
        self == other || *self == Self::Anyone || !theirs.is_empty() && theirs.iter().all(is_ours)
    }

    /// Whether it has no member on another machine. A name that has no address yet may get any.
    pub fn is_loopback(&self) -> bool {
        let networks = self.networks();
        let is_loopback =
            |net: &IpNet| net.network().is_loopback() && net.broadcast().is_loopback();
        *self == Self::Local || !networks.is_empty() && networks.iter().all(is_loopback)
    }
}

/// Whether it was meant as an IPv4 address. The resolver would take `10.1` for 10.0.0.1.
fn is_numeric(text: &str) -> bool {
    text.starts_with(|letter: char| letter.is_ascii_digit())
        && text.chars().all(|letter| letter.is_ascii_digit() || ".*?[]-".contains(letter))
}

fn network(address: &str, mask: &str) -> Result<IpNet, &'static str> {
    let address: IpAddr = address.parse().map_err(|_| "expected an address before the slash")?;
    let network = match mask.parse::<Ipv4Addr>() {
        Ok(mask) if address.is_ipv4() => IpNet::with_netmask(address, mask.into())
            .map_err(|_| "the ones of a netmask must all come before its zeros")?,
        _ => (mask.parse().ok().and_then(|length| IpNet::new(address, length).ok())).ok_or(
            "expected a netmask, or a length of at most 32 (128 for IPv6), after the slash",
        )?,
    };
    // The server knows a client at ::ffff:a.b.c.d by its IPv4 address.
    let mapped = network.prefix_len().checked_sub(96).filter(|_| address.is_ipv6());
    let mapped = mapped.filter(|_| address.to_canonical().is_ipv4());
    let as_ipv4 = mapped.and_then(|length| IpNet::new(address.to_canonical(), length).ok());
    Ok(as_ipv4.unwrap_or(network).trunc())
}

fn listed(addresses: &[IpAddr]) -> String {
    let each: Vec<_> = addresses.iter().map(IpAddr::to_string).collect();
    if each.is_empty() { "no address".into() } else { each.join(", ") }
}
