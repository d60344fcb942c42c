//! One export of a running server.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use pacenfs_store::Caller;

use super::backing::Backing;
use super::clients::{Client, Clients, Undecided};
use super::definition::Export;
use super::lookups::Lookups;
use super::origin::Origin;
use super::path::MountPath;
use super::place::Place;
use super::rules::Rule;
use crate::error::Error;

#[derive(derive_more::Deref)]
pub(crate) struct Served {
    #[deref(forward)]
    pub(super) backing: Arc<Backing>,
    /// The one user that every caller is treated as, if any.
    pub acts_as: Option<Caller>,
    pub(super) server_uid: u32,
    pub paths: Vec<MountPath>,
    pub rules: Vec<(Clients, Rule)>,
    pub(super) is_hook_only: bool,
    pub is_withheld: bool,
    /// The exports above it do not lead into its directory.
    pub(super) is_closed: bool,
    pub(super) place: Option<Place>,
    pub(super) origin: Option<Origin>,
}

impl Served {
    pub(super) fn new(backing: Arc<Backing>, export: Export) -> Result<Self, Error> {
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
            rule.read_only |= backing.capabilities.read_only;
        }
        Ok(Self {
            acts_as: acts_as.or_else(|| backing.capabilities.acts_as.clone()),
            server_uid: rustix::process::geteuid().as_raw(),
            place: Place::of(&*backing.given, configured),
            backing,
            paths,
            rules,
            is_hook_only,
            is_withheld: export.is_withheld,
            is_closed: export.is_closed,
            origin,
        })
    }

    pub fn backing(&self) -> Arc<Backing> {
        Arc::clone(&self.backing)
    }

    pub(super) fn tells_accounts_apart(&self) -> bool {
        self.acts_as.is_none()
            && self.rules.iter().any(|(clients, rule)| rule.tells_accounts_apart(clients))
    }

    pub(super) fn rule_for(
        &self,
        client: &Client,
        lookups: &Lookups,
    ) -> Result<Option<&Rule>, Undecided> {
        for (clients, rule) in &self.rules {
            if clients.contains(client, lookups)? {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }

    /// Like [`rule_for`](Self::rule_for), but waits for each lookup, unless those are failing.
    pub(super) async fn look_up_rule(
        &self,
        client: &Client,
        lookups: &Lookups,
    ) -> Result<Option<&Rule>, Undecided> {
        for (clients, rule) in &self.rules {
            clients.look_up(client, lookups).await;
            if clients.contains(client, lookups)? {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }
}

pub(super) fn mount_path(path: &Path) -> Option<MountPath> {
    let bytes = path.as_os_str().as_bytes();
    (path.is_absolute() && bytes.len() <= MountPath::MAX_LEN).then(|| MountPath::new(bytes))
}
