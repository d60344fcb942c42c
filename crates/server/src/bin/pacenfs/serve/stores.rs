//! Opens the stores of a configuration's exports, keeping those that are open already.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use pacenfs::store::{Caller, LocalConfig, LocalStore, MemoryStore, SetAttributes, Store};
use pacenfs::{Clients, Export, Origin};
use pacenfs_local::Reserved;
use pacenfs_os::fs::{Family, FileSystem, PathFd};
use pacenfs_os::mounts::{self, MountTable};
use rustix::process::{getegid, geteuid};

use super::buckets::Buckets;
use super::links::{Way, is_writable_directory, writable_directories};
use super::{confinement, disks, state_dir};
use crate::config::{
    BucketUrl, ClientRule, Config, ExportConfig, Report, Settings, Source, check_nesting,
    resolve_existing,
};
use crate::failure::Failure;
use crate::metrics::Watched;

/// An export with its store.
#[derive(Clone)]
pub(super) struct Opened {
    pub config: ExportConfig,
    paths: Vec<PathBuf>,
    identity: Identity,
    store: Arc<dyn Store>,
    state_dir: Option<PathBuf>,
    /// The directory's true path, as of the last reload or check of its links.
    approved: PathBuf,
    way: Way,
    /// Why the directory that its path now leads to is not served.
    pub failure: Option<String>,
    /// It is a bucket that another server writes.
    pub is_standby: bool,
}

/// What tells whether a store is still the right one.
#[derive(Clone, PartialEq, Eq)]
enum Identity {
    Directory {
        path: PathBuf,
        mount: u64,
        device: u64,
        inode: u64,
        born: Option<SystemTime>,
    },
    Memory {
        size: u64,
    },
    Bucket(BucketUrl),
    /// It waits for a mount, its directory or a mended line. Its store is an empty stand-in that no one is let into.
    Withheld,
}

/// Opens each of `exports`, or reports why not. A store of `old` is kept where it is the same one.
pub(super) fn open_all(
    exports: &[ExportConfig],
    settings: &Settings,
    old: &[Opened],
    buckets: &Buckets,
    report: &mut Report,
) -> Vec<Opened> {
    let (mut unclaimed, writable) = (old.to_vec(), writable_directories(exports));
    let check = |way: &Way| way.check(&writable, geteuid().as_raw());
    let mut open = |export: &ExportConfig, report: &mut Report| match &export.source {
        Source::Memory(size) => Some(Opened::memory(export, *size, &mut unclaimed, report)),
        Source::Directory(dir) => {
            let opened = Opened::directory(export, dir, settings, old, check);
            let opened = opened.or_else(|cause| {
                let way = Way::to(dir);
                let is_there = check(&way).is_ok() && PathFd::directory(dir).is_ok();
                if is_there { Err(cause) } else { Opened::missing(export, way, settings, cause) }
            });
            let opened = report.accept(export.line, opened)?;
            opened.failure.iter().for_each(|cause| report.error(export.line, cause));
            Some(opened)
        }
        Source::Bucket(_) if report.has_mistakes() => None,
        Source::Bucket(url) => {
            let mut same = exports.iter().filter(|other| other.source == export.source);
            let is_read_only = same.all(ExportConfig::is_read_only);
            report.accept(export.line, buckets.open(url, is_read_only, settings))?;
            Opened::bucket(export, url, buckets, settings)
        }
    };
    // Buckets last: a start that is sure to fail should not wait for their service.
    let mut order = Vec::from_iter(exports.iter().enumerate());
    order.sort_by_key(|(_, export)| export.is_bucket());
    let opened = order.into_iter().filter_map(|(at, export)| Some((at, open(export, report)?)));
    let opened = Vec::from_iter(BTreeMap::from_iter(opened).into_values());
    for one in &opened {
        if let Some(url) = one.bucket_url().filter(|_| !report.has_mistakes()) {
            report.accept(one.config.line, buckets.write_if_vacant(url));
        }
    }
    with_present_roles(&opened, buckets, settings)
}

