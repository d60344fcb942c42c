//! Where an export's list of lock holders is kept.

use std::fmt;
use std::io;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::client_list::{ClientList, FILE_NAME};
use crate::export::{Served, StateFolder};
use crate::store::{self, Store};

#[derive(Clone)]
pub(super) enum ListHome {
    Folder(Arc<StateFolder>),
    /// A store that other machines can take over.
    Store {
        store: Arc<dyn Store>,
        export: u64,
        /// It has the list until the store is first given one.
        folder: Option<Arc<StateFolder>>,
    },
}

impl ListHome {
    pub fn of(served: &Served) -> Option<Self> {
        let (store, export, folder) =
            (Arc::clone(&served.store), served.lock_list_id(), served.state.clone());
        match store.lock_holders(export) {
            Some(_) => Some(Self::Store { store, export, folder }),
            None => folder.map(Self::Folder),
        }
    }

    pub async fn load(&self) -> io::Result<ClientList> {
        match self.clone() {
            Self::Folder(folder) => spawn_blocking(move || ClientList::load(&folder)).await?,
            Self::Store { store, export, folder } => {
                let kept = store.lock_holders(export).filter(|list| !list.is_empty());
                let contents = match (kept, folder) {
                    (None, Some(folder)) => {
                        spawn_blocking(move || folder.peek(FILE_NAME).ok()?).await?
                    }
                    (kept, _) => kept.map(Vec::from),
                };
                ClientList::read(contents)
            }
        }
    }

    /// Returns when the list is durable.
    pub async fn save(self, list: ClientList) -> io::Result<()> {
        match self {
            Self::Folder(folder) => spawn_blocking(move || list.save(&folder)).await?,
            Self::Store { store, export, .. } => store
                .keep_lock_holders(export, list.to_text().into())
                .await
                .map_err(io::Error::other),
        }
    }
}

/// Whether a save failed only for now, as when another server has taken the store over.
pub(super) fn may_pass(error: &io::Error) -> bool {
    error.get_ref().and_then(|cause| cause.downcast_ref()) == Some(&store::Error::TryLater)
}

impl fmt::Display for ListHome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => write!(formatter, "{:?}", folder.path().join(FILE_NAME)),
            Self::Store { .. } => formatter.write_str("in the store"),
        }
    }
}
