//! How a client is served, and as whom.

use std::borrow::Cow;
use std::num::{NonZeroU32, NonZeroU64};

use pacenfs_store::Caller;
use smart_default::SmartDefault;

use super::protection::{Channel, Choices, Flavor};

/// `nobody` and `nogroup`, as in exports(5).
const ANONYMOUS_ID: u32 = 65_534;
/// To the kernel this id means "leave unchanged", which for a server run by root means root.
const NO_ID: u32 = u32::MAX;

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

/// The source ports that calls may come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Ports {
    /// Only those below 1024, like `secure` in exports(5).
    Privileged,
    /// A low one where a false uid would gain something and nothing else proves the true one.
    #[default]
    AsNeeded,
    /// All, and every call is believed, like `insecure`.
    Any,
}

/// What a rule says about mounts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct MountRule {
    /// The opposite of `crossmnt`.
    pub are_hidden: bool,
    /// The export shows in the one above it, even where that hides mounts.
    pub is_nohide: bool,
    /// As in exports(5), a client that an inner export does not name enters it under this rule, and
    /// `..` leads out of a mount only with `nohide`.
    pub follows_linux: bool,
}

impl MountRule {
    pub fn is_crossmnt(self) -> bool {
        self.follows_linux && !self.are_hidden
    }
}

/// How some clients are served. The default is read-write and durable, with root squashed.
///
/// By default another machine must call from a port below 1024, which its ordinary users cannot, so
/// that they cannot claim each other's uids. A read-only rule serves other ports as the anonymous
/// user. A rule that squashes everyone, and an export that acts as one user, serve any port. On
/// loopback, root and the server's own account are believed from any port, and every other account
/// acts as itself. A client with a certificate or a Kerberos ticket may call from any port.
#[derive(Clone, Debug, PartialEq, Eq, SmartDefault)]
#[must_use]
pub struct Rule {
    pub(crate) is_denial: bool,
    pub(crate) read_only: bool,
    #[default(true)]
    pub(crate) sync: bool,
    #[default(true)]
    pub(crate) acls: bool,
    #[default(true)]
    pub(crate) readdir_plus: bool,
    pub(crate) short_ids: bool,
    pub(super) ports: Ports,
    pub(super) look_up_groups: bool,
    pub(super) owned_by_caller: bool,
    pub(super) mounts: MountRule,
    pub(crate) share: Share,
    /// Its clients are [`Clients::local`](super::Clients::local).
    pub(super) is_local: bool,
    /// Its clients are named by their certificates.
    pub(super) is_for_certificate: bool,
    pub(super) channels: Option<Choices<Channel>>,
    pub(super) flavors: Option<Choices<Flavor>>,
    /// The same, in the order that they were given.
    pub(super) preferred_flavors: Vec<Flavor>,
    pub(super) uid: Option<u32>,
    pub(super) squash: Squash,
    /// Squashing was asked for and is no mere default, so it binds a store of one user too.
    is_squash_explicit: bool,
    #[default(Caller::new(ANONYMOUS_ID, ANONYMOUS_ID))]
    anonymous: Caller,
}

/// How much of the server one client address may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SmartDefault)]
pub(crate) struct Share {
    #[default(NonZeroU32::MIN)]
    pub weight: NonZeroU32,
    pub client: PerSecond,
    /// For all clients together. A rule leaves it to its export.
    pub export: PerSecond,
}

/// Rate limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PerSecond {
    pub bytes: Option<NonZeroU64>,
    pub calls: Option<NonZeroU32>,
}

impl Rule {
    /// Serves its clients as if no rule matched them. Put it before a rule for a wider network.
    ///
    /// While its host name or netgroup cannot be found, the calls that reach this rule wait.
    pub fn deny() -> Self {
        Self { is_denial: true, ..Self::default() }
    }

    /// Refuses every change.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// With `false`, tells clients that changes are durable before they are, like `async` in
    /// exports(5). That is faster, and a power cut then loses data without anyone being told.
    pub fn sync(self, sync: bool) -> Self {
        Self { sync, ..self }
    }

    /// Chooses who becomes anonymous. Where an export acts as one user, root is squashed only if
    /// this or [`anonymous`](Self::anonymous) asks for it, and a squashed caller may do what both
    /// that user and the anonymous one may.
    pub fn squash(self, squash: Squash) -> Self {
        let is_squash_explicit = self.is_squash_explicit || squash != Squash::None;
        Self { squash, is_squash_explicit, ..self }
    }

    /// The identity of squashed callers and of calls without credentials. Default: 65534 for both.
    pub fn anonymous(self, uid: u32, gid: u32) -> Self {
        let [uid, gid] = [uid, gid].map(|id| if id == NO_ID { ANONYMOUS_ID } else { id });
        Self { anonymous: Caller::new(uid, gid), is_squash_explicit: true, ..self }
    }

