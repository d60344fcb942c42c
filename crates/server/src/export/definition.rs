//! An export as the embedder describes it.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::sync::Arc;

use pacenfs_store::{Caller, Store};

use super::clients::Clients;
use super::origin::Origin;
use super::rules::{PerSecond, Rule};

/// A store, the paths under which clients mount it, and the rules for those clients.
///
/// A directory that is mounted inside another exported one keeps its own rules, whichever way a
/// client comes. On the same file system it may only allow more than the outer one, or it is
/// [refused](crate::Error::InnerExport).
#[must_use]
pub struct Export {
    pub(super) id: Option<Arc<str>>,
    pub(super) paths: Vec<PathBuf>,
    pub(super) store: Arc<dyn Store>,
    pub(super) state_dir: Option<PathBuf>,
    pub(super) rules: Vec<(Clients, Rule)>,
    pub(super) rate_limits: PerSecond,
    pub(super) acts_as: Option<Caller>,
    pub(super) is_hook_only: bool,
    pub(super) is_withheld: bool,
    pub(super) blocks_outer_exports: bool,
    pub(super) configured: Option<PathBuf>,
    pub(super) origin: Option<Origin>,
}

impl Export {
    /// Serves `store` under the absolute `path`. Until [`allow`](Self::allow) is called, it is
    /// served to [`Clients::local`] under the default [`Rule`].
    pub fn new(path: impl Into<PathBuf>, store: impl Store) -> Self {
        Self::shared(path, Arc::new(store))
    }

    /// Like [`new`](Self::new), for a store that the caller keeps using. The server knows it again
    /// by its `Arc`, in [`Exports::replace`](crate::Exports::replace) and from a mount hook; through `new` it would not.
    pub fn shared(path: impl Into<PathBuf>, store: Arc<dyn Store>) -> Self {
        Self {
            id: None,
            paths: vec![path.into()],
            store,
            state_dir: None,
            rules: Vec::new(),
            rate_limits: PerSecond::default(),
            acts_as: None,
            is_hook_only: false,
            is_withheld: false,
            blocks_outer_exports: false,
            configured: None,
            origin: None,
        }
    }

    /// Names the export, for [`Exports::remove_id`](crate::Exports::remove_id), its
    /// [figures](crate::ExportStats) and the [mount hook](crate::Builder::on_mount).
    ///
    /// - If the hook returns an id that is being served, the client gets that export. Its store
    ///   stays, and the one just returned is dropped.
    /// - Exports with different ids can serve the same `Arc`, such as one for a writer and one for
    ///   a reader. Each has its own handles, rules, limits and figures. They share the store's locks
    ///   and state directory.
    ///
    /// The id goes into the handles, so they go stale if you change it.
    pub fn id(mut self, id: impl AsRef<str>) -> Self {
        self.id = Some(id.as_ref().into());
        self
    }

    /// Adds another path under which it can be mounted.
    pub fn alias(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    /// Keeps the key that signs file handles in `dir`, which is created if need be and must belong
    /// to this export alone. Without it, handles go stale when the server stops, unless the store
    /// supplies the key.
    ///
    /// If `dir` lies below the directory of this export's [`LocalStore`](crate::store::LocalStore),
    /// clients can neither see nor move it. Keep it out of every other export, where they could.
    ///
    /// A second server with the same `dir` shares the key, but grants no lock until the first stops.
    pub fn state_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.state_dir = Some(dir.into());
        self
    }

    /// Serves `clients` under `rule`. The first rule that matches a call applies to it.
    pub fn allow(mut self, clients: Clients, rule: Rule) -> Self {
        self.rules.push((clients, rule));
        self
    }

    /// Delays calls so that all clients together read and write no more than this. They share it
    /// by their [weights](Rule::weight). [`Rule::max_bytes_per_second`] limits each of them.
    pub fn max_total_bytes_per_second(mut self, bytes: NonZeroU64) -> Self {
        self.rate_limits.bytes = Some(bytes);
        self
    }

    /// The same for the number of NFS calls.
    pub fn max_total_calls_per_second(mut self, calls: NonZeroU32) -> Self {
        self.rate_limits.calls = Some(calls);
        self
    }

    /// Treats every caller as `user`, as if the store could act as no one else. See
    /// [`Capabilities::acts_as`](crate::store::Capabilities::acts_as) for who gets fewer rights. The
    /// export is refused if its store can act only as some other user.
    pub fn act_as(mut self, user: Caller) -> Self {
        self.acts_as = Some(user);
        self
    }

    /// Makes it like an export that the [mount hook](crate::Builder::on_mount) chose: its handles
    /// work, but clients can neither list it nor mount it without the hook.
    ///
    /// Clients do not mount again after a restart. So give the builder, in this way, each export
    /// that the hook had chosen, with its rules and its [`state_dir`](Self::state_dir).
    pub fn hook_only(mut self) -> Self {
        self.is_hook_only = true;
        self
    }

    /// Refuses the clients that its rules name, for an export that waits for its disk. If it were
    /// left out, they could mount its path through an export above it.
    pub fn withheld(mut self) -> Self {
        self.is_withheld = true;
        self
    }

    /// Withholds it, and keeps every client of the exports above it out of its directory too.
    #[doc(hidden)]
    pub fn blocking_outer_exports(self) -> Self {
        Self { blocks_outer_exports: true, ..self.withheld() }
    }

    /// Lets clients mount it only while `origin` is in its place. Once the path leads to another
    /// directory, a mount waits up to 3 s for you to [replace](crate::Exports::replace) the export.
    pub fn origin(mut self, origin: Origin) -> Self {
        self.origin = Some(origin);
        self
    }

    /// Promises that it serves the directory whose true path is `dir` with no wrapper, or is
    /// [withheld](Self::withheld) until it can, and that you have checked it with
    /// [`find_bypasses`](crate::find_bypasses).
    /// The server then skips its own check, which cannot know of mounts that are still to come.
    pub fn checked_directory(mut self, dir: impl Into<PathBuf>) -> Self {
        self.configured = Some(dir.into());
        self
    }
}
