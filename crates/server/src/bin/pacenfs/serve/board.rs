//! What the serving code posts for `status`, `top` and the metrics, and how they ask it to reload.
//! Reading it waits for nothing that may wait for a disk.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use pacenfs::ServerHandle;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

use super::buckets::Buckets;
use super::stores::Opened;
use crate::audit::AuditLog;
use crate::config::Config;
use crate::metrics::{Setup, Watched};

pub(crate) struct Board {
    pub setup: Setup,
    pub file: Option<PathBuf>,
    pub audit: Option<Arc<AuditLog>>,
    /// A file or certificates, which a reload reads again.
    has_sources: bool,
    buckets: Buckets,
    phase: watch::Sender<Phase>,
    exports: Mutex<Arc<[Watched]>>,
    /// How many reloads were asked for.
    asked: watch::Sender<u64>,
    reloaded: watch::Sender<Option<Reloaded>>,
}

#[derive(Clone)]
pub(crate) enum Phase {
    Starting,
    StandingBy,
    Serving(ServerHandle),
    Stopping,
}

#[derive(Clone)]
pub(crate) struct Reloaded {
    /// It began after this many were asked for.
    pub covers: u64,
    pub at: Instant,
    pub outcome: Outcome,
    /// Some of the old configuration stays in force against the file.
    pub has_failed: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// Otherwise the old configuration stays in force.
    pub is_applied: bool,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Board {
    pub(super) fn new(
        config: &Config,
        file: Option<PathBuf>,
        buckets: Buckets,
        audit: Option<Arc<AuditLog>>,
    ) -> Self {
        let setup = Setup::new(config.settings.drc_entries, config.settings.pacing.clone());
        let has_sources = file.is_some() || config.settings.security.has_tls();
        let (exports, asked, reloaded) = Default::default();
        Self {
            setup,
            file,
            audit,
            has_sources,
            buckets,
            phase: watch::Sender::new(Phase::Starting),
            exports,
            asked,
            reloaded,
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase.borrow().clone()
    }

    pub(super) fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    pub async fn started(&self) {
        let mut phase = self.phase.subscribe();
        let _ = phase.wait_for(|phase| !matches!(phase, Phase::Starting)).await;
    }

    pub fn server(&self) -> Option<ServerHandle> {
        if let Phase::Serving(server) = self.phase() { Some(server) } else { None }
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.server().map(|server| server.local_addr())
    }

    pub fn exports(&self) -> Arc<[Watched]> {
        Arc::clone(&self.exports.lock())
    }

    pub(super) fn post_exports(&self, opened: &[Opened]) {
        let old = self.exports();
        *self.exports.lock() = opened.iter().map(|one| one.to_watched().after(&old)).collect();
    }

    /// What keeps a bucket from being served.
    pub fn bucket_trouble(&self) -> Option<String> {
        self.buckets.trouble()
    }

    pub fn last_reload(&self) -> Option<Reloaded> {
        self.reloaded.borrow().clone()
    }

    pub(super) fn post_reload(&self, reloaded: Reloaded) {
        self.reloaded.send_replace(Some(reloaded));
    }

    pub(super) fn reloads_asked(&self) -> watch::Receiver<u64> {
        self.asked.subscribe()
    }

    pub fn can_reload(&self) -> bool {
        self.has_sources || self.audit.is_some()
    }

    /// What SIGHUP does. It happens whether or not the result is awaited.
    pub fn reload(&self) -> impl Future<Output = Outcome> + use<> {
        let reopened = self.audit.as_ref().map(|audit| audit.reopen());
        let mut ticket = None;
        if self.has_sources {
            self.asked.send_modify(|asked| *asked = *ticket.insert(*asked + 1));
        }
        wait_for_reload(ticket, self.reloaded.subscribe(), reopened)
    }
}

async fn wait_for_reload(
    ticket: Option<u64>,
    mut reloaded: watch::Receiver<Option<Reloaded>>,
    reopened: Option<oneshot::Receiver<Result<(), String>>>,
) -> Outcome {
    let mut outcome = Outcome { is_applied: true, ..Outcome::default() };
    if let Some(ticket) = ticket {
        let last = reloaded.wait_for(|last| last.as_ref().is_some_and(|it| it.covers >= ticket));
        outcome = last
            .await
            .ok()
            .and_then(|last| Some(last.as_ref()?.outcome.clone()))
            .unwrap_or_default();
    }
    if let Some(reopened) = reopened {
        outcome.errors.extend(reopened.await.ok().and_then(Result::err));
    }
    outcome
}
