//! What becomes of an export that the mount hook chose, if it is served already.

use std::net::IpAddr;
use std::sync::Arc;

use super::served::Served;
use crate::error::Error;

/// How many hook-only exports clients can bring about by mounting.
pub(super) const MAX_CHOSEN: usize = 4096;
/// How many further addresses one of them keeps rules for.
const MAX_TENANTS: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub(super) enum NotAdded {
    #[error("it was removed while the hook ran")]
    Removed,
    #[error("{MAX_CHOSEN} such exports are served already")]
    TooMany,
    #[error("{MAX_TENANTS} other addresses have mounted it")]
    TooManyTenants,
    #[error(
        "another store with its handle key is served, and may show other files; give the export an \
         `id`, return that store's `Arc` again, or give each view its own `handle_key` or state \
         directory"
    )]
    OtherView,
    #[error(
        "its store is served with other rights, and under the same handles; give each tenant's \
         export an `id` of its own"
    )]
    OtherRights,
    #[error(transparent)]
    Unfit(#[from] Error),
}

impl Served {
    /// Takes the place of `known` for a mount from `host`. Every other address keeps its rules.
    pub(super) fn renew(&mut self, known: &Self, host: IpAddr) -> Result<(), NotAdded> {
        if self.is_other_tenant(known) {
            return Err(NotAdded::OtherRights);
        }
        (self.backing, self.key) = (known.backing(), known.key);
        self.meter = Arc::clone(&known.meter);
        (self.first_tenant, self.tenants) = (known.first_tenant, known.tenants.clone());
        if known.first_tenant != Some(host) {
            let own = std::mem::replace(&mut self.rules, known.rules.clone());
            self.tenants.insert(host, Arc::new(own));
        }
        if self.tenants.len() > MAX_TENANTS { Err(NotAdded::TooManyTenants) } else { Ok(()) }
    }

    /// Whether clients who mounted `known` could get the rights that were meant for these. Under
    /// the same id or the same paths, other rules are a change of mind.
    fn is_other_tenant(&self, known: &Self) -> bool {
        let differs = |(clients, before): &(_, _)| {
            self.rules
                .iter()
                .find(|(it, _)| it == clients)
                .is_some_and(|(_, after)| before != after)
        };
        known.acts_as != self.acts_as
            || (self.id.is_none() && known.paths != self.paths && known.every_rule().any(differs))
    }
}
