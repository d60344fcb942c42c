//! SIGHUP.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use pacenfs_xdr::nfs::Status;
use rustix::process::Signal;
use support::Transport::Tcp;
use support::*;

use crate::config_support::{Site, can_use, client_at, serve};

const A: &str = "[[export]]\npath = 'a'\nmount_as = '/a'\n";
const B: &str = "[[export]]\npath = 'b'\nmount_as = '/b'\n";
const MEMORY: &str = "[[export]]\nmemory = '1MiB'\nmount_as = '/m'\n";

#[test]
fn a_handle_is_not_stale_while_its_export_waits_for_a_mount() {
    let (site, mut server) = serve(A);
    let client = server.client(Tcp);
    let file = client.put(client.mount("/a").unwrap(), "file", "data");
    site.reload(&mut server, &format!("{A}mount_point = true"));
    assert_eq!(client.getattr(file), Err(Status::Access));
    site.reload(&mut server, A);
    assert_eq!(client.contents(file).unwrap(), b"data");
}

#[test]
fn reordering_keeps_connections_handles_and_uncommitted_data() {
    let (site, mut server) = serve(&[A, B, MEMORY].concat());
    let client = server.client(Tcp);
    let before = ["/a", "/b", "/m"].map(|path| {
        let root = client.mount(path).unwrap();
        let file = client.create(root, "file").unwrap();
        (path, root, file, client.write(file, 0, path).unwrap().verifier)
    });
    let renamed = MEMORY.replace("'/m'", "['/new', '/m']");
    assert!(site.reload(&mut server, &[&renamed, B, A].concat()).contains("reloaded"));
    for (path, root, file, verifier) in before {
        assert_eq!(client.mount(path), Ok(root));
        assert_eq!(client.commit(file, 0, 0).unwrap().verifier, verifier);
        assert_eq!(client.contents(file).unwrap(), path.as_bytes());
    }
    assert_eq!(client.mount("/new"), client.mount("/m"));
}

#[test]
fn no_call_fails_while_the_file_is_reloaded_again_and_again() {
    let (site, mut server) = serve(&[A, B].concat());
    let client = server.client(Tcp);
    let file = client.create(client.mount("/a").unwrap(), "file").unwrap();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the reloads end", || {
                client.write(file, 0, "data").unwrap();
                is_done.load(Ordering::SeqCst)
            });
        });
        // More often than one kind of message about clients would be logged.
        for text in [[B, A], [A, MEMORY]].iter().cycle().take(25) {
            assert!(site.reload(&mut server, &text.concat()).contains("reloaded"));
        }
        is_done.store(true, Ordering::SeqCst);
    });
}

#[test]
fn new_rules_bind_clients_that_are_already_connected() {
    let (site, mut server) = serve("$D/a -rw,insecure 127.0.0.2 127.0.0.3");
    let [kept, dropped, added] = [2, 3, 4].map(|host| client_at(host, &server, Tcp));
    let root = kept.mount(site.path("a")).unwrap();
    assert!(can_use(&dropped, root) && !can_use(&added, root));
    kept.create(root, "before").unwrap();

    site.reload(&mut server, "$D/a -insecure 127.0.0.2 127.0.0.4");
    assert!(!can_use(&dropped, root) && can_use(&added, root));
    assert_eq!(kept.create(root, "after"), Err(Status::RoFs));
}

#[test]
fn a_removed_export_is_stale_until_it_is_put_back() {
    let (site, mut server) = serve(A);
    let client = server.client(Tcp);
    let file = client.put(client.mount("/a").unwrap(), "file", "data");
    site.reload(&mut server, B);
    assert_eq!(client.contents(file), Err(Status::Stale));
    assert!(client.mount("/a").is_err() && client.mount("/b").is_ok());
    site.reload(&mut server, A);
    assert_eq!(client.contents(file).unwrap(), b"data");
}

#[test]
fn a_directory_that_was_replaced_is_opened_again() {
    let (site, mut server) = serve(A);
    fs::write(site.path("b/new"), "").unwrap();
    fs::rename(site.path("a"), site.path("old")).unwrap();
    fs::rename(site.path("b"), site.path("a")).unwrap();
    site.reload(&mut server, A);
    let client = server.client(Tcp);
    assert!(client.lookup(client.mount("/a").unwrap(), "new").is_ok());
}

