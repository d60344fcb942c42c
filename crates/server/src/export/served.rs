//! One export of a running server.

use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::guest::Creators;
use super::handle::{HandleBytes, Key, Signer};
use super::idle::Notices;
use super::lookups::Lookups;
use super::nesting::Place;
use super::origin::Origin;
use super::overlap::{Overlaps, Watch};
use super::stand_in::StandIns;
use super::unfinished::Unfinished;
use super::{Client, Clients, Export, MountPath, Rule, Undecided, key_file};
use crate::Error;
use crate::state_folder::{StateFolder, StateFolders};
use crate::store::{Caller, Capabilities, FileId, LocalStore, Store};
use crate::writeback::{WriteBack, Writer};

/// A store, and what the server keeps for it. It lasts through changes of paths and rules.
pub(crate) struct Backing {
    /// The store to call.
    pub store: Arc<dyn Store>,
    /// The store as the embedder gave it, by which it is recognised.
    pub(super) given: Arc<dyn Store>,
    pub writer: Writer,
    pub capabilities: Capabilities,
    pub state: Option<Arc<StateFolder>>,
    /// Held from the check of a guarded SETATTR to its change, so that of two, one fails.
    pub guard_lock: tokio::sync::Mutex<()>,
    pub unfinished: Unfinished,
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
        write_back: &Arc<WriteBack>,
        notices: &Notices,
    ) -> Result<Self, Error> {
        let capabilities = export.store.capabilities();
        let state = export.state_dir.as_deref().map(|dir| folders.get(dir));
        let key = match (&state, capabilities.handle_key) {
            (Some(folder), own_key) => open_state(folder, &*export.store, own_key)?,
            (None, Some(key)) => key,
            (None, None) => key_file::random_key().map_err(Error::Start)?,
        };
        let given = Arc::clone(&export.store);
        let store = match capabilities.idle_after {
            Some(idle_after) => notices.watch(&given, idle_after),
            None => Arc::clone(&given),
        };
        Ok(Self {
            writer: write_back.writer(Arc::clone(&store)),
            store,
            given,
            capabilities,
            state,
            guard_lock: tokio::sync::Mutex::default(),
            unfinished: Unfinished::default(),
            signer: Signer::new(&key),
            creators: Creators::default(),
            stand_ins: StandIns::new(),
            overlaps: Overlaps::new(),
        })
    }

    /// The store to ask about `id`.
    pub fn store_of(&self, id: FileId) -> &dyn Store {
        if self.stand_ins.place_of(id).is_some() { &self.stand_ins } else { &*self.store }
    }

    pub(super) fn local(&self) -> Option<&LocalStore> {
        self.given.as_local()?.downcast_ref()
    }

    pub fn handle(&self, id: FileId) -> HandleBytes {
        self.signer.sign(id)
    }

    pub fn fsid(&self, id: FileId) -> u64 {
        self.signer.export().fsid(id.volume)
    }

    pub fn watch(&self, id: FileId) -> Watch<'_> {
        self.overlaps.watch(id)
    }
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
        local.do_without_state();
    }
    Ok(key)
}

pub(crate) struct Served {
    pub(super) backing: Arc<Backing>,
    /// The one user that every caller is treated as, if any.
    pub acts_as: Option<Caller>,
    pub(super) server_uid: u32,
    pub paths: Vec<MountPath>,
    pub rules: Vec<(Clients, Rule)>,
    pub(super) is_hook_only: bool,
    pub is_withheld: bool,
    pub(super) place: Option<Place>,
    pub(super) origin: Option<Origin>,
}

impl Served {
    pub(super) fn new(backing: Arc<Backing>, export: Export) -> Result<Self, Error> {
        let Export { paths: given, mut rules, acts_as, is_hook_only, origin, configured, .. } =
            export;
        let mut paths = Vec::new();
        for path in given {
            let path = mount_path(&path).ok_or(Error::ExportPath { path: path.clone() })?;
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        if rules.is_empty() {
            rules.push((Clients::local(), Rule::default()));
        }
        if let (Some(asked), Some(only)) = (&acts_as, &backing.capabilities.acts_as)
            && asked.uid != only.uid
        {
            return Err(Error::ActAs { path: paths[0].to_string(), uid: only.uid });
        }
        if rules.iter().any(|(_, rule)| rule.mounts.are_hidden) {
            match backing.local() {
                Some(local) => local.uncover(),
                // It waits for its disk, and lets no one in.
                None if configured.is_some() => {}
                None => return Err(Error::HideMounts { path: paths[0].to_string() }),
            }
        }
        for (clients, rule) in &mut rules {
            rule.is_local = clients.is_local();
            rule.read_only |= backing.capabilities.read_only;
        }
        Ok(Self {
            acts_as: acts_as.or_else(|| backing.capabilities.acts_as.clone()),
            server_uid: rustix::process::geteuid().as_raw(),
            place: Place::of(&*backing.given, configured),
            backing,
            paths,
            rules,
            is_hook_only,
            is_withheld: export.is_withheld,
            origin,
        })
    }

    pub(super) fn tells_accounts_apart(&self) -> bool {
        self.acts_as.is_none()
            && self.rules.iter().any(|(clients, rule)| rule.tells_accounts_apart(clients))
    }

    pub(super) fn rule_for(
        &self,
        client: &Client,
        lookups: &Lookups,
    ) -> Result<Option<&Rule>, Undecided> {
        for (clients, rule) in &self.rules {
            if clients.contains(client, lookups)? {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }

    /// Like [`rule_for`](Self::rule_for), but waits for each lookup, unless those are failing.
    pub(super) async fn look_up_rule(
        &self,
        client: &Client,
        lookups: &Lookups,
    ) -> Result<Option<&Rule>, Undecided> {
        for (clients, rule) in &self.rules {
            clients.look_up(client, lookups).await;
            if clients.contains(client, lookups)? {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }
}

pub(super) fn mount_path(path: &Path) -> Option<MountPath> {
    let bytes = path.as_os_str().as_bytes();
    (path.is_absolute() && bytes.len() <= MountPath::MAX_LEN).then(|| MountPath::new(bytes))
}

impl Deref for Served {
    type Target = Backing;

    fn deref(&self) -> &Backing {
        &self.backing
    }
}
