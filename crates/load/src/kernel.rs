//! What the kernel says of a server on this machine, so that no figure rests on the server's word.

use std::collections::BTreeMap;
use std::fs::read_to_string;
use std::net::SocketAddr;

use pacenfs_os::socket_owner::{Protocol, proc_table};

/// Datagrams dropped so far by the UDP sockets that listen on the port of `server`, if it is here.
pub fn socket_drops(server: SocketAddr) -> Option<u64> {
    if !server.ip().is_loopback() {
        return None;
    }
    proc_table::search(Protocol::Udp, |table| drops_in(table, server.port())).ok()?
}

pub fn drops_in(table: &str, port: u16) -> Option<u64> {
    let port = format!(":{port:04X}");
    let drops_of = |line| {
        let mut fields = str::split_whitespace(line);
        let (local, remote) = (fields.nth(1)?, fields.next()?);
        let is_server = local.ends_with(&port) && remote.ends_with(":0000");
        let inode = fields.nth(6).filter(|_| is_server)?;
        Some((inode, fields.last()?.parse::<u64>().ok()?))
    };
    // A socket may be listed twice.
    let by_inode: BTreeMap<_, _> = table.lines().filter_map(drops_of).collect();
    by_inode.into_values().reduce(u64::saturating_add)
}

/// The bytes of this process that are in memory.
pub fn resident_bytes() -> Option<u64> {
    let status = read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    #[test]
    fn the_drops_of_a_full_socket_are_counted() {
        let [server, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let address = server.local_addr().unwrap();
        socket2::SockRef::from(&server).set_recv_buffer_size(4096).unwrap();
        assert_eq!(socket_drops(address), Some(0));
        for _ in 0..20 {
            client.send_to(&[0; 8192], address).unwrap();
        }
        assert!((1..20).contains(&socket_drops(address).unwrap()));
        assert_eq!(socket_drops(client.local_addr().unwrap()), Some(0));
    }

    #[test]
    fn a_socket_that_is_listed_twice_counts_once() {
        let row = |inode, drops| {
            format!("9: 0100007F:0801 00000000:0000 07 0:0 0:0 0 0 0 {inode} 2 0 {drops}\n")
        };
        assert_eq!(drops_in(&[row(50, 7), row(50, 7), row(51, 2)].concat(), 2049), Some(9));
    }
}
