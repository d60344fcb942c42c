//! What a client and its portmapper answer when the lock manager calls them.

use pacenfs::fuzzing::{grant_verdict, parse_universal_address, port_in_reply};
use pacenfs_fuzz::within_memory;
use pacenfs_xdr::rpc::{AuthError, Body, Denial, Header, Outcome, Xid};
use pacenfs_xdr::{Encode, Opaque, Reader, nlm};

use crate::{Format, texts};

const ADDRESSES: [&str; 3] = ["192.0.2.7.203.81", "::.8.1", "::ffff:10.0.0.1.0.111"];

pub const GRANT_REPLY: Format = Format { check: check_grant_reply, seeds: grant_replies };
pub const PORTMAPPER_REPLY: Format =
    Format { check: check_portmapper_reply, seeds: portmapper_replies };
pub const UNIVERSAL_ADDRESS: Format = Format { check: check_address, seeds: || texts(&ADDRESSES) };

/// Only a whole reply decides who has a lock, and after a resend a refusal decides nothing.
fn check_grant_reply(reply: &[u8]) {
    let mut reader = Reader::new(reply);
    let expected = match reader.read::<Header<'_>>() {
        Ok(header) if header.is_success() => match reader.read::<nlm::Res<'_>>() {
            Ok(results) if results.status == nlm::Status::Granted => [Some(true); 2],
            Ok(_) => [Some(false), None],
            Err(_) => [None; 2],
        },
        Ok(Header { body: Body::Reply { .. }, .. }) => [Some(false); 2],
        _ => [None; 2],
    };
    let verdict =
        |was_resent| within_memory(reply.len(), || grant_verdict(reply.into(), was_resent));
    assert_eq!([false, true].map(verdict), expected);
}

/// A port comes only from a successful reply, and is what its address ends with.
fn check_portmapper_reply(reply: &[u8]) {
    let Some(port) = within_memory(256, || port_in_reply(reply)) else { return };
    let mut reader = Reader::new(reply);
    assert!(reader.read::<Header<'_>>().is_ok_and(|header| header.is_success()));
    let address = String::from_utf8_lossy(reader.read::<&[u8]>().expect("an address"));
    let numbers: Vec<_> = address.split('.').map(|number| number.parse::<u32>().ok()).collect();
    assert!(numbers.ends_with(&port.to_be_bytes().map(|byte| Some(byte.into()))), "{address:?}");
}

/// It makes the round trip, and the lock manager finds the same port in it as the portmapper.
fn check_address(text: &[u8]) {
    let Some((address, listed)) = parse_universal_address(text) else { return };
    assert_eq!(parse_universal_address(listed.as_bytes()), Some((address, listed.clone())));
    assert_eq!(port_in_reply(&success(&text)), Some(address.port()));
}

fn success(results: &impl Encode) -> Vec<u8> {
    [Header::accepted(Xid(1), Outcome::Success).to_bytes(), results.to_bytes()].concat()
}

fn failures() -> [Vec<u8>; 2] {
    let mismatch = Header::accepted(Xid(1), Outcome::ProgramMismatch { low: 1, high: 3 });
    let denied = Header::denied(Xid(1), Denial::Auth { error: AuthError::TooWeak });
    [mismatch.to_bytes(), denied.to_bytes()]
}

fn grant_replies() -> Vec<Vec<u8>> {
    let answers = [nlm::Status::Granted, nlm::Status::Denied]
        .map(|status| success(&nlm::Res { cookie: Opaque(b"a cookie"), status }));
    [answers, failures()].concat()
}

fn portmapper_replies() -> Vec<Vec<u8>> {
    ADDRESSES.iter().map(|address| success(&address.as_bytes())).chain(failures()).collect()
}
