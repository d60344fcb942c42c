//! A UDP server whose calls must not run twice, and a client that sends one again.

use std::io;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use pacenfs_drc::{Begin, Cache, Config, Fingerprinter};

/// Answers `calls` datagrams, each with the next ticket unless it is a copy.
fn sell_tickets(socket: &UdpSocket, calls: usize) -> io::Result<()> {
    let cache = Cache::new(Config::new(4096));
    // A real server draws its key at random.
    let fingerprinter = Fingerprinter::new(*b"use random bytes");
    let (start, mut tickets, mut buffer) = (Instant::now(), 0, [0; 512]);
    for _ in 0..calls {
        let (length, client) = socket.recv_from(&mut buffer)?;
        let parts = [client.to_string().into_bytes(), buffer[..length].to_vec()];
        let call = fingerprinter.fingerprint(&[&parts[0], &parts[1]], &[]);
        match cache.begin(call, start.elapsed()) {
            Begin::New(guard) => {
                tickets += 1;
                let reply = format!("ticket {tickets}");
                guard.complete(reply.as_bytes(), start.elapsed());
                socket.send_to(reply.as_bytes(), client)?;
            }
            Begin::Done(reply) => _ = socket.send_to(&reply, client)?,
            // It must not run now. The client will ask again.
            Begin::Running | Begin::Full | Begin::TooLarge => {}
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let (server, client) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    client.connect(server.local_addr()?)?;
    client.set_read_timeout(Some(Duration::from_secs(30)))?;
    let exchanges = [("xid 1", "ticket 1"), ("xid 1", "ticket 1"), ("xid 2", "ticket 2")];
    for (call, _) in exchanges {
        client.send(call.as_bytes())?;
    }
    sell_tickets(&server, exchanges.len())?;
    for (call, expected) in exchanges {
        let mut buffer = [0; 512];
        let length = client.recv(&mut buffer)?;
        println!("{call}: {}", buffer[..length].escape_ascii());
        assert_eq!(&buffer[..length], expected.as_bytes());
    }
    Ok(())
}
