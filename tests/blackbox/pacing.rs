//! Bounds, backpressure and the order of service, with a store that is held still.

use std::net::{Ipv4Addr, SocketAddr};

use pacenfs::store::{Capabilities, MemoryStore, Store, Wrapper};
use pacenfs::{PacingConfig, PacingMode, PacingStats};
use pacenfs_xdr::nfs::{MkDirArgs, ReadArgs, Stable};
use support::*;

const KIB: usize = 1 << 10;

struct Paced {
    server: TestServer,
    spy: Spy,
    /// Of 128 KiB.
    file: Fh,
}

impl Paced {
    fn new(adjust: impl FnOnce(&mut PacingConfig)) -> Self {
        let (spy, mut config) = (Spy::new(MemoryStore::new(64 << 20)), PacingConfig::default());
        // However long the machine takes, held calls must not look stuck.
        config.stuck_timeout = 100 * DEADLINE;
        adjust(&mut config);
        let server = TestServer::start(builder().export(export(spy.clone())).pacing(config));
        let (nfs, root) = server.mounted(Transport::Tcp);
        let file = nfs.put(root, "file", pattern(128 * KIB));
        Self { server, spy, file }
    }

    fn stats(&self) -> PacingStats {
        self.server.stats().pacing
    }

    /// A client at 127.0.0.`host`.
    fn client(&self, host: u8, transport: Transport) -> Client {
        let source = SocketAddr::from((Ipv4Addr::new(127, 0, 0, host), 0));
        Client::connect_from(source, self.server.addr(), transport)
    }

    /// Sends READs of 32 KiB from `offset`, and does not wait.
    fn start_reads(&self, client: &Client, count: usize, offset: u64) {
        for _ in 0..count {
            client.start(&ReadArgs { file: self.file.arg(), offset, count: 32 << 10 });
        }
    }

    #[track_caller]
    fn wait_for_calls(&self, count: usize) {
        wait_until("the server has taken the calls in", || {
            let stats = self.stats();
            stats.queued_calls + stats.running_calls >= count
        });
    }
}

fn receive_successes(client: &Client, count: usize) {
    (0..count).for_each(|_| assert_eq!(client.receive().status(), Ok(())));
}

#[test]
fn a_udp_client_past_its_bound_is_shed_and_another_is_not() {
    let paced = Paced::new(|config| config.udp_client_calls = 4);
    let (greedy, modest) = (paced.client(2, Transport::Udp), paced.client(3, Transport::Udp));
    let gate = paced.spy.hold(Op::Read);
    paced.start_reads(&greedy, 50, 0);
    paced.start_reads(&modest, 2, 0);
    paced.wait_for_calls(6);
    wait_until("the rest are shed", || paced.stats().shed_calls == 46);
    gate.release();
    receive_successes(&greedy, 4);
    receive_successes(&modest, 2);
    greedy.null();
    assert_eq!((paced.spy.count(Op::Read), paced.stats().socket_drops), (6, 0));
}

#[test]
fn a_tcp_client_past_its_bound_waits_and_loses_nothing() {
    let bounds: [fn(&mut PacingConfig); 2] = [
        |config| config.tcp_connection_calls = 5,
        |config| config.tcp_connection_bytes = 190 * KIB,
    ];
    for bound in bounds {
        let paced = Paced::new(bound);
        let client = paced.client(2, Transport::Tcp);
        let gate = paced.spy.hold(Op::Read);
        paced.start_reads(&client, 40, 0);
        gate.wait_for(5);
        paced.client(3, Transport::Tcp).null();
        assert_eq!((paced.spy.count(Op::Read), paced.stats().queued_calls), (5, 0));
        gate.release();
        receive_successes(&client, 40);
        wait_until("its memory is given back", || paced.stats().tcp_bytes == 0);
    }
}

#[test]
fn getattr_passes_reads_that_fill_every_slot() {
    for transport in Transport::BOTH {
        let paced = Paced::new(|_| {});
        let client = paced.client(2, transport);
        let gate = paced.spy.hold(Op::Read);
        paced.start_reads(&client, 40, 0);
        paced.wait_for_calls(40);
        assert!(paced.stats().queued_calls > 0);
        assert_eq!(client.getattr(paced.file).map(|attr| attr.size), Ok(128 << 10));
        drop(gate);
    }
}

#[test]
fn reads_that_the_store_holds_for_one_client_keep_no_other_out() {
    let paced = Paced::new(|config| config.stuck_timeout = PacingConfig::default().stuck_timeout);
    let stuck = paced.client(2, Transport::Tcp);
    let gate = paced.spy.hold_first(16, Op::Read);
    paced.start_reads(&stuck, 16, 0);
    gate.wait_for(16);
    assert_eq!(paced.client(3, Transport::Tcp).contents(paced.file), Ok(pattern(128 * KIB)));
}

