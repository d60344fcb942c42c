//! A blocking RPC client. The methods named after procedures are in `procedures`.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use pacenfs_xdr::rpc::Arguments;

use crate::{Call, ClientTls, DEADLINE, Reply, Transport, User, Wire};

/// One socket and one credential, which is root's until [`acting_as`](Self::acting_as).
pub struct Client {
    wire: Wire,
    server: SocketAddr,
    transport: Transport,
    user: User,
}

impl Client {
    /// Connects from any port.
    #[track_caller]
    pub fn connect(server: SocketAddr, transport: Transport) -> Self {
        let wire = Wire::connect(server, transport, None).expect("connect");
        Self { wire, server, transport, user: User::root() }
    }

    /// Connects from `source`. All of 127.0.0.0/8 is on loopback.
    #[track_caller]
    pub fn connect_from(source: SocketAddr, server: SocketAddr, transport: Transport) -> Self {
        let start = Instant::now();
        // A process that another test is starting holds a copy of each closed socket for a moment.
        let is_taken = |kind| matches!(kind, ErrorKind::AddrInUse | ErrorKind::AddrNotAvailable);
        let wire = loop {
            match Wire::connect(server, transport, Some(source)) {
                Err(error) if is_taken(error.kind()) && start.elapsed() < DEADLINE => {
                    std::thread::sleep(Duration::from_millis(5));
                }
                wire => break wire.expect("connect"),
            }
        };
        Self { wire, server, transport, user: User::root() }
    }

    /// Asks for TLS, and shakes hands. The server judges a certificate only after this has returned.
    pub fn start_tls(mut self, tls: &ClientTls) -> std::io::Result<Self> {
        self.wire.start_tls(tls).map(|()| self)
    }

    /// Resets the connection and makes another from the same port, as Linux does.
    #[must_use]
    #[track_caller]
    pub fn reconnect(self) -> Self {
        Self::connect_from(self.wire.abort(), self.server, self.transport).acting_as(self.user)
    }

    /// Resets the connection, and returns the port that this frees.
    pub fn abort(self) -> SocketAddr {
        self.wire.abort()
    }

    /// Sends later calls with another credential.
    #[must_use]
    pub fn acting_as(self, user: User) -> Self {
        Self { user, ..self }
    }

    /// The socket, for bytes that are not a proper call.
    pub fn wire(&self) -> &Wire {
        &self.wire
    }

    /// What it connected with.
    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// Encodes a call with this client's credential and a new xid, but does not send it.
    pub fn prepare(&self, args: &impl Arguments) -> Call {
        Call::new(&self.user, args)
    }

    /// Sends `call` and does not wait.
    #[track_caller]
    pub fn send(&self, call: &Call) {
        self.wire.send(&call.bytes).expect("send a call");
    }

    /// Sends a new call and does not wait.
    #[track_caller]
    pub fn start(&self, args: &impl Arguments) -> Call {
        let call = self.prepare(args);
        self.send(&call);
        call
    }

    /// The next reply, to whichever call.
    #[track_caller]
    pub fn receive(&self) -> Reply {
        Reply(self.wire.receive(DEADLINE).expect("a reply arrives"))
    }

    /// The next reply, which must be to `call`.
    #[track_caller]
    pub fn reply_to(&self, call: &Call) -> Reply {
        let reply = self.receive();
        assert_eq!(reply.xid(), call.xid, "the reply is to another call");
        reply
    }

    /// Sends `call` and waits for its reply.
    #[track_caller]
    pub fn exchange(&self, call: &Call) -> Reply {
        self.send(call);
        self.reply_to(call)
    }

    /// Sends a new call and waits for its reply.
    #[track_caller]
    pub fn call(&self, args: &impl Arguments) -> Reply {
        self.exchange(&self.prepare(args))
    }

    /// Calls a procedure and hands its results, which may borrow from the reply, to `read`.
    #[track_caller]
    pub fn ask<A: Arguments, T>(&self, args: &A, read: impl FnOnce(A::Results<'_>) -> T) -> T {
        read(self.call(args).results::<A>())
    }
}
