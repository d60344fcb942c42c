//! What a program that gives each sandbox a volume needs: ids, figures, events and a handle.

use std::fs::File;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pacenfs::store::{LocalStore, MemoryStore};
use pacenfs::{Clients, Error, Export, ExportStats, PacingConfig};
use pacenfs_xdr::mount::{Path, UnmountAllArgs, UnmountArgs};
use pacenfs_xdr::nfs::{GetAttrArgs, Status};
use pacenfs_xdr::{nlm, portmap};
use support::Transport::Tcp;
use support::{Client, Op, Spy, TestServer, builder, export, wait_until};

use crate::locks_mock::Machine;
use crate::locks_support::Kind::{Read, Write};
use crate::locks_support::{ALL, Locker, answer_grant, config, loopback, open_rule};

fn memory() -> MemoryStore {
    MemoryStore::new(1 << 20)
}

fn from(host: u8, server: &TestServer) -> Client {
    Client::connect_from((Ipv4Addr::new(127, 0, 0, host), 0).into(), server.addr(), Tcp)
}

fn figures(server: &TestServer, id: &str) -> ExportStats {
    server.stats().exports.into_iter().find(|it| it.id.as_deref() == Some(id)).unwrap()
}

#[test]
fn a_writer_and_a_reader_at_one_address_share_a_store_under_two_ids() {
    let store = Arc::new(memory());
    let server = TestServer::start(builder().on_mount(loopback(), move |request| {
        let id = request.path.to_string_lossy().into_owned();
        let rule = open_rule().read_only(id == "/reader");
        let export = Export::new(request.path, store.clone()).id(id).allow(loopback(), rule);
        async move { Some(export) }
    }));
    let client = server.client(Tcp);
    let [writer, reader] = ["/writer", "/reader"].map(|path| client.mount(path).unwrap());
    client.put(writer, "f", "shared");
    assert_eq!(client.contents(client.lookup(reader, "f").unwrap()).unwrap(), b"shared");
    assert_eq!(client.create(reader, "g"), Err(Status::RoFs));
    // Linux would take them for one mount.
    assert_ne!(client.getattr(writer).unwrap().fsid, client.getattr(reader).unwrap().fsid);
    let [written, read] = ["/writer", "/reader"].map(|id| figures(&server, id));
    assert_eq!((written.bytes_written, written.bytes_read, written.errors), (6, 0, 0));
    assert_eq!((read.bytes_written, read.bytes_read, read.errors, read.calls), (0, 6, 1, 4));
}

#[test]
fn two_ids_share_the_locks_and_the_state_of_their_store_and_keep_their_handles() {
    let (files, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (machines, port) = Machine::several::<2>();
    let start = |ids: [&str; 2]| {
        let store = Arc::new(LocalStore::open(files.path()).unwrap());
        let export = |id| Export::shared(format!("/{id}"), store.clone()).id(id);
        let exports =
            ids.map(|id| export(id).state_dir(state.path()).allow(loopback(), open_rule()));
        TestServer::start(
            exports.into_iter().fold(builder().locks(config(port)), |it, e| it.export(e)),
        )
    };
    let server = start(["a", "b"]);
    let client = server.client(Tcp);
    let one = client.put(client.mount("/a").unwrap(), "f", "kept");
    let other = client.lookup(client.mount("/b").unwrap(), "f").unwrap();
    let holder = Locker::new(&machines[0], server.addr(), Tcp, one);
    let waiter = Locker::new(&machines[1], server.addr(), Tcp, other);
    holder.take(Write, ALL);
    waiter.wait(Read, ALL);
    holder.unlock(ALL);
    answer_grant(&machines[1], waiter.lock_args(Read, ALL), nlm::Status::Granted);
    waiter.unlock(ALL);
    server.shutdown();

    let server = start(["b", "a"]);
    assert_eq!([one, other].map(|it| server.client(Tcp).contents(it).unwrap()), [b"kept"; 2]);
}

#[test]
fn an_id_names_its_export_whatever_store_the_hook_returns() {
    let server = TestServer::start(builder().on_mount(loopback(), |request| async move {
        Some(Export::new("/volume", memory()).id(request.client.ip().to_string()))
    }));
    let (one, other) = (from(2, &server), from(3, &server));
    let [root, other_root] = [&one, &other].map(|client| client.mount("/volume").unwrap());
    let dir = one.mkdir(root, "d").unwrap();
    assert_eq!(one.mount("/volume/d"), Ok(dir));
    assert_eq!(other.lookup(other_root, "d"), Err(Status::NoEnt));
    let twin = server.exports().add(Export::new("/twin", memory()).id("127.0.0.2"));
    assert_eq!(twin.unwrap_err().to_string(), "two exports have the id \"127.0.0.2\"");
}

#[test]
fn the_unmount_hook_hears_of_each_mount_once_and_can_remove_the_export() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let noted = heard.clone();
    let server = builder()
        .on_mount(loopback(), |_| async { Some(Export::new("/volume", memory()).id("shared")) })
        .on_unmount(move |event| {
            let (id, ip) = (event.id.unwrap(), event.client.ip());
            noted.lock().unwrap().push(format!("{ip} {:?} {id} {}", event.path, event.mounts_left));
            async move {
                if event.mounts_left == 0 {
                    assert!(event.exports.remove_id(id).await.unwrap());
                }
            }
        });
    let server = TestServer::start(server);
    let [one, other, stranger] = [2, 3, 4].map(|host| from(host, &server));
    let [root, _] = [&one, &other].map(|client| client.mount("/volume").unwrap());
    assert_eq!(figures(&server, "shared").mounts, [2, 3].map(|it| Ipv4Addr::new(127, 0, 0, it)));
    for client in [&stranger, &one, &one] {
        client.call(&UnmountArgs { path: Path::new(b"/volume") });
    }
    other.getattr(root).unwrap();
    other.call(&UnmountAllArgs {});
    let expected = ["127.0.0.2 \"/volume\" shared 1", "127.0.0.3 \"/volume\" shared 0"];
    assert_eq!(*heard.lock().unwrap(), expected);
    assert_eq!((other.getattr(root), server.stats().exports), (Err(Status::Stale), vec![]));
}

