//! Streams that the embedder supplies, with identities of its choosing.

use std::io::ErrorKind;

use pacenfs::store::MemoryStore;
use pacenfs::testing::Client;
use pacenfs::{Clients, Error, Export, PacingConfig, Server, StreamClient};
use pacenfs_xdr::record::mark;
use pacenfs_xdr::rpc::{Header, Outcome};
use pacenfs_xdr::{Decode, nlm};
use support::{Call, EXPORT, User, builder, export, pattern};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::net::UnixStream;
use tokio::task::JoinHandle;

use crate::locks_support::open_rule;

fn connect(server: &Server, client: StreamClient) -> (DuplexStream, JoinHandle<Result<(), Error>>) {
    let ((near, far), handle) = (duplex(4096), server.handle());
    (near, tokio::spawn(async move { handle.serve_stream(far, client).await }))
}

#[tokio::test]
async fn rules_and_hooks_know_a_stream_by_the_identity_that_it_was_given() {
    let sandboxes = Clients::network("198.51.100.0/24".parse().unwrap());
    let named = Export::new("/named", MemoryStore::new(1 << 20));
    let named = named.allow(Clients::certificate("builder").unwrap(), open_rule());
    let server = builder().udp(false).export(export(MemoryStore::new(1 << 20))).export(named);
    let server = server.on_mount(sandboxes, |request| async move {
        Some(Export::new("/volume", MemoryStore::new(1 << 24)).id(request.client.ip().to_string()))
    });
    let server = server.start().await.unwrap();
    let mount = |client, path| Client::mount_over(connect(&server, client).0, path);
    let sandbox = |host| StreamClient::at([198, 51, 100, host]);

    mount(sandbox(1), "/volume").await.unwrap().write("f", pattern(300_000)).await.unwrap();
    assert!(
        mount(sandbox(1), "/volume").await.unwrap().read("f").await.unwrap() == pattern(300_000)
    );
    assert_eq!(mount(sandbox(2), "/volume").await.unwrap().list("").await.unwrap(), [""; 0]);
    let on_loopback = mount(StreamClient::at([127, 0, 0, 1]), EXPORT).await;
    assert_eq!(on_loopback.err().unwrap().kind(), ErrorKind::PermissionDenied);
    mount(StreamClient::local(), EXPORT).await.unwrap().write("f", "local").await.unwrap();
    mount(sandbox(3).named("builder"), "/named").await.unwrap().write("f", "").await.unwrap();
    mount(StreamClient::local().named("other"), "/named").await.err().unwrap();
}

#[tokio::test]
async fn a_unix_socket_is_served_until_it_closes_or_the_server_stops() {
    let mut pacing = PacingConfig::default();
    pacing.tcp_connections = 1;
    let server = builder().pacing(pacing).export(export(MemoryStore::new(1 << 20)));
    let server = server.start().await.unwrap();
    let ((near, far), handle) = (UnixStream::pair().unwrap(), server.handle());
    let session = async {
        let mut client = Client::mount_over(near, EXPORT).await.unwrap();
        client.write("f", "data").await.unwrap();
        let one_too_many = connect(&server, StreamClient::local()).1.await.unwrap();
        assert!(matches!(one_too_many, Err(Error::TurnedAway)));
    };
    tokio::join!(handle.serve_stream(far, StreamClient::local()), session).0.unwrap();

    let (near, served) = connect(&server, StreamClient::local());
    let mut client = Client::mount_over(near, EXPORT).await.unwrap();
    let (stopped, ()) =
        tokio::join!(server.shutdown(), async move { while client.stat("f").await.is_ok() {} });
    stopped.and(served.await.unwrap()).unwrap();
    let late = handle.serve_stream(duplex(1).0, StreamClient::local()).await;
    assert!(matches!(late, Err(Error::Stopped)));
}

/// The lock manager would call back an address that may be made up.
#[tokio::test]
async fn a_stream_has_no_lock_manager() {
    let server = builder().export(export(MemoryStore::new(1 << 20))).start().await.unwrap();
    let (mut stream, _served) = connect(&server, StreamClient::local());
    let call = Call::new(&User::root(), &nlm::NullArgs {});
    stream.write_all(&[&mark(call.bytes.len())[..], &call.bytes].concat()).await.unwrap();
    let mut reply = [0; 28];
    stream.read_exact(&mut reply).await.unwrap();
    assert_eq!(
        Header::from_bytes(&reply[4..]),
        Ok(Header::accepted(call.xid, Outcome::ProgramUnavailable))
    );
}