/// Keeps clients from changing the way to any export, and out of the state directory.
pub(super) fn reserve_names(opened: &[Opened], settings: &Settings) {
    let stores = Vec::from_iter(opened.iter().filter_map(|one| local(&*one.store)));
    let Some(state) =
        stores.first().and_then(|_| state_dir::root(settings.state_dir.as_deref()).ok())
    else {
        return;
    };
    // Only what exists can be known through a bind mount.
    state_dir::make_durably(&state);
    let state = Way::to(&state);
    let hidden = state.steps.iter().rfind(|step| step.path == state.end).cloned();
    let steps = opened.iter().flat_map(|one| &one.way.steps).chain(&state.steps);
    let reserved = Arc::new(Reserved::new(steps.cloned(), hidden));
    stores.into_iter().for_each(|store| store.reserve(Arc::clone(&reserved)));
}

fn local(store: &dyn Store) -> Option<&LocalStore> {
    store.as_local()?.downcast_ref()
}

/// Its disk was unmounted, and one that is there now may only look the same.
fn has_lost_directory(store: &dyn Store) -> bool {
    local(store).is_some_and(LocalStore::has_lost_directory)
}

/// Gives each bucket the store that it has now.
pub(super) fn with_present_roles(
    opened: &[Opened],
    buckets: &Buckets,
    settings: &Settings,
) -> Vec<Opened> {
    let renew = |one: &Opened| Opened::bucket(&one.config, one.bucket_url()?, buckets, settings);
    opened.iter().map(|one| renew(one).unwrap_or_else(|| one.clone())).collect()
}

/// A slip in a path looks like one export dropped and another added, and would make mounts stale.
pub(super) fn check_for_mistyped_path(old: &[Opened], new: &[Opened], report: &mut Report) {
    // By the stored paths, since the disk of a dropped export may hang.
    let is_among = |one: &Opened, all: &[Opened]| {
        all.iter().flat_map(|other| &other.paths).any(|path| one.paths.contains(path))
    };
    let dropped = old.iter().find(|one| !one.is_withheld() && !is_among(one, new));
    let mut withheld = new.iter().filter(|one| one.is_withheld() && one.config.may_be_missing);
    if let (Some(dropped), Some(added)) = (dropped, withheld.find(|one| !is_among(one, old))) {
        let (dropped, name) = (&dropped.paths[0], &added.paths[0]);
        let cause = format!(
            "{name:?} cannot be served, and {dropped:?} would be dropped; mend the path, or make \
             the two changes in separate reloads"
        );
        report.mistake(added.config.line, cause);
    }
}

/// A server takes its port only once it has a bucket, which it must not take from another in vain.
pub(super) fn check_ports_before_fencing(config: &Config, is_bound: bool) -> Result<(), Failure> {
    if config.exports.iter().any(ExportConfig::is_bucket) {
        for address in
            config.settings.metrics.into_iter().chain((!is_bound).then(|| config.address()))
        {
            TcpListener::bind(address).map_err(|error| Failure::cannot_listen(address, &error))?;
        }
    }
    Ok(())
}

impl Opened {
    fn new(config: &ExportConfig, identity: Identity, store: Arc<dyn Store>) -> Self {
        let (config, paths, approved) = (config.clone(), config.paths(), config.name());
        Self {
            config,
            paths,
            identity,
            store,
            state_dir: None,
            approved,
            way: Way::default(),
            failure: None,
            is_standby: false,
        }
    }

    /// It keeps the directory's key, since clients give up for good on a handle that is stale.
    fn withheld(config: &ExportConfig, state_dir: Option<PathBuf>) -> Self {
        let store = Arc::new(MemoryStore::placeholder());
        Self { state_dir, ..Self::new(config, Identity::Withheld, store) }
    }

