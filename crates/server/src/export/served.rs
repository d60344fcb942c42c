//! One export of a running server.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use pacenfs_store::{Caller, FileId};

use super::backing::{Backing, ExportKey};
use super::clients::{Client, Clients, Undecided};
use super::definition::Export;
use super::handle::{HandleBytes, HandleVersion, Signer};
use super::lookups::Lookups;
use super::origin::Origin;
use super::path::MountPath;
use super::place::Place;
use super::rules::Rule;
use super::table::Table;
use super::trust::choose;
use crate::error::Error;
use crate::metrics::ExportMeter;

pub(super) type Rules = Vec<(Clients, Rule)>;

#[derive(derive_more::Deref)]
pub(crate) struct Served {
    #[deref(forward)]
    pub(super) backing: Arc<Backing>,
    pub key: ExportKey,
    pub(super) id: Option<Arc<str>>,
    /// That of the `backing`, unless it has an `id`.
    pub(super) signer: Signer,
    pub meter: Arc<ExportMeter>,
    /// The one user that every caller is treated as, if any.
    pub acts_as: Option<Caller>,
    pub(super) server_uid: u32,
    pub paths: Vec<MountPath>,
    pub rules: Rules,
    /// The address whose mount the hook chose `rules` for.
    pub(super) first_tenant: Option<IpAddr>,
    /// The other addresses that it was chosen for, with the rules that hold there instead.
    pub(super) tenants: BTreeMap<IpAddr, Arc<Rules>>,
    pub(super) is_hook_only: bool,
    pub is_withheld: bool,
    /// The exports above it do not lead into its directory.
    pub(super) blocks_outer_exports: bool,
    pub(super) place: Option<Place>,
    pub(super) origin: Option<Origin>,
}

impl Served {
    /// If it is in the `old` table too, it keeps its queues and counts.
    pub(super) fn new(backing: Arc<Backing>, export: Export, old: &Table) -> Result<Self, Error> {
        let Export { paths: given, mut rules, acts_as, is_hook_only, origin, configured, .. } =
            export;
        let mut paths = Vec::new();
        for path in given {
            let path = mount_path(&path).ok_or(Error::ExportPath { path: path.clone() })?;
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        if rules.is_empty() {
            rules.push((Clients::local(), Rule::default()));
        }
        if let (Some(asked), Some(only)) = (&acts_as, &backing.capabilities.acts_as)
            && asked.uid != only.uid
        {
            return Err(Error::ActAs { path: paths[0].to_string(), uid: only.uid });
        }
        if rules.iter().any(|(_, rule)| rule.mounts.are_hidden) {
            match backing.local() {
                Some(local) => local.uncover(),
                // It waits for its disk, and lets no one in.
                None if configured.is_some() => {}
                None => return Err(Error::HideMounts { path: paths[0].to_string() }),
            }
        }
        for (clients, rule) in &mut rules {
            rule.share.export = export.rate_limits;
            rule.is_local = clients.is_local();
            rule.is_for_certificate = clients.is_by_certificate() && !rule.is_denial;
            rule.read_only |= backing.capabilities.read_only;
        }
        let signer = export.id.as_deref().map(|id| backing.signer.for_id(id));
        let signer = signer.unwrap_or_else(|| backing.signer.clone());
        let before = old.by_id(signer.export()).filter(|it| Arc::ptr_eq(&it.backing, &backing));
        Ok(Self {
            key: before.map_or_else(ExportKey::unique, |it| it.key),
            meter: before.map_or_else(Arc::default, |it| Arc::clone(&it.meter)),
            id: export.id,
            signer,
            first_tenant: None,
            tenants: BTreeMap::new(),
            acts_as: acts_as.or_else(|| backing.capabilities.acts_as.clone()),
            server_uid: rustix::process::geteuid().as_raw(),
            place: Place::of(&*backing.given, configured),
            backing,
            paths,
            rules,
            is_hook_only,
            is_withheld: export.is_withheld,
            blocks_outer_exports: export.blocks_outer_exports,
            origin,
        })
    }

    pub fn backing(&self) -> Arc<Backing> {
        Arc::clone(&self.backing)
    }

    /// `None` for one of the hook's, whose path may be a secret.
    pub fn public_path(&self) -> Option<&MountPath> {
        self.paths.first().filter(|_| !self.is_hook_only)
    }

    pub fn handle(&self, version: HandleVersion, id: FileId) -> HandleBytes {
        self.signer.sign_as(version, id)
    }

    /// The file that `handle` names, if it is one of this export's.
    pub fn file_of(&self, handle: &[u8]) -> Option<FileId> {
        self.signer.verify(handle)
    }

    pub fn fsid(&self, id: FileId) -> u64 {
        self.signer.export().fsid(id.volume)
    }

    /// Those of its tenants too.
    pub(super) fn every_rule(&self) -> impl Iterator<Item = &(Clients, Rule)> {
        self.rules.iter().chain(self.tenants.values().flat_map(|rules| rules.iter()))
    }

    pub(super) fn rules_at(&self, client: &Client) -> &Rules {
        self.tenants.get(&client.address.ip()).map_or(&self.rules, |rules| &**rules)
    }

    /// The user that `rule` takes the calls of `client` to be from, whatever they say.
    pub fn account_of(&self, client: &Client, rule: &Rule) -> Option<u32> {
        rule.trust(client, self.acts_as.is_some()).ok()?.account()
    }

    pub(super) fn tells_accounts_apart(&self) -> bool {
        self.acts_as.is_none()
            && self.every_rule().any(|(clients, rule)| rule.tells_accounts_apart(clients))
    }

    pub(super) fn rule_for(
        &self,
        client: &Client,
        lookups: &Lookups,
    ) -> Result<Option<&Rule>, Undecided> {
        let rules = self.rules_at(client);
        for entry @ (clients, rule) in rules {
            if clients.names(client, lookups, rule.is_denial)? {
                return Ok(choose(rules, Some(entry), client, self.acts_as.is_some())
                    .filter(|it| admits(rule, it)));
            }
        }
        Ok(choose(rules, None, client, self.acts_as.is_some()))
    }

    /// Like [`rule_for`](Self::rule_for), but waits for each lookup, unless those are failing.
    pub(super) async fn look_up_rule(
        &self,
        client: &Client,
        lookups: &Lookups,
    ) -> Result<Option<&Rule>, Undecided> {
        let rules = self.rules_at(client);
        for entry @ (clients, rule) in rules {
            clients.look_up(client, lookups, rule.is_denial).await;
            if clients.names(client, lookups, rule.is_denial)? {
                return Ok(choose(rules, Some(entry), client, self.acts_as.is_some())
                    .filter(|it| admits(rule, it)));
            }
        }
        Ok(choose(rules, None, client, self.acts_as.is_some()))
    }
}

/// No later rule gets a client past the denial that names it `first`.
fn admits(first: &Rule, chosen: &Rule) -> bool {
    !first.is_denial && !chosen.is_denial
}

pub(super) fn mount_path(path: &Path) -> Option<MountPath> {
    let bytes = path.as_os_str().as_bytes();
    (path.is_absolute() && bytes.len() <= MountPath::MAX_LEN).then(|| MountPath::new(bytes))
}
