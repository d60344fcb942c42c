//! `pacenfs bench` with a workload from the command line, against good servers and bad ones.

use std::fs;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::Path;

use pacenfs::store::{Error, LocalStore, MemoryStore};
use rustix::process::Signal;
use serde_json::Value;
use support::{Account, Canned, EXPORT, Op, Process, Quirk, Spy, TestServer, wait_until};
use tempfile::TempDir;

/// Starts `pacenfs bench` with the words of `args`.
pub fn start(args: &str) -> Process {
    let mut command = Account::current().pacenfs();
    command.arg("bench").args(args.split_whitespace());
    Process::spawn(command)
}

/// The standard output of a run that must succeed.
#[track_caller]
pub fn output(args: &str) -> String {
    let mut bench = start(args);
    assert_eq!(bench.wait().code(), Some(0), "{args}");
    assert_eq!(bench.stderr(), "", "no progress is shown where there is no terminal");
    bench.stdout()
}

#[track_caller]
pub fn report(args: &str) -> Value {
    serde_json::from_str(&output(&format!("{args} --json"))).unwrap()
}

#[track_caller]
pub fn assert_fails(args: &str, code: i32, cause: &str) {
    let mut bench = start(args);
    assert_eq!(bench.wait().code(), Some(code), "{args}");
    assert!(bench.stderr().contains(cause), "{args}: expected {cause:?}");
    assert!(!(bench.stdout() + &bench.stderr()).contains('\x1b'));
}

pub fn url(addr: SocketAddr) -> String {
    format!("nfs://{addr}{EXPORT}")
}

fn canned(quirk: Quirk) -> String {
    url(Canned::start(quirk))
}

fn is_empty(dir: impl AsRef<Path>) -> bool {
    fs::read_dir(dir).unwrap().next().is_none()
}

/// A server of an empty directory.
struct Served {
    server: TestServer,
    spy: Spy,
    dir: TempDir,
    _state: TempDir,
}

impl Served {
    fn start() -> Self {
        let (dir, state) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let spy = Spy::new(LocalStore::open(dir.path()).unwrap());
        let export = support::export(spy.clone()).state_dir(state.path());
        Self {
            server: TestServer::start(support::builder().export(export)),
            spy,
            dir,
            _state: state,
        }
    }
}

#[test]
fn each_operation_makes_its_own_calls_on_both_transports_and_leaves_nothing() {
    let served = Served::start();
    for (operation, procedures) in [
        ("null", &["NULL"][..]),
        ("getattr", &["GETATTR"]),
        ("lookup", &["LOOKUP"]),
        ("access", &["ACCESS"]),
        ("metadata", &["ACCESS", "GETATTR", "LOOKUP"]),
        ("read", &["READ"]),
        ("random-read", &["READ"]),
        ("write", &["COMMIT", "WRITE"]),
        ("random-write", &["COMMIT", "WRITE"]),
        ("stable-write", &["WRITE"]),
        ("database", &["COMMIT", "READ", "WRITE"]),
        ("create", &["CREATE"]),
        ("readdirplus", &["READDIRPLUS"]),
    ] {
        for transport in ["tcp", "udp"] {
            let small = "--calls 41 --clients 2 --files 3 --size 5001 --file-size 64KiB";
            let url = url(served.server.addr());
            let report = report(&format!("{url} --op {operation} --transport {transport} {small}"));
            let seen = report["procedures"].as_object().unwrap();
            assert_eq!(seen.keys().collect::<Vec<_>>(), procedures, "{operation}");
            let measured = seen.iter().filter(|(name, _)| *name != "COMMIT");
            assert_eq!(measured.map(|(_, its)| its["calls"].as_u64().unwrap()).sum::<u64>(), 41);
            assert!(is_empty(&served.dir), "{operation} over {transport}");
        }
    }
}

