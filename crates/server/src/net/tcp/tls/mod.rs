//! RPC over TLS (RFC 9289): a connection's first call may ask for a handshake, and all that follows
//! is then encrypted.

mod stream;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use pacenfs_xdr::record;
use parking_lot::Mutex;
use rustls::ServerConnection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

pub(super) use self::stream::{Session, TlsStream};
use crate::rpc::{Peer, Refusals, Standing, Tls, probe};

/// As long as Linux waits.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// With this many under way, the oldest gives way to a new one.
const MAX_HANDSHAKES: usize = 1024;
/// The most that a client may send in one, which is room for several certificates.
const MAX_HANDSHAKE_BYTES: usize = 32 << 10;

/// How a connection goes on.
pub(super) enum Opening {
    /// In clear, after these bytes.
    Clear(Vec<u8>),
    Encrypted(Box<Session>),
}

/// The bounds on all of a server's handshakes.
pub(super) struct Handshakes {
    /// Dropping one of these ends its handshake.
    latest: Mutex<VecDeque<oneshot::Sender<()>>>,
    /// They compute one at a time, on no thread that serves calls.
    processor: Arc<Semaphore>,
}

impl Default for Handshakes {
    fn default() -> Self {
        Self { latest: Mutex::default(), processor: Arc::new(Semaphore::new(1)) }
    }
}

impl Handshakes {
    /// Reads how a connection begins, and adds to `peer` what a handshake proves. `None` if the
    /// connection is to be closed.
    pub async fn open(
        &self,
        socket: &mut TcpStream,
        peer: &mut Peer,
        tls: &Tls,
        refusals: &Refusals,
        idle_timeout: Duration,
    ) -> Option<Opening> {
        let start = timeout(idle_timeout, read_start(socket)).await.ok()?.ok()?;
        let Some(consent) = probe::consent(&start) else { return Some(Opening::Clear(start)) };
        let (connection, mut standing) = tls.accept(peer, refusals).ok()?;
        let shaken = tokio::select! {
            shaken = timeout(HANDSHAKE_TIMEOUT, self.shake(socket, &consent, connection, &standing)) => {
                shaken.map_err(|_| "its handshake took over 10 s; check that tlshd runs on the client")
            }
            _ = self.enter() => Err("too many handshakes are under way; the client may try again"),
        };
        let connection = shaken.inspect_err(|cause| standing.refuse(cause)).ok()??;
        let proved = standing.establish(&connection);
        peer.proof = Some(proved.inspect_err(|it| standing.report(&connection, Some(it))).ok()?);
        Some(Opening::Encrypted(Box::new(Session::new(*connection, standing))))
    }

    /// Ready when the handshake must give way.
    fn enter(&self) -> oneshot::Receiver<()> {
        let ((sender, receiver), mut latest) = (oneshot::channel(), self.latest.lock());
        if latest.len() == MAX_HANDSHAKES {
            latest.retain(|handshake| !handshake.is_closed());
        }
        if latest.len() == MAX_HANDSHAKES {
            latest.pop_front();
        }
        latest.push_back(sender);
        receiver
    }

    async fn shake(
        &self,
        socket: &mut TcpStream,
        consent: &[u8],
        connection: ServerConnection,
        standing: &Standing,
    ) -> Option<Box<ServerConnection>> {
        socket.write_all(consent).await.ok()?;
        let (mut connection, mut received) = (Box::new(connection), 0);
        while connection.is_handshaking() {
            // No more than rustls takes at once.
            let mut input = Vec::with_capacity(4096);
            let Ok(len @ 1..) = socket.read_buf(&mut input).await else {
                match received {
                    0 => standing.refuse("the client began no handshake; start tlshd there"),
                    _ => standing.report(&connection, None),
                }
                return None;
            };
            received += len;
            if received > MAX_HANDSHAKE_BYTES {
                standing.refuse("its handshake is over 32 KiB long; give it a shorter chain");
                return None;
            }
            let turn = Arc::clone(&self.processor).acquire_owned().await.ok()?;
            let computing = tokio::task::spawn_blocking(move || {
                let (_turn, mut output) = (turn, Vec::new());
                let outcome = step(&mut connection, &input, &mut output);
                (connection, output, outcome)
            });
            let (output, outcome);
            (connection, output, outcome) = computing.await.ok()?;
            if let Err(error) = &outcome {
                standing.report(&connection, Some(error));
            }
            // After an error, this is the alert that tells the client.
            socket.write_all(&output).await.ok()?;
            outcome.ok()?;
        }
        Some(connection)
    }
}

fn step(
    connection: &mut ServerConnection,
    mut input: &[u8],
    output: &mut Vec<u8>,
) -> Result<(), rustls::Error> {
    let mut outcome = Ok(());
    while outcome.is_ok() && !input.is_empty() {
        outcome = match connection.read_tls(&mut input) {
            Ok(1..) => connection.process_new_packets().map(drop),
            _ => Err(rustls::Error::HandshakeNotComplete),
        };
    }
    while connection.wants_write() && connection.write_tls(output).is_ok() {}
    outcome
}

/// Reads as long as the bytes could be a probe, and no further.
async fn read_start(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let (mark, mut start, mut len) = (record::mark(probe::LEN - 4), [0; probe::LEN], 0);
    while len < probe::LEN && mark.iter().zip(&start[..len]).all(|(one, other)| one == other) {
        match socket.read(&mut start[len..]).await? {
            0 => break,
            more => len += more,
        }
    }
    Ok(start[..len].to_vec())
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[test]
    fn only_the_oldest_handshake_gives_way_at_the_bound() {
        let handshakes = Handshakes::default();
        let mut all = Vec::from_iter((0..=MAX_HANDSHAKES).map(|_| handshakes.enter()));
        assert_eq!(all[0].try_recv(), Err(TryRecvError::Closed));
        assert!(all[1..].iter_mut().all(|it| it.try_recv() == Err(TryRecvError::Empty)));
    }

    #[test]
    fn handshakes_that_have_ended_push_out_none() {
        let handshakes = Handshakes::default();
        let mut live = handshakes.enter();
        (0..3 * MAX_HANDSHAKES).for_each(|_| drop(handshakes.enter()));
        assert_eq!(live.try_recv(), Err(TryRecvError::Empty));
    }
}
