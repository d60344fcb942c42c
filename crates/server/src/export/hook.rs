//! Exports that the embedder chooses when a client mounts.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::set::WeakExports;
use super::{Client, Clients, Export, MountPath, Refusal, Rule, Table};
use crate::store::Caller;

/// What a [mount hook](crate::Builder::on_mount) is asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MountRequest {
    /// Absolute, and without `.` or `..`. The client chose it: it may be any bytes.
    pub path: PathBuf,
    /// Where the call came from.
    pub client: SocketAddr,
    /// Who the caller says it is, unchecked and unsquashed. A kernel's client says root.
    pub claimed: Option<Caller>,
}

pub(crate) struct Hook {
    pub clients: Clients,
    pub choose: Box<dyn Fn(MountRequest) -> BoxFuture<'static, Option<Export>> + Send + Sync>,
}

/// A hook, and the exports that it adds to.
pub(super) struct Installed {
    pub hook: Hook,
    pub exports: WeakExports,
}

impl Table {
    /// Asks the hook, if no ordinary export answers this mount. What it chooses comes back as a
    /// table of one export, to look `path` up in.
    pub async fn ask_hook(
        &self,
        path: &MountPath,
        client: &Client,
        claimed: Option<&Caller>,
    ) -> Option<Self> {
        let Installed { hook, exports } = self.hook.as_deref()?;
        let refusal = self.by_path(path, client, claimed).await.err();
        let is_unanswered = matches!(refusal, Some(Refusal::NotExported | Refusal::NotAllowed));
        if !is_unanswered || hook.clients.contains(client, &self.lookups) != Ok(true) {
            return None;
        }
        let exports = exports.upgrade()?;
        let removals = exports.removals();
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
        let adding = tokio::task::spawn_blocking(move || exports.add_chosen(export, removals));
        match adding.await.ok()? {
            Ok(served) => Some(Self::of_one(served, Arc::clone(&self.lookups))),
            Err(error) => {
                tracing::warn!(%path, "cannot serve what the mount hook chose: {error}");
                None
            }
        }
    }
}
