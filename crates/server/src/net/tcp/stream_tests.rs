//! A whole connection over a stream in memory.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pacenfs_xdr::nfs::{GetAttrArgs, Handle};
use pacenfs_xdr::rpc::{Auth, Body, Header, LAST_FRAGMENT, ReplyStatus, Target, Xid};
use pacenfs_xdr::{Encode, Reader, record};
use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter, DuplexStream, ReadBuf,
};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::newcomers::Newcomers;
use super::records::MAX_TRANSFER;
use super::redirects::ConnectionId;
use super::services::Services;
use super::stream::Stream;
use crate::net::admission::AdmissionControl;
use crate::net::tasks::Tasks;
use crate::rpc::{Peer, Protocol};
use crate::store::MemoryStore;
use crate::{Clients, Export, PacingConfig, Rule, Server};

const ALLOWED: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const STRANGER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

/// Less than any message, so that every read and write is partial.
const PIPE_BYTES: usize = 7;

/// Like TLS, it buffers what is written.
struct Pipe {
    bytes: BufWriter<DuplexStream>,
}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.bytes).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.bytes).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.bytes).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.bytes).poll_shutdown(cx)
    }
}

impl Stream for Pipe {}

struct Client {
    _server: Server,
    pipe: DuplexStream,
    connection: JoinHandle<()>,
}

fn peer(server: &Server, address: Ipv4Addr) -> Peer {
    let remote = (address, 2000).into();
    server.dispatcher().peer(remote, server.local_addr(), Protocol::Tcp, MAX_TRANSFER)
}

fn get_attr(xid: u32) -> Vec<u8> {
    let header = Header::call(Xid(xid), Target::of::<GetAttrArgs<'_>>(), Auth::default());
    let call = [header.to_bytes(), Handle::new(&[0; 32]).to_bytes()].concat();
    [&record::mark(call.len())[..], &call].concat()
}

impl Client {
    async fn connect(address: Ipv4Addr) -> Self {
        let allowed = Clients::network(IpAddr::from(ALLOWED).into());
        let export = Export::new("/m", MemoryStore::new(0)).allow(allowed, Rule::default());
        let builder = Server::builder().listen((Ipv4Addr::LOCALHOST, 0).into());
        let server = builder.export(export).start().await.unwrap();
        let config = PacingConfig::default();
        let tasks = Tasks::Runtime(tokio::runtime::Handle::current());
        let admission =
            AdmissionControl::start(&config, server.dispatcher(), tasks, Box::new(|| 0.0));
        let services = Arc::new(Services::new(server.dispatcher(), admission, config));
        let (pipe, bytes) = tokio::io::duplex(PIPE_BYTES);
        let stream = Pipe { bytes: BufWriter::new(bytes) };
        let control = Newcomers::default().add(CancellationToken::new(), 0);
        let (peer, id) = (peer(&server, address), ConnectionId::default());
        let connection = tokio::spawn(Connection::new(stream, peer, id, control, services).serve());
        Self { _server: server, pipe, connection }
    }

    /// The next reply's xid, and whether its call was accepted.
    async fn reply(&mut self) -> (u32, bool) {
        let mut reply = vec![0; (self.pipe.read_u32().await.unwrap() ^ LAST_FRAGMENT) as usize];
        self.pipe.read_exact(&mut reply).await.unwrap();
        let Header { xid, body } = Reader::new(&reply).read().unwrap();
        (xid.0, matches!(body, Body::Reply { status: ReplyStatus::Accepted { .. } }))
    }
}

#[tokio::test]
async fn every_call_is_answered_before_the_connection_ends() {
    let mut client = Client::connect(ALLOWED).await;
    client.pipe.write_all(&[1, 2, 3].map(get_attr).concat()).await.unwrap();
    client.pipe.shutdown().await.unwrap();
    for xid in 1..=3 {
        assert_eq!(client.reply().await, (xid, true));
    }
    assert_eq!(client.pipe.read(&mut [0]).await.unwrap(), 0);
    client.connection.await.unwrap();
}

#[tokio::test]
async fn a_stranger_is_refused() {
    let mut client = Client::connect(STRANGER).await;
    client.pipe.write_all(&get_attr(1)).await.unwrap();
    assert_eq!(client.reply().await, (1, false));
}