    /// Stands in for a directory that failed for `cause`, if that need not stop the others.
    fn missing(
        config: &ExportConfig,
        way: Way,
        settings: &Settings,
        cause: String,
    ) -> Result<Self, String> {
        if !config.may_be_missing {
            return Err(cause);
        }
        let state_dir = state_dir::for_export(&config.name(), settings.state_dir.as_deref())?;
        Ok(Self { failure: Some(cause), way, ..Self::withheld(config, Some(state_dir)) })
    }

    pub fn to_withheld(&self) -> Self {
        let withheld = Self::withheld(&self.config, self.state_dir.clone());
        Self {
            paths: self.paths.clone(),
            approved: self.approved.clone(),
            way: self.way.clone(),
            ..withheld
        }
    }

    /// Closes the top directory of an export in memory to all but its owner.
    pub async fn make_memory_private(&self) -> pacenfs::store::Result<()> {
        if !matches!(self.identity, Identity::Memory { .. }) {
            return Ok(());
        }
        let private = SetAttributes::default().with_mode(Some(0o700));
        self.store.set_attributes(&Caller::new(0, 0), self.store.root(), &private).await
    }

    /// Takes over the files of the export in memory that had any of the same paths.
    fn memory(config: &ExportConfig, size: u64, old: &mut Vec<Self>, report: &mut Report) -> Self {
        let is_same = |old: &Self| {
            matches!(old.identity, Identity::Memory { .. })
                && old.paths.iter().any(|path| config.mount_as.contains(path))
        };
        let Some(old) = old.iter().position(is_same).map(|index| old.remove(index)) else {
            return Self::new(config, Identity::Memory { size }, Arc::new(MemoryStore::new(size)));
        };
        if old.identity != (Identity::Memory { size }) {
            let name = config.name();
            report.warn(config.line, format!("the new `memory` of {name:?} needs a restart"));
        }
        Self::new(config, old.identity, old.store)
    }

    /// Its handles need no state directory. Only a writer has one, or another could hold a writer's.
    fn bucket(
        config: &ExportConfig,
        url: &BucketUrl,
        buckets: &Buckets,
        settings: &Settings,
    ) -> Option<Self> {
        let (store, is_standby) = buckets.store(url)?;
        let state_dir =
            state_dir::for_export(Path::new(url.as_str()), settings.state_dir.as_deref())
                .ok()
                .filter(|_| !is_standby && !store.capabilities().read_only);
        Some(Self {
            state_dir,
            is_standby,
            ..Self::new(config, Identity::Bucket(url.clone()), store)
        })
    }

    pub fn bucket_url(&self) -> Option<&BucketUrl> {
        if let Identity::Bucket(url) = &self.identity { Some(url) } else { None }
    }

    /// `check` may refuse the links that lead to it.
    fn directory(
        config: &ExportConfig,
        dir: &Path,
        settings: &Settings,
        old: &[Self],
        check: impl FnOnce(&Way) -> io::Result<()>,
    ) -> Result<Self, String> {
        let cannot_serve = |error| explain(dir, &error);
        let way = Way::to(dir);
        let state_dir = state_dir::for_export(&way.end, settings.state_dir.as_deref());
        let pinned =
            if config.is_mistyped { Ok(None) } else { pin(way.end.clone(), &config.mount_points) };
        let Some((file, identity)) = pinned.map_err(cannot_serve)? else {
            return state_dir.map(|dir| Self { way, ..Self::withheld(config, Some(dir)) });
        };
        check(&way).map_err(|error| format!("cannot serve {dir:?}: {error}"))?;
        // Else a link has come onto the way since.
        let opened_at = file.last_path().map_err(cannot_serve)?;
        if !OsStr::from_bytes(&opened_at).eq_ignore_ascii_case(&way.end) && PathFd::FOLLOWS_FILE {
            return Err(format!("cannot serve {dir:?}: it changed while it was opened"));
        }
        let store = match old.iter().find(|old| old.serves(&identity)) {
            Some(old) => Arc::clone(&old.store),
            None => {
                // Through the descriptor, since by now the path may lead under the mount.
                confinement::check_directory(dir, &file, settings)?;
                let mut local = LocalConfig::default();
                local.range_sync = settings.range_sync;
                let store = LocalStore::open_pinned(file, &local);
                Arc::new(store.map_err(cannot_serve)?)
            }
        };
        Ok(Self { state_dir: Some(state_dir?), way, ..Self::new(config, identity, store) })
    }

