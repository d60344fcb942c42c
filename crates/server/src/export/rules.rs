//! Which clients are served, and as whom.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;

use ipnet::IpNet;

use crate::store::Caller;

/// `nobody` and `nogroup`, as in exports(5).
const ANONYMOUS_ID: u32 = 65_534;
/// To the kernel this id means "leave unchanged", which for a server run by root means root.
const NO_ID: u32 = u32::MAX;

/// What is known of a sender without trusting its call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Client {
    /// With an IPv4 address as such, even if it reached an IPv6 socket.
    pub address: SocketAddr,
    /// Whether the socket is on this machine and belongs to root or to the server's own user.
    pub is_own_account: bool,
}

/// A set of clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clients(Set);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Set {
    Local,
    Network(IpNet),
}

impl Clients {
    /// Programs that call over loopback and are run by root, which includes the kernel's client, or
    /// by the server's own user. The owner of the calling socket is checked, not the call's claim.
    pub fn local() -> Self {
        Self(Set::Local)
    }

    /// Everyone with an address in `network`. They are trusted to say who they are.
    pub fn network(network: IpNet) -> Self {
        Self(Set::Network(network.trunc()))
    }

    pub(super) fn is_local(&self) -> bool {
        self.0 == Set::Local
    }

    pub(super) fn contains(&self, client: &Client) -> bool {
        match &self.0 {
            Set::Local => client.is_own_account,
            Set::Network(network) => network.contains(&client.address.ip()),
        }
    }
}

impl fmt::Display for Clients {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Set::Local => formatter.write_str("localhost"),
            Set::Network(network) => network.fmt(formatter),
        }
    }
}

/// Whose identity is replaced by the anonymous one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Squash {
    /// No one's: a client's root is root here.
    None,
    /// User 0 and group 0.
    #[default]
    Root,
    /// Everyone's.
    All,
}

/// How some clients are served. The default is read-write and durable, with root squashed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rule {
    pub(crate) read_only: bool,
    pub(crate) sync: bool,
    squash: Squash,
    anonymous: Caller,
}

impl Default for Rule {
    fn default() -> Self {
        let anonymous = Caller::new(ANONYMOUS_ID, ANONYMOUS_ID);
        Self { read_only: false, sync: true, squash: Squash::default(), anonymous }
    }
}

impl Rule {
    /// Refuses every change.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// With `false`, tells clients that changes are durable before they are, like `async` in
    /// exports(5). That is faster, and a power cut then loses data without anyone being told.
    pub fn sync(self, sync: bool) -> Self {
        Self { sync, ..self }
    }

    /// Chooses who becomes anonymous.
    pub fn squash(self, squash: Squash) -> Self {
        Self { squash, ..self }
    }

    /// The identity of squashed callers and of calls without credentials. Default: 65534 for both.
    pub fn anonymous(self, uid: u32, gid: u32) -> Self {
        Self { anonymous: Caller::new(uid, gid), ..self }
    }

    /// Who a call that claims to be from `claimed` acts as.
    pub(super) fn identify<'a>(&'a self, claimed: Option<&'a Caller>) -> Cow<'a, Caller> {
        let Some(claimed) = claimed.filter(|_| self.squash != Squash::All) else {
            return Cow::Borrowed(&self.anonymous);
        };
        let is_squashed = |id: u32| id == NO_ID || (id == 0 && self.squash == Squash::Root);
        let groups = claimed.groups().iter().copied();
        if ![claimed.uid, claimed.gid].into_iter().chain(groups.clone()).any(is_squashed) {
            return Cow::Borrowed(claimed);
        }
        let uid = if is_squashed(claimed.uid) { self.anonymous.uid } else { claimed.uid };
        let group = |gid: u32| if is_squashed(gid) { self.anonymous.gid } else { gid };
        Cow::Owned(Caller::new(uid, group(claimed.gid)).with_groups(groups.map(group)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(squash: Squash, claimed: Option<Caller>) -> Caller {
        Rule::default().squash(squash).anonymous(7, 8).identify(claimed.as_ref()).into_owned()
    }

    #[test]
    fn root_is_squashed_wherever_it_appears() {
        let claimed = Caller::new(0, 5).with_groups([6, 0]);
        assert_eq!(
            identity(Squash::Root, Some(claimed.clone())),
            Caller::new(7, 5).with_groups([6, 8])
        );
        assert_eq!(identity(Squash::Root, Some(Caller::new(5, 0))), Caller::new(5, 8));
        assert_eq!(identity(Squash::None, Some(claimed.clone())), claimed);
    }

    #[test]
    fn the_id_that_means_unchanged_is_always_anonymous() {
        let claimed = Caller::new(NO_ID, NO_ID).with_groups([NO_ID]);
        assert_eq!(identity(Squash::None, Some(claimed)), Caller::new(7, 8).with_groups([8]));
    }

    #[test]
    fn no_credentials_and_squashing_all_give_the_anonymous_user() {
        assert_eq!(identity(Squash::None, None), Caller::new(7, 8));
        assert_eq!(
            identity(Squash::All, Some(Caller::new(5, 5).with_groups([6]))),
            Caller::new(7, 8)
        );
    }
}
