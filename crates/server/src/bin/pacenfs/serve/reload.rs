//! Keeps a running server's exports in step with its file, with what is mounted, with the
//! directories that their paths lead to, and with its role at each bucket.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use pacenfs::Exports;
use pacenfs_os::PathWatch;
use pacenfs_os::mounts::MountWatch;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::board::{Board, Outcome, Reloaded};
use super::buckets::Buckets;
use super::security::Security;
use super::stores::{self, Opened};
use super::{confinement, links};
use crate::config::{Config, ExportConfig, Loader, Report};
use crate::systemd;

/// How long after a change the paths are checked, and how often where they cannot be watched.
const CHECK_PATHS_AFTER: Duration = Duration::from_millis(500);

/// How long a reload may hold up the next. It may be stuck on the very disk that the next drops.
const SUPERSEDE_AFTER: Duration = Duration::from_secs(2);

/// They date from before the stores were opened, so that no event is missed.
pub(super) struct Triggers {
    /// How many reloads were asked for.
    pub asked: watch::Receiver<u64>,
    pub mounts: Option<MountWatch>,
}

/// Each reload works on a clone, and only the newest clone may change what is served.
#[derive(Clone)]
pub(super) struct Reloader {
    loader: Loader,
    /// Its settings hold until the server stops.
    pub at_start: Arc<Config>,
    pub opened: Vec<Opened>,
    pub buckets: Buckets,
    pub board: Arc<Board>,
    pub security: Security,
    turn: u64,
    shared: Arc<Shared>,
}

enum Work {
    Reload,
    Reopen(Vec<usize>),
    ChangeRoles,
}

struct Shared {
    newest_turn: AtomicU64,
    served: Mutex<Vec<Opened>>,
}

impl Reloader {
    pub fn new(
        loader: Loader,
        security: Security,
        at_start: Arc<Config>,
        opened: Vec<Opened>,
        buckets: Buckets,
        board: Arc<Board>,
    ) -> Self {
        stores::reserve_names(&opened, &at_start.settings);
        let shared = Arc::new(Shared { newest_turn: 0.into(), served: Mutex::new(opened.clone()) });
        let reloader = Self { loader, security, at_start, opened, buckets, board, turn: 0, shared };
        reloader.note_exported_buckets();
        reloader.board.post_exports(&reloader.opened);
        reloader
    }

    fn note_exported_buckets(&self) {
        self.buckets
            .set_exported(&Vec::from_iter(self.opened.iter().filter_map(Opened::bucket_url)));
    }

    /// Whether it has nothing to serve but buckets that other servers write.
    pub fn only_stands_by(&self) -> bool {
        !self.opened.is_empty() && self.opened.iter().all(|one| one.is_standby)
    }

    /// There are no `exports` while it [only stands by](Self::only_stands_by). Returns when that
    /// begins or ends, or with `None` when the runtime is stopping.
    pub async fn follow(
        mut self,
        Triggers { asked, mounts }: &mut Triggers,
        exports: Option<Exports>,
        address: SocketAddr,
    ) -> Option<Self> {
        let mut is_asked = false;
        loop {
            if !is_asked && self.only_stands_by() != exports.is_none() {
                return Some(self);
            }
            let waits = |&index: &usize| !self.opened[index].config.mount_points.is_empty();
            let on_disks: Vec<_> = (0..self.opened.len()).filter(waits).collect();
            let mounts = mounts.as_ref().filter(|_| !on_disks.is_empty());
            let to_do = tokio::select! {
                biased;
                () = std::future::ready(()), if std::mem::take(&mut is_asked) => Work::Reload,
                more = asked.changed() => more.ok().map(|()| Work::Reload)?,
                () = self.buckets.changed() => Work::ChangeRoles,
                Some(changed) = OptionFuture::from(mounts.map(MountWatch::changed)) => {
                    changed.ok().map(|()| Work::Reopen(on_disks))?
                }
                displaced = wait_for_displaced(&self.opened) => Work::Reopen(displaced?),
            };
            self.turn = self.shared.newest_turn.fetch_add(1, SeqCst) + 1;
            let (mut next, exports, covers) = (self.clone(), exports.clone(), *asked.borrow());
            // Both wait for disks, and a reload for name servers too.
            let work = tokio::task::spawn_blocking(move || {
                let exports = exports.as_ref();
                match to_do {
                    Work::Reload => next.reload(exports, address, covers),
                    Work::Reopen(indices) => next.reopen(exports, indices),
                    Work::ChangeRoles => next.change_roles(exports),
                }
                next
            });
            let is_stuck = tokio::time::sleep(SUPERSEDE_AFTER);
            let superseded = async {
                is_asked = asked.changed().await.is_ok();
                is_stuck.await;
            };
            tokio::select! {
                next = work => {
                    let old = std::mem::replace(&mut self, next.ok()?);
                    // Closing a store may wait for its disk.
                    tokio::task::spawn_blocking(move || drop(old));
                }
                () = superseded, if self.loader.file().is_some() => {
                    tracing::warn!("gave up on a reload that is stuck, and began another");
                }
            }
        }
    }

