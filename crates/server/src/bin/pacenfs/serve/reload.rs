//! Keeps a running server's exports in step with its file, with what is mounted, and with the
//! directories that their paths lead to.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::OptionFuture;
use pacenfs::Exports;
use pacenfs_os::mounts::MountWatch;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::buckets::Buckets;
use super::stores::{self, Opened};
use super::{confinement, links};
use crate::config::{Config, Loader, Report};
use crate::systemd;

const CHECK_PATHS_EVERY: Duration = Duration::from_millis(500);

/// Listens for SIGHUP without starting a thread. Any later runtime passes it on.
pub(super) fn catch_hangup() -> io::Result<Signal> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _inside = runtime.enter();
    signal(SignalKind::hangup())
}

pub(super) struct Reloader {
    pub loader: Loader,
    /// Its settings hold until the server stops.
    pub at_start: Config,
    pub opened: Vec<Opened>,
    pub buckets: Buckets,
    /// This and `mounts` date from before the stores were opened, so that no event is missed.
    pub hangup: Signal,
    pub mounts: Option<MountWatch>,
}

impl Reloader {
    pub async fn follow(mut self, exports: Exports, address: SocketAddr) -> Option<()> {
        loop {
            let waits = |&index: &usize| !self.opened[index].config.mount_points.is_empty();
            let on_disks: Vec<_> = (0..self.opened.len()).filter(waits).collect();
            let mounts = self.mounts.as_ref().filter(|_| !on_disks.is_empty());
            let to_reopen = tokio::select! {
                hangup = self.hangup.recv() => hangup.map(|()| None)?,
                Some(changed) = OptionFuture::from(mounts.map(MountWatch::changed)) => {
                    changed.ok().map(|()| Some(on_disks))?
                }
                displaced = wait_for_displaced(&self.opened) => Some(displaced?),
            };
            let exports = exports.clone();
            // Both wait for disks, and a reload for name servers too.
            let work = tokio::task::spawn_blocking(move || {
                match to_reopen {
                    Some(indices) => self.reopen(&exports, indices),
                    None => self.reload(&exports, address),
                }
                self
            });
            self = work.await.ok()?;
        }
    }

    fn reload(&mut self, exports: &Exports, address: SocketAddr) {
        let Some(file) = self.loader.file().map(ToOwned::to_owned) else {
            return tracing::warn!("ignored SIGHUP: without --config there is nothing to reload");
        };
        systemd::reloading();
        let mut report = Report::new(Some(&file));
        if let Some(config) = self.loader.load(&mut report) {
            self.warn_of_what_stays(&config, address, &mut report);
            confinement::check_reload(&config, &self.at_start, &mut report);
            let settings = &self.at_start.settings;
            let opened = stores::open_all(
                &config.exports,
                settings,
                &self.opened,
                &self.buckets,
                &mut report,
            );
            if !report.has_mistakes() {
                let replaced = self.serve(exports, opened);
                report.accept(None, replaced);
            }
        } else {
            confinement::check_file(&file, &self.at_start.settings, &mut report);
        }
        if report.has_mistakes() {
            report.mistakes().iter().for_each(|mistake| tracing::error!("{mistake}"));
            tracing::error!(
                "did not reload {}; the old configuration stays in force",
                file.display()
            );
        } else {
            log_warnings(&report, &self.opened);
            tracing::info!(exports = self.opened.len(), "reloaded {}", file.display());
        }
        let note = if report.has_mistakes() { "; the last reload failed" } else { "" };
        systemd::ready(&format!("Serving on {address}{note}"));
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
    fn reopen(&mut self, exports: &Exports, indices: Vec<usize>) {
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
    }

    fn swap(&mut self, exports: &Exports, index: usize, new: Opened) -> Result<(), String> {
        if new.has_same_store(&self.opened[index]) {
            return Ok(());
        }
        let (mut opened, name) = (self.opened.clone(), new.config.name());
        let old = std::mem::replace(&mut opened[index], new);
        self.serve(exports, opened).map_err(|error| format!("cannot serve {name:?}: {error}"))?;
        if self.opened[index].is_withheld() {
            log_withheld(&self.opened[index..=index]);
        } else if old.is_withheld() {
            tracing::info!("serving {name:?}, now that it is mounted");
        } else {
            tracing::info!("serving the new directory {name:?}; its clients must mount again");
        }
        Ok(())
    }

    fn serve(&mut self, exports: &Exports, opened: Vec<Opened>) -> Result<(), pacenfs::Error> {
        exports.replace(opened.iter().map(Opened::to_export).collect())?;
        self.opened = opened;
        Ok(())
    }
}

/// The positions of the exports whose paths no longer lead to their directories, or `None` once the
/// runtime is stopping. A disk that hangs holds up this, but no reload.
async fn wait_for_displaced(opened: &[Opened]) -> Option<Vec<usize>> {
    if opened.iter().all(|one| one.config.directory().is_none()) {
        return std::future::pending().await;
    }
    loop {
        tokio::time::sleep(CHECK_PATHS_EVERY).await;
        let tests: Vec<_> = opened.iter().map(Opened::is_displaced).collect();
        let find = move || Vec::from_iter((0..tests.len()).filter(|&index| tests[index]()));
        let displaced = tokio::task::spawn_blocking(find).await.ok()?;
        if !displaced.is_empty() {
            return Some(displaced);
        }
    }
}

pub(super) fn log_warnings(report: &Report, opened: &[Opened]) {
    report.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    log_withheld(opened);
}

fn log_withheld(opened: &[Opened]) {
    for Opened { config, .. } in opened.iter().filter(|one| one.is_withheld()) {
        let points: Vec<_> = config.mount_points.iter().map(|point| format!("{point:?}")).collect();
        tracing::warn!("not serving {:?} until {} is mounted", config.name(), points.join(" and "));
    }
}
