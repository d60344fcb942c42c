//! The check that every call passes to reach an export.

use std::borrow::Cow;

use pacenfs_store::{self as store, Attributes, Caller, FileId};

use super::clients::{Account, Client};
use super::guest::Guest;
use super::lookups::Lookups;
use super::protection::Flavor;
use super::refusal::Refusal;
use super::rules::Rule;
use super::served::Served;
use super::trust::{self, Trust};

/// A call's right to use an export.
pub(crate) struct Grant<'a> {
    pub export: &'a Served,
    pub rule: &'a Rule,
    /// Whom the store acts as.
    pub caller: Cow<'a, Caller>,
    /// Set if the call has fewer rights than that. Boxed, since it is rare and grants are moved.
    pub guest: Option<Box<Guest<'a>>>,
    claimed: Option<&'a Caller>,
    trust: Trust,
}

impl<'a> Grant<'a> {
    pub(super) async fn new(
        export: &'a Served,
        client: &Client,
        claimed: Option<&'a Caller>,
        lookups: &Lookups,
    ) -> Result<Self, Refusal> {
        let mut rule = export.rule_for(client, lookups);
        // Only a client that some other export serves is admitted before its name is known.
        if rule.is_err() {
            rule = Box::pin(export.look_up_rule(client, lookups)).await;
        }
        let rule = rule.map_err(|_| Refusal::TryLater)?.ok_or(Refusal::NotAllowed)?;
        if export.is_withheld {
            return Err(Refusal::Withheld);
        }
        let trust = rule.trust(client, export.acts_as.is_some())?;
        let Some(host) = &export.acts_as else {
            let mut caller = identify(rule, trust, claimed, lookups).await?;
            if !claimed.is_some_and(|claimed| std::ptr::eq(claimed, &*caller)) {
                client.sign(caller.to_mut());
            }
            return Ok(Self { export, rule, caller, guest: None, claimed, trust });
        };
        // Root's mount carries the calls of every account here, each under its true uid.
        let is_host = |user: &Caller| [0, host.uid, export.server_uid].contains(&user.uid);
        let is_other_account =
            rule.is_local && client.account == Account::Root && !claimed.is_some_and(is_host);
        let is_stranger = match trust {
            Trust::Claim => is_other_account,
            Trust::Account(uid) => uid != host.uid,
            Trust::Anonymous | Trust::Unproven => true,
        };
        let mut guest = None;
        if is_stranger || rule.squashes_explicitly(claimed) {
            let identity = identify(rule, trust, claimed, lookups).await?.into_owned();
            guest = Some(Box::new(Guest { identity, host, creators: &export.creators }));
        }
        let mut caller = host.clone();
        client.sign(&mut caller);
        Ok(Self { export, rule, caller: Cow::Owned(caller), guest, claimed, trust })
    }

    /// Whether the call came without the protection that its rule asks for, as a mount or lock may.
    pub fn is_unproven(&self) -> bool {
        self.trust == Trust::Unproven
    }

    /// What the client may call the export with, the preferred first.
    pub fn flavors(&self, client: &Client) -> Vec<Flavor> {
        trust::offered_flavors(self.export.rules_at(client), self.rule, client)
    }

    /// Whether a mount may lead through `dir`. The client's root, who is usually squashed, may mount
    /// whatever the modes say, but one who is not known to be root may not.
    pub async fn may_mount_through(&self, dir: FileId) -> store::Result<bool> {
        if self.trust == Trust::Claim {
            return Ok(true);
        }
        self.may_search(dir).await
    }

    /// Whether the caller itself may look up names in `dir`.
    pub async fn may_search(&self, dir: FileId) -> store::Result<bool> {
        let store = &self.export.store;
        let dir = store.attributes(&self.caller, dir).await?;
        let caller = self.guest.as_ref().map_or(&*self.caller, |guest| &guest.identity);
        if caller.is_root() || caller.uid == dir.uid {
            return Ok(caller.permissions_by_mode(&dir).execute);
        }
        Ok(store.permissions(caller, &dir).await?.execute)
    }

    /// The client's root is calling, and the store can act only as some other user.
    pub fn stands_in_for_root(&self) -> bool {
        self.export.acts_as.is_some()
            && self.claimed.is_some_and(Caller::is_root)
            && self.guest.as_ref().is_none_or(|guest| guest.identity.uid == self.caller.uid)
    }

    /// The user and group that this caller is told own `file`.
    pub fn shown_owner(&self, file: &Attributes) -> (u32, u32) {
        match (&self.export.acts_as, self.claimed) {
            (Some(user), Some(claimed)) if self.rule.owned_by_caller && file.uid == user.uid => {
                (claimed.uid, claimed.gid)
            }
            // A client judges a sticky directory by itself.
            _ => match self.guest.as_ref().filter(|guest| guest.has_created(file)) {
                Some(guest) => (guest.identity.uid, file.gid),
                None => (file.uid, file.gid),
            },
        }
    }
}

/// Who a call is from, with its groups, after squashing.
async fn identify<'a>(
    rule: &'a Rule,
    trust: Trust,
    claimed: Option<&'a Caller>,
    lookups: &Lookups,
) -> Result<Cow<'a, Caller>, Refusal> {
    let (uid, claimed_gid) = match (trust, claimed) {
        (Trust::Anonymous | Trust::Unproven, _) | (_, None) => return Ok(rule.identify(None)),
        (Trust::Claim, _) if !rule.look_up_groups => return Ok(rule.identify(claimed)),
        (Trust::Claim, Some(user)) => (user.uid, user.gid),
        (Trust::Account(uid), Some(user)) => (uid, user.gid),
    };
    let groups = Box::pin(lookups.groups.get(uid)).await.ok_or(Refusal::TryLater)?;
    // The primary group comes first, and an account that the user database lacks has none.
    let gid = if trust == Trust::Claim || groups.contains(&claimed_gid) {
        claimed_gid
    } else {
        groups.first().copied().unwrap_or(rule.anonymous_gid())
    };
    let user = Caller::new(uid, gid).with_groups(groups.iter().copied());
    Ok(Cow::Owned(rule.identify(Some(&user)).into_owned()))
}
