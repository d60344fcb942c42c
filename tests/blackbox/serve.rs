//! The command-line contract of `pacenfs serve`.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use pacenfs_xdr::mount;
use pacenfs_xdr::nfs::{GetAttrArgs, ReadArgs, Stable, Status};
use pacenfs_xdr::rpc::{AuthError, Denial, Header};
use rustix::process::{Signal, Uid};
use support::Transport::Tcp;
use support::{Account, Client, Process, Transport, is_root, pattern};

use crate::permissions::ownership;
use crate::site::V4;

const ANY_PORT: [&str; 2] = ["--listen", "127.0.0.1:0"];

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Runs `pacenfs serve ARGS`, which must exit with `code` and print nothing but an error.
#[track_caller]
fn refusal(code: i32, args: &[&str]) -> String {
    let state_home = Account::ordinary().temp_dir();
    let mut command = Account::ordinary().pacenfs();
    command.arg("serve").args(args).env("XDG_STATE_HOME", state_home.path());
    if !args.contains(&"--listen") {
        command.args(ANY_PORT);
    }
    let mut process = Process::spawn(command);
    assert_eq!((process.wait().code(), process.stdout()), (Some(code), String::new()));
    process.stderr()
}

#[track_caller]
fn assert_one_line_with(message: &str, parts: &[&str]) {
    assert_eq!(message.lines().count(), 1, "{message}");
    assert!(parts.iter().all(|part| message.contains(part)), "{message} lacks one of {parts:?}");
}

#[test]
fn bad_usage_exits_with_2_and_names_the_argument() {
    for (args, named) in [
        (&[][..], "--memory"),
        (&["--memory", "somewhere"], "--memory"),
        (&["--memory", "--no-such-flag"], "--no-such-flag"),
        (&["--memory", "--listen", "nowhere"], "nowhere"),
        (&["--memory", "--allow", "127.0.0.1/33"], "127.0.0.1/33"),
    ] {
        assert!(refusal(2, args).contains(named), "{args:?}");
    }
}

#[test]
fn listening_beyond_loopback_needs_allow() {
    for listen in ["0.0.0.0:0", "[::]:0"] {
        let message = refusal(2, &["--memory", "--listen", listen]);
        assert_one_line_with(&message, &["loopback", "--allow"]);
    }
}

#[test]
fn a_missing_directory_or_a_file_gets_one_line_with_cause_and_remedy() {
    let home = Account::ordinary().temp_dir();
    let (missing, file) = (home.path().join("missing\nline"), home.path().join("file"));
    fs::write(&file, "").unwrap();
    assert_one_line_with(&refusal(1, &[text(&missing)]), &["missing", "No such file", "create it"]);
    assert_one_line_with(&refusal(1, &[text(&file)]), &[text(&file), "Not a directory", "; give"]);
}

#[test]
fn a_port_busy_on_either_transport_gets_one_line_with_cause_and_remedy() {
    let (tcp, udp) = (TcpListener::bind(V4).unwrap(), UdpSocket::bind(V4).unwrap());
    let server = Process::serve(Account::ordinary(), ["--memory"]);
    for taken in [tcp.local_addr().unwrap(), udp.local_addr().unwrap(), server.addr()] {
        let message = refusal(1, &["--memory", "--listen", &taken.to_string()]);
        assert_one_line_with(&message, &[&taken.to_string(), "in use", "--listen"]);
    }
}

#[test]
fn an_unusable_state_directory_gets_one_line_with_cause_and_remedy() {
    let [export, locked] = [(); 2].map(|()| Account::ordinary().temp_dir());
    fs::set_permissions(&locked, fs::Permissions::from_mode(0o555)).unwrap();
    for (state, cause) in
        [(locked.path(), "Permission denied"), (export.path(), "the export itself")]
    {
        let message = refusal(1, &[text(export.path()), "--state-dir", text(state)]);
        assert_one_line_with(&message, &[text(state), cause, "--state-dir"]);
    }
}

#[test]
fn a_directory_is_announced_exported_under_both_names_and_left_clean() {
    let home = Account::ordinary().temp_dir();
    let dir = home.path().canonicalize().unwrap().join("files");
    fs::create_dir_all(dir.join("sub")).unwrap();
    let server = Process::serve(Account::ordinary(), [&dir]);
    let (addr, stdout) = (server.addr(), server.stdout());
    let (path, port) = (text(&dir), addr.port());
    assert_eq!(stdout.lines().next().unwrap(), format!("Serving {path} on {addr} (TCP and UDP)"));
    for locking in ["nolock", "locallocks"] {
        let command = stdout.lines().find(|line| line.contains(locking)).unwrap();
        let ports = format!("port={port},mountport={port}");
        assert_one_line_with(command, &["mount -t nfs", &ports, &format!("127.0.0.1:{path}")]);
    }
    for transport in Transport::BOTH {
        let nfs = server.client(transport);
        let root = nfs.mount(path).unwrap();
        assert_eq!(nfs.mount("/files"), Ok(root));
        assert_eq!(nfs.mount("/files/sub").ok(), nfs.lookup(root, "sub").ok());
        assert_eq!(nfs.mount(text(home.path())), Err(mount::Status::Access));
        assert_eq!(nfs.names(root).unwrap(), ["sub"]);
    }
    let folders = fs::read_dir(server.state_home().join("pacenfs")).unwrap().flatten();
    assert_eq!(folders.filter(|folder| folder.file_name() != "admin").count(), 1);
}

