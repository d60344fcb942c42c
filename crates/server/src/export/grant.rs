//! The check that every call passes to reach an export.

use std::borrow::Cow;

use super::lookups::Lookups;
use super::served::Served;
use super::{Client, Rule};
use crate::os::FIRST_UNPRIVILEGED_PORT;
use crate::store::{Attributes, Caller};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the handle was not made by this server")]
    Forged,
    #[error("it is not exported")]
    NotExported,
    #[error("no rule of the export allows this client")]
    NotAllowed,
    #[error("the export's rule requires a source port below 1024")]
    UnprivilegedPort,
    #[error("the export waits for a file system to be mounted")]
    Withheld,
    #[error("the caller's host name or groups cannot be looked up just now")]
    TryLater,
}

/// A call's right to use an export.
pub(crate) struct Grant<'a> {
    pub export: &'a Served,
    pub rule: &'a Rule,
    pub caller: Cow<'a, Caller>,
    claimed: Option<&'a Caller>,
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
            Box::pin(lookups.host_names.get(client.address.ip())).await;
            rule = export.rule_for(client, lookups);
        }
        let rule = rule.map_err(|_| Refusal::TryLater)?.ok_or(Refusal::NotAllowed)?;
        if rule.is_withheld {
            return Err(Refusal::Withheld);
        }
        if rule.privileged_port && client.address.port() >= FIRST_UNPRIVILEGED_PORT {
            return Err(Refusal::UnprivilegedPort);
        }
        let caller = match (&export.acts_as, claimed) {
            (Some(only_user), _) => Cow::Borrowed(only_user),
            (None, Some(user)) if rule.look_up_groups => {
                let groups =
                    Box::pin(lookups.groups.get(user.uid)).await.ok_or(Refusal::TryLater)?;
                let user = Caller::new(user.uid, user.gid).with_groups(groups.iter().copied());
                Cow::Owned(rule.identify(Some(&user)).into_owned())
            }
            (None, _) => rule.identify(claimed),
        };
        Ok(Self { export, rule, caller, claimed })
    }

    /// The client's root is calling, and the store can act only as some other user.
    pub fn stands_in_for_root(&self) -> bool {
        self.export.acts_as.is_some() && self.claimed.is_some_and(Caller::is_root)
    }

    /// The user and group that this caller is told own `file`.
    pub fn shown_owner(&self, file: &Attributes) -> (u32, u32) {
        match (&self.export.acts_as, self.claimed) {
            (Some(user), Some(claimed)) if self.rule.owned_by_caller && file.uid == user.uid => {
                (claimed.uid, claimed.gid)
            }
            _ => (file.uid, file.gid),
        }
    }
}
