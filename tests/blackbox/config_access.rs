//! Each access rule of a configuration file allows what it should, and denies the rest.

use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::time::{Duration, Instant};

use pacenfs_xdr::mount;
use pacenfs_xdr::nfs::Status;
use support::Transport::{Tcp, Udp};
use support::*;

use crate::config_support::{Site, can_use, client_at, serve};

const REFUSED: Result<Fh, mount::Status> = Err(mount::Status::Access);
const A: &str = "[[export]]\npath = 'a'\nmount_as = '/a'\n";
const B: &str = "[[export]]\npath = 'b'\nmount_as = '/b'\n";

#[test]
fn only_the_listed_addresses_networks_and_names_are_served() {
    let (_site, server) = serve(&format!("{A}allow = ['127.0.0.2', '127.0.0.4/31', 'localhost']"));
    for transport in [Tcp, Udp] {
        let mounts = |&host: &u8| client_at(host, &server, transport).mount("/a").is_ok();
        assert_eq!((1..8).filter(mounts).collect::<Vec<_>>(), [1, 2, 4, 5]);
    }
}

#[test]
fn a_client_inside_an_allowed_network_can_be_denied_even_with_a_handle() {
    let open = format!("{B}allow = '127.0.0.0/8'\n{A}allow = '127.0.0.0/8'\n");
    let site = Site::new(Account::current(), &open);
    let mut server = site.serve(&["--deny", "127.0.0.6"]);
    let mounted = client_at(2, &server, Tcp);
    let root = mounted.mount("/a").unwrap();
    site.reload(&mut server, &format!("{open}deny = ['127.0.0.2', '127.0.0.4/31', 'localhost']"));
    assert_eq!(mounted.getattr(root), Err(Status::Access));
    assert!(server.stderr().contains("refused a call: no rule of the export allows this client"));
    for (path, served) in [("/a", &[3, 7][..]), ("/b", &[1, 2, 3, 4, 5, 7])] {
        let mounts = |&host: &u8| client_at(host, &server, Udp).mount(path).is_ok();
        assert_eq!((1..8).filter(mounts).collect::<Vec<_>>(), served);
    }
}

#[test]
fn a_wildcard_serves_only_hosts_with_such_a_name() {
    let (_site, server) = serve(&format!("{A}allow = 'l?cal[g-i]o*'\n{B}allow = '*.invalid'"));
    let client = client_at(1, &server, Tcp);
    assert!(client.mount("/a").is_ok());
    assert_eq!(client.mount("/b"), REFUSED);
}

#[test]
fn a_handle_is_of_no_use_to_a_client_of_another_export() {
    let (_site, server) = serve(&format!("{A}allow = '127.0.0.2'\n{B}allow = '127.0.0.3'"));
    for transport in [Tcp, Udp] {
        let [owner, neighbour, stranger] =
            [2, 3, 4].map(|host| client_at(host, &server, transport));
        let (a, b) = (owner.mount("/a").unwrap(), neighbour.mount("/b").unwrap());
        assert!(can_use(&owner, a) && can_use(&neighbour, b));
        assert!(!can_use(&neighbour, a) && !can_use(&owner, b) && !can_use(&stranger, a));
    }
}

#[test]
fn a_read_only_client_cannot_write_even_with_a_writers_handle() {
    let (site, server) = serve(&format!(
        "{A}read_only = true\nallow = [{{ clients = '127.0.0.2', read_only = false }}, '*']"
    ));
    let [writer, reader] = [2, 3].map(|host| client_at(host, &server, Tcp));
    let root = writer.mount("/a").unwrap();
    let file = writer.put(root, "file", "first");
    assert_eq!(reader.contents(file).unwrap(), b"first");
    assert_eq!(reader.write(file, 0, "later").unwrap_err(), Status::RoFs);
    assert_eq!(reader.remove(root, "file"), Err(Status::RoFs));
    assert_eq!(fs::read(site.path("a/file")).unwrap(), b"first");
}

