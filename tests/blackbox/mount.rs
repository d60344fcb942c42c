//! The six procedures of MOUNT.

use std::net::Ipv4Addr;

use pacenfs::store::MemoryStore;
use pacenfs::{Clients, Export};
use pacenfs_xdr::mount::*;
use pacenfs_xdr::{nfs, rpc};
use support::Transport::{Tcp, Udp};
use support::{Client, EXPORT, TestServer, Transport, builder, export};

use crate::site::{Backend, MEMORY_LIMIT, Site, everywhere, unsquashed};

fn text(bytes: &[u8]) -> String {
    bytes.escape_ascii().to_string()
}

fn dump(client: &Client) -> Vec<String> {
    let describe = |entry: Mounted<'_>| format!("{}:{}", text(entry.host.0), text(entry.path.0));
    let mut entries: Vec<_> = client.ask(&DumpArgs {}, |list| list.iter().map(describe).collect());
    entries.sort();
    entries
}

fn from(host: u8, server: &TestServer, transport: Transport) -> Client {
    Client::connect_from((Ipv4Addr::new(127, 0, 0, host), 0).into(), server.addr(), transport)
}

#[test]
fn mnt_gives_a_32_byte_handle_and_offers_auth_sys_first() {
    everywhere(|client, root| {
        client.ask(&MountArgs { path: Path::new(EXPORT.as_bytes()) }, |results| {
            let mounted = results.unwrap();
            assert_eq!((mounted.handle.0, mounted.handle.0.len()), (root.bytes(), 32));
            assert_eq!(mounted.auth_flavors.iter().next(), Some(rpc::AUTH_SYS));
        });
    });
}

#[test]
fn mnt_reaches_subdirectories_and_nothing_else() {
    everywhere(|client, root| {
        let inner = client.mkdir(client.mkdir(root, "a").unwrap(), b"\xff").unwrap();
        client.create(root, "file").unwrap();
        client.symlink(root, "out", "/").unwrap();
        let too_long = [b"/export/", &[b'n'; 256][..]].concat();
        for (path, expected) in [
            (&b"/export/"[..], Ok(root)),
            (b"/export/a/\xff", Ok(inner)),
            (b"//export//a/./\xff/", Ok(inner)),
            (b"/export/missing", Err(Status::NoEnt)),
            (b"/exportation", Err(Status::Access)),
            (b"/elsewhere", Err(Status::Access)),
            (b"/export/file", Err(Status::NotDir)),
            (b"/export/out", Err(Status::Access)),
            (b"/export/out/tmp", Err(Status::Access)),
            (&too_long, Err(Status::NameTooLong)),
        ] {
            assert_eq!(client.mount(path), expected, "{}", text(path));
        }
        for path in ["", "/", "/export/..", "/export/../state", "/export/a/../..", "/export/a\0"] {
            assert!(client.mount(path).ok().is_none_or(|handle| handle == root), "{path:?}");
        }
    });
}

#[test]
fn dump_follows_each_hosts_mounts_and_unmounts() {
    for transport in Transport::BOTH {
        let site = Site::new(Backend::Memory);
        let [first, second] = [1, 2].map(|host| from(host, &site.server, transport));
        first.mkdir(site.root, "a").unwrap();
        for client in [&first, &second, &second] {
            client.mount("/export").and(client.mount("/export/a")).unwrap();
        }
        first.mount("/export/missing").unwrap_err();
        let all = [
            "127.0.0.1:/export",
            "127.0.0.1:/export/a",
            "127.0.0.2:/export",
            "127.0.0.2:/export/a",
        ];
        assert_eq!(dump(&first), all);

        first.ask(&UnmountArgs { path: Path::new(b"/export") }, |()| ());
        first.ask(&UnmountArgs { path: Path::new(b"/never/mounted") }, |()| ());
        assert_eq!(dump(&first), all[1..]);

        second.ask(&UnmountAllArgs {}, |()| ());
        assert_eq!(dump(&first), all[1..2]);
        assert!(second.getattr(site.root).is_ok(), "the list is advice, and handles outlive it");
    }
}

fn with_a_private_export() -> TestServer {
    let private = Export::new("/private", MemoryStore::new(MEMORY_LIMIT))
        .allow(Clients::network("127.0.0.8/30".parse().unwrap()), unsquashed());
    TestServer::start(builder().export(export(MemoryStore::new(MEMORY_LIMIT))).export(private))
}