#[test]
fn the_json_has_its_documented_keys_and_they_add_up() {
    let report = report("--memory --op write --size 4KiB --clients 3 --calls 300");
    let keys =
        |value: &Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
    let expected = "bystanders bytes bytes_per_second calls calls_per_second entries entries_per_second \
        errors fairness faults figures format label procedures resends seconds sent started store workload";
    assert_eq!(keys(&report), expected);
    let writes = &report["procedures"]["WRITE"];
    assert_eq!(keys(writes), "calls max_us mean_us p50_us p90_us p999_us p99_us resends");
    assert_eq!([&report["format"], &writes["calls"], &report["bytes"]], [1, 300, 300 * 4096]);
    let number = |value: &Value| value.as_f64().unwrap();
    let bytes = number(&report["bytes_per_second"]) * number(&report["seconds"]);
    assert_eq!(bytes.round(), 300.0 * 4096.0);
    let latencies = ["p50_us", "p90_us", "p99_us", "max_us"].map(|key| number(&writes[key]));
    assert!(latencies[0] > 0.0 && latencies.is_sorted(), "{latencies:?}");
}

#[test]
fn with_no_url_it_starts_a_server_and_removes_its_files_as_any_user() {
    let (account, dir) = (Account::ordinary(), Account::ordinary().temp_dir());
    let mut command = account.pacenfs();
    command.args(["bench", "--duration", "50ms", "--file-size", "64KiB", "--dir"]).arg(dir.path());
    let mut bench = Process::spawn(command);
    assert!(bench.wait().success());
    for text in ["random-read of 8 KiB over TCP: 4 clients", "calls/s", "Jain", "READ", "p99"] {
        assert!(bench.stdout().contains(text), "{text}");
    }
    assert!(is_empty(&dir));
}

#[test]
fn a_listing_of_many_pages_counts_each_entry_once() {
    let report = report("--memory --op readdirplus --entries 1000 --transport udp --calls 2");
    assert_eq!(report["entries"], 2000);
    assert!(report["calls"].as_u64().unwrap() > 2);
}

#[test]
fn calls_are_spread_over_the_files() {
    let spy = Spy::new(MemoryStore::new(1 << 24));
    let server = TestServer::of(spy.clone());
    output(&format!(
        "{} --op random-read --files 20 --file-size 8KiB --calls 500",
        url(server.addr())
    ));
    let files: std::collections::HashSet<_> =
        spy.events(Op::Read).iter().map(|read| read.id).collect();
    assert_eq!(files.len(), 20);
}

#[test]
fn ctrl_c_removes_the_scratch_folder() {
    let served = Served::start();
    let mut bench = start(&format!("{} --op create --duration 25s", url(served.server.addr())));
    wait_until("files are being made", || served.spy.count(Op::Create) > 50);
    bench.signal(Signal::INT);
    assert_eq!(bench.wait().code(), Some(1));
    assert_eq!(bench.stderr(), "pacenfs: interrupted\n");
    assert!(is_empty(&served.dir));
}

#[test]
fn a_failure_is_named_and_the_scratch_folder_still_goes() {
    let served = Served::start();
    served.spy.fail(Op::Write, Error::NoSpace);
    // One fails while it prepares its files, and the other while it measures.
    for operation in ["read", "write"] {
        let args =
            format!("{} --op {operation} --file-size 8KiB --calls 9", url(served.server.addr()));
        assert_fails(&args, 1, "WRITE failed: NFS3ERR_NOSPC");
        assert!(is_empty(&served.dir));
    }
}

#[test]
fn transfers_are_cut_to_what_fsinfo_allows() {
    let report =
        report(&format!("{} --size 64KiB --file-size 64KiB --calls 8", canned(Quirk::Takes(1024))));
    assert_eq!([&report["workload"]["size"], &report["bytes"]], [1024, 8 * 1024]);
}

#[test]
fn a_short_transfer_is_followed_by_the_rest() {
    let report = report(&format!(
        "{} --size 1KiB --file-size 4KiB --calls 8",
        canned(Quirk::ShortTransfers)
    ));
    assert_eq!([&report["bytes"], &report["errors"]], [8 * 1024, 0]);
}