#[test]
fn a_bad_file_leaves_the_old_one_in_force() {
    let (site, mut server) = serve(&[A, MEMORY].concat());
    let client = server.client(Tcp);
    let file = client.put(client.mount("/m").unwrap(), "file", "data");
    let cases = [
        (format!("{B}readonly = true"), "file:4: unknown key `readonly`"),
        (format!("{B}[[export]]\npath = 'missing'"), "file:4: cannot serve"),
        (String::new(), "nothing is exported"),
    ];
    for (text, cause) in cases {
        let log = site.reload(&mut server, &text);
        assert!(log.contains(cause) && log.contains("stays in force"), "{log}");
        assert!(client.mount("/a").is_ok() && client.mount("/b").is_err());
    }
    site.reload(&mut server, &[B, MEMORY].concat());
    assert!(client.mount("/b").is_ok());
    assert_eq!(client.contents(file).unwrap(), b"data");
}

#[test]
fn what_needs_a_restart_is_named_and_the_rest_takes_effect() {
    let (site, mut server) = serve(&[A, MEMORY].concat());
    let client = server.client(Tcp);
    let root = client.mount("/a").unwrap();
    let larger = MEMORY.replace("1MiB", "2MiB");
    let log = site.reload(&mut server, &format!("state_dir = 'new'\n{A}{B}{larger}"));
    assert!(log.contains("file:1: the new `state_dir` needs a restart"), "{log}");
    assert!(log.contains("the new `memory` of \"/m\" needs a restart"), "{log}");
    assert!(can_use(&client, root) && client.mount("/b").is_ok());
    assert!(!fs::exists(site.path("new")).unwrap());
}

#[test]
fn a_server_without_a_file_survives_sighup() {
    let mut server = Process::serve(Account::current(), ["--memory"]);
    server.signal(Signal::HUP);
    wait_until("it says so", || server.stderr().contains("nothing to reload"));
    assert!(server.client(Tcp).mount("/memory").is_ok());
    server.signal(Signal::TERM);
    assert!(server.wait().success());
}

#[test]
#[cfg(target_os = "linux")]
fn a_sighup_that_the_parent_held_back_ends_nothing_and_later_ones_reload() {
    let site = Site::new(Account::current(), A);
    let mut command = std::process::Command::new("env");
    command.args(["--block-signal=HUP", "bash", "-c", r#"kill -HUP $$ && exec "$@""#, "bash"]);
    command.arg(binary()).args(["serve", "--port", "0", "--state-dir", &site.path("state")]);
    command.arg(site.file());
    let mut server = Process::spawn(command);
    wait_until("it listens", || !server.is_running() || server.stdout().contains('\n'));
    site.reload(&mut server, &[A, B].concat());
    assert!(server.client(Tcp).mount("/b").is_ok());
}

#[test]
fn exports_in_the_drop_in_folder_come_and_go_with_a_reload() {
    let (site, mut server) = serve(A);
    let (client, more) = (server.client(Tcp), site.path("file.d/more.toml"));
    fs::create_dir(site.path("file.d")).unwrap();
    fs::write(&more, B.replace("'b'", "'../b'")).unwrap();
    fs::write(site.path("file.d/memory.toml.txt"), MEMORY).unwrap();
    assert!(site.reload(&mut server, A).contains("memory.toml.txt\" is not read"));
    let added = client.mount("/b").unwrap();
    assert!(client.mount("/m").is_err());

    for (text, cause) in [
        ("\ndrc_entries = 5", "more.toml:2: `drc_entries` belongs in"),
        (&MEMORY.replace("/m", "/a"), "more.toml:1: \"/a\" is exported already on line 1 of"),
    ] {
        fs::write(&more, text).unwrap();
        let log = site.reload(&mut server, A);
        assert!(log.contains(cause) && can_use(&client, added), "{log}");
    }
    fs::remove_file(&more).unwrap();
    site.reload(&mut server, A);
    assert!(!can_use(&client, added));
}