    /// Opens the directory that its path leads to now, though no one has asked for a reload.
    pub fn reopen(&self, at_start: &Config, all: &[Self]) -> Result<Self, String> {
        let Some(dir) = self.config.directory() else { return Ok(self.clone()) };
        let served = all.iter().filter(|one| one.config.directory().is_some());
        let served: Vec<_> = served.map(|one| one.approved.clone()).collect();
        let mut approved = self.approved.clone();
        let new = Self::directory(&self.config, dir, &at_start.settings, all, |way| {
            approved.clone_from(&way.end);
            let writable = all.iter().filter(|one| is_writable_directory(&one.config));
            way.check(
                &Vec::from_iter(writable.map(|one| one.approved.clone())),
                geteuid().as_raw(),
            )?;
            if approved == self.approved {
                return Ok(());
            }
            way.check_unasked(&served, geteuid().as_raw())?;
            let configs = all.iter().map(|one| one.config.clone()).collect();
            check_nesting(at_start, configs).map_err(io::Error::other)
        })?;
        Ok(Self { approved, ..new })
    }

    /// A test for whether to [`reopen`](Self::reopen) it, which may wait for the disk.
    pub fn is_displaced(&self) -> impl Fn() -> bool + Send + use<> {
        let (origin, has_failed) = (self.origin(), self.failure.is_some());
        let dir = self.config.directory().map(Path::to_owned);
        let store = Arc::downgrade(&self.store);
        move || match &origin {
            Some(origin) => {
                has_failed
                    || origin.is_displaced()
                    || store.upgrade().is_some_and(|it| has_lost_directory(&*it))
            }
            None => has_failed && dir.as_deref().is_some_and(Path::is_dir),
        }
    }

    fn origin(&self) -> Option<Origin> {
        let Identity::Directory { device, inode, born, .. } = self.identity else { return None };
        Some(Origin::new(self.config.directory()?, device, inode).born(born))
    }

    pub fn is_withheld(&self) -> bool {
        self.identity == Identity::Withheld
    }

    /// Whether it is withheld for an error, and does not merely wait for its disk.
    pub fn is_faulty(&self) -> bool {
        let ExportConfig { is_mistyped, may_be_missing, ref mount_points, .. } = self.config;
        self.is_withheld() && (is_mistyped || may_be_missing && mount_points.is_empty())
    }

    pub fn has_same_store(&self, other: &Self) -> bool {
        other.serves(&self.identity)
    }

    fn serves(&self, identity: &Identity) -> bool {
        self.identity == *identity && !has_lost_directory(&*self.store)
    }

    pub fn has_same_directory(&self, other: &Self) -> bool {
        self.identity == other.identity
    }

    /// Why it is withheld, if it is.
    pub fn withheld_because(&self) -> Option<String> {
        let points = Vec::from_iter(self.config.mount_points.iter().map(|it| format!("{it:?}")));
        match &self.failure {
            _ if !self.is_withheld() => None,
            _ if self.config.is_mistyped => Some("its line in the file has a mistake".into()),
            Some(cause) => Some(cause.clone()),
            None => Some(format!("it waits until {} is mounted", points.join(" and "))),
        }
    }