#[test]
fn export_lists_each_export_with_its_clients() {
    let server = with_a_private_export();
    from(9, &server, Tcp).ask(&ExportArgs {}, |list| {
        let exports: Vec<_> = list.iter().collect();
        let paths: Vec<_> = exports.iter().map(|export| text(export.path.0)).collect();
        assert_eq!(paths, ["/export", "/private"]);
        let groups: Vec<_> = exports[1].groups.iter().map(|group| text(group.0)).collect();
        assert_eq!(groups, ["127.0.0.8/30"]);
    });
}

#[test]
fn dump_shows_only_mounts_of_exports_that_the_caller_may_mount() {
    let server = with_a_private_export();
    let (insider, outsider) = (from(9, &server, Tcp), from(12, &server, Tcp));
    insider.mount("/private").and(insider.mount("/export")).unwrap();
    assert_eq!(dump(&insider), ["127.0.0.9:/export", "127.0.0.9:/private"]);
    assert_eq!(dump(&outsider), ["127.0.0.9:/export"]);
}

/// Over UDP, `args` gets what TCP gets or else an error. Returns whether it was the list.
fn is_listed_over_udp(server: &TestServer, args: &impl rpc::Arguments, padding: usize) -> bool {
    let (tcp, udp) = (server.client(Tcp), server.client(Udp));
    let mut call = udp.prepare(args);
    call.bytes.resize(call.bytes.len() + padding, 0);
    let (whole, reply) = (tcp.exchange(&call), udp.exchange(&call));
    assert!(reply.0.len() <= 10 * call.bytes.len(), "{} bytes", reply.0.len());
    if reply.0 != whole.0 {
        assert_eq!(reply.header(), rpc::Header::accepted(call.xid, rpc::Outcome::SystemError));
        assert!(whole.0.len() > (10 * call.bytes.len()).min(32 << 10), "it would have fitted");
    }
    reply.0 == whole.0
}

#[test]
fn over_udp_a_list_past_ten_times_the_call_is_an_error() {
    let server = TestServer::of(MemoryStore::new(MEMORY_LIMIT));
    let (client, mut listed) = (server.client(Tcp), Vec::new());
    for number in 0..60 {
        let path = format!("/team{number}");
        server.exports().add(Export::new(&path, MemoryStore::new(MEMORY_LIMIT))).unwrap();
        client.mount(&path).unwrap();
        let dump = is_listed_over_udp(&server, &DumpArgs {}, 0);
        listed.push([dump, is_listed_over_udp(&server, &ExportArgs {}, 0)]);
    }
    assert_eq!((listed[0], listed[59]), ([true; 2], [false; 2]));
}

#[test]
fn a_list_longer_than_a_transfer_is_whole_over_tcp_and_an_error_over_udp() {
    const PATHS: usize = 1500;
    let paths: Vec<_> = (0..PATHS).map(|number| format!("/{number:01000}")).collect();
    let export = Export::new(&paths[0], MemoryStore::new(MEMORY_LIMIT));
    let server = TestServer::start(builder().export(paths.iter().fold(export, Export::alias)));
    let client = server.client(Tcp);
    assert!(paths.iter().all(|path| client.mount(path).is_ok()));
    assert_eq!(dump(&client).len(), PATHS);
    assert_eq!(client.ask(&ExportArgs {}, |list| list.iter().count()), PATHS);
    assert!(!is_listed_over_udp(&server, &DumpArgs {}, 8000));
    assert!(!is_listed_over_udp(&server, &ExportArgs {}, 8000));
}

#[test]
fn a_host_outside_the_rules_can_neither_mount_nor_use_a_handle() {
    let server = with_a_private_export();
    for transport in Transport::BOTH {
        let (insider, outsider) = (from(11, &server, transport), from(12, &server, transport));
        let root = insider.mount("/private").unwrap();
        assert_eq!(outsider.mount("/private"), Err(Status::Access));
        assert_eq!(outsider.getattr(root), Err(nfs::Status::Access));
        assert_eq!(outsider.create(root, "file"), Err(nfs::Status::Access));
        assert!(insider.names(root).unwrap().is_empty());
    }
}
