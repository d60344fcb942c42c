//! `--audit-log`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use pacenfs_xdr::nfs::{GetAttrArgs, LookupArgs, RenameArgs, Stable, Status, SymlinkArgs};
use pacenfs_xdr::nlm;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use serde_json::{Value, json};
use support::Transport::{Tcp, Udp};
use support::{Account, Fh, Process, User, mode, wait_until};

use crate::admin_support::{json, run, text};
use crate::config_support::{Site, client_at, serve};
use crate::locks_support::{ALL, Kind, Locker};

const A: &str = "audit_log = 'log'\n[[export]]\npath = 'a'\nmount_as = '/a'\nallow = '127.0.0.1'\n\
                 insecure = true\nsquash = 'none'\n";

fn lines(path: &str) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap();
    assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text:?}");
    text.lines().map(|line| line.parse().unwrap()).collect()
}

fn stop(server: &mut Process) {
    server.signal(Signal::TERM);
    assert!(server.wait().success());
}

/// Each line as its procedure or note, its paths below `export`, and its result.
fn summary(lines: &[Value], export: &str) -> Vec<String> {
    let words = |line: &Value| {
        let words = ["log", "procedure", "path", "target", "result"].map(|key| line[key].as_str());
        Vec::from_iter(words.into_iter().flatten()).join(" ").replace(&format!("{export}/"), "")
    };
    lines.iter().map(words).collect()
}

