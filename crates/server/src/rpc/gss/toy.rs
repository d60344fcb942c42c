//! A mechanism without secrets, and a client for it, so that tests and fuzzers need no KDC.

#![allow(missing_docs, reason = "it is no part of the API")]

use std::cell::Cell;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pacenfs_xdr::gss::{Credential, Service, Signed, Step, VERSION};
use pacenfs_xdr::rpc::{Auth, MessageType, RPCSEC_GSS, Target, Xid};
use pacenfs_xdr::{Encode, Opaque};

use super::Kerberos;
use super::mechanism::{Accepted, FindUser, Keys, Mechanism, Rejected};

thread_local! {
    static LONGEST: Cell<usize> = const { Cell::new(0) };
}

/// A ticket is its principal, and one that is a number maps to that uid. An empty one is refused,
/// and the user database fails for `outage`.
pub struct Toy;

impl Toy {
    pub fn kerberos() -> Kerberos {
        Kerberos(Arc::new(Self))
    }

    /// The most data that the server has signed, checked, encrypted or decrypted at once on this thread.
    pub fn longest_on_this_thread() -> usize {
        LONGEST.get()
    }

    pub fn checksum(data: &[u8]) -> [u8; 8] {
        let mut hasher = DefaultHasher::new();
        hasher.write(data);
        hasher.finish().to_be_bytes()
    }

    /// The odd length shows mistakes in padding.
    pub fn scramble(data: &[u8]) -> Vec<u8> {
        data.iter().chain(&Self::checksum(data)).chain(&[0]).map(|byte| !byte).collect()
    }

    pub fn unscramble(token: &[u8]) -> Option<Vec<u8>> {
        let data = Vec::from_iter(token[..token.len().checked_sub(9)?].iter().map(|byte| !byte));
        (Self::scramble(&data) == token).then_some(data)
    }

    /// A call with a true verifier, and `body` as it is.
    pub fn message(xid: u32, target: Target, credential: &[u8], body: &[u8]) -> Vec<u8> {
        let auth = |body| Auth { flavor: RPCSEC_GSS, body: Opaque::new(body) }.to_bytes();
        let start = [Xid(xid).to_bytes(), MessageType::Call.to_bytes(), target.to_bytes()];
        let signed = [start.concat(), auth(credential)].concat();
        let checksum = Self::checksum(&signed);
        [&signed[..], &auth(&checksum), body].concat()
    }

    pub fn credential(step: Step, sequence: u32, service: Service, handle: &[u8]) -> Vec<u8> {
        let (service, handle) = (service as u32, Opaque::new(handle));
        Credential { version: VERSION, step, sequence, service, handle }.to_bytes()
    }

    pub fn body(sequence: u32, service: Service, arguments: &[u8]) -> Vec<u8> {
        let data = [&sequence.to_be_bytes(), arguments].concat();
        match service {
            Service::None => arguments.to_vec(),
            Service::Integrity => {
                Signed { data: &data, checksum: &Self::checksum(&data) }.to_bytes()
            }
            Service::Privacy => (&Self::scramble(&data)[..]).to_bytes(),
        }
    }
}

impl Mechanism for Toy {
    fn accept(&self, ticket: &[u8]) -> Result<Accepted, Rejected> {
        if ticket.is_empty() {
            return Err(Rejected { major: 1 << 16, minor: 0, cause: "it is empty".into() });
        }
        let principal = String::from_utf8_lossy(ticket).into_owned();
        let user_name = Some(principal.clone());
        let lifetime = if principal == "expired" { Duration::ZERO } else { Duration::MAX };
        let (keys, bulk_keys) = (Box::new(Self), Box::new(Self));
        Ok(Accepted { keys, bulk_keys, token: b"toy".into(), principal, user_name, lifetime })
    }

    fn users(&self) -> FindUser {
        |name| match &*name {
            "outage" => Err(std::io::ErrorKind::TimedOut.into()),
            name => Ok(name.parse().ok().map(|id| (id, id))),
        }
    }
}

fn noted(data: &[u8]) -> &[u8] {
    LONGEST.set(LONGEST.get().max(data.len()));
    data
}

impl Keys for Toy {
    fn sign(&mut self, data: &[u8]) -> Option<Bytes> {
        Some(Self::checksum(noted(data)).to_vec().into())
    }

    fn verify(&mut self, data: &[u8], checksum: &[u8]) -> bool {
        Self::checksum(noted(data)) == checksum
    }

    fn encrypt(&mut self, data: &[u8]) -> Option<Bytes> {
        Some(Self::scramble(noted(data)).into())
    }

    fn decrypt(&mut self, token: &[u8]) -> Option<Bytes> {
        Self::unscramble(noted(token)).map(Bytes::from)
    }
}
