//! Which clients a rule is for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use derive_more::Display;
use glob::{MatchOptions, Pattern};
use ipnet::IpNet;

use super::lookups::{Lookups, Member};
use super::protection::{Errand, Expected, Proof};
use crate::error::Error;
use crate::store::Caller;

/// The longest name that MOUNT's list of exports can carry.
const MAX_PATTERN_LEN: usize = 255;

/// What is known of a sender without trusting its call.
#[derive(Clone, Debug)]
pub(crate) struct Client {
    /// With an IPv4 address as such, even if it reached an IPv6 socket.
    pub address: SocketAddr,
    pub account: Account,
    pub proof: Option<Arc<Proof>>,
    pub expected: Expected,
    pub errand: Errand,
}

impl Client {
    /// One that has proved nothing, to a server without TLS or Kerberos.
    pub fn new(address: SocketAddr, account: Account) -> Self {
        let (proof, expected, errand) = Default::default();
        Self { address, account, proof, expected, errand }
    }

    /// Those of its certificate.
    pub fn names(&self) -> &[String] {
        self.proof.as_ref().map_or(&[], |proof| &proof.names)
    }

    /// Lets a store see that `caller`'s call is from here.
    pub fn sign(&self, caller: &mut Caller) {
        let names = self.proof.as_ref().map(|it| (it.certificate.clone(), it.principal.clone()));
        let (certificate, principal) = names.unwrap_or_default();
        caller.set_sender(self.address.ip(), certificate, principal);
    }

    /// The port that a resend is known by. Linux takes a new one for each TLS connection, and a
    /// proof tells senders apart without it.
    pub fn resend_port(&self) -> u16 {
        if self.proof.is_some() { 0 } else { self.address.port() }
    }
}

/// Who owns the calling socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Account {
    /// The user that the server runs as, who may be root.
    Own,
    /// Root, where the server is someone else's. The kernel's client counts as root.
    Root,
    Other(u32),
    /// It is on this machine, but no owner vouches for it.
    Unknown,
    /// It is not on loopback, so only its port speaks for it.
    Remote,
}

impl Account {
    /// Whether it could do the server's work without the server.
    pub fn is_trusted(self) -> bool {
        matches!(self, Self::Own | Self::Root)
    }
}

/// The client's name is not known yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Undecided;

/// A set of clients. Their [`Rule`](super::Rule) decides which of their calls are believed.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub struct Clients(Set);

#[derive(Clone, Debug, PartialEq, Eq, Display)]
enum Set {
    #[display("localhost")]
    Local,
    Network(IpNet),
    Named(Pattern),
    Host(Arc<str>),
    #[display("@{_0}")]
    Netgroup(Arc<str>),
    #[display("cert:{_0}")]
    Certificate(Pattern),
    #[display("*")]
    Anyone,
}

fn check_length(pattern: &str) -> Result<(), Error> {
    let too_long =
        || Error::HostPattern { pattern: pattern.into(), reason: "it is over 255 bytes long" };
    if pattern.len() > MAX_PATTERN_LEN { Err(too_long()) } else { Ok(()) }
}

impl Clients {
    /// Programs that call over loopback and are run by root, which includes the kernel's client, or
    /// by the server's own user. The owner of the calling socket is checked, not the call's claim.
    pub fn local() -> Self {
        Self(Set::Local)
    }

    /// Everyone with an address in `network`.
    pub fn network(network: IpNet) -> Self {
        Self(Set::Network(network.trunc()))
    }

    /// Hosts whose name matches `pattern`, which may have `*`, `?` and `[...]`. The name and
    /// its aliases come from a reverse lookup, and count only if they resolve back to the caller's
    /// address.
    pub fn host_pattern(pattern: &str) -> Result<Self, Error> {
        let refuse = |reason| Error::HostPattern { pattern: pattern.into(), reason };
        check_length(pattern)?;
        Ok(Self(Set::Named(Pattern::new(pattern).map_err(|error| refuse(error.msg))?)))
    }

    /// Whatever addresses the host `name` has at the time of a call.
    pub fn host(name: &str) -> Result<Self, Error> {
        check_length(name).map(|()| Self(Set::Host(name.into())))
    }

    /// The hosts that this machine's netgroup `name` lists, by a confirmed name, by the first part
    /// of that name, or by address.
    pub fn netgroup(name: &str) -> Result<Self, Error> {
        let pattern = format!("@{name}");
        check_length(&pattern)?;
        if name.is_empty() || name.contains('\0') {
            return Err(Error::HostPattern { pattern, reason: "no netgroup can have this name" });
        }
        Ok(Self(Set::Netgroup(name.into())))
    }

    /// Clients at any address whose certificate has a name that matches `pattern`, which may have
    /// `*`, `?` and `[...]`. Its names are its DNS names or, if it has none, its common name.
    ///
    /// Linux mounts and locks in clear. So anyone can get the handles of the export's directories
    /// that the anonymous user can reach, and whoever has a file's handle can lock it. For the same
    /// reason, [`on_mount`](crate::Builder::on_mount) never hears from Linux if it is given these.
    pub fn certificate(pattern: &str) -> Result<Self, Error> {
        let refuse = |reason| Error::HostPattern { pattern: pattern.into(), reason };
        check_length(&format!("cert:{pattern}"))?;
        Ok(Self(Set::Certificate(Pattern::new(pattern).map_err(|error| refuse(error.msg))?)))
    }

    pub(crate) fn is_by_certificate(&self) -> bool {
        matches!(self.0, Set::Certificate(_))
    }

