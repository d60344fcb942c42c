//! Where a MNT call looks for its path, and what follows from it and from UMNT.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use pacenfs_store::Caller;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use super::clients::Client;
use super::hook::{MountRequest, Unmounted};
use super::mounts::Mounted;
use super::origin::Leads;
use super::path::MountPath;
use super::refusal::Refusal;
use super::rules::Rule;
use super::served::Served;
use super::set::Exports;
use super::table::Table;

/// Well over the time that the command takes to notice a new directory.
const SWAP_TIMEOUT: Duration = Duration::from_secs(3);

impl Exports {
    /// The table in which `path` names a directory that is in its place, if there soon is one.
    pub(crate) async fn table_to_mount(
        &self,
        path: &MountPath,
        client: &Client,
    ) -> Option<Arc<Table>> {
        let (mut changes, deadline) = (self.changes(), Instant::now() + SWAP_TIMEOUT);
        loop {
            let table = Arc::clone(&self.table());
            let export = table.nearest(path, client).ok().flatten().map(|(export, _)| export);
            let Some(origin) = export.and_then(|export| export.origin.clone()) else {
                return Some(table);
            };
            match spawn_blocking(move || origin.leads()).await.ok()? {
                Leads::Here => return Some(table),
                Leads::Elsewhere => timeout_at(deadline, changes.changed()).await.ok()?.ok()?,
                Leads::Nowhere => return None,
            }
        }
    }

    /// Asks the hook, if no ordinary export of `table` answers this mount. What it chooses comes
    /// back as a table of one export, to look `path` up in.
    pub(crate) async fn ask_hook(
        &self,
        table: &Table,
        path: &MountPath,
        client: &Client,
        claimed: Option<&Caller>,
    ) -> Option<Table> {
        let hook = table.hook.as_deref()?;
        let refusal = table.by_path(path, client, claimed).await.err();
        let is_unanswered = matches!(refusal, Some(Refusal::NotExported | Refusal::NotAllowed));
        if !is_unanswered || hook.clients.contains(client, &table.lookups) != Ok(true) {
            return None;
        }
        let (exports, removals) = (self.clone(), self.removals());
        let mut export = (hook.choose)(MountRequest {
            path: OsString::from_vec(path.to_bytes()).into(),
            client: client.address,
            claimed: claimed.cloned(),
        })
        .await?;
        if export.rules.is_empty() {
            export.rules.push((hook.clients.clone(), Rule::default()));
        }
        // Its key may have to be made and synced.
        let host = client.address.ip();
        let adding = spawn_blocking(move || exports.add_chosen(export, host, removals));
        match adding.await.ok()? {
            Ok(served) => Some(Table::of_one(served, Arc::clone(&table.lookups))),
            Err(error) => {
                tracing::warn!(%path, "cannot serve what the mount hook chose: {error}");
                None
            }
        }
    }

    pub(crate) fn note_mounted(&self, export: &Served, path: &MountPath, client: &Client) {
        let (host, is_listed) = (client.address.ip(), !export.is_hook_only);
        let export = export.signer.export();
        self.mounts().add(Mounted { host, path: path.to_bytes(), is_listed, export });
    }

    /// Without a `path`, the client has unmounted everything.
    pub(crate) async fn note_unmounted(&self, path: Option<&MountPath>, client: &Client) {
        let (table, path) = (Arc::clone(&self.table()), path.map(MountPath::to_bytes));
        // Someone whom no export serves may share an address with one that is served.
        let is_served = !table.open_to(client).is_empty();
        let is_own = |entry: &Mounted| match table.by_id(entry.export) {
            Some(export) if export.is_hook_only => table.rule_of(export, client).is_some(),
            _ => is_served,
        };
        let gone = self.mounts().remove(|entry| {
            entry.host == client.address.ip()
                && path.as_ref().is_none_or(|path| *path == entry.path)
                && is_own(entry)
        });
        for Mounted { path, is_listed, .. } in &gone {
            let path = is_listed.then(|| tracing::field::display(MountPath::new(path)));
            tracing::info!(client = %client.address, path, "unmounted");
        }
        let Some(hook) = self.unmount_hook() else { return };
        for Mounted { path, export, .. } in gone {
            let Some(served) = table.by_id(export) else { continue };
            hook(Unmounted {
                path: OsString::from_vec(path).into(),
                client: client.address,
                id: served.id.as_deref().map(String::from),
                mounts_left: self.mounts().count(export),
                exports: self.clone(),
            })
            .await;
        }
    }
}
