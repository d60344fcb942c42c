//! Counters, the metrics port and `top`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use pacenfs::store::MemoryStore;
use pacenfs::{PacingConfig, PacingMode, ProcedureStats};
use pacenfs_xdr::nfs::{self, ReadArgs, Stable};
use pacenfs_xdr::rpc::Target;
use support::Transport::{Tcp, Udp};
use support::{
    Account, Call, DEADLINE, Op, Process, Spy, TestServer, User, builder, export, wait_until,
};

fn stats_of(server: &TestServer, name: &str) -> ProcedureStats {
    server.stats().calls.procedures.into_iter().find(|procedure| procedure.name == name).unwrap()
}

/// A server of `/memory`, and its metrics port.
fn watched(more: &[&str]) -> (Process, SocketAddr) {
    let args = ["--memory", "--no-root-squash", "--metrics", "127.0.0.1:0"];
    let server = Process::serve(Account::current(), args.iter().chain(more));
    let address = metrics_port(&server);
    (server, address)
}

pub fn metrics_port(server: &Process) -> SocketAddr {
    let mut address = None;
    wait_until("it names the metrics port", || {
        let stdout = server.stdout();
        address = stdout
            .split_once("pacenfs top ")
            .and_then(|(_, rest)| rest.strip_suffix('\n')?.parse().ok());
        address.is_some()
    });
    address.unwrap()
}

