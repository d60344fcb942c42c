//! What the fuzz targets need of the server's private parts. It is no part of the API. Test builds
//! have it too, so that it keeps compiling.

use std::net::{Ipv4Addr, SocketAddr};

use bytes::Bytes;
use pacenfs_xdr::padding;
use pacenfs_xdr::rpcbind::GetAddrArgs;

pub use crate::export::MountPath;
use crate::export::handle::{ExportId, Signer};
use crate::export::key_file;
use crate::programs;
use crate::programs::lock::channel::Delivery;
use crate::programs::lock::client_list::ClientList;
use crate::programs::lock::{Locks, ports, waking};
use crate::programs::portmap::binding;
pub use crate::rpc::Toy;
use crate::rpc::{Admission, Dispatcher, Peer, Protocol, Reply, Security, probe};
use crate::server::DEFAULT_ADDRESS;
use crate::store::FileId;
use crate::writeback::WriteBack;
use crate::{Error, Export, Exports, LockConfig, WriteBackConfig};

/// A server that is handed its calls. It neither listens nor sends.
pub struct Direct(Dispatcher, Locks);

/// Where calls seem to come from. It is good for any [`Direct`].
#[derive(Clone)]
pub struct Sender(Peer);

impl Direct {
    /// No sender has a socket, so [`Clients::local`](crate::Clients::local) matches none, and
    /// a default rule believes none on loopback.
    pub fn new(exports: Vec<Export>, drc_entries: usize) -> Result<Self, Error> {
        let write_back = WriteBack::new(WriteBackConfig::default()).map_err(Error::Start)?;
        let exports = Exports::open(
            exports,
            None,
            drc_entries,
            write_back,
            crate::export::Timeouts::DEFAULT,
        )?;
        let no_callbacks = LockConfig { callback_port: 0, ..LockConfig::default() };
        let (programs, locks) =
            programs::all(&exports, no_callbacks, DEFAULT_ADDRESS, true, None, None);
        let dispatcher = Dispatcher::new(exports, programs, drc_entries);
        Ok(Self(dispatcher.map_err(Error::Start)?, locks))
    }

    /// Accepts the tickets of [`Toy`], and asks for them wherever a rule does not say.
    #[must_use]
    pub fn with_kerberos(self) -> Self {
        Self(
            self.0.with_security(Security::new(None, Some(Toy::kerberos()), Default::default())),
            self.1,
        )
    }

    /// A connection from `address`, whose calls and replies carry at most `max_transfer` of data.
    pub fn tcp_sender(&self, address: SocketAddr, max_transfer: u32) -> Sender {
        self.sender(address, Protocol::Tcp, max_transfer)
    }

    /// The same for datagrams.
    pub fn udp_sender(&self, address: SocketAddr, max_transfer: u32) -> Sender {
        self.sender(address, Protocol::Udp, max_transfer)
    }

    fn sender(&self, address: SocketAddr, protocol: Protocol, max_transfer: u32) -> Sender {
        Sender(self.0.peer(address, (Ipv4Addr::LOCALHOST, 0).into(), protocol, max_transfer))
    }

    /// Runs one message, which has no record mark, inside a tokio runtime that has time enabled.
    /// There is no reply to what is not a call, nor to a copy of a call that is running.
    pub async fn call(&self, from: Sender, message: &Bytes) -> Option<Vec<u8>> {
        let Reply { head, payload } = match self.0.admit(from.0, message) {
            Admission::Run(call) => call.run().await,
            Admission::Answer(reply) | Admission::Replay(reply) => reply,
            Admission::Merged(_) | Admission::Later | Admission::Ignore => return None,
        };
        Some([&head, &payload[..], padding(payload.len())].concat())
    }
}

/// The reply to a connection that begins with `start`, if that asks for TLS.
pub fn consent_to_tls(start: &[u8]) -> Option<Vec<u8>> {
    probe::consent(start)
}

/// Whether a client that sent `reply` to GRANTED has the lock, if that is clear.
pub fn grant_verdict(reply: Vec<u8>, was_resent: bool) -> Option<bool> {
    waking::verdict(Delivery::Answered { reply, was_resent })
}

/// The port in a portmapper's reply to GETADDR.
pub fn port_in_reply(reply: &[u8]) -> Option<u16> {
    ports::port_in_address(ports::results::<GetAddrArgs<'_>>(reply).ok()?)
}

/// A list of lock holders, as it would be saved again.
pub fn rewrite_lock_holders(contents: &[u8]) -> Option<String> {
    ClientList::parse(contents).map(|list| list.to_text())
}

/// The address that a registration with rpcbind means, and how it is listed.
pub fn parse_universal_address(text: &[u8]) -> Option<(SocketAddr, String)> {
    binding::parse_universal(text).map(|address| (address, binding::universal(address)))
}

/// The handle of `id` in the export that has `key`.
pub fn sign_handle(key: &[u8; 16], id: FileId) -> [u8; 32] {
    Signer::new(key).sign(id)
}

/// The file that `handle` names in the export that has `key`.
pub fn verify_handle(key: &[u8; 16], handle: &[u8]) -> Option<FileId> {
    Signer::new(key).verify(handle)
}

/// Whether a call with `handle` is taken to the export that has `key`.
pub fn handle_claims_export(key: &[u8; 16], handle: &[u8]) -> bool {
    ExportId::claimed_by(handle) == Some(Signer::new(key).export())
}

/// The key that a key file holds.
pub fn parse_key_file(contents: &[u8]) -> Option<[u8; 16]> {
    key_file::parse(contents)
}

#[cfg(test)]
mod tests {
    use pacenfs_xdr::mount::{MountArgs, MountOk, Path, Status};
    use pacenfs_xdr::rpc::{Auth, Header, Target, Xid};
    use pacenfs_xdr::{Encode, Reader};

    use super::*;
    use crate::store::MemoryStore;
    use crate::{Clients, Rule};

    #[tokio::test]
    async fn a_call_is_answered_and_its_reply_is_not() {
        let export = Export::new("/m", MemoryStore::new(0));
        let server = Direct::new(vec![export.allow(Clients::anyone(), Rule::default())], 16);
        let server = server.unwrap();
        let from = server.udp_sender((Ipv4Addr::new(192, 0, 2, 1), 700).into(), 8192);
        let header = Header::call(Xid(7), Target::of::<MountArgs<'_>>(), Auth::default());
        let call = [header.to_bytes(), MountArgs { path: Path::new(b"/m") }.to_bytes()].concat();

        let reply = server.call(from.clone(), &call.into()).await.unwrap();
        let mut reader = Reader::new(&reply);
        assert_eq!(reader.read::<Header<'_>>().unwrap().xid, Xid(7));
        assert!(reader.read::<Result<MountOk<'_>, Status>>().unwrap().is_ok());
        assert!(server.call(from, &reply.into()).await.is_none());
    }
}
