//! The stated limits, tried on the real server under a cap on its memory.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use pacenfs_xdr::mount::DumpArgs;
use pacenfs_xdr::nfs::GetAttrArgs;
use pacenfs_xdr::rpc::LAST_FRAGMENT;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use support::Transport::{Tcp, Udp};
use support::*;

use crate::config_support::client_at;

const MIB: u64 = 1 << 20;

pub fn set_limit(server: &Process, resource: Resource, limit: u64) {
    let limit = Rlimit { current: Some(limit), ..getrlimit(resource) };
    prlimit(Pid::from_raw(server.pid() as i32), resource, limit).unwrap();
}

/// A server of `/memory` that dies if it allocates `headroom` more than it has at its start.
fn capped(headroom: u64, flags: &[&str]) -> Process {
    let server = Process::serve(Account::current(), [&["--memory"], flags].concat());
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let allocated = status.lines().find_map(|line| line.strip_prefix("VmData:")).unwrap();
    let allocated: u64 = allocated.trim_end_matches("kB").trim().parse().unwrap();
    set_limit(&server, Resource::Data, (allocated << 10) + headroom);
    server
}

/// The first bytes of a record of 1 MiB.
fn begun_record() -> Vec<u8> {
    [&(LAST_FRAGMENT | MIB as u32).to_be_bytes()[..], &[0; 16 << 10]].concat()
}

#[test]
fn a_crowd_of_half_sent_records_fits_the_memory_bound_and_is_closed() {
    let server = capped(64 * MIB, &["--tcp-total-bytes", "16MiB", "--tcp-stall-timeout", "5s"]);
    let bystander = server.client(Tcp);
    let root = bystander.mount("/memory").unwrap();
    let crowd: Vec<_> = (0..200).map(|_| server.client(Tcp)).collect();
    for client in &crowd {
        client.wire().send_raw(&begun_record()).unwrap();
        bystander.getattr(root).unwrap();
    }
    assert!(crowd.iter().all(|client| client.wire().is_closed()));
    let data = pattern(MIB as usize);
    assert_eq!(bystander.contents(bystander.put(root, "file", &data)).unwrap(), data);
}

#[test]
fn half_sent_records_give_up_their_memory_to_a_writer_long_before_their_timeout() {
    let server = capped(64 * MIB, &["--tcp-total-bytes", "4MiB", "--tcp-stall-timeout", "3600s"]);
    let writer = server.client(Tcp);
    let root = writer.mount("/memory").unwrap();
    let crowd: Vec<_> = (0..6).map(|_| server.client(Tcp)).collect();
    for client in &crowd {
        client.wire().send_raw(&begun_record()).unwrap();
        writer.getattr(root).unwrap();
    }
    let data = pattern(MIB as usize);
    assert_eq!(writer.contents(writer.put(root, "file", &data)).unwrap(), data);
    // How many have had a turn depends on the order in which they were read.
    let is_closed = |client: &Client| client.wire().send_raw(&[0]).is_err();
    wait_until("one is hung up on", || crowd.iter().any(is_closed));
}

#[test]
fn a_trickle_of_bytes_does_not_keep_a_record_open() {
    let server = capped(32 * MIB, &["--tcp-stall-timeout", "1s"]);
    let trickler = server.client(Tcp);
    trickler.wire().send_raw(&begun_record()).unwrap();
    wait_until("it is hung up on", || trickler.wire().send_raw(&[0]).is_err());
}

#[test]
fn the_largest_record_is_served_and_one_byte_or_fragment_more_is_refused_unread() {
    const LARGEST: usize = (1 << 20) + 4096;
    let server = capped(32 * MIB, &[]);
    let client = server.client(Tcp);
    let root = client.mount("/memory").unwrap();
    let mut call = client.prepare(&GetAttrArgs { object: root.arg() });
    call.bytes.resize(LARGEST, 0);
    let record = [fragment(&[], false).repeat(4095), fragment(&call.bytes, true)].concat();
    client.wire().send_raw(&record).unwrap();
    assert_eq!(client.reply_to(&call).status(), Ok(()));

    let marks = [LARGEST as u32 + 1, u32::MAX].map(|mark| mark.to_be_bytes().to_vec());
    for bytes in marks.into_iter().chain([fragment(&[], false).repeat(4097)]) {
        let offender = server.client(Tcp);
        offender.wire().send_raw(&bytes).unwrap();
        assert!(offender.wire().is_closed());
    }
    client.getattr(root).unwrap();
}