#[test]
fn mount_may_have_a_port_of_its_own() {
    let nfs = canned(Quirk::LacksMount);
    assert_fails(&nfs, 1, "--mount-port");
    let port = Canned::start(Quirk::None).port();
    assert_eq!(report(&format!("{nfs} --mount-port {port} --op getattr --calls 5"))["calls"], 5);
}

#[test]
fn a_server_that_misbehaves_fails_the_run() {
    for (quirk, args, cause) in [
        (Quirk::IgnoresOffsets, "--op read", "the data is not what was written"),
        (Quirk::Reboots, "--op write", "the write verifier changed"),
        (Quirk::NeverSyncs, "--op stable-write", "less stable"),
        (Quirk::ListsForEver, "--op readdirplus --entries 5", "does not have each file once"),
        (Quirk::None, "--op readdirplus --entries 5", "does not have each file once"),
        (Quirk::FallsSilent, "--op getattr --timeout 2s", "no reply for 2s"),
        (Quirk::HangsUp, "--op getattr", "closed the connection"),
        (Quirk::Babbles, "--op getattr", "malformed"),
    ] {
        assert_fails(&format!("{} {args} --file-size 64KiB --calls 8", canned(quirk)), 1, cause);
    }
}

#[test]
fn a_server_that_never_answers_is_given_up_on() {
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    for (transport, addr) in [("tcp", tcp.local_addr()), ("udp", udp.local_addr())] {
        let args = format!("{} --transport {transport} --timeout 200ms", url(addr.unwrap()));
        assert_fails(&args, 1, "no reply for 200ms");
    }
}

#[test]
fn an_unknown_export_is_named() {
    let server = TestServer::of(MemoryStore::new(1 << 20));
    assert_fails(
        &format!("nfs://{}/else%1bwhere", server.addr()),
        1,
        "cannot mount /else\\x1bwhere",
    );
}

#[test]
#[ignore = "needs IPv6 loopback"]
fn a_url_may_have_an_ipv6_address() {
    let export = support::export(MemoryStore::new(1 << 20));
    let server =
        TestServer::start(support::builder().listen("[::1]:0".parse().unwrap()).export(export));
    for transport in ["tcp", "udp"] {
        let args = format!("{} --op getattr --calls 5 --transport {transport}", url(server.addr()));
        assert_eq!(report(&args)["calls"], 5);
    }
}

#[test]
fn bad_usage_exits_2_and_says_what_is_wrong() {
    for (args, cause) in [
        ("--size 0", "from 1 byte to 1MiB"),
        ("--size 8parsecs", "8KiB"),
        ("--duration soon", "50ms"),
        ("--clients 0", "--clients"),
        ("--no-window", "--transport udp"),
        ("--file-size 1", "at least --size"),
        ("--mount-port 1", "need a URL"),
        ("nfs://127.0.0.1", "path is missing"),
        ("brust", "burst, resend"),
        ("burst resend", "one scenario"),
        ("burst --op read", "its own workload"),
        ("burst --part none", "it has 1x8k"),
        ("--scale 0.5", "need a scenario"),
    ] {
        assert_fails(args, 2, cause);
    }
}

#[test]
fn an_existing_folder_is_listed_and_left_as_it_is() {
    let served = Served::start();
    let folder = served.dir.path().join("mine");
    fs::create_dir(&folder).unwrap();
    for name in ["a", "b", "c"] {
        fs::write(folder.join(name), name).unwrap();
    }
    let list = format!("{} --op readdirplus --calls 2 --existing mine", url(served.server.addr()));
    assert_eq!(report(&format!("{list} --entries 3"))["entries"], 6);
    assert_eq!(start(&format!("{list} --entries 4")).wait().code(), Some(1));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
    assert_eq!(fs::read_dir(served.dir.path()).unwrap().count(), 1);
}