#[test]
fn each_change_has_a_line_with_its_whole_path_and_writes_are_summed() {
    for source in ["path = 'a'", "memory = '1MiB'"] {
        let (site, mut server) = serve(&A.replace("path = 'a'", source));
        let export = if source.contains("memory") { "/a".into() } else { site.path("a") };
        let nfs = server.client(Tcp);
        let root = nfs.mount("/a").unwrap();
        let dir = nfs.mkdir(root, "dir").unwrap();
        let file = nfs.create(dir, "file").unwrap();
        nfs.rename(root.at("dir"), root.at("moved")).unwrap();
        (0..3).for_each(|at| _ = nfs.write(file, at * 5, "hello").unwrap());
        nfs.contents(file).unwrap();
        nfs.setattr(file, mode(0o640)).unwrap();
        nfs.link(file, root, "link").unwrap();
        nfs.symlink(dir, "symlink", "../link").unwrap();
        nfs.remove(dir, "file").unwrap();
        nfs.rmdir(root, "moved").unwrap_err();
        stop(&mut server);

        let lines = lines(&site.path("log"));
        let mut found = summary(&lines, &export);
        // A machine that stalls may split the sum.
        found.dedup();
        let expected = [
            "start",
            "MNT /a OK",
            "MKDIR dir OK",
            "CREATE dir/file OK",
            "RENAME dir moved OK",
            "WRITE moved/file OK",
            "SETATTR moved/file OK",
            "LINK moved/file link OK",
            "SYMLINK moved/symlink ../link OK",
            "REMOVE moved/file OK",
            "RMDIR moved NOTEMPTY",
            "stop",
        ];
        assert_eq!(found, expected);
        let total = |key: &str| lines.iter().filter_map(|line| line[key].as_u64()).sum::<u64>();
        assert_eq!((total("calls"), total("bytes")), (3, 15));
        let set = lines.iter().find(|line| line["procedure"] == "SETATTR").unwrap();
        let facts = ["client", "uid", "export", "mode"].map(|key| set[key].clone());
        assert_eq!(facts, [json!("127.0.0.1"), json!(0), json!(export), json!("0640")]);
        assert_eq!(fs::metadata(site.path("log")).unwrap().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_path_is_found_after_a_crash_which_the_log_tells_of() {
    let (site, server) = serve(A);
    let nfs = server.client(Tcp);
    let dir = nfs.mkdir(nfs.mount("/a").unwrap(), "dir").unwrap();
    let file = nfs.create(dir, "file").unwrap();
    wait_until("it is logged", || fs::read_to_string(site.path("log")).unwrap().contains("CREATE"));
    fs::rename(site.path("a/dir"), site.path("a/moved")).unwrap();
    let mut server = server.restart();
    server.client(Tcp).write(file, 0, "data").unwrap();
    stop(&mut server);
    stop(&mut server.restart());

    let lines = lines(&site.path("log"));
    assert!(summary(&lines, &site.path("a")).contains(&"WRITE moved/file OK".into()), "{lines:?}");
    let doubts = Vec::from_iter(lines.iter().filter_map(|line| line["may_lack_lines"].as_bool()));
    assert_eq!(doubts, [false, true, false]);
}

#[test]
fn refusals_have_lines_and_strangers_cannot_multiply_them() {
    let (site, mut server) = serve(&format!("{A}read_only = true\n"));
    let nfs = server.client(Tcp).acting_as(User::new(7, 7));
    let root = nfs.mount("/a").unwrap();
    assert_eq!(nfs.create(root, "file"), Err(Status::RoFs));
    nfs.lookup(root, "missing").unwrap_err();
    nfs.mount("/elsewhere").unwrap_err();
    let began = std::time::Instant::now();
    for host in 2..102 {
        let stranger = client_at(host, &server, Udp);
        (0..3).for_each(|_| _ = stranger.call(&GetAttrArgs { object: root.arg() }));
    }
    stop(&mut server);

    let lines = lines(&site.path("log"));
    let found = summary(&lines, &site.path("a"));
    assert_eq!(
        found[2..5],
        ["CREATE file ROFS", "MNT /elsewhere ACCES", &format!("GETATTR {} DENIED", site.path("a"))]
    );
    assert_eq!((&lines[2]["uid"], &lines[4]["client"]), (&json!(7), &json!("127.0.0.2")));
    assert_eq!(lines.iter().filter_map(|line| line["calls"].as_u64()).sum::<u64>(), 301);
    // The bound holds for each span of 2 s.
    assert!((lines.len() as u64) < 40 * (1 + began.elapsed().as_secs() / 2), "{found:?}");
}

#[test]
fn a_denied_call_has_its_path_and_counts_once_though_it_arrives_in_pieces() {
    let (site, mut server) = serve(A);
    let nfs = server.client(Tcp);
    let dir = nfs.mkdir(nfs.mount("/a").unwrap(), "dir").unwrap();
    let file = nfs.create(dir, "file").unwrap();
    let stranger = client_at(2, &server, Tcp);
    stranger.call(&RenameArgs { from: dir.at("file"), to: dir.at("new") });
    stranger.call(&file.write(0, &vec![0; 1 << 20], Stable::Unstable));
    // Neither hides the next.
    let busy = client_at(3, &server, Tcp);
    (0..40).for_each(|name| _ = busy.call(&LookupArgs { what: dir.at(&name.to_string()) }));
    let (forged, attr) = (Fh::new(b"forged"), mode(0));
    client_at(4, &server, Tcp).call(&SymlinkArgs { at: forged.at("name"), attr, target: b"text" });
    stop(&mut server);

    let lines = lines(&site.path("log"));
    let of =
        |client: &str| Vec::from_iter(lines.iter().filter(|it| it["client"] == client).cloned());
    let (first, export) = (of("127.0.0.2"), site.path("a"));
    assert_eq!(
        summary(&first, &export),
        ["RENAME dir/file dir/new DENIED", "WRITE dir/file DENIED"]
    );
    assert!(first.iter().all(|it| it["export"] == export && it["calls"] == 1), "{first:?}");
    assert_eq!(summary(&of("127.0.0.4"), &export), ["SYMLINK DENIED"]);
}

#[test]
fn only_the_lock_calls_that_are_refused_have_lines() {
    let settings = "lock_limit = 2\ncallback_port = 0\n";
    let (site, mut server) = serve(&format!("{settings}{A}read_only = true\n"));
    fs::write(site.path("a/file"), "").unwrap();
    let nfs = server.client(Tcp);
    let file = nfs.lookup(nfs.mount("/a").unwrap(), "file").unwrap();
    let locker = Locker::without_machine(server.addr(), file);
    let request = || locker.lock_args(Kind::Write, ALL);
    assert_eq!(locker.status(&request()), nlm::Status::RoFs);
    locker.rpc.call(&nlm::LockMsgArgs { args: request() });
    client_at(2, &server, Tcp).call(&request());
    [0..1, 2..3].into_iter().for_each(|range| locker.take(Kind::Read, range));
    assert!(locker.sibling(2).sees(ALL).is_some());
    assert_eq!(locker.lock(Kind::Read, 4..5), nlm::Status::DeniedNoLocks);
    locker.unlock(ALL);
    stop(&mut server);

    let mut found = summary(&lines(&site.path("log")), &site.path("a"));
    found.retain(|line| !["start", "MNT /a OK", "stop"].contains(&&**line));
    found.sort();
    assert_eq!(
        found,
        ["LOCK file DENIED", "LOCK file DENIED_NOLOCKS", "LOCK file ROFS", "LOCK_MSG file ROFS"]
    );
}

#[test]
fn a_removed_log_is_begun_anew_and_a_name_cannot_pass_for_a_path() {
    let (site, mut server) = serve(A);
    let nfs = server.client(Tcp);
    let root = nfs.mount("/a").unwrap();
    nfs.mkdir(root, "first").unwrap();
    wait_until("it is logged", || fs::read_to_string(site.path("log")).unwrap().contains("first"));
    fs::remove_file(site.path("log")).unwrap();
    nfs.mkdir(root, "first/second").unwrap_err();
    wait_until("it is back", || fs::exists(site.path("log")).unwrap());
    stop(&mut server);
    let lines = lines(&site.path("log"));
    assert_eq!(lines[0]["procedure"], "MKDIR");
    assert_eq!(lines[0]["path"], site.path("a"));
}

#[test]
fn names_stay_text_whatever_bytes_they_hold() {
    let (site, mut server) = serve(&A.replace("path = 'a'", "memory = '1MiB'"));
    let nfs = server.client(Tcp);
    let (root, name) = (nfs.mount("/a").unwrap(), "é\"\\\n\x1b\x7f\u{9b}");
    nfs.create(root, name).unwrap();
    nfs.rename(root.at(name), root.at(b"\xff")).unwrap();
    stop(&mut server);
    let renamed = &lines(&site.path("log"))[3];
    let paths = ["path", "path_hex", "target", "target_hex"].map(|key| renamed[key].clone());
    assert_eq!(
        paths,
        [json!(format!("/a/{name}")), json!(null), json!("/a/\\xff"), json!("2f612fff")]
    );
}

#[test]
fn sighup_and_reload_open_it_again_and_the_old_file_stays_if_that_fails() {
    let site = Site::new(Account::current(), "");
    let (log, old) = (site.path("log"), site.path("old"));
    let flags = ["--memory", "--no-root-squash", "--audit-log", &log];
    let mut server = Process::serve(Account::current(), flags);
    let nfs = server.client(Tcp);
    let root = nfs.mount("/memory").unwrap();
    fs::rename(&log, &old).unwrap();
    fs::create_dir(&log).unwrap();
    let failed = run(&server, &["reload"]);
    assert!(failed.code == 1 && failed.stderr.contains("cannot open the audit log"), "{failed:?}");
    assert_eq!(json(&server, "status")["findings"][0]["kind"], "audit_log");
    nfs.create(root, "before").unwrap();
    wait_until("it is logged", || fs::read_to_string(&old).unwrap().contains("before"));

    fs::remove_dir(&log).unwrap();
    server.signal(Signal::HUP);
    wait_until("it is made anew", || fs::read(&log).is_ok_and(|it| it.ends_with(b"\n")));
    assert!(text(&server, &["status"]).contains("No sign of trouble"));
    nfs.create(root, "after").unwrap();
    stop(&mut server);
    assert_eq!(summary(&lines(&log), "/memory"), ["reopen", "CREATE after OK", "stop"]);
}

#[test]
#[cfg(target_os = "linux")]
fn lines_that_the_disk_refuses_are_kept_until_it_takes_them() {
    let (site, mut server) = serve(&A.replace("path = 'a'", "memory = '1MiB'"));
    let pid = Pid::from_raw(server.pid() as i32);
    let limit = |current| {
        rustix::process::prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    };
    // It binds standard error too.
    limit(Some(4000));
    let nfs = server.client(Tcp);
    let root = nfs.mount("/a").unwrap();
    (0..100).for_each(|number| _ = nfs.create(root, number.to_string()).unwrap());
    wait_until("it says so", || server.stderr().contains("cannot write the audit log"));
    assert_eq!(json(&server, "status")["findings"][0]["kind"], "audit_log");
    limit(None);
    stop(&mut server);
    let created = (0..100).map(|number| format!("CREATE {number} OK"));
    assert_eq!(summary(&lines(&site.path("log")), "/a")[2..102], Vec::from_iter(created));
}

#[test]
fn a_log_that_clients_could_reach_or_that_cannot_be_opened_is_refused() {
    for (log, cause) in [("a/log", "inside the export"), ("missing/log", "cannot open")] {
        let site = Site::new(Account::current(), &A.replace("'log'", &format!("'{log}'")));
        let mut command = Account::current().pacenfs();
        command.args(["serve", "--listen", "127.0.0.1:0", "--state-dir", &site.path("state")]);
        command.arg("--config").arg(site.file());
        let mut server = Process::spawn(command);
        assert!(server.wait().code() == Some(1) && server.stderr().contains(cause), "{log}");
    }
}
