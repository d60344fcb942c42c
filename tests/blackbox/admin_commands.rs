//! `clients`, `exports`, `locks`, `kick` and `reload`.

use std::fs;

use pacenfs::store::MemoryStore;
use pacenfs_xdr::mount::{Path, UnmountArgs};
use pacenfs_xdr::nlm::Status;
use serde_json::{Value, json};
use support::Transport::{Tcp, Udp};
use support::{Account, EXPORT, Op, Process, Spy, TestServer, User, wait_until};

use crate::admin_support::{json, run, text};
use crate::config_support::{Site, client_at, serve};
use crate::locks_mock::Machine;
use crate::locks_support::{ALL, Kind, Locker, answer_grant};

const A: &str = "[[export]]\npath = 'a'\nmount_as = '/a'\nallow = '127.0.0.0/8'\n\
                 insecure = true\nsquash = 'none'\n";

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

/// The addresses in the state directory's lists of mounts.
fn saved_mounts(server: &support::Process) -> Vec<String> {
    let folders = std::fs::read_dir(server.state_home().join("pacenfs")).unwrap().flatten();
    let lists = folders.flat_map(|folder| std::fs::read_to_string(folder.path().join("mounts")));
    let lists = String::from_iter(lists);
    lists.split_whitespace().filter(|word| word.starts_with("127.")).map(Into::into).collect()
}

#[test]
fn clients_are_listed_though_idle_and_their_mounts_survive_a_crash() {
    let (_site, server) = serve(A);
    let [tcp, udp, gone] =
        [(2, Tcp), (3, Udp), (4, Udp)].map(|(at, on)| client_at(at, &server, on));
    [&tcp, &udp, &gone].iter().for_each(|client| _ = client.mount("/a").unwrap());
    wait_until("all three are saved", || saved_mounts(&server).len() == 3);
    gone.call(&UnmountArgs { path: Path::new(b"/a") });
    let log = server.stderr();
    assert!(
        log.contains(" mounted client=127.0.0.2:") && log.contains("unmounted client=127.0.0.4:")
    );

    wait_until("the list is saved", || saved_mounts(&server) == ["127.0.0.2", "127.0.0.3"]);
    let server = server.restart();
    let _silent = client_at(5, &server, Tcp);
    wait_until("it is accepted", || json(&server, "status")["connections"] == 1);
    let clients = json(&server, "clients");
    assert_eq!(column(&clients, "address"), json!(["127.0.0.2", "127.0.0.3", "127.0.0.5"]));
    assert_eq!(column(&clients, "mounts"), json!([["/a"], ["/a"], []]));
    assert_eq!(column(&clients, "connections"), json!([0, 0, 1]));
    assert_eq!(json(&server, "exports")[0]["mounts"], 2);
}

#[test]
fn clients_mount_and_work_while_the_list_of_mounts_cannot_be_saved() {
    let site = crate::config_support::Site::new(support::Account::current(), A);
    let server = site.serve(&["--state-dir", &site.path("state")]);
    // To open it for writing waits for a reader.
    let draft = site.state_folder().join("mounts.new");
    assert!(std::process::Command::new("mkfifo").arg(&draft).status().unwrap().success());
    for host in 2..50 {
        let client = client_at(host, &server, Tcp);
        client.create(client.mount("/a").unwrap(), host.to_string()).unwrap();
        client.call(&UnmountArgs { path: Path::new(b"/a") });
    }
    assert!(std::fs::read_to_string(draft).unwrap().starts_with("pacenfs mounts"));
}

#[test]
fn a_list_of_mounts_that_could_not_be_saved_is_saved_once_it_can_be() {
    let site = crate::config_support::Site::new(support::Account::current(), A);
    let server = site.serve(&["--state-dir", &site.path("state")]);
    let [draft, list] = ["mounts.new", "mounts"].map(|name| site.state_folder().join(name));
    std::fs::create_dir(&draft).unwrap();
    client_at(2, &server, Tcp).mount("/a").unwrap();
    wait_until("it fails", || server.stderr().contains("cannot save the list of mounts"));
    std::fs::remove_dir(draft).unwrap();
    let is_saved = || std::fs::read_to_string(&list).is_ok_and(|it| it.contains("127.0.0.2"));
    wait_until("the list is saved", is_saved);
}

#[test]
fn exports_name_their_clients_as_a_configuration_would() {
    let (_site, server) =
        serve("[[export]]\npath = 'a'\nallow = ['local', '10.0.0.0/8']\ndeny = '10.1.0.0/16'");
    let clients = json!(["local", "10.0.0.0/8", "!10.1.0.0/16"]);
    assert_eq!(json(&server, "exports")[0]["clients"], clients);
}

#[test]
fn a_kick_closes_one_clients_connections_and_forgets_its_mounts_for_good() {
    let (_site, server) = serve(A);
    let [first, second, other] = [2, 2, 3].map(|host| client_at(host, &server, Tcp));
    let [_, _, root] = [&first, &second, &other].map(|client| client.mount("/a").unwrap());
    let said = text(&server, &["kick", "::ffff:127.0.0.2"]);
    assert!(said.contains("Closed 2 connections and forgot 1 mount of 127.0.0.2"), "{said}");
    assert!(first.wire().is_closed() && second.wire().is_closed());
    other.getattr(root).unwrap();
    assert_eq!(
        [["kick", "127.0.0.9"], ["kick", "nobody"]].map(|it| run(&server, &it).code),
        [1, 2]
    );
    wait_until("the list is saved", || saved_mounts(&server) == ["127.0.0.3"]);
    assert_eq!(column(&json(&server.restart(), "clients"), "address"), json!(["127.0.0.3"]));
}

