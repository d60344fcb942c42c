//! Clients that send or read slowly, on real sockets.

use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use pacenfs::PacingConfig;
use pacenfs::store::MemoryStore;
use pacenfs_xdr::nfs::{ReadArgs, Stable};
use support::Transport::Tcp;
use support::{Client, Fh, TestServer, builder, export, fragment, pattern};

const MIB: usize = 1 << 20;
const TOTAL: usize = 32 * MIB;

/// A server, and a file of 1 MiB on it.
fn serving(stall_timeout: Duration) -> (TestServer, Fh) {
    let mut pacing = PacingConfig::default();
    (pacing.tcp_total_bytes, pacing.tcp_stall_timeout) = (TOTAL, stall_timeout);
    let store = MemoryStore::new(8 << 20);
    let server = TestServer::start(builder().export(export(store)).pacing(pacing));
    let (client, root) = server.mounted(Tcp);
    let file = client.put(root, "file", pattern(MIB));
    (server, file)
}

fn client_at(host: u8, server: &TestServer) -> Client {
    Client::connect_from(SocketAddr::from(([127, 0, 0, host], 0)), server.addr(), Tcp)
}

fn write_and_read(client: &Client, file: Fh) {
    let data = pattern(MIB);
    assert_eq!(client.write(file, 0, &data).unwrap().count as usize, MIB);
    assert!(client.read(file, 0, MIB as u32).unwrap().0 == data);
}

/// A client that asks for `count` replies, and reads none. Each fits in the server's send queue.
fn not_reading(server: &TestServer, file: Fh, count: usize) -> Client {
    let client = server.client(Tcp);
    client.wire().socket().set_recv_buffer_size(4096).unwrap();
    for _ in 0..count {
        client.start(&ReadArgs { file: file.arg(), offset: 0, count: 256 << 10 });
    }
    client
}

#[test]
fn slow_senders_keep_out_no_one_at_their_address_or_another() {
    let (server, file) = serving(Duration::from_secs(3600));
    let crowd: Vec<_> = (0..40).map(|_| client_at(2, &server)).collect();
    let write = crowd[0].prepare(&file.write(0, &pattern(MIB), Stable::Unstable));
    let (record, is_done) = (fragment(&write.bytes, true), AtomicBool::new(false));
    let send = |piece: &[u8]| crowd.iter().for_each(|slow| drop(slow.wire().send_raw(piece)));
    // They begin briskly, and then keep just above what counts as standing still.
    let (start, rest) = record.split_at(20 << 10);
    send(start);
    thread::scope(|scope| {
        scope.spawn(|| {
            // A socket that is not read must not hold up the others.
            crowd.iter().for_each(|slow| slow.wire().socket().set_nonblocking(true).unwrap());
            for piece in rest.chunks(3 << 10).take_while(|_| !is_done.load(Relaxed)) {
                send(piece);
                thread::sleep(Duration::from_millis(200));
            }
        });
        for host in [3, 2] {
            write_and_read(&client_at(host, &server), file);
        }
        is_done.store(true, Relaxed);
    });
}

#[test]
fn clients_that_do_not_read_keep_out_no_one() {
    let (server, file) = serving(Duration::from_secs(3600));
    let _crowd: Vec<_> = (0..40).map(|_| not_reading(&server, file, 12)).collect();
    write_and_read(&server.client(Tcp), file);
}

/// The fallbacks for other systems cannot see a send queue.
#[cfg(target_os = "linux")]
mod in_the_kernel {
    use std::net::Shutdown;

    use support::{IS_PORTABLE, wait_until};

    use super::*;

    /// What the server's sockets have yet to deliver, closed ones included.
    fn send_queues(server: &TestServer) -> usize {
        let local = format!("0100007F:{:04X}", server.addr().port());
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        // The table may list a socket twice while others come and go.
        let queues: std::collections::HashMap<_, _> = rows
            .filter(|row| row[1] == local && row[3] != "0A")
            .map(|row| (row[2], usize::from_str_radix(&row[4][..8], 16).unwrap()))
            .collect();
        queues.values().sum()
    }

    #[test]
    fn unread_replies_stay_within_the_bound() {
        if IS_PORTABLE {
            return;
        }
        let (server, file) = serving(Duration::from_secs(3600));
        let _crowd: Vec<_> = (0..100).map(|_| not_reading(&server, file, 12)).collect();
        wait_until("some have had their turn", || {
            assert!(send_queues(&server) <= TOTAL);
            server.stats().pacing.stalled_connections >= 13
        });
    }

    #[test]
    fn an_unread_reply_is_thrown_away_at_the_stall_timeout() {
        if IS_PORTABLE {
            return;
        }
        for has_closed_its_side in [false, true] {
            let (server, file) = serving(Duration::from_secs(1));
            let client = not_reading(&server, file, 1);
            if has_closed_its_side {
                client.wire().socket().shutdown(Shutdown::Write).unwrap();
            }
            wait_until("it is hung up on", || server.stats().pacing.stalled_connections == 1);
            wait_until("its memory is free", || server.stats().pacing.tcp_bytes == 0);
            assert_eq!(send_queues(&server), 0);
        }
    }

    #[test]
    fn a_client_that_goes_away_with_replies_unread_frees_their_memory() {
        if IS_PORTABLE {
            return;
        }
        let (server, file) = serving(Duration::from_secs(3600));
        let client = not_reading(&server, file, 1);
        client.wire().socket().shutdown(Shutdown::Write).unwrap();
        wait_until("the reply waits", || send_queues(&server) > 0);
        drop(client);
        wait_until("it is forgotten", || {
            let stats = server.stats().pacing;
            (stats.connections, stats.tcp_bytes) == (0, 0)
        });
    }
}