#[test]
fn a_writable_export_gives_no_hold_on_a_read_only_one() {
    let (site, server) = serve(&format!("{A}{B}read_only = true"));
    fs::write(site.path("b/kept"), "data").unwrap();
    let client = server.client(Tcp);
    let (writable, read_only) = (client.mount("/a").unwrap(), client.mount("/b").unwrap());
    let kept = client.lookup(read_only, "kept").unwrap();
    client.create(writable, "new").unwrap();

    assert!(client.link(kept, writable, "link").is_err());
    assert!(client.rename(read_only.at("kept"), writable.at("moved")).is_err());
    assert!(client.rename(writable.at("new"), read_only.at("new")).is_err());
    assert_eq!(client.lookup(writable, ".."), Ok(writable));
    assert_eq!(fs::read_dir(site.path("a")).unwrap().count(), 1);
    assert_eq!(fs::read_dir(site.path("b")).unwrap().count(), 1);
}

#[test]
#[ignore = "needs root"]
fn another_local_account_is_served_only_where_a_rule_names_its_address() {
    let (_site, server) = serve(&format!("{A}{B}allow = '127.0.0.1'"));
    let handle = server.client(Tcp).mount("/a").unwrap();
    for transport in [Tcp, Udp] {
        // A socket belongs to the user of the thread that made it.
        let connect = || {
            let uid = rustix::process::Uid::from_raw(Account::ordinary().uid);
            rustix::thread::set_thread_uid(uid).unwrap();
            Client::connect(server.addr(), transport)
        };
        let other = std::thread::scope(|scope| scope.spawn(connect).join().unwrap());
        assert!(other.mount("/b").is_ok());
        assert_eq!(other.mount("/a"), REFUSED);
        assert!(!can_use(&other, handle));
    }
}

#[test]
fn an_unprivileged_port_is_refused_unless_the_rule_is_insecure() {
    let (site, server) = serve("$D/a 127.0.0.2(insecure) 127.0.0.3");
    for transport in [Tcp, Udp] {
        let [insecure, secure] = [2, 3].map(|host| client_at(host, &server, transport));
        let root = insecure.mount(site.path("a")).unwrap();
        assert_eq!(secure.mount(site.path("a")), REFUSED);
        assert!(can_use(&insecure, root) && !can_use(&secure, root));
    }
}

#[test]
#[ignore = "needs root"]
fn a_privileged_port_is_served_where_one_is_required() {
    let (_site, server) = serve(&format!("{A}allow = '*'\nprivileged_port = true"));
    let mut sources = (900..1024).map(|port| SocketAddr::from(([127, 0, 0, 77], port)));
    let source = sources.find(|source| UdpSocket::bind(source).is_ok()).unwrap();
    let client = Client::connect_from(source, server.addr(), Udp);
    assert!(can_use(&client, client.mount("/a").unwrap()));
    assert_eq!(client_at(77, &server, Udp).mount("/a"), REFUSED);
}

#[test]
#[ignore = "needs root"]
fn squashing_decides_who_owns_new_files_and_who_reads_roots() {
    let (site, server) = serve(
        "$D/a -rw,insecure,anonuid=71,anongid=72 \
         127.0.0.2(no_root_squash) 127.0.0.3 127.0.0.4(all_squash)",
    );
    fs::write(site.path("a/secret"), "data").unwrap();
    fs::set_permissions(site.path("a/secret"), PermissionsExt::from_mode(0o600)).unwrap();
    let cases = [
        (2, 0, (0, 0), true),
        (3, 0, (71, 72), false),
        (3, 500, (500, 500), false),
        (4, 500, (71, 72), false),
    ];
    for (host, id, owner, reads_secret) in cases {
        let client = client_at(host, &server, Tcp).acting_as(User::new(id, id));
        let (root, name) = (client.mount(site.path("a")).unwrap(), format!("{host}-{id}"));
        client.create(root, &name).unwrap();
        let made = fs::metadata(site.path(&format!("a/{name}"))).unwrap();
        assert_eq!((made.uid(), made.gid()), owner, "{name}");
        let secret = client.lookup(root, "secret").unwrap();
        assert_eq!(client.contents(secret).is_ok(), reads_secret, "{name}");
    }
}

