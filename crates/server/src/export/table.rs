//! The exports at one moment, and how a call finds its own.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use pacenfs_store::{Caller, FileId};

use super::backing::ExportKey;
use super::clients::{Client, Clients, Undecided};
use super::grant::Grant;
use super::handle::ExportId;
use super::hook::Hook;
use super::lookups::Lookups;
use super::mounts::Mounted;
use super::nesting;
use super::path::MountPath;
use super::protection::{Expected, Protection, Shortfall};
use super::refusal::Refusal;
use super::rules::{Rule, Share};
use super::served::Served;
use super::trust::Trust;
use crate::error::Error;

/// Where a call is scheduled, and with what share.
#[derive(Clone, Copy, Default)]
pub(crate) struct Placement {
    /// `None` unless the export is served, and has a rule for the client.
    pub export: Option<ExportKey>,
    pub share: Share,
    /// That rule accepts the client's port and account.
    pub is_trusted: bool,
    /// The user that the rule takes the call to be from, whatever it says.
    pub account: Option<u32>,
    pub protection: Protection,
}

pub(crate) struct Table {
    pub(super) all: Vec<Arc<Served>>,
    /// Those that clients can list, and find by path.
    listed: Vec<Arc<Served>>,
    by_id: HashMap<ExportId, Arc<Served>>,
    by_key: HashMap<ExportKey, Arc<Served>>,
    inside: HashMap<ExportId, Vec<Arc<Served>>>,
    /// Some rule is for root and the server's own account alone.
    pub has_local_rule: bool,
    /// Some rule serves other accounts of this machine, each as itself.
    pub tells_accounts_apart: bool,
    pub(super) lookups: Arc<Lookups>,
    pub(super) hook: Option<Arc<Hook>>,
}

impl Table {
    pub(super) fn empty(lookups: Arc<Lookups>, hook: Option<Arc<Hook>>) -> Self {
        let of_hook = hook.as_ref().map(|hook| &hook.clients);
        let has_local_rule = of_hook.is_some_and(Clients::is_local);
        let tells_accounts_apart = of_hook.is_some_and(Clients::may_have_other_accounts);
        let (all, listed, by_id, by_key, inside) = Default::default();
        Self {
            all,
            listed,
            by_id,
            by_key,
            inside,
            has_local_rule,
            tells_accounts_apart,
            lookups,
            hook,
        }
    }

    /// Good only for finding a path in `export`.
    pub(super) fn of_one(export: Arc<Served>, lookups: Arc<Lookups>) -> Self {
        Self { listed: vec![export], ..Self::empty(lookups, None) }
    }

    /// The table that has `all` in place of this one's exports.
    pub(super) fn with(&self, all: Vec<Arc<Served>>) -> Result<Self, Error> {
        let mut new = Self::empty(Arc::clone(&self.lookups), self.hook.clone());
        let (mut paths, mut ids) = (BTreeSet::new(), BTreeSet::new());
        let (mut keys, mut folders) = (HashMap::default(), HashMap::default());
        for export in &all {
            if let Some(id) = export.id.as_deref().filter(|&id| !ids.insert(id)) {
                return Err(Error::DuplicateId { id: id.into() });
            }
            if !export.is_hook_only {
                if let Some(path) = export.paths.iter().find(|&path| !paths.insert(path)) {
                    return Err(Error::DuplicateExport { path: path.to_string() });
                }
                new.listed.push(Arc::clone(export));
            }
            let store = Arc::as_ptr(&export.backing);
            let is_other = |known: Option<_>| known.is_some_and(|known| known != store);
            if new.by_id.insert(export.signer.export(), Arc::clone(export)).is_some()
                || is_other(keys.insert(export.backing.signer.export(), store))
                || is_other(
                    export.state.as_ref().and_then(|it| folders.insert(Arc::as_ptr(it), store)),
                )
            {
                return Err(Error::SharedKey { path: export.paths[0].to_string() });
            }
            new.by_key.insert(export.key, Arc::clone(export));
            new.has_local_rule |= export.every_rule().any(|(clients, _)| clients.is_local());
            new.tells_accounts_apart |= export.tells_accounts_apart();
        }
        nesting::check(&new.listed, |export| {
            self.by_id.get(&export.signer.export()).is_none_or(|old| !std::ptr::eq(&**old, export))
        })?;
        Ok(Self { inside: nesting::inner_exports(&all), all, ..new })
    }

    pub(super) fn listed(&self) -> impl ExactSizeIterator<Item = &Served> {
        self.listed.iter().map(|export| &**export)
    }

