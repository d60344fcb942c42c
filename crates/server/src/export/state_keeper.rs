//! Puts back the exports' state directories if they are removed under the running server.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::set::{Exports, WeakExports};
use super::state_folder::StateFolders;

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
        for export in exports.table().all() {
            if let Some(folder) = &export.state {
                folder.restore(|| export.given.open_state(folder.path()));
            }
        }
    };
    tokio::task::spawn_blocking(restore_all).await.ok()
}
