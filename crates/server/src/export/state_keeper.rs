//! Puts back the exports' state directories if they are removed under the running server.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::set::WeakExports;
use super::{Exports, Served};
use crate::state_folder::StateFolders;

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Dropping it leaves the directories to the next server.
pub(crate) struct StateKeeper {
    /// Weak, so that stores can write their last state before the directories are let go.
    exports: WeakExports,
    folders: Arc<StateFolders>,
    task: JoinHandle<Option<()>>,
}

impl StateKeeper {
    pub fn start(exports: &Exports) -> Self {
        let task = tokio::spawn(keep(exports.downgrade(), exports.changes()));
        Self { exports: exports.downgrade(), folders: exports.state_folders(), task }
    }

    pub async fn restore_now(&self) {
        restore(&self.exports).await;
    }
}

impl Drop for StateKeeper {
    fn drop(&mut self) {
        self.task.abort();
        self.folders.release();
    }
}

async fn keep(exports: WeakExports, mut changes: watch::Receiver<()>) -> Option<()> {
    loop {
        if exports.upgrade()?.table().all().any(|export| export.state.is_some()) {
            tokio::time::sleep(CHECK_EVERY).await;
            restore(&exports).await;
        } else {
            changes.changed().await.ok()?;
        }
    }
}

async fn restore(exports: &WeakExports) -> Option<()> {
    let exports = exports.upgrade()?;
    let restore_all = move || {
        if exports.table().all().filter(|export| restore_one(export)).count() > 0 {
            // The lock manager may have been unable to read its list.
            exports.signal_change();
        }
    };
    tokio::task::spawn_blocking(restore_all).await.ok()
}

fn restore_one(export: &Served) -> bool {
    let folder = export.state.as_ref();
    folder.is_some_and(|folder| folder.restore(|| export.given.open_state(folder.path())))
}