#[test]
fn an_address_with_all_its_connections_is_refused_and_another_is_not() {
    let server = capped(32 * MIB, &["--tcp-address-connections", "3"]);
    let mut admitted: Vec<_> = (0..3).map(|_| client_at(2, &server, Tcp)).collect();
    admitted.iter().for_each(Client::null);
    assert!((0..50).all(|_| client_at(2, &server, Tcp).wire().is_closed()));
    client_at(3, &server, Tcp).null();
    admitted.iter().for_each(Client::null);
    assert!(server.stderr().contains("tcp_address_connections"), "{}", server.stderr());

    admitted.pop();
    wait_until("the place is free again", || {
        let client = client_at(2, &server, Tcp);
        let call = client.prepare(&DumpArgs {});
        client.wire().send(&call.bytes).and_then(|()| client.wire().receive(DEADLINE)).is_ok()
    });
}

#[test]
fn a_connection_past_the_total_is_refused_and_the_others_go_on() {
    let server = capped(32 * MIB, &["--tcp-connections", "8"]);
    let root = server.client(Udp).mount("/memory").unwrap();
    let admitted = [(); 8].map(|()| {
        let client = server.client(Tcp);
        client.getattr(root).unwrap();
        client
    });
    assert!((0..500).all(|_| server.client(Tcp).wire().is_closed()));
    assert!(admitted.iter().all(|client| client.getattr(root).is_ok()));
}

#[test]
fn more_udp_clients_than_are_tracked_are_all_served() {
    let server = capped(8 * MIB, &["--allow", "127.0.0.0/8", "--udp-total-bytes", "1MiB"]);
    let root = server.client(Udp).mount("/memory").unwrap();
    for number in 0..30_000 {
        let source = SocketAddr::from((Ipv4Addr::from_bits(0x7f01_0001 + number), 0));
        Client::connect_from(source, server.addr(), Udp).getattr(root).unwrap();
    }
}

#[test]
fn an_idle_connection_is_closed_and_one_that_calls_or_waits_for_the_store_is_not() {
    let (spy, idle_timeout) =
        (Spy::new(pacenfs::store::MemoryStore::new(MIB)), Duration::from_secs(2));
    let mut pacing = pacenfs::PacingConfig::default();
    pacing.tcp_idle_timeout = idle_timeout;
    let server = TestServer::start(builder().export(export(spy.clone())).pacing(pacing));
    let (nfs, root) = server.mounted(Udp);
    let file = nfs.put(root, "file", "data");
    let (gate, waiting) = (spy.hold_first(1, Op::Read), server.client(Tcp));
    let read = waiting.start(&pacenfs_xdr::nfs::ReadArgs { file: file.arg(), offset: 0, count: 4 });
    gate.wait_for(1);

    let (started, busy, idle) = (Instant::now(), server.client(Tcp), server.client(Tcp));
    std::thread::scope(|scope| {
        let closed = scope.spawn(move || idle.wire().is_closed().then(|| started.elapsed()));
        while !closed.is_finished() || started.elapsed() < 2 * idle_timeout {
            busy.null();
            std::thread::sleep(idle_timeout / 40);
        }
        assert!(closed.join().unwrap() >= Some(idle_timeout));
    });
    gate.release();
    assert_eq!(waiting.reply_to(&read).status(), Ok(()));
}

#[test]
#[ignore = "needs a hard limit of 10,240 open files"]
fn five_thousand_connections_from_loopback_are_served_by_default() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let server = capped(96 * MIB, &[]);
    let root = server.client(Tcp).mount("/memory").unwrap();
    let mut clients = Vec::new();
    for _ in 0..5000 {
        let client = server.client(Tcp);
        client.getattr(root).unwrap();
        clients.push(client);
    }
    for client in clients {
        client.getattr(root).unwrap();
        client.wire().socket().set_linger(Some(Duration::ZERO)).unwrap();
    }
}

#[test]
fn more_clients_than_the_mount_list_holds_can_all_mount() {
    let server = capped(32 * MIB, &["--allow", "127.0.0.0/8"]);
    for number in 0..4200 {
        let source = SocketAddr::from((Ipv4Addr::from_bits(0x7f01_0001 + number), 0));
        Client::connect_from(source, server.addr(), Udp).mount("/memory").unwrap();
    }
    assert_eq!(server.client(Tcp).ask(&DumpArgs {}, |mounts| mounts.iter().count()), 4096);
}