    /// The exports whose directories lie inside that of `export`, deepest first.
    pub(super) fn inside(&self, export: &Served) -> &[Arc<Served>] {
        self.inside.get(&export.signer.export()).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = &Served> {
        self.all.iter().map(|export| &**export)
    }

    pub fn keys(&self) -> impl Iterator<Item = ExportKey> {
        self.all().map(|export| export.key)
    }

    pub fn by_key(&self, key: ExportKey) -> Option<&Served> {
        self.by_key.get(&key).map(|export| &**export)
    }

    pub(super) fn by_id(&self, id: ExportId) -> Option<&Served> {
        self.by_id.get(&id).map(|export| &**export)
    }

    pub fn path_of(&self, key: ExportKey) -> Option<String> {
        self.by_key(key).map(|export| export.paths[0].to_string())
    }

    /// What to add to the log when no rule allows `client`, if the default rule may be why.
    pub fn local_rule_hint(&self, client: &Client) -> &'static str {
        let is_by_certificate = |(clients, _): &(Clients, Rule)| clients.is_by_certificate();
        if self.all().flat_map(Served::every_rule).any(is_by_certificate) {
            match client.names() {
                [] => "; a client that is named by its certificate must mount with xprtsec=mtls",
                _ => "; --allow cert:NAME serves the certificate with that name",
            }
        } else if !self.has_local_rule || client.account.is_trusted() {
            ""
        } else if client.address.ip().is_loopback() {
            "; by default only root and the server's own account are served, and --allow 127.0.0.1 \
             serves every local account"
        } else {
            "; by default only this machine is served, and --allow CIDR serves a network"
        }
    }

    pub fn open_to(&self, client: &Client) -> Vec<&Served> {
        self.listed()
            .filter(|export| matches!(export.rule_for(client, &self.lookups), Ok(Some(_))))
            .collect()
    }

    /// The exports whose paths the client is told. A certificate's are told to its holder alone.
    pub fn shown_to(&self, client: &Client) -> Vec<&Served> {
        self.open_if(client, |shortfall| shortfall != Some(Shortfall::Certificate))
    }

    /// Those whose rules the call meets in full.
    pub fn met_by(&self, client: &Client) -> Vec<&Served> {
        self.open_if(client, |shortfall| shortfall.is_none())
    }

    /// Whether `entry` is of an export whose rule the call does not meet in full.
    pub fn is_hidden_from(&self, entry: &Mounted, client: &Client) -> bool {
        self.by_id(entry.export).is_some_and(|export| {
            self.rule_of(export, client).is_none_or(|rule| rule.shortfall(client).is_some())
        })
    }

