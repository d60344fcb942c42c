//! Puts back the exports' state directories if they are removed under the running server, and
//! writes out their journals and lists of mounts.

use std::sync::Arc;
use std::time::Duration;

use pacenfs_os::PathWatch;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};

use super::journal::Journals;
use super::mounts_file;
use super::set::{Exports, WeakExports};
use super::state_folder::StateFolders;

/// How long after a change the directories are checked, and how often where none can be watched.
const CHECK_AFTER: Duration = Duration::from_millis(500);

/// Dropping it leaves the directories to the next server.
pub(crate) struct StateKeeper {
    /// Weak, so that stores can write their last state before the directories are let go.
    exports: WeakExports,
    folders: Arc<StateFolders>,
    journals: Arc<Journals>,
    tasks: [JoinHandle<Option<()>>; 3],
}

impl StateKeeper {
    pub fn start(exports: &Exports) -> Self {
        let (folders, journals) = (exports.state_folders(), exports.journals());
        let unsaved = Arc::clone(&exports.mounts().unsaved);
        let tasks = [
            tokio::spawn(keep(exports.downgrade(), exports.changes())),
            tokio::spawn(Arc::clone(&journals).keep()),
            tokio::spawn(mounts_file::keep(exports.downgrade(), unsaved)),
        ];
        Self { exports: exports.downgrade(), folders, journals, tasks }
    }

    pub async fn restore_now(&self) {
        if let Some(exports) = self.exports.upgrade() {
            let finish = move || {
                restore(&exports);
                exports.journals().maintain(true);
                mounts_file::save(&exports.downgrade());
            };
            spawn_blocking(finish).await.ok();
        }
    }
}

impl Drop for StateKeeper {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
        self.journals.release();
        self.folders.release();
    }
}

async fn keep(exports: WeakExports, mut changes: watch::Receiver<()>) -> Option<()> {
    let mut watch: Option<PathWatch> = None;
    loop {
        changes.mark_unchanged();
        if watch.is_none() && exports.upgrade()?.table().all().all(|it| it.state.is_none()) {
            changes.changed().await.ok()?;
            continue;
        }
        tokio::time::sleep(CHECK_AFTER).await;
        let exports = exports.upgrade()?;
        let check = move || {
            drop(watch);
            watch_and_restore(&exports)
        };
        watch = spawn_blocking(check).await.ok()?;
        if let Some(watch) = &watch {
            tokio::select! {
                () = watch.changed() => {}
                changed = changes.changed() => changed.ok()?,
            }
        }
    }
}

/// Watches first, so that no removal is missed. `None` if the directories must be checked again.
fn watch_and_restore(exports: &Exports) -> Option<PathWatch> {
    let table = exports.table();
    let folders = table.all().filter_map(|export| Some(export.state.as_ref()?.path().to_owned()));
    let watch = PathWatch::new(&[], &Vec::from_iter(folders));
    let is_restored = restore(exports);
    exports.journals().wake();
    watch.ok().filter(|_| is_restored)
}

/// Returns whether all are whole.
fn restore(exports: &Exports) -> bool {
    let mut are_whole = true;
    for export in exports.table().all() {
        if let Some(folder) = &export.state {
            are_whole &= folder.restore(|| export.given.open_state(folder.path()));
        }
    }
    are_whole
}