#[test]
fn the_figures_tell_which_export_is_stuck_and_which_is_dirty() {
    let (spy, mut pacing) = (Spy::new(memory()), PacingConfig::default());
    pacing.stuck_timeout = Duration::from_secs(1);
    let well = Export::new("/well", Spy::new(memory())).id("well").allow(loopback(), open_rule());
    let server = builder().pacing(pacing).export(export(spy.clone()).id("hung")).export(well);
    let server = TestServer::start(server);
    let ((hanging, root), client) = (server.mounted(Tcp), server.client(Tcp));
    client.write(client.create(client.mount("/well").unwrap(), "f").unwrap(), 0, "dirty").unwrap();
    assert!(figures(&server, "well").dirty_bytes >= 5 && figures(&server, "hung").dirty_bytes == 0);
    let _gate = spy.hold(Op::Attributes);
    hanging.start(&GetAttrArgs { object: root.arg() });
    wait_until("the call is stuck", || figures(&server, "hung").stuck_calls == 1);
    assert_eq!(figures(&server, "well").stuck_calls, 0);
}

#[test]
fn without_udp_the_port_is_free_and_the_portmapper_lists_none() {
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let given = builder().sockets(tcp, udp);
    for builder in [builder(), given] {
        let server = TestServer::start(builder.udp(false).export(export(memory())));
        let (client, _root) = server.mounted(Tcp);
        let listed: Vec<_> = client.ask(&portmap::DumpArgs {}, |list| list.iter().collect());
        assert!(!listed.is_empty() && listed.iter().all(|it| it.protocol == portmap::TCP));
        assert_eq!(server.stats().pacing.socket_buffer, 0);
    }
}

#[tokio::test]
async fn a_handle_reaches_the_server_until_it_stops_and_keeps_nothing_alive() {
    let (server, store) = (builder().start().await.unwrap(), Arc::new(memory()));
    let (handle, export) = (server.handle(), Export::shared("/a", store.clone()));
    let remote = handle.clone();
    tokio::spawn(async move { remote.exports()?.insert(export).await }).await.unwrap().unwrap();
    assert_eq!(handle.stats().unwrap().exports[0].paths, ["/a"]);
    let (stopped, ()) = tokio::join!(server.shutdown(), handle.stopped());
    stopped.unwrap();
    assert!(matches!(handle.stats(), Err(Error::Stopped)));
    while Arc::strong_count(&store) > 1 {
        tokio::task::yield_now().await;
    }
}

/// On this runtime of one thread, the folder is freed only if the wait for it leaves that thread free.
#[tokio::test]
async fn the_wait_for_a_state_directory_holds_up_neither_the_runtime_nor_other_changes() {
    let (files, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let server = builder().start().await.unwrap();
    let held = File::open(state.path()).unwrap();
    held.lock().unwrap();
    let export = Export::new("/slow", LocalStore::open(files.path()).unwrap());
    let export = export.state_dir(state.path()).allow(Clients::local(), open_rule());
    let (slow, ()) = tokio::join!(server.exports().insert(export), async {
        server.exports().insert(Export::new("/quick", memory())).await.unwrap();
        held.unlock().unwrap();
    });
    slow.unwrap();
}