    fn open_if(&self, client: &Client, is_enough: fn(Option<Shortfall>) -> bool) -> Vec<&Served> {
        let is_open = |rule: &Rule| is_enough(rule.shortfall(client));
        self.listed().filter(|export| self.rule_of(export, client).is_some_and(is_open)).collect()
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// The export that `handle` claims to be of, without checking it.
    pub fn claimed_by(&self, handle: &[u8]) -> Option<&Served> {
        self.by_id(ExportId::claimed_by(handle)?)
    }

    /// The rule of `export` for `client`, if that is known without waiting.
    pub fn rule_of<'a>(&self, export: &'a Served, client: &Client) -> Option<&'a Rule> {
        export.rule_for(client, &self.lookups).ok()?
    }

    /// How a call on `handle` is scheduled, found without waiting or checking the
    /// handle. `None` if no export at all could serve the client.
    pub fn place(&self, handle: &[u8], client: &Client) -> Result<Option<Placement>, Undecided> {
        let claimed = self.claimed_by(handle);
        if let Some(export) = claimed
            && let Some(rule) = export.rule_for(client, &self.lookups)?
        {
            let trust = rule.trust(client, export.acts_as.is_some());
            let (is_trusted, account) = (trust.is_ok(), trust.ok().and_then(Trust::account));
            let (export, protection) = (Some(export.key), rule.protection(client));
            return Ok(Some(Placement {
                export,
                share: rule.share,
                is_trusted,
                account,
                protection,
            }));
        }
        // With no export left, a client is told that its handle is stale, which is the truth.
        let mut otherwise = Ok(self.all.is_empty().then(Placement::default));
        for verdict in self.verdicts(client) {
            match verdict {
                Ok(Some(Protection::Met)) => return Ok(Some(Placement::default())),
                // What another export's rule asks for would not get it into this one.
                Ok(Some(Protection::Lacking(_))) if claimed.is_some() => {}
                Ok(Some(protection)) => {
                    otherwise =
                        otherwise.map(|_| Some(Placement { protection, ..Placement::default() }));
                }
                Ok(None) => {}
                Err(undecided) => otherwise = Err(undecided),
            }
        }
        otherwise
    }

    /// The export that a mount of `path` begins in.
    pub fn place_mount(&self, path: &MountPath, client: &Client) -> Option<ExportKey> {
        self.nearest(path, client).ok()?.map(|(export, _)| export.key)
    }

    /// Succeeds if no export waits for the client's name.
    pub fn decide_all(&self, client: &Client) -> Result<(), Undecided> {
        self.verdicts(client).try_for_each(|verdict| verdict.map(drop))
    }

    /// Succeeds if a mount of `path` waits for no name and no groups.
    pub fn decide_mount(
        &self,
        path: &MountPath,
        client: &Client,
        claimed: Option<&Caller>,
    ) -> Result<(), Undecided> {
        match (self.nearest(path, client)?, claimed, &self.hook) {
            (Some((export, rule)), Some(user), _) if export.acts_as.is_none() => {
                let uid = match rule.trust(client, false) {
                    Ok(Trust::Account(uid)) => uid,
                    Ok(Trust::Claim) if rule.look_up_groups => user.uid,
                    _ => return Ok(()),
                };
                self.lookups.groups.ask(uid).map(drop).map_err(|_| Undecided)
            }
            (None, _, Some(it)) => it.clients.contains(client, &self.lookups).map(drop),
            _ => Ok(()),
        }
    }

    /// The export that [`by_path`](Self::by_path) would choose, and its rule for the client.
    pub(super) fn nearest(
        &self,
        path: &MountPath,
        client: &Client,
    ) -> Result<Option<(&Served, &Rule)>, Undecided> {
        for (export, _) in self.above(path) {
            if let Some(rule) = export.rule_for(client, &self.lookups)? {
                return Ok(Some((export, rule)));
            }
        }
        Ok(None)
    }

    /// The listed exports that hold `path`, nearest first, each with the names down from its root.
    fn above<'p>(&self, path: &'p MountPath) -> Vec<(&Served, &'p [Vec<u8>])> {
        let mut above = Vec::new();
        for export in &self.listed {
            let names = export.paths.iter().filter_map(|top| path.below(top));
            above.extend(names.map(|names| (&**export, names)));
        }
        above.sort_by_key(|(_, names)| names.len());
        above
    }

    /// Whether the hook, and each export, could serve the client.
    fn verdicts(
        &self,
        client: &Client,
    ) -> impl Iterator<Item = Result<Option<Protection>, Undecided>> {
        let is_met = client.expected == Expected::default() || client.proof.is_some();
        let of_hook = if is_met { Protection::Met } else { Protection::Excused };
        let hook = self
            .hook
            .iter()
            .map(move |it| Ok(it.clients.contains(client, &self.lookups)?.then_some(of_hook)));
        let rules = self.all.iter().map(|export| export.rule_for(client, &self.lookups));
        hook.chain(rules.map(|rule| Ok(rule?.map(|rule| rule.protection(client)))))
    }

    pub async fn by_handle<'a>(
        &'a self,
        handle: &[u8],
        client: &Client,
        claimed: Option<&'a Caller>,
    ) -> Result<(Grant<'a>, FileId), Refusal> {
        if ExportId::if_of_linux(handle).is_some_and(|id| !self.by_id.contains_key(&id)) {
            tracing::warn!(
                client = %client.address,
                "refused a handle that seems to be from the kernel's NFS server; that client must \
                 unmount and mount again"
            );
            return Err(Refusal::NotExported);
        }
        let claim = ExportId::claimed_by(handle).ok_or(Refusal::Forged)?;
        let export = self.by_id.get(&claim).ok_or(Refusal::NotExported)?;
        let id = export.file_of(handle).ok_or(Refusal::Forged)?;
        Ok((Grant::new(export, client, claimed, &self.lookups).await?, id))
    }

    /// The nearest export above `path` that has a rule for the client, and the names that lead
    /// down from its root.
    pub async fn by_path<'a, 'p>(
        &'a self,
        path: &'p MountPath,
        client: &Client,
        claimed: Option<&'a Caller>,
    ) -> Result<(Grant<'a>, &'p [Vec<u8>]), Refusal> {
        let above = self.above(path);
        let refusal = if above.is_empty() { Refusal::NotExported } else { Refusal::NotAllowed };
        for (export, names) in above {
            match Grant::new(export, client, claimed, &self.lookups).await {
                Err(Refusal::NotAllowed) => {}
                decided => return Ok((decided?, names)),
            }
        }
        Err(refusal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::{Account, Export, Exports};
    use crate::store::MemoryStore;
    use crate::writeback::WriteBack;

    #[tokio::test]
    async fn a_mount_waits_for_the_groups_of_the_account_that_it_acts_as() {
        let export = Export::new("/x", MemoryStore::new(1 << 20));
        let export = export.allow(Clients::anyone(), Rule::default());
        let write_back = WriteBack::new(crate::WriteBackConfig::default()).unwrap();
        let exports =
            Exports::open(vec![export], None, 0, write_back, super::super::Timeouts::DEFAULT)
                .unwrap();
        let failing =
            Lookups::with(|_| Ok([].into()), |_| Err(std::io::ErrorKind::TimedOut.into()));
        let table = Table::empty(Arc::new(failing), None).with(exports.table().all.clone());
        let (table, claimed) = (table.unwrap(), Caller::new(8, 8));
        let decide = |account| {
            let client = Client::new("127.0.0.1:7000".parse().unwrap(), account);
            table.decide_mount(&MountPath::new(b"/x"), &client, Some(&claimed))
        };
        assert_eq!([Account::Other(7), Account::Root].map(decide), [Err(Undecided), Ok(())]);
    }
}
