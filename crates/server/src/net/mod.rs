//! Reads calls from TCP and UDP, passes them through the gate to the store, and sends the replies.

mod gate;
mod sockets;
mod tcp;
mod udp;

use std::io;
use std::sync::Arc;

use self::gate::Gate;
pub(crate) use self::sockets::Sockets;
use self::tcp::Tcp;
#[cfg(any(test, fuzzing))]
pub(crate) use self::tcp::fuzzing;
use self::udp::Udp;
use crate::rpc::Dispatcher;
use crate::schedule::{PacingConfig, PacingStats};
use crate::writeback::WriteBack;

/// Serves both protocols until it is shut down or dropped.
pub(crate) struct Transport {
    gate: Arc<Gate>,
    tcp: Tcp,
    udp: Udp,
}

impl Transport {
    /// Must be called inside a tokio runtime.
    pub fn start(
        sockets: Sockets,
        dispatcher: Arc<Dispatcher>,
        config: &PacingConfig,
        write_back: Arc<WriteBack>,
    ) -> io::Result<Self> {
        let gate = Arc::new(Gate::new(config, write_back));
        let tcp = Tcp::start(sockets.tcp, dispatcher.clone(), gate.clone(), config)?;
        let udp = Udp::start(sockets.udp, dispatcher, gate.clone(), config)?;
        Ok(Self { gate, tcp, udp })
    }

    pub fn stats(&self) -> PacingStats {
        let mut stats = PacingStats::default();
        self.gate.report(&mut stats);
        self.tcp.report(&mut stats);
        self.udp.report(&mut stats);
        stats
    }

    /// Stops reading, and waits until the calls in flight are answered. A client that does not read
    /// its replies is not waited for long.
    pub async fn shutdown(mut self) {
        self.gate.lift_ceilings();
        tokio::join!(self.tcp.shutdown(), self.udp.shutdown());
    }
}