    /// Replaces the [default](Self). With `true`, refuses every call from a port above 1023, like
    /// `secure` in exports(5). With `false`, believes every call, like `insecure`: any user of a
    /// client machine can then act as any other.
    pub fn privileged_port(self, privileged_port: bool) -> Self {
        Self { ports: if privileged_port { Ports::Privileged } else { Ports::Any }, ..self }
    }

    /// Serves calls only over these, like `xprtsec=` in exports(5). Default: both kinds of TLS if
    /// the server has [TLS](crate::Builder::tls), and otherwise any.
    ///
    /// A call that this or [`flavors`](Self::flavors) turns away may use a later rule of the export
    /// for the very same [`Clients`](super::Clients), and no other.
    pub fn channels(self, channels: impl IntoIterator<Item = Channel>) -> Self {
        Self { channels: Some(channels.into_iter().collect()), ..self }
    }

    /// Serves only calls with these, like `sec=` in exports(5). A client that mounts without
    /// choosing takes the first that it can. Default: the three of Kerberos, the strongest first, if
    /// the server has [Kerberos](crate::Builder::kerberos), and otherwise [`Flavor::Sys`].
    pub fn flavors(self, flavors: impl IntoIterator<Item = Flavor>) -> Self {
        let preferred_flavors = Vec::from_iter(flavors);
        Self {
            flavors: Some(preferred_flavors.iter().copied().collect()),
            preferred_flavors,
            ..self
        }
    }

    /// Makes every user of these clients act as `uid`, with its groups from this machine's user
    /// database. A laptop that is named by its certificate then cannot claim another user.
    pub fn uid(self, uid: u32) -> Self {
        Self { uid: Some(uid), ..self }
    }

    /// Takes a caller's further groups from this machine's user database instead of from the call,
    /// which has room for only 16.
    pub fn look_up_groups(self, look_up_groups: bool) -> Self {
        Self { look_up_groups, ..self }
    }

    /// Where every caller acts as one user, shows that user's files as the caller's own. Programs
    /// that check who owns a file, such as `git` and `ssh`, need that when the uids differ.
    pub fn owned_by_caller(self, owned_by_caller: bool) -> Self {
        Self { owned_by_caller, ..self }
    }

    /// With `false`, clients can neither read nor set access control lists, like `no_acl` in an
    /// exports file. The lists that files have still apply.
    pub fn acls(self, acls: bool) -> Self {
        Self { acls, ..self }
    }

    /// With `false`, refuses READDIRPLUS, like `nordirplus` in exports(5). Clients then use READDIR.
    pub fn readdir_plus(self, readdir_plus: bool) -> Self {
        Self { readdir_plus, ..self }
    }

    /// Gives file ids and directory cookies of 32 bits, for old programs that fail on longer ones.
    /// Two files may then share an id. Clients must mount again after a change.
    pub fn short_ids(self, short_ids: bool) -> Self {
        Self { short_ids, ..self }
    }

    /// Hides whatever is mounted inside the directory, now or later. Clients find the files that a
    /// mount covers, or an empty directory if the process lacks `CAP_SYS_ADMIN`. The export is refused
    /// unless its store [knows its mounts](crate::store::Store::as_local).
    pub fn hide_mounts(mut self, hide_mounts: bool) -> Self {
        self.mounts.are_hidden = hide_mounts;
        self
    }

    /// Shows this export inside the one above it, even where that one hides mounts, like `nohide`
    /// in exports(5).
    pub fn nohide(mut self, nohide: bool) -> Self {
        self.mounts.is_nohide = nohide;
        self
    }

    /// Crosses mounts as exports(5) does: a client that an inner export does not name enters it
    /// under this rule, and `..` leads out of a mount only with [`nohide`](Self::nohide).
    pub fn cross_mounts_like_linux(mut self, like_linux: bool) -> Self {
        self.mounts.follows_linux = like_linux;
        self
    }

    /// A client's share of a busy store, against other clients' weights. Default: 1.
    pub fn weight(mut self, weight: NonZeroU32) -> Self {
        self.share.weight = weight;
        self
    }

    /// Delays the calls of a client address that reads and writes more than this in the export.
    pub fn max_bytes_per_second(mut self, bytes: NonZeroU64) -> Self {
        self.share.client.bytes = Some(bytes);
        self
    }

    /// Delays the calls of a client address that makes more than this to the export.
    pub fn max_calls_per_second(mut self, calls: NonZeroU32) -> Self {
        self.share.client.calls = Some(calls);
        self
    }

    pub(super) fn anonymous_gid(&self) -> u32 {
        self.anonymous.gid
    }

    /// Whether someone asked that this caller be anonymous.
    pub(super) fn squashes_explicitly(&self, claimed: Option<&Caller>) -> bool {
        self.is_squash_explicit
            && claimed.is_none_or(|user| match self.squash {
                Squash::None => false,
                Squash::Root => user.is_root(),
                Squash::All => true,
            })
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
        let nobody = Caller::new(ANONYMOUS_ID, ANONYMOUS_ID);
        assert_eq!(*Rule::default().anonymous(NO_ID, NO_ID).identify(None), nobody);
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
