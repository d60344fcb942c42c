//! The parsers of what clients answer and of the list of lock holders, for the fuzz targets.

use pacenfs_xdr::rpcbind::GetAddrArgs;

use super::channel::{self, Delivery};
use super::client_list::ClientList;
use super::{ports, waking};

/// Takes the first whole record out of what a client has answered over TCP.
pub fn take_callback_record(received: &mut Vec<u8>) -> Option<Vec<u8>> {
    channel::take_record(received)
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