#[test]
fn a_dead_clients_lock_is_found_and_freed_and_its_waiter_gets_it() {
    for source in ["path = 'a'", "memory = '1MiB'"] {
        let (machines, port) = Machine::several::<2>();
        let config = format!("callback_port = {port}\n{}", A.replace("path = 'a'", source));
        let (site, server) = serve(&config);
        let nfs = server.client(Tcp);
        let file =
            nfs.create(nfs.mkdir(nfs.mount("/a").unwrap(), "d").unwrap(), b"f\n\xff").unwrap();
        let [mut dead, waiter] =
            [0, 1].map(|at| Locker::new(&machines[at], server.addr(), Tcp, file));
        dead.name = "\x1b[2J";
        dead.take(Kind::Write, 0..10);
        waiter.take(Kind::Read, 20..30);
        waiter.wait(Kind::Write, ALL);

        let [dead_at, waiter_at] = machines.each_ref().map(|machine| machine.address.to_string());
        let export = if source.contains("memory") { "/a".into() } else { site.path("a") };
        let listed = &json(&server, "locks")[0];
        assert_eq!(listed["path"], format!("{export}/d/f\n\\xff"));
        assert_eq!(column(&listed["holders"], "address"), json!([dead_at, waiter_at]));
        assert_eq!(column(&listed["holders"], "kind"), json!(["write", "read"]));
        assert_eq!(column(&listed["waiters"], "end"), json!([null]));
        assert!(listed["holders"][0]["age_seconds"].as_f64() > Some(0.0));
        let table = text(&server, &["locks"]);
        assert_eq!(table.lines().count(), 4, "{table}");
        assert!(table.contains(r"/d/f\n\xff") && table.contains(r"\u{1b}[2J"), "{table}");

        assert!(text(&server, &["kick", &dead_at]).contains("It keeps 1 lock."));
        assert!(text(&server, &["locks", "free", &dead_at]).contains("Freed 1 lock"));
        answer_grant(&machines[1], waiter.wait_args(Kind::Write, ALL), Status::Granted);
        assert_eq!(run(&server, &["locks", "free", &dead_at]).code, 1);
    }
}

#[test]
fn locks_are_listed_without_a_path_while_their_store_hangs() {
    let spy = Spy::new(MemoryStore::new(1 << 20));
    let server = TestServer::of(spy.clone());
    let (nfs, root) = server.mounted(Tcp);
    Locker::without_machine(server.addr(), nfs.create(root, "file").unwrap()).take(Kind::Read, ALL);
    let _gate = spy.hold(Op::Attributes);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let [file] = &runtime.block_on(server.handle().locks()).unwrap()[..] else {
        panic!("one file")
    };
    assert_eq!((file.export.to_str(), &file.path, file.held.len()), (Some(EXPORT), &None, 1));
}

#[test]
fn reload_exits_with_the_result_and_a_failure_is_told_until_one_succeeds() {
    let (site, server) = serve(A);
    site.write(&format!("{A}read_onyl = true\n"));
    let failed = run(&server, &["reload"]);
    assert!(failed.code == 1 && failed.stderr.contains("file:7: unknown key"), "{failed:?}");
    assert_eq!(column(&json(&server, "status")["findings"], "kind"), json!(["reload_failed"]));
    assert!(text(&server, &["status"]).contains("file:7: unknown key"));
    assert!(text(&server, &["top", "--interval", "100ms"]).contains("! The last reload failed"));

    site.write(&A.replace("'/a'", "'/new'"));
    assert_eq!(text(&server, &["reload"]), "Reloaded.\n");
    server.client(Tcp).mount("/new").unwrap();
    assert_eq!(json(&server, "status")["findings"], json!([]));

    let without_file = run(&Process::serve(Account::current(), ["--memory"]), &["reload"]);
    assert!(without_file.code == 1 && without_file.stderr.contains("nothing to reload"));
}

#[test]
fn a_line_that_keeps_its_old_rules_makes_the_reload_fail() {
    let site = Site::new(Account::current(), "$D/a localhost(rw)\n$D/b localhost(rw)\n");
    let server = site.serve(&[]);
    site.write("$D/a localhost(rw)\n$D/b localhost(r0)\n");
    let ran = run(&server, &["reload"]);
    assert!(ran.code == 1 && ran.stderr.contains("keeps its old rules"), "{ran:?}");
    assert_eq!(column(&json(&server, "status")["findings"], "kind"), json!(["reload_failed"]));
}

#[test]
fn each_export_has_its_state_and_figures() {
    let more = "[[export]]\npath = 'b'\nmount_point = true\n\
                [[export]]\nmemory = '1MiB'\nmount_as = '/m'\nsquash = 'none'\n";
    let (site, server) = serve(&format!("{A}{more}"));
    fs::write(site.path("a/file"), "hello").unwrap();
    let client = server.client(Tcp).acting_as(User::new(7, 7));
    client.read(client.lookup(client.mount("/a").unwrap(), "file").unwrap(), 0, 3).unwrap();

    let exports = json(&server, "exports");
    assert_eq!(column(&exports, "path"), json!([site.path("a"), site.path("b"), "/m"]));
    assert_eq!(column(&exports, "read_bytes"), json!([3, 0, 0]));
    assert_eq!(
        (&exports[1]["state"], &exports[2]["size_bytes"]),
        (&json!("withheld"), &json!(1 << 20))
    );
    let table = text(&server, &["exports"]);
    assert!(
        table.contains("127.0.0.0/8") && table.contains("is withheld: it waits until"),
        "{table}"
    );
}
