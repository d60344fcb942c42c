//! The portmapper on the server's own port. Port 111 and rpcbind are for tests/kernel.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use pacenfs_xdr::portmap::{self, CallItArgs, GetPortArgs, Mapping, TCP, UDP};
use pacenfs_xdr::rpc::{AuthError, Denial, Header, Outcome, Target};
use pacenfs_xdr::rpcbind::{self, GetAddrArgs, GetAddrListArgs, GetVersAddrArgs};
use pacenfs_xdr::{Encode, mount, nfs};
use support::Transport::{Tcp, Udp};
use support::{Call, Client, Transport, User};

use crate::site::{Backend, Site};

const OTHER_PROGRAM: u32 = 400_500;

fn port_of(client: &Client, program: u32, version: u32, protocol: u32) -> u32 {
    client.ask(&GetPortArgs { mapping: Mapping { program, version, protocol, port: 0 } }, |it| it)
}

fn about(program: u32, version: u32) -> rpcbind::Mapping<'static> {
    rpcbind::Mapping { program, version, netid: b"", address: b"", owner: b"" }
}

fn text(bytes: &[u8]) -> String {
    bytes.escape_ascii().to_string()
}

fn universal(ip: &str, port: u16) -> String {
    format!("{ip}.{}.{}", port / 256, port % 256)
}

fn target(version: u32, procedure: u32) -> Target {
    Target { rpc_version: 2, program: 100_000, version, procedure }
}

#[test]
fn all_that_is_listed_answers_at_the_port_that_is_given() {
    let site = Site::new(Backend::Memory);
    let port = u32::from(site.server.addr().port());
    let listed: Vec<_> =
        site.server.client(Tcp).ask(&portmap::DumpArgs {}, |list| list.iter().collect());
    let needed = [
        (100_000, 2),
        (100_000, 3),
        (100_000, 4),
        (100_003, 3),
        (100_005, 1),
        (100_005, 3),
        (100_227, 3),
    ];
    for (transport, protocol) in [(Tcp, TCP), (Udp, UDP)] {
        let client = site.server.client(transport);
        for (program, version) in needed {
            assert!(listed.contains(&Mapping { program, version, protocol, port }), "{listed:?}");
        }
        for &Mapping { program, version, protocol, .. } in &listed {
            assert_eq!(port_of(&client, program, version, protocol), port);
            let null = Call::raw(&User::none(), Target { program, ..target(version, 0) }, &[]);
            assert!(client.exchange(&null).header().is_success(), "{program} {version}");
        }
        assert_eq!(port_of(&client, OTHER_PROGRAM, 1, protocol), 0);
        assert_eq!(port_of(&client, nfs::PROGRAM, 3, 132), 0);
    }
}

