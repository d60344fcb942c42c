//! What the server keeps for each store.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pacenfs_local::LocalStore;
use pacenfs_store::{Capabilities, FileId, Store};

use super::definition::Export;
use super::guest::Creators;
use super::handle::{HandleBytes, HandleVersion, Key, Signer};
use super::handle_version;
use super::handovers::Handovers;
use super::idle::Notices;
use super::journal::{Journal, Journals};
use super::key_file;
use super::overlap::{Overlaps, Watch};
use super::stand_in::StandIns;
use super::state_folder::{StateFolder, StateFolders};
use super::timeout::TimedStores;
use super::unfinished::Unfinished;
use crate::error::Error;
use crate::writeback::{WriteBack, Writer};

/// Tells exports apart where they share the server. A store that replaces another gets a new key,
/// even if it takes over the handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ExportKey(NonZeroU64);

impl ExportKey {
    pub fn unique() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self(NonZeroU64::MIN.saturating_add(ISSUED.fetch_add(1, Relaxed)))
    }
}

/// A store, and what the server keeps for it. It lasts through changes of paths and rules, and
/// exports with different ids may share it.
pub(crate) struct Backing {
    /// The store to call.
    pub store: Arc<dyn Store>,
    /// The store as the embedder gave it, by which it is recognised.
    pub(super) given: Arc<dyn Store>,
    pub writer: Writer,
    pub capabilities: Capabilities,
    pub state: Option<Arc<StateFolder>>,
    /// Where its changes are recorded, if this server holds a state directory for it.
    pub journal: Option<Arc<Journal>>,
    pub handovers: Handovers,
    /// Held from the check of a guarded SETATTR to its change, so that of two, one fails.
    pub guard_lock: tokio::sync::Mutex<()>,
    pub unfinished: Unfinished,
    /// For new mounts.
    pub handle_version: HandleVersion,
    pub(super) signer: Signer,
    pub(super) creators: Creators,
    pub(super) stand_ins: StandIns,
    overlaps: Overlaps,
}

impl Backing {
    /// May wait for the disk, to load or make the key.
    pub(super) fn open(
        export: &Export,
        folders: &StateFolders,
        journals: &Journals,
        write_back: &Arc<WriteBack>,
        notices: &Notices,
        timed: &TimedStores,
    ) -> Result<Self, Error> {
        let capabilities = export.store.capabilities();
        let state = export.state_dir.as_deref().map(|dir| folders.get(dir));
        let is_new_key =
            capabilities.handle_key.is_none() && state.as_deref().is_none_or(key_file::is_missing);
        let key = match (&state, capabilities.handle_key) {
            (Some(folder), own_key) => open_state(folder, &*export.store, own_key)?,
            (None, Some(key)) => key,
            (None, None) => key_file::random_key().map_err(Error::Start)?,
        };
        let signer = Signer::new(&key);
        let handle_version = handle_version::settle(&*export.store, state.as_deref(), is_new_key);
        let is_journaled =
            capabilities.persistent && !capabilities.remembers_calls && !capabilities.read_only;
        let journal = state.as_ref().filter(|folder| is_journaled && folder.is_held());
        let journal = journal.and_then(|folder| journals.open(folder, &signer));
        let given = Arc::clone(&export.store);
        let store = timed.limit(match capabilities.idle_after {
            Some(idle_after) => notices.watch(&given, idle_after),
            None => Arc::clone(&given),
        });
        Ok(Self {
            writer: write_back.writer(Arc::clone(&store)),
            store,
            given,
            capabilities,
            state,
            journal,
            guard_lock: tokio::sync::Mutex::default(),
            handovers: Handovers::default(),
            unfinished: Unfinished::default(),
            handle_version,
            signer,
            creators: Creators::default(),
            stand_ins: StandIns::new(),
            overlaps: Overlaps::new(),
        })
    }

    /// The store to ask about `id`.
    pub fn store_of(&self, id: FileId) -> &dyn Store {
        if self.stand_ins.place_of(id).is_some() { &self.stand_ins } else { &*self.store }
    }

    pub fn has_acls(&self) -> bool {
        self.given.has_acls()
    }

    pub fn local(&self) -> Option<&LocalStore> {
        self.given.as_local()?.downcast_ref()
    }

    /// What the locks of a file are kept under, whichever export of the store they come through.
    pub fn lock_key(&self, id: FileId) -> HandleBytes {
        self.signer.sign(id)
    }

    pub fn has_lock_key(&self, key: &HandleBytes) -> bool {
        self.signer.verify(key).is_some()
    }

    /// What the store keeps the list of lock holders under.
    pub fn lock_list_id(&self) -> u64 {
        self.signer.export().fsid(0)
    }

    /// Whether it is a directory with no wrapper, so that each change is one of the store's own.
    pub fn is_plain_directory(&self) -> bool {
        self.given.view() == pacenfs_store::View::Directory
    }

    pub fn digest(&self, parts: &[&[u8]]) -> [u8; 16] {
        self.signer.digest(parts)
    }

    pub fn watch(&self, id: FileId) -> Watch<'_> {
        self.overlaps.watch(id)
    }
}

/// Waits for the state directory of `export`, so that [`Backing::open`] need not while the result
/// is kept.
pub(super) fn wait_for_state(export: &Export, folders: &StateFolders) -> Option<Arc<StateFolder>> {
    let folder = folders.get(export.state_dir.as_deref()?);
    if !folder.is_held() && export.store.capabilities().handle_key.is_none() {
        // `open` meets the same error.
        folder.claim().ok();
    }
    Some(folder)
}

/// Takes `folder` if it is free, offers it to `store`, and returns the handle key.
fn open_state(folder: &StateFolder, store: &dyn Store, own_key: Option<Key>) -> Result<Key, Error> {
    // A bucket is taken over while its last server still runs, so waiting would be in vain.
    let claimed = if own_key.is_some() { folder.try_claim() } else { folder.claim() };
    let key = own_key.map_or_else(|| key_file::load_or_create(folder), Ok)?;
    if claimed.is_ok() {
        let opened = store.open_state(folder.path());
        opened.map_err(|source| Error::StateDir { path: folder.path().into(), source })?;
    } else if let Some(local) = store.as_local().and_then(|it| it.downcast_ref::<LocalStore>()) {
        local.do_without_state(folder.path());
    }
    Ok(key)
}
