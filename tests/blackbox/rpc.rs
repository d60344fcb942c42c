//! RPC-level errors (RFC 5531), and the addresses that the server answers on.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use pacenfs_xdr::nfs::{self, GetAttrArgs, NullArgs, Stable};
use pacenfs_xdr::rpc::{AUTH_SYS, AuthError, Denial, Header, Outcome, Target};
use pacenfs_xdr::{Encode, mount};
use support::{Call, Client, EXPORT, Op, Transport, User};

use crate::changes::{Change, Files, queries};
use crate::site::{Backend, Site, V4, V6, everywhere, spied_on};

fn target(program: u32, version: u32, procedure: u32) -> Target {
    Target { rpc_version: 2, program, version, procedure }
}

#[track_caller]
fn assert_outcome(client: &Client, call: &Call, outcome: Outcome) {
    let (reply, expected) = (client.exchange(call), Header::accepted(call.xid, outcome));
    assert_eq!(reply.header(), expected, "{call:?}");
    assert_eq!(reply.0.len(), expected.encoded_len());
}

#[test]
fn unknown_programs_versions_and_procedures_get_their_errors() {
    const NFSACL: u32 = 100_227;
    const LOCALIO: u32 = 400_122;
    let only_3 = Outcome::ProgramMismatch { low: 3, high: 3 };
    everywhere(|client, _| {
        for (target, outcome) in [
            (target(nfs::PROGRAM, 3, 0), Outcome::Success),
            (target(mount::PROGRAM, 3, 0), Outcome::Success),
            (target(NFSACL, 3, 0), Outcome::Success),
            (target(NFSACL, 2, 0), only_3),
            (target(LOCALIO, 1, 0), Outcome::ProgramUnavailable),
            (target(nfs::PROGRAM, 4, 0), only_3),
            (target(nfs::PROGRAM, 4, 1), only_3),
            (target(nfs::PROGRAM, 2, 0), only_3),
            (target(mount::PROGRAM, 1, 0), Outcome::Success),
            (target(mount::PROGRAM, 4, 0), Outcome::ProgramMismatch { low: 1, high: 3 }),
            (target(nfs::PROGRAM, 3, 22), Outcome::ProcedureUnavailable),
            (target(nfs::PROGRAM, 3, u32::MAX), Outcome::ProcedureUnavailable),
            (target(mount::PROGRAM, 3, 6), Outcome::ProcedureUnavailable),
        ] {
            assert_outcome(client, &Call::raw(&User::none(), target, &[]), outcome);
        }
    });
}

#[test]
fn another_rpc_version_is_denied() {
    everywhere(|client, _| {
        for rpc_version in [0, 1, 3] {
            let target = Target { rpc_version, ..Target::of::<NullArgs>() };
            let call = Call::raw(&User::root(), target, &[]);
            let denial = Denial::RpcMismatch { low: 2, high: 2 };
            assert_eq!(client.exchange(&call).header(), Header::denied(call.xid, denial));
        }
    });
}

#[test]
fn unusable_credentials_are_denied() {
    const RPCSEC_GSS: u32 = 6;
    let sys = |body: &[u8]| User { flavor: AUTH_SYS, body: body.to_vec() };
    let long_machine = [&[0; 4], &(&[b'm'; 256][..]).to_bytes()[..], &[0; 12]].concat();
    everywhere(|client, root| {
        let malformed = [
            sys(&[]),
            sys(&User::root().body[..12]),
            sys(&long_machine),
            sys(&[0; 404]),
            User::with_groups(1, 1, &[1; 17]),
        ];
        let unknown =
            (User { flavor: RPCSEC_GSS, body: vec![0; 20] }, AuthError::RejectedCredential);
        let malformed = malformed.map(|user| (user, AuthError::BadCredential));
        for (user, error) in malformed.into_iter().chain([unknown]) {
            let call = Call::new(&user, &GetAttrArgs { object: root.arg() });
            let expected = Header::denied(call.xid, Denial::Auth { error });
            assert_eq!(client.exchange(&call).header(), expected, "{user:?}");
        }
    });
}

#[test]
fn a_verifier_that_is_cut_short_is_denied() {
    everywhere(|client, _| {
        let mut call = client.prepare(&NullArgs {});
        call.bytes.pop();
        let denial = Denial::Auth { error: AuthError::BadVerifier };
        assert_eq!(client.exchange(&call).header(), Header::denied(call.xid, denial));
    });
}

#[test]
fn a_store_that_panics_fails_only_that_call() {
    spied_on(|server, spy, transport| {
        let (client, root) = server.mounted(transport);
        spy.panic_in(Op::Lookup);
        let lookup = client.prepare(&nfs::LookupArgs { what: root.at("file") });
        assert_outcome(&client, &lookup, Outcome::SystemError);
        spy.heal();
        assert_eq!(client.exchange(&lookup).status(), Err(nfs::Status::NoEnt));
    });
}

