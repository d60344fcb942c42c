//! The programs that a client machine runs for its server to call: a portmapper, and behind it
//! whatever the test makes of the calls that arrive. Each machine has a loopback address of its own.

use std::cell::RefCell;
use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use pacenfs_xdr::nlm::{GrantedArgs, GrantedMsgArgs};
use pacenfs_xdr::rpc::{Arguments, Body, Header, Outcome, Target, Xid};
use pacenfs_xdr::{Decode, Encode, Reader};
use support::{DEADLINE, Transport, fragment};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UdpSocket};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

const GETPORT: Target = Target { rpc_version: 2, program: 100_000, version: 2, procedure: 3 };

/// A call from the server.
pub struct Incoming {
    pub from: IpAddr,
    pub transport: Transport,
    xid: Xid,
    target: Target,
    arguments: Vec<u8>,
    reply: oneshot::Sender<Vec<u8>>,
}

impl Incoming {
    #[track_caller]
    pub fn args<'a, A: Arguments + Decode<'a>>(&'a self) -> A {
        assert_eq!(self.target, Target::of::<A>());
        A::from_bytes(&self.arguments).unwrap()
    }

    /// The same for all its copies. Those of a grant may differ in the xid and the cookie's last byte.
    fn identity(&self) -> Vec<u8> {
        let grants = [Target::of::<GrantedArgs<'_>>(), Target::of::<GrantedMsgArgs<'_>>()];
        if grants.contains(&self.target) {
            self.arguments[..11].to_vec()
        } else {
            self.xid.to_bytes()
        }
    }

    pub fn answer(self, results: &impl Encode) {
        let header = Header::accepted(self.xid, Outcome::Success);
        let _ = self.reply.send([header.to_bytes(), results.to_bytes()].concat());
    }
}

type Handler = Arc<dyn Fn(Incoming) + Send + Sync>;

pub struct Machine {
    pub address: IpAddr,
    port: u16,
    /// What its portmapper says of every program.
    advertised: Arc<AtomicU16>,
    calls: mpsc::Receiver<Incoming>,
    seen: RefCell<HashSet<Vec<u8>>>,
    _runtime: Runtime,
}

impl Machine {
    /// Machines from 127.0.0.2 up, and the one port that their portmappers have.
    pub fn several<const N: usize>() -> ([Self; N], u16) {
        for _ in 0..100 {
            let mut port = 0;
            let machines =
                (0..N).map(|at| Self::start([127, 0, 0, 2 + at as u8].into(), &mut port));
            if let Some(Ok(machines)) = machines.collect::<Option<Vec<_>>>().map(TryInto::try_into)
            {
                return (machines, port);
            }
        }
        panic!("no port is free on 127.0.0.2 and the addresses after it");
    }

    /// Fails if a port is taken.
    fn start(address: IpAddr, portmapper: &mut u16) -> Option<Self> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let (sender, calls) = mpsc::channel();
        let pass_on = Arc::new(move |call| drop(sender.send(call)));
        let port = runtime.block_on(listen((address, 0).into(), pass_on))?;
        let advertised = Arc::new(AtomicU16::new(port));
        let answer = Arc::clone(&advertised);
        let get_port = Arc::new(move |call: Incoming| {
            assert_eq!(call.target, GETPORT);
            call.answer(&u32::from(answer.load(SeqCst)));
        });
        *portmapper = runtime.block_on(listen((address, *portmapper).into(), get_port))?;
        Some(Self { address, port, advertised, calls, seen: RefCell::default(), _runtime: runtime })
    }

    pub fn set_registered(&self, is_registered: bool) {
        self.advertised.store(if is_registered { self.port } else { 0 }, SeqCst);
    }

    /// The next call that is not a copy of an earlier one.
    #[track_caller]
    pub fn next_call(&self) -> Incoming {
        loop {
            let call = self.next_copy();
            if self.seen.borrow_mut().insert(call.identity()) {
                return call;
            }
        }
    }

    #[track_caller]
    pub fn next_copy(&self) -> Incoming {
        self.calls.recv_timeout(DEADLINE).expect("the server calls")
    }

    pub fn has_new_call(&self) -> bool {
        self.calls.try_iter().any(|call| !self.seen.borrow().contains(&call.identity()))
    }
}

async fn listen(address: SocketAddr, handler: Handler) -> Option<u16> {
    let listener = TcpListener::bind(address).await.ok()?;
    let address = listener.local_addr().ok()?;
    let socket = Arc::new(UdpSocket::bind(address).await.ok()?);
    let on_udp = Arc::clone(&handler);
    tokio::spawn(async move {
        let mut buffer = vec![0; 8192];
        while let Ok((length, from)) = socket.recv_from(&mut buffer).await {
            let (reply, socket) =
                (take(&on_udp, &buffer[..length], from, Transport::Udp), socket.clone());
            tokio::spawn(async move { socket.send_to(&reply.await.ok()?, from).await.ok() });
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, from)) = listener.accept().await {
            tokio::spawn(serve_connection(stream, from, Arc::clone(&handler)));
        }
    });
    Some(address.port())
}

async fn serve_connection(
    stream: tokio::net::TcpStream,
    from: SocketAddr,
    handler: Handler,
) -> Option<()> {
    let (mut reading, writing) = stream.into_split();
    let writing = Arc::new(tokio::sync::Mutex::new(writing));
    loop {
        let mut message = vec![0; (reading.read_u32().await.ok()? & 0xffff) as usize];
        reading.read_exact(&mut message).await.ok()?;
        let (reply, writing) = (take(&handler, &message, from, Transport::Tcp), writing.clone());
        tokio::spawn(async move {
            let record = fragment(&reply.await.ok()?, true);
            writing.lock().await.write_all(&record).await.ok()
        });
    }
}

fn take(
    handler: &Handler,
    message: &[u8],
    from: SocketAddr,
    transport: Transport,
) -> oneshot::Receiver<Vec<u8>> {
    let (mut reader, (reply, answered)) = (Reader::new(message), oneshot::channel());
    if let Ok(Header { xid, body: Body::Call { target, .. } }) = reader.read() {
        let arguments = reader.rest().to_vec();
        handler(Incoming { from: from.ip(), transport, xid, target, arguments, reply });
    }
    answered
}
