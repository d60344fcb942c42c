//! Finds a file that the index has lost: first its volume, and then the file in that.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashSet;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pacenfs_os::fs::Family;
use pacenfs_store::{Error, FileId, Result};

use super::abandoned::Topic;
use super::clock::Moment;
use super::node::Node;
use super::reached::{Found, worth};
use super::search::{self, absence_after};
use super::store::LocalStore;
use super::tree::Tree;
use super::wanted::Answer;

impl LocalStore {
    /// Finds `id` without the index, or rules it out.
    pub(super) async fn search(&self, id: FileId) -> Result<Found> {
        let (tree, started) = (self.tree(), Instant::now());
        let last_seen_on = tree.volume(id.volume).map(|volume| volume.file_system);
        if let Some(file_system) = last_seen_on
            && let Some(found) = self.search_volume(id, file_system).await?
        {
            return Ok(found);
        }
        // Its volume has not been met since the start, or has been mounted again.
        let mut others =
            self.read_off_thread(Topic::of(id), |tree| Ok(tree.meet_local_volumes()?)).await?;
        if let Some(file_system) = tree.volume(id.volume).map(|volume| volume.file_system)
            && Some(file_system) != last_seen_on
            && let Some(found) = self.search_volume(id, file_system).await?
        {
            return Ok(found);
        }
        others.retain(|file_system| Some(*file_system) != last_seen_on);
        self.search_all(id, others).await?.ok_or_else(|| {
            tree.index.note_absent(id, Moment::now().plus(absence_after(tree, started)));
            Error::Stale
        })
    }

    /// A node for `id` whose path the kernel knows.
    pub(super) async fn search_for_name(&self, id: FileId) -> Result<Arc<Node>> {
        let forget = move |tree: &Tree| {
            tree.nodes.remove(id.into());
            tree.volume(id.volume).ok_or(Error::Stale)
        };
        let volume = self.read_off_thread(Topic::of(id), forget).await?;
        let (node, _) =
            search::find(&self.backend, volume.file_system, id).await?.ok_or(Error::Stale)?;
        Ok(node)
    }

    async fn search_volume(&self, id: FileId, file_system: u64) -> Answer {
        let has_kernel_ids = self.tree().volume(id.volume).is_some_and(|it| it.has_kernel_ids());
        if has_kernel_ids
            && let Some(found) =
                self.read_off_thread(Topic::of(id), move |tree| tree.open_by_handle(id)).await?
        {
            return Ok(Some(found));
        }
        search::find(&self.backend, file_system, id).await
    }

    /// Asks all of `file_systems` at once. The one that has the volume need not wait for the rest.
    async fn search_all(&self, id: FileId, file_systems: HashSet<u64>) -> Answer {
        let ask =
            async |file_system| (file_system, search::find(&self.backend, file_system, id).await);
        let mut answers: FuturesUnordered<_> = file_systems.into_iter().map(ask).collect();
        let mut verdict = Ok(None);
        while let Some((file_system, answer)) = answers.next().await {
            let volume = self.tree().volume(id.volume);
            match answer {
                Ok(None) => {}
                Err(error) if volume.is_none_or(|it| it.file_system != file_system) => {
                    verdict = Err(error);
                }
                answer => return answer,
            }
        }
        verdict
    }
}

impl Tree {
    /// Opens each mount that cannot hang, to learn its volume. Returns the file systems that may
    /// have further volumes.
    fn meet_local_volumes(&self) -> io::Result<HashSet<u64>> {
        let own = self.root.volume;
        let mut rest = HashSet::from_iter((own.family == Family::Btrfs).then_some(own.file_system));
        for entrance in self.entrances()? {
            let opened =
                (!entrance.may_hang).then(|| self.open_entrance(&entrance).ok()?).flatten();
            // A bind mount of the export's own volume may show a directory that has its place.
            if let Some((above, top)) = opened.as_ref().filter(|(_, top)| top.volume.id != 0) {
                self.index.learn(top.key(), *above, entrance.name(), worth(&top.status));
            }
            if opened.is_none_or(|(_, top)| top.volume.family == Family::Btrfs) {
                rest.insert(entrance.file_system);
            }
        }
        Ok(rest)
    }
}
