//! Who can reach the admin socket, and how it is found.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::Signal;
use support::{Account, DEADLINE, Process, wait_until};

use crate::admin_support::{json, run_as, socket_in, state_dir, text};

fn serve_in(state_dir: &Path) -> Process {
    Process::serve(Account::current(), ["--memory", "--state-dir", state_dir.to_str().unwrap()])
}

#[test]
fn a_server_is_found_in_the_default_state_directory_even_after_a_crash() {
    let mut server = Process::serve(Account::current(), ["--memory"]).restart();
    let mut command = Account::current().pacenfs();
    command.arg("status").env("XDG_STATE_HOME", server.state_home());
    let mut status = Process::spawn(command);
    assert!(status.wait().success());
    let said = status.stdout();
    assert!(said.contains(&format!("serving on {}", server.addr())), "{said}");
    assert!(said.contains("No sign of trouble."), "{said}");

    let socket = socket_in(&state_dir(&server)).unwrap();
    let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
    assert_eq!((mode(&socket), mode(socket.parent().unwrap())), (0o600, 0o700));
    server.signal(Signal::TERM);
    assert!(server.wait().success() && !socket.exists());
    let gone = run_as(Account::current(), &state_dir(&server), &["status"]);
    assert!(gone.code == 1 && gone.stderr.contains("no server is running"), "{gone:?}");
}

#[test]
fn of_several_servers_in_a_long_path_one_is_chosen() {
    let top = tempfile::tempdir().unwrap();
    let dir = top.path().join("long".repeat(50));
    let servers = [serve_in(&dir), serve_in(&dir)];
    let unchosen = run_as(Account::current(), &dir, &["status"]);
    assert_eq!(unchosen.code, 1);
    for server in &servers {
        let (pid, address) = (server.pid().to_string(), server.addr());
        assert!(unchosen.stderr.contains(&format!("--pid {pid} (on {address})")), "{unchosen:?}");
        let chosen = run_as(Account::current(), &dir, &["status", "--pid", &pid]);
        assert!(chosen.stdout.contains(&format!("serving on {address}")), "{chosen:?}");
    }
}

#[test]
fn a_socket_that_is_removed_comes_back() {
    let server = Process::serve(Account::current(), ["--memory"]);
    fs::remove_dir_all(state_dir(&server)).unwrap();
    wait_until("it is back", || {
        socket_in(&state_dir(&server)).is_some_and(|path| UnixStream::connect(path).is_ok())
    });
    assert_eq!(json(&server, "status")["pid"], server.pid());
}

#[test]
fn a_server_that_cannot_make_its_socket_says_so_and_serves() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let server = serve_in(file.path());
    server.client(support::Transport::Tcp).mount("/memory").unwrap();
    wait_until("it says so", || server.stderr().contains("cannot reach this server"));
}

#[test]
fn a_malformed_request_gets_an_error_and_idle_connections_keep_no_one_out() {
    let server = Process::serve(Account::current(), ["--memory"]);
    let connect = || UnixStream::connect(socket_in(&state_dir(&server)).unwrap()).unwrap();
    let long = format!("GET /status HTTP/1.1\r\nCookie: {}\r\n\r\n", "a".repeat(9000));
    for (request, status) in [
        ("\0\0\0\0", "400"),
        ("{\"command\":\"status\"}\n", "400"),
        ("GET /other HTTP/1.1\r\n\r\n", "404"),
        ("GET /kick/127.0.0.1 HTTP/1.1\r\n\r\n", "404"),
        ("POST /kick/nobody HTTP/1.1\r\n\r\n", "400"),
        (&long, "431"),
    ] {
        let (mut stream, mut response) = (connect(), String::new());
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{request:?}: {response}");
    }
    let _idle: Vec<_> = (0..40).map(|_| connect()).collect();
    assert!(text(&server, &["status"]).contains("serving"));
}

#[test]
#[ignore = "needs root"]
fn root_and_the_servers_account_are_answered_and_no_other_whatever_the_modes() {
    let (owner, other) = (Account::ordinary(), Account { uid: 54322, gid: 54322 });
    let server = Process::serve(owner, ["--memory"]);
    let dir = state_dir(&server);
    for account in [Account::current(), owner] {
        assert_eq!(run_as(account, &dir, &["status"]).code, 0);
    }
    let refused = |cause| {
        for args in [&["status"][..], &["kick", "127.0.0.1"]] {
            let ran = run_as(other, &dir, args);
            assert!(
                ran.code == 1 && ran.stdout.is_empty() && ran.stderr.contains(cause),
                "{ran:?}"
            );
        }
    };
    let open_up =
        |path: &Path| fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
    [server.state_home(), &dir].into_iter().for_each(open_up);
    refused("Permission denied");
    [dir.join("admin"), socket_in(&dir).unwrap()].iter().for_each(|path| open_up(path));
    refused("only root and the server's account may ask");
}
