//! A server that has run out of descriptors.

use std::fs;
use std::io::ErrorKind;
use std::time::Duration;

use pacenfs_xdr::mount::{MountArgs, Path};
use pacenfs_xdr::nfs::{GetAttrArgs, Status};
use pacenfs_xdr::nlm::{self, ShareArgs, UnlockArgs, UnshareArgs};
use rustix::process::Resource;
use support::Transport::{Tcp, Udp};
use support::*;

use crate::config_support::{Site, client_at, serve};
use crate::limits::set_limit;
use crate::locks_mock::Machine;
use crate::locks_support::{ALL, Locker};

/// `insecure` spares a rule for addresses the check of who owns a socket, which takes a descriptor.
const A: &str = "[[export]]\npath = 'a'\nmount_as = '/a'\nsquash = 'none'\ninsecure = true\n";
const B: &str = "[[export]]\npath = 'b'\nmount_as = '/b'\nsquash = 'none'\ninsecure = true\n";
const PLENTY: u64 = 256;

fn descriptors(server: &Process) -> Vec<u64> {
    let open = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
    open.map(|entry| entry.unwrap().file_name().to_str().unwrap().parse().unwrap()).collect()
}

fn leave_descriptors(server: &Process, count: usize) {
    let open = descriptors(server);
    let first_denied = (0..u64::MAX).filter(|number| !open.contains(number)).nth(count).unwrap();
    set_limit(server, Resource::Nofile, first_denied);
}

#[test]
fn a_server_short_of_descriptors_makes_clients_wait_and_refuses_no_one() {
    let (site, server) = serve(A);
    let client = server.client(Tcp);
    let root = client.mount("/a").unwrap();
    let file = client.create(root, "file").unwrap();
    client.write(file, 0, "data").unwrap();
    client.commit(file, 0, 0).unwrap();
    let target = |fd| fs::read_link(format!("/proc/{}/fd/{fd}", server.pid())).ok();
    wait_until("idle files are closed", || {
        descriptors(&server).into_iter().filter_map(target).all(|it| it != *site.path("a/file"))
    });

    // One is left: enough to accept a connection, but not to ask who owns it.
    wait_until("a client that cannot be told is hung up on", || {
        leave_descriptors(&server, 1);
        let unknown = server.client(Tcp);
        unknown.start(&GetAttrArgs { object: root.arg() });
        let reply = unknown.wire().receive(DEADLINE).map(Reply);
        // A refusal would fail the client's call for good.
        let reply = reply.inspect(|reply| assert!(reply.header().is_success()));
        reply.is_err_and(|error| error.kind() != ErrorKind::WouldBlock)
    });

    set_limit(&server, Resource::Nofile, 3);
    assert_eq!(client.create(root, "other"), Err(Status::Jukebox));
    assert_eq!(client.contents(file), Err(Status::Jukebox));
    let latecomer = server.client(Tcp);
    let call = latecomer.start(&GetAttrArgs { object: root.arg() });

    set_limit(&server, Resource::Nofile, PLENTY);
    assert_eq!(latecomer.reply_to(&call).status(), Ok(()));
    assert_eq!(client.contents(file).unwrap(), b"data");
}

#[test]
fn a_change_is_made_and_acknowledged_or_put_off_however_few_descriptors_are_left() {
    let mut outcomes = Vec::new();
    for left in 0..8 {
        for make in [Client::create, Client::mkdir] {
            let (site, server) = serve(A);
            site.add_directory("a/dir");
            let client = server.client(Tcp);
            let dir = client.lookup(client.mount("/a").unwrap(), "dir").unwrap();
            leave_descriptors(&server, left);
            let outcome = make(&client, dir, "new").map(drop);
            let is_made = fs::exists(site.path("a/dir/new")).unwrap();
            assert_eq!(outcome, if is_made { Ok(()) } else { Err(Status::Jukebox) }, "{left} left");
            outcomes.push(is_made);
        }
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn a_host_whose_name_cannot_be_read_does_not_get_the_rule_for_others() {
    let rules = "allow = [{ clients = 'localh*', read_only = true }, '*']";
    let (_site, server) = serve(&format!("{A}{rules}"));
    let client = client_at(1, &server, Udp);
    leave_descriptors(&server, 0);
    let mount = client.start(&MountArgs { path: Path::new(b"/a") });
    assert!(client.wire().receive(Duration::from_secs(1)).is_err(), "it was given some rule");

    set_limit(&server, Resource::Nofile, PLENTY);
    client.reply_to(&mount);
    assert_eq!(client.create(client.mount("/a").unwrap(), "file"), Err(Status::RoFs));
}

#[test]
fn a_name_or_groups_that_cannot_be_read_do_not_hold_up_an_unlock() {
    let ([machine], port) = Machine::several();
    let by_address = "allow = '127.0.0.0/8'\nlook_up_groups = true\n";
    let by_name = format!("{B}allow = '*.invalid'\n");
    let site =
        Site::new(Account::current(), &format!("callback_port = {port}\n{A}{by_address}{by_name}"));
    let server = site.serve(&[]);
    let client = server.client(Tcp);
    let file = client.create(client.mount("/a").unwrap(), "file").unwrap();
    let mut locker = Locker::new(&machine, server.addr(), Udp, file);
    locker.rpc = locker.rpc.acting_as(User::new(4001, 4001));
    leave_descriptors(&server, 0);
    locker.unlock(ALL);
    let ShareArgs { cookie, share, reclaim } = locker.share_args(1, 0);
    let status = locker.rpc.ask(&UnshareArgs { cookie, share, reclaim }, |results| results.status);
    assert_eq!(status, nlm::Status::Granted);
}

#[test]
fn a_lock_call_waits_for_the_name_that_its_export_needs_though_another_needs_none() {
    let by_name = format!("{B}allow = 'localh*'\n");
    let text = format!("state_dir = 'state'\n{A}allow = '127.0.0.1'\n{by_name}");
    let (site, mut server) = serve(&text);
    let client = server.client(Udp);
    let file = client.create(client.mount("/b").unwrap(), "file").unwrap();
    // A new server has not looked the name up yet.
    server.kill();
    let server = site.serve(&[]);
    let ([machine], _) = Machine::several();
    let locker = Locker::new(&machine, server.addr(), Udp, file);
    let client = client_at(1, &server, Udp);
    leave_descriptors(&server, 0);
    let unlock = client.start(&locker.unlock_args(ALL));
    assert!(client.wire().receive(Duration::from_secs(1)).is_err(), "it was refused for good");

    set_limit(&server, Resource::Nofile, PLENTY);
    assert_eq!(client.reply_to(&unlock).results::<UnlockArgs<'_>>().status, nlm::Status::Granted);
}
