//! The parser of universal addresses, for the fuzz targets.

use std::net::SocketAddr;

use super::binding;

/// The address that a registration with rpcbind means, and how it is listed.
pub fn parse_universal_address(text: &[u8]) -> Option<(SocketAddr, String)> {
    binding::parse_universal(text).map(|address| (address, binding::universal(address)))
}
