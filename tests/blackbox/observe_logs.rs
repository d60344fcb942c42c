//! What the server logs.

use pacenfs_xdr::mount::MountArgs;
use pacenfs_xdr::rpc::Target;
use rustix::process::Signal;
use serde_json::Value;
use support::Transport::Tcp;
use support::{Account, Call, Client, Process, User, wait_until};

fn serve(more: &[&str]) -> (Process, Client) {
    let server =
        Process::serve(Account::current(), ["--memory", "--no-root-squash"].iter().chain(more));
    let client = server.client(Tcp);
    (server, client)
}

/// Stops it, and returns its log but for mounts, and the warning that a host's small socket buffers
/// cause.
fn log_of(mut server: Process) -> Vec<String> {
    server.signal(Signal::TERM);
    assert!(server.wait().success());
    let is_usual = |line: &&str| {
        ["rmem_max", "INFO mounted", "still mounted"].iter().any(|it| line.contains(it))
    };
    server.stderr().lines().filter(|line| !is_usual(line)).map(Into::into).collect()
}

#[test]
fn a_healthy_server_logs_nothing_but_mounts() {
    let (server, client) = serve(&[]);
    let root = client.mount("/memory").unwrap();
    client.put(root, "file", "data");
    client.lookup(root, "missing").unwrap_err();
    assert_eq!(log_of(server), [""; 0]);
}

#[test]
fn each_refused_mount_gets_one_escaped_line_with_its_reason() {
    let (server, client) = serve(&[]);
    client.mount("/a\nb\x1b[2J").unwrap_err();
    client.mount("/memory/missing").unwrap_err();
    let old = Target { version: 4, ..Target::of::<MountArgs<'_>>() };
    client.exchange(&Call::raw(&User::root(), old, b""));
    let [unknown, missing, old] = &log_of(server)[..] else { panic!("three lines") };
    assert!(unknown.contains("not exported") && unknown.contains(r"/a\nb\x1b[2J"), "{unknown}");
    assert!(
        missing.contains("refused a mount") && missing.contains("/memory/missing"),
        "{missing}"
    );
    assert!(old.contains("refused a mount") && old.contains("vers=3"), "{old}");
}

#[test]
#[ignore = "needs root"]
fn another_local_account_is_refused_with_the_remedy() {
    let (server, _) = serve(&[]);
    let address = server.addr();
    let stranger = std::thread::spawn(move || {
        rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(54321)).unwrap();
        Client::connect(address, Tcp).mount("/memory").unwrap_err();
    });
    stranger.join().unwrap();
    assert!(log_of(server)[0].contains("--allow 127.0.0.1 serves every local account"));
}

#[test]
fn a_flood_is_cut_short_and_what_was_left_out_is_counted() {
    let (server, client) = serve(&["--log-format", "json"]);
    (0..100).for_each(|_| assert!(client.mount("/elsewhere").is_err()));
    let lines: Vec<Value> = log_of(server).iter().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines.len(), 21);
    assert_eq!((&lines[0]["level"], &lines[0]["path"]), (&"WARN".into(), &"/elsewhere".into()));
    assert_eq!(lines[20]["dropped"], 80);
    assert!(lines[20]["message"].as_str().unwrap().contains("refused a mount"));
}

#[test]
fn a_limit_is_told_each_time_that_it_is_reached() {
    for limit in ["--tcp-connections", "--tcp-address-connections"] {
        let (server, client) = serve(&[limit, "1"]);
        client.getattr(client.mount("/memory").unwrap()).unwrap();
        (0..3).for_each(|_| assert!(server.client(Tcp).wire().is_closed()));
        let log = log_of(server);
        assert_eq!(
            log.iter().filter(|line| line.contains("connections away")).count(),
            3,
            "{log:?}"
        );
    }
}

#[test]
fn each_call_that_finds_the_disk_full_is_a_warning() {
    let (server, client) = serve(&["--memory-size", "64KiB"]);
    let root = client.mount("/memory").unwrap();
    let file = client.create(root, "file").unwrap();
    (0..100).find(|page| client.write(file, page * 4096, [1; 4096]).is_err()).unwrap();
    (0..1000).find(|number| client.mkdir(root, number.to_string()).is_err()).unwrap();
    let log = log_of(server);
    let is_told = |line: &String| {
        line.contains("WARN a call failed: the disk is full") && line.ends_with("export=/memory")
    };
    assert!(log.len() == 2 && log.iter().all(is_told), "{log:?}");
}

#[test]
fn a_higher_level_silences_warnings() {
    let (server, client) = serve(&["--log-level", "error"]);
    client.mount("/elsewhere").unwrap_err();
    assert_eq!(log_of(server), [""; 0]);
}

#[test]
fn the_trace_has_every_call_between_two_signals() {
    let (mut server, client) = serve(&[]);
    let root = client.mount("/memory").unwrap();
    let mut toggle = |said| {
        server.signal(Signal::USR1);
        wait_until("the trace is toggled", || server.stderr().contains(said));
    };
    toggle("trace of calls is on");
    (0..300).for_each(|_| assert!(client.lookup(root, "a\nb").is_err()));
    toggle("trace of calls is off");
    client.getattr(root).unwrap();

    let log = log_of(server);
    assert_eq!(log.len(), 302);
    let parts = ["LOOKUP", r"name=a\nb", "NOENT", "service_us="];
    assert!(
        log[1..301].iter().all(|line| parts.iter().all(|part| line.contains(part))),
        "{}",
        log[1]
    );
}