    fn reload(&mut self, exports: Option<&Exports>, address: SocketAddr, covers: u64) {
        // First, so that no mistake in the file can hold up a revocation.
        let old_certificates = self.security.reload().and_then(Result::err);
        let old_certificates =
            old_certificates.map(|cause| format!("the old certificates stay in force: {cause}"));
        let (board, has_old_certificates) = (Arc::clone(&self.board), old_certificates.is_some());
        let post = |mut outcome: Outcome, has_old_rules: bool| {
            let has_failed = !outcome.is_applied || has_old_rules || old_certificates.is_some();
            outcome.errors.extend(old_certificates);
            board.post_reload(Reloaded { covers, at: Instant::now(), outcome, has_failed });
        };
        let Some(file) = self.loader.file().map(ToOwned::to_owned) else {
            return post(Outcome { is_applied: true, ..Outcome::default() }, false);
        };
        systemd::reloading();
        // One that was given up on may have got further than `self` knows.
        let served = self.shared.served.lock().clone();
        self.opened = served;
        let (mut report, mut has_old_rules) = (Report::new(Some(&file)), false);
        if let Some(mut config) = self.loader.load(&mut report) {
            has_old_rules = self.keep_what_is_mistyped(&mut config, &mut report);
            self.warn_of_what_stays(&config, address, &mut report);
            self.security.check_reload(&config, &mut report);
            confinement::check_reload(&config, &self.at_start, &mut report);
            let settings = &self.at_start.settings;
            let opened = stores::open_all(
                &config.exports,
                settings,
                &self.opened,
                &self.buckets,
                &mut report,
            );
            stores::check_for_mistyped_path(&self.opened, &opened, &mut report);
            if !report.has_mistakes() {
                let replaced = self.serve(exports, opened);
                report.accept(None, replaced);
            }
        } else {
            confinement::check_file(&file, &self.at_start.settings, &mut report);
        }
        if self.is_superseded() {
            return;
        }
        let (errors, warnings) = ([report.mistakes(), report.errors()].concat(), report.warnings());
        post(Outcome { is_applied: !report.has_mistakes(), errors, warnings }, has_old_rules);
        if report.has_mistakes() {
            report.escalate();
            report.mistakes().iter().for_each(|mistake| tracing::error!("{mistake}"));
            tracing::error!(
                "did not reload {}; the old configuration stays in force",
                file.display()
            );
        } else {
            log_warnings(&report, &self.opened);
            tracing::info!(exports = self.opened.len(), "reloaded {}", file.display());
        }
        let has_failed = report.has_mistakes() || has_old_certificates;
        let note = if has_failed { "; the last reload failed" } else { "" };
        let role = exports.map_or("Standing by".into(), |_| format!("Serving on {address}"));
        systemd::ready(&format!("{role}{note}"));
    }

    fn change_roles(&mut self, exports: Option<&Exports>) {
        let opened =
            stores::with_present_roles(&self.opened, &self.buckets, &self.at_start.settings);
        if let Err(cause) = self.serve(exports, opened) {
            tracing::error!("cannot serve a bucket in its new role: {cause}");
        }
    }

    /// A slip must not make the mounts of an export go stale. Returns whether it kept any.
    fn keep_what_is_mistyped(&self, config: &mut Config, report: &mut Report) -> bool {
        let mut has_kept = false;
        for export in config.exports.iter_mut().filter(|export| export.is_mistyped) {
            let name = export.name();
            let mut served = self.opened.iter().map(|one| &one.config);
            if let Some(old) = served.find(|old| !old.is_mistyped && old.name() == name) {
                report.error(export.line, format!("{name:?} keeps its old rules"));
                *export = ExportConfig { line: export.line, ..old.clone() };
                has_kept = true;
            }
        }
        has_kept
    }

    fn warn_of_what_stays(&self, config: &Config, address: SocketAddr, report: &mut Report) {
        for key in config.given.differences(&self.at_start.given) {
            report.warn(config.given.line_of(key), format!("the new `{key}` needs a restart"));
        }
        if config.listens_for_its_clients() && !self.at_start.listens_for_its_clients() {
            report.warn(None, "listening on loopback only; other machines need a restart");
        } else if address.ip().to_canonical().is_loopback() {
            // On any other address, taking the last client away must succeed.
            config.check_address(address, report);
        }
    }