/// Where the last of a latecomer's 3 READs comes among its own and another client's 30.
fn last_place_of_a_latecomer(mode: PacingMode, transport: Transport) -> usize {
    let paced = Paced::new(|config| {
        (config.mode, config.min_running, config.max_running) = (mode, 1, 1);
    });
    let (early, late) = (paced.client(2, Transport::Tcp), paced.client(3, transport));
    let gate = paced.spy.hold(Op::Read);
    paced.start_reads(&early, 30, 0);
    paced.wait_for_calls(30);
    paced.start_reads(&late, 3, 1);
    paced.wait_for_calls(33);
    gate.release();
    receive_successes(&early, 30);
    receive_successes(&late, 3);
    let is_late = |read: &Event| read.range.is_some_and(|range| range.start == 1);
    1 + paced.spy.events(Op::Read).iter().rposition(is_late).expect("its READs reach the store")
}

#[test]
fn clients_take_turns_unless_pacing_is_off() {
    for transport in Transport::BOTH {
        assert!(last_place_of_a_latecomer(PacingMode::Adaptive, transport) <= 8);
    }
    assert_eq!(last_place_of_a_latecomer(PacingMode::Off, Transport::Tcp), 33);
}

#[test]
fn a_burst_at_a_stalled_store_overflows_the_socket_only_with_pacing_off() {
    if support::IS_PORTABLE {
        return;
    }
    for mode in [PacingMode::Off, PacingMode::Adaptive] {
        let paced =
            Paced::new(|config| (config.mode, config.socket_buffer) = (mode, Some(212_992)));
        let (client, data) = (paced.client(2, Transport::Udp), pattern(8 * KIB));
        let gate = paced.spy.hold(Op::Write);
        let writes_seen = || paced.server.stats().drc.writes.misses;
        for _ in 0..100 {
            let before = writes_seen();
            client.start(&paced.file.write(0, &data, Stable::Unstable));
            if mode == PacingMode::Adaptive {
                wait_until("the server has taken the call in", || writes_seen() > before);
            }
        }
        if mode == PacingMode::Off {
            wait_until("the socket drops some", || paced.stats().socket_drops > 0);
            continue;
        }
        gate.release();
        receive_successes(&client, 100);
        assert_eq!(paced.stats().socket_drops, 0);
    }
}

#[test]
fn udp_writes_are_advertised_to_fit_the_socket() {
    let paced = Paced::new(|config| config.socket_buffer = Some(212_992));
    let largest = |transport| {
        paced.client(2, transport).fsinfo(paced.file).map(|info| (info.read_max, info.write_max))
    };
    assert_eq!(largest(Transport::Udp), Ok((32 << 10, 4096)));
    assert_eq!(largest(Transport::Tcp), Ok((1 << 20, 1 << 20)));
}

#[test]
fn a_connection_that_stands_still_is_closed_and_an_idle_one_is_not() {
    let paced = Paced::new(|config| config.tcp_stall_timeout = std::time::Duration::ZERO);
    let (idle, halfway) = (paced.client(2, Transport::Tcp), paced.client(3, Transport::Tcp));
    idle.null();
    halfway.wire().send_raw(&fragment(&[0; 400], true)[..200]).expect("send half a record");
    assert!(halfway.wire().is_closed());
    idle.null();
    assert_eq!(paced.stats().stalled_connections, 1);
}

#[tokio::test]
async fn a_limit_that_could_serve_nothing_is_refused_by_name() {
    let mut config = PacingConfig::default();
    config.udp_client_calls = 0;
    let started = builder().export(export(MemoryStore::new(0))).pacing(config).start().await;
    let error = format!("{:?}", started.map(drop));
    assert!(error.contains("udp_client_calls is 0, but must be at least 1"), "{error}");
}

struct Batching(Spy);

impl Wrapper for Batching {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner().capabilities();
        capabilities.batch_len = 40;
        capabilities
    }
}

#[test]
fn a_store_gets_a_whole_batch_of_changes_at_once_unless_the_settings_forbid_it() {
    use PacingMode::{Adaptive, Fixed};
    // A client may get some slots beyond the limit, up to half of it.
    let cases = [(Adaptive, 512, 40..=50), (Adaptive, 30, 30..=30), (Fixed, 512, 16..=24)];
    for (pacing, most, running) in cases {
        let (spy, mut config) = (Spy::new(MemoryStore::new(1 << 20)), PacingConfig::default());
        (config.mode, config.max_running, config.stuck_timeout) = (pacing, most, 100 * DEADLINE);
        let server =
            TestServer::start(builder().export(export(Batching(spy.clone()))).pacing(config));
        let ((nfs, root), gate) = (server.mounted(Transport::Tcp), spy.hold(Op::Create));
        for name in 0..50 {
            nfs.start(&MkDirArgs { at: root.at(&name.to_string()), attr: mode(0o755) });
        }
        wait_until("all are taken in", || {
            let stats = server.stats().pacing;
            stats.running_calls + stats.queued_calls == 50 && running.contains(&stats.running_calls)
        });
        gate.release();
        receive_successes(&nfs, 50);
    }
}
