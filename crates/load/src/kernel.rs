//! What the kernel says of a server on this machine, so that no figure rests on the server's word.

use std::fs::read_to_string;
use std::net::SocketAddr;

/// Datagrams dropped so far by the UDP sockets that listen on the port of `server`, if it is here.
pub fn socket_drops(server: SocketAddr) -> Option<u64> {
    if !server.ip().is_loopback() {
        return None;
    }
    let tables =
        ["/proc/net/udp", "/proc/net/udp6"].map(|path| read_to_string(path).unwrap_or_default());
    drops_in(&tables.concat(), server.port())
}

pub fn drops_in(table: &str, port: u16) -> Option<u64> {
    let port = format!(":{port:04X}");
    let drops_of = |line: &str| {
        let mut fields = line.split_whitespace();
        let (local, remote) = (fields.nth(1)?, fields.next()?);
        let is_server = local.ends_with(&port) && remote.ends_with(":0000");
        fields.last().filter(|_| is_server)?.parse::<u64>().ok()
    };
    table.lines().filter_map(drops_of).reduce(u64::saturating_add)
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
}
