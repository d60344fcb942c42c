//! Making files of every kind durable.

use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use pacenfs_os::fs::{self, Access};
use pacenfs_os::is_shortage;
use pacenfs_store::{ByteRange, Error, FileId, Result};
use rustix::fs::FileType;

use super::config::RangeSync;
use super::node::Node;
use super::store::LocalStore;
use super::tree::Tree;
use super::writers::{SyncGuard, Writer};

impl LocalStore {
    pub(super) async fn make_durable(&self, id: FileId, range: ByteRange) -> Result<()> {
        // The change has been made, so a shortage of descriptors must not fail its sync.
        let found = self.node(id).await;
        let (writer, backend) = (self.tree().writers.get(id), Arc::clone(&self.backend));
        let node = match found {
            Err(Error::TryLater) if writer.is_some() || self.tree().is_covered_by_root(id) => None,
            found => Some(found?),
        };
        let guard = match &writer {
            Some(writer) => Some(writer.lock_syncs().await),
            None => None,
        };
        let commit = move || {
            let writer = writer.zip(guard.as_ref());
            backend.tree.sync(id, node.as_deref(), writer, range, backend.range_sync)
        };
        self.backend.syncs.run(None, commit).await
    }
}

impl Tree {
    /// Syncs `id` by the best means at hand, and reports a loss of its data.
    pub(super) fn sync(
        &self,
        id: FileId,
        node: Option<&Node>,
        writer: Option<(Arc<Writer>, &SyncGuard)>,
        range: ByteRange,
        method: RangeSync,
    ) -> Result<()> {
        let synced = match (node, writer) {
            (Some(node), Some((writer, guard))) => {
                self.sync_written(node, writer, guard, range, method)
            }
            (Some(node), None) => self.sync_unwritten(node, range, method),
            (None, Some((writer, guard))) => writer.sync(guard),
            (None, None) => self.sync_all_around(id),
        };
        self.writers.report_loss(id).and(synced.map_err(Into::into))
    }

    fn sync_written(
        &self,
        node: &Node,
        writer: Arc<Writer>,
        guard: &SyncGuard,
        range: ByteRange,
        method: RangeSync,
    ) -> io::Result<()> {
        writer.sync_by(guard, range, |file| {
            let ranged = if writer.is_parked && method == RangeSync::Msync {
                // A mapping must be of a descriptor that can write. That one may miss an error.
                let writing = node.fd.open(Access::ReadWrite).ok();
                let synced = writing.and_then(|it| sync_range(node, &it, range, method));
                synced.map(|synced| fs::take_write_error(file).and(synced))
            } else {
                sync_range(node, file, range, method)
            };
            ranged.unwrap_or_else(|| file.sync_all())
        })?;
        self.release_program(node, writer);
        Ok(())
    }

    /// Syncs a file that the store has not written lately. Another program or run may have.
    fn sync_unwritten(&self, node: &Node, range: ByteRange, method: RangeSync) -> io::Result<()> {
        if !matches!(node.kind, FileType::RegularFile | FileType::Directory) {
            return self.sync_unopened(node);
        }
        // A directory that changes once is likely to change again, so its descriptor is kept.
        if node.kind == FileType::Directory && node.volume.is_native() {
            let root = (node.key() == self.root.key()).then(|| self.open_root().ok()).flatten();
            let root = root.as_ref().and_then(|root| root.file.as_ref());
            if let Some(dir) = root.or_else(|| self.reader(node).ok()) {
                return dir.sync_all();
            }
        }
        let file = match self.opening(|| self.modes.open(&node.fd, Access::Read)) {
            // FUSE hears only of syncs of the file itself.
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    && node.kind == FileType::RegularFile
                    && !node.volume.is_local() =>
            {
                self.opening(|| node.fd.open(Access::Write))?
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return self.sync_unopened(node);
            }
            Err(error) if is_shortage(&error) && self.is_covered_by_root(node.id) => {
                return self.sync_all_around(node.id);
            }
            opened => opened?,
        };
        // A mapping of a descriptor that cannot write would sync nothing.
        let is_ranged = method == RangeSync::IoUring && node.kind == FileType::RegularFile;
        is_ranged
            .then(|| sync_range(node, &file, range, method))
            .flatten()
            .unwrap_or_else(|| file.sync_all())
    }

    /// Syncs what cannot be opened through the nearest directory that can: all of the file system,
    /// since nothing less covers a change to such a file's attributes.
    fn sync_unopened(&self, node: &Node) -> io::Result<()> {
        let (mut key, mut is_covered_by_parent) = (node.key(), node.is_as_created.load(SeqCst));
        let mut route = self.index.route(key).unwrap_or_default();
        while !route.is_empty()
            && let Some(parent) = self.index.parent(key).filter(|it| it.volume == node.id.volume)
        {
            route.truncate(route.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
            if let Ok(Some(dir)) = self.follow(&route, parent)
                && let Ok(dir) = self.opening(|| dir.fd.open(Access::Read))
            {
                if !is_covered_by_parent {
                    fs::sync_volume(&dir)?;
                }
                let is_done = !is_covered_by_parent && node.volume.is_local();
                return if is_done { Ok(()) } else { dir.sync_all() };
            }
            (key, is_covered_by_parent) = (parent, false);
        }
        self.sync_all_around(node.id)
    }

    /// Whether [`Self::sync_all_around`] is as good as syncing the file. FUSE may ignore it.
    fn is_covered_by_root(&self, id: FileId) -> bool {
        id.volume == 0
            && self.root.volume.is_local()
            && self.root.if_open(|it| it.file.is_some()) == Some(true)
    }

    /// Syncs the file's whole file system, or more, and opens nothing.
    fn sync_all_around(&self, id: FileId) -> io::Result<()> {
        match self.open_root().as_ref().ok().and_then(|root| root.file.as_ref()) {
            Some(root) if id.volume == 0 => fs::sync_volume(root),
            _ => fs::sync_everything(),
        }
    }
}

/// `None` if only a sync of the whole file will do.
fn sync_range(
    node: &Node,
    file: &File,
    range: ByteRange,
    method: RangeSync,
) -> Option<io::Result<()>> {
    // FUSE knows no ranges, and may map a file behind its daemon's back.
    if !node.volume.is_local() {
        return None;
    }
    i64::try_from(range.end).ok()?;
    let length = NonZeroU32::new(range.len().try_into().ok()?)?;
    match method {
        RangeSync::IoUring => fs::sync_by_ring(file, range.start, length).ok(),
        RangeSync::Msync => fs::sync_by_mapping(file, range.start, length).ok(),
        RangeSync::Auto | RangeSync::Fsync => None,
    }
}