#[test]
fn read_only_and_allow_take_effect() {
    let args = ["--memory", "--read-only", "--allow", "127.0.0.2", "--allow", "127.0.1.0/24"];
    let server = Process::serve(Account::ordinary(), args);
    for transport in Transport::BOTH {
        assert_eq!(server.client(transport).mount("/memory"), Err(mount::Status::Access));
        for source in ["127.0.0.2:0", "127.0.1.200:0"] {
            let nfs = Client::connect_from(source.parse().unwrap(), server.addr(), transport);
            assert_eq!(nfs.create(nfs.mount("/memory").unwrap(), "file"), Err(Status::RoFs));
        }
    }
}

#[test]
fn a_signal_finishes_the_calls_in_flight_and_exits_with_0() {
    const READS: usize = 8;
    for signal in [Signal::TERM, Signal::INT] {
        let dir = Account::ordinary().temp_dir();
        let mut server = Process::serve(Account::ordinary(), [dir.path()]);
        let (nfs, _idle) = (server.client(Tcp), server.client(Tcp));
        let file = nfs.create(nfs.mount(text(dir.path())).unwrap(), "file").unwrap();
        let data = pattern(1 << 20);
        nfs.write_as(file, 0, &data, Stable::Unstable).unwrap();

        // One segment carries all the calls, and the socket cannot hold all their replies.
        let read = ReadArgs { file: file.arg(), offset: 0, count: 1 << 20 };
        let records = [(); READS].map(|()| support::fragment(&nfs.prepare(&read).bytes, true));
        nfs.wire().send_raw(&records.concat()).unwrap();
        nfs.receive();
        server.signal(signal);
        for _ in 1..READS {
            assert!(nfs.receive().results::<ReadArgs>().unwrap().data.0 == data);
        }
        assert!(nfs.wire().is_closed());
        assert_eq!(server.wait().code(), Some(0));
        assert!(fs::read(dir.path().join("file")).unwrap() == data);
    }
}

#[test]
fn a_clients_text_cannot_forge_a_line_in_the_log() {
    let server = Process::serve(Account::ordinary(), ["--memory"]);
    server.client(Tcp).mount("/x\nforged\x1b[2J").unwrap_err();
    support::wait_until("the refusal is logged", || server.stderr().contains("forged"));
    let log = server.stderr();
    assert!(!log.contains("\nforged") && !log.contains("\x1b[2J"), "{log}");
}

#[test]
#[ignore = "needs root"]
fn roots_server_squashes_root_unless_told_otherwise() {
    assert!(is_root(), "this test needs root");
    for (flags, owner) in [(&[][..], 65_534), (&["--no-root-squash"], 0)] {
        let dir = Account::current().temp_dir();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o777)).unwrap();
        let server = Process::serve(Account::current(), [&[text(dir.path())], flags].concat());
        let nfs = server.client(Tcp);
        let file = nfs.create(nfs.mount(text(dir.path())).unwrap(), "file").unwrap();
        assert_eq!(ownership(&nfs, file), (owner, owner));
    }
}

/// A client whose socket belongs to `uid`, though its calls say root.
fn client_of(uid: u32, server: &Process, transport: Transport) -> Client {
    let addr = server.addr();
    let connect = move || {
        rustix::thread::set_thread_uid(Uid::from_raw(uid)).expect("this test needs root");
        Client::connect(addr, transport)
    };
    std::thread::spawn(connect).join().unwrap()
}

#[test]
#[ignore = "needs root"]
fn by_default_only_root_and_the_servers_own_account_are_served() {
    let account = Account::ordinary();
    let private = Process::serve(account, ["--memory"]);
    let open = Process::serve(account, ["--memory", "--allow", "127.0.0.1"]);
    for transport in Transport::BOTH {
        let friends = [0, account.uid].map(|uid| client_of(uid, &private, transport));
        let root = friends[0].mount("/memory").unwrap();
        assert_eq!(friends[1].mount("/memory"), Ok(root));

        let stranger = client_of(account.uid + 1, &private, transport);
        assert_eq!(stranger.mount("/memory"), Err(mount::Status::Access));
        let reply = stranger.call(&GetAttrArgs { object: root.arg() });
        let denial = Denial::Auth { error: AuthError::TooWeak };
        assert_eq!(reply.header(), Header::denied(reply.xid(), denial));

        assert!(client_of(account.uid + 1, &open, transport).mount("/memory").is_ok());
    }
}
