//! How a call is protected, what it has proved, and what a rule asks of both.

use std::fmt::{self, Display, Formatter};
use std::hash::Hasher;
use std::marker::PhantomData;
use std::sync::Arc;

use pacenfs_os::FIRST_UNPRIVILEGED_PORT;
use siphasher::sip128::{Hasher128, SipHasher};

use super::clients::{Account, Client};

/// What protects a connection. It is shown as `xprtsec=` in exports(5) spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Channel {
    /// TLS, and the client has shown a certificate.
    #[display("mtls")]
    MutualTls,
    /// TLS, and the client has shown none.
    #[display("tls")]
    Tls,
    /// Nothing.
    #[display("none")]
    Clear,
}

/// How a call says which user it is from. It is shown as `sec=` in exports(5) spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Flavor {
    /// Kerberos, with arguments and results encrypted.
    #[display("krb5p")]
    Krb5p,
    /// Kerberos, with arguments and results signed.
    #[display("krb5i")]
    Krb5i,
    /// Kerberos, with only the header signed.
    #[display("krb5")]
    Krb5,
    /// It names a uid, or no one.
    #[display("sys")]
    Sys,
}

pub(crate) trait Choice: Copy + Display + PartialEq + 'static {
    /// The strongest first.
    const ALL: &[Self];

    fn bit(self) -> u8;
}

impl Choice for Channel {
    const ALL: &[Self] = &[Self::MutualTls, Self::Tls, Self::Clear];

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

impl Choice for Flavor {
    const ALL: &[Self] = &[Self::Krb5p, Self::Krb5i, Self::Krb5, Self::Sys];

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// A set of channels, or of flavors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Choices<T>(u8, PhantomData<T>);

impl<T: Choice> Choices<T> {
    pub fn all() -> Self {
        Self(u8::MAX, PhantomData)
    }

    pub fn only(one: T) -> Self {
        Self(one.bit(), PhantomData)
    }

    pub fn all_but(one: T) -> Self {
        Self(!one.bit(), PhantomData)
    }

    pub fn contains(self, one: T) -> bool {
        self.0 & one.bit() != 0
    }

    pub fn includes(self, other: Self) -> bool {
        other.iter().all(|one| self.contains(one))
    }

    /// The strongest first.
    pub fn iter(self) -> impl Iterator<Item = T> {
        T::ALL.iter().copied().filter(move |&one| self.contains(one))
    }
}

impl<T: Choice> FromIterator<T> for Choices<T> {
    fn from_iter<I: IntoIterator<Item = T>>(all: I) -> Self {
        Self(all.into_iter().fold(0, |bits, one| bits | one.bit()), PhantomData)
    }
}

impl<T: Choice> Display for Choices<T> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str(&Vec::from_iter(self.iter().map(|one| one.to_string())).join(":"))
    }
}

/// What a call lacks under its rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Shortfall {
    #[error(
        "it came with xprtsec={used}, and its rule allows only xprtsec={allowed}; mount with one \
         of those, or add `{used}` to the rule's `xprtsec`"
    )]
    Channel { used: Channel, allowed: Choices<Channel> },
    #[error(
        "it came with sec={used}, and its rule allows only sec={allowed}; mount with one of \
         those, or add `{used}` to the rule's `sec`"
    )]
    Flavor { used: Flavor, allowed: Choices<Flavor> },
    #[error("its rule is for a certificate, and it showed none; mount with xprtsec=mtls")]
    Certificate,
}

/// What a server asks of a call whose rule does not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Expected {
    pub tls: bool,
    pub kerberos: bool,
}

/// The calls that clients send in clear however they mount, and that a rule's [`Shortfall`]
/// therefore only restricts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Errand {
    #[default]
    None,
    Mount,
    Lock,
}

/// How a call stands with what its rule asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Protection {
    #[default]
    Met,
    /// It falls short, but is on an [`Errand`].
    Excused,
    Lacking(Shortfall),
}

/// What a sender has proved, beyond its address and port.
#[derive(Debug)]
pub(crate) struct Proof {
    pub channel: Channel,
    pub flavor: Flavor,
    /// All the names of its certificate.
    pub names: Arc<[String]>,
    /// The local user that its principal maps to.
    pub uid: Option<u32>,
    /// The first of those, for stores.
    pub certificate: Option<Arc<str>>,
    pub principal: Option<Arc<str>>,
    /// Tells its calls from those of others at its address. Journals keep it, so it must not change.
    pub key: [u8; 16],
}

impl Proof {
    /// For a connection whose other end has no name. Its key has what its rights depend on instead.
    pub fn of_tls(client: &Client) -> Arc<Self> {
        let (kind, uid) = match client.account {
            Account::Own => (0, 0),
            Account::Root => (1, 0),
            Account::Other(uid) => (2, uid),
            Account::Unknown => (3, 0),
            Account::Remote => (4, 0),
        };
        let is_low_port = client.address.port() < FIRST_UNPRIVILEGED_PORT;
        let standing = [&[kind, is_low_port.into()][..], &uid.to_be_bytes()].concat();
        Self::new(Channel::Tls, Arc::default(), None, &standing)
    }

    pub fn of_certificate(names: Vec<String>) -> Arc<Self> {
        Self::new(Channel::MutualTls, names.into(), None, &[])
    }

    /// For a Kerberos call on a connection that has proved `channel`.
    pub fn of_principal(
        channel: Option<&Self>,
        principal: &str,
        uid: Option<u32>,
        flavor: Flavor,
    ) -> Arc<Self> {
        let names = channel.map(|it| Arc::clone(&it.names)).unwrap_or_default();
        let channel = channel.map_or(Channel::Clear, |it| it.channel);
        Self::new(channel, names, Some((principal, uid, flavor)), &[])
    }

    fn new(
        channel: Channel,
        names: Arc<[String]>,
        kerberos: Option<(&str, Option<u32>, Flavor)>,
        standing: &[u8],
    ) -> Arc<Self> {
        let (uid, flavor) = kerberos.map_or((None, Flavor::Sys), |(_, uid, flavor)| (uid, flavor));
        let certificate = names.first().map(|name| name.as_str().into());
        let principal = kerberos.map(|(principal, ..)| principal);

        let mut hasher = SipHasher::new();
        hasher.write(&[channel as u8, flavor as u8]);
        hasher.write(standing);
        for name in principal.into_iter().chain(names.iter().map(String::as_str)) {
            hasher.write(&(name.len() as u64).to_be_bytes());
            hasher.write(name.as_bytes());
        }
        let (key, principal) = (hasher.finish128().as_bytes(), principal.map(Arc::from));
        Arc::new(Self { channel, flavor, names, certificate, principal, uid, key })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_certificate_only_senders_with_equal_rights_share_a_key() {
        let key = |(account, port)| {
            Proof::of_tls(&Client::new(([127, 0, 0, 1], port).into(), account)).key
        };
        let accounts = [Account::Root, Account::Other(7), Account::Other(8), Account::Remote];
        let keys = accounts.into_iter().flat_map(|it| [(it, 700), (it, 7000)]).map(key);
        assert_eq!(std::collections::BTreeSet::from_iter(keys).len(), 8);
        assert_eq!(key((Account::Remote, 700)), key((Account::Remote, 701)));
    }
}
