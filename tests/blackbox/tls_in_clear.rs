//! The mounts and locks that clients of TLS send in clear.

use pacenfs::store::MemoryStore;
use pacenfs::{Channel, Clients, Export};
use pacenfs_xdr::rpc::Target;
use pacenfs_xdr::{mount, nlm};
use support::Transport::Tcp;
use support::*;

use crate::locks_mock::Machine;
use crate::locks_support::{ALL, Kind, Locker, config, memory_export};
use crate::tls::{certificate, open, serve};
use crate::tls_support::{Authority, connect};

#[test]
fn a_writer_mounts_and_locks_whatever_the_rules_for_others_ask() {
    let authority = Authority::new("ca");
    let laptop = (certificate("laptop"), open());
    let clear = open().channels([Channel::Clear]);
    for rules in [
        vec![(certificate("desk"), open().privileged_port(true)), laptop.clone()],
        vec![laptop.clone(), (Clients::anyone(), clear.clone().privileged_port(true))],
        vec![laptop, (Clients::anyone(), clear.clone().read_only(true))],
        vec![(Clients::anyone(), open()), (Clients::anyone(), clear.read_only(true))],
    ] {
        let (server, root) = serve(authority.server(), rules.clone());
        let file = connect(server.addr(), &authority.client(Some("laptop"))).create(root, "file");
        let locker = Locker::without_machine(server.addr(), file.unwrap());
        assert_eq!(locker.lock(Kind::Write, ALL), nlm::Status::Granted, "{rules:?}");
    }
}

#[test]
fn locks_in_clear_run_once_and_push_no_change_out_of_the_reply_cache() {
    let authority = Authority::new("ca");
    let (server, root) = serve(authority.server(), vec![(certificate("a"), open())]);
    let file = connect(server.addr(), &authority.client(Some("a"))).create(root, "file").unwrap();
    let (locker, before) = (Locker::without_machine(server.addr(), file), server.stats().drc);
    let unlock = locker.rpc.prepare(&locker.unlock_args(ALL));
    locker.rpc.exchange(&unlock);
    locker.take(Kind::Write, ALL);
    locker.rpc.exchange(&unlock);
    assert_eq!(server.stats().locks.held, 1);
    assert_eq!(server.stats().drc.changes.misses, before.changes.misses);
}

#[test]
fn an_address_that_no_rule_names_is_called_back_only_about_a_regular_file() {
    let (authority, ([machine], port)) = (Authority::new("ca"), Machine::several());
    let export = memory_export().allow(certificate("a"), open());
    let server =
        TestServer::start(builder().tls(authority.server()).locks(config(port)).export(export));
    let root = server.mounted(Tcp).1;
    let file = connect(server.addr(), &authority.client(Some("a"))).create(root, "file").unwrap();
    let ask = |file, cookie: &[u8; 4]| {
        let mut locker = Locker::new(&machine, server.addr(), Tcp, file);
        locker.cookie = *cookie;
        locker.rpc.ask(&nlm::TestMsgArgs { args: locker.test_args(Kind::Read, ALL) }, |()| ());
    };
    ask(Fh::new(b"junk"), b"junk");
    ask(root, b"root");
    ask(file, b"file");
    assert_eq!(machine.next_call().args::<nlm::TestResArgs<'_>>().results.cookie.0, b"file");
    assert!(!machine.has_new_call());
}

#[test]
fn the_list_of_mounts_leaves_out_a_protected_export_below_an_open_one() {
    let authority = Authority::new("ca");
    let outer = memory_export().allow(Clients::anyone(), open().channels([Channel::Clear]));
    let inner = Export::new("/export/secret", MemoryStore::new(0)).allow(certificate("a"), open());
    let server = TestServer::start(builder().tls(authority.server()).export(outer).export(inner));
    let clear = server.mounted(Tcp).0;
    clear.mount("/export/secret").unwrap();
    let procedure = mount::Procedure::Dump as u32;
    let target = Target { procedure, ..Target::of::<mount::MountArgs<'_>>() };
    let list = clear.exchange(&Call::raw(&User::root(), target, &[]));
    let list = String::from_utf8_lossy(list.body());
    assert!(list.contains("/export") && !list.contains("secret"), "{list}");
}