    /// Everyone who can reach the server.
    pub fn anyone() -> Self {
        Self(Set::Anyone)
    }

    pub(super) fn is_local(&self) -> bool {
        self.0 == Set::Local
    }

    /// Whether it can have callers on loopback who are not [`local`](Self::local) ones.
    pub(super) fn may_have_other_accounts(&self) -> bool {
        let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        match &self.0 {
            Set::Local | Set::Certificate(_) => false,
            Set::Network(network) => {
                network.addr().is_loopback() || loopback.iter().any(|ip| network.contains(ip))
            }
            Set::Named(_) | Set::Host(_) | Set::Netgroup(_) | Set::Anyone => true,
        }
    }

    /// Whether every client of `other` is sure to be one of these.
    pub(super) fn covers(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Set::Anyone, _) => true,
            (Set::Network(own), Set::Network(its)) => own.contains(its),
            (Set::Network(own), Set::Local) => own.contains(&IpAddr::from(Ipv4Addr::LOCALHOST)),
            (own, its) => own == its,
        }
    }

    /// False if no client can be in both.
    pub(super) fn may_overlap(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Set::Network(own), Set::Network(its)) => own.contains(its) || its.contains(own),
            (Set::Network(_), Set::Local) => self.may_have_other_accounts(),
            (Set::Local, Set::Network(_)) => other.may_have_other_accounts(),
            _ => true,
        }
    }

    /// Never waits: it fails if that depends on a host name that has yet to be looked up.
    pub(super) fn contains(&self, client: &Client, lookups: &Lookups) -> Result<bool, Undecided> {
        self.names(client, lookups, false)
    }

    /// The same for a rule that may be a denial.
    pub(super) fn names(
        &self,
        client: &Client,
        lookups: &Lookups,
        is_denial: bool,
    ) -> Result<bool, Undecided> {
        let named = lookups.named(is_denial);
        Ok(match &self.0 {
            Set::Local => client.account.is_trusted(),
            Set::Network(network) => network.contains(&client.address.ip()),
            Set::Named(pattern) => {
                let names = lookups.host_names.ask(client.address.ip()).map_err(|_| Undecided)?;
                names.iter().any(|name| matches(pattern, name))
            }
            Set::Host(name) => {
                let addresses = named.addresses.ask(Arc::clone(name)).map_err(|_| Undecided)?;
                addresses.contains(&client.address.ip())
            }
            Set::Netgroup(group) => {
                named.netgroups.ask(Member::new(group, client)).map_err(|_| Undecided)?
            }
            Set::Certificate(pattern) => client.names().iter().any(|name| matches(pattern, name)),
            Set::Anyone => true,
        })
    }

    /// Waits for the lookup that [`names`](Self::names) depends on.
    pub(super) async fn look_up(&self, client: &Client, lookups: &Lookups, is_denial: bool) {
        let named = lookups.named(is_denial);
        match &self.0 {
            Set::Named(_) => drop(lookups.host_names.get(client.address.ip()).await),
            Set::Host(name) => drop(named.addresses.get(Arc::clone(name)).await),
            Set::Netgroup(group) => drop(named.netgroups.get(Member::new(group, client)).await),
            Set::Local | Set::Network(_) | Set::Certificate(_) | Set::Anyone => {}
        }
    }
}

fn matches(pattern: &Pattern, name: &str) -> bool {
    let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
    pattern.matches_with(name, options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_pattern_matches_the_name_once_it_is_known() {
        let lookups = Lookups::with(
            |address| {
                let names = ["Build7.lab.example", "ci"].map(String::from);
                Ok(if address.is_ipv4() { names.into() } else { [].into() })
            },
            |_| Ok([].into()),
        );
        let [named, nameless] = ["192.0.2.1:700", "[2001:db8::1]:700"]
            .map(|address| Client::new(address.parse().unwrap(), Account::Remote));
        let lab = Clients::host_pattern("build[0-9].*.example").unwrap();
        for client in [&named, &nameless] {
            assert_eq!(lab.contains(client, &lookups), Err(Undecided));
            lookups.host_names.get(client.address.ip()).await.unwrap();
        }
        assert_eq!(lab.contains(&named, &lookups), Ok(true));
        assert_eq!(Clients::host_pattern("c?").unwrap().contains(&named, &lookups), Ok(true));
        assert_eq!(Clients::host_pattern("*.lab").unwrap().contains(&named, &lookups), Ok(false));
        assert_eq!(Clients::host_pattern("*").unwrap().contains(&nameless, &lookups), Ok(false));
    }

    #[tokio::test]
    async fn an_unknown_name_allows_no_one_and_leaves_a_denial_undecided() {
        let lookups = Lookups::new();
        let client = Client::new("127.0.0.1:700".parse().unwrap(), Account::Remote);
        for unknown in [Clients::host("typo.invalid"), Clients::netgroup("pacenfs-typo")] {
            let unknown = unknown.unwrap();
            for (is_denial, expected) in [(false, Ok(false)), (true, Err(Undecided))] {
                unknown.look_up(&client, &lookups, is_denial).await;
                assert_eq!(unknown.names(&client, &lookups, is_denial), expected, "{unknown}");
            }
        }
    }

    #[test]
    fn a_malformed_pattern_is_refused() {
        assert!(matches!(Clients::host_pattern("build[0-9"), Err(Error::HostPattern { .. })));
    }

    #[test]
    fn a_pattern_must_fit_the_list_of_exports() {
        assert!(Clients::host_pattern(&"?".repeat(255)).is_ok());
        assert!(matches!(Clients::host_pattern(&"?".repeat(256)), Err(Error::HostPattern { .. })));
    }
}