    /// One at a time, so that an export that cannot start holds up no other.
    fn reopen(&mut self, exports: Option<&Exports>, indices: Vec<usize>) {
        for index in indices {
            let mut old = self.opened[index].clone();
            if let (None, Some(dir)) = (self.loader.file(), old.config.directory()) {
                old.config.mount_as = links::short_names(dir);
            }
            let new = old.reopen(&self.at_start, &self.opened);
            let Err(cause) = new.and_then(|new| self.swap(exports, index, new)) else {
                self.opened[index].failure = None;
                continue;
            };
            if old.failure.as_ref() != Some(&cause) {
                tracing::error!("{cause}");
            }
            // Clients keep a directory that has only moved, but not one whose disk may have gone.
            if !old.config.mount_points.is_empty() {
                self.swap(exports, index, old.to_withheld()).ok();
            }
            self.opened[index].failure = Some(cause);
        }
        let mut served = self.shared.served.lock();
        if !self.is_superseded() {
            served
                .iter_mut()
                .zip(&self.opened)
                .for_each(|(it, now)| it.failure.clone_from(&now.failure));
            self.board.post_exports(&self.opened);
        }
    }

    fn swap(&mut self, exports: Option<&Exports>, index: usize, new: Opened) -> Result<(), String> {
        if new.has_same_store(&self.opened[index]) {
            return Ok(());
        }
        let (mut opened, name) = (self.opened.clone(), new.config.name());
        let old = std::mem::replace(&mut opened[index], new);
        self.serve(exports, opened).map_err(|error| format!("cannot serve {name:?}: {error}"))?;
        if self.opened[index].is_withheld() {
            log_withheld(&self.opened[index..=index]);
        } else if old.is_faulty() {
            tracing::info!("serving {name:?}, now that it is there");
        } else if old.is_withheld() {
            tracing::info!("serving {name:?}, now that it is mounted");
        } else if old.has_same_directory(&self.opened[index]) {
            tracing::info!("serving {name:?}, now that its disk is mounted again");
        } else {
            tracing::info!("serving the new directory {name:?}; its clients must mount again");
        }
        Ok(())
    }

    fn serve(&mut self, exports: Option<&Exports>, opened: Vec<Opened>) -> Result<(), String> {
        let mut served = self.shared.served.lock();
        if self.is_superseded() {
            return Err("a later reload has taken over".into());
        }
        if let Some(exports) = exports {
            // Until the change has taken effect, the names of both must hold.
            stores::reserve_names(&[&served[..], &opened].concat(), &self.at_start.settings);
            let replaced = exports.replace(opened.iter().map(Opened::to_export).collect());
            replaced.map_err(|error| {
                stores::reserve_names(&served, &self.at_start.settings);
                error.to_string()
            })?;
        }
        stores::reserve_names(&opened, &self.at_start.settings);
        self.board.post_exports(&opened);
        let _old = std::mem::replace(&mut *served, opened.clone());
        drop(served);
        self.opened = opened;
        self.note_exported_buckets();
        Ok(())
    }

    fn is_superseded(&self) -> bool {
        self.shared.newest_turn.load(SeqCst) != self.turn
    }
}

/// The positions of the exports whose paths no longer lead to their directories, or `None` once the
/// runtime is stopping. A disk that hangs holds up this, but no reload.
async fn wait_for_displaced(opened: &[Opened]) -> Option<Vec<usize>> {
    let paths = Vec::from_iter(opened.iter().filter_map(|one| one.config.directory()));
    if paths.is_empty() {
        return std::future::pending().await;
    }
    let mut watch: Option<PathWatch> = None;
    loop {
        tokio::time::sleep(CHECK_PATHS_AFTER).await;
        let tests: Vec<_> = opened.iter().map(Opened::is_displaced).collect();
        let paths: Vec<_> = paths.iter().map(|&path| path.to_owned()).collect();
        let find = move || {
            drop(watch);
            // First, so that no change is missed.
            let watch = PathWatch::new(&paths, &[]).ok();
            let displaced = Vec::from_iter((0..tests.len()).filter(|&index| tests[index]()));
            (watch.filter(|_| displaced.is_empty()), displaced)
        };
        let displaced;
        (watch, displaced) = tokio::task::spawn_blocking(find).await.ok()?;
        if !displaced.is_empty() {
            return Some(displaced);
        }
        OptionFuture::from(watch.as_ref().map(PathWatch::changed)).await;
    }
}

pub(super) fn log_warnings(report: &Report, opened: &[Opened]) {
    report.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    report.errors().iter().for_each(|error| tracing::error!("{error}"));
    log_withheld(opened);
}

fn log_withheld(opened: &[Opened]) {
    for one in opened.iter().filter(|one| one.is_withheld()) {
        let (config, name) = (&one.config, one.config.name());
        if config.is_mistyped {
            tracing::error!("not serving {name:?} until its line is mended and the file reloaded");
        } else if one.is_faulty() {
            tracing::error!("not serving {name:?} until it can be opened");
        } else {
            let points = Vec::from_iter(config.mount_points.iter().map(|it| format!("{it:?}")));
            tracing::warn!("not serving {name:?} until {} is mounted", points.join(" and "));
        }
    }
}
