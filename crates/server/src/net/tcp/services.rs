//! What the listener and all of its connections use.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::memory::Pool;
use super::redirects::Redirects;
use super::roster::Roster;
use super::tls::Handshakes;
use super::unconfirmed::Lists;
use crate::net::admission::AdmissionControl;
use crate::rpc::Dispatcher;
use crate::schedule::PacingConfig;

pub(super) struct Services {
    pub dispatcher: Arc<Dispatcher>,
    pub admission: Arc<AdmissionControl>,
    pub config: PacingConfig,
    pub pool: Arc<Pool>,
    pub redirects: Redirects,
    pub unconfirmed: Arc<Lists>,
    pub handshakes: Handshakes,
    pub roster: Roster,
    pub open: AtomicUsize,
    pub refused: AtomicU64,
    pub stalled: AtomicU64,
}

impl Services {
    pub fn new(
        dispatcher: Arc<Dispatcher>,
        admission: Arc<AdmissionControl>,
        config: PacingConfig,
    ) -> Self {
        let counted = dispatcher.clone();
        let pool = Pool::new(&config, Box::new(move || counted.export_count()));
        let pool = Arc::new(pool);
        let (redirects, unconfirmed, handshakes, roster, open, refused, stalled) =
            Default::default();
        Self {
            dispatcher,
            admission,
            config,
            pool,
            redirects,
            unconfirmed,
            handshakes,
            roster,
            open,
            refused,
            stalled,
        }
    }
}
