//! What to add to another portmapper and what to remove from it, beside other servers.

use std::net::SocketAddr;

use pacenfs_client::Error;
use pacenfs_xdr::nlm::PROGRAM as NLM;
use pacenfs_xdr::nsm::PROGRAM as NSM;
use pacenfs_xdr::{acl, mount, nfs, rquota};

use super::binding::Binding;
use crate::rpc::ProgramId;

/// Programs that are registered together or not at all, and only if those before them are: else
/// a client would take one server's handles to another, or tell of its reboot where it has no lock.
const GROUPS: [(&str, &[u32]); 3] = [
    ("NFS", &[nfs::PROGRAM, mount::PROGRAM, acl::PROGRAM]),
    ("the lock manager", &[NLM]),
    ("the status monitor", &[NSM]),
];

/// A portmapper, and the machine that it runs on.
pub(super) trait Registry {
    fn list(&mut self) -> Result<Vec<Binding>, Error>;
    fn set(&mut self, binding: &Binding) -> Result<bool, Error>;
    fn unset(&mut self, binding: &Binding) -> Result<bool, Error>;
    /// Whether some socket may still have the binding's address.
    fn is_in_use(&self, binding: &Binding) -> bool;
}

/// Why a group of programs, and those after it, are not registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} {}", match .cause {
    Cause::Taken(port) => format!("is registered by another server, on port {port}"),
    Cause::Abandoned(port) => format!(
        "is still registered on port {port}, by another user; as root, `rpcinfo -d` removes it"
    ),
    Cause::Refused => "was refused".into(),
})]
pub(super) struct Conflict {
    /// How many groups are registered.
    pub held: usize,
    what: &'static str,
    cause: Cause,
}

impl Conflict {
    /// Whether only the status monitor is another's, which then passes on what it hears.
    pub fn is_harmless(&self) -> bool {
        GROUPS[self.held].1 == [NSM] && matches!(self.cause, Cause::Taken(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Taken(u16),
    Abandoned(u16),
    Refused,
}

/// The server's bindings.
pub(super) struct Registration {
    /// As in [`GROUPS`].
    groups: Vec<Vec<Binding>>,
    /// These need only NFS. Where `rpc.rquotad` runs, it does the same job, and keeps its place.
    quotas: Vec<Binding>,
    /// Where `rpc.statd` calls back. It is registered while that has the status monitor's place.
    pub statd_callback: Option<Binding>,
}

impl Registration {
    pub fn new(served: &[ProgramId], address: SocketAddr) -> Self {
        let bindings = |numbers: &[u32]| -> Vec<_> {
            let programs = served.iter().filter(|program| numbers.contains(&program.number));
            programs.flat_map(|program| Binding::all_of(program, address)).collect()
        };
        // On loopback the only client is this machine, whose kernel takes the lock manager's place.
        let wanted = if address.ip().to_canonical().is_loopback() { 1 } else { GROUPS.len() };
        let groups = GROUPS[..wanted].iter().map(|(_, numbers)| bindings(numbers));
        let groups = groups.take_while(|group| !group.is_empty()).collect();
        Self { groups, quotas: bindings(&[rquota::PROGRAM]), statd_callback: None }
    }

    /// Whether the lock manager is registered after a claim that ended so.
    pub fn has_locks(&self, conflict: Option<Conflict>) -> bool {
        conflict.map_or(self.groups.len(), |conflict| conflict.held) > 1
    }

    /// Registers as much as no live server has, and withdraws the rest. It can be repeated.
    pub fn claim(&self, registry: &mut impl Registry) -> Result<Option<Conflict>, Error> {
        let listed = registry.list()?;
        for (held, group) in self.groups.iter().enumerate() {
            if let Some(cause) = claim_group(group, &listed, registry)? {
                self.withdraw_from(held, registry)?;
                if GROUPS[held].1 == [NSM] {
                    claim_group(self.statd_callback.as_slice(), &listed, registry)?;
                }
                return Ok(Some(Conflict { held, what: GROUPS[held].0, cause }));
            }
            if held == 0 && claim_group(&self.quotas, &listed, registry)?.is_some() {
                withdraw(&self.quotas, registry)?;
            }
        }
        Ok(None)
    }

    pub fn withdraw(&self, registry: &mut impl Registry) -> Result<(), Error> {
        self.withdraw_from(0, registry)
    }

    fn withdraw_from(&self, group: usize, registry: &mut impl Registry) -> Result<(), Error> {
        let quotas = self.quotas.iter().filter(|_| group == 0);
        let callback = self.statd_callback.iter().filter(|_| group <= 1);
        withdraw(self.groups[group..].iter().flatten().chain(quotas).chain(callback), registry)
    }
}

/// UNSET ignores the address, so only what is still listed with ours is removed.
fn withdraw<'a>(
    ours: impl IntoIterator<Item = &'a Binding>,
    registry: &mut impl Registry,
) -> Result<(), Error> {
    let listed = registry.list()?;
    for binding in ours.into_iter().filter(|it| listed.contains(it)) {
        registry.unset(binding)?;
    }
    Ok(())
}

fn claim_group(
    group: &[Binding],
    listed: &[Binding],
    registry: &mut impl Registry,
) -> Result<Option<Cause>, Error> {
    let competes = |it: &&Binding| group.iter().any(|own| own.is_of(it.program, it.version));
    let rivals = || listed.iter().filter(competes).filter(|it| !group.contains(it));
    // A port that we hold is in use, but not by whoever left the registration.
    let is_ours = |it: &Binding| group.iter().any(|own| overlap(own, it));
    if let Some(live) = rivals().find(|it| !is_ours(it) && registry.is_in_use(it)) {
        return Ok(Some(Cause::Taken(live.address.port())));
    }
    for stale in rivals() {
        if !registry.unset(stale)? {
            return Ok(Some(Cause::Abandoned(stale.address.port())));
        }
    }
    for missing in group.iter().filter(|it| !listed.contains(it)) {
        if !registry.set(missing)? {
            return Ok(Some(Cause::Refused));
        }
    }
    Ok(None)
}

/// Whether two sockets could not have both addresses at once.
fn overlap(one: &Binding, other: &Binding) -> bool {
    let [one_ip, other_ip] = [one, other].map(|it| it.address.ip());
    (one.netid(), one.address.port()) == (other.netid(), other.address.port())
        && (one_ip == other_ip || one_ip.is_unspecified() || other_ip.is_unspecified())
}

#[cfg(test)]
#[path = "registration_tests.rs"]
mod tests;