pub fn http(address: SocketAddr, request: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

pub fn get(address: SocketAddr, path: &str) -> String {
    let response = http(address, &format!("GET {path} HTTP/1.1\r\nHost: here\r\n\r\n"));
    assert!(response.starts_with("HTTP/1.1 200 OK\r\n"), "{response}");
    response.split_once("\r\n\r\n").unwrap().1.into()
}

/// The metrics of a server that has written five bytes, read three and missed a name.
pub fn metrics_after_some_calls() -> String {
    let (server, address) = watched(&[]);
    let client = server.client(Tcp);
    let root = client.mount("/memory").unwrap();
    let file = client.put(root, "file", "hello");
    client.read(file, 2, 100).unwrap();
    client.lookup(root, "missing").unwrap_err();
    get(address, "/metrics")
}

fn pacenfs(args: &[&str]) -> Process {
    let mut command = Account::current().pacenfs();
    command.args(args);
    Process::spawn(command)
}

#[test]
fn calls_errors_bytes_and_clients_are_counted_on_both_transports() {
    let server = TestServer::of(MemoryStore::new(1 << 20));
    for transport in [Tcp, Udp] {
        let (client, root) = server.mounted(transport);
        let file = client.create(root, format!("{transport:?}")).unwrap();
        client.write_as(file, 0, b"hello", Stable::FileSync).unwrap();
        client.write(root, 0, "not to a directory").unwrap_err();
        client.read(file, 2, 100).unwrap();
        client.lookup(root, "missing").unwrap_err();
        client.mount("/elsewhere").unwrap_err();
        let read = Target::of::<ReadArgs<'_>>();
        client.exchange(&Call::raw(&User::root(), read, b""));
        client.exchange(&Call::raw(
            &User::root(),
            Target { version: nfs::VERSION + 1, ..read },
            b"",
        ));
    }
    let counted = |name| (stats_of(&server, name).calls, stats_of(&server, name).errors);
    assert_eq!(counted("CREATE"), (2, vec![]));
    assert_eq!(counted("LOOKUP"), (2, vec![("NOENT", 2)]));
    assert_eq!(counted("READ"), (4, vec![("GARBAGE_ARGS", 2)]));
    assert_eq!(counted("MNT"), (4, vec![("ACCES", 2)]));
    let calls = server.stats().calls;
    assert_eq!((calls.bytes_written, calls.bytes_read, calls.unsupported_calls), (10, 6, 2));
    let clients: Vec<_> = calls.clients.iter().map(|client| client.address).collect();
    assert_eq!(clients, [server.addr().ip()]);
}

#[test]
fn a_wait_for_the_store_is_service_time_and_a_wait_behind_it_is_queue_time() {
    let spy = Spy::new(MemoryStore::new(1 << 20));
    let mut pacing = PacingConfig::default();
    (pacing.mode, pacing.min_running, pacing.max_running) = (PacingMode::Fixed, 1, 1);
    let server = TestServer::start(builder().pacing(pacing).export(export(spy.clone())));
    let (client, root) = server.mounted(Tcp);
    let file = client.put(root, "file", "data");
    let read = ReadArgs { file: file.arg(), offset: 0, count: 4 };

    let gate = spy.hold(Op::Read);
    let start = Instant::now();
    client.start(&read);
    gate.wait_for(1);
    // Long enough that the second call is timed too.
    std::thread::sleep(Duration::from_millis(5));
    client.start(&read);
    wait_until("the second call is queued", || server.stats().pacing.queued_calls == 1);
    assert_eq!(stats_of(&server, "READ").running, 1);
    let held = Duration::from_millis(200);
    std::thread::sleep(held);
    gate.release();
    (0..2).for_each(|_| drop(client.receive()));

    let (stats, whole) = (stats_of(&server, "READ"), start.elapsed());
    for times in [stats.queue_time, stats.service_time] {
        assert_eq!(times.count(), 2);
        assert!((held..whole).contains(&times.sum()), "{times:?} in {whole:?}");
    }
}

#[test]
fn the_metrics_say_what_was_called() {
    let metrics = metrics_after_some_calls();
    let lookup = r#"{program="nfs",procedure="LOOKUP""#;
    for line in [
        &format!("pacenfs_calls_total{lookup}}} 1"),
        &format!(r#"pacenfs_call_errors_total{lookup},status="NOENT"}} 1"#),
        &format!(r#"pacenfs_call_service_seconds_bucket{lookup},le="30"}} 1"#),
        &format!(r#"pacenfs_call_queue_seconds_bucket{lookup},le="+Inf"}} 1"#),
        r#"pacenfs_drc_lookups_total{table="changes",result="miss"} 1"#,
        "pacenfs_written_bytes_total 5",
        "pacenfs_read_bytes_total 3",
        "pacenfs_tcp_connections 1",
        r#"pacenfs_export_written_bytes_total{export="/memory"} 5"#,
        r#"pacenfs_export_size_bytes{export="/memory"} 1073741824"#,
        r#"pacenfs_user_read_bytes_total{uid="0"} 3"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in\n{metrics}");
    }
}

#[test]
fn the_manual_lists_exactly_the_metrics_that_are_served() {
    let metrics = metrics_after_some_calls();
    let served = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let rows = include_str!("../../docs/operations.md").lines();
    let listed = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    let mut served: Vec<_> = served.collect();
    let mut listed: Vec<_> = listed.filter(|name| name.starts_with("pacenfs_")).collect();
    served.sort_unstable();
    listed.sort_unstable();
    assert_eq!(served, listed);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let mut promtool = Command::new("sh");
    let script = r#"printf %s "$0" | promtool check metrics"#;
    promtool.args(["-c", script, &metrics_after_some_calls()]);
    assert!(Process::spawn(promtool).wait().success());
}

#[test]
fn bad_requests_get_their_status_and_idle_connections_keep_no_one_out() {
    let (_server, address) = watched(&[]);
    let long = format!("GET /metrics HTTP/1.1\r\nCookie: {}\r\n\r\n", "a".repeat(9000));
    for (request, status) in [
        ("GET /other HTTP/1.1\r\n\r\n", "404"),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", "405"),
        ("\0\0\0\0", "400"),
        (&long, "431"),
    ] {
        assert!(http(address, request).starts_with(&format!("HTTP/1.1 {status} ")), "{status}");
    }
    assert!(http(address, "HEAD /metrics?x=1 HTTP/1.0\r\n\r\n").ends_with("close\r\n\r\n"));

    let idle: Vec<_> = (0..40).map(|_| TcpStream::connect(address).unwrap()).collect();
    assert_eq!(get(address, "/health"), "ok\n");
    idle[0].set_nonblocking(true).unwrap();
    assert_eq!((&idle[0]).read(&mut [0]).ok(), Some(0), "the oldest was closed");
}

#[test]
fn a_busy_metrics_port_gets_one_line_with_the_remedy() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let mut server =
        pacenfs(&["serve", "--memory", "--listen", "127.0.0.1:0", "--metrics", &address]);
    assert_eq!((server.wait().code(), server.stdout().as_str()), (Some(1), ""));
    let said = server.stderr();
    assert_eq!(said.lines().count(), 1);
    assert!(
        said.contains(&address) && said.contains("in use") && said.contains("--metrics"),
        "{said}"
    );
}

#[test]
fn top_shows_the_load_and_says_what_is_wrong() {
    let (server, address) = watched(&["--memory-size", "64KiB"]);
    let client = server.client(Tcp);
    let file = client.create(client.mount("/memory").unwrap(), "file").unwrap();
    let watch = |flag| {
        let mut top = pacenfs(&["top", &address.to_string(), flag]);
        wait_until("top ends", || {
            assert_eq!(client.write(file, 0, vec![1; 128 << 10]).err(), Some(nfs::Status::NoSpc));
            !top.is_running()
        });
        assert!(top.wait().success());
        top.stdout()
    };
    let text = watch("--once");
    assert!(text.contains("! A disk or a quota is full") && text.contains("\nWRITE "), "{text}");
    let report: serde_json::Value = serde_json::from_str(&watch("--json")).unwrap();
    assert_eq!(report["findings"][0]["kind"], "disk_full");
    assert_eq!(report["procedures"][0]["procedure"], "WRITE");
    assert!(report["procedures"][0]["calls_per_second"].as_f64() > Some(0.0));
    assert_eq!(report["clients"][0]["address"], "127.0.0.1");
    assert_eq!(report["users"][0]["uid"], 0);
    assert!(text.contains("\n/memory ") && text.contains("\nuid 0 "), "{text}");
}

#[test]
fn top_says_what_to_do_when_it_is_aimed_at_the_wrong_port() {
    let (server, _) = watched(&[]);
    // Bound, so that nothing else takes the port, but not listening.
    let deaf = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    deaf.bind(&SocketAddr::new(server.addr().ip(), 0).into()).unwrap();
    for (address, code, remedy) in [
        (
            deaf.local_addr().unwrap().as_socket().unwrap().to_string(),
            1,
            "start the server with --metrics",
        ),
        (server.addr().to_string(), 1, "not that of --listen"),
        ("9049".into(), 2, "such as 127.0.0.1:9049"),
    ] {
        let mut top = pacenfs(&["top", "--once", &address]);
        assert_eq!(top.wait().code(), Some(code));
        assert!(top.stderr().contains(remedy) && top.stderr().lines().count() == 1);
    }
}

#[test]
fn the_man_page_and_the_completions_have_the_flags() {
    let cases: [(&[&str], _); 4] = [
        (&["man"], r"\-\-metrics"),
        (&["completions", "bash"], "--metrics"),
        (&["completions", "zsh"], "--metrics"),
        (&["completions", "fish"], "-l metrics"),
    ];
    for (args, flag) in cases {
        let mut command = pacenfs(args);
        assert!(command.wait().success() && command.stdout().contains(flag), "{args:?}");
    }
    let dir = tempfile::tempdir().unwrap();
    assert!(pacenfs(&["man", "--out-dir", dir.path().to_str().unwrap()]).wait().success());
    let page = std::fs::read_to_string(dir.path().join("pacenfs-serve.1")).unwrap();
    assert!(page.contains(r"\-\-log\-level"));
}
