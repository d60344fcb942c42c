//! Reads calls from TCP and UDP, admits them to the store, and sends the replies.

mod admission;
mod sockets;
mod tasks;
mod tcp;
mod udp;

use std::io;
use std::sync::Arc;

use futures_util::future::OptionFuture;

use self::admission::AdmissionControl;
pub(crate) use self::sockets::Sockets;
use self::tasks::Tasks;
pub(crate) use self::tcp::Given;
use self::tcp::{Roster, Tcp};
use self::udp::Udp;
use crate::metrics::ExportStats;
use crate::rpc::{Dispatcher, ExportKey};
use crate::schedule::{PacingConfig, PacingStats};

/// Serves both protocols until it is shut down or dropped.
pub(crate) struct Transport {
    admission: Arc<AdmissionControl>,
    tcp: Tcp,
    udp: Option<Udp>,
}

impl Transport {
    /// Must be called inside a tokio runtime. `dirty_fraction` says how much of the bound on
    /// unsynced data is used.
    pub fn start(
        sockets: Sockets,
        dispatcher: Arc<Dispatcher>,
        config: &PacingConfig,
        dirty_fraction: impl Fn() -> f32 + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (tasks, dirty_fraction) = (Tasks::start()?, Box::new(dirty_fraction));
        let admission =
            AdmissionControl::start(config, dispatcher.clone(), tasks.clone(), dirty_fraction);
        let tcp = Tcp::start(sockets.tcp, dispatcher.clone(), admission.clone(), tasks, config)?;
        let udp = sockets.udp.map(|udp| Udp::start(udp, dispatcher, admission.clone(), config));
        Ok(Self { admission, tcp, udp: udp.transpose()? })
    }

    pub fn roster(&self) -> &Roster {
        self.tcp.roster()
    }

    /// Takes the embedder's streams.
    pub fn entrance(&self) -> tokio::sync::mpsc::Sender<Given> {
        self.tcp.given.clone()
    }

    pub fn stats(&self) -> PacingStats {
        let mut stats = PacingStats::default();
        self.admission.report(&mut stats);
        self.tcp.report(&mut stats);
        self.udp.iter().for_each(|udp| udp.report(&mut stats));
        stats
    }

    pub fn report_export(&self, export: ExportKey, stats: &mut ExportStats) {
        self.admission.report_export(export, stats);
    }

    /// Stops reading, and waits until the calls in flight are answered. A client that does not read
    /// its replies is not waited for long.
    pub async fn shutdown(mut self) {
        self.admission.lift_rate_limits();
        let udp = OptionFuture::from(self.udp.as_mut().map(Udp::shutdown));
        tokio::join!(self.tcp.shutdown(), udp);
    }
}