#[test]
fn a_boot_loader_that_asks_for_old_versions_gets_a_handle_that_nfs_3_takes() {
    let site = Site::new(Backend::Memory);
    let client = site.server.client(Udp);
    let port = u32::from(site.server.addr().port());
    assert_eq!(port_of(&client, mount::PROGRAM, 1, UDP), port);
    assert_eq!(port_of(&client, nfs::PROGRAM, 2, UDP), port);
    for version in [1, 2] {
        let results = |path: &str| {
            let mnt = Target { version, ..Target::of::<mount::MountArgs<'_>>() };
            let call = Call::raw(&User::root(), mnt, &path.as_bytes().to_bytes());
            client.exchange(&call).0[Header::accepted(call.xid, Outcome::Success).encoded_len()..]
                .to_vec()
        };
        assert_eq!(results("/export"), [&[0; 4], site.root.bytes()].concat());
        assert_eq!(results("/export/missing"), [0, 0, 0, 2]);

        let mounted = || client.ask(&mount::DumpArgs {}, |list| list.iter().count());
        assert_eq!(mounted(), 1);
        let all = Target { version, ..Target::of::<mount::UnmountAllArgs>() };
        client.exchange(&Call::raw(&User::root(), all, &[]));
        assert_eq!(mounted(), 0);
    }
}

#[test]
fn rpcbind_gives_the_address_that_was_called() {
    let site = Site::at((Ipv4Addr::UNSPECIFIED, 0).into(), Backend::Memory);
    let called = SocketAddr::from(([127, 0, 0, 2], site.server.addr().port()));
    let expected = universal("127.0.0.2", called.port());
    for transport in Transport::BOTH {
        let client = Client::connect(called, transport);
        let any = |mapping| client.ask(&GetAddrArgs { mapping }, text);
        let exact = |mapping| client.ask(&GetVersAddrArgs { mapping }, text);
        let asked = [about(nfs::PROGRAM, 3), about(nfs::PROGRAM, 4), about(OTHER_PROGRAM, 3)];
        assert_eq!(asked.map(any), [expected.as_str(), &expected, ""]);
        assert_eq!(asked.map(exact), [expected.as_str(), "", ""]);
    }
    let mapping = about(nfs::PROGRAM, 3);
    let entries: Vec<_> = Client::connect(called, Tcp).ask(&GetAddrListArgs { mapping }, |list| {
        list.iter().map(|it| (text(it.address), text(it.netid), it.semantics)).collect()
    });
    assert_eq!(entries, [(expected.clone(), "tcp".into(), 3), (expected, "udp".into(), 1)]);
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn each_family_is_told_its_own_address() {
    let site = Site::at((Ipv6Addr::UNSPECIFIED, 0).into(), Backend::Memory);
    let port = site.server.addr().port();
    for ip in ["127.0.0.1", "::1"] {
        for transport in Transport::BOTH {
            let client = Client::connect(SocketAddr::new(ip.parse().unwrap(), port), transport);
            let address = client.ask(&GetAddrArgs { mapping: about(nfs::PROGRAM, 3) }, text);
            assert_eq!(address, universal(ip, port));
        }
    }
}

#[test]
fn a_local_program_registers_in_one_version_and_is_found_in_the_other() {
    let site = Site::new(Backend::Memory);
    for transport in Transport::BOTH {
        let client = site.server.client(transport);
        let set = |netid: &str, address: &str| {
            let (netid, address) = (netid.as_bytes(), address.as_bytes());
            let mapping = rpcbind::Mapping { netid, address, ..about(OTHER_PROGRAM, 1) };
            client.ask(&rpcbind::SetArgs { mapping }, |it| it)
        };
        let ports = || [TCP, UDP].map(|protocol| port_of(&client, OTHER_PROGRAM, 1, protocol));
        assert!(set("tcp", "0.0.0.0.3.9") && set("tcp", "0.0.0.0.3.9"));
        assert!(!set("tcp", "0.0.0.0.3.10") && !set("udp", "::.3.9") && !set("local", "/run/x"));
        let mapping = Mapping { program: OTHER_PROGRAM, version: 1, protocol: UDP, port: 778 };
        assert!(client.ask(&portmap::SetArgs { mapping }, |it| it));
        assert_eq!(ports(), [777, 778]);

        let only_tcp = rpcbind::Mapping { netid: b"tcp", ..about(OTHER_PROGRAM, 1) };
        assert!(client.ask(&rpcbind::UnsetArgs { mapping: only_tcp }, |it| it));
        assert_eq!(ports(), [0, 778]);
        assert!(client.ask(&portmap::UnsetArgs { mapping }, |it| it));
        assert_eq!(ports(), [0, 0]);
    }
}

#[test]
fn no_registration_removes_or_redirects_a_program_of_the_servers() {
    let site = Site::new(Backend::Memory);
    let client = site.server.client(Tcp);
    for version in [2, 3] {
        let mapping = Mapping { program: nfs::PROGRAM, version, protocol: UDP, port: 7 };
        assert!(client.ask(&portmap::UnsetArgs { mapping }, |it| it));
        assert!(client.ask(&portmap::SetArgs { mapping }, |it| it));
        assert_eq!(
            port_of(&client, nfs::PROGRAM, version, UDP),
            u32::from(site.server.addr().port())
        );
    }
}

#[test]
fn no_datagram_gets_a_reply_larger_than_itself() {
    let site = Site::new(Backend::Memory);
    let client = site.server.client(Udp).acting_as(User::none());
    let old = Mapping { program: nfs::PROGRAM, version: 3, protocol: UDP, port: 0 };
    for version in 1..=5 {
        for procedure in (0..=13).filter(|&procedure| procedure != 5) {
            for args in [Vec::new(), old.to_bytes(), about(nfs::PROGRAM, 3).to_bytes()] {
                let call = Call::raw(&User::none(), target(version, procedure), &args);
                assert!(client.exchange(&call).0.len() <= call.bytes.len(), "{call:?}");
            }
        }
    }
    let dump = client.prepare(&portmap::DumpArgs {});
    let refused = Header::denied(dump.xid, Denial::Auth { error: AuthError::TooWeak });
    assert_eq!(client.exchange(&dump).header(), refused);
    let mapping = about(nfs::PROGRAM, 3);
    assert_eq!(client.ask(&GetAddrListArgs { mapping }, |list| list.iter().count()), 0);
}

#[test]
fn no_call_is_forwarded_and_a_datagram_that_asks_for_it_gets_no_reply() {
    let site = Site::new(Backend::Memory);
    let export_list = [mount::PROGRAM, 3, 5, 0].map(u32::to_be_bytes);
    let [tcp, udp] = [Tcp, Udp].map(|transport| site.server.client(transport));
    for version in 2..=4 {
        let call = Call::raw(&User::none(), target(version, 5), export_list.as_flattened());
        let refused = Header::accepted(call.xid, Outcome::ProcedureUnavailable);
        assert_eq!(tcp.exchange(&call).header(), refused);
        udp.send(&call);
    }
    // A refusal would come at once, and so before this reply.
    assert!(udp.call(&portmap::NullArgs {}).header().is_success());
}

#[test]
fn a_search_for_servers_is_answered() {
    let site = Site::new(Backend::Memory);
    let udp = site.server.client(Udp);
    let search = |program, version| CallItArgs { program, version, procedure: 0, arguments: &[] };
    udp.start(&search(nfs::PROGRAM, 3));
    udp.start(&search(mount::PROGRAM, 4));
    let found = udp.ask(&search(mount::PROGRAM, 2), |ok| (ok.port, ok.results.len()));
    assert_eq!(found, (site.server.addr().port().into(), 0));
}
