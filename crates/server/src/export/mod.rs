//! What is served, to whom, and under which file handles.

mod clients;
#[cfg(all(any(test, fuzzing), feature = "cli"))]
pub(crate) mod fuzzing;
mod grant;
mod handle;
mod key_file;
mod lookups;
mod overlap;
mod path;
mod rules;
mod served;
mod set;
mod table;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use clients::Client;
pub use clients::Clients;
pub(crate) use grant::{Grant, Refusal};
pub(crate) use handle::HandleBytes;
pub(crate) use overlap::Watch;
pub(crate) use path::MountPath;
pub(crate) use rules::Share;
pub use rules::{Rule, Squash};
#[cfg(feature = "cli")]
pub(crate) use served::MAX_PATH_LEN;
pub use set::Exports;
pub(crate) use table::Table;

use crate::store::{Caller, Store};

/// A store, the paths under which clients mount it, and the rules for those clients.
#[must_use]
pub struct Export {
    paths: Vec<PathBuf>,
    store: Arc<dyn Store>,
    state_dir: Option<PathBuf>,
    rules: Vec<(Clients, Rule)>,
    acts_as: Option<Caller>,
}

impl Export {
    /// Serves `store` under the absolute `path`. Until [`allow`](Self::allow) is called, it is
    /// served to [`Clients::local`] under the default [`Rule`].
    pub fn new(path: impl Into<PathBuf>, store: impl Store) -> Self {
        Self::shared(path, Arc::new(store))
    }

    /// Like [`new`](Self::new), for a store that the caller keeps using.
    pub fn shared(path: impl Into<PathBuf>, store: Arc<dyn Store>) -> Self {
        Self { paths: vec![path.into()], store, state_dir: None, rules: Vec::new(), acts_as: None }
    }

    /// Adds another path under which it can be mounted.
    pub fn alias(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    /// Keeps the key that signs file handles in `dir`, which is created if need be and must belong
    /// to this export alone. Without it, handles go stale when the server stops, unless the store
    /// supplies the key.
    pub fn state_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.state_dir = Some(dir.into());
        self
    }

    /// Serves `clients` under `rule`. The first rule that matches a call applies to it.
    pub fn allow(mut self, clients: Clients, rule: Rule) -> Self {
        self.rules.push((clients, rule));
        self
    }

    /// Treats every caller as `user`, as if the store could act as no one else.
    pub fn act_as(mut self, user: Caller) -> Self {
        self.acts_as = Some(user);
        self
    }
}
