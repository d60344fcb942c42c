//! A change, its sync and the attributes afterwards, in one job.
//!
//! A new file is synced before its directory, on the same thread. A journal commits both at the
//! first sync, so the second finds nothing left to wait for.

use std::sync::Arc;

use pacenfs_store::{Attributes, ByteRange, Caller, Change, Changed, Error, PendingChange, Result};
use rustix::fs::FileType;

use super::backend::Backend;
use super::create::Creation;
use super::node::Node;
use super::pool::Length;
use super::query::describe;
use super::store::LocalStore;
use super::witness::Report;
use super::writers::{SyncGuard, Writer};

impl LocalStore {
    pub(super) fn offer_durably<'a>(
        &'a self,
        caller: &'a Caller,
        change: Change<'a>,
    ) -> Option<PendingChange<'a>> {
        let id = change.subject();
        // Elsewhere a change may hang, or must be recorded with the attributes read after it.
        self.tree().volume(id.volume).filter(|it| it.is_native() && !it.is_recorded)?;
        let report = Report::to(caller);
        Some(match change {
            Change::SetAttributes { change: &change, .. } => Box::pin(async move {
                let node = self.node(id).await?;
                let writer = match change.size {
                    Some(_) => Some(self.writer(caller, Arc::clone(&node)).await?),
                    None => self.tree().writers.get(id),
                };
                let guard = match &writer {
                    Some(writer) => Some(writer.lock_syncs().await),
                    None => None,
                };
                self.sync_as(caller, move |backend| {
                    backend.set_attributes(&node, writer.as_deref(), &change)?;
                    report.applied(None);
                    Ok(backend.conclude(&node, writer.zip(guard.as_ref()), None))
                })
                .await
            }),
            Change::Create { name, file, initial: &initial, .. } => Box::pin(async move {
                let (dir, name, blueprint) = (self.node(id).await?, name.clone(), file.into());
                self.sync_as(caller, move |backend| {
                    let creation = Creation { backend, dir: &dir, name: name.as_bytes(), initial };
                    report.look(backend, &dir, name.as_bytes());
                    let (node, made) = creation.run(&blueprint)?;
                    report.applied(Some(made.id));
                    Ok(backend.conclude(&dir, None, Some((node, made))))
                })
                .await
            }),
            Change::Remove { name, .. } | Change::RemoveDir { name, .. } => Box::pin(async move {
                let (dir, name) = (self.node(id).await?, name.clone());
                let is_directory = matches!(change, Change::RemoveDir { .. });
                self.sync_as(caller, move |backend| {
                    backend.remove(&dir, name.as_bytes(), is_directory)?;
                    report.applied(None);
                    Ok(backend.conclude(&dir, None, None))
                })
                .await
            }),
            _ => return None,
        })
    }

    async fn sync_as(
        &self,
        caller: &Caller,
        work: impl FnOnce(&Backend) -> Result<Changed> + Send + 'static,
    ) -> Result<Changed> {
        let (identity, backend) =
            (self.backend.acting.identity_for(caller)?, Arc::clone(&self.backend));
        let job = move || work(&backend);
        let mut changed = self.backend.changes.run_for(Length::Long, identity, job).await?;
        changed.synced = changed.synced.and(self.save_ids().await);
        Ok(changed)
    }
}

impl Backend {
    /// What follows a change of `subject`. It leaves the thread with the server's rights.
    fn conclude(
        &self,
        subject: &Node,
        writer: Option<(Arc<Writer>, &SyncGuard)>,
        made: Option<(Arc<Node>, Attributes)>,
    ) -> Changed {
        let (tree, method) = (&self.tree, self.range_sync);
        let sync = || {
            self.acting.switch(None).map_err(|_| Error::Io)?;
            let of_made = made.as_ref().map_or(Ok(()), |(node, _)| self.sync_new(node));
            tree.sync(subject.id, Some(subject), writer, ByteRange::ALL, method).and(of_made)
        };
        let mut changed = Changed::new(sync());
        let after = tree.status(&subject.fd).ok().filter(|it| !subject.volume.has_removed(it));
        changed.after = after.map(|status| describe(subject.id, &subject.note_status(status)));
        changed.made = made.map(|(_, attributes)| attributes);
        changed
    }

    fn sync_new(&self, node: &Node) -> Result<()> {
        if !matches!(node.kind, FileType::RegularFile | FileType::Directory) {
            return Ok(());
        }
        let (tree, writer) = (&self.tree, self.tree.writers.peek(node.id));
        let guard = writer.as_ref().and_then(|writer| writer.try_lock_syncs());
        let writer = writer.zip(guard.as_ref());
        // Another client may have written to it already, and this sync met that write's error.
        tree.sync(node.id, Some(node), writer, ByteRange::ALL, self.range_sync)
            .inspect_err(|&error| tree.writers.note_loss(node.id, error))
    }
}
