//! The exports of a running server, and the check that every call passes to reach one.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use foldhash::HashMap;

use super::handle::{ExportId, HandleBytes, Signer};
use super::overlap::{Overlaps, Watch};
use super::{Client, Clients, Export, MountPath, Rule, key_file};
use crate::Error;
use crate::store::{Caller, Capabilities, FileId, Store};
use crate::writeback::{WriteBack, Writer};

/// The longest path that MOUNT can carry.
const MAX_PATH_LEN: usize = 1024;

pub(crate) struct Served {
    pub store: Arc<dyn Store>,
    pub writer: Writer,
    pub capabilities: Capabilities,
    /// Held from the check of a guarded SETATTR to its change, so that of two, one fails.
    pub guard_lock: tokio::sync::Mutex<()>,
    paths: Vec<MountPath>,
    rules: Vec<(Clients, Rule)>,
    signer: Signer,
    overlaps: Overlaps,
}

impl Served {
    fn new(export: Export, write_back: &Arc<WriteBack>) -> Result<Self, Error> {
        let Export { paths: given, store, state_dir, mut rules, acts_as } = export;
        let mut paths = Vec::new();
        for path in given {
            if !path.is_absolute() || path.as_os_str().len() > MAX_PATH_LEN {
                return Err(Error::ExportPath { path });
            }
            let path = MountPath::new(path.as_os_str().as_bytes());
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        if rules.is_empty() {
            rules.push((Clients::local(), Rule::default()));
        }
        let mut capabilities = store.capabilities();
        capabilities.acts_as = capabilities.acts_as.or(acts_as);
        let key = match (capabilities.handle_key, state_dir) {
            (Some(key), _) => key,
            (None, Some(dir)) => key_file::load_or_create(&dir)?,
            (None, None) => key_file::random_key().map_err(Error::Start)?,
        };
        Ok(Self {
            writer: write_back.writer(Arc::clone(&store)),
            store,
            capabilities,
            guard_lock: tokio::sync::Mutex::default(),
            paths,
            rules,
            signer: Signer::new(&key),
            overlaps: Overlaps::new(),
        })
    }

    pub fn paths(&self) -> &[MountPath] {
        &self.paths
    }

    pub fn clients(&self) -> impl Iterator<Item = &Clients> {
        self.rules.iter().map(|(clients, _)| clients)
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

    fn rule_for(&self, client: &Client) -> Option<&Rule> {
        self.rules.iter().find(|(clients, _)| clients.contains(client)).map(|(_, rule)| rule)
    }

    fn grant<'a>(
        &'a self,
        client: &Client,
        claimed: Option<&'a Caller>,
    ) -> Result<Grant<'a>, Refusal> {
        let rule = self.rule_for(client).ok_or(Refusal::NotAllowed)?;
        let acts_as = self.capabilities.acts_as.as_ref();
        Ok(Grant {
            export: self,
            rule,
            caller: acts_as.map_or_else(|| rule.identify(claimed), Cow::Borrowed),
            stands_in_for_root: acts_as.is_some() && claimed.is_some_and(Caller::is_root),
        })
    }
}

/// A call's right to use an export.
pub(crate) struct Grant<'a> {
    pub export: &'a Served,
    pub rule: &'a Rule,
    pub caller: Cow<'a, Caller>,
    /// The client's root is calling, and the store can act only as some other user.
    pub stands_in_for_root: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the handle was not made by this server")]
    Forged,
    #[error("it is not exported")]
    NotExported,
    #[error("no rule of the export allows this client")]
    NotAllowed,
}

pub(crate) struct Exports {
    all: Vec<Served>,
    index: HashMap<ExportId, usize>,
    has_local_rule: bool,
}

impl Exports {
    /// May wait for the disk, to load or make keys.
    pub fn open(exports: Vec<Export>, write_back: &Arc<WriteBack>) -> Result<Self, Error> {
        let mut all: Vec<Served> = Vec::new();
        let mut index = HashMap::default();
        for export in exports {
            let served = Served::new(export, write_back)?;
            let mut taken = all.iter().flat_map(Served::paths);
            if let Some(path) = taken.find(|path| served.paths.contains(path)) {
                return Err(Error::DuplicateExport { path: path.to_string() });
            }
            if index.insert(served.signer.export(), all.len()).is_some() {
                return Err(Error::SharedKey { path: served.paths[0].to_string() });
            }
            all.push(served);
        }
        let has_local_rule = all.iter().flat_map(Served::clients).any(Clients::is_local);
        Ok(Self { all, index, has_local_rule })
    }

    /// Whether any rule depends on who owns the calling socket.
    pub fn has_local_rule(&self) -> bool {
        self.has_local_rule
    }

    pub fn open_to<'a>(&'a self, client: &'a Client) -> impl Iterator<Item = &'a Served> {
        self.all.iter().filter(|export| export.rule_for(client).is_some())
    }

    pub fn by_handle<'a>(
        &'a self,
        handle: &[u8],
        client: &Client,
        claimed: Option<&'a Caller>,
    ) -> Result<(Grant<'a>, FileId), Refusal> {
        let claim = ExportId::claimed_by(handle).ok_or(Refusal::Forged)?;
        let export = &self.all[*self.index.get(&claim).ok_or(Refusal::NotExported)?];
        let grant = export.grant(client, claimed)?;
        Ok((grant, export.signer.verify(handle).ok_or(Refusal::Forged)?))
    }

    /// The export nearest above `path`, and the names that lead down from its root.
    pub fn by_path<'a, 'p>(
        &'a self,
        path: &'p MountPath,
        client: &Client,
        claimed: Option<&'a Caller>,
    ) -> Result<(Grant<'a>, &'p [Vec<u8>]), Refusal> {
        let (export, names) = (self.all.iter())
            .flat_map(|export| {
                export.paths.iter().filter_map(move |top| Some((export, path.below(top)?)))
            })
            .min_by_key(|(_, names)| names.len())
            .ok_or(Refusal::NotExported)?;
        Ok((export.grant(client, claimed)?, names))
    }
}