    /// It waits for no disk.
    pub fn to_watched(&self) -> Watched {
        let clients = |rules: &[ClientRule], mark| {
            let rules = rules.iter().flat_map(ClientRule::to_library);
            // The library calls it localhost, which in a configuration admits more.
            let name =
                |it: Clients| if it == Clients::local() { "local".into() } else { it.to_string() };
            Vec::from_iter(rules.map(|(clients, _)| format!("{mark}{}", name(clients))))
        };
        Watched {
            path: self.paths[0].clone(),
            clients: [clients(&self.config.rules, ""), clients(&self.config.denied, "!")].concat(),
            is_read_only: self.config.is_read_only() || self.store.capabilities().read_only,
            is_standby: self.is_standby,
            withheld: self.withheld_because(),
            failure: self.failure.clone(),
            store: Arc::downgrade(&self.store),
            probe: Arc::default(),
        }
    }

    pub fn to_export(&self) -> Export {
        let (name, aliases) = self.paths.split_at(1);
        let export = Export::shared(&name[0], Arc::clone(&self.store));
        let mut export = aliases.iter().fold(export, Export::alias);
        export = self.state_dir.iter().fold(export, Export::state_dir);
        export = self.origin().into_iter().fold(export, Export::origin);
        let (bytes, calls) =
            (self.config.max_total_bytes_per_second, self.config.max_total_calls_per_second);
        export = bytes.into_iter().fold(export, Export::max_total_bytes_per_second);
        export = calls.into_iter().fold(export, Export::max_total_calls_per_second);
        // As with a directory, an ordinary user's server acts as that user.
        if matches!(self.identity, Identity::Memory { .. } | Identity::Bucket(_))
            && !geteuid().is_root()
        {
            export = export.act_as(Caller::new(geteuid().as_raw(), getegid().as_raw()));
        }
        if self.is_faulty() {
            export = export.blocking_outer_exports();
        } else if self.is_withheld() {
            export = export.withheld();
        }
        let is_directory = self.config.directory().is_some();
        if is_directory {
            export = export.checked_directory(&name[0]);
        }
        for (clients, rule) in self.config.library_rules() {
            // Memory and buckets have no mounts to hide.
            export =
                export.allow(clients, if is_directory { rule } else { rule.hide_mounts(false) });
        }
        export
    }
}

/// Opens the directory at `path`, unless it must wait for one of `mount_points`.
fn pin(path: PathBuf, mount_points: &[PathBuf]) -> io::Result<Option<(PathFd, Identity)>> {
    // First open, then judge what was opened: no mount can slip in or out between the two.
    let file = PathFd::directory(&path);
    let table = MountTable::read()?;
    let required: Vec<_> = mount_points.iter().map(|point| resolve_existing(point)).collect();
    if !required.iter().all(|point| disks::has_disk_at(&table, point)) {
        return Ok(None);
    }
    let file = file?;
    let (mount, status) = (mounts::of(file.on_same_volume())?, file.status()?);
    let is_admitted = required.iter().all(|point| disks::admits(&table, point, &path, mount));
    // These may make a birth time up, or change it at the first write.
    let is_true = !matches!(
        FileSystem::of(&file)?.family,
        Family::Overlay | Family::Fuse | Family::Fat | Family::Unknown
    );
    let born = status.born.filter(|_| is_true).and_then(|(seconds, nanoseconds)| {
        SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds.try_into().ok()?, nanoseconds))
    });
    let (device, inode) = (status.device, status.inode);
    let identity = Identity::Directory { path, mount, device, inode, born };
    Ok(is_admitted.then_some((file, identity)))
}

fn explain(dir: &Path, error: &io::Error) -> String {
    let remedy = match error.kind() {
        ErrorKind::NotFound => "create it first, or check the path",
        ErrorKind::NotADirectory => "give the directory that holds it",
        ErrorKind::PermissionDenied => "run pacenfs as a user who can read it",
        _ => "check the path and its file system",
    };
    format!("cannot serve {dir:?}: {error}; {remedy}")
}