#[test]
#[ignore = "needs root"]
fn looked_up_groups_replace_those_that_the_call_claims() {
    let rules = "allow = [{ clients = '127.0.0.2', look_up_groups = true }, '*']";
    let (site, server) = serve(&format!("{A}squash = 'none'\n{rules}"));
    // Every system has a user 1, and none puts that user into the made-up group.
    let output = std::process::Command::new("id").args(["-g", "1"]).output().unwrap();
    let true_group: u32 = str::from_utf8(&output.stdout).unwrap().trim().parse().unwrap();
    for (name, group) in [("a/true", true_group), ("a/claimed", 54_322)] {
        fs::write(site.path(name), "data").unwrap();
        chown(site.path(name), Some(0), Some(group)).unwrap();
        fs::set_permissions(site.path(name), PermissionsExt::from_mode(0o040)).unwrap();
    }
    let readable = [2, 3].map(|host| {
        let user = User::with_groups(1, 54_323, &[54_322]);
        let client = client_at(host, &server, Tcp).acting_as(user);
        let root = client.mount("/a").unwrap();
        ["true", "claimed"].map(|name| client.contents(client.lookup(root, name).unwrap()).is_ok())
    });
    assert_eq!(readable, [[true, false], [false, true]]);
}

#[test]
fn a_server_without_root_shows_files_as_the_callers_only_if_asked() {
    let account = Account::ordinary();
    let site = Site::new(account, &format!("{A}owned_by_caller = true\n{B}"));
    let server = site.serve(&[]);
    let client = server.client(Tcp).acting_as(User::new(4001, 4002));
    let owners = ["/a", "/b"].map(|path| {
        let attr = client.getattr(client.mount(path).unwrap()).unwrap();
        (attr.uid, attr.gid)
    });
    assert_eq!(owners, [(4001, 4002), (account.uid, account.gid)]);
}

#[test]
fn a_directory_that_waits_for_a_mount_is_not_served_even_through_the_export_above() {
    let site = Site::new(
        Account::current(),
        &format!(
            "{A}[[export]]\npath = 'a/disk'\nmount_point = true\n{B}mount_point = '/proc'\n\
                  [[export]]\npath = 'missing/below'\nmount_point = 'missing'"
        ),
    );
    site.add_directory("a/disk");
    let server = site.serve(&[]);
    let client = server.client(Tcp);
    assert!(client.mount(site.path("a")).is_ok() && client.mount("/b").is_ok());
    assert_eq!(client.mount(site.path("a/disk")), REFUSED);
    assert_eq!(client.mount(site.path("missing/below")), REFUSED);
    assert!(server.stderr().contains(&format!("not serving {:?} until", site.path("a/disk"))));
}

#[test]
fn in_an_exports_file_a_host_takes_precedence_over_its_network() {
    let (site, server) = serve("$D/a -insecure 127.0.0.0/255.0.0.0(rw)\n$D/a 127.0.0.2(insecure)");
    let made = [2, 3].map(|host| {
        let client = client_at(host, &server, Tcp);
        client.create(client.mount(site.path("a")).unwrap(), "file").map(drop)
    });
    assert_eq!(made, [Err(Status::RoFs), Ok(())]);
}

#[test]
fn flags_override_the_file() {
    let site = Site::new(Account::current(), &format!("listen = '127.0.0.9:0'\n{A}allow = '*'"));
    let server = site.serve(&["--read-only", "--allow", "127.0.0.2", "--listen", "127.0.0.8:0"]);
    assert_eq!(server.addr().ip().to_string(), "127.0.0.8");
    let client = client_at(2, &server, Tcp);
    assert_eq!(client.create(client.mount("/a").unwrap(), "file"), Err(Status::RoFs));
    assert_eq!(client_at(3, &server, Tcp).mount("/a"), REFUSED);
}

/// Only a least time is asserted, which no load on the machine can break.
#[test]
fn a_ceiling_delays_its_own_clients_and_no_others() {
    let (site, server) = serve(&format!(
        "{A}allow = [{{ clients = '127.0.0.2', max_bytes_per_second = '1kB' }},\n\
         {{ clients = '127.0.0.3', max_calls_per_second = 10 }}, '*']"
    ));
    fs::write(site.path("a/file"), pattern(65_536)).unwrap();
    let free = client_at(4, &server, Tcp);
    let file = free.lookup(free.mount("/a").unwrap(), "file").unwrap();
    let read_five_times = |client: &Client, count| {
        let start = Instant::now();
        (0..5)
            .for_each(|_| assert_eq!(client.read(file, 0, count).unwrap().0.len(), count as usize));
        start.elapsed()
    };
    for limited in [2, 3] {
        assert!(
            read_five_times(&client_at(limited, &server, Tcp), 100) > Duration::from_millis(250)
        );
    }
    // Under the ceiling, the second of these would outlast the client's patience.
    read_five_times(&free, 65_536);
}