#[test]
fn every_procedure_that_takes_arguments_refuses_garbage() {
    let nfs = (1..=21).map(|procedure| target(nfs::PROGRAM, 3, procedure));
    let targets: Vec<_> = nfs.chain([1, 3].map(|n| target(mount::PROGRAM, 3, n))).collect();
    everywhere(|client, _| {
        for &target in &targets {
            for args in [&[][..], &[0, 0, 0, 32, 1, 2, 3, 4], &[0xff; 128]] {
                let call = Call::raw(&User::root(), target, args);
                assert_outcome(client, &call, Outcome::GarbageArguments);
            }
        }
    });
}

#[test]
fn a_write_cut_short_anywhere_in_its_arguments_writes_nothing() {
    everywhere(|client, root| {
        let file = client.create(root, "file").unwrap();
        let args = file.write(0, b"data", Stable::Unstable).to_bytes();
        for length in 0..args.len() {
            let call = Call::raw(&User::root(), target(nfs::PROGRAM, 3, 7), &args[..length]);
            assert_outcome(client, &call, Outcome::GarbageArguments);
        }
        assert_eq!(client.getattr(file).unwrap().size, 0);
    });
}

#[test]
fn bytes_after_the_arguments_are_ignored() {
    everywhere(|client, root| {
        let mut call = client.prepare(&GetAttrArgs { object: root.arg() });
        call.bytes.extend([0xee; 12]);
        let attr = client.exchange(&call).results::<GetAttrArgs>().unwrap();
        assert_eq!(Ok(attr), client.getattr(root));
    });
}

/// A client's socket is connected, so a reply from any other address would never reach it.
fn assert_answers_at(site: &Site, source: Option<SocketAddr>, addr: SocketAddr) {
    for transport in Transport::BOTH {
        let client = match source {
            Some(source) => Client::connect_from(source, addr, transport),
            None => Client::connect(addr, transport),
        };
        assert_eq!(client.mount(EXPORT), Ok(site.root), "{transport:?} to {addr}");
    }
}

/// Reaches the server at the second address of loopback, from the first.
fn assert_replies_come_from_the_address_called(any: SocketAddr) -> Site {
    let site = Site::at(any, Backend::Memory);
    let called = (Ipv4Addr::new(127, 0, 0, 2), site.server.addr().port());
    assert_answers_at(&site, Some(V4), called.into());
    site
}

#[test]
fn replies_come_from_the_address_that_was_called() {
    assert_replies_come_from_the_address_called((Ipv4Addr::UNSPECIFIED, 0).into());
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn an_ipv6_wildcard_serves_both_families() {
    let site = assert_replies_come_from_the_address_called((Ipv6Addr::UNSPECIFIED, 0).into());
    assert_answers_at(&site, None, (V6.ip(), site.server.addr().port()).into());
}

/// Tests run with overflow checks, so arithmetic that trusts an argument shows as SYSTEM_ERR.
#[test]
fn no_extreme_value_in_any_word_of_any_call_makes_the_server_fail() {
    everywhere(|nfs, root| {
        let (file, link) = (nfs.put(root, "file", "data"), nfs.symlink(root, "l", "x").unwrap());
        let changes = Change::ALL.map(|change| change.call(nfs, &Files::new(nfs, root, change)));
        let arguments_at = nfs.prepare(&NullArgs {}).bytes.len();
        for valid in queries(nfs, root, file, link).map(|(call, _)| call).into_iter().chain(changes)
        {
            for at in (arguments_at..valid.bytes.len()).step_by(4) {
                for extreme in [0, 1, 2, i32::MAX as u64, u32::MAX.into(), u64::MAX >> 1, u64::MAX]
                {
                    let mut call = valid.clone();
                    let width = if extreme > u32::MAX.into() { 8 } else { 4 };
                    call.bytes.extend([0; 16]);
                    call.bytes[at..][..width].copy_from_slice(&extreme.to_be_bytes()[8 - width..]);
                    let reply = nfs.exchange(&call);
                    let garbage = Header::accepted(call.xid, Outcome::GarbageArguments);
                    if reply.header() != garbage {
                        let faults = [nfs::Status::Io, nfs::Status::ServerFault].map(Err);
                        assert!(reply.header().is_success(), "{extreme:#x} at {at} of {valid:?}");
                        assert!(
                            !faults.contains(&reply.status()),
                            "{extreme:#x} at {at} of {valid:?}"
                        );
                    }
                }
            }
        }
    });
}
